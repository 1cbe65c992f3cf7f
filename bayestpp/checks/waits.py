"""The median, mean, CRPS and likeliest type of many next-event laws, from one quadrature.

CRPS = integral of (F(t) - [t >= y])^2 = y - 2 (integral of S up to y) + (integral of S^2).
"""

from math import inf, log
from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial import legendre
from torch import Tensor

from bayestpp.process.law import Law
from bayestpp.process.numerics import constant, short_sum, tail

NODES = 9
_POINTS = np.r_[-1, legendre.Legendre.basis(NODES - 1).deriv().roots().real, 1]  # Lobatto's
_SERIES = torch.tensor(np.linalg.inv(legendre.legvander(_POINTS, NODES - 1)))
_PLACES, _WEIGHTS = torch.tensor((_POINTS + 1) / 2), _SERIES[0]
_BELOW = torch.tensor([-18.0, -7.0, -2.0]).double()  # log waits, from the median
_LADDER = torch.tensor([0.5, 2.0, 3.0, 4.0, 6.0, 10.0, 20.0, 40.0, 80.0]).double()
_LAST_LEVEL, _TOLERANCE, _ROUGH, _MOST_SPLITS = 20.0, 1e-6, 2e-4, 24
_MOST_STEPS = 2**14


class Panels(NamedTuple):
    """P stretches of log wait for each of K laws; their nodes and survival there, (K, P, NODES)."""

    low: Tensor
    high: Tensor
    waits: Tensor
    survival: Tensor

    def integral(self, values: Tensor) -> Tensor:
        """Over the wait, in each panel, (K, P)."""
        return (values * self.waits) @ _WEIGHTS * (self.high - self.low)


class Summary:
    """What a law of shape (1, K) says, against the `observed` waits (K,); each result is (K,).

    A `rough` law, made from only some of the draws, is integrated no finer than it is known.
    """

    def __init__(self, law: Law, observed: Tensor, scale: float, rough: bool = False) -> None:
        self.law, self.observed, self.scale, self.rough = law, observed, scale, rough
        self.median = law.invert(constant(log(2)))[0, :, 0]
        self._panels: Panels | None = None

    @property
    def panels(self) -> Panels:
        if self._panels is None:
            self._panels = _refined(self.law, self._edges(), _ROUGH if self.rough else _TOLERANCE)
        return self._panels

    def mean(self) -> Tensor:
        return self.panels.integral(self.panels.survival).sum(1) + self._head() + self._tail(1)

    def crps(self) -> Tensor:
        panels = self.panels
        passed = panels.low >= self.observed.log()[:, None]
        miss = torch.where(passed[..., None], panels.survival, 1 - panels.survival)
        head = (self._head() - self.observed).clamp(min=0.0)
        return panels.integral(miss**2).sum(1) + head + self._tail(2)

    def mark_probs(self) -> Tensor:
        """Each panel's exact chance, shared out between the types, (K, D)."""
        panels, total = self.panels, torch.zeros(())
        waits, first = panels.waits, panels.low == panels.low.amin(1, keepdim=True)
        chance = torch.where(first, 1.0, panels.survival[..., 0]) - panels.survival[..., -1]
        weights = panels.survival * waits * _WEIGHTS
        if self.rough:  # each three nodes give way to one, at their centre of weight
            waits, weights = (x.unflatten(2, (-1, 3)) for x in (waits, weights + 1e-300))
            sums = short_sum(weights)
            waits, weights = short_sum(waits * (weights / sums[..., None])), sums
        for p in range(waits.shape[1]):
            each = self.law.hazard(waits[None, :, p])[0] * weights[:, p, :, None]
            parts = short_sum(each.nan_to_num_(posinf=inf), 1)
            total = total + (parts / short_sum(parts)[:, None]).nan_to_num() * chance[:, p, None]
        return total

    def _edges(self) -> Tensor:
        """From far below the median to where survival is negligible, through the observed wait."""
        centre = torch.where(self.median.isfinite(), self.median, self.scale)
        centre, seen = centre.clamp(1e-250, 1e250).log()[:, None], self.observed.log()[:, None]
        rungs = (self.law.total((centre + _LADDER).exp()[None])[0] < _LAST_LEVEL).sum(1)
        reach = _LADDER[rungs.clamp(max=len(_LADDER) - 1)][:, None]
        seen = torch.maximum(seen, centre + _BELOW[0])
        edges = [centre + _BELOW, centre + 0.3 * reach, centre + reach, seen]
        return torch.cat(edges, 1).sort(1).values

    def _head(self) -> Tensor:
        return self.panels.low.amin(1).exp()

    def _tail(self, power: int) -> Tensor:
        rest = tail(self.law, self.panels.high.amax(1).exp()[None, :, None], power)
        return torch.where(self.law.total(constant(inf)).isinf(), rest, inf)[0, :, 0]


