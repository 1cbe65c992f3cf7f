"""Features of kernels on a fixed basis, in which the intensity is linear."""

from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from bayestpp.scans.bridge import differentiable
from bayestpp.scans.jit import inline, jit

SLACK = 1 - 1e-9
"""A lag on a knot belongs to the piece before it, even when rounding puts it just beyond."""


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
    (K, Q), (knots, table) = waits.shape, pieces
    sums, moments = np.zeros((K * Q, D * table.shape[2])), np.zeros((D, len(table), 4))
    for k in range(K):
        for q in range(Q):
            for h in range(ages.shape[1]):
                if ages[k, h] < np.inf:
                    _add(moments, knots, sources[k, h], ages[k, h], waits[k, q], area)
            _flush(moments, table, sums, k * Q + q)
    return sums.reshape(K, Q, D * table.shape[2])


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
    knots, table = pieces
    sums, moments = np.zeros((len(now), D * table.shape[2])), np.zeros((D, len(table), 4))
    for k in range(len(now)):
        for j in range(first[k], upto[k]):
            _add(moments, knots, types[j], now[k] - times[j], waits[k], area)
        _flush(moments, table, sums, k)
    return sums


@inline
def _add(
    moments: np.ndarray, knots: np.ndarray, source: int, age: float, wait: float, area: bool
) -> None:
    """Add an event's powers of the lag into a piece, or their integrals, to (D, pieces, 4)."""
    lag, s, first = age if area else (age + wait) * SLACK, np.uint64(source), 0
    for p in range(1, len(knots)):
        first += lag > knots[p]
    for p in range(np.uint64(first), np.uint64(len(knots) - 1)):  # type: ignore[assignment]
        start, weight, a = knots[p] - age, 1.0, age + wait - knots[p]
        b = a
        if area:
            if start > wait:
                return
            a, weight = max(-start, 0.0), min(knots[p + np.uint64(1)] - age, wait) - max(start, 0.0)
            b = a + weight
        moments[s, p, 0] += weight  # times the means of the powers from a to b
        moments[s, p, 1] += weight * (a + b) * 0.5
        moments[s, p, 2] += weight * (a * a + a * b + b * b) * (1 / 3)
        moments[s, p, 3] += weight * (a + b) * (a * a + b * b) * 0.25
        if not area:
            return


@inline
def _flush(moments: np.ndarray, table: np.ndarray, sums: np.ndarray, row: int) -> None:
    """Move `moments` into a row of `sums`."""
    P, order, M = table.shape
    for s in range(len(moments)):
        for p in range(P):
            if moments[s, p, 0] != 0:
                for m in range(p, min(p + order, M)):
                    for k in range(order):
                        sums[row, s * M + m] += table[p, k, m] * moments[s, p, k]
                for k in range(4):
                    moments[s, p, k] = 0.0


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
