"""Power-law excitation along observed sequences, and its gradient, in time linear in the events.

Event j, of type s, adds `weight[j] gain[d, s] (1 + lag / c)^-p` to the intensity of type d. As a
sum of M exponentials (see `power_nodes`), that is a state of M numbers per source. The decay
factors between rows depend on no parameter, so they are kept, up to a fixed memory.
"""

from functools import lru_cache, partial
from typing import Any

import numpy as np
from torch import Tensor

from bayestpp.data.windows import Groups, Windows
from bayestpp.scans.arithmetic import decay
from bayestpp.scans.bridge import differentiable
from bayestpp.scans.jit import jit, reordered
from bayestpp.scans.power_nodes import Nodes, heights, nodes_for
from bayestpp.scans.rows import NONE, Rows, rows_of

TABLE_VALUES = 2**26
"""Decay factors in one table (512 MB); later rows' are computed afresh. All the tables kept for
a data set hold at most twice as many."""
TOLERANCE = 1e-7
"""The kernel's relative error."""
FINE_TOLERANCE = 1e-13
"""The same where precision costs nothing: in small data sets, and at cuts."""
CHUNK = 64
"""Rows past the table whose decays are computed together."""
_SMALL = 300
_WIDEST = 128  # more nodes than this mean a sampler's stray point, which is not worth a table


def power_terms(
    gain: Tensor, c: Tensor, p: Tensor, weight: Tensor | None, windows: Windows, groups: Groups
) -> tuple[Tensor, Tensor]:
    """The excitation at the scored events, (S, E), and its integral by group, (S, groups).

    Parameters
    ----------
    gain
        The kernel at lag 0, (S, D, J) as [target, source]. J is D, or 1 to pool all sources.
    c, p
        Positive, (S,). A draw that no grid can serve gives NaN.
    weight
        Each event's strength as a source, (S, N), with no gradient; None for 1.
    """
    rows, E = rows_of(windows, groups), int(windows.scored.sum())
    decays = Decays.of(windows, rows)
    weights = np.ones((1, len(windows.times))) if weight is None else weight.numpy(force=True)

    def scan(pull: bool, s: int, *draw: np.ndarray) -> Any:
        gain, c, p, terms = draw
        if (nodes := decays.nodes(float(c), float(p))) is None:
            return np.nan
        shape = heights(nodes, np.array(c), np.array(p))
        tables = (nodes.rates, decays.table(nodes), shape[0])
        d_gain, d_shape = _scan(rows, *tables, gain, weights[s % len(weights)], E, terms, pull)
        return np.append(d_gain, shape[1:] @ d_shape) if pull else terms

    def forward(*parameters: np.ndarray) -> list[np.ndarray]:
        values = np.zeros((len(gain), E + groups.count))
        for s, draw in enumerate(zip(*parameters, values, strict=True)):
            values[s] = scan(False, s, *draw)
        return [values]

    def backward(upstream: np.ndarray, *parameters: np.ndarray) -> list[np.ndarray]:
        slopes = np.empty((len(gain), parameters[0][0].size + 2))
        for s, draw in enumerate(zip(*parameters, upstream, strict=True)):
            slopes[s] = scan(True, s, *draw)
        return [slopes[:, :-2].reshape(gain.shape).copy(), *slopes[:, -2:].T.copy()]

    values = differentiable(forward, backward, gain, c, p)
    return values.split([E, groups.count], 1)


class Decays:
    """One data set's nodes for any c and p, and `table(nodes)`, its first rows' decay factors."""

    def __init__(self, windows: Windows, gap: np.ndarray) -> None:
        filled = np.flatnonzero(np.diff(windows.offsets))
        lags = windows.end[filled] - windows.times[windows.offsets[filled]]
        small = len(gap) < _SMALL
        self.gap, self.span = gap, (float(lags.max(initial=0.0)) or 1.0) * (4 if small else 1)
        self.tolerance = FINE_TOLERANCE if small else TOLERANCE
        kept = int(np.clip(2 * TABLE_VALUES // (_WIDEST * len(gap) + 1), 2, 8))
        self.table = lru_cache(maxsize=kept)(partial(_table, gap))

    @classmethod
    def of(cls, windows: Windows, rows: Rows) -> "Decays":
        """One for each data set, since the rows' gaps are the same however they are grouped."""
        return windows.cached("power decays", lambda: cls(windows, rows.gap))

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"table": partial(_table, self.gap)}

    def nodes(self, c: float, p: float) -> Nodes | None:
        return nodes_for(self.span, c, p, self.tolerance)


def _table(gap: np.ndarray, nodes: Nodes) -> np.ndarray:
    rows = TABLE_VALUES // nodes.size if nodes.size <= _WIDEST else 0
    return decay_table(gap[:rows], nodes.rates)


@jit
def decay_table(lags: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """exp(-lag rate), (lags, rates)."""
    table = np.empty((len(lags), len(rates)))
    for n in range(len(lags)):
        for k in range(len(rates)):
            table[n, k] = decay(lags[n] * rates[k])
    return table


@reordered
def _scan(
    rows: Rows,
    rates: np.ndarray,
    table: np.ndarray,
    shape: np.ndarray,
    gain: np.ndarray,
    weight: np.ndarray,
    E: int,
    terms: np.ndarray,
    pull: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Fill `terms`; or `pull` them back to gradients in `gain` and in the nodes' `shape`.

    A node's integral over a span is its state before, plus what came, less its state after.
    """
    gap, target, source, event, spans = rows
    (D, J), M = gain.shape, len(rates)
    state, spent, added = np.zeros((J, M)), np.zeros((J, M)), np.zeros(J)
    d_gain, d_shape = np.zeros((D, J)), np.zeros(M)
    row = slot = low = 0
    kept, high = table, len(table)
    for j in range(len(spans.end)):
        for s in range(J):
            added[s] = 0.0
            for k in range(M):
                state[s, k] = spent[s, k] = 0.0 if spans.fresh[j] else state[s, k]
        while row < spans.end[j]:
            if row == high:
                low, high = row, min(row + CHUNK, len(gap))
                kept = decay_table(gap[low:high], rates)
            last = min(spans.end[j], high)
            for n in range(np.uint64(row), np.uint64(last)):
                d, i, scored = np.uint64(max(target[n], 0)), n - np.uint64(low), target[n] != NONE
                worth, total = terms[slot] if pull and scored else 0.0, 0.0
                for s in range(J):
                    mine = source[n] == s or (J == 1 and source[n] != NONE)
                    jump, felt, push = weight[event[n]] if mine else 0.0, 0.0, worth * gain[d, s]
                    for k in range(M):
                        now = state[s, k] * kept[i, k]
                        felt, state[s, k] = felt + shape[k] * now, now + jump
                        if pull:
                            d_shape[k] += push * now
                    added[s] += jump
                    total += gain[d, s] * felt
                    d_gain[d, s] += worth * felt
                if scored and not pull:
                    terms[slot] = total
                slot += scored
            row = last
        at_risk, own = spans.risk_sets[spans.risk[j]], E + spans.group[j]
        worth = terms[own] if pull else 0.0
        for s in range(J):
            felt = reach = 0.0
            for t in range(D):
                reach += at_risk[t] * gain[t, s]
            for k in range(M):
                area = (spent[s, k] + added[s] - state[s, k]) / rates[k]
                felt += shape[k] * area
                d_shape[k] += worth * reach * area
            for t in range(D):
                d_gain[t, s] += worth * at_risk[t] * felt
            if not pull:
                terms[own] += reach * felt
    return d_gain, d_shape