class StepSummary(Summary):
    """The same in discrete time, where the integrals are sums."""

    def mean(self) -> Tensor:
        return self.law.mean()[0]

    def crps(self) -> Tensor:
        certain = self.law.total(constant(inf))[0, :, 0].isinf()
        total, seen = torch.zeros_like(self.observed), self.observed[:, None]
        for start in range(0, max(_MOST_STEPS, int(seen.max())), NODES):
            steps = torch.arange(start, start + NODES, dtype=torch.float64)
            survival = torch.exp(-self.law.total(steps[None, None])[0])
            total += (torch.where(steps >= seen, survival, 1 - survival) ** 2).sum(1)
            if steps[-1] >= seen.max() and not (survival[certain, -1] > 1e-5).any():
                break
        ratio = (survival[:, -1] / survival[:, -2]).nan_to_num(0.0) ** 2  # the rest is geometric
        return torch.where(certain, total + survival[:, -1] ** 2 * ratio / (1 - ratio), inf)

    def mark_probs(self) -> Tensor:
        return self.law.mark_probs()[0]


def _measure(law: Law, low: Tensor, high: Tensor) -> Panels:
    waits = torch.addcmul(low[..., None], (high - low)[..., None], _PLACES).exp_()
    totals = [law.total(some[None])[0] for some in waits.unbind(1)]
    return Panels(low, high, waits, torch.stack(totals, 1).neg_().exp_())


def _refined(law: Law, edges: Tensor, tolerance: float) -> Panels:
    """Halve each law's worst panel, until the mean error over the laws is negligible."""
    panels, rows = _measure(law, edges[:, :-1], edges[:, 1:]), torch.arange(len(edges))
    for _ in range(_MOST_SPLITS):
        errors = _errors(panels)
        if not errors.sum(1).mean() > tolerance:
            break
        worst = errors.argmax(1)
        low, high = panels.low[rows, worst], panels.high[rows, worst]
        ends = torch.stack([low, (low + high) / 2, high], 1)
        halves = _measure(law, ends[:, :-1], ends[:, 1:])
        pairs = zip(panels, halves, strict=True)
        panels = Panels(
            *(torch.cat([x.index_put((rows, worst), y[:, 0]), y[:, 1:]], 1) for x, y in pairs)
        )
    return panels


def _errors(panels: Panels) -> Tensor:
    """Each panel's error relative to the whole integral, from its last Legendre terms, (K, P)."""
    size, width = panels.integral(panels.survival), panels.high - panels.low
    last = short_sum(((panels.survival * panels.waits) @ _SERIES[-2:].T).abs()) * width
    errors = last * (last / size).clamp(max=1.0)  # the rule is exact to about twice that degree
    rough = short_sum((panels.survival @ _SERIES[-2:].T).abs())  # it matters to the types' chances
    return (errors / size.sum(1, keepdim=True)).nan_to_num(0.0) + 0.1 * rough**2
