"""Inversion and quadrature on any next-event law, for all draws and histories at once.

Both work in the logarithm of the wait, since hazards vary over many time scales.
"""

from collections.abc import Callable
from functools import reduce
from itertools import count
from math import inf, log
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayestpp.scans import roots

if TYPE_CHECKING:
    from bayestpp.process.law import Law

_NODES, _WEIGHTS = (torch.from_numpy(x / 2) for x in np.polynomial.legendre.leggauss(8))
_NODES = _NODES + 0.5
_TOLERANCE = 1e-8  # of one panel, relative to the whole integral
_STRICT_PANELS = 200  # after these the tolerance grows, so that the roughest hazard still ends
_ALIKE = 5.0  # draws share panels if their typical waits lie within this factor of the first's
_LONE_FAILURES = 12  # shared panels that may fail for a few draws alone, as at kinks of their own
_FIRST_WIDTH, _WIDEST = 1.5, 7.0  # of a panel, in log wait
_LAST_LEVEL = 40.0  # of the cumulative hazard, past which survival is negligible
_FAR = 1e15  # how many times further a tail is probed
_SHORTEST, _LONGEST = 1e-290, 1e290
_TINY = 1e-150  # dividing by less would overflow a gradient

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


def safe_log(x: Tensor) -> Tensor:
    """A logarithm whose -inf at 0 does not turn other entries' gradients into NaN."""
    if not x.requires_grad:
        return x.log()
    return torch.where(x == 0, -inf, torch.where(x == 0, 1.0, x).log())


def short_sum(x: Tensor, dim: int = -1) -> Tensor:
    """`x.sum(dim)`, which torch does slowly over a few entries."""
    return reduce(torch.add, x.unbind(dim)) if 0 < x.shape[dim] <= 6 else x.sum(dim)


def normalised(x: Tensor, least: float = 0.0) -> Tensor:
    """`x` over the sum of its last dimension, where that is above `least`."""
    total = short_sum(x)[..., None]
    return x / torch.where(total > least, total, 1.0)


def invert(
    law: "Law", level: Tensor, tolerance: float = 1e-12, near: Tensor | None = None
) -> Tensor:
    """Solve `law.total(wait) = level` by bracketed Newton steps on log-log axes, from `near`."""
    # Asked before gradients are switched off, since a law may cache what it computes.
    reach = law.total(constant(inf))
    near = level / law.total_hazard(constant(0.0)) if near is None else near
    with torch.no_grad():
        reachable = (level > 0) & (level < reach)
        goal, state = torch.where(reachable, level, 1.0).log(), reach.new_empty(4, *reachable.shape)
        state[0] = near.log().nan_to_num(0.0, 0.0, 0.0).clamp(-50.0, 50.0)
        state[1], state[2], state[3] = -inf, inf, torch.where(reachable, inf, 0.0)
        x, rows = state[0], state.numpy().reshape(4, -1)
        for _ in range(250):
            wait = x.exp()
            total = law.total(wait)
            excess = total.clamp(min=0.0).log() - goal
            newton = -excess * total / (wait * law.total_hazard(wait))
            if not roots.bracketed_step(
                *(y.numpy().ravel() for y in (excess, newton)), tolerance, rows
            ):
                break
        wait = torch.where(reachable, x.clamp(max=roots.LONGEST).exp(), 1.0)
    if torch.is_grad_enabled() and (miss := law.total(wait) - level).requires_grad:
        miss = torch.where(reachable, miss, 0.0)
        slope = law.total_hazard(wait).detach().clamp(min=1e-300)
        wait = wait - (miss - miss.detach()) / slope  # the implicit function's gradient
    wait = torch.where(reachable & (x < roots.LONGEST), wait, inf)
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

    last = torch.where(certain, _LAST_LEVEL, 0.0)
    body, high = _integrate(law, rule, constant(0.0), constant(inf), scale, last)
    rest = tail(law, torch.where(certain, high, scale))
    return torch.where(certain, body[..., 0] + rest, inf)[..., 0]


def tail(law: "Law", wait: Tensor, power: int = 1) -> Tensor:
    """The integral of survival to a `power`, past a `wait` at which little of it is left.

    It is taken to fall on like wait ** -index. The hazard at `wait` gives the index, unless that
    is only a lull, as at night, which the fall over a far longer stretch reveals.
    """
    total, index = law.total(wait), power * wait * law.total_hazard(wait)
    if (index < 2).any():
        with torch.no_grad():
            later = law.total(torch.where(index < 2, (wait * _FAR).clamp(max=1e300), wait))
            overall = (power * (later - total) / log(_FAR)).clamp(max=1e100)
        index = torch.where((overall > 2 * index) | (index <= 1), overall.maximum(index), index)
    left, finite = torch.exp(-power * total), index > 1 + 1e-6
    index = torch.where(finite & (left > 0), index, 2.0)
    return torch.where(finite | (left == 0), left * wait / (index - 1), inf)


