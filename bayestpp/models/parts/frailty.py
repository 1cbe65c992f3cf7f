"""A gamma multiplier of each sequence's background, with mean 1, integrated out.

It is learnt from everything since the sequence's beginning, history before `T_start` included.
With the background alone, all is in closed form. `excited.py` covers a background plus excitation.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from math import inf

import numpy as np
import torch
from torch import Tensor

from bayestpp.data.windows import Cuts, Groups, Windows
from bayestpp.models.parts.arrivals import BaselineLaw, product
from bayestpp.models.parts.background import Background
from bayestpp.models.parts.baseline import Evaluator
from bayestpp.models.parts.stretches import segments
from bayestpp.process import numerics
from bayestpp.process.draws import Parameters
from bayestpp.process.law import Law
from bayestpp.process.paths import Paths, Plan
from bayestpp.scans.linear import Sums


def variance(parameters: Parameters) -> Tensor:
    """The frailty's variance, (S, 1), kept just off 0 so that its reciprocal exists."""
    return parameters["frailty_variance"][:, None] + 1e-15


def informative(windows: Windows) -> np.ndarray:
    """The events that tell of the frailty, by packed index: scored ones, and those in history."""

    def build() -> np.ndarray:
        later = np.arange(len(windows.times)) >= windows.beginning.upto[windows.data.sequence_index]
        return np.flatnonzero(later & windows.predictable[windows.types])

    return windows.cached("informative", build)


def seen(windows: Windows, cuts: Cuts) -> tuple[np.ndarray, np.ndarray]:
    """The range of `informative` that each cut has seen, (K,) each."""
    events = informative(windows)
    return np.searchsorted(events, windows.offsets[cuts.sequence]), np.searchsorted(
        events, cuts.upto
    )


def accrued(background: Background, cuts: Cuts) -> Evaluator:
    """The background's integral from each sequence's beginning to each cut, (S, K)."""
    K, low = len(cuts), background.windows.beginning[cuts.sequence]
    high = Cuts(cuts.sequence, np.maximum(cuts.upto, low.upto), np.maximum(cuts.time, low.time))
    follows = np.diff(cuts.sequence, prepend=-1) == 0
    if follows.sum() <= K / 2:
        return background.between(low, high, np.arange(K), K)
    # With many cuts to a sequence, integrate from each to the next and add up.
    upto = np.where(follows, np.roll(high.upto, 1), low.upto)
    time = np.where(follows, np.roll(high.time, 1), low.time)
    steps = background.between(Cuts(cuts.sequence, upto, time), high, np.arange(K), K)
    first = torch.tensor(np.searchsorted(cuts.sequence, cuts.sequence))

    def evaluate(parameters: Parameters) -> Tensor:
        sums = torch.nn.functional.pad(steps(parameters).cumsum(1), (1, 0))
        return sums[:, 1:] - sums[:, first]

    return evaluate


def boundaries(windows: Windows, groups: Groups) -> tuple[Cuts, Sums]:
    """Cuts, and the differences of log evidence at them that make up each group's likelihood."""
    low, high, group = segments(windows, groups)
    J, beginning = len(group), windows.beginning[low.sequence]
    follows = np.diff(low.sequence, prepend=-1) == 0
    warm = ~follows & ((low.time > beginning.time) | (low.upto > beginning.upto))
    where = np.flatnonzero(warm)
    columns = zip(vars(high).values(), vars(low).values(), strict=True)
    cuts = Cuts(*(np.insert(ends, where, starts[where]) for ends, starts in columns))
    end, late = np.arange(J) + np.cumsum(warm), follows | warm
    signs = np.append(np.ones(J), -np.ones(late.sum()))
    entries = np.append(group, group[late]), np.append(end, end[late] - 1)
    return cuts, Sums(*entries, signs, (groups.count, len(cuts)))


