"""Integrals of a link function over panels, with their gradients and inverses.

On a panel, the link's argument is a polynomial, given by its values at Gauss-Legendre nodes,
plus a sum of `height * exp(-rate * t)`. The integral marches across the panel in Gauss-Legendre
steps that are short wherever that argument changes fast, and that stop at a ReLU's kinks. So
its accuracy does not depend on the parameters. Times are in units of the model's time scale.
"""

from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from bayestpp.scans.arithmetic import decay
from bayestpp.scans.bridge import call, differentiable
from bayestpp.scans.jit import inline, jit

LINKS = ("softplus", "relu", "exp")
SOFTPLUS, RELU, EXP = range(3)
FAR = 2.0**50
"""The wait after which only the baseline is left."""

_SWING = 5.0  # the most that the argument may change in one step
_BATCH = 128  # steps that are integrated together, in vector instructions
_ATANH = tuple(2 / (2 * k + 1) for k in range(14))


@cache
def gauss(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights on (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


_NODES, _WEIGHTS = gauss(8)


@cache
def _to_powers(count: int) -> tuple[tuple[float, ...], ...]:
    """From values at the nodes to coefficients. As tuples, its size is compiled into the loops."""
    return tuple(map(tuple, np.linalg.inv(np.vander(gauss(count)[0], increasing=True)).tolist()))


def integrate(link: int, width: Tensor, values: Tensor, heights: Tensor, rates: Tensor) -> Tensor:
    """The integral over each panel, for each type, (S, P, D).

    `width` is (S or 1, P), `values` (S, P, n, D), `heights` (S, P, D, J), `rates` (S, D or 1, J).
    """
    powers, inputs = _to_powers(values.shape[2]), (width, values, heights, rates)
    if not (torch.is_grad_enabled() and any(x.requires_grad for x in inputs)):
        return call(partial(_integrals, link, powers, False), *inputs)[0]
    return differentiable(partial(_integrals, link, powers, True), _backward, *inputs)


def _backward(
    upstream: np.ndarray, width: np.ndarray, *saved: np.ndarray
) -> tuple[np.ndarray, ...]:
    rates, d_values, d_heights, d_rates = saved[2:]
    by_type = np.einsum("spd,spdj->sdj", upstream, d_rates)
    return (
        np.zeros_like(width),
        d_values * upstream[:, :, None],
        d_heights * upstream[..., None],
        by_type if rates.shape[1] > 1 else by_type.sum(1, keepdims=True),
    )


@inline
def link_and_slope(link: int, x: float) -> tuple[float, float]:
    """The link and its slope, with no call or branch on `x`."""
    if link == RELU:
        return (0.0 if x <= 0 else x), (1.0 if x > 0 else 0.0)
    small = decay(abs(x))
    if link == EXP:
        value = small if x < 0 else 1 / small
        return value, value
    z, series = small / (2 + small), 0.0  # log(1 + small) = 2 atanh(z)
    for k in range(len(_ATANH) - 1, -1, -1):
        series = series * (z * z) + _ATANH[k]
    return (0.0 if x < 0 else x) + z * series, (small if x < 0 else 1.0) / (1 + small)


@inline
def _load(
    powers: tuple[tuple[float, ...], ...],
    values: np.ndarray,
    heights: np.ndarray,
    rates: np.ndarray,
    s: int,
    p: int,
    d: int,
    work: np.ndarray,
) -> None:
    """Fill the rows of `work` with one panel's and type's coefficients, heights and rates."""
    for k in range(len(powers)):
        total = values[s, p, 0, d] if k == 0 else 0.0
        for q in range(1, len(powers)):
            total += powers[k][q] * (values[s, p, q, d] - values[s, p, 0, d])
        work[0, k] = total
    for j in range(rates.shape[2]):
        work[1, j], work[2, j] = heights[s, p, d, j], rates[s, d if rates.shape[1] > 1 else 0, j]


@inline
def _argument(t: float, span: float, n: int, work: np.ndarray, J: int) -> float:
    x, value = t / span, 0.0
    for k in range(n - 1, -1, -1):
        value = value * x + work[0, k]
    for j in range(J):
        value += work[1, j] * decay(work[2, j] * t)
    return value


@inline
def _next(link: int, t: float, end: float, span: float, n: int, work: np.ndarray, J: int) -> float:
    """Where the step from `t` ends."""
    swing = slope = fastest = 0.0
    for k in range(1, n):
        swing += k * abs(work[0, k])
    for j in range(J):
        size = abs(work[1, j]) * (decay(work[2, j] * t) if t > 0 else 1.0)
        if size > 1e-13:
            fastest, slope = max(fastest, work[2, j]), slope + size * work[2, j]
    step = end - t
    if swing > _SWING:
        step = min(step, span * max(_SWING / swing, 1 / 64))
    if fastest * step > 3 or slope * step > _SWING:
        step = min(step, 3 / fastest + t, max(_SWING / slope, (t + 1 / fastest) / 64))
    if link == RELU and abs(_argument(t, span, n, work, J)) < (swing / span + slope) * step:
        step = _before_kink(t, step, span, n, work, J)
    return t + step if t < t + step < end and step < end - t else end


@inline
def _before_kink(t: float, step: float, span: float, n: int, work: np.ndarray, J: int) -> float:
    """`step`, or less if the argument changes sign on the way."""
    positive, low = _argument(t, span, n, work, J) > 0, 0.0
    for q in range(1, 17):
        high = step * q / 16
        if (_argument(t + high, span, n, work, J) > 0) != positive:
            for _ in range(24):
                middle = (low + high) / 2
                if (_argument(t + middle, span, n, work, J) > 0) == positive:
                    low = middle
                else:
                    high = middle
            return max(high, 1e-12 * t)
        low = high
    return step


@jit
def _rule(
    link: int, count: int, steps: np.ndarray, terms: np.ndarray, n: int, J: int, sums: np.ndarray
) -> None:
    """Integrate `count` steps, whose starts, lengths and 1 / span are the rows of `steps`.

    `terms` holds a `work` for each step, along its last axis. `sums` gets the gradients of those
    terms, and then the integrals in `sums[3, 0]`.
    """
    at, x, slope, kept = np.empty(count), np.empty(count), np.empty(count), np.empty((J, count))
    sums[:] = 0.0
    for q in range(len(_NODES)):
        for i in range(count):
            at[i], x[i] = steps[0, i] + steps[1, i] * _NODES[q], terms[0, n - 1, i]
        for k in range(n - 2, -1, -1):
            for i in range(count):
                x[i] = x[i] * (at[i] * steps[2, i]) + terms[0, k, i]
        for j in range(J):
            for i in range(count):
                kept[j, i] = decay(terms[2, j, i] * at[i])
                x[i] += terms[1, j, i] * kept[j, i]
        if link == SOFTPLUS:  # one loop for each link, so that each is vectorised
            for i in range(count):
                x[i], slope[i] = link_and_slope(SOFTPLUS, x[i])
        elif link == EXP:
            for i in range(count):
                x[i], slope[i] = link_and_slope(EXP, x[i])
        else:
            for i in range(count):
                x[i], slope[i] = link_and_slope(RELU, x[i])
        for i in range(count):
            sums[3, 0, i] += x[i] * steps[1, i] * _WEIGHTS[q]
            slope[i] *= steps[1, i] * _WEIGHTS[q]
        for j in range(J):
            for i in range(count):
                sums[1, j, i] += slope[i] * kept[j, i]
                sums[2, j, i] -= slope[i] * kept[j, i] * terms[1, j, i] * at[i]
        for k in range(n):
            for i in range(count):
                sums[0, k, i] += slope[i]
                slope[i] *= at[i] * steps[2, i]


@jit
def _collect(
    powers: tuple[tuple[float, ...], ...],
    count: int,
    owner: np.ndarray,
    sums: np.ndarray,
    results: tuple[np.ndarray, ...],
) -> None:
    """Add each step's sums to its draw, panel and type."""
    totals, d_values, d_heights, d_rates = results
    for i in range(count):
        s, p, d = owner[i, 0], owner[i, 1], owner[i, 2]
        totals[s, p, d] += sums[3, 0, i]
        if len(d_values):
            for q in range(len(powers)):
                total = 0.0
                for k in range(len(powers)):
                    total += powers[k][q] * sums[0, k, i]
                d_values[s, p, q, d] += total
            for j in range(d_heights.shape[3]):
                d_heights[s, p, d, j] += sums[1, j, i]
                d_rates[s, p, d, j] += sums[2, j, i]


@jit
def _integrals(
    link: int,
    powers: tuple[tuple[float, ...], ...],
    gradient: bool,
    width: np.ndarray,
    values: np.ndarray,
    heights: np.ndarray,
    rates: np.ndarray,
) -> tuple[np.ndarray, ...]:
    (S, P, D, J), n, kept = heights.shape, len(powers), len(heights) * gradient
    totals, d_values = np.zeros((S, P, D)), np.zeros((kept, P, n, D))
    results = (totals, d_values, np.zeros((kept, P, D, J)), np.zeros((kept, P, D, J)))
    work, terms = np.zeros((3, max(n, J))), np.zeros((3, max(n, J), _BATCH))
    steps, sums = np.zeros((3, _BATCH)), np.zeros((4, max(n, J), _BATCH))
    owner, i = np.zeros((_BATCH, 3), np.uint64), np.uint64(0)
    for s in range(S):
        for p in range(P):
            span = width[s if len(width) > 1 else 0, p]
            for d in range(D if span > 0 else 0):
                if n == 1 and J == 0:
                    value, slope = link_and_slope(link, values[s, p, 0, d])
                    totals[s, p, d] = span * value
                    if gradient:
                        d_values[s, p, 0, d] = span * slope
                    continue
                _load(powers, values, heights, rates, s, p, d, work)
                t = 0.0
                while t < span:
                    end = _next(link, t, span, span, n, work, J)
                    steps[0, i], steps[1, i], steps[2, i] = t, end - t, 1 / span
                    owner[i, 0], owner[i, 1], owner[i, 2] = s, p, d
                    for k in range(n):
                        terms[0, k, i] = work[0, k]
                    for j in range(J):
                        terms[1, j, i], terms[2, j, i] = work[1, j], work[2, j]
                    t, i = end, i + np.uint64(1)
                    if i == _BATCH:
                        _rule(link, np.int64(i), steps, terms, n, J, sums)
                        _collect(powers, np.int64(i), owner, sums, results)
                        i = np.uint64(0)
    _rule(link, np.int64(i), steps, terms, n, J, sums)
    _collect(powers, np.int64(i), owner, sums, results)
    return results


@inline
def _march(link: int, span: float, end: float, n: int, work: np.ndarray, J: int) -> float:
    """One panel's integral up to `end`."""
    t = total = 0.0
    while t < end:
        step = _next(link, t, end, span, n, work, J)
        for q in range(len(_NODES)):
            x = _argument(t + (step - t) * _NODES[q], span, n, work, J)
            total += (step - t) * _WEIGHTS[q] * link_and_slope(link, x)[0]
        t = step
    return total


def solve(link: int, level: np.ndarray, weights: np.ndarray, *panels: Tensor) -> np.ndarray:
    """Where in each panel the types' integrals, times `weights` (S, P, D), add up to `level`.

    `panels` are the arguments of `integrate`, with `width` (S, P). Returns times, (S, P).
    """
    arrays = (x.contiguous().numpy() for x in panels)
    return _solve(link, _to_powers(panels[1].shape[2]), level, weights, *arrays)


@jit
def _solve(
    link: int,
    powers: tuple[tuple[float, ...], ...],
    level: np.ndarray,
    weights: np.ndarray,
    width: np.ndarray,
    values: np.ndarray,
    heights: np.ndarray,
    rates: np.ndarray,
) -> np.ndarray:
    (S, P, D, J), n = heights.shape, len(powers)
    times, work = np.zeros((S, P)), np.zeros((3, max(n, J)))
    for s in range(S):
        for p in range(P):
            span, t, low, high = width[s, p], 0.0, 0.0, width[s, p]
            for _ in range(200 if span > 0 else 0):  # Newton's method, within a bracket
                excess, slope = -level[s, p], 0.0
                for d in range(D):
                    if weights[s, p, d] > 0:
                        _load(powers, values, heights, rates, s, p, d, work)
                        excess += weights[s, p, d] * _march(link, span, t, n, work, J)
                        slope += (
                            weights[s, p, d]
                            * link_and_slope(link, _argument(t, span, n, work, J))[0]
                        )
                low, high = (t, high) if excess < 0 else (low, t)
                if abs(excess) <= 1e-9 * level[s, p] or high - low <= 1e-12 * high:
                    break
                t -= excess / slope
                t = t if low < t < high else min((low + high) / 2, 4 * low + 1)
            times[s, p] = t
    return times
