"""Weighted histories at any cuts, summarised so that a power law's future ignores their length."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from bayestpp.data.windows import Cuts, Windows
from bayestpp.errors import ModelError
from bayestpp.scans.arithmetic import decay, rise
from bayestpp.scans.bridge import call, differentiable
from bayestpp.scans.jit import jit, reordered
from bayestpp.scans.power_law import FINE_TOLERANCE, decay_table
from bayestpp.scans.power_nodes import Nodes, heights, nodes_for

FAR = 1e5
"""After a wait of this many times its length, a history acts as one event at its mean age."""
_CHUNK = 32  # events whose features stay in the first-level cache while all draws use them
_NARROW, _TERMS = 16, 9  # a crowd spans this many times less than its age; its series's length


@dataclass(frozen=True)
class Excitation:
    """The sum of `weight[j] (1 + (age[j] + wait) / c)^-p` over K histories, by source.

    For waits up to `far` it is the sum over m of `mass[..., m] exp(-rates[m] wait)`, with `mass`
    (S, K, J, M). Beyond, it is `total (1 + (age + wait) / c)^-p`, both (S, K, J). `c` and `p` are
    (S, 1, J), and `kernel` is the `mass` of one new event of weight 1, (S, 1, J, M). Waits
    broadcast to (S, K, Q), and results are (S, K, Q, J).
    """

    rates: Tensor
    mass: Tensor
    far: float
    total: Tensor
    age: Tensor
    c: Tensor
    p: Tensor
    kernel: Tensor

    def value(self, wait: Tensor) -> Tensor:
        """The excitation after a finite `wait`."""
        near = self._sum(wait, area=False)
        if not (beyond := wait[..., None] > self.far).any():
            return near
        total, age, c, p = (x[:, :, None] for x in (self.total, self.age, self.c, self.p))
        return torch.where(beyond, total * ((c + age + wait[..., None]) / c) ** -p, near)

    def integral(self, wait: Tensor) -> Tensor:
        """The integral of `value` up to `wait`, which may be inf."""
        near = self._sum(wait.clamp(max=self.far), area=True)
        if not (wait > self.far).any():
            return near
        total, age, c, p = (x[:, :, None] for x in (self.total, self.age, self.c, self.p))
        rest = power_integral(age + self.far, (wait[..., None] - self.far).clamp(min=0.0), c, p)
        endless = rest.isinf()
        rest = total * rest.masked_fill(endless, 0.0)
        return (near + rest).masked_fill(endless & (total > 0), torch.inf)

    def _sum(self, wait: Tensor, area: bool) -> Tensor:
        if not (torch.is_grad_enabled() and (self.mass.requires_grad or wait.requires_grad)):
            return call(partial(_decayed, area), self.rates, self.mass, wait)[0]
        x = -self.rates * wait[..., None]
        factors = x.expm1() / -self.rates if area else x.clamp(min=-600.0).exp()
        return torch.einsum("skqm,skjm->skqj", factors, self.mass)


@reordered
def _decayed(
    area: bool, rates: np.ndarray, mass: np.ndarray, wait: np.ndarray
) -> tuple[np.ndarray]:
    """`Excitation._sum` with no gradient. Draws that share their waits share the exponentials."""
    (S, K, J, M), Q = mass.shape, wait.shape[2]
    sums, factors, lives = np.empty((S, K, Q, J)), np.empty((min(Q, _CHUNK), M)), 1 / rates
    for k in range(K):
        for low in range(0, Q, _CHUNK):
            for s in range(S):
                for q in range(min(Q - low, _CHUNK)):
                    if s < len(wait) and (k < wait.shape[1] or len(wait) > 1 or Q > _CHUNK):
                        w = wait[s, min(k, wait.shape[1] - 1), low + q]
                        if area:
                            for m in range(M):
                                factors[q, m] = rise(rates[m] * w) * lives[m]
                        else:
                            for m in range(M):
                                factors[q, m] = decay(rates[m] * w)
                    for j in range(J):
                        total = 0.0
                        for m in range(M):
                            total += factors[q, m] * mass[s, k, j, m]
                        sums[s, k, low + q, j] = total
    return (sums,)


def power_integral(start: Tensor, length: Tensor, c: Tensor, p: Tensor) -> Tensor:
    """The integral of (1 + lag / c)^-p from `start` over `length`, which may be inf.

    It is smooth through p = 1, and its gradient is finite wherever its value is.
    """
    endless, q = length.isinf(), 1 - p
    growth = torch.log1p(length.masked_fill(endless, 0.0) / (start + c))
    x = q * growth
    small = x.abs() < 1e-4
    ratio = torch.where(small, 1 + x / 2 * (1 + x / 3), torch.expm1(x) / x.masked_fill(small, 1.0))
    scale = c * (1 + start / c) ** q
    value = scale * torch.where(endless, -1 / q.masked_fill(q >= 0, -1.0), growth * ratio)
    return value.masked_fill(endless & (q >= 0), torch.inf)


def seen_by(windows: Windows, cuts: Cuts) -> slice:
    """The events of the sequences from the first cut's to the last one's."""
    if not len(cuts):
        return slice(0, 0)
    return slice(windows.offsets[cuts.sequence.min()], windows.offsets[cuts.sequence.max() + 1])


def excitation_at(
    c: Tensor,
    p: Tensor,
    weight: Tensor | None,
    windows: Windows,
    cuts: Cuts,
    *,
    pooled: bool,
    mix: Tensor | None = None,
    reach: float = 0.0,
) -> Excitation:
    """Summarise each cut's history. Differentiable, but not for a traced likelihood.

    Parameters
    ----------
    c, p
        (S, 1), or (S, D) if they differ by source.
    weight
        The strength of each event that `seen_by` gives, (S, N); None for 1.
    pooled
        Whether all types are one source (J = 1), or each its own (J = D).
    mix
        (S, R). If given, `weight` is a basis, (R, N), and the strengths are `mix @ weight`.
    reach
        A wait that `far` must cover.
    """
    first = windows.offsets[cuts.sequence]
    seen = cuts.upto > first
    oldest = float((cuts.time[seen] - windows.times[first[seen]]).max(initial=0.0))
    least, steepest = float(c.detach().min()), float(p.detach().max())
    far = max(FAR * oldest, FAR * least, reach)
    if (nodes := nodes_for(2 * far, least, steepest, FINE_TOLERANCE)) is None:
        raise ModelError(f"A power law with c = {least:g} and p = {steepest:g} is too extreme.")
    J = 1 if pooled else windows.D
    events = seen_by(windows, cuts)
    times, types, low = windows.times[events], windows.types[events] * (J > 1), events.start
    layout = (times, types, first - low, cuts.upto - low, cuts.time, nodes.rates)
    weight = c.new_ones(1, len(times)) if weight is None else weight
    sums = differentiable(partial(_sums, layout, J), partial(_pull_sums, layout), weight)
    sums = sums if mix is None else torch.tensordot(mix, sums, 1)
    c, p = torch.broadcast_tensors(c[:, None], p[:, None])
    shape = node_heights(nodes, c, p)
    total, aged = (x.expand(len(c), -1, -1) for x in (sums[..., -2], sums[..., -1]))
    age = aged / total.masked_fill(total == 0, 1.0)
    mass = sums[..., :-2] * shape
    return Excitation(torch.tensor(nodes.rates), mass, far, total, age, c, p, shape)


def node_heights(nodes: Nodes, c: Tensor, p: Tensor) -> Tensor:
    """`power_nodes.heights`, differentiable in `c` and `p`, which have one shape."""
    return differentiable(partial(_shape, nodes), _pull_shape, c, p)


def _shape(nodes: Nodes, c: np.ndarray, p: np.ndarray) -> list[np.ndarray]:
    return list(heights(nodes, c, p))


def _pull_shape(upstream: np.ndarray, *saved: np.ndarray) -> list[np.ndarray]:
    return [(upstream * derivative).sum(-1) for derivative in saved[2:]]


def _sums(layout: tuple[np.ndarray, ...], J: int, weight: np.ndarray) -> list[np.ndarray]:
    """Each node's decayed weight, then the total weight and its total age, (S, K, J, M + 2)."""
    return [_walk(*layout, J, weight)]


