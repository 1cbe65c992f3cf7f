"""The law of the next event: the one thing a family supplies to get every forecast."""

from abc import ABC, abstractmethod
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayestpp.process import numerics
from bayestpp.process.paths import Paths, Plan, step_by_step

_NEVER = 1e300


class Law(ABC):
    """When the next event comes and of which type, after K histories under S draws.

    A subclass sets `shape` to (S, K) and gives `hazard` and `cumulative`; to be simulated it also
    gives `after`, or its own `simulate`. The other methods may be overridden with closed forms.

    Waits count from each history's cut. They broadcast to (S, K, Q), and results have that full
    shape. Types that are not at risk have a hazard of exactly 0.
    """

    shape: tuple[int, int]

    @abstractmethod
    def hazard(self, wait: Tensor) -> Tensor:
        """Each type's intensity, given no event during a finite `wait`, (S, K, Q, D)."""

    @abstractmethod
    def cumulative(self, wait: Tensor) -> Tensor:
        """The integral of `hazard` up to `wait`, which may be inf, (S, K, Q, D)."""

    def total_hazard(self, wait: Tensor) -> Tensor:
        """(S, K, Q)."""
        return numerics.short_sum(self.hazard(wait))

    def total(self, wait: Tensor) -> Tensor:
        """Minus the log of the survival function, (S, K, Q)."""
        return numerics.short_sum(self.cumulative(wait))

    def log_density(self, wait: Tensor, by_type: bool = False) -> Tensor:
        """Of the next event's wait, (S, K, Q), or `by_type`, of its wait and type, (S, K, Q, D)."""
        if by_type:
            return numerics.safe_log(self.hazard(wait)) - self.total(wait)[..., None]
        return numerics.safe_log(self.total_hazard(wait)) - self.total(wait)

    def last_bend(self, wait: Tensor) -> Tensor | None:
        """The latest wait up to `wait` at which `hazard` is not smooth, if that is known."""
        return None

    def invert(self, level: Tensor) -> Tensor:
        """The wait at which `total` reaches `level`, or inf if it never does, (S, K, Q)."""
        return numerics.invert(self, level)

    def quantile(self, u: Tensor) -> Tensor:
        """(S, K, Q)."""
        return self.invert(-torch.log1p(-u))

    def mark_cdf(self, wait: Tensor) -> Tensor:
        """The chance that the next event has each type and comes within `wait`, (S, K, Q, D)."""
        return numerics.mark_cdf(self, wait)

    def mark_probs(self) -> Tensor:
        """(S, K, D); they sum to less than 1 if the next event may never come."""
        return self.mark_cdf(numerics.constant(inf))[:, :, 0]

    def mean(self) -> Tensor:
        """The expected wait, (S, K)."""
        return numerics.mean(self)

    def after(self, wait: Tensor, mark: Tensor, at_risk: Tensor, rng: np.random.Generator) -> "Law":
        """The law after one more event, of type `mark` (S, K), a finite `wait` (S, K) later.

        `at_risk` (S, K, D) says which types can fire from then on.
        """
        raise NotImplementedError(f"{type(self).__name__} cannot be simulated: define `after`.")

    def simulate(self, plan: Plan, rng: np.random.Generator) -> Paths:
        """One continuation of each history under each draw."""
        return step_by_step(self, plan, rng)


class Mixture(Law):
    """The posterior-predictive law: the mean, over draws, of another law's distributions.

    `near` (1, K, Q) is a guess from which `invert` may start.
    """

    def __init__(self, draws: Law, near: Tensor | None = None) -> None:
        self.draws, self.near, self.shape = draws, near, (1, draws.shape[1])
        self._last: tuple[Any, ...] = (None,)

    def _silent(self, wait: Tensor) -> tuple[Tensor, Tensor]:
        """The draws' least total, and each draw's survival over the greatest, less 1."""
        if wait is not self._last[0] or torch.is_grad_enabled():
            each = self.draws.total(wait).clamp(max=_NEVER)
            least = each.detach().amin(0, keepdim=True)
            self._last = wait, least, torch.expm1(least - each)
        return self._last[1:]

    def _average(self, values: Tensor, wait: Tensor) -> Tensor:
        """The mean of (S, K, Q, any) over the paths that are still silent after `wait`."""
        weights = 1 + self._silent(wait)[1][..., None]
        return (weights * values).sum(0, keepdim=True) / weights.sum(0, keepdim=True)

    def hazard(self, wait: Tensor) -> Tensor:
        return self._average(self.draws.hazard(wait), wait)

    def total_hazard(self, wait: Tensor) -> Tensor:
        return self._average(self.draws.total_hazard(wait)[..., None], wait)[..., 0]

    def total(self, wait: Tensor) -> Tensor:
        least, shortfall = self._silent(wait)
        total = least - torch.log1p(shortfall.mean(0, keepdim=True))
        return total.masked_fill(least == _NEVER, inf)

    def invert(self, level: Tensor) -> Tensor:
        at_once = level <= self.total(numerics.constant(0.0))  # a state may be reached already
        return numerics.invert(self, torch.where(at_once, 0.0, level), near=self.near)

    def cumulative(self, wait: Tensor) -> Tensor:
        return numerics.cumulative_by_type(self, wait)

    def mark_cdf(self, wait: Tensor) -> Tensor:
        return self.draws.mark_cdf(wait).mean(0, keepdim=True)

    def mean(self) -> Tensor:
        return self.draws.mean().mean(0, keepdim=True)
