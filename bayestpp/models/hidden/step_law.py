"""The wait, in whole steps, for the next observed step of a hidden Markov model."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayestpp import limits
from bayestpp.process.law import Law, Mixture
from bayestpp.process.numerics import constant, safe_log, short_sum
from bayestpp.process.paths import Paths, Plan, as_argument, check_room
from bayestpp.scans.markov_paths import choose_each, simulate_visits

FOREVER = 2.0**46
"""So many steps stand for an infinite wait."""

_NEGLIGIBLE = -50.0  # a log chance of silence

Emit = Callable[[np.ndarray], Tensor]
"""Starting levels (K,) to the chances of the scores, (P, K or 1, items, S, symbols)."""


class Walk(NamedTuple):
    """Where some steps lead, for each of Q queries.

    `coming` is the law of the next step's state if none was observed, and `log_silent` the log
    chance of that. `tally` is the chance that one was, by the state of the first, and then the
    mean number of steps until then, or until the walk's end.
    """

    coming: Tensor
    log_silent: Tensor
    tally: Tensor


class StepLaw(Law):
    """A discrete phase-type law. Its `hazard` is a probability, and is 0 between steps.

    Types are pairs of item and symbol, so what is given by type sums to its total once per item.

    Parameters
    ----------
    coming
        The law of the state at the first step that may be observed, (P, K, S).
    transition, attendance
        (P, S, S), and (P, T, S) by step; the last step's attendance holds from then on.
    step, level
        The step at which each history stands, and its starting level, (K,).
    first
        The wait to the first step that may be observed.
    """

    def __init__(
        self,
        coming: Tensor,
        transition: Tensor,
        attendance: Tensor,
        step: np.ndarray,
        level: np.ndarray | None = None,
        emit: Emit | None = None,
        first: int = 1,
    ) -> None:
        self.coming, self.transition, self.attendance = coming, transition, attendance
        self.step, self.level, self.emit, self.first = step, level, emit, first
        self.shape = (coming.shape[0], coming.shape[1])

    def walk(self, steps: Tensor) -> Walk:
        """Take a whole number of `steps`: one by one while attendance varies, then by doubling.

        Of infinitely many, only as many are taken as can add to the `tally`.
        """
        endless, steps = steps.isposinf(), steps.detach().clamp(0, FOREVER)
        shape = np.broadcast_shapes((*self.shape, 1), steps.shape)
        coming, S = self.coming[:, :, None].expand(*shape, -1), self.coming.shape[-1]
        walk = Walk(coming, coming.new_zeros(shape), coming.new_zeros(*shape, S + 1))
        last = self.attendance.shape[1] - 1
        varying = min(max(last - 1 - int(self.step.min()), 0), int(steps.max()))
        for k in range(varying):
            attendance = self.attendance[:, np.minimum(self.step + 1 + k, last)]
            walk = _follow(walk, self._one_step(attendance), steps > k)
        left = (steps - varying).clamp(min=0).masked_fill(endless, FOREVER)
        leap = self._one_step(self.attendance[:, -1:])
        while left.any():
            if leap.log_silent.max() < _NEGLIGIBLE:
                left = torch.where(endless, left.sign(), left)
            walk, left = _follow(walk, leap, left % 2 == 1), (left / 2).floor()
            leap = _follow(leap, leap, torch.tensor([True]))
        return walk

    def total(self, wait: Tensor) -> Tensor:
        walk = self.walk(self._steps(wait))
        seen = short_sum(walk.tally[..., :-1])
        direct = (seen < 0.5) | (wait.isinf() & (seen < 1 - 1e-9))
        far = torch.where(wait.isinf(), inf, -walk.log_silent)
        return torch.where(direct, -torch.log1p(-seen * direct), far)

    def visit(self, wait: Tensor) -> tuple[Tensor, Tensor]:
        """The log chance of silence before `wait`; then the chance of a visit at it, by state."""
        steps = self._steps(wait)
        walk = self.walk(steps - 1)
        now = (torch.tensor(self.step)[:, None] + steps).clamp(0, self.attendance.shape[1] - 1)
        draw = torch.arange(len(self.attendance))[:, None, None]
        on_step = (steps >= 1) & (wait == wait.floor())
        return walk.log_silent, walk.coming * self.attendance[draw, now.long()] * on_step[..., None]

    def log_density(self, wait: Tensor, by_type: bool = False) -> Tensor:
        """The log chance that the next observed step is exactly `wait` away."""
        silent, visit = self.visit(wait)
        if by_type:
            return silent[..., None] + safe_log(self._by_type(visit))
        return silent + safe_log(short_sum(visit))

    def hazard(self, wait: Tensor) -> Tensor:
        return self._by_type(self.visit(wait)[1])

    def total_hazard(self, wait: Tensor) -> Tensor:
        return short_sum(self.visit(wait)[1])

    def cumulative(self, wait: Tensor) -> Tensor:
        """The sum of `hazard` over the steps within a finite `wait`."""
        count = float(wait.max()) + 1
        size = count * self.coming.numel()
        limits.check(size, "MAX_VALUES", "hazards to add up", "Ask about a nearer, finite step.")
        sums = self.hazard(torch.arange(int(count)).double()[None, None]).cumsum(2)
        return sums.take_along_dim(wait.long().expand(*self.shape, -1)[..., None], 2)

    def invert(self, level: Tensor) -> Tensor:
        return first_step_at(self, level)

    def mark_cdf(self, wait: Tensor) -> Tensor:
        return self._by_type(self.walk(self._steps(wait)).tally[..., :-1])

    def mean(self) -> Tensor:
        tally = self.walk(constant(inf)).tally[:, :, 0]
        return torch.where(tally[..., :-1].sum(-1) < 1 - 1e-9, inf, tally[..., -1] + self.first - 1)

    def simulate(self, plan: Plan, rng: np.random.Generator) -> Paths:
        """Each observed step is one event per item."""
        assert self.emit is not None and self.level is not None
        (P, K), items = self.shape, self.emit(self.level[:1]).shape[2]
        chain = (self.coming, self.transition, self.attendance, self.step)
        visits = plan._replace(most=-(-plan.most // items), room=plan.room // items)
        lengths, waits, states = simulate_visits(*map(as_argument, chain), visits, rng)
        check_room(len(waits) * items)
        path = np.repeat(np.arange(P * K), lengths.ravel())
        level, types = np.tile(self.level, P), np.empty((len(path), items), dtype=np.int64)
        opening = (np.diff(path, prepend=-1) > 0) & np.isnan(level[path])
        for chosen in (opening, ~opening):  # a first visit sets the level of those that follow
            if chosen.any():
                own = path[chosen]
                types[chosen], mean = self._draw(own // K, level[own], states[chosen], rng)
                level[own] = np.where(np.isnan(level[own]), mean, level[own])
        return Paths(lengths * items, np.repeat(waits, items).astype(float), types.ravel())

    def _draw(
        self, draw: np.ndarray, level: np.ndarray, state: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The types of some visits, (visits, items), and their mean scores."""
        assert self.emit is not None
        levels, index = np.unique(level, return_inverse=True)
        table = self.emit(levels).contiguous().numpy(force=True)
        _, count, items, S, symbols = table.shape
        rows = ((draw * count + index % count)[:, None] * items + np.arange(items)) * S
        scores = choose_each(table.reshape(-1, symbols), (rows + state[:, None]).ravel(), rng)
        scores = scores.reshape(-1, items)
        return scores + symbols * np.arange(items), scores.mean(1)

    def _steps(self, wait: Tensor) -> Tensor:
        return wait.floor() + 1 - self.first

    def _one_step(self, attendance: Tensor) -> Walk:
        """The walk of one step from each state in turn, with the states in place of queries."""
        attendance = attendance.expand(len(self.transition), -1, -1)
        tally = torch.cat(
            [torch.diag_embed(attendance), torch.ones_like(attendance)[..., None]], -1
        )
        return Walk(self.transition[:, None], safe_log(1 - attendance), tally)

    def _by_type(self, by_state: Tensor) -> Tensor:
        assert self.emit is not None and self.level is not None
        return times_matrix(by_state, self.emit(self.level).transpose(2, 3).flatten(3))


