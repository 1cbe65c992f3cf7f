"""The next-event law under a link, on the same panels as the likelihood."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf

import numpy as np
import torch
from torch import Tensor

from bayestpp.models.excitation.added_law import TrailLaw, merged
from bayestpp.models.excitation.base import Terms
from bayestpp.models.excitation.linked import (
    NODES,
    arguments_of,
    correction,
    grading_for,
    is_flat,
    nodes_for,
)
from bayestpp.models.parts.arrivals import BaselineLaw
from bayestpp.models.parts.baseline import Baseline
from bayestpp.models.parts.links import Link
from bayestpp.process.draws import blocks
from bayestpp.process.numerics import constant
from bayestpp.process.paths import Births, Paths, Plan, check_room, compiled, random_marks
from bayestpp.scans import quadrature
from bayestpp.scans.quadrature import FAR
from bayestpp.scans.thinning import simulate_linked

_AHEAD = 16  # panels that a simulation integrates at a time
_BENDS = 256  # of the baseline, after a cut; later panels rely on the baseline's exact integral


def _next_bends(baseline: Baseline, time: np.ndarray, count: int, scale: float) -> np.ndarray:
    """The waits from each time for the baseline's next `count` bends; inf past the last."""
    for ahead in scale * 32.0 ** np.arange(3):
        bends = baseline.bends(time.min(), time.max() + ahead, scale)
        if (bends > time.max()).sum() >= count:
            break
    index = np.searchsorted(bends, time, "right")[..., None] + np.arange(min(count, len(bends)))
    return np.append(bends, inf)[np.minimum(index, len(bends))] - time[..., None]


