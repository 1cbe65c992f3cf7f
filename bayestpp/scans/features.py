"""Features of kernels on a fixed basis, in which the intensity is linear."""

from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from bayestpp.scans.bridge import differentiable
from bayestpp.scans.jit import inline, jit

SLACK = 1 - 1e-9
"""A lag on a knot belongs to the piece before it, even when rounding puts it just beyond."""

_GAUSS = (0.5 - 0.5 / 3**0.5, 0.5 + 0.5 / 3**0.5)  # exact up to cubics


class Pieces(NamedTuple):
    """M piecewise polynomials of degree 3 at most, which are 0 beyond the last knot.

    Between `knots[p]` and `knots[p + 1]`, function m is the sum over k of
    `table[p, k, m] * (lag - knots[p]) ** k`. Only m from p to p + degree may be other than 0.
    """

    knots: np.ndarray
    table: np.ndarray


@jit
def basis_sums(
    pieces: Pieces, D: int, ages: np.ndarray, sources: np.ndarray, waits: np.ndarray, area: bool
) -> np.ndarray:
    """Sum each function over past events, by source: its value after each wait, or its `area`.

    `ages` and `sources` are (K, H), with an infinite age as padding, and `waits` is (K, Q).
    Returns (K, Q, D * M).
    """
    sums = np.zeros((*waits.shape, D * pieces.table.shape[2]))
    for k in range(len(waits)):
        for q in range(waits.shape[1]):
            for h in range(ages.shape[1]):
                _add(sums[k, q], pieces, sources[k, h], ages[k, h], waits[k, q], area)
    return sums


@jit
def packed_sums(
    pieces: Pieces,
    D: int,
    times: np.ndarray,
    types: np.ndarray,
    first: np.ndarray,
    upto: np.ndarray,
    now: np.ndarray,
    waits: np.ndarray,
    area: bool,
) -> np.ndarray:
    """`basis_sums` over the events `first[k]:upto[k]`, at `now[k]`, for one wait each."""
    sums = np.zeros((len(now), D * pieces.table.shape[2]))
    for k in range(len(now)):
        for j in range(first[k], upto[k]):
            _add(sums[k], pieces, types[j], now[k] - times[j], waits[k], area)
    return sums


@inline
def _add(
    sums: np.ndarray, pieces: Pieces, source: int, age: float, wait: float, area: bool
) -> None:
    knots, table = pieces
    lag = age if area else (age + wait) * SLACK
    if lag > knots[-1]:
        return
    for p in range(max(int(np.searchsorted(knots, lag)) - 1, 0), len(table)):
        if not area:
            _add_piece(sums, table, source, p, age + wait - knots[p], 1.0)
            return
        low, high = max(knots[p] - age, 0.0), min(knots[p + 1] - age, wait)
        if low > wait:
            return
        for node in _GAUSS:
            x = age + low + node * (high - low) - knots[p]
            _add_piece(sums, table, source, p, x, (high - low) / 2)


@inline
def _add_piece(
    sums: np.ndarray, table: np.ndarray, source: int, p: int, x: float, weight: float
) -> None:
    _, order, M = table.shape
    for m in range(p, min(p + order, M)):
        value = 0.0
        for k in range(order - 1, -1, -1):
            value = value * x + table[p, k, m]
        sums[source * M + m] += weight * value


def row_products(features: np.ndarray, index: np.ndarray, weights: Tensor) -> Tensor:
    """`features[e] @ weights[s, index[e]]` for every draw s and row e, (S, E)."""
    return differentiable(
        partial(_products, features, index), partial(_products_back, features, index), weights
    )


@jit
def _products(features: np.ndarray, index: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray]:
    values = np.empty((len(weights), len(index)))
    for s in range(len(weights)):
        for e in range(len(index)):
            row, total = np.uint64(index[e]), 0.0
            for j in range(features.shape[1]):
                total += features[e, j] * weights[s, row, j]
            values[s, e] = total
    return (values,)


@jit
def _products_back(
    features: np.ndarray, index: np.ndarray, upstream: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray]:
    gradient = np.zeros_like(weights)
    for s in range(len(weights)):
        for e in range(len(index)):
            row, weight = np.uint64(index[e]), upstream[s, e]
            for j in range(features.shape[1]):
                gradient[s, row, j] += weight * features[e, j]
    return (gradient,)
