"""Sums of exponentials, and power laws, which remember a history in a few numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayestpp.data.windows import Cuts, Groups, Windows
from bayestpp.models.excitation.base import (
    Drive,
    Excitation,
    Panels,
    Terms,
    Trail,
    scored_cuts,
)
from bayestpp.models.excitation.decay_law import DecayLaw
from bayestpp.process.paths import Births, check_room
from bayestpp.scans import power_cuts, power_law
from bayestpp.scans.decayed import decayed_counts
from bayestpp.scans.mixtures import mixture_terms
from bayestpp.scans.power_nodes import nodes_for
from bayestpp.scans.rows import rows_of
from bayestpp.scans.thinning import DecayingTerms, PolynomialTerms


class Decays(Excitation):
    """The sum over m of `mass[d, s, m] * rate * exp(-rate * lag)`.

    `mass` is (S, D, D, M), and `rate` is (S, D or 1, D or 1, M).
    """

    nodes, smooth_between_knots = 1, True

    def __init__(self, *context: Any, mass: Tensor, rate: Tensor) -> None:
        super().__init__(*context)
        self.mass, self.rate = mass, rate

    def masses(self) -> Tensor:
        return self.mass * (self.rate > 0)  # a kernel that never decays has no height

    def matrix(self) -> Tensor:
        return self.masses().sum(-1)

    def terms(self, windows: Windows, groups: Groups) -> tuple[Tensor, Tensor]:
        return mixture_terms(rows_of(windows, groups), groups.count, self.mass, self.rate)

    def pending(self, windows: Windows, cuts: Cuts) -> tuple[Tensor, Tensor]:
        """The children still expected of each history, (S, K, D, J), and their decay rates."""
        (S, targets, sources, M), D, mass = self.rate.shape, self.D, self.masses()
        rates = self.rate.expand(S, targets, D, M).permute(2, 0, 1, 3).reshape(D, -1)
        counts = decayed_counts(rates, windows, cuts).unflatten(2, (S, targets, M))
        if sources > 1:
            pending = (counts.permute(2, 0, 3, 1, 4) * mass[:, None]).flatten(3)
        elif targets > 1:
            pending = torch.einsum("ksndm,ndsm->nkdm", counts, mass)
        else:
            pending = torch.einsum("ksnm,ndsm->nkdm", counts[:, :, :, 0], mass)
        return pending, self.rate.flatten(2)

    def drive(self, windows: Windows, panels: Panels) -> Drive:
        pending, rates = self.pending(windows, panels.cuts)
        return Drive(None, pending * rates[:, None], rates)

    def trail(self, windows: Windows, cuts: Cuts) -> Trail:
        return Decaying(self, *self.pending(windows, cuts))

    def rivals(self, windows: Windows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return latest_of_each_type(windows)

    def lags(self, cell: tuple[np.ndarray, ...], rng: np.random.Generator) -> np.ndarray:
        rates = self.rate.expand_as(self.mass).numpy(force=True)[cell]
        return rng.standard_exponential(len(rates)) / rates


@dataclass(frozen=True)
class Decaying(Trail):
    """`pending` children (S, K, D, J), which come at `rates` (S, D or 1, J)."""

    decays: Decays
    pending: Tensor
    rates: Tensor

    def law(self, mu: Tensor) -> DecayLaw:
        """The next-event law on top of constant rates `mu` (S, K, D)."""
        return DecayLaw(mu, self.pending, self.decays.matrix(), self.rates)

    def hazard(self, wait: Tensor) -> Tensor:
        return self.law(self.pending.new_zeros(*self.pending.shape[:2], 1)).hazard(wait)

    def cumulative(self, wait: Tensor) -> Tensor:
        return self.law(self.pending.new_zeros(*self.pending.shape[:2], 1)).cumulative(wait)

    def children(self, rng: np.random.Generator) -> Births:
        pending = self.pending.numpy(force=True)
        check_room(int(min(pending.sum(), 1e18)))
        flat = np.repeat(np.arange(pending.size), rng.poisson(pending).ravel())
        draw, cut, target, j = np.unravel_index(flat, pending.shape)
        rates = self.rates.expand(-1, self.decays.D, -1).numpy(force=True)[draw, target, j]
        return Births(
            draw * pending.shape[1] + cut, rng.standard_exponential(len(j)) / rates, target
        )

    def drive(self, start: Tensor, nodes: Tensor) -> Drive:
        rates = self.rates[:, None, None]
        heights = self.pending[:, :, None] * rates * torch.exp(-rates * start[..., None, None])
        return Drive(None, heights, self.rates)

    def terms(self, scale: float) -> Terms:
        (S, K, D, _), decays = self.pending.shape, self.decays
        parts = (
            self.pending * self.rates[:, None],
            self.rates.expand(S, D, -1),
            decays.mass * decays.rate,
        )
        ages = np.zeros((K, 0))
        nothing = PolynomialTerms(
            np.zeros(1), np.zeros((S, D, 0, 1, D)), ages, ages.astype(np.int64)
        )
        return DecayingTerms(*((x * scale).contiguous().numpy() for x in parts)), nothing

    def after(self, wait: Tensor, mark: Tensor, fired: Tensor) -> "Decaying":
        mass = self.decays.mass
        source = torch.nn.functional.one_hot(mark, mass.shape[2]) * fired[..., None].double()
        if self.decays.rate.shape[2] > 1:
            jump = (mass[:, None] * source[:, :, None, :, None]).flatten(3)
        else:
            jump = (source @ mass.transpose(1, 2).flatten(2)).unflatten(2, (mass.shape[1], -1))
        kept = torch.exp(-self.rates[:, None] * wait[..., None, None])
        return replace(self, pending=self.pending * kept + jump)


class Power(Excitation):
    """`gain[d, s] * (1 + lag / c) ** -p`, with `gain` (S, D, D) and `c` and `p` (S, 1, 1)."""

    nodes, smooth_between_knots = 1, True

    def __init__(self, *context: Any) -> None:
        super().__init__(*context)
        self.c, self.tail = (self.parameters[name][:, None, None] for name in ("delay", "tail"))
        self.gain, self.p = self.parameters["alpha"] * self.tail / self.c, 1 + self.tail

    def matrix(self) -> Tensor:
        return self.parameters["alpha"]

    def terms(self, windows: Windows, groups: Groups) -> tuple[Tensor, Tensor]:
        c, p = self.c[:, 0, 0], self.p[:, 0, 0]
        return power_law.power_terms(self.gain, c, p, None, windows, groups)

    def drive(self, windows: Windows, panels: Panels) -> Drive:
        return self._as_decays(windows).drive(windows, panels)

    def trail(self, windows: Windows, cuts: Cuts) -> Trail:
        if getattr(self.model, "link", None) is not None:
            return self._as_decays(windows).trail(windows, cuts)
        sums = power_cuts.excitation_at(
            self.c[:, 0], self.p[:, 0], None, windows, cuts, pooled=False
        )
        return PowerTrail(self, sums, windows, cuts)

    def rivals(self, windows: Windows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return latest_of_each_type(windows)

    def lags(self, cell: tuple[np.ndarray, ...], rng: np.random.Generator) -> np.ndarray:
        c, tail = (x.numpy(force=True).ravel()[cell[0]] for x in (self.c, self.tail))
        with np.errstate(over="ignore"):
            return c * np.expm1(rng.standard_exponential(len(c)) / tail)

    def _as_decays(self, windows: Windows) -> Decays:
        """On one grid of rates for all parameters, as a link's traced quadrature needs."""
        scale = self.model.time_scale
        span = max(1e6 * scale, 100 * float((windows.end - windows.beginning.time).max()))
        nodes = nodes_for(span, 1e-6 * scale, 20.0, power_law.TOLERANCE)
        assert nodes is not None
        rate = torch.tensor(nodes.rates)
        mass = self.gain[..., None] * (power_cuts.node_heights(nodes, self.c, self.p) / rate)
        context = (self.kernel, self.model, self.parameters)
        return Decays(*context, mass=mass, rate=rate.expand(self.S, 1, 1, -1))


