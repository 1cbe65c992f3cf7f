"""The intensity-free head: the next type's probability, and a log-normal mixture for its wait."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import log, pi
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.special import log_ndtr

from bayestpp.models.neural.curves import TINY, Curve, gauss
from bayestpp.models.neural.gaps import Gaps
from bayestpp.models.neural.heads import Given, Head, Series
from bayestpp.models.neural.layers import check_counts
from bayestpp.models.neural.tokens import beside
from bayestpp.scans import neural_paths

NARROWEST = 0.02
"""The least standard deviation of a component's log wait."""
OUT = -1e30  # the log weight of a type that is not at risk


@dataclass(frozen=True, kw_only=True)
class MixtureHead(Head):
    """p(d), and `components` log-normal laws for p(t | d) (Shchur et al. 2020).

    Each is moved left by a tiny `shift` and cut at 0, so that a gap of 0 has a density. None is
    narrower than the data's grid.
    """

    components: int = 6
    shift: float = field(default=1e-5, repr=False)
    resolution: float = field(default=0.0, repr=False)
    centres: tuple[float, ...] = field(default=(0.0,), repr=False)
    spread: float = field(default=1.0, repr=False)
    form = neural_paths.MIXTURE

    def __post_init__(self) -> None:
        check_counts(self, "features", "components")

    @property
    def outputs(self) -> int:
        return 4 + 3 * self.components

    @property
    def constants(self) -> tuple[float, ...]:
        return self.shift, self.resolution, NARROWEST

    def learn(self, gaps: Gaps) -> Self:
        shift = max(gaps.resolution / 2, gaps.quantile(0.01) / 100)
        logs, M = np.log(gaps.positive + shift), self.components
        return replace(
            super().learn(gaps),
            shift=shift,
            resolution=gaps.resolution,
            centres=tuple(np.quantile(logs, (np.arange(M) + 0.5) / M).tolist()),
            spread=max(float(logs.std()), NARROWEST) if len(logs) > 1 else 1.0,
        )

    def curve(self, given: Given) -> Curve:
        return MixtureCurve(self, self.coefficients(given), given)

    def laws(self, numbers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each component's log weight, location and scale, (..., M), from (..., 3 M)."""
        logits, location, scale = numbers.chunk(3, -1)
        grid = self.resolution / 2 / (self.resolution + self.shift + location.clamp(max=50).exp())
        return logits.log_softmax(-1), location, scale.clamp(max=1.5).exp() + NARROWEST + grid

    @cached_property
    def series(self) -> Series:
        """One output for p(d); then, for each of `laws`, one for all components and one each."""
        M = self.components
        basis = np.zeros((self.outputs, 1 + 3 * M))
        basis[0, 0] = 2.0
        each = np.vstack([np.ones(M), np.eye(M)])
        basis[1:, 1:] = np.kron(np.diag([1.0, 0.3 * self.spread, 0.3]), each)
        centre = np.zeros((len(self.log_rates), 1 + 3 * M))
        centre[:, 0], centre[:, 1 + M : 1 + 2 * M] = self.log_rates, self.centres
        centre[:, 1 + 2 * M :] = log(self.spread / M**0.4)
        return basis, centre


class MixtureCurve(Curve):
    """The law of a `MixtureHead`, whose `numbers` are (S, K, D, 1 + 3 M)."""

    def __init__(self, head: MixtureHead, numbers: Tensor, given: Given) -> None:
        super().__init__(numbers.shape, given.elapsed, given.at_risk, numbers.new_zeros(1))
        logits = numbers[..., 0]
        if given.at_risk is not None:
            logits = logits.masked_fill(~given.at_risk, OUT)
        self.head, self.numbers, self.log_types = head, numbers, logits.log_softmax(-1)
        self.live = (
            numbers.new_ones(1, 1, 1) if given.at_risk is None else given.at_risk.any(-1, True)
        )

    def hazard(self, wait: Tensor) -> Tensor:
        weight, _, scale = self._parts
        time, z = self._standardised(wait)
        alive = (weight + log_ndtr(-z)).logsumexp((-2, -1), keepdim=True)
        rates = torch.exp(weight + _log_density(z, scale, time) - alive).sum(-1)
        return self.masked(rates + TINY)

    def cumulative(self, wait: Tensor) -> Tensor:
        """The exact total, shared between types by quadrature over log time."""
        nodes, weights = (beside(wait, x) for x in gauss(8))
        base = (self.elapsed + self.head.shift)[..., None]
        span, parts = torch.log1p(wait[..., None] / base), wait.new_zeros(())
        for k in range(panels := 24):
            waits = base * torch.expm1(span * (k + nodes) / panels)
            rates = self.hazard(waits.flatten(2)).unflatten(2, waits.shape[2:])
            parts = parts + (rates * (weights * (base + waits))[..., None]).sum(-2)
        return self.total(wait)[..., None] * parts / parts.sum(-1, keepdim=True).clamp(min=1e-300)

    def total(self, wait: Tensor) -> Tensor:
        share, fall = self._shares, self._fall(wait)
        cdf = (share.exp() * -torch.expm1(fall)).sum((-2, -1))
        far = -(share + fall).logsumexp((-2, -1))
        total = torch.where(cdf < 0.5, -torch.log1p(-cdf.clamp(max=0.5)), far) * self.live
        # Inversion takes `hazard` as the slope, so its floor must be integrated too.
        at_risk = self.numbers.shape[2] if self.at_risk is None else self.at_risk.sum(-1, True)
        return total + TINY * wait * at_risk

    def mark_cdf(self, wait: Tensor) -> Tensor:
        fall = self._fall(wait.clamp(max=1e300))
        return self.masked((self._shares.exp() * -torch.expm1(fall)).sum(-1))

    def mean(self) -> Tensor:
        _, location, scale = self._parts
        time, z = self._standardised(self.elapsed.new_zeros(()))
        ends = location + scale**2 / 2 + log_ndtr(scale - z) - log_ndtr(-z)
        mean = (self._shares.exp() * (ends.exp() - time)).sum((-2, -1))
        return torch.where(self.live > 0, mean, torch.inf)[..., 0]

    def score(self, length: Tensor, slots: Tensor, types: Tensor) -> Tensor:
        """One event after no silence needs only its own type's mixture; the rest need survival."""
        own = slots * self.numbers.shape[2] + types
        weight, location, scale = self.head.laws(
            self.numbers.flatten(1, 2).index_select(1, own)[..., 1:]
        )
        weight = weight - log_ndtr((location - log(self.head.shift)) / scale)
        time = (self.elapsed + length + self.head.shift)[:, slots]
        each = (weight + _log_density((time.log() - location) / scale, scale, time)).logsumexp(-1)
        each = each + self.log_types.flatten(1).index_select(1, own)
        scores = each.new_zeros(self.shape).index_add(1, slots, each)
        counts = torch.bincount(slots, minlength=self.shape[1])
        if not len(rest := ((counts != 1) | (self.elapsed[0, :, 0] > 0)).nonzero()[:, 0]):
            return scores
        weight, location, scale = self._truncated(
            self.numbers.index_select(1, rest), self.log_types.index_select(1, rest)
        )
        ends = torch.cat([self.elapsed, self.elapsed + length], -1)[:, rest, :, None, None]
        z = ((ends + self.head.shift).log() - location) / scale
        before, after = (weight + log_ndtr(-z)).logsumexp((-2, -1)).unbind(-1)
        return scores.index_add(1, rest, (1 - counts[rest]) * after - before) * self.live[..., 0]

    def _truncated(self, numbers: Tensor, log_types: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Log weights over all types that allow for the cut at 0, and laws, (S, K, 1, D, M)."""
        weight, location, scale = self.head.laws(numbers[:, :, None, :, 1:])
        kept = log_ndtr((location - log(self.head.shift)) / scale)
        return log_types[:, :, None, :, None] + weight - kept, location, scale

    @cached_property
    def _parts(self) -> tuple[Tensor, Tensor, Tensor]:
        return self._truncated(self.numbers, self.log_types)

    @cached_property
    def _survived(self) -> Tensor:
        return log_ndtr(-self._standardised(self.elapsed.new_zeros(()))[1])

    @cached_property
    def _shares(self) -> Tensor:
        """The components' log weights, given the silence so far."""
        weight = self._parts[0] + self._survived
        return weight - weight.logsumexp((-2, -1), keepdim=True)

    def _fall(self, wait: Tensor) -> Tensor:
        """Each component's log survival over `wait`."""
        return (log_ndtr(-self._standardised(wait)[1]) - self._survived).clamp(max=0.0)

    def _standardised(self, wait: Tensor) -> tuple[Tensor, Tensor]:
        time = (self.elapsed + self.head.shift + wait)[..., None, None]
        return time, (time.log() - self._parts[1]) / self._parts[2]


def _log_density(z: Tensor, scale: Tensor, time: Tensor) -> Tensor:
    return -0.5 * z * z - scale.log() - (time.log() + 0.5 * log(2 * pi))