def _pull_sums(
    layout: tuple[np.ndarray, ...], upstream: np.ndarray, weight: np.ndarray
) -> list[np.ndarray]:
    return [_walk_back(*layout, upstream)]


@jit
def _features(lags: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """What events of these ages add to the sums, (lags, M + 2)."""
    out = np.ones((len(lags), len(rates) + 2))
    out[:, :-2], out[:, -1] = decay_table(lags, rates), lags
    return out


@jit
def _walk(
    times: np.ndarray,
    types: np.ndarray,
    first: np.ndarray,
    upto: np.ndarray,
    cut_times: np.ndarray,
    rates: np.ndarray,
    J: int,
    weight: np.ndarray,
) -> np.ndarray:
    """Each cut's sums are the last cut's, decayed, plus those of the events between the two."""
    S, K, M = len(weight), len(upto), len(rates)
    sums, kept = np.zeros((S, K, J, M + 2)), np.ones(M + 2)
    for k in range(K):
        start = first[k]
        if _continues(first, upto, cut_times, k):
            start, lag = upto[k - 1], cut_times[k] - cut_times[k - 1]
            for m in range(M):
                kept[m] = decay(rates[m] * lag)
            for s in range(S):
                for j in range(J):
                    for m in range(M + 2):
                        sums[s, k, j, m] = sums[s, k - 1, j, m] * kept[m]
                    sums[s, k, j, M + 1] += lag * sums[s, k, j, M]
        while start < upto[k]:
            age, high = cut_times[k] - times[start], min(start + _CHUNK, upto[k])
            crowded = times[high - 1] - times[start] < age / _NARROW / J
            if crowded and high - start == _CHUNK:
                high = start + np.searchsorted(times[start : upto[k]], times[start] + age / _NARROW)
                high = max(high, start + 1)
                _add_crowd(sums, k, times, types, weight, start, high, cut_times[k], rates)
            else:
                features = _features(cut_times[k] - times[start:high], rates)
                for s in range(S):
                    for n in range(start, high):
                        j, i, w = np.uint64(types[n]), np.uint64(n - start), weight[s, n]  # type: ignore[assignment]
                        for m in range(M + 2):
                            sums[s, k, j, m] += w * features[i, m]
            start = high
    return sums


@jit
def _add_crowd(
    sums: np.ndarray,
    k: int,
    times: np.ndarray,
    types: np.ndarray,
    weight: np.ndarray,
    low: int,
    high: int,
    now: float,
    rates: np.ndarray,
) -> None:
    """Add events whose ages are all alike, by a Taylor series about their middle age.

    The rates that it does not suit have long forgotten them. The error is about 1e-13.
    """
    (S, _, J, _), M, middle = sums.shape, len(rates), (times[low] + times[high - 1]) / 2
    age, moments, series = now - middle, np.zeros((J, _TERMS)), np.empty((_TERMS, M))
    for m in range(M):
        series[0, m] = decay(rates[m] * age)
        for i in range(1, _TERMS):
            series[i, m] = series[i - 1, m] * min(rates[m] * age, 600.0) / i
    for s in range(S):
        moments[:] = 0.0
        for n in range(np.uint64(low), np.uint64(high)):
            term, x, j = weight[s, n], (times[n] - middle) / age, np.uint64(types[n])
            for i in range(_TERMS):
                moments[j, i] += term
                term *= x
        for j in range(J):  # type: ignore[assignment]
            for i in range(_TERMS):
                for m in range(M):
                    sums[s, k, j, m] += moments[j, i] * series[i, m]
            sums[s, k, j, M] += moments[j, 0]
            sums[s, k, j, M + 1] += age * (moments[j, 0] - moments[j, 1])


@jit
def _continues(first: np.ndarray, upto: np.ndarray, cut_times: np.ndarray, k: int) -> bool:
    """Whether cut k's history extends that of the cut before."""
    if k == 0 or first[k] != first[k - 1]:
        return False
    return upto[k] >= upto[k - 1] and cut_times[k] >= cut_times[k - 1]


@jit
def _walk_back(
    times: np.ndarray,
    types: np.ndarray,
    first: np.ndarray,
    upto: np.ndarray,
    cut_times: np.ndarray,
    rates: np.ndarray,
    upstream: np.ndarray,
) -> np.ndarray:
    """The transpose of `_walk`, on an `upstream` that is (S, K, J, M + 2)."""
    pull, d_weight = upstream.copy(), np.zeros((len(upstream), len(times)))
    for k in range(len(upto) - 1, -1, -1):
        start = first[k]
        if _continues(first, upto, cut_times, k):
            start, lag = upto[k - 1], cut_times[k] - cut_times[k - 1]
            kept = _features(np.full(1, lag), rates)[0]
            kept[-1] = 1.0
            for s in range(len(pull)):
                for j in range(pull.shape[2]):
                    for m in range(len(kept)):
                        pull[s, k - 1, j, m] += pull[s, k, j, m] * kept[m]
                    pull[s, k - 1, j, -2] += lag * pull[s, k, j, -1]
        for n in range(start, upto[k]):
            features = _features(np.full(1, cut_times[k] - times[n]), rates)[0]
            for s in range(len(pull)):
                for m in range(len(features)):
                    d_weight[s, n] += pull[s, k, types[n], m] * features[m]
    return d_weight