@dataclass(frozen=True)
class PowerTrail(Trail):
    """Each source's `sums` at the `cuts`, times the kernel's gain."""

    power: Power
    sums: power_cuts.Excitation
    windows: Windows
    cuts: Cuts

    def hazard(self, wait: Tensor) -> Tensor:
        return self.sums.value(wait) @ self.power.gain.mT[:, None]

    def cumulative(self, wait: Tensor) -> Tensor:
        return self.sums.integral(wait) @ self.power.gain.mT[:, None]

    def children(self, rng: np.random.Generator) -> Births:
        """Counting back from a cut, events are taken in runs that double in length.

        A run's candidates are its children at lags past its youngest age, as if each of its events
        were of the most fertile type. That wastes few, however long the history is.
        """
        windows, cuts, power = self.windows, self.cuts, self.power
        depth = cuts.upto - windows.offsets[cuts.sequence]
        cut, run = np.nonzero(depth[:, None] >= 2 ** np.arange(int(depth.max()).bit_length()))
        youngest, size = cuts.upto[cut] - 2**run, np.minimum(2**run, depth[cut] + 1 - 2**run)
        c, tail = (x.numpy(force=True)[:, 0] for x in (power.c, power.tail))
        ladder = power.matrix().numpy(force=True).cumsum(1)
        most, past = ladder[:, -1].max(1), c + (cuts.time[cut] - windows.times[youngest])
        means = most[:, None] * size * (past / c) ** -tail
        check_room(int(min(means.sum(), 1e18)))
        flat = np.repeat(np.arange(means.size), rng.poisson(means).ravel())
        draw, j = np.unravel_index(flat, means.shape)
        parent = youngest[j] - rng.integers(size[j])
        with np.errstate(over="ignore"):
            beyond = past[draw, j] * np.expm1(rng.standard_exponential(len(j)) / tail[draw, 0])
        wait = beyond - (windows.times[youngest[j]] - windows.times[parent])
        point = most[draw] * rng.random(len(j))
        target = (ladder[draw, :, windows.types[parent]] <= point[:, None]).sum(1)
        born = Births(draw * len(cuts) + cut[j], wait, target)
        return born.where((wait > 0) & (target < power.D))


def latest_of_each_type(windows: Windows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Under a kernel that falls with the lag, no other event can be the likeliest parent."""
    cuts = scored_cuts(windows)
    for source in range(windows.D):
        events = np.append(-1, np.flatnonzero(windows.types == source))
        latest = events[np.searchsorted(events, cuts.upto) - 1]
        rows = np.flatnonzero(latest >= windows.offsets[cuts.sequence])
        yield rows, latest[rows]
