"""The sum of piecewise polynomial kernels over past events, all along a sequence.

Between two moments at which some event's lag passes a knot, the sum is one polynomial for each
target. A sweep updates it at each such moment, so an event costs n(knots D), however many others
are in reach. The polynomial is rebuilt about a new anchor before rounding errors can grow.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from bayestpp.scans.bridge import differentiable
from bayestpp.scans.jit import inline, jit


class Sweep(NamedTuple):
    """A program that visits P panels, none of which holds a crossing of a knot.

    Before panel i, the polynomial is emptied if `fresh[i]`, and takes in the changes up to
    `done[i]`. Change c adds `sign[c]` times the piece in row `row[c]` (source * pieces + piece),
    which has gone `offset[c]` past its knot at the anchor. The panel starts `start[i]` after the
    anchor and lasts `width[i]`.
    """

    fresh: np.ndarray
    done: np.ndarray
    start: np.ndarray
    width: np.ndarray
    row: np.ndarray
    offset: np.ndarray
    sign: np.ndarray


@inline
def stride_for(knots: np.ndarray, degree: int) -> float:
    """How far from its anchor a running polynomial stays accurate to about 1e-10."""
    if len(knots) < 2:
        return np.inf
    return min(np.diff(knots).min() * 1e6 ** (1 / max(degree, 1)), 4 * knots[-1])


@jit
def plan_sweep(
    knots: np.ndarray,
    degree: int,
    times: np.ndarray,
    types: np.ndarray,
    first: np.ndarray,
    upto: np.ndarray,
    begin: np.ndarray,
    width: np.ndarray,
) -> Sweep:
    """The sweep over ordered panels, of which panel i has seen the events `first[i]:upto[i]`."""
    P, pieces = len(begin), len(knots) - 1
    stride = stride_for(knots, degree)
    fresh, done, start = np.zeros(P, np.bool_), np.zeros(P, np.int64), np.zeros(P)
    passed, before = np.zeros(pieces + 1, np.int64), np.zeros(pieces + 1, np.int64)
    changes, anchor = [(0, 0.0, 0.0)], 0.0
    for i in range(P):
        if i == 0 or first[i] != first[i - 1] or upto[i] < upto[i - 1]:
            passed[:], anchor = first[i], -np.inf
        before[:], passed[0] = passed, upto[i]
        for p in range(1, pieces + 1):  # events from passed[p + 1] to passed[p] are in piece p
            while passed[p] < upto[i] and begin[i] - times[passed[p]] + width[i] / 2 > knots[p]:
                passed[p] += 1
        if begin[i] + width[i] - anchor > stride:
            fresh[i], anchor = True, begin[i]
        for p in range(pieces):
            for j in range(passed[p + 1] if fresh[i] else max(before[p], passed[p + 1]), passed[p]):
                changes.append((types[j] * pieces + p, anchor - times[j] - knots[p], 1.0))
            for j in range(before[p + 1], 0 if fresh[i] else min(before[p], passed[p + 1])):
                changes.append((types[j] * pieces + p, anchor - times[j] - knots[p], -1.0))
        done[i], start[i] = len(changes), begin[i] - anchor
    row, offset = np.array([c[0] for c in changes]), np.array([c[1] for c in changes])
    return Sweep(fresh, done, start, width, row, offset, np.array([c[2] for c in changes]))


def swept(sweep: Sweep, nodes: np.ndarray, table: Tensor) -> Tensor:
    """The sum at `nodes` (n,), fractions of each panel, (S, P, n, D).

    `table` (S, rows, degree + 1, D) holds each piece's coefficients for each target.
    """
    order = (0,) * table.shape[2]  # a tuple's length is compiled in, which unrolls the loops
    program = (sweep, nodes, order)
    return differentiable(partial(_forward, *program), partial(_backward, *program), table)


@inline
def _shift(order: tuple[int, ...], offset: float, sign: float, matrix: np.ndarray) -> None:
    """`matrix[k, j]`: the coefficient of x ** k in sign * (x + offset) ** j."""
    matrix[0, 0] = sign
    for j in range(1, len(order)):
        matrix[0, j] = matrix[0, j - 1] * offset
        for k in range(1, j + 1):
            matrix[k, j] = matrix[k, j - 1] * offset + matrix[k - 1, j - 1]


@jit
def _forward(
    sweep: Sweep, nodes: np.ndarray, order: tuple[int, ...], table: np.ndarray
) -> tuple[np.ndarray]:
    S, n, D = len(table), len(order), table.shape[3]
    values = np.empty((S, len(sweep.done), len(nodes), D))
    state, matrix = np.zeros((n, D)), np.zeros((n, n))
    for s in range(S):
        for i in range(len(sweep.done)):
            if sweep.fresh[i]:
                state[:] = 0.0
            for c in range(sweep.done[i - 1] if i else 0, sweep.done[i]):
                _shift(order, sweep.offset[c], sweep.sign[c], matrix)
                row = np.uint64(sweep.row[c])
                for d in range(D):
                    for k in range(n):
                        for j in range(k, n):
                            state[k, d] += matrix[k, j] * table[s, row, j, d]
            for q in range(len(nodes)):
                x = sweep.start[i] + nodes[q] * sweep.width[i]
                for d in range(D):
                    value = 0.0
                    for k in range(n - 1, -1, -1):
                        value = value * x + state[k, d]
                    values[s, i, q, d] = value
    return (values,)


@jit
def _backward(
    sweep: Sweep, nodes: np.ndarray, order: tuple[int, ...], upstream: np.ndarray, table: np.ndarray
) -> tuple[np.ndarray]:
    S, n, D = len(table), len(order), table.shape[3]
    gradient, state, matrix = np.zeros_like(table), np.zeros((n, D)), np.zeros((n, n))
    for s in range(S):
        for i in range(len(sweep.done) - 1, -1, -1):
            for q in range(len(nodes)):
                x = sweep.start[i] + nodes[q] * sweep.width[i]
                for d in range(D):
                    value = upstream[s, i, q, d]
                    for k in range(n):
                        state[k, d] += value
                        value *= x
            for c in range(sweep.done[i - 1] if i else 0, sweep.done[i]):
                _shift(order, sweep.offset[c], sweep.sign[c], matrix)
                row = np.uint64(sweep.row[c])
                for d in range(D):
                    for k in range(n):
                        for j in range(k, n):
                            gradient[s, row, j, d] += matrix[k, j] * state[k, d]
            if sweep.fresh[i]:
                state[:] = 0.0
    return (gradient,)
