"""Hazards as functions of the time since the last event, in units of `time_scale`.

A curve is a `Law` for finite waits, on any device and in either precision.
"""

from collections.abc import Callable
from functools import cached_property
from math import inf
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from bayestpp.models.neural.integrals import Table, gauss, running
from bayestpp.models.neural.layers import Noise
from bayestpp.models.neural.tokens import beside
from bayestpp.process.law import Law
from bayestpp.process.numerics import short_sum
from bayestpp.scans.neural_paths import TINY

T = TypeVar("T")
_NODES, _WEIGHTS = gauss(8)
_RUNNING = running(_NODES)
_FINE, _TRAINING_NODES = gauss(32), 4


def kept(method: Callable[[Any], T]) -> "cached_property[T]":
    """A cached property that keeps its gradient, even if a search without any asks for it first."""
    return cached_property(torch.enable_grad()(method))


class Curve(Law):
    """Hazards that are smooth between `edges`, and constant past the last.

    `elapsed` (S or 1, K, 1) is the silence so far. `at_risk` is (S or 1, K, D), or None for all.
    """

    def __init__(
        self, shape: tuple[int, ...], elapsed: Tensor, at_risk: Tensor | None, edges: Tensor
    ) -> None:
        self.shape = (shape[0], shape[1])
        self.elapsed, self.at_risk, self.edges = elapsed, at_risk, edges

    def masked(self, values: Tensor) -> Tensor:
        """`values` (S, K, Q, D), with 0 for types that are not at risk."""
        return values if self.at_risk is None else values * self.at_risk[:, :, None]

    def score(self, length: Tensor, slots: Tensor, types: Tensor) -> Tensor:
        """The log-likelihood of silences (1, K, 1) that end in these events, (S, K)."""
        rates = self.hazard(length)[:, :, 0]
        own = rates.flatten(1).index_select(1, slots * rates.shape[2] + types)
        return (-self.total(length)[:, :, 0]).index_add(1, slots, own.log())

    def mark_cdf(self, wait: Tensor) -> Tensor:
        return self._integrate(wait, self.hazard)[0]

    def mean(self) -> Tensor:
        endless = self.elapsed.new_full((1, 1, 1), inf)
        return self._integrate(endless, lambda at: self.total_hazard(at)[..., None])[1][..., 0]

    def _integrate(self, wait: Tensor, hazard: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """The integrals of `hazard` times survival, and of survival, up to `wait`.

        It walks from edge to edge, in shorter panels wherever survival falls too fast for one.
        """
        nodes, weights, upto = (beside(wait, x) for x in (_NODES, _WEIGHTS, _RUNNING))
        ahead = (self.edges - self.elapsed).clamp(min=0.0)[:, :, None]
        stop = torch.minimum(wait, ahead[..., -1]).expand(*self.shape, -1)
        now, spent, area = (torch.zeros_like(stop) for _ in range(3))
        longest, chances = torch.full_like(stop, inf), stop.new_zeros(())
        while (active := (now < stop) & (spent < 40.0) & (longest > 1e-15 * now)).any():
            edge = torch.where(ahead > now[..., None], ahead, inf).amin(-1)
            end = torch.where(active, torch.minimum(edge, stop).minimum(now + longest), now)
            width = end - now
            at = now[..., None] + width[..., None] * nodes
            rates = hazard(at.flatten(2)).unflatten(2, at.shape[2:])
            total = short_sum(rates) * width[..., None]
            mass = total @ weights
            taken = mass <= 4.0 + spent / 2
            longest = torch.where(taken, 4 * longest, width * (2 / mass).clamp(min=1e-3)).detach()
            survival = torch.exp(-(spent[..., None] + total @ upto.T).clamp(min=0.0))
            survival = survival * weights * (width * taken)[..., None]
            chances = chances + (survival[..., None] * rates).sum(-2)
            area, spent = area + survival.sum(-1), spent + mass * taken
            now = torch.where(taken, end, now)
        rates = hazard(now + 1e-12 * (now + self.elapsed))  # just past the last edge
        rate = rates.sum(-1)
        left = -torch.expm1(-rate * (wait - now).clamp(max=1e200))
        rest = torch.exp(-spent) * left / torch.where(rate > 0, rate, 1.0)
        return chances + rest[..., None] * rates, torch.where(rate > 0, area + rest, inf)


class KnotCurve(Curve):
    """`heights` (S, D, J, K) at the edges, joined by straight lines or held as steps."""

    def __init__(
        self, heights: Tensor, elapsed: Tensor, at_risk: Tensor | None, edges: Tensor, joined: bool
    ) -> None:
        super().__init__((len(heights), heights.shape[-1]), elapsed, at_risk, edges)
        self.heights = heights if at_risk is None else heights * at_risk.mT[:, :, None]
        self.joined = joined

    @kept
    def _summed(self) -> Tensor:
        return self.heights.sum(1, keepdim=True)

    def hazard(self, wait: Tensor) -> Tensor:
        return self._read(self.heights, wait)

    def total_hazard(self, wait: Tensor) -> Tensor:
        return self._read(self._summed, wait)[..., 0]

    def cumulative(self, wait: Tensor) -> Tensor:
        return torch.einsum("sjqk,sdjk->skqd", self.exposure(wait), self.heights)

    def total(self, wait: Tensor) -> Tensor:
        return (self.exposure(wait) * self._summed.transpose(1, 2)).sum(1).mT

    def score(self, length: Tensor, slots: Tensor, types: Tensor) -> Tensor:
        (J, K), (low, high, share) = self.heights.shape[2:], self.place(length)
        places = (types * J + torch.cat([low[0], high[0]])[:, slots]) * K + slots
        own = self.heights.flatten(1).index_select(1, places.flatten()).unflatten(1, places.shape)
        rates = (own * torch.cat([1 - share, share], 1)[..., slots]).sum(1)
        return (-self.total(length).squeeze(-1)).index_add(1, slots, (rates + TINY).log())

    def place(self, wait: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The edges on either side of `wait`, and the weight of the later one, (S or 1, Q, K)."""
        time = (self.elapsed + wait).mT.contiguous()
        low = (torch.bucketize(time, self.edges) - 1).clamp(min=0)
        high = (low + 1).clamp(max=len(self.edges) - 1)
        if not self.joined:
            return low, high, torch.zeros_like(time)
        widths = functional.pad(self.edges.diff(), (0, 1), value=inf)
        return low, high, (time - self.edges[low]) / widths[low]

    def exposure(self, wait: Tensor) -> Tensor:
        """The integral up to `wait` of each height's share of the hazard, (S or 1, J, Q, K)."""
        edges, wait = self.edges[:, None, None], wait.mT[:, None].contiguous()
        ahead = edges - self.elapsed.mT[:, None]
        begin = torch.minimum(ahead.clamp(min=0.0), wait)
        lengths = torch.cat([begin[:, 1:], wait.expand_as(begin[:, :1])], 1) - begin
        if not self.joined:
            return lengths
        inner, none = lengths[:, :-1], torch.zeros_like(lengths[:, :1])
        moved = inner * ((begin - ahead)[:, :-1] + inner / 2) / edges.diff(dim=0)
        return lengths + torch.cat([none, moved], 1) - torch.cat([moved, none], 1)

    def _read(self, heights: Tensor, wait: Tensor) -> Tensor:
        low, high, share = (x[:, None] for x in self.place(wait))
        before, after = (
            heights.gather(2, k.expand(*heights.shape[:2], -1, -1)) for k in (low, high)
        )
        return torch.lerp(before, after, share).permute(0, 3, 2, 1)


class SmoothCurve(Curve):
    """Any hazard `rate(time)`, (S, K, Q) to (S, K, Q, D), integrated over log time.

    Training, which passes `noise`, takes a few stratified random nodes: the estimate is unbiased,
    so a network cannot learn to hide its hazard between them. A curve that is asked for its total
    at many waits integrates once, into a `Table`.
    """

    def __init__(
        self,
        rate: Callable[[Tensor], Tensor],
        shape: tuple[int, ...],
        elapsed: Tensor,
        at_risk: Tensor | None,
        edges: Tensor,
        noise: Noise | None = None,
    ) -> None:
        super().__init__(shape, elapsed, at_risk, edges)
        self.rate, self.noise, self.asked = rate, noise, 0

    def hazard(self, wait: Tensor) -> Tensor:
        return self.masked(self.rate((self.elapsed + wait).minimum(self.edges[-1])) + TINY)

    def cumulative(self, wait: Tensor) -> Tensor:
        inside = wait.minimum(self._room)
        return self._within(inside, wait - inside)

    def total(self, wait: Tensor) -> Tensor:
        self.asked += wait.shape[-1]
        if self.asked <= 2:
            return super().total(wait)
        (table, last), inside = self._table, wait.minimum(self._room)
        return table.integral(torch.log1p(inside / self._base)) + last * (wait - inside)

    def score(self, length: Tensor, slots: Tensor, types: Tensor) -> Tensor:
        inside = length.minimum(self._room)
        waits, weights = self._rule(inside, length - inside)
        rates = self.hazard(waits[:, :, 0])
        own = rates[:, :, -1].flatten(1).index_select(1, slots * rates.shape[3] + types)
        return (short_sum(rates) * -weights[:, :, 0]).sum(-1).index_add(1, slots, own.log())

    @kept
    def _room(self) -> Tensor:
        """The wait until the last edge."""
        return (self.edges[-1] - self.elapsed).clamp(min=0.0)

    @kept
    def _base(self) -> Tensor:
        """Integrals run over log(1 + wait / this)."""
        return self.elapsed + self.edges[1]

    @kept
    def _table(self) -> tuple[Table, Tensor]:
        """The total up to the last edge, and its slope from there on."""

        def slope(place: Tensor) -> Tensor:
            wait = self._base * torch.expm1(place)
            return self.total_hazard(wait) * (self._base + wait)

        span = torch.log1p(self._room / self._base)
        return Table(slope, span), self.total_hazard(self._room)

    def _within(self, inside: Tensor, beyond: Tensor) -> Tensor:
        """The integral over a wait up to the last edge, and a further one past it."""
        waits, weights = self._rule(inside, beyond)
        rates = self.hazard(waits.flatten(2)).unflatten(2, waits.shape[2:])
        return (weights[..., None, :] @ rates)[..., 0, :]

    def _rule(self, inside: Tensor, beyond: Tensor) -> tuple[Tensor, Tensor]:
        """Quadrature waits and weights, (S or 1, K, Q, nodes); the last wait is the end."""
        base, inside = self._base[..., None], inside[..., None]
        span = torch.log1p(inside / base)
        if self.noise is None:
            nodes, weights = (beside(base, x) for x in _FINE)
        else:
            count = _TRAINING_NODES
            nodes = (torch.arange(count).to(base) + self.noise.uniform(span)) / count
            weights = base.new_full((count,), 1 / count)
        waits = base * torch.expm1(span * nodes)
        weights = weights * span * (base + waits)
        return torch.cat([waits, inside], -1), torch.cat([weights, beyond[..., None]], -1)


class GompertzCurve(SmoothCurve):
    """The hazard exp(`level` + `slope` time), both (S, K, 1, D), with its exact integral."""

    def __init__(
        self, level: Tensor, slope: Tensor, elapsed: Tensor, at_risk: Tensor | None, edges: Tensor
    ) -> None:
        def rate(time: Tensor) -> Tensor:
            return torch.exp(level + slope * time[..., None])

        super().__init__(rate, level.shape, elapsed, at_risk, edges)
        self.slope = slope

    score, total = Curve.score, Curve.total

    def _within(self, inside: Tensor, beyond: Tensor) -> Tensor:
        rise = self.slope * inside[..., None]
        flat = rise.abs() < 1e-4
        safe = torch.where(flat, 1.0, rise)
        growth = torch.where(flat, 1 + rise / 2 + rise**2 / 6, torch.expm1(safe) / safe)
        first = self.masked(self.rate(self.elapsed.minimum(self.edges[-1])))
        return first * (growth * inside[..., None] + rise.exp() * beyond[..., None])
