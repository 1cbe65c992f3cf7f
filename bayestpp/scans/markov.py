"""The forward-backward scan of a hidden Markov chain, in discrete or continuous time.

Row r moves the chain by the matrix `moves[move[r]]`, then weighs each state by what was seen,
`exp(log_emit[pattern[r]])`. Rows come in spans, and the scan reports at the end of each.

Going back, it differentiates the sum over spans of `seeds[j] @ alpha_j`, where `alpha_j` is the
forward vector at the end of span j, divided by its own sum held fixed. A seed of ones at the end
of a sequence so gives the gradient of its log-likelihood, which is the expected counts.
"""

from typing import NamedTuple

import numpy as np

from bayestpp.scans import lanes
from bayestpp.scans.arithmetic import add_log, decay
from bayestpp.scans.jit import inline, jit

_RESCALE = 1e30  # the forward vector is normalised once its sum is this many times from 1
_TINY = 1e-120  # a sequence in which a live state falls below this is done in logarithms
_HUGE = 1e150  # above any live state's backward value, so it holds back only unreachable ones


class Spans(NamedTuple):
    """Span j is the rows `begin[j]:end[j]`; the chain starts anew before one that is `fresh`."""

    begin: np.ndarray
    end: np.ndarray
    fresh: np.ndarray


class Weights(NamedTuple):
    """The first state's law (S,); matrices `moves * exp(log_moves)`; log weights by pattern."""

    initial: np.ndarray
    moves: np.ndarray
    log_moves: np.ndarray
    log_emit: np.ndarray


class Sweep(NamedTuple):
    """By span: the log-likelihood, and the state at its end. Then gradients, by input."""

    values: np.ndarray
    filtered: np.ndarray
    smoothed: np.ndarray
    d_initial: np.ndarray
    d_moves: np.ndarray
    d_log_emit: np.ndarray


def forward_backward(
    move: np.ndarray,
    pattern: np.ndarray | None,
    spans: Spans,
    seeds: np.ndarray | None,
    weights: Weights,
) -> Sweep:
    """Scan every span. With no `seeds` (J, S) go forward only; with no `pattern`, only move.

    A row that no state can produce makes its span's value -inf, and leaves the state as it was
    predicted.
    """
    initial, moves, _, log_emit = weights
    J, S, back = len(spans.end), len(initial), seeds is not None
    gradients = [np.zeros((len(x) * back, *x.shape[1:])) for x in (initial, moves, log_emit)]
    out = Sweep(np.empty(J), np.empty((J, S)), np.empty((J * back, S)), *gradients)
    inputs = (spans, out.smoothed if seeds is None else seeds, weights, out)
    if len(left := _scaled(lanes.exactly(S), move, pattern, *inputs)):
        _in_logarithms(left, move, np.zeros_like(move) if pattern is None else pattern, *inputs)
    return out


@inline
def _last_span(fresh: np.ndarray, j: int) -> int:
    while j + 1 < len(fresh) and not fresh[j + 1]:
        j += 1
    return j


@inline
def _exponentiate(log_emit: np.ndarray, S: int) -> tuple[np.ndarray, np.ndarray]:
    """Each pattern's weights over their largest, and the logarithm of that."""
    emit, shift = np.empty(log_emit.size), np.empty(len(log_emit))
    for p in range(len(log_emit)):
        top = -1e300
        for s in range(S):
            top = max(top, log_emit[p, s])
        shift[p] = top
        for s in range(S):
            emit[p * S + s] = top - log_emit[p, s]
    for i in range(len(emit)):
        emit[i] = 0.0 if emit[i] == np.inf else decay(300.0 if emit[i] > 300.0 else emit[i])
    return emit, shift


