"""The law of the next event: the one thing a family supplies to get every forecast."""

from abc import ABC, abstractmethod
from math import inf, log

import numpy as np
import torch
from torch import Tensor

from bayestpp.process import numerics
from bayestpp.process.paths import Paths, Plan, step_by_step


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
    """The posterior-predictive law: the mean, over draws, of another law's distributions."""

    def __init__(self, draws: Law) -> None:
        self.draws, self.shape = draws, (1, draws.shape[1])

    def _weights(self, wait: Tensor) -> Tensor:
        """Each draw's share of the paths that are still silent after `wait`."""
        return torch.softmax(-self.draws.total(wait).clamp(max=1e300), 0)

    def hazard(self, wait: Tensor) -> Tensor:
        return (self._weights(wait)[..., None] * self.draws.hazard(wait)).sum(0, keepdim=True)

    def total_hazard(self, wait: Tensor) -> Tensor:
        return (self._weights(wait) * self.draws.total_hazard(wait)).sum(0, keepdim=True)

    def total(self, wait: Tensor) -> Tensor:
        each = self.draws.total(wait)
        cdf = -torch.expm1(-each).mean(0, keepdim=True)
        far = log(len(each)) - torch.logsumexp(-each, 0, keepdim=True)
        return torch.where(cdf < 0.5, -torch.log1p(-cdf), far)

    def cumulative(self, wait: Tensor) -> Tensor:
        return numerics.cumulative_by_type(self, wait)

    def mark_cdf(self, wait: Tensor) -> Tensor:
        return self.draws.mark_cdf(wait).mean(0, keepdim=True)

    def mean(self) -> Tensor:
        return self.draws.mean().mean(0, keepdim=True)
