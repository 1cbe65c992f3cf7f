"""The intensity-free head: the next type's probability, and a log-normal mixture for its wait."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import exp, log, pi, sqrt
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.special import log_ndtr

from bayestpp.models.neural.curves import TINY, Curve, kept
from bayestpp.models.neural.gaps import Gaps
from bayestpp.models.neural.heads import Given, Head, Series
from bayestpp.models.neural.integrals import gauss, running
from bayestpp.models.neural.layers import check_counts
from bayestpp.models.neural.tokens import beside
from bayestpp.process.draws import blocks
from bayestpp.scans import neural_paths

NARROWEST = 0.02
"""The least standard deviation of a component's log wait."""
OUT = -1e30  # the log weight of a type that is not at risk
_HEAVY = 12.0  # a log weight past which a component's tail is not safe from underflow
_NODES, _WEIGHTS = gauss(32)
_LATER = _WEIGHTS - running(_NODES)  # takes values at the nodes to their integrals from each to 1
_TOLERANCE, _MOST_PANELS = 1e-11, 64
_HALF_LOG_TAU = 0.5 * log(2 * pi)
_STEEP = 8.0  # a total past which survival is too uneven to be found from the density


@dataclass(frozen=True, kw_only=True)
class MixtureHead(Head):
    """p(d), and `components` log-normal laws for p(t | d) (Shchur et al. 2020).

    Each is moved left by a tiny `shift` and cut at 0, so that a gap of 0 has a density. None is
    narrower than the data's grid.
    """

    components: int = 6
    shift: float = field(default=1e-5, repr=False)
    resolution: float = field(default=0.0, repr=False)
    centres: tuple[float, ...] = field(default=(0.0,), repr=False)
    spread: float = field(default=1.0, repr=False)
    form = neural_paths.MIXTURE

    def __post_init__(self) -> None:
        check_counts(self, "features", "components")

    @property
    def outputs(self) -> int:
        return 4 + 3 * self.components

    @property
    def constants(self) -> tuple[float, ...]:
        return self.shift, self.resolution, NARROWEST

    def learn(self, gaps: Gaps) -> Self:
        shift = max(gaps.resolution / 2, gaps.quantile(0.01) / 100)
        logs, M = np.log(gaps.positive + shift), self.components
        return replace(
            super().learn(gaps),
            shift=shift,
            resolution=gaps.resolution,
            centres=tuple(np.quantile(logs, (np.arange(M) + 0.5) / M).tolist()),
            spread=max(float(logs.std()), NARROWEST) if len(logs) > 1 else 1.0,
        )

    def curve(self, given: Given) -> Curve:
        return MixtureCurve(self, given)

    def laws(self, numbers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each component's log weight, location and scale, (..., M, K), from (..., 3 M, K)."""
        logits, location, scale = numbers.chunk(3, -2)
        grid = self.resolution / 2 / (self.resolution + self.shift + location.clamp(max=50).exp())
        weight = logits - logits.logsumexp(-2, keepdim=True)
        return weight, location, scale.clamp(max=1.5).exp() + NARROWEST + grid

    @cached_property
    def series(self) -> Series:
        """One output for p(d); then, for each of `laws`, one for all components and one each."""
        M = self.components
        basis = np.zeros((self.outputs, 1 + 3 * M))
        basis[0, 0] = 2.0
        each = np.vstack([np.ones(M), np.eye(M)])
        basis[1:, 1:] = np.kron(np.diag([1.0, 0.3 * self.spread, 0.3]), each)
        centre = np.zeros((len(self.log_rates), 1 + 3 * M))
        centre[:, 0], centre[:, 1 + M : 1 + 2 * M] = self.log_rates, self.centres
        centre[:, 1 + 2 * M :] = log(self.spread / M**0.4)
        return basis, centre


class MixtureCurve(Curve):
    """The law of a `MixtureHead`. Each type has a logit, and then the 3 M numbers of its `laws`.

    Inside, arrays are (S, Q, D, M, K), with 1 for an axis on which they do not depend.
    """

    def __init__(self, head: MixtureHead, given: Given) -> None:
        summary, at_risk, self.D = given.summary, given.at_risk, given.bias.shape[1]
        shape = len(given.weight), summary.shape[1]
        super().__init__(shape, given.elapsed, at_risk, summary.new_zeros(1))
        weight, bias = head.last_layer(given.weight, given.bias)
        logits = given.apply(weight[:, :, 0], bias[:, :, 0], summary)
        logits = logits if at_risk is None else logits.masked_fill(~at_risk.mT, OUT)
        self.head, self.given, self.log_types = head, given, logits.log_softmax(1)
        self.weight, self.bias = weight[:, :, 1:], bias[:, :, 1:]
        self.live = summary.new_ones(1, 1, 1) if at_risk is None else at_risk.any(-1, True)
        self._last: tuple[Tensor, ...] = ()

    def hazard(self, wait: Tensor) -> Tensor:
        clock, z, survival = self._at(wait)
        level = self._peaks - (clock + survival[:, :, None, None])
        logs = torch.addcmul(level, z, z, value=-0.5).clamp_(min=0.95 * _least_log(z))
        return self.masked(logs.exp_().sum(3).permute(0, 3, 1, 2) + TINY)

    def cumulative(self, wait: Tensor) -> Tensor:
        """The exact total, shared between types by quadrature over log time.

        The panels double for as long as the types' parts do not add up to that total.
        """
        total, base = self.total(wait), self.elapsed + self.head.shift
        ends = [x.expand_as(total).flatten() for x in (base.log(), torch.log1p(wait / base), total)]
        laws = [x[:, 0].movedim(-1, 1).flatten(0, 1) for x in (self._weights, *self._parts[1:])]
        parts, panels = total.new_zeros(total.numel(), self.D), 1
        rows = (ends[2] > 0).nonzero()[:, 0]
        while len(rows) and panels <= _MOST_PANELS:
            for part in blocks(len(rows), 4 * panels * len(_NODES) * laws[0][0].numel()):
                some = rows[part]
                own = (x.index_select(0, some // total.shape[2]) for x in laws)
                parts[some] = _by_type(panels, *own, *(x[some, None] for x in ends))
            wrong = (parts.sum(1) - ends[2]).abs() > _TOLERANCE * (ends[2] + 0.01)
            rows, panels = wrong.nonzero()[:, 0], 2 * panels
        parts = self.masked(parts.unflatten(0, total.shape) + 1e-100)
        return total[..., None] * parts / parts.sum(-1, keepdim=True).clamp(min=1e-100)

    def total(self, wait: Tensor) -> Tensor:
        _, z, survival = self._at(wait)
        total = -survival
        if (near := (total < 0.01) & ~self._heavy).any():  # which needs the cdf, to stay accurate
            s, q, k = near.nonzero().T
            start, weight = self._start[s, 0, ..., k], self._halves[s, 0, ..., k]
            side = torch.ones_like(start).copysign(start.detach())  # of the smaller tail at the cut
            passed = _tail(side * start) - _tail(side * z[s, q, ..., k])
            total = total.index_put((s, q, k), -torch.log1p(-(side * weight * passed).sum((1, 2))))
        total = total.mT.clamp(min=0.0) * self.live
        # Inversion takes `hazard` as the slope, so its floor must be integrated too.
        at_risk = self.D if self.at_risk is None else self.at_risk.sum(-1, True)
        return total + TINY * wait * at_risk

    def mark_cdf(self, wait: Tensor) -> Tensor:
        later, now = log_ndtr(-self._z(self._clock(wait))), log_ndtr(-self._start)
        chances = (self._weights + now).exp() * -torch.expm1((later - now).clamp(max=0.0))
        return self.masked(chances.sum(3).permute(0, 3, 1, 2))

    def mean(self) -> Tensor:
        (_, location, scale), z = self._parts, self._start
        now, time = log_ndtr(-z), (self.elapsed + self.head.shift)[..., 0]
        ends = location + scale**2 / 2 + log_ndtr(scale - z) - now
        mean = ((self._weights + now).exp() * (ends.exp() - time)).sum((1, 2, 3))
        return torch.where(self.live[..., 0] > 0, mean, torch.inf)

    def score(self, length: Tensor, slots: Tensor, types: Tensor) -> Tensor:
        """One event after no silence needs only its own type's mixture; the rest need survival."""
        types, order = types.sort(stable=True)
        slots, sizes = slots[order], torch.bincount(types, minlength=self.D).tolist()
        summaries = self.given.summary.index_select(1, slots).split(sizes, 1)
        by_type = zip(self.weight.unbind(1), self.bias.unbind(1), summaries, strict=True)
        weight, location, scale = self._cut(torch.cat([self.given.apply(*x) for x in by_type], 2))
        K, start = self.shape[1], self.elapsed[0, :, 0] + self.head.shift
        end = (start + length[0, :, 0]).log()
        z = (end[slots] - location) / scale
        each = (weight - scale.log() - 0.5 * z * z).logsumexp(1) - (end[slots] + _HALF_LOG_TAU)
        each = each + self.log_types.flatten(1).index_select(1, types * K + slots)
        scores = each.new_zeros(self.shape).index_add(1, slots, each)
        counts, silent = torch.bincount(slots, minlength=K), self.elapsed[0, :, 0] > 0
        times = torch.cat([1 - counts, -silent.long()])  # for survival to each end and start
        if not len(rest := times.nonzero()[:, 0]):
            return scores
        k, clock = rest % K, torch.cat([end, start.log()])[rest]
        weight, location, scale = self._laws(
            self.given.summary.index_select(1, k), self.log_types.index_select(2, k)
        )
        survival = (weight + _log_tail((clock - location) / scale)).logsumexp((1, 2, 3))
        return scores.index_add(1, k, times[rest] * survival) * self.live[..., 0]

    def _cut(self, numbers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The head's `laws`, with log weights that allow for the cut at 0."""
        weight, location, scale = self.head.laws(numbers)
        return weight - _log_tail((log(self.head.shift) - location) / scale), location, scale

    def _laws(self, summary: Tensor, log_types: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Those of all types, with their log weights in the whole."""
        numbers = self.given.apply(self.weight, self.bias, summary)
        weight, location, scale = self._cut(numbers[:, None])
        return log_types[:, None, :, None] + weight, location, scale

    @kept
    def _parts(self) -> tuple[Tensor, Tensor, Tensor]:
        return self._laws(self.given.summary, self.log_types)

    @kept
    def _start(self) -> Tensor:
        return self._z(self._clock(0.0))

    @kept
    def _weights(self) -> Tensor:
        """The logs of what multiplies each component's survival, given the silence so far."""
        weight = self._parts[0]
        if not self.elapsed.any():
            return weight
        return weight - (weight + _log_tail(self._start)).logsumexp((2, 3), keepdim=True)

    @kept
    def _heavy(self) -> Tensor:
        return self._weights.amax((2, 3)) > _HEAVY

    @kept
    def _halves(self) -> Tensor:
        return (self._weights - log(2)).clamp_(max=_HEAVY).exp_()

    @kept
    def _peaks(self) -> Tensor:
        return self._weights - self._parts[2].log() - _HALF_LOG_TAU

    def _clock(self, wait: Tensor | float) -> Tensor:
        return (self.elapsed + self.head.shift + wait).log().mT.contiguous()[:, :, None, None]

    def _z(self, clock: Tensor) -> Tensor:
        return (clock - self._parts[1]).div_(self._parts[2])

    def _at(self, wait: Tensor) -> tuple[Tensor, ...]:
        """The log time, that in each component's units, and the log survival, (S, Q, K).

        Only where erfc could underflow does it take the far slower `log_ndtr`.
        """
        clock = self._clock(wait)
        if self._last and not torch.is_grad_enabled() and torch.equal(clock, self._last[0]):
            return self._last
        z, least = self._z(clock), exp(_least_log(clock) / 2)
        survival = (_tail(z) * self._halves).sum((2, 3))
        logs, far = survival.clamp(min=least).log(), (survival < least) | self._heavy
        if far.any():
            s, q, k = far.nonzero().T
            exact = self._weights[s, 0, ..., k] + log_ndtr(-z[s, q, ..., k])
            logs = logs.index_put((s, q, k), exact.logsumexp((1, 2)))
        self._last = clock, z, logs
        return self._last


def _by_type(panels: int, *rows: Tensor) -> Tensor:
    """Each type's integrated hazard, (N, D), for N mixtures and their stretches of log time.

    Survival is relative to that at the end, and comes from the density unless it falls steeply.
    """
    weight, location, scale, start, span, total = rows
    nodes, weights, later = (beside(span, x) for x in (_NODES, _WEIGHTS, _LATER))
    places = (torch.arange(panels).to(span)[:, None] + nodes).flatten() / panels
    offset, slope = (start[..., None] - location) / scale, span[..., None] / scale
    z = torch.addcmul(offset[..., None], slope[..., None], places)
    steep = (total[:, 0] > _STEEP).nonzero()[:, 0]
    level = (weight - scale.log() + total.index_fill(0, steep, 0.0)[..., None])[..., None]
    if len(steep):
        exact = (weight[steep, ..., None] + log_ndtr(-z[steep])).logsumexp((1, 2), keepdim=True)
        level = level.expand_as(z).index_put((steep,), level[steep] - exact)
    logs = torch.addcmul(level, z, z, value=-0.5).clamp_(min=0.95 * _least_log(z))
    density = logs.exp_().sum(2) * (span / panels / sqrt(2 * pi))[..., None]
    whole = density.sum(1).unflatten(1, (panels, -1))
    mass = whole @ weights
    survival = 1 + (mass.flip(1).cumsum(1).flip(1) - mass)[..., None] + whole @ later.T
    survival = survival.clamp(min=1.0).index_fill(0, steep, 1.0)
    return (density * (weights / survival).flatten(1)[:, None]).sum(2)


def _least_log(like: Tensor) -> float:
    """Arithmetic stops short of this, since the subnormal numbers beyond it are slow."""
    return log(torch.finfo(like.dtype).tiny)


def _tail(z: Tensor) -> Tensor:
    """Twice a standard normal's survival function."""
    return (z * sqrt(0.5)).clamp_(-6.0, sqrt(-0.85 * _least_log(z))).erfc_()


def _log_tail(z: Tensor) -> Tensor:
    """The log of that survival function, by the faster erfc where no gradient or range forbids."""
    if z.requires_grad or (z > sqrt(-1.7 * _least_log(z))).any():
        return log_ndtr(-z)
    return _tail(z).mul_(0.5).log_()
