"""Runs of rows merged into one matrix each, where few runs are distinct.

With a handful of symbols, the same four rows come up thousands of times. Their product is then
found once, and the scan takes a quarter of the steps.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayestpp.data.ranges import ranges
from bayestpp.scans import lanes
from bayestpp.scans.jit import jit
from bayestpp.scans.markov import Spans, Sweep, Weights, forward_backward

_LEVELS = 4
_RANGE = 1e-100  # no product may fall below this, or it could vanish unnoticed


@dataclass(frozen=True, eq=False)
class Merged:
    """A dictionary of matrices, and the rows and spans that use it.

    Its first `leaves` entries are the move `left[i]` followed by the pattern `right[i]`. Each later
    one is the product of the entries `left[i]` and `right[i]`, of up to `longest` rows.
    """

    left: np.ndarray
    right: np.ndarray
    leaves: int
    longest: int
    entry: np.ndarray
    spans: Spans

    def sweep(self, seeds: np.ndarray | None, weights: Weights) -> Sweep | None:
        """`forward_backward` of the rows before merging; None if some chance is too small."""
        initial, moves, log_moves, log_emit = weights
        tree = (lanes.exactly(len(initial)), self.left, self.right, self.leaves)
        matrices, logs, emit, least = _multiply(*tree, moves, log_moves, log_emit)
        if not least**self.longest > _RANGE:
            return None
        merged = Weights(initial, matrices, logs, np.zeros((1, len(initial))))
        out = forward_backward(self.entry, None, self.spans, seeds, merged)
        if seeds is None:
            return out
        return Sweep(*out[:4], *_multiply_back(*tree, moves, emit, matrices, out.d_moves))


def merge(move: np.ndarray, pattern: np.ndarray, spans: Spans, S: int) -> Merged | None:
    """Pair neighbours within spans, which cover all rows, for as long as that saves work."""
    entry, pairs = pd.factorize(move.astype(np.int64) << 32 | pattern)
    keys, lengths = [pairs], spans.end - spans.begin
    while len(keys) <= _LEVELS:
        second = np.flatnonzero(ranges(0, lengths) & 1)
        index, pairs = pd.factorize(entry[second - 1] << 32 | entry[second])
        if S * (len(pairs) + len(keys[0])) >= len(second):
            break
        entry[second - 1] = sum(map(len, keys)) + index
        entry, lengths = np.delete(entry, second), (lengths + 1) // 2
        keys.append(pairs)
    if len(keys) == 1:
        return None
    key, end = np.concatenate(keys), np.cumsum(lengths)
    left, right = (key >> 32).astype(np.uint32), (key & 0xFFFFFFFF).astype(np.uint32)
    spans = Spans(end - lengths, end, spans.fresh)
    return Merged(left, right, len(keys[0]), 2 ** (len(keys) - 1), entry.astype(np.int32), spans)


@jit
def _multiply(
    width: tuple[int, ...],
    left: np.ndarray,
    right: np.ndarray,
    leaves: int,
    moves: np.ndarray,
    log_moves: np.ndarray,
    log_emit: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Every entry's matrix and log scale; the leaves' weights, and their least factor."""
    S, least = len(width), 1.0
    matrices, logs, emit = np.empty((len(left), S, S)), np.empty(len(left)), np.empty((leaves, S))
    for i in range(leaves):
        top = max(log_emit[right[i]].max(), -1e300)
        logs[i] = top + log_moves[left[i]]
        for t in range(S):
            emit[i, t] = np.exp(log_emit[right[i], t] - top)
            for s in range(S):
                matrices[i, s, t] = moves[left[i], s, t] * emit[i, t]
                if moves[left[i], s, t] > 0 and log_emit[right[i], t] > -np.inf:
                    least = min(least, matrices[i, s, t])
    for i in range(leaves, len(left)):
        logs[i] = logs[left[i]] + logs[right[i]]
        lanes.multiply(width, matrices, i, left[i], right[i])
    return matrices, logs, emit, least


@jit
def _multiply_back(
    width: tuple[int, ...],
    left: np.ndarray,
    right: np.ndarray,
    leaves: int,
    moves: np.ndarray,
    emit: np.ndarray,
    matrices: np.ndarray,
    d_matrices: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients in the moves and the patterns. It uses up `d_matrices`."""
    S = len(width)
    for i in range(len(left) - 1, leaves - 1, -1):
        lanes.multiply_back(width, matrices, d_matrices, i, left[i], right[i])
    d_moves, d_log_emit = np.zeros(moves.shape), np.zeros((right[:leaves].max() + 1, S))
    for i in range(leaves):
        for s in range(S):
            for t in range(S):
                d_moves[left[i], s, t] += d_matrices[i, s, t] * emit[i, t]
                d_log_emit[right[i], t] += d_matrices[i, s, t] * matrices[i, s, t]
    return d_moves, d_log_emit