@dataclass(frozen=True, eq=False)
class LinkedLaw(TrailLaw):
    """The `link` of the baseline and the trail. `at_risk` is (K, D), or (S, K, D) in simulation."""

    base: BaselineLaw
    link: Link
    _sums: dict[bool, Tensor] = field(default_factory=dict, init=False)

    def hazard(self, wait: Tensor) -> Tensor:
        rates = self.link.rate(self.base.hazard(wait), self.trail.hazard(wait))
        return rates * self.at_risk[..., None, :]

    def cumulative(self, wait: Tensor) -> Tensor:
        edges, far = self._edges, FAR * self.link.scale
        near = wait.clamp(max=far).expand(-1, self.shape[1], -1)
        flat = near.detach().transpose(0, 1).flatten(1).contiguous()
        index = (torch.searchsorted(edges[0], flat) - 1).clamp(min=0)
        index = index.unflatten(1, (len(near), -1)).transpose(0, 1)
        start = edges.take_along_dim(index, -1)
        before = self._up_to(int(index.max())).take_along_dim(index[..., None], 2)
        total = before + self._integrals(start, near - start)[0]
        if not (wait > far).any():
            return total
        return total + (self.base.cumulative(wait) - self.base.cumulative(near))

    @cached_property
    def _edges(self) -> Tensor:
        """(1, K, panels + 1)."""
        edges = self._cut(torch.zeros(1, self.shape[1], dtype=torch.float64), _BENDS)
        return edges[..., : int((edges < FAR * self.link.scale).sum(-1).max()) + 1].contiguous()

    def _cut(self, quiet: Tensor, bends: int) -> Tensor:
        """Rising waits from 0 to `FAR`, when the last event was `quiet` (S or 1, K) ago."""
        baseline, far, time = self.base.baseline, FAR * self.link.scale, self.base.time
        quiet = quiet[..., None]
        parts = [self.trail.edges(), torch.tensor(grading_for(self.excitation, baseline)) - quiet]
        if bends and not is_flat(baseline):
            parts.append(torch.tensor(_next_bends(baseline, time.numpy(), bends, self.link.scale)))
        inner = [x.masked_fill(~((x > 0) & (x < far)), far) for x in parts]
        return merged(torch.zeros_like(quiet), *inner, torch.full_like(quiet, far))

    def _up_to(self, count: int) -> Tensor:
        """The integrals up to each of the first `count` + 1 edges, at least, (S, K, edges, D)."""
        mode, (S, K), D = torch.is_grad_enabled(), self.shape, self.excitation.D
        parts = [self._sums.get(mode, self._edges.new_zeros(S, K, 1, D))]
        edges = self._edges[..., parts[0].shape[2] - 1 : count + 1]
        if edges.shape[-1] < 2:
            return parts[0]
        for k in blocks(edges.shape[-1] - 1, S * K * NODES * self.excitation.kernel.size(D)):
            each = self._integrals(edges[..., :-1][..., k], edges.diff()[..., k])[0]
            parts.append(parts[-1][:, :, -1:] + each.cumsum(2))
        self._sums[mode] = torch.cat(parts, 2)
        return self._sums[mode]

    def _integrals(self, start: Tensor, width: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Over panels (S or 1, K, P): the integrals (S, K, P, D), their weights and arguments."""
        base, shape = self.base, start.shape[1:]
        nodes = start[..., None] + width[..., None] * torch.tensor(
            nodes_for(self.excitation, base.baseline)
        )
        rates = base.hazard(nodes.flatten(2)).unflatten(2, nodes.shape[2:])
        arguments = arguments_of(self.link, rates, self.trail.drive(start, nodes), width)
        each = quadrature.integrate(self.link.code, *arguments).unflatten(1, shape)
        weights = self.at_risk[..., None, :].double().expand_as(each)
        if not is_flat(base.baseline):
            begin = (base.time[..., None] + start)[..., None]
            exact = base.factor[:, :, None] * base.baseline.integral(
                base.p, begin, width[..., None]
            )
            weights = weights * correction(self.link, rates, width, exact).unflatten(1, shape)
        elif self.link.name != "relu":  # a rate of 0 stays 0
            weights = weights * (rates[:, :, :, 0] > 0)
        return each.masked_fill(weights == 0, 0.0) * weights, weights, arguments

    def simulate(self, plan: Plan, rng: np.random.Generator) -> Paths:
        if is_flat(self.base.baseline) and (terms := self.trail.terms(self.link.scale)):
            return self._thinned(terms, plan, rng)
        return self._inverted(plan, rng)

    def _thinned(self, terms: Terms, plan: Plan, rng: np.random.Generator) -> Paths:
        rates, scale = self.base.hazard(constant(0.0))[:, :, 0], self.link.scale
        at_risk = self.at_risk & ((rates > 0) | (self.link.name == "relu"))
        law = self.link.code, self.link.argument(rates), *terms, at_risk
        paths = compiled(simulate_linked, *law, plan._replace(horizon=plan.horizon / scale), rng)
        return replace(paths, waits=paths.waits * scale)

    def _inverted(self, plan: Plan, rng: np.random.Generator) -> Paths:
        """By inversion, a few panels at a time, with all paths taking each step together."""
        law = replace(self, at_risk=self.at_risk.expand(*self.shape, -1).clone())
        now, quiet = np.zeros(self.shape), np.zeros(self.shape)
        counts, waited = np.zeros(self.shape, dtype=np.int64), 0
        kept = []
        while (running := law._running(now, quiet, counts, plan)).any():
            room = torch.tensor(np.where(running, plan.horizon - now, 0.0))
            edges = law._cut(torch.tensor(quiet), _AHEAD * (waited < 1000))[..., : _AHEAD + 1]
            wait, fired = law._advance(edges.minimum(room[..., None]), rng)
            mark = random_marks(hazard := law.hazard(wait[..., None]), rng)
            fired &= (hazard > 0).flatten(2).any(-1).numpy()
            ended = (wait == room).numpy() & running
            later = np.maximum(now + wait.numpy(), np.where(fired, np.nextafter(now, inf), now))
            now, quiet = np.where(ended, plan.horizon, later), (quiet + wait.numpy()) * ~fired
            kept.append(Births(np.flatnonzero(fired), now[fired], mark[fired]))
            counts, waited = counts + fired, (waited + 1) * (not fired.any())
            check_room(int(counts.sum()))
            law = law._moved(wait, mark, fired, plan, rng)
        return Paths.of(kept, self.shape, plan.most)

    def _running(
        self, now: np.ndarray, quiet: np.ndarray, counts: np.ndarray, plan: Plan
    ) -> np.ndarray:
        in_time = (now < plan.horizon) & (quiet < FAR * self.link.scale)
        return in_time & (counts < plan.most) & self.at_risk.any(-1).numpy()

    def _advance(self, edges: Tensor, rng: np.random.Generator) -> tuple[Tensor, np.ndarray]:
        """The wait for the next event, or else the last edge, and which of the two it is."""
        start, width = edges[..., :-1], edges.diff()
        each, weights, arguments = self._integrals(start, width)
        sums = torch.nn.functional.pad(each.sum(-1).cumsum(-1), (1, 0))
        level = torch.from_numpy(rng.standard_exponential((*self.shape, 1)))
        hit = (sums[..., :-1] <= level) & (level < sums[..., 1:])
        arguments[0] = arguments[0] * hit.flatten(1)
        left = (level - sums[..., :-1]).flatten(1).numpy()
        flat = weights.flatten(1, 2).contiguous().numpy()
        into = torch.from_numpy(quadrature.solve(self.link.code, left, flat, *arguments))
        wait = ((start + self.link.scale * into.view_as(start)) * hit).sum(-1)
        return torch.where(hit.any(-1), wait, edges[..., -1]), hit.any(-1).numpy()

    def _moved(
        self,
        wait: Tensor,
        mark: np.ndarray,
        fired: np.ndarray,
        plan: Plan,
        rng: np.random.Generator,
    ) -> "LinkedLaw":
        stops = plan.absorbing[mark, None] | (
            plan.terminating & (mark[..., None] == np.arange(self.excitation.D))
        )
        at_risk = self.at_risk & torch.tensor(~(stops & fired[..., None]))
        base = self.base.after(wait, torch.tensor(mark), at_risk, rng)
        trail = self.trail.after(wait, torch.tensor(mark), torch.tensor(fired))
        return replace(self, base=base, trail=trail, at_risk=at_risk)
