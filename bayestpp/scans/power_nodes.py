"""The power law (1 + lag / c)^-p as a sum of exponentials, on rates that ignore c and p.

    (1 + lag / c)^-p = integral of (r c)^p exp(-r c) exp(-r lag) d(log r) / Gamma(p)

The trapezoid rule in log r has a relative error of 2 |Gamma(p + 2 pi i / step)| / Gamma(p) at
every lag. Below r = 1 / span, exp(-r lag) is nearly a polynomial in r, so the endless slow tail is
interpolated onto a few Chebyshev nodes. Only the step and the number of nodes follow c and p, and
only in jumps, so a sampler keeps meeting the same nodes.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bayestpp.scans.jit import jit

SLOW = 8
MOST_NODES = 16_384
_ANGLES = np.pi * (np.arange(SLOW) + 0.5) / SLOW
_CHEBYSHEV = (1 - np.cos(_ANGLES)) / 2
_BARYCENTRIC = (-1.0) ** np.arange(SLOW) * np.sin(_ANGLES)


class Nodes(NamedTuple):
    """`size` decay rates for lags up to `span`; past the slow ones, `step` apart in log."""

    span: float
    step: float
    size: int

    @property
    def rates(self) -> np.ndarray:
        return _rates(self)


@lru_cache(maxsize=64)
def _rates(nodes: Nodes) -> np.ndarray:
    fast = np.exp(nodes.step * np.arange(1, nodes.size - SLOW + 1) - math.log(nodes.span))
    return np.concatenate([_CHEBYSHEV / nodes.span, fast])


def nodes_for(span: float, c: float, p: float, tolerance: float) -> Nodes | None:
    """Nodes with that relative error for lags up to `span`, offsets from `c` and powers to `p`.

    None if c or p is so extreme, or so far from being a number, that no grid will do.
    """
    if not (1e-290 < c < 1e290 and 0 < p < 1e6):
        return None
    digits = -math.log(tolerance)
    step = _step_for(p, digits)
    fastest = (p + digits + math.sqrt(2 * p * digits)) / c
    size = SLOW + max(math.log(fastest) + math.log(span), 0.0) / step
    return Nodes(span, step, 8 * math.ceil(size / 8)) if size <= MOST_NODES else None


@jit
def _step_for(p: float, digits: float) -> float:
    """A step at which the trapezoid rule's error, by Stirling's formula, is exp(-`digits`)."""
    step = 0.5
    while True:
        y = 2 * math.pi / step
        size = (p - 0.5) * math.log(math.hypot(p, y)) - y * math.atan2(y, p) - p
        if not size + math.log(8 * math.pi) / 2 - math.lgamma(p) > -digits:
            return step
        step *= 0.8


def heights(nodes: Nodes, c: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Each node's coefficient, and its derivatives in c and in p, (3, *c.shape, M)."""
    return node_heights(*nodes, c.ravel(), p.ravel()).reshape(3, *c.shape, nodes.size)


@jit
def node_heights(span: float, step: float, M: int, cs: np.ndarray, ps: np.ndarray) -> np.ndarray:
    """`heights` for flat arrays, (3, len(cs), M)."""
    out, share = np.zeros((3, len(cs), M)), np.empty(SLOW)
    for i in range(len(cs)):
        c, p = cs[i], ps[i]
        if i > 0 and c == cs[i - 1] and p == ps[i - 1]:
            out[:, i] = out[:, i - 1]
            continue
        base, scale = np.log(c) - np.log(span), math.lgamma(p)
        lowest = -int((30.0 + max(base, 0.0)) / step)  # from there down, r (lag + c) is 0
        for k in range(lowest, M - SLOW + 1):
            u = base + k * step
            x = np.exp(u)
            value = np.exp(p * u - x - scale)
            if k == lowest:  # the rest of the tail is a geometric series
                value /= -np.expm1(-p * step)
                u -= step / np.expm1(p * step)
            terms = (value, value * (p - x) / c, value * u) if value > 0 else (0.0, 0.0, 0.0)
            if k > 0:
                for a in range(3):
                    out[a, i, SLOW + k - 1] = terms[a]
                continue
            rate, total = np.exp(k * step), 0.0
            for j in range(SLOW):
                share[j] = _BARYCENTRIC[j] / (rate - _CHEBYSHEV[j])
                total += share[j]
            for a in range(3):
                for j in range(SLOW):
                    out[a, i, j] += terms[a] / total * share[j]
        total, by_c, by_p = out[0, i].sum(), out[1, i].sum(), out[2, i].sum()
        for k in range(M):  # scaled to be exactly 1 at lag 0, which needs no digamma function
            out[0, i, k] /= total
            out[1, i, k] = (out[1, i, k] - by_c * out[0, i, k]) / total
            out[2, i, k] = (out[2, i, k] - by_p * out[0, i, k]) / total
    return out
