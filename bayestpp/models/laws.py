"""The next-event law of a constant rate plus exponentially decaying excitation."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from bayestpp import limits
from bayestpp.process.law import Law
from bayestpp.process.numerics import times_wait
from bayestpp.process.paths import Paths, Plan, check_room
from bayestpp.scans.branching import simulate_exponential


class DecayLaw(Law):
    """hazard[d](w) = `mu`[d] + sum over j of `mass`[d, j] `beta`[d, j] exp(-`beta`[d, j] w).

    Parameters
    ----------
    mu
        (S, K, D).
    mass
        The children still expected of each history, (S, K, D, J). J is D if decays differ by
        source, and otherwise 1.
    alpha, beta
        (S, D, D), for simulation, and (S, D or 1, J).
    """

    def __init__(self, mu: Tensor, mass: Tensor, alpha: Tensor, beta: Tensor) -> None:
        self.mu, self.mass, self.alpha, self.beta = mu, mass, alpha, beta
        self.shape = (mu.shape[0], mu.shape[1])

    @classmethod
    def constant(cls, mu: Tensor) -> "DecayLaw":
        """The law of constant rates `mu` (S, K, D)."""
        (S, K, D), zero = mu.shape, mu.new_zeros(())
        return cls(mu, zero.expand(S, K, D, 1), zero.expand(S, D, D), mu.new_ones(S, 1, 1))

    @cached_property
    def _merged(self) -> "DecayLaw":
        """All types as one, which is cheaper to evaluate when they share their decays."""
        if self.beta.shape[1] == 1:
            mass, beta = self.mass.sum(2, keepdim=True), self.beta
        else:
            mass, beta = self.mass.flatten(2)[:, :, None], self.beta.flatten(1)[:, None]
        return DecayLaw(self.mu.sum(-1, keepdim=True), mass, self.alpha, beta)

    def hazard(self, wait: Tensor) -> Tensor:
        beta = self.beta[:, None, None]
        kernel = beta * torch.exp(-beta * wait[..., None, None])
        return self.mu[:, :, None] + _sum_last(self.mass[:, :, None] * kernel)

    def cumulative(self, wait: Tensor) -> Tensor:
        spent = torch.expm1(-times_wait(self.beta[:, None, None], wait[..., None, None]))
        excited = _sum_last(self.mass[:, :, None] * spent)
        return times_wait(self.mu[:, :, None], wait[..., None]) - excited

    def total_hazard(self, wait: Tensor) -> Tensor:
        return self._merged.hazard(wait)[..., 0]

    def total(self, wait: Tensor) -> Tensor:
        return self._merged.cumulative(wait)[..., 0]

    def simulate(self, plan: Plan, rng: np.random.Generator) -> Paths:
        tensors = (self.mu, self.alpha, self.beta.expand_as(self.alpha), self.mass)
        lengths, waits, types = simulate_exponential(
            *(x.contiguous().numpy(force=True) for x in tensors),
            plan.at_risk,
            plan.horizon,
            plan.most,
            plan.terminating,
            plan.absorbing,
            limits.MAX_SIMULATED_EVENTS,
            rng,
        )
        check_room(len(waits))
        return Paths(lengths, waits, types)


def _sum_last(x: Tensor) -> Tensor:
    return x[..., 0] if x.shape[-1] == 1 else x.sum(-1)
