"""The next-event law of a baseline, and the simulation of its events all at once."""

from dataclasses import dataclass, replace
from math import inf
from typing import Self

import numpy as np
import torch
from torch import Tensor

from bayestpp.models.parts.baseline import Baseline, integral_to
from bayestpp.models.parts.baselines import Constant
from bayestpp.process.draws import Parameters
from bayestpp.process.law import Law
from bayestpp.process.numerics import normalised
from bayestpp.process.paths import Births, Paths, Plan, check_room


@dataclass(frozen=True, eq=False)
class BaselineLaw(Law):
    """hazard[d](w) = `factor`[d] times the baseline's rate at `time` + w.

    Parameters
    ----------
    p
        The baseline's parameters, prepared.
    time
        On the baseline's axis, (S or 1, K).
    factor
        Covariate effects and any known frailty; 0 for types that are not at risk, (S, K, D).
    """

    baseline: Baseline
    p: Parameters
    time: Tensor
    factor: Tensor

    @property
    def shape(self) -> tuple[int, int]:  # type: ignore[override]
        return self.factor.shape[0], self.factor.shape[1]

    @property
    def proportional(self) -> bool:
        """Whether the types keep their shares of the hazard."""
        return self.factor.shape[-1] == 1 or isinstance(self.baseline, Constant)

    def hazard(self, wait: Tensor) -> Tensor:
        return self._scale(self.baseline.rate(self.p, (self.time[..., None] + wait)[..., None]))

    def cumulative(self, wait: Tensor) -> Tensor:
        start = self.time[..., None, None]
        return self._scale(integral_to(self.baseline, self.p, start, wait[..., None]))

    def last_bend(self, wait: Tensor) -> Tensor | None:
        since = self.baseline.since_bend(self.time[..., None] + wait)
        return None if since is None else wait - since

    def _scale(self, values: Tensor) -> Tensor:
        return product(self.factor[:, :, None], values)

    def shares(self) -> Tensor:
        """Each type's share of a `proportional` hazard, (S, K, 1, D)."""
        if self.factor.shape[-1] == 1:
            return self.factor.new_ones(1, 1, 1, 1)
        return normalised(self.hazard(self.factor.new_zeros(1, 1, 1)))

    def mark_cdf(self, wait: Tensor) -> Tensor:
        if not self.proportional:
            return super().mark_cdf(wait)
        return (0.0 - torch.expm1(-self.total(wait)))[..., None] * self.shares()

    def mean(self) -> Tensor:
        if not isinstance(self.baseline, Constant):
            return super().mean()
        rate = self.total_hazard(self.factor.new_zeros(1, 1, 1))[..., 0]
        return torch.where(rate > 0, 1 / torch.where(rate > 0, rate, 1.0), inf)

    def after(self, wait: Tensor, mark: Tensor, at_risk: Tensor, rng: np.random.Generator) -> Self:
        return replace(self, time=self.time + wait, factor=self.factor * at_risk)

    def waits(self, path: np.ndarray, kind: np.ndarray, level: np.ndarray) -> np.ndarray:
        """When each flat path's integrated hazard of one type reaches `level`; inf if never."""
        draw, cut = np.divmod(path, self.shape[1])
        start = self.time.expand(self.shape).numpy(force=True)[draw, cut]
        level = level / self.factor.numpy(force=True)[draw, cut, kind]
        with np.errstate(all="ignore"):
            return self.baseline.invert(self.p, draw, kind, start, level)

    @torch.no_grad()
    def simulate(self, plan: Plan, rng: np.random.Generator) -> Paths:
        """Types are independent Poisson processes, until an absorbing one stops them all."""
        (S, K), once = self.shape, plan.absorbing | plan.terminating
        horizon = np.tile(plan.horizon, S)
        path, kind = np.nonzero((self.factor.numpy().reshape(S * K, -1) > 0) & once)
        wait = self.waits(path, kind, rng.standard_exponential(len(path)))
        np.minimum.at(horizon, path[plan.absorbing[kind]], wait[plan.absorbing[kind]])
        came = (wait <= horizon[path]) & (wait < inf)
        parts = [Births(path, wait, kind).where(came)]
        if not once.all():
            recurrent = replace(self, factor=self.factor * torch.tensor(~once))
            parts.append(recurrent._recurrent(horizon, plan.most, rng))
        return Paths.of(parts, self.shape, plan.most)

    def _recurrent(self, horizon: np.ndarray, most: int, rng: np.random.Generator) -> Births:
        """The first `most` events: given the one after them, they are scattered independently."""
        end = torch.tensor(horizon).reshape(*self.shape, 1)
        total = self.total(end)
        beyond = torch.tensor(rng.standard_gamma(most + 1, total.shape))
        if (beyond < total).any():
            end = torch.minimum(end, self.invert(beyond).clamp(max=1e300))
        counts = rng.binomial(most, (total / beyond).clamp(0.0, 1.0).numpy().ravel())
        check_room(int(counts.sum()))
        mass = self.cumulative(end).clamp(min=0.0).numpy().reshape(len(counts), -1)
        counts = rng.multinomial(counts, mass / np.maximum(mass.sum(1, keepdims=True), 1e-300))
        path, kind = np.divmod(np.repeat(np.arange(mass.size), counts.ravel()), mass.shape[1])
        level = mass[path, kind] * _ordered_uniforms(counts[counts > 0], rng)
        return Births(path, np.minimum(self.waits(path, kind, level), horizon[path]), kind)


def product(factor: Tensor, values: Tensor) -> Tensor:
    """`factor * values`, where 0 * inf is 0 and an infinite value leaves gradients finite."""
    if values.numel() == 0 or values.max() < inf:
        return factor * values
    endless = values.isinf()
    return torch.where(endless & (factor > 0), inf, factor * values.masked_fill(endless, 0.0))


def _ordered_uniforms(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sorted uniform samples of these sizes, end to end, from exponential spacings."""
    ends = np.cumsum(counts + 1) - 1
    sums = np.cumsum(rng.standard_exponential(len(counts) + counts.sum()))
    before = np.append(0.0, sums[ends[:-1]])[: len(ends)]
    spread = np.repeat(sums[ends] - before, counts)
    return (np.delete(sums, ends) - np.repeat(before, counts)) / spread