def _follow(walk: Walk, leap: Walk, where: Tensor) -> Walk:
    """`walk` and then, `where` it is true, `leap`: a walk from each state."""
    if not where.any():
        return walk
    silent = leap.log_silent[:, :, None]
    reached = silent if walk.coming.all() else torch.where(walk.coming > 0, silent, -inf)
    top = reached.amax(-1, keepdim=True).detach().nan_to_num(neginf=0.0)
    weights = walk.coming * (silent - top).clamp(max=0).exp()
    mass = short_sum(weights)[..., None]
    log_silent = walk.log_silent + (top + safe_log(mass))[..., 0]
    if not mass.all():
        weights, mass = torch.where(mass > 0, weights, walk.coming), mass.masked_fill(mass == 0, 1)
    tally = walk.tally + walk.log_silent.exp()[..., None] * times_matrix(walk.coming, leap.tally)
    coming = times_matrix(weights / mass, leap.coming)
    if where.all():
        return Walk(coming, log_silent, tally)
    return Walk(
        torch.where(where[..., None], coming, walk.coming),
        torch.where(where, log_silent, walk.log_silent),
        torch.where(where[..., None], tally, walk.tally),
    )


def times_matrix(rows: Tensor, matrix: Tensor) -> Tensor:
    """(P, K, Q, S) @ (P, K or 1, S, any). Torch would copy a matrix that the cuts share to each."""
    if matrix.shape[1] > 1:
        return rows @ matrix
    return (rows.flatten(1, 2) @ matrix[:, 0]).unflatten(1, rows.shape[1:3])


class StepMixture(Mixture):
    """The draw-averaged law, whose quantiles are whole steps too."""

    def invert(self, level: Tensor) -> Tensor:
        return first_step_at(self, level)


@torch.no_grad()
def first_step_at(law: Law, level: Tensor) -> Tensor:
    """The least whole wait at which `law.total` reaches `level`, or inf, (P, K, Q)."""
    level = level * (1 - 1e-12)  # so that a level which is met exactly counts as met
    high = torch.zeros(np.broadcast_shapes((*law.shape, 1), level.shape), dtype=torch.float64)
    low, never = high - 1, torch.zeros_like(high, dtype=torch.bool)
    while (short := (law.total(high) < level) & ~never).any():
        if high.max() == 63:  # only now is it worth asking whether the level is ever reached
            never = short & (law.total(torch.full_like(level[:1, :1, :1], FOREVER)) < level)
        low, high = torch.where(short, high, low), torch.where(short, 2 * high + 1, high)
    while (wide := (high - low > 1) & ~never).any():
        middle = ((low + high) / 2).floor()
        short = law.total(middle) < level
        low, high = torch.where(wide & short, middle, low), torch.where(wide & ~short, middle, high)
    return high.masked_fill(never, inf)
