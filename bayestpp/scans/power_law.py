"""Power-law excitation along observed sequences, and its gradient, in time linear in the events.

Event j, of type s, adds `weight[j] gain[d, s] (1 + lag / c[d, s])^-p[d, s]` to the intensity of
type d. As a sum of M exponentials (see `power_nodes`), that is a state of M numbers per source.
The decay factors between rows depend on no parameter, so they are kept, up to a fixed memory.
One pass forward gives the values, and one pass back every gradient.
"""

from functools import lru_cache, partial

import numpy as np
from torch import Tensor

from bayestpp.data.windows import Groups, Windows
from bayestpp.scans.arithmetic import decay
from bayestpp.scans.bridge import differentiable
from bayestpp.scans.jit import jit, reordered
from bayestpp.scans.power_nodes import Nodes, heights, nodes_for
from bayestpp.scans.rows import NONE, rows_of

TABLE_VALUES = 2**26
"""Decay factors in one table (512 MB); later rows' are computed afresh. All the tables kept for
a scan hold at most twice as many."""
TOLERANCE = 1e-7
"""The kernel's relative error."""
FINE_TOLERANCE = 1e-13
"""The same where precision costs nothing: in small data sets, and at cuts."""
CHUNK = 64
"""Rows past the table whose decays are computed together."""
_SMALL = 300
_WIDEST = 128  # more nodes than this mean a sampler's stray point, which is not worth a table


def excitation(
    gain: Tensor, c: Tensor, p: Tensor, weight: Tensor | None, windows: Windows, groups: Groups
) -> tuple[Tensor, Tensor]:
    """The excitation of every scored event, and its integral. Differentiable, and safe to trace.

    Parameters
    ----------
    gain
        The kernel at lag 0, (S, D, J) as [target, source]. J is D, or 1 to pool all sources.
    c, p
        Positive, and broadcast to `gain`. A draw that no grid can serve gives NaN.
    weight
        Each event's strength as a source, (S, N); None for 1.

    Returns
    -------
    at_events : Tensor
        For each scored event in packed order, the excitation of its own type, (S, scored).
    integral : Tensor
        Over each group's intervals, summed over the types at risk, (S, groups).
    """
    scan = windows.cached(("power scan", groups), lambda: _Scan(windows, groups))
    if weight is None:
        weight = gain.new_ones(len(gain), len(windows.times))
    inputs = (gain, c.expand_as(gain), p.expand_as(gain), weight)
    both = differentiable(scan.forward, scan.backward, *inputs)
    return both[:, : scan.scored], both[:, scan.scored :]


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

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"table": partial(_table, self.gap)}

    def nodes(self, c: float, p: float) -> Nodes | None:
        return nodes_for(self.span, c, p, self.tolerance)