def _split_by_type(law: "Law", wait: Tensor, *, survive: bool) -> Tensor:
    """Share out the chance of an event, or else the total hazard, between the types.

    That whole is exact in each panel. The stretches between the waits are integrated once each.
    """
    total = law.total(wait)
    exact = -torch.expm1(-total) if survive else total
    if law.hazard(constant(1.0)).shape[-1] == 1:
        return exact[..., None]
    end, order = wait.detach().sort(-1)
    last = total.detach().take_along_dim(order, 2) * (1 - 1e-11)
    last = last.clamp(max=_LAST_LEVEL if survive else 1e6)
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
        return normalised(parts, _TINY) * known[..., None], error

    start = torch.nn.functional.pad(end[..., :-1], (1, 0))
    parts = _integrate(law, rule, start, end, _typical_wait(law), last)[0].cumsum(2)
    parts = parts.take_along_dim(order.argsort(-1)[..., None], 2)
    return times_wait(normalised(parts, _TINY), exact[..., None])


def _typical_wait(law: "Law") -> Tensor:
    """Roughly, one by which much of the next event's chance has passed, (S or 1, K, 1).

    Draws that are alike get the same one, and so the same panels, which most laws evaluate far
    faster. Gradients rule that out, since a draw may overflow on another's panels.
    """
    level = (law.total(constant(inf)) / 2).clamp(max=1.5)
    share = len(level) > 1 and not level.requires_grad

    def wait_at(law: Any, level: Tensor) -> Tensor:
        return torch.where(level > 0, invert(law, level, 0.3).clamp(_SHORTEST, _LONGEST), 1.0)

    with torch.no_grad():
        if share:
            first = SimpleNamespace(
                total=lambda wait: law.total(wait)[:1],
                total_hazard=lambda wait: law.total_hazard(wait)[:1],
            )
            wait = wait_at(first, level[:1])
            if ((law.total(wait / _ALIKE) <= level) & (level <= law.total(wait * _ALIKE))).all():
                return wait
        return wait_at(law, level)


def _integrate(
    law: "Law", rule: Rule, low: Tensor, end: Tensor, scale: Tensor, last_level: Tensor
) -> tuple[Tensor, Tensor]:
    """Sum `rule` over panels from `low` to `end`, or until `law.total` passes `last_level`.

    Each entry, (S, K, Q), sizes its own panels as an ODE solver does its steps: one that is too
    wrong is tried again, narrower. Where `scale` and `end` are the same for all draws, the worst
    draw sizes them for all. Returns the sums, and the waits at which they stopped.
    """
    scale, end = torch.broadcast_tensors(scale, end.clamp(max=_LONGEST))
    low, columns = low.minimum(end), torch.arange(end.shape[-1])
    before = law.total(torch.where(low > 0, low, scale)) * (low > 0)
    width, first = torch.full_like(low, _FIRST_WIDTH), scale.minimum(end)
    going, sums = (low < end) & (before < last_level), None
    reached, idle, lone = low.expand_as(going).clone(), scale[..., :1], 0.0
    for tried in count():
        shared = len(low) < len(going) and lone < _LONE_FAILURES
        busy = going.any(0, keepdim=True) if shared else going
        high = torch.where(low > 0, low * width.exp(), first).minimum(end)
        aim = high = torch.where(busy, high, idle)  # those that have ended idle somewhere harmless
        if (bend := law.last_bend(high)) is not None:
            high = torch.where(busy & (high < end) & (bend > low + 1e-6 * (high - low)), bend, high)
        waits, weights = _nodes(low * busy, high)
        after = law.total(high)
        parts, error = rule(Panel(columns, waits, weights, torch.where(going, before, 0.0), after))
        tolerance = _TOLERANCE * max(tried / _STRICT_PANELS, 1) ** 5
        error = error.detach().nan_to_num(0.0) / tolerance
        if shared:
            each = error.masked_fill(~going, 0.0)
            error, few = each.amax(0, keepdim=True), (each > 1e-4).sum(0) < going.sum(0) / 2
            lone += float(((error > 1) & few).sum() / busy.sum())
        moved = busy & ((error <= 1) | (high <= _SHORTEST) | (high - low < 1e-13 * high))
        kept = going & moved
        parts = torch.where(kept[..., None], parts, 0.0)
        sums = parts if sums is None else sums.index_add(2, columns, parts)
        first = (high * torch.exp(-width)).clamp(min=_SHORTEST)
        width = _next(width, error, low, torch.where(moved, aim, high))
        low, before = torch.where(moved, high, low), torch.where(kept, after, before)
        reached[..., columns] = torch.where(kept, high, reached[..., columns])
        going = going & (low < end) & (before < last_level)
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
