"""The ETAS log-likelihood and its gradient, in one pass over the events.

All types are pooled. The intensity is mu + gain sum_j exp(alpha size_j) (1 + lag_j / c)^-p, and
over a span the share `live[m]` of it is at risk, where m is the span's risk set. Beside each
node's state runs its derivative in alpha; c and p enter only through the nodes' heights.
"""

import numpy as np

from bayestpp.data.windows import Groups, Windows
from bayestpp.scans.arithmetic import add_log, decay
from bayestpp.scans.jit import jit, reordered
from bayestpp.scans.power_law import CHUNK, Decays, decay_table
from bayestpp.scans.power_nodes import node_heights
from bayestpp.scans.rows import NONE, Spans, rows_of


class EtasScan:
    """`scan(weights, mu, gain, alpha, c, p, live)` for `bridge.fused`.

    `sizes` (N,) are the magnitudes less the reference, and `live` has one entry per `risk_sets`.
    """

    def __init__(self, windows: Windows, groups: Groups, sizes: np.ndarray) -> None:
        rows = rows_of(windows, groups)
        self.risk_sets, self.decays = rows.spans.risk_sets, Decays.of(windows, rows)
        size = np.append(sizes, 0.0)[rows.event]
        self.arrays = (rows.gap, rows.target != NONE, rows.source != NONE, size, rows.spans)
        self.range = (float(size.min(initial=0.0)), float(size.max(initial=0.0)))

    def __call__(
        self, weights: np.ndarray, *parameters: np.ndarray
    ) -> tuple[np.ndarray | float, ...]:
        mu, gain, alpha, c, p = map(float, parameters[:5])
        if (nodes := self.decays.nodes(c, p)) is None:
            return tuple(np.full_like(x, np.nan) for x in (weights, *parameters))
        shape = node_heights(*nodes, parameters[3].reshape(1), parameters[4].reshape(1))
        scalars = (mu, gain, alpha, self.range[alpha > 0])
        tables = (nodes.rates, self.decays.table(nodes), shape)
        return _scan(*self.arrays, *tables, weights, *scalars, parameters[5])


@jit
def _jumps(adds: np.ndarray, size: np.ndarray, alpha: float, peak: float, out: np.ndarray) -> None:
    """Each row's productivity, as a share of that of the size `peak`, which has the most."""
    for n in range(len(size)):
        out[n] = decay(alpha * (peak - size[n])) * adds[n]


