"""A kernel at S draws of its parameters, summed pair by pair.

This serves any kernel. The library's own override the sums with linear-time scans.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayestpp import limits
from bayestpp.data.ranges import ranges
from bayestpp.data.windows import Cuts, Groups, Windows
from bayestpp.process.draws import Parameters, blocks, num_draws
from bayestpp.process.paths import Births, check_room
from bayestpp.scans.features import SLACK
from bayestpp.scans.rows import runs_of
from bayestpp.scans.thinning import DecayingTerms, PolynomialTerms

if TYPE_CHECKING:
    from bayestpp.models.base import Model
    from bayestpp.models.parts.kernels import Kernel

Index = Tensor | np.ndarray | int
Terms = tuple[DecayingTerms, PolynomialTerms]


class Drive(NamedTuple):
    """The excitation on panels: `values` at nodes, plus `heights` that decay at `rates`.

    The shapes are (S, ..., n, D), (S, ..., D, J) and (S, D or 1, J); None stands for no such term.
    """

    values: Tensor | None = None
    heights: Tensor | None = None
    rates: Tensor | None = None


class Excitation:
    """`kernel` under `parameters`, as a part of `model`."""

    nodes = 8
    """How many values determine the part of a panel's `Drive` that is not exponential."""
    smooth_between_knots = False
    """Whether they do so however wide the panel is."""

    def __init__(self, kernel: "Kernel", model: "Model", parameters: Parameters) -> None:
        self.kernel, self.model, self.parameters = kernel, model, parameters
        self.S, self.D = num_draws(parameters), model.num_types
        self.reach = kernel.reach(model)

    @property
    def knots(self) -> np.ndarray:
        """The positive lags at which the kernel is not smooth."""
        return np.array([self.reach] if self.reach < inf else [])

    def height(self, lag: Tensor, draw: Index, target: Index, source: Index) -> Tensor:
        """The kernel at lags of 0 or more; all four arguments broadcast."""
        inside = (lag * SLACK <= self.reach) & (lag < inf)
        lag = torch.where(inside, lag, min(self.reach, self.model.time_scale))
        return self.kernel.height(self._pick(draw, target, source), lag) * inside

    def area(self, lag: Tensor, draw: Index, target: Index, source: Index) -> Tensor:
        """The kernel's integral from 0 to `lag`, which may be inf."""
        begun, most = lag > 0, min(self.reach, 1e100 * self.model.time_scale)
        lag = torch.where(begun, lag.clamp(max=most), min(most, self.model.time_scale))
        return self.kernel.area(self._pick(draw, target, source), lag) * begun

    def matrix(self) -> Tensor:
        """The kernel's whole integral, (S, D, D)."""
        draw, target, source = np.ogrid[: self.S, : self.D, : self.D]
        lag = torch.full((self.S, self.D, self.D), inf, dtype=torch.float64)
        return self.area(lag, draw, target, source)

    def terms(self, windows: Windows, groups: Groups) -> tuple[Tensor, Tensor]:
        """The excitation of the scored events, (S, E), and its integral by group, (S, groups)."""
        cuts, types = scored_cuts(windows), windows.types[windows.scored]
        row, parent = windows.cached(
            ("pairs", self.reach), lambda: pairs(windows, cuts, self.reach)
        )
        lag = torch.tensor(cuts.time[row] - windows.times[parent])
        draw, zeros = np.arange(self.S)[:, None], lag.new_zeros
        heights = self.height(lag, draw, types[row], windows.types[parent])
        at_events = zeros(self.S, len(cuts)).index_add(1, torch.tensor(row), heights)

        spans = spans_of(windows, groups)
        row, parent = pairs(windows, spans.cuts, self.reach, spans.stop)
        pair, target = np.nonzero(windows.risk_sets[0][spans.risk[row]])
        row, parent = row[pair], parent[pair]
        low, high = (
            self.area(
                torch.tensor(t[row] - windows.times[parent]), draw, target, windows.types[parent]
            )
            for t in (spans.cuts.time, spans.end)
        )
        spent = zeros(self.S, groups.count).index_add(1, torch.tensor(spans.group[row]), high - low)
        return at_events, spent

    def drive(self, windows: Windows, panels: "Panels") -> Drive:
        """The excitation on the likelihood's panels."""
        row, parent = pairs(windows, panels.cuts, self.reach)
        age = panels.cuts.time[row] - windows.times[parent]
        lag = torch.tensor(age[:, None] + panels.width[row, None] * panels.nodes)[..., None]
        draw, source = np.arange(self.S)[:, None, None, None], windows.types[parent, None, None]
        heights = self.height(lag, draw, np.arange(self.D), source)
        values = lag.new_zeros(self.S, len(panels.width), len(panels.nodes), self.D)
        return Drive(values.index_add(1, torch.tensor(row), heights.expand(self.S, -1, -1, self.D)))

    def trail(self, windows: Windows, cuts: Cuts) -> "Trail":
        """What each cut's history still adds to the intensity."""
        return RecentEvents.at(self, windows, cuts)

    def rivals(self, windows: Windows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Sets of (scored event, earlier event) pairs, among which is each likeliest parent."""
        cuts = scored_cuts(windows)
        depth = cuts.upto - within(windows, cuts, self.reach)
        _check_pairs(int(depth.sum()))
        rows = np.arange(len(cuts))
        for back in range(1, depth.max(initial=0) + 1):
            rows = rows[depth[rows] >= back]
            yield rows, cuts.upto[rows] - back

    # Simulation

    def masses(self) -> Tensor:
        """The mean children by component of the kernel, (S, D, D, M)."""
        return self.matrix()[..., None]

    def lags(self, cell: tuple[np.ndarray, ...], rng: np.random.Generator) -> np.ndarray:
        """One random lag for each (draw, target, source, component), by bisection of `area`."""
        goal = self.matrix()[cell[:3]] * torch.from_numpy(rng.random(len(cell[0])))
        lag, step = torch.full_like(goal, np.log(self.model.time_scale)), 32.0
        while step > 1e-10:
            lag += step * torch.where(self.area(lag.exp(), *cell[:3]) < goal, 1.0, -1.0)
            step /= 2
        return lag.exp().numpy()

    def offspring(self, parents: Births, K: int, rng: np.random.Generator) -> Births:
        """The direct children of `parents`, on K paths a draw."""
        means, ladder, M = self._litters
        row = parents.path // K * self.D + parents.type
        check_room(int(min((expected := means[row]).sum(), 1e18)))
        mother = np.repeat(np.arange(len(row)), rng.poisson(expected))
        row, path = row[mother], parents.path[mother]
        chosen = np.zeros_like(row)
        if self.D * M > 1:
            point = np.minimum(row + rng.random(len(row)), np.nextafter(row + 1.0, 0))
            chosen = np.searchsorted(ladder, point, "right") - row * self.D * M
        target, component = np.divmod(chosen, M)
        lags = self.lags((path // K, target, parents.type[mother], component), rng)
        return Births(path, parents.wait[mother] + lags, target)

    @cached_property
    def _litters(self) -> tuple[np.ndarray, np.ndarray, int]:
        """By (draw, source): the mean litter, and that row's number plus its cumulative shares."""
        masses = self.masses().numpy(force=True)
        running = masses.swapaxes(1, 2).reshape(self.S * self.D, -1).cumsum(1)
        shares = running / np.maximum(running[:, -1:], 1e-300)
        return running[:, -1], (np.arange(len(shares))[:, None] + shares).ravel(), masses.shape[-1]

    def _pick(self, draw: Index, target: Index, source: Index) -> Parameters:
        """Each of the kernel's parameters, at these draws, targets and sources."""
        picked = {}
        for name in self.kernel.sites(self.model):
            value, dims = self.parameters[name], list(self.model.parameter_sites[name].dims)
            index = np.asarray(draw)
            for dim, at in (("target", target), ("source", source)):
                if dims[:1] == [dim]:
                    index, value, dims = (
                        index * self.D + np.asarray(at),
                        value.flatten(0, 1),
                        dims[1:],
                    )
            picked[name] = value.index_select(0, torch.tensor(index).ravel()).reshape(
                index.shape + value.shape[1:]
            )
        return picked


class Trail:
    """The excitation that K histories leave behind them. Waits and results are as in `Law`."""

    def hazard(self, wait: Tensor) -> Tensor:
        raise NotImplementedError

    def cumulative(self, wait: Tensor) -> Tensor:
        raise NotImplementedError

    def children(self, rng: np.random.Generator) -> Births:
        """The histories' direct children that are yet to come."""
        raise NotImplementedError

    def edges(self) -> Tensor:
        """The waits at which `hazard` is not smooth, in any order, (S or 1, K or 1, any)."""
        return torch.empty(1, 1, 0, dtype=torch.float64)

    def drive(self, start: Tensor, nodes: Tensor) -> Drive:
        """The excitation on panels from `start` (S or 1, K, P), with `nodes` (S or 1, K, P, n)."""
        return Drive(self.hazard(nodes.flatten(2)).unflatten(2, nodes.shape[2:]))

    def terms(self, scale: float) -> Terms | None:
        """The trail as compiled thinning takes it, in units of `scale`, if it can be."""
        return None

    def after(self, wait: Tensor, mark: Tensor, fired: Tensor) -> "Trail":
        """The trail `wait` later, where each path that `fired` has a new event; (S, K) each."""
        raise NotImplementedError


@dataclass(frozen=True)
class RecentEvents(Trail):
    """The `ages` and `sources` of the events in reach, (S or 1, K, H); padding has age inf."""

    excitation: Excitation
    ages: Tensor
    sources: Tensor

    @classmethod
    def at(cls, excitation: Excitation, windows: Windows, cuts: Cuts) -> "RecentEvents":
        depth = cuts.upto - within(windows, cuts, excitation.reach)
        back = np.arange(depth.max(initial=0))
        _check_pairs(len(cuts) * len(back))
        index = np.maximum(cuts.upto[:, None] - 1 - back, 0)
        ages = np.where(back < depth[:, None], cuts.time[:, None] - windows.times[index], inf)
        return cls(excitation, torch.tensor(ages)[None], torch.tensor(windows.types[index])[None])

    def hazard(self, wait: Tensor) -> Tensor:
        return self._sum(wait, area=False)

    def cumulative(self, wait: Tensor) -> Tensor:
        return self._sum(wait, area=True)

    def _sum(self, wait: Tensor, area: bool) -> Tensor:
        each, (_, K, H) = self.excitation, self.ages.shape
        total = wait.new_zeros(each.S, K, wait.shape[-1], each.D)
        draw, wait = np.arange(each.S).reshape(-1, 1, 1, 1, 1), wait[..., None, None]
        for h in blocks(H, total.numel()):
            age = self.ages[:, :, None, None, h]
            cell = (draw, np.arange(each.D)[:, None], self.sources[:, :, None, None, h])
            if area:
                total = total + (each.area(age + wait, *cell) - each.area(age, *cell)).sum(-1)
            else:
                total = total + each.height(age + wait, *cell).sum(-1)
        return total

    def children(self, rng: np.random.Generator) -> Births:
        K, parts = self.ages.shape[1], []
        cut, h = np.nonzero(self.ages[0].isfinite().numpy())
        ages, sources = self.ages[0].numpy()[cut, h], self.sources[0].numpy()[cut, h]
        for s in blocks(self.excitation.S, len(cut)):
            draws = np.arange(self.excitation.S)[s]
            path = (draws[:, None] * K + cut).ravel()
            parents = Births(path, np.tile(-ages, len(draws)), np.tile(sources, len(draws)))
            born = self.excitation.offspring(parents, K, rng)
            parts.append(born.where(born.wait > 0))
        return Births.join(parts)

    def edges(self) -> Tensor:
        return (torch.tensor(self.excitation.knots) - self.ages[..., None]).flatten(2)

    def after(self, wait: Tensor, mark: Tensor, fired: Tensor) -> "RecentEvents":
        new = wait.new_zeros(wait.shape).masked_fill(~fired, inf)[..., None]
        ages, order = torch.cat([new, self.ages + wait[..., None]], -1).sort(-1)
        H = int((ages < self.excitation.reach).sum(-1).max())
        sources = torch.cat([mark[..., None], self.sources.expand(len(wait), -1, -1)], -1)
        return replace(self, ages=ages[..., :H], sources=sources.gather(-1, order[..., :H]))


@dataclass(frozen=True, eq=False)
class Panels:
    """Pieces of the intervals: each starts at a cut, lasts `width` and lies in `interval`.

    `nodes` are the fractions of a panel at which smooth terms are evaluated.
    """

    cuts: Cuts
    width: np.ndarray
    interval: np.ndarray
    nodes: np.ndarray


class Runs(NamedTuple):
    """Runs of intervals with one `group` and one `risk` set, up to `end` and the event `stop`."""

    cuts: Cuts
    end: np.ndarray
    stop: np.ndarray
    risk: np.ndarray
    group: np.ndarray


def spans_of(windows: Windows, groups: Groups) -> Runs:
    intervals, risk = windows.intervals, windows.risk_sets[1]
    first, last = runs_of(windows, groups)
    ends = (intervals.end[last], intervals.cuts.upto[last])
    return Runs(intervals.cuts[first], *ends, risk[first], groups.index[first])


def scored_cuts(windows: Windows) -> Cuts:
    """The history of each scored event, at its time."""

    def build() -> Cuts:
        events = np.flatnonzero(windows.scored)
        return replace(
            windows.intervals.cuts[windows.intervals.of(events)], time=windows.times[events]
        )

    return windows.cached("scored cuts", build)


def within(windows: Windows, cuts: Cuts, reach: float) -> np.ndarray:
    """The first event of each cut's history that is at most `reach` old."""
    first = windows.locate(cuts.sequence, cuts.time - reach / SLACK, inclusive=False)
    return np.minimum(first, cuts.upto)


def pairs(
    windows: Windows, cuts: Cuts, reach: float, stop: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each cut with each event in its reach, and with later ones before the index `stop`."""
    first = within(windows, cuts, reach)
    counts = (cuts.upto if stop is None else stop) - first
    _check_pairs(int(counts.sum()))
    return np.repeat(np.arange(len(cuts)), counts), ranges(first, counts)


def _check_pairs(count: int) -> None:
    remedy = "Give the kernel a shorter support, or use one that is a sum of exponentials."
    limits.check(count, "MAX_PAIRS", "pairs of events within the kernel's support", remedy)
