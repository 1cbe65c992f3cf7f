"""Integrals of a link function over panels, with their gradients and inverses.

On a panel, the link's argument is a polynomial, given by its values at Gauss-Legendre nodes,
plus a sum of `height * exp(-rate * t)`. The integral marches across the panel in Gauss-Legendre
steps that are short wherever that argument changes fast, and that stop at a ReLU's kinks. So
its accuracy does not depend on the parameters. Times are in units of the model's time scale.
"""

import math
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from bayestpp.scans.arithmetic import decay
from bayestpp.scans.bridge import call, differentiable
from bayestpp.scans.jit import inline, jit

LINKS = ("softplus", "relu", "exp")
SOFTPLUS, RELU, EXP = range(3)

_SWING = 5.0  # the most that the argument may change in one step
_CALM = 0.5  # below this change, the short rule will do
_SHORT, _LONG = 4, 8


@cache
def gauss(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights on (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


_NODES, _WEIGHTS = (np.concatenate(x) for x in zip(gauss(_SHORT), gauss(_LONG), strict=True))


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
def _link(link: int, x: float) -> tuple[float, float]:
    """The link and its slope."""
    if link == RELU:
        return (0.0, 0.0) if x <= 0 else (x, 1.0)
    small = decay(abs(x))
    if link == EXP:
        value = small if x < 0 else 1 / small
        return value, value
    if small < 2e-3:
        tail = small * (1 - small * (1 / 2 - small * (1 / 3 - small * (1 / 4 - small / 5))))
    else:
        tail = math.log(1 + small)
    return max(x, 0.0) + tail, (small if x < 0 else 1.0) / (1 + small)


@inline
def _argument(t: float, span: float, n: int, work: np.ndarray, J: int) -> float:
    """`work` holds rows of coefficients, heights, rates and, on return, decays."""
    x, value = t / span, 0.0
    for k in range(n - 1, -1, -1):
        value = value * x + work[0, k]
    for j in range(J):
        work[3, j] = decay(work[2, j] * t)
        value += work[1, j] * work[3, j]
    return value


@inline
def _step(link: int, t: float, span: float, n: int, work: np.ndarray, J: int) -> tuple[float, bool]:
    """How far the next step may go, and whether the argument is calm all the way to the end."""
    start, slope, fastest = _argument(t, span, n, work, J), 0.0, 0.0
    for k in range(1, n):
        slope += k * abs(work[0, k]) / span
    step = max(_SWING / slope, span / 64)
    for j in range(J):
        size = abs(work[1, j]) * work[3, j]
        if size > 1e-13:
            fastest = max(fastest, work[2, j])
            slope += size * work[2, j] * min(size, 1.0)  # a small term cannot swing far
    if fastest > 0:
        least = (t + 1 / fastest) / 64
        step = min(step, 3 / fastest + t, max(_SWING / slope, least))
    left = span - t
    if link == RELU and abs(start) < 4 * (slope + fastest * 1.0) * left:
        return step, False
    return step, max(slope, fastest) * left < _CALM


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
            return high
        low = high
    return step


@inline
def _march(
    link: int, span: float, end: float, n: int, work: np.ndarray, J: int, gradient: bool
) -> float:
    """Integrate up to `end`; rows 4 to 6 of `work` gain the gradients of rows 0 to 2."""
    t = total = 0.0
    while t < end:
        step, calm = _step(link, t, span, n, work, J)
        if not step > 0:
            return np.nan
        step = min(step, end - t)
        if link == RELU and not calm:
            step = _before_kink(t, step, span, n, work, J)
        for q in range(0 if calm else _SHORT, _SHORT if calm else _SHORT + _LONG):
            at, weight = t + step * _NODES[q], step * _WEIGHTS[q]
            value, slope = _link(link, _argument(at, span, n, work, J))
            total += weight * value
            if gradient:
                slope *= weight
                for j in range(J):
                    work[5, j] += slope * work[3, j]
                    work[6, j] -= slope * work[3, j] * work[1, j] * at
                for k in range(n):
                    work[4, k] += slope
                    slope *= at / span
        t = end if step == end - t else max(t + step, np.nextafter(t, np.inf))
    return total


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
    for k in range(len(powers)):
        work[0, k], work[4, k] = values[s, p, 0, d] if k == 0 else 0.0, 0.0
        for q in range(1, len(powers)):
            work[0, k] += powers[k][q] * (values[s, p, q, d] - values[s, p, 0, d])
    for j in range(rates.shape[2]):
        work[1, j], work[2, j] = heights[s, p, d, j], rates[s, d if rates.shape[1] > 1 else 0, j]
        work[5, j] = work[6, j] = 0.0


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
    (S, P, D, J), n = heights.shape, len(powers)
    totals, work, kept = np.zeros((S, P, D)), np.zeros((7, max(n, J))), S * gradient
    d_values = np.zeros((kept, P, n, D))
    d_heights, d_rates = np.zeros((kept, P, D, J)), np.zeros((kept, P, D, J))
    for s in range(S):
        for p in range(P):
            span = width[s if len(width) > 1 else 0, p]
            for d in range(D if span > 0 else 0):
                if n == 1 and J == 0:
                    value, work[4, 0] = _link(link, values[s, p, 0, d])
                    totals[s, p, d], work[4, 0] = span * value, span * work[4, 0]
                else:
                    _load(powers, values, heights, rates, s, p, d, work)
                    totals[s, p, d] = _march(link, span, span, n, work, J, gradient)
                if gradient:
                    for q in range(n):
                        for k in range(n):
                            d_values[s, p, q, d] += powers[k][q] * work[4, k]
                    for j in range(J):
                        d_heights[s, p, d, j], d_rates[s, p, d, j] = work[5, j], work[6, j]
    return totals, d_values, d_heights, d_rates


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
    times, work = np.zeros((S, P)), np.zeros((7, max(n, J)))
    for s in range(S):
        for p in range(P):
            span, t, low, high = width[s, p], 0.0, 0.0, width[s, p]
            for _ in range(200 if span > 0 else 0):  # Newton's method, within a bracket
                excess, slope = -level[s, p], 0.0
                for d in range(D):
                    if weights[s, p, d] > 0:
                        _load(powers, values, heights, rates, s, p, d, work)
                        excess += weights[s, p, d] * _march(link, span, t, n, work, J, False)
                        slope += weights[s, p, d] * _link(link, _argument(t, span, n, work, J))[0]
                low, high = (t, high) if excess < 0 else (low, t)
                if abs(excess) <= 1e-9 * level[s, p] or high - low <= 1e-12 * high:
                    break
                t -= excess / slope
                t = t if low < t < high else min((low + high) / 2, 4 * low + 1)
            times[s, p] = t
    return times
