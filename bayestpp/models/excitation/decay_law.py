"""The next-event law of a constant rate plus exponentially decaying excitation."""

from functools import cached_property
from math import exp, inf

import numpy as np
import torch
from torch import Tensor

from bayestpp.process.law import Law
from bayestpp.process.numerics import constant, short_sum, times_wait
from bayestpp.process.paths import Paths, Plan, as_argument, check_room
from bayestpp.scans import clusters
from bayestpp.scans.branching import simulate_exponential
from bayestpp.scans.roots import decay_waits

_SERIES_MASS = 60.0  # past this, quadrature is the quicker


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

    @cached_property
    def _merged(self) -> "DecayLaw":
        """All types as one, which is cheaper to evaluate when they share their decays."""
        if self.beta.shape[1] == 1:
            mass, beta = short_sum(self.mass, 2)[:, :, None].contiguous(), self.beta
        else:
            mass, beta = self.mass.flatten(2)[:, :, None], self.beta.flatten(1)[:, None]
        return DecayLaw(short_sum(self.mu)[..., None], mass, self.alpha, beta)

    def hazard(self, wait: Tensor) -> Tensor:
        beta = self.beta[:, None, None]
        kernel = beta * torch.exp(-beta * wait[..., None, None])
        return self.mu[:, :, None] + short_sum(self.mass[:, :, None] * kernel)

    def cumulative(self, wait: Tensor) -> Tensor:
        spent = torch.expm1(-times_wait(self.beta[:, None, None], wait[..., None, None]))
        excited = short_sum(self.mass[:, :, None] * spent)
        return times_wait(self.mu[:, :, None], wait[..., None]) - excited

    def total_hazard(self, wait: Tensor) -> Tensor:
        return self._merged.hazard(wait)[..., 0]

    def total(self, wait: Tensor) -> Tensor:
        return self._merged.cumulative(wait)[..., 0]

    def invert(self, level: Tensor) -> Tensor:
        merged = self._merged
        mu, mass, beta = merged.mu[..., 0], merged.mass[:, :, 0], merged.beta[:, 0]
        if any(x.requires_grad for x in (mu, mass, beta, level)) or not mu.all():
            return super().invert(level)
        arrays = (mu, mass, beta, level.expand(*self.shape, -1))
        return torch.from_numpy(decay_waits(*(x.contiguous().numpy() for x in arrays)))

    def mark_cdf(self, wait: Tensor) -> Tensor:
        if self.mu.shape[-1] == 1 or not self._terms:
            return super().mark_cdf(wait)
        plain, decayed = self._survival_integrals(wait)
        chances = times_wait(self.mu[:, :, None], plain[..., None])
        return chances + self.mass[:, :, None, :, 0] * (self.beta * decayed)[..., None]

    def mean(self) -> Tensor:
        if not self._terms:
            return super().mean()
        return self._survival_integrals(constant(inf))[0][..., 0]

    @cached_property
    def _terms(self) -> int:
        """How many terms sum the series to rounding; 0 where it does not apply or would be slow."""
        if self.beta.shape[1:] != (1, 1) or not self.mass.numel():
            return 0
        most = float(self._merged.mass.detach().max())
        if not most < _SERIES_MASS:
            return 0
        terms, last = 2, most**2 / 2
        while terms < most or last > 1e-15 * exp(most):
            terms, last = terms + 1, last * most / (terms + 1)
        return terms

    def _survival_integrals(self, wait: Tensor) -> tuple[Tensor, Tensor]:
        """The integrals up to `wait` of survival, and of survival times exp(-beta w), (S, K, Q).

        With one decay and total mass M, survival is a Poisson mixture of exponentials: the sum
        over k of exp(-M) M^k / k! exp(-(mu + k beta) w).
        """
        mu, mass, endless = self._merged.mu, self._merged.mass[..., 0], bool(wait.isinf().all())

        def integral(rate: Tensor) -> Tensor:
            if endless:
                return rate.reciprocal().expand(-1, -1, wait.shape[-1])
            return -torch.expm1(-times_wait(rate, wait)) / rate

        plain = decayed = mu.new_zeros(())
        for k in range(self._terms, 0, -1):  # Horner's rule
            term = integral(mu + k * self.beta)
            plain = torch.addcmul(term, mass, plain, value=1 / (k + 1))
            decayed = torch.addcmul(term, mass, decayed, value=1 / k)
        first = torch.where(mu > 0, integral(torch.where(mu > 0, mu, 1.0)), wait)
        none = torch.exp(-mass)
        return times_wait(none, first) + none * mass * plain, none * decayed

    def simulate(self, plan: Plan, rng: np.random.Generator) -> Paths:
        law = (self.mu, self.alpha, self.beta.expand_as(self.alpha), self.mass)
        mu, alpha, beta, mass = map(as_argument, law)
        if not (plan.terminating or plan.absorbing.any()):
            alpha = alpha * plan.at_risk[0, :, None]
            if events := clusters.events_if_long(mu, alpha, mass, plan.horizon, plan.most):
                check_room(int(events))
                return Paths(*clusters.simulate_clusters(mu, alpha, beta, mass, plan, events, rng))
        return Paths(*simulate_exponential(mu, alpha, beta, mass, plan, rng))
