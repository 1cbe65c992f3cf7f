"""Piecewise polynomial rates: their values, and the inverses of their integrals."""

from functools import partial

import numpy as np
from torch import Tensor

from bayestpp.scans.bridge import differentiable
from bayestpp.scans.jit import inline, jit


def polynomials(table: Tensor, piece: Tensor, u: Tensor) -> Tensor:
    """The sum over n of `table[s, piece, d, n] * u ** n`, (S, K, Q, D).

    `piece` and `u` are (S or 1, K, Q).
    """
    index = piece.numpy().reshape(len(piece), -1)
    values = differentiable(partial(_horner, index), partial(_pull, index), table, u.flatten(1))
    return values.unflatten(1, piece.shape[1:])


@jit
def _horner(piece: np.ndarray, table: np.ndarray, u: np.ndarray) -> tuple[np.ndarray]:
    (S, _, D, order), N = table.shape, u.shape[1]
    values = np.empty((S, N, D))
    for s in range(S):
        own = min(s, len(u) - 1)
        for i in range(N):
            p, x = np.uint64(piece[own, i]), u[own, i]
            for d in range(D):
                value = table[s, p, d, order - 1]
                for n in range(order - 2, -1, -1):
                    value = value * x + table[s, p, d, np.uint64(n)]
                values[s, i, d] = value
    return (values,)


@jit
def _pull(
    piece: np.ndarray, upstream: np.ndarray, table: np.ndarray, u: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    (S, _, D, order), d_table, d_u = table.shape, np.zeros_like(table), np.zeros_like(u)
    for s in range(S):
        own = min(s, len(u) - 1)
        for i in range(u.shape[1]):
            p = np.uint64(piece[own, i])
            for d in range(D):
                term, slope = upstream[s, i, d], 0.0
                for n in range(order):
                    d_table[s, p, d, n] += term
                    d_u[own, i] += slope * table[s, p, d, n]
                    term, slope = term * u[own, i], term * (n + 1)
    return d_table, d_u


@inline
def _solve(c: np.ndarray, level: float, width: float) -> float:
    """The u within `width` at which u times the polynomial `c` reaches `level`."""
    if width == np.inf or len(c) == 1:
        return level / c[0]
    low, high, u = 0.0, width, width / 2
    for _ in range(100):
        rate = area = 0.0
        for k in range(len(c) - 1, -1, -1):
            rate, area = rate * u + c[k] * (k + 1), area * u + c[k]
        step = (area * u - level) / rate
        if abs(step) < 1e-9 * width:
            return u - step
        low, high = (u, high) if area * u < level else (low, u)
        u = u - step if low < u - step < high else (low + high) / 2
    return u


@jit
def invert_pieces(
    table: np.ndarray,
    jumps: np.ndarray,
    at_switches: np.ndarray,
    edges: np.ndarray,
    period: float,
    offsets: np.ndarray,
    draw: np.ndarray,
    kind: np.ndarray,
    goal: np.ndarray,
) -> np.ndarray:
    """The times at which the cumulative rates of some draws and types reach `goal`.

    Parameters
    ----------
    table
        (S, P, D, 1 + order): the cumulative rate, as a polynomial from each of the `edges`.
    jumps, at_switches, offsets
        For a clock that is changed Z times: the integral skipped so far, (S, Z + 1, D), the
        cumulative rate at each change, (S, Z, D), and the clock's lead, (Z + 1,).
    period
        0 if the pieces do not repeat. If they do, a last one starts at `period`.
    """
    times = np.empty(len(goal))
    for n in range(len(goal)):
        s, d = draw[n], kind[n]
        zone = np.searchsorted(at_switches[s, :, d], goal[n], side="right")
        level, start = goal[n] + jumps[s, zone, d], -offsets[zone]
        if period > 0:
            cycles = np.floor(level / table[s, -1, d, 0])
            level, start = level - cycles * table[s, -1, d, 0], start + cycles * period
        piece = np.searchsorted(table[s, 1:, d, 0], level, side="right")
        bounded = piece + 1 < len(edges) and edges[piece + 1] > edges[piece]
        width = edges[piece + 1] - edges[piece] if bounded else np.inf
        row = table[s, piece, d]
        times[n] = start + edges[piece] + _solve(row[1:], level - row[0], width)
    return times
