"""Inversion and quadrature on any next-event law, for all draws and histories at once.

Both work in the logarithm of the wait, since hazards vary over many time scales.
"""

from collections.abc import Callable
from functools import reduce
from itertools import count
from math import inf
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

if TYPE_CHECKING:
    from bayestpp.process.law import Law

_NODES, _WEIGHTS = (torch.from_numpy(x / 2) for x in np.polynomial.legendre.leggauss(8))
_NODES = _NODES + 0.5
_TOLERANCE = 1e-8  # of one panel, relative to the whole integral
_STRICT_PANELS = 200  # after these the tolerance grows, so that the roughest hazard still ends
_FIRST_WIDTH, _WIDEST = 1.5, 7.0  # of a panel, in log wait
_LAST_LEVEL = 40.0  # of the cumulative hazard, past which survival is negligible
_SHORTEST, _LONGEST = 1e-290, 1e290

Rule = Callable[["Panel"], tuple[Tensor, Tensor]]
"""A panel's integrals (S, K, Q, any), and their error relative to the whole (S, K, Q)."""


class Panel(NamedTuple):
    """One stretch of wait for each draw, history and query; `columns` (Q,) says which queries."""

    columns: Tensor
    waits: Tensor
    weights: Tensor
    total_before: Tensor
    total_after: Tensor

    @property
    def chance(self) -> Tensor:
        """That the next event falls in the panel."""
        spent = (self.total_after - self.total_before).nan_to_num(0.0, inf)
        return torch.exp(-self.total_before) * -torch.expm1(-spent)

    def at_nodes(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """(S, K, Q, nodes, ...)."""
        return function(self.waits.flatten(2)).unflatten(2, self.waits.shape[2:])


def constant(value: float) -> Tensor:
    """One wait or level for all draws and histories."""
    return torch.full((1, 1, 1), value, dtype=torch.float64)


def times_wait(rate: Tensor, wait: Tensor) -> Tensor:
    """`rate * wait`, where 0 * inf is 0 and an infinite wait leaves gradients finite."""
    endless = wait.isinf()
    if not endless.any():
        return rate * wait
    return torch.where(endless & (rate > 0), inf, rate * wait.masked_fill(endless, 0.0))


def short_sum(x: Tensor, dim: int = -1) -> Tensor:
    """`x.sum(dim)`, which torch does slowly over a few entries."""
    return reduce(torch.add, x.unbind(dim)) if 0 < x.shape[dim] <= 6 else x.sum(dim)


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
            last = (newton.abs() < 0.01 * tolerance**0.5) & (excess.abs() < 1e-3)  # it squares
            halve = poor & ~last & (high - low < inf)
            step = torch.where(halve, (low + high) / 2 - x, step) * active
            x, previous = x + step, step.abs()
            active = active & ~last & (previous > tolerance) & (x.abs() < 700.0)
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
    return _split_by_type(law, wait, survive=True)


def cumulative_by_type(law: "Law", wait: Tensor) -> Tensor:
    """`cumulative` for a law that has only its `total` in closed form, (S, K, Q, D)."""
    return _split_by_type(law, wait, survive=False)


def mean(law: "Law") -> Tensor:
    """Integrate the survival function, (S, K)."""
    certain = law.total(constant(inf)).isinf()
    scale = _typical_wait(law)

    def rule(panel: Panel) -> tuple[Tensor, Tensor]:
        survival = torch.exp(-panel.at_nodes(law.total)) * panel.weights
        with torch.no_grad():
            miss = (survival * panel.at_nodes(law.total_hazard)).sum(-1) - panel.chance
            width = panel.weights.sum(-1)
            error = miss.abs() * width / torch.maximum(scale, width * panel.chance)
        return survival.sum(-1, keepdim=True), error

    start, end = torch.zeros_like(scale), torch.where(certain, inf, 0.0)
    body, high = _integrate(law, rule, start, end, scale, torch.full_like(scale, _LAST_LEVEL))
    high = torch.where(certain, high, scale)
    index = high * law.total_hazard(high)  # the tail falls like wait ** -index
    finite = certain & (index > 1 + 1e-6)
    left = torch.exp(-law.total(high))
    index = torch.where(finite & (left > 0), index, 2.0)
    return torch.where(finite, body[..., 0] + left * high / (index - 1), inf)[..., 0]


def _split_by_type(law: "Law", wait: Tensor, *, survive: bool) -> Tensor:
    """Share out the chance of an event, or else the total hazard, between the types.

    That whole is exact in each panel. The stretches between the waits are integrated once each.
    """
    total = law.total(wait)
    exact = -torch.expm1(-total) if survive else total
    if law.hazard(constant(1.0)).shape[-1] == 1:
        return exact[..., None]
    end, order = wait.detach().expand_as(total).sort(-1)
    last = (total.detach().gather(2, order) * (1 - 1e-11)).clamp(
        max=_LAST_LEVEL if survive else 1e6
    )
    whole = -torch.expm1(-last) if survive else last.masked_fill(end.isinf(), 0.0)

    def rule(panel: Panel) -> tuple[Tensor, Tensor]:
        weights = panel.weights
        if survive:
            weights, known = weights * torch.exp(-panel.at_nodes(law.total)), panel.chance
        else:
            known = panel.total_after - panel.total_before
        hazard = panel.at_nodes(law.hazard)
        parts = (weights[..., None, :] @ hazard)[..., 0, :]
        if not parts.isfinite().all():  # a hazard that overflows, where nothing survives
            parts = (hazard.masked_fill(weights[..., None] == 0, 0.0) * weights[..., None]).sum(-2)
        error = (short_sum(parts) - known).abs() / (whole[..., panel.columns].maximum(known) + 1e-6)
        return _shares(parts) * known[..., None], error

    start = torch.nn.functional.pad(end[..., :-1], (1, 0))
    parts = _integrate(law, rule, start, end, _typical_wait(law), last)[0].cumsum(2)
    parts = parts.gather(2, order.argsort(-1)[..., None].expand_as(parts))
    return times_wait(_shares(parts), exact[..., None])


def _shares(parts: Tensor) -> Tensor:
    summed = short_sum(parts)[..., None]
    return parts / torch.where(summed > 1e-150, summed, 1.0)


@torch.no_grad()
def _typical_wait(law: "Law") -> Tensor:
    """Roughly, one by which much of the next event's chance has passed, (S, K, 1)."""
    level = (law.total(constant(inf)) / 2).clamp(max=1.5)
    return torch.where(level > 0, invert(law, level, 0.3).clamp(_SHORTEST, _LONGEST), 1.0)


def _integrate(
    law: "Law", rule: Rule, low: Tensor, end: Tensor, scale: Tensor, last_level: Tensor
) -> tuple[Tensor, Tensor]:
    """Sum `rule` over panels from `low` to `end`, or until `law.total` passes `last_level`.

    Each entry, (S, K, Q), sizes its own panels as an ODE solver does its steps: one that is too
    wrong is tried again, narrower. Returns the sums, and the waits at which they stopped.
    """
    end = end.to(low).clamp(max=_LONGEST)
    low, columns = low.minimum(end), torch.arange(end.shape[-1])
    before, reached = law.total(torch.where(low > 0, low, scale)) * (low > 0), low.clone()
    width, first = torch.full_like(low, _FIRST_WIDTH), scale.minimum(end)
    going, sums = (low < end) & (before < last_level), None
    for tried in count():
        high = torch.where(low > 0, low * width.exp(), first).minimum(end)
        high = torch.where(going, high, scale)  # entries that have ended idle somewhere harmless
        waits, weights = _nodes(low * going, high)
        after = law.total(high)
        parts, error = rule(Panel(columns, waits, weights, torch.where(going, before, 0.0), after))
        tolerance = _TOLERANCE * max(tried / _STRICT_PANELS, 1) ** 5
        error = error.detach().nan_to_num(0.0) / tolerance
        kept = going & ((error <= 1) | (high <= _SHORTEST) | (high - low < 1e-13 * high))
        parts = torch.where(kept[..., None], parts, 0.0)
        sums = parts if sums is None else sums.index_add(2, columns, parts)
        first, width = (
            (high * torch.exp(-width)).clamp(min=_SHORTEST),
            _next(width, error, low, high),
        )
        low, before = torch.where(kept, high, low), torch.where(kept, after, before)
        going, reached[..., columns] = going & (low < end) & (before < last_level), low
        if not (live := going.flatten(0, 1).any(0)).any():
            break
        if not live.all():
            columns, state = columns[live], (low, end, before, width, first, going, last_level)
            low, end, before, width, first, going, last_level = (x[..., live] for x in state)
    assert sums is not None
    return sums, reached


def _nodes(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """Gauss-Legendre waits and weights, (..., nodes): in log wait, unless `low` is 0."""
    opening, low, high = (low == 0)[..., None], low[..., None], high[..., None]
    if opening.all():
        return high * _NODES, high * _WEIGHTS
    span = torch.where(opening, 1.0, (high / low).log())
    waits = low * torch.exp(span * _NODES)
    if not opening.any():
        return waits, waits * (span * _WEIGHTS)
    waits = torch.where(opening, high * _NODES, waits)
    return waits, torch.where(opening, high, waits * span) * _WEIGHTS


def _next(width: Tensor, error: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """The next panel's width, given this one's `error` in tolerances.

    An opening panel that fails is cut back ever faster, since the hazard may be infinite at 0.
    """
    growth = (0.9 * error ** (-1 / 14)).clamp(0.25, 3.0)
    later = (high / low).log() * torch.where(error > 1, growth.clamp(max=0.6), growth)
    width = torch.where(low > 0, later, torch.where(error > 1, 2 * width, width))
    return torch.where((low > 0) | (error <= 1), width.clamp(1e-14, _WIDEST), width.clamp(max=24.0))
