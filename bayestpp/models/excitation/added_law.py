"""The next-event law of a background plus excitation, simulated as immigrants and offspring."""

from dataclasses import dataclass
from math import inf

import numpy as np
import torch
from torch import Tensor

from bayestpp.data.ranges import ranges
from bayestpp.models.excitation.base import Excitation, Trail
from bayestpp.process import numerics
from bayestpp.process.draws import blocks
from bayestpp.process.law import Law
from bayestpp.process.paths import Births, Paths, Plan, check_room
from bayestpp.scans.quadrature import gauss

_WAITS = 2.0 ** np.arange(-24, 40, 0.5)  # in time scales: panels for the integrals of a law


@dataclass(frozen=True, eq=False)
class TrailLaw(Law):
    """A `base` law, and the `trail` of a history under `excitation`, for the types `at_risk`."""

    base: Law
    excitation: Excitation
    trail: Trail
    at_risk: Tensor

    @property
    def shape(self) -> tuple[int, int]:  # type: ignore[override]
        return self.base.shape

    def last_bend(self, wait: Tensor) -> Tensor | None:
        return self.base.last_bend(wait)

    def mark_cdf(self, wait: Tensor) -> Tensor:
        if self.excitation.D == 1 or not self.trail.edges().numel():
            return super().mark_cdf(wait)
        shares = numerics.normalised(self._over_panels(wait)[..., 1:])
        return shares * -torch.expm1(-self.total(wait))[..., None]

    def mean(self) -> Tensor:
        if not self.trail.edges().numel():
            return super().mean()
        last = numerics.constant(_WAITS[-1] * self.excitation.model.time_scale)
        if (self.total(last) < 40).any():  # a heavy tail
            return super().mean()
        return self._over_panels(last)[..., 0, 0]

    def _over_panels(self, ends: Tensor) -> Tensor:
        """The integrals of survival and of each type's density up to `ends`, (S, K, Q, 1 + D)."""
        nodes, weights = map(torch.tensor, gauss(5))
        grid = torch.tensor(np.append(0, _WAITS) * self.excitation.model.time_scale)
        ends = ends.clamp(max=grid[-1])
        edges = merged(self.trail.edges().clamp(min=0.0), grid.reshape(1, 1, -1), ends)
        edges = edges.minimum(ends.amax(-1, keepdim=True))
        total = ends.new_zeros(*self.shape, ends.shape[-1], 1 + self.excitation.D)
        first, last = int((edges == 0).sum(-1).min()), int((edges < edges[..., -1:]).sum(-1).max())
        edges = edges[..., first - 1 : max(last, first) + 1]  # without panels that have no width
        for k in blocks(edges.shape[-1] - 1, 16 * total[:, :, 0].numel()):
            start, width = edges[..., :-1][..., k, None], edges.diff()[..., k, None]
            waits = (start + width * nodes).flatten(2)
            survival = torch.exp(-self.total(waits))
            mass = (survival * (width * weights).flatten(2))[..., None]
            within = (waits[:, :, None] <= ends[..., None]).double()
            total = total + within @ torch.cat([mass, mass * self.hazard(waits)], -1)
            if not (survival[..., -1:] > 1e-17).any():
                break
        return total


def merged(*edges: Tensor) -> Tensor:
    """Several sets of waits, (S or 1, K or 1, any), as one in rising order."""
    lead = np.broadcast_shapes(*(x.shape[:2] for x in edges))
    return torch.cat([x.expand(*lead, -1) for x in edges], -1).sort(-1).values


class AddedLaw(TrailLaw):
    """The two hazards added."""

    def hazard(self, wait: Tensor) -> Tensor:
        return self.base.hazard(wait) + self.trail.hazard(wait) * self.at_risk[:, None]

    def cumulative(self, wait: Tensor) -> Tensor:
        return self.base.cumulative(wait) + self.trail.cumulative(wait) * self.at_risk[:, None]

    def total(self, wait: Tensor) -> Tensor:
        excited = self.trail.cumulative(wait) * self.at_risk[:, None]
        return self.base.total(wait) + numerics.short_sum(excited)

    def simulate(self, plan: Plan, rng: np.random.Generator) -> Paths:
        (S, K), arrived = self.shape, self.base.simulate(plan, rng)
        path = np.repeat(np.arange(S * K), arrived.lengths.ravel())
        first = Births.join([Births(path, arrived.waits, arrived.types), self.trail.children(rng)])
        each = plan._replace(
            horizon=np.tile(plan.horizon, S), at_risk=np.tile(plan.at_risk, (S, 1))
        )
        grow = _grow_once if plan.terminating else _grow
        events = grow(first, self.excitation, each, rng)
        return Paths.of([events], self.shape, plan.most)


def _possible(events: Births, plan: Plan) -> Births:
    in_time = (events.wait <= plan.horizon[events.path]) & (events.wait < inf)
    return events.where(in_time & plan.at_risk[events.path, events.type])


def _grow(new: Births, excitation: Excitation, plan: Plan, rng: np.random.Generator) -> Births:
    """Add one generation at a time. A path's horizon comes in once it is absorbed or full."""
    paths, kept = len(plan.horizon), []
    counts, held = np.zeros(paths, dtype=np.int64), 0
    while len((new := _possible(new, plan)).path):
        fatal = new.where(plan.absorbing[new.type])
        np.minimum.at(plan.horizon, fatal.path, fatal.wait)
        kept.append(new)
        np.add.at(counts, new.path, 1)
        check_room(held := held + len(new.path))
        if counts[new.path].max() > 1.5 * plan.most:
            events = _possible(Births.join(kept), plan).in_order()
            rank = ranges(0, counts := np.bincount(events.path, minlength=paths))
            last = events.where(rank == plan.most - 1)
            plan.horizon[last.path] = last.wait
            kept, counts = [events.where(rank < plan.most)], np.minimum(counts, plan.most)
            held = int(counts.sum())
        parents = new.where(new.wait < plan.horizon[new.path])
        new = excitation.offspring(parents, paths // excitation.S, rng)
    return _possible(Births.join(kept), plan)


def _grow_once(new: Births, excitation: Excitation, plan: Plan, rng: np.random.Generator) -> Births:
    """In terminating mode, only each type's earliest candidate can fire."""
    due, kept = np.full(plan.at_risk.shape, inf), []
    for _ in range(min(plan.most, excitation.D)):
        np.minimum.at(due, (new.path, new.type), new.wait)
        due[~plan.at_risk] = inf
        fired = _possible(Births(np.arange(len(due)), due.min(1), due.argmin(1)), plan)
        plan.at_risk[fired.path, fired.type] = False
        plan.at_risk[fired.path[plan.absorbing[fired.type]]] = False
        kept.append(fired)
        new = excitation.offspring(fired, len(due) // excitation.S, rng)
    return Births.join(kept)
