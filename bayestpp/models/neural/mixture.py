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
from bayestpp.models.neural.integrals import gauss
from bayestpp.models.neural.layers import check_counts
from bayestpp.models.neural.tokens import beside
from bayestpp.scans import neural_paths

NARROWEST = 0.02
"""The least standard deviation of a component's log wait."""
OUT = -1e30  # the log weight of a type that is not at risk
_HEAVY = 12.0  # a log weight past which a component's tail is not safe from underflow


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
        """Each component's log weight, location and scale, (..., M), from (..., 3 M)."""
        logits, location, scale = numbers.chunk(3, -1)
        grid = self.resolution / 2 / (self.resolution + self.shift + location.clamp(max=50).exp())
        return logits.log_softmax(-1), location, scale.clamp(max=1.5).exp() + NARROWEST + grid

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
    """The law of a `MixtureHead`. Each type has a logit, and then the 3 M numbers of its `laws`."""

    def __init__(self, head: MixtureHead, given: Given) -> None:
        summary, at_risk, self.D = given.summary, given.at_risk, given.bias.shape[1]
        shape = len(given.weight), summary.shape[1]
        super().__init__(shape, given.elapsed, at_risk, summary.new_zeros(1))
        layer = [x.unflatten(-1, (self.D, -1)) for x in head.last_layer(given.weight, given.bias)]
        logits = given.apply(layer[0][..., 0], layer[1][..., 0], summary)
        logits = logits if at_risk is None else logits.masked_fill(~at_risk, OUT)
        self.head, self.given, self.log_types = head, given, logits.log_softmax(-1)
        self.weight, self.bias = (x[..., 1:] for x in layer)
        self.live = summary.new_ones(1, 1, 1) if at_risk is None else at_risk.any(-1, True)

    def hazard(self, wait: Tensor) -> Tensor:
        time, z = self._standardised(wait)
        level = self._peaks - (time.log() + self._log_survival(z)[..., None, None])
        logs = torch.addcmul(level, z, z, value=-0.5).clamp_(min=0.95 * _least_log(z))
        return self.masked(logs.exp().sum(-1) + TINY)

    def cumulative(self, wait: Tensor) -> Tensor:
        """The exact total, shared between types by quadrature over log time."""
        nodes, weights = (beside(wait, x) for x in gauss(8))
        base = (self.elapsed + self.head.shift)[..., None]
        span, parts = torch.log1p(wait[..., None] / base), wait.new_zeros(())
        for k in range(panels := 24):
            waits = base * torch.expm1(span * (k + nodes) / panels)
            rates = self.hazard(waits.flatten(2)).unflatten(2, waits.shape[2:])
            parts = parts + (rates * (weights * (base + waits))[..., None]).sum(-2)
        return self.total(wait)[..., None] * parts / parts.sum(-1, keepdim=True).clamp(min=1e-300)

    def total(self, wait: Tensor) -> Tensor:
        z = self._standardised(wait)[1]
        total = -self._log_survival(z)
        if (near := (total < 0.01) & ~self._heavy).any():  # which needs the cdf, to stay accurate
            s, k, q = near.nonzero().T
            side, weight, before = (x[s, k, 0] for x in self._nearer_tails)
            cdf = (weight * (before - _tail(side * z[s, k, q]))).sum((-2, -1))
            total = total.index_put((s, k, q), -torch.log1p(-cdf))
        total = total.clamp(min=0.0) * self.live
        # Inversion takes `hazard` as the slope, so its floor must be integrated too.
        at_risk = self.D if self.at_risk is None else self.at_risk.sum(-1, True)
        return total + TINY * wait * at_risk

    def mark_cdf(self, wait: Tensor) -> Tensor:
        later = log_ndtr(-self._standardised(wait.clamp(max=1e300))[1])
        fall = (later - self._survived).clamp(max=0.0)
        return self.masked((self._shares.exp() * -torch.expm1(fall)).sum(-1))

    def mean(self) -> Tensor:
        _, location, scale = self._parts
        time, z = self._standardised(self.elapsed.new_zeros(()))
        ends = location + scale**2 / 2 + log_ndtr(scale - z) - log_ndtr(-z)
        mean = (self._shares.exp() * (ends.exp() - time)).sum((-2, -1))
        return torch.where(self.live > 0, mean, torch.inf)[..., 0]

    def score(self, length: Tensor, slots: Tensor, types: Tensor) -> Tensor:
        """One event after no silence needs only its own type's mixture; the rest need survival."""
        types, order = types.sort(stable=True)
        slots, sizes = slots[order], torch.bincount(types, minlength=self.D).tolist()
        summaries = self.given.summary.index_select(1, slots).split(sizes, 1)
        by_type = zip(self.weight.unbind(2), self.bias.unbind(1), summaries, strict=True)
        weight, location, scale = self.head.laws(
            torch.cat([self.given.apply(*x) for x in by_type], 1)
        )
        weight = weight - log_ndtr((location - log(self.head.shift)) / scale)
        time = (self.elapsed + length + self.head.shift)[:, slots]
        each = (weight + _log_density((time.log() - location) / scale, scale, time)).logsumexp(-1)
        each = each + self.log_types.flatten(1).index_select(1, slots * self.D + types)
        scores = each.new_zeros(self.shape).index_add(1, slots, each)
        counts = torch.bincount(slots, minlength=self.shape[1])
        if not len(rest := ((counts != 1) | (self.elapsed[0, :, 0] > 0)).nonzero()[:, 0]):
            return scores
        weight, location, scale = self._truncated(
            self.given.summary.index_select(1, rest), self.log_types.index_select(1, rest)
        )
        ends = torch.cat([self.elapsed, self.elapsed + length], -1)[:, rest, :, None, None]
        z = ((ends + self.head.shift).log() - location) / scale
        before, after = (weight + log_ndtr(-z)).logsumexp((-2, -1)).unbind(-1)
        return scores.index_add(1, rest, (1 - counts[rest]) * after - before) * self.live[..., 0]

    def _truncated(self, summary: Tensor, log_types: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Log weights over all types that allow for the cut at 0, and laws, (S, K, 1, D, M)."""
        numbers = self.given.apply(self.weight.flatten(2), self.bias.flatten(1), summary)
        weight, location, scale = self.head.laws(numbers.unflatten(2, (1, self.D, -1)))
        cut = log_ndtr((location - log(self.head.shift)) / scale)
        return log_types[:, :, None, :, None] + weight - cut, location, scale

    @kept
    def _parts(self) -> tuple[Tensor, Tensor, Tensor]:
        return self._truncated(self.given.summary, self.log_types)

    @kept
    def _survived(self) -> Tensor:
        return log_ndtr(-self._standardised(self.elapsed.new_zeros(()))[1])

    @kept
    def _shares(self) -> Tensor:
        """The components' log weights, given the silence so far."""
        weight = self._parts[0] + self._survived
        return weight - weight.logsumexp((-2, -1), keepdim=True)

    @kept
    def _weights(self) -> Tensor:
        """The logs of what multiplies each component's whole survival function."""
        return self._shares - self._survived

    @kept
    def _heavy(self) -> Tensor:
        return (self._weights > _HEAVY).flatten(-2).any(-1)

    @kept
    def _halves(self) -> Tensor:
        return self._weights.clamp(max=_HEAVY).exp() / 2

    @kept
    def _peaks(self) -> Tensor:
        return self._weights - self._parts[2].log() - 0.5 * log(2 * pi)

    @kept
    def _nearer_tails(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each component's smaller tail at the cut: its side, signed weight and erfc."""
        z = self._standardised(self.elapsed.new_zeros(()))[1]
        side = torch.ones_like(z).copysign(z.detach())
        return side, side * self._halves, _tail(side * z)

    def _log_survival(self, z: Tensor) -> Tensor:
        """(S, K, Q). Only where erfc could underflow does it take the far slower `log_ndtr`."""
        survival = (_tail(z).flatten(-2) @ self._halves.flatten(-2).mT)[..., 0]
        least = exp(_least_log(z) / 2)
        logs, far = survival.clamp(min=least).log(), (survival < least) | self._heavy
        if not far.any():
            return logs
        exact = self._weights.expand_as(z)[far] + log_ndtr(-z[far])
        return logs.index_put((far,), exact.logsumexp((-2, -1)))

    def _standardised(self, wait: Tensor) -> tuple[Tensor, Tensor]:
        time = (self.elapsed + self.head.shift + wait)[..., None, None]
        return time, (time.log() - self._parts[1]).div_(self._parts[2])


def _least_log(like: Tensor) -> float:
    """Arithmetic stops short of this, since the subnormal numbers beyond it are slow."""
    return log(torch.finfo(like.dtype).tiny)


def _tail(z: Tensor) -> Tensor:
    """Twice a standard normal's survival function."""
    return (z * sqrt(0.5)).clamp_(-6.0, sqrt(-0.85 * _least_log(z))).erfc_()


def _log_density(z: Tensor, scale: Tensor, time: Tensor) -> Tensor:
    return -0.5 * z * z - scale.log() - (time.log() + 0.5 * log(2 * pi))