@jit
def _scaled(
    width: tuple[int, ...],
    move: np.ndarray,
    pattern: np.ndarray | None,
    spans: Spans,
    seeds: np.ndarray,
    weights: Weights,
    out: Sweep,
) -> np.ndarray:
    """Returns the first span of each sequence that needs more range than a float has."""
    (begin, end, fresh), (initial, moves, log_moves, log_emit) = spans, weights
    values, filtered, smoothed, d_initial, d_moves, d_log_emit = out
    emit, shift = _exponentiate(log_emit, len(width))
    firsts, longest = np.flatnonzero(fresh), 0
    for first in firsts:
        longest = max(longest, end[_last_span(fresh, first)] - begin[first])
    alpha, inverse = np.empty((longest + 1, len(width))), np.empty(longest + 1)
    left = np.zeros(len(firsts), np.bool_)
    for b, first in enumerate(firsts):
        last, n, lost = _last_span(fresh, first), 0, False
        state, inverse[0] = lanes.load(width, initial, 0), 1.0
        for j in range(first, last + 1):
            total, product = 0.0, 1.0
            for r in range(np.uint64(begin[j]), np.uint64(end[j])):
                m = move[r]
                lanes.store(alpha, n, state)
                state, scale = lanes.left_product(width, state, moves, m), log_moves[np.uint64(m)]
                if pattern is not None:
                    state *= lanes.load(width, emit, pattern[r])
                    scale += shift[np.uint64(pattern[r])]
                mass, tiny = lanes.total(state), lanes.any_between(state, 0.0, _TINY)
                total, n = total + scale, n + 1
                inverse[np.uint64(n)] = 1.0
                if tiny | (not mass > 1 / _RESCALE) | (mass > _RESCALE):
                    lost |= tiny or not mass > 0.0
                    total, product = add_log(total, product, mass)
                    inverse[n] = 1.0 / mass
                    state *= inverse[n]
            mass = lanes.total(state)
            state *= 1.0 / mass
            inverse[n] /= mass
            lanes.store(filtered, j, state)
            values[j] = total + np.log(product * mass)
        left[b] = lost
        if lost or not len(seeds):
            continue
        beta = lanes.zeros(width)
        for j in range(last, first - 1, -1):
            beta += lanes.load(width, seeds, j)
            lanes.store(smoothed, j, beta * lanes.load(width, filtered, j))
            for k in range(end[j] - 1, begin[j] - 1, -1):
                r = np.uint64(k)  # type: ignore[assignment]
                if pattern is not None:
                    lanes.accumulate(d_log_emit, pattern[r], beta * state)
                    beta *= lanes.load(width, emit, pattern[r])
                if inverse[np.uint64(n)] != 1.0:
                    beta = lanes.clip(beta * inverse[n], -_HUGE, _HUGE)
                m, n = move[r], n - 1
                state = lanes.load(width, alpha, n)
                lanes.add_outer(width, d_moves, m, state, beta)
                beta = lanes.right_product(width, moves, m, beta)
        lanes.accumulate(d_initial, 0, beta * inverse[0])
    return firsts[left]


@inline
def _log_dot(log_a: np.ndarray, b: np.ndarray) -> float:
    top, total = -np.inf, 0.0
    for s in range(len(b)):
        if b[s] != 0.0:
            top = max(top, log_a[s])
    if top == -np.inf:
        return top
    for s in range(len(b)):
        if b[s] != 0.0:
            total += b[s] * np.exp(log_a[s] - top)
    return top + np.log(total)


@jit
def _in_logarithms(
    firsts: np.ndarray,
    move: np.ndarray,
    pattern: np.ndarray,
    spans: Spans,
    seeds: np.ndarray,
    weights: Weights,
    out: Sweep,
) -> None:
    """The same scan for chains that cannot return to a state which a later row may demand."""
    (begin, end, fresh), (initial, moves, log_moves, log_emit) = spans, weights
    (values, filtered, smoothed, d_initial, d_moves, d_log_emit), S = out, len(initial)
    ones, share, earlier, ratio = np.ones(S), np.empty(S), np.empty(S), np.empty(S)
    for first in firsts:
        last, n = _last_span(fresh, first), 0
        alpha = np.empty((end[last] - begin[first] + 1, S))
        reach = np.empty_like(alpha)
        for s in range(S):
            alpha[0, s] = np.log(initial[s])
        for j in range(first, last + 1):
            values[j] = 0.0
            for r in range(begin[j], end[j]):
                n += 1
                for t in range(S):
                    reach[n, t] = _log_dot(alpha[n - 1], moves[move[r], :, t])
                    alpha[n, t] = reach[n, t] + log_emit[pattern[r], t]
                mass = _log_dot(alpha[n], ones)
                values[j] += mass + log_moves[move[r]]
                kept = alpha[n] if mass != -np.inf else reach[n]
                mass = _log_dot(kept, ones)
                for t in range(S):
                    alpha[n, t] = kept[t] - mass if mass != -np.inf else alpha[n - 1, t]
            for s in range(S):
                filtered[j, s] = np.exp(alpha[n, s])
        if not len(seeds):
            continue
        share[:] = 0.0  # the forward vector times the backward one, which stays in range
        for j in range(last, first - 1, -1):
            for s in range(S):
                share[s] += seeds[j, s] * filtered[j, s]
                smoothed[j, s] = share[s]
            for r in range(end[j] - 1, begin[j] - 1, -1):
                earlier[:] = 0.0
                for t in range(S):
                    d_log_emit[pattern[r], t] += share[t]
                    if reach[n, t] == -np.inf:
                        continue
                    mass = 0.0  # 1, but for rounding, which must not build up
                    for s in range(S):
                        ratio[s] = np.exp(min(alpha[n - 1, s] - reach[n, t], 690.0))
                        mass += ratio[s] * moves[move[r], s, t]
                    for s in range(S):
                        slope = share[t] * ratio[s] / mass
                        d_moves[move[r], s, t] += slope
                        earlier[s] += slope * moves[move[r], s, t]
                share, earlier = earlier, share
                n -= 1
        for s in range(S):
            d_initial[s] += share[s] / initial[s] if initial[s] > 0 else 0.0
