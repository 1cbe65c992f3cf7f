"""Inversion and quadrature on any next-event law, for all draws and histories at once.

Both work in the logarithm of the wait, since hazards vary over many time scales.
"""

from collections.abc import Callable
from math import inf
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

if TYPE_CHECKING:
    from bayestpp.process.law import Law

_NODES, _WEIGHTS = (torch.from_numpy(x / 2) for x in np.polynomial.legendre.leggauss(8))
_NODES = _NODES + 0.5
_PANELS = (12, 36, 108, 324)  # tried in turn, until the known total is reproduced
_TOLERANCE = 1e-8
_FIRST_LEVEL, _LAST_LEVEL = 1e-6, 40.0  # of the cumulative hazard: where panels start and stop


def constant(value: float) -> Tensor:
    """One wait or level for all draws and histories."""
    return torch.full((1, 1, 1), value, dtype=torch.float64)


def times_wait(rate: Tensor, wait: Tensor) -> Tensor:
    """`rate * wait`, where 0 * inf is 0 and an infinite wait leaves gradients finite."""
    endless = wait.isinf()
    if not endless.any():
        return rate * wait
    return torch.where(endless & (rate > 0), inf, rate * wait.masked_fill(endless, 0.0))


def invert(law: "Law", level: Tensor, tolerance: float = 1e-12) -> Tensor:
    """Solve `law.total(wait) = level` by bracketed Newton steps on log-log axes."""
    # Asked before gradients are switched off, since a law may cache what it computes.
    reach, first = law.total(constant(inf)), law.total_hazard(constant(0.0))
    with torch.no_grad():
        reachable = (level > 0) & (level < reach)
        goal = torch.where(reachable, level, 1.0).log()
        x = (goal - first.log()).nan_to_num(0.0, 0.0, 0.0)
        x = x.clamp(-50.0, 50.0)
        low, high = torch.full_like(x, -inf), torch.full_like(x, inf)
        active, previous = reachable, high
        for _ in range(250):
            wait = x.exp()
            total = law.total(wait)
            excess = total.clamp(min=0.0).log() - goal
            early = excess < 0
            low, high = torch.where(early, x, low), torch.where(early, high, x)
            newton = -excess * total / (wait * law.total_hazard(wait))
            step = torch.where(newton.isfinite(), newton, torch.where(early, 8.0, -8.0))
            step = step.clamp(-8.0, 8.0)
            # Within a bracket, take Newton's step only while it converges.
            poor = (x + step < low) | (x + step > high) | (step.abs() > 0.5 * previous)
            step = torch.where(poor & (high - low < inf), (low + high) / 2 - x, step) * active
            x, previous = x + step, step.abs()
            active = active & (previous > tolerance) & (x.abs() < 700.0)
            if not active.any():
                break
        wait = torch.where(reachable, x.clamp(max=700.0).exp(), 1.0)
    if torch.is_grad_enabled() and (miss := law.total(wait) - level).requires_grad:
        miss = torch.where(reachable, miss, 0.0)
        slope = law.total_hazard(wait).detach().clamp(min=1e-300)
        wait = wait - (miss - miss.detach()) / slope  # the implicit function's gradient
    wait = torch.where(reachable & (x < 700.0), wait, inf)
    return torch.where(level > 0, wait, 0.0)


def mark_cdf(law: "Law", wait: Tensor) -> Tensor:
    """Integrate each type's joint density up to `wait`, (S, K, Q, D)."""
    return _split_by_type(law, wait, lambda total: -torch.expm1(-total), survive=True)


def cumulative_by_type(law: "Law", wait: Tensor) -> Tensor:
    """`cumulative` for a law that has only its `total` in closed form, (S, K, Q, D)."""
    return _split_by_type(law, wait, lambda total: total, survive=False)


def mean(law: "Law") -> Tensor:
    """Integrate the survival function, (S, K)."""
    certain = law.total(constant(inf)).isinf()
    low, high = _span(law, constant(inf), _LAST_LEVEL)

    def survival_and_density(wait: Tensor) -> Tensor:
        survival = torch.exp(-law.total(wait))
        return torch.stack([survival, survival * law.total_hazard(wait)], -1)

    left = torch.exp(-law.total(high))
    body = _integrate(survival_and_density, low, high, lambda x: x[..., 1], 1 - left)[..., 0]
    index = high * law.total_hazard(high)  # the tail falls like wait ** -index
    finite = certain & (index > 1 + 1e-6)
    tail = left * high / torch.where(finite, index - 1, 1.0)
    return torch.where(finite, body + tail, inf)[..., 0]


def _split_by_type(
    law: "Law", wait: Tensor, whole: Callable[[Tensor], Tensor], *, survive: bool
) -> Tensor:
    """Share out `whole(total)`, which is exact, between the types by quadrature."""
    exact = whole(law.total(wait))
    if law.hazard(constant(1.0)).shape[-1] == 1:
        return exact[..., None]
    low, high = _span(law, wait, _LAST_LEVEL if survive else 1e6)

    def integrand(at: Tensor) -> Tensor:
        hazard = law.hazard(at)
        return hazard * torch.exp(-law.total(at))[..., None] if survive else hazard

    parts = _integrate(integrand, low, high, lambda x: x.sum(-1), whole(law.total(high)))
    summed = parts.sum(-1, keepdim=True)
    return times_wait(parts / torch.where(summed > 0, summed, 1.0), exact[..., None])


@torch.no_grad()
def _span(law: "Law", wait: Tensor, last_level: float) -> tuple[Tensor, Tensor]:
    """The waits between which nearly all of the hazard up to `wait` accrues, (S, K, Q) each."""
    reach = law.total(constant(inf))
    levels = [_FIRST_LEVEL * reach.clamp(max=1.0), (reach * (1 - 1e-11)).clamp(max=last_level)]
    ends = invert(law, torch.cat(levels, -1), tolerance=1e-2).clamp(1e-290, 1e290)
    high = torch.minimum(ends[..., 1:], wait).clamp(min=1e-290)
    return torch.minimum(ends[..., :1], 1e-4 * high), high


def _integrate(
    integrand: Callable[[Tensor], Tensor],
    low: Tensor,
    high: Tensor,
    check: Callable[[Tensor], Tensor],
    exact: Tensor,
) -> Tensor:
    """Gauss-Legendre panels: one from 0 to `low`, then equal ones in log wait up to `high`.

    The panels are refined until `check(integral)` agrees with its known value, `exact`.
    """

    def panel(waits: Tensor, weights: Tensor) -> Tensor:
        values = integrand(waits.flatten(2)).unflatten(2, waits.shape[2:])
        return (values * weights[..., None]).sum(-2)

    low, span = low[..., None], (high.log() - low.log())[..., None]
    first = panel(low * _NODES, low * _WEIGHTS)
    for count in _PANELS:
        integral = first
        for k in range(count):
            waits = torch.exp(low.log() + span * (k + _NODES) / count)
            integral = integral + panel(waits, waits * span * _WEIGHTS / count)
        if not ((check(integral) - exact).abs() > _TOLERANCE * exact + 1e-15).any():
            break
    return integral