@reordered
def _scan(
    gap: np.ndarray,
    scored: np.ndarray,
    adds: np.ndarray,
    size: np.ndarray,
    spans: Spans,
    rates: np.ndarray,
    table: np.ndarray,
    shape: np.ndarray,
    weights: np.ndarray,
    mu: float,
    gain: float,
    alpha: float,
    peak: float,
    live: np.ndarray,
) -> tuple[np.ndarray | float, ...]:
    """A row's jump and its score's gradient are carried to the next, to make one loop of two."""
    M, unit, jumps = len(rates), np.exp(alpha * peak), np.empty(CHUNK)
    height, inverse_rates = shape[0, 0] * (gain * unit), 1.0 / rates
    values, d_live, d_height = np.zeros(len(weights)), np.zeros(len(live)), np.zeros(M)
    state, tilt, spent, spent_tilt = np.zeros(M), np.zeros(M), np.zeros(M), np.zeros(M)
    d_mu = d_alpha = 0.0
    row = low = high = base = 0
    kept = table
    for j in range(len(spans.end)):
        weight, share = weights[spans.group[j]], live[spans.risk[j]]
        for k in range(M):
            if spans.fresh[j]:
                state[k] = tilt[k] = 0.0
            spent[k], spent_tilt[k] = state[k], tilt[k]
        total, product = 0.0, 1.0
        jump = jump_tilt = added = added_tilt = inverse = 0.0
        while row < spans.end[j]:
            if row == high:
                low, high = row, min(row + CHUNK, len(gap))
                _jumps(adds[low:high], size[low:high], alpha, peak, jumps)
                if high > len(table):
                    kept, base = decay_table(gap[low:high], rates), low
            last = min(spans.end[j], high)
            for n in range(np.uint64(row), np.uint64(last)):
                i, excited, tilted = n - np.uint64(base), 0.0, 0.0
                for k in range(M):
                    d_height[k] += inverse * state[k]
                    now, leaning = (
                        (state[k] + jump) * kept[i, k],
                        (tilt[k] + jump_tilt) * kept[i, k],
                    )
                    state[k], tilt[k] = now, leaning
                    excited += height[k] * now
                    tilted += height[k] * leaning
                inverse = 0.0
                if scored[n]:
                    total, product = add_log(total, product, mu + excited)
                    inverse = weight / (mu + excited)
                    d_mu += inverse
                    d_alpha += inverse * tilted
                jump = jumps[n - np.uint64(low)]
                jump_tilt = jump * size[n]
                added += jump
                added_tilt += jump_tilt
            row = last
        area = mu * spans.length[j]
        for k in range(M):
            d_height[k] += inverse * state[k]
            state[k] += jump
            tilt[k] += jump_tilt
            each = (spent[k] + added - state[k]) * inverse_rates[k]
            area += height[k] * each
            d_height[k] -= weight * share * each
            each = (spent_tilt[k] + added_tilt - tilt[k]) * inverse_rates[k]
            d_alpha -= weight * share * height[k] * each
        values[spans.group[j]] += total + np.log(product) - share * area
        d_mu -= weight * share * spans.length[j]
        d_live[spans.risk[j]] -= weight * area
    d_gain = d_c = d_p = 0.0
    for k in range(M):
        d_gain += unit * d_height[k] * shape[0, 0, k]
        d_c += gain * unit * d_height[k] * shape[1, 0, k]
        d_p += gain * unit * d_height[k] * shape[2, 0, k]
    return values, d_mu, d_gain, d_alpha, d_c, d_p, d_live


def coarse_events(windows: Windows, sizes: np.ndarray) -> np.ndarray:
    """Like events merged: counts, mean sizes, and mean lags to their windows' ends, (4, cells)."""
    owner = windows.data.sequence_index
    low, high = (np.maximum(x[owner] - windows.times, 0.0) for x in (windows.start, windows.end))
    levels = [np.floor(np.log(x / windows.mean_gap + 1e-3) / 1.5) + 8 for x in (low, high)]
    key = (np.floor(2 * sizes) * 1024 + levels[0]) * 1024 + levels[1]
    cell = np.unique(key, return_inverse=True)[1]
    counts = np.bincount(cell)
    return np.stack([counts, *(np.bincount(cell, x) / counts for x in (sizes, low, high))])


@jit
def triggered(
    cells: np.ndarray, weights: np.ndarray, alphas: np.ndarray, cs: np.ndarray, ps: np.ndarray
) -> tuple[np.ndarray | float, ...]:
    """For `bridge.fused`: how many events `coarse_events` trigger in their windows if K is 1."""
    alpha, c, q = alphas[()], cs[()], 1.0 - ps[()]
    value = d_alpha = d_c = d_p = 0.0
    for i in range(cells.shape[1]):
        count, size, low, high = cells[0, i], cells[1, i], cells[2, i] + c, cells[3, i] + c
        start, growth = np.log(low), np.log(high / low)
        scale, x = count * np.exp(alpha * size + q * start), q * growth
        rise = np.expm1(x)
        ratio = 1 + x / 2 if abs(x) < 1e-6 else rise / x
        slope = 0.5 + x / 3 if abs(x) < 1e-4 else (1 + rise - ratio) / x
        area = scale * growth * ratio
        value += area
        d_alpha += size * area
        d_c += scale * ((1 + rise) / high - 1 / low)
        d_p -= start * area + scale * growth**2 * slope
    return np.full(1, value), weights[0] * d_alpha, weights[0] * d_c, weights[0] * d_p
