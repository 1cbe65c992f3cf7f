"""The next-event law of a constant rate plus exponentially decaying excitation."""

from functools import cached_property
from math import exp, inf

import numpy as np
import torch
from torch import Tensor

from bayestpp.process.law import Law
from bayestpp.process.numerics import constant, short_sum, times_wait
from bayestpp.process.paths import Paths, Plan, as_argument, check_room, compiled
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
        if self.shape == (1, 1):
            mu, alpha, beta, mass = (as_argument(x)[0] for x in law)
            if path := _long_path(mu[0], alpha, beta, mass[0], plan, rng):
                return path
        return compiled(simulate_exponential, *law, plan, rng)


def _long_path(
    mu: np.ndarray,
    alpha: np.ndarray,
    beta: np.ndarray,
    mass: np.ndarray,
    plan: Plan,
    rng: np.random.Generator,
) -> Paths | None:
    """The one path of `DecayLaw.simulate` by generations, if that is possible and faster."""
    alpha, horizon = alpha * plan.at_risk.T, plan.horizon[0]
    if plan.terminating or plan.absorbing.any() or horizon == np.inf:
        return None
    size = clusters.expected_events(mu, alpha, mass, horizon)
    if not clusters.LONG_PATH * len(mu) < size < plan.most:
        return None
    check_room(int(size))
    waits, types = clusters.simulate_clusters(mu, alpha, beta, mass, horizon, int(1.2 * size), rng)
    return Paths(np.array([[min(len(waits), plan.most)]]), waits[: plan.most], types[: plan.most])
