"""Inverting the integral of a piecewise polynomial rate."""

import numpy as np

from bayestpp.scans.jit import inline, jit


@inline
def _solve(c: np.ndarray, level: float, width: float) -> float:
    """The u within `width` at which the polynomial `c` has the integral `level`."""
    if width == np.inf or len(c) == 1:
        return level / c[0]
    low, high, u = 0.0, width, width / 2
    for _ in range(100):
        rate = area = 0.0
        for k in range(len(c) - 1, -1, -1):
            rate, area = rate * u + c[k], area * u + c[k] / (k + 1)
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
        (S, P, D, 1 + order): the integral up to each of the pieces' `edges`, then its polynomial.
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