class _Scan:
    """The two passes over one data set's rows, for any number of draws."""

    def __init__(self, windows: Windows, groups: Groups) -> None:
        rows = rows_of(windows, groups)
        spans = (rows.span_end, rows.span_risk, rows.span_group, rows.span_fresh, rows.risk_sets)
        self.arrays = (rows.gap, rows.target, rows.source, rows.event, *spans)
        self.scored, self.groups = int(windows.scored.sum()), groups.count
        self.decays = Decays(windows, rows.gap)

    def _nodes(self, c: np.ndarray, p: np.ndarray) -> Nodes | None:
        if not (p.min() > 0 and c.max() < np.inf):
            return None
        return self.decays.nodes(float(c.min()), float(p.max()))

    def forward(
        self, gain: np.ndarray, c: np.ndarray, p: np.ndarray, weight: np.ndarray
    ) -> list[np.ndarray]:
        out = np.zeros((len(gain), self.scored + self.groups))
        for s, values in enumerate(out):
            if (nodes := self._nodes(c[s], p[s])) is None:
                values[:] = np.nan
                continue
            height = gain[s, ..., None] * heights(nodes, c[s], p[s])[0]
            decays = (nodes.rates, self.decays.table(nodes))
            _forward(*self.arrays, *decays, height, weight[s], values, values[self.scored :])
        return [out]

    def backward(
        self,
        upstream: np.ndarray,
        gain: np.ndarray,
        c: np.ndarray,
        p: np.ndarray,
        weight: np.ndarray,
    ) -> list[np.ndarray]:
        d_kernel, d_weight = np.full((3, *gain.shape), np.nan), np.zeros(weight.shape)
        for s, pull in enumerate(upstream):
            if (nodes := self._nodes(c[s], p[s])) is None:
                continue
            shape, decays = heights(nodes, c[s], p[s]), (nodes.rates, self.decays.table(nodes))
            height, pulls = (
                gain[s, ..., None] * shape[0],
                (pull[: self.scored], pull[self.scored :]),
            )
            d_height = _backward(*self.arrays, *decays, height, weight[s], *pulls, d_weight[s])
            d_kernel[:, s] = (shape * d_height).sum(-1)
        return [d_kernel[0], gain * d_kernel[1], gain * d_kernel[2], d_weight]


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
def _forward(
    gap: np.ndarray,
    target: np.ndarray,
    source: np.ndarray,
    event: np.ndarray,
    span_end: np.ndarray,
    span_risk: np.ndarray,
    span_group: np.ndarray,
    span_fresh: np.ndarray,
    risk_sets: np.ndarray,
    rates: np.ndarray,
    table: np.ndarray,
    height: np.ndarray,
    weight: np.ndarray,
    at_events: np.ndarray,
    integral: np.ndarray,
) -> None:
    """A node's integral over a span is its state before, plus what came, less its state after."""
    D, J, M = height.shape
    state, before, added = np.zeros((J, M)), np.zeros((J, M)), np.zeros(J)
    row = slot = low = 0
    kept, high = table, len(table)
    for j in range(len(span_end)):
        if span_fresh[j]:
            state[:] = 0.0
        for s in range(J):
            added[s] = 0.0
            for k in range(M):
                before[s, k] = state[s, k]
        while row < span_end[j]:
            if row == high:
                low, high = row, min(row + CHUNK, len(gap))
                kept = decay_table(gap[low:high], rates)
            last = min(span_end[j], high)
            for n in range(np.uint64(row), np.uint64(last)):
                d, i, total = np.uint64(max(target[n], 0)), n - np.uint64(low), 0.0
                for s in range(J):
                    mine = source[n] == s or (J == 1 and source[n] != NONE)
                    jump = weight[event[n]] if mine else 0.0
                    added[s] += jump
                    for k in range(M):
                        now = state[s, k] * kept[i, k]
                        total += height[d, s, k] * now
                        state[s, k] = now + jump
                if target[n] != NONE:
                    at_events[slot] = total
                    slot += 1
            row = last
        for d in range(D):  # type: ignore[assignment]
            for s in range(J if risk_sets[span_risk[j], d] else 0):
                total = 0.0
                for k in range(M):
                    total += height[d, s, k] / rates[k] * (before[s, k] + added[s] - state[s, k])
                integral[span_group[j]] += total


@reordered
def _backward(
    gap: np.ndarray,
    target: np.ndarray,
    source: np.ndarray,
    event: np.ndarray,
    span_end: np.ndarray,
    span_risk: np.ndarray,
    span_group: np.ndarray,
    span_fresh: np.ndarray,
    risk_sets: np.ndarray,
    rates: np.ndarray,
    table: np.ndarray,
    height: np.ndarray,
    weight: np.ndarray,
    at_events: np.ndarray,
    integral: np.ndarray,
    d_weight: np.ndarray,
) -> np.ndarray:
    """Fill `d_weight`, and return the gradient in `height`, given those in the two results.

    `pull[d, k] + level[d, k]` is what one unit of node k's state is worth to target d from here
    on. `level` is the worth of a unit that decays away within the span, so `pull` only decays.
    """
    D, J, M = height.shape
    pull, level, d_height = np.zeros((D, M)), np.zeros((D, M)), np.zeros((D, J, M))
    row, slot = len(gap), len(at_events)
    kept, low = table, row
    for j in range(len(span_end) - 1, -1, -1):
        for d in range(D):
            worth = integral[span_group[j]] * risk_sets[span_risk[j], d]
            for k in range(M):
                pull[d, k] += level[d, k] - worth / rates[k]
                level[d, k] = worth / rates[k]
        first = span_end[j - 1] if j else 0
        while row > first:
            if row == low and row > len(table):
                low = max(row - CHUNK, len(table))
                kept = decay_table(gap[low:row], rates)
            elif row == low:
                kept, low = table, 0
            last = max(first, low)
            for back in range(row - last):
                n = np.uint64(row - 1 - back)
                i, s, total = n - np.uint64(low), np.uint64(max(source[n], 0) * (J > 1)), 0.0
                jump = 0.0 if source[n] == NONE else weight[event[n]]
                slot -= target[n] != NONE
                for d in range(D):
                    push = at_events[slot] if target[n] == d else 0.0
                    for k in range(M):
                        worth = pull[d, k] + level[d, k]
                        total += height[d, s, k] * worth
                        d_height[d, s, k] += jump * worth
                        pull[d, k] = (pull[d, k] + push) * kept[i, k]
                if source[n] != NONE:
                    d_weight[event[n]] = total
            row = last
        if span_fresh[j]:
            pull[:], level[:] = 0.0, 0.0
    return d_height