def marginal(background: Background, parameters: Parameters, groups: Groups) -> Tensor:
    """What stands in the likelihood for minus the background's integral, (S, groups)."""

    def build() -> Evaluator:
        windows = background.windows
        cuts, differences = boundaries(windows, groups)
        (first, last), integral = seen(windows, cuts), accrued(background, cuts)
        counts, events = torch.tensor(last - first, dtype=torch.float64), background.scored
        # An event with j before it has its rate raised by 1 + j * variance.
        owner = windows.offsets[windows.data.sequence_index[events]]
        rank = np.diff(np.searchsorted(informative(windows), [owner, events]), axis=0)[0]
        ranks = torch.arange(rank.max(initial=0) + 1, dtype=torch.float64)
        group = groups.index[windows.intervals.of(events)]
        add = Sums(group, rank, 1.0, (groups.count, len(ranks)))

        def evaluate(parameters: Parameters) -> Tensor:
            v = variance(parameters)
            silence = (counts + 1 / v) * torch.log1p(v * integral(parameters))
            return add(torch.log1p(v * ranks)) - differences(silence)

        return evaluate

    return background.cached(("frailty", groups), build)(parameters)


def law(background: Background, parameters: Parameters, cuts: Cuts) -> "GammaLaw":
    """The law of the next event after each cut, given what its history says of the frailty."""
    first, last = seen(background.windows, cuts)
    prior = 1 / variance(parameters)
    shape, rate = prior + torch.tensor(last - first), prior + accrued(background, cuts)(parameters)
    return GammaLaw(background.law(parameters, cuts), shape, rate)


@dataclass(frozen=True, eq=False)
class FrailLaw(Law):
    """The law of a `base` hazard times an unknown multiplier, of which silence tells too."""

    base: BaselineLaw

    @property
    def shape(self) -> tuple[int, int]:  # type: ignore[override]
        return self.base.shape

    @abstractmethod
    def _silence(self, exposure: Tensor) -> Tensor:
        """Minus the log chance of no event while the base hazard adds up to `exposure`."""

    @abstractmethod
    def multiplier(self, exposure: Tensor) -> Tensor:
        """The mean multiplier given that silence, (S, K, Q)."""

    @abstractmethod
    def _draw(self, rng: np.random.Generator) -> np.ndarray:
        """A multiplier for each history under each draw, (S, K)."""

    def hazard(self, wait: Tensor) -> Tensor:
        return product(self.multiplier(self.base.total(wait))[..., None], self.base.hazard(wait))

    def total(self, wait: Tensor) -> Tensor:
        exposure = self.base.total(wait)
        endless = exposure.isinf()
        return self._silence(exposure.masked_fill(endless, 0.0)).masked_fill(endless, inf)

    def cumulative(self, wait: Tensor) -> Tensor:
        if not self.base.proportional:
            return numerics.cumulative_by_type(self, wait)
        return product(self.base.shares(), self.total(wait)[..., None])

    def mark_cdf(self, wait: Tensor) -> Tensor:
        if not self.base.proportional:
            return super().mark_cdf(wait)
        return (0.0 - torch.expm1(-self.total(wait)))[..., None] * self.base.shares()

    def last_bend(self, wait: Tensor) -> Tensor | None:
        return self.base.last_bend(wait)

    def simulate(self, plan: Plan, rng: np.random.Generator) -> Paths:
        """Each path draws its multiplier once."""
        factor = self.base.factor * torch.tensor(self._draw(rng))[..., None]
        return replace(self.base, factor=factor).simulate(plan, rng)


@dataclass(frozen=True, eq=False)
class GammaLaw(FrailLaw):
    """The multiplier is gamma, with `concentration` and `rate` (S, K)."""

    concentration: Tensor
    rate: Tensor

    def _silence(self, exposure: Tensor) -> Tensor:
        return self.concentration[..., None] * torch.log1p(exposure / self.rate[..., None])

    def multiplier(self, exposure: Tensor) -> Tensor:
        return self.concentration[..., None] / (self.rate[..., None] + exposure)

    def _draw(self, rng: np.random.Generator) -> np.ndarray:
        return rng.gamma(self.concentration.numpy(force=True), 1 / self.rate.numpy(force=True))

    def invert(self, level: Tensor) -> Tensor:
        exposure = self.rate[..., None] * torch.expm1(level / self.concentration[..., None])
        return self.base.invert(exposure)
