"""The exponential Hawkes log-likelihood and its gradient, in one pass over the events.

With R[d, s](t) = sum of exp(-beta[d, s] (t - t_j)) over earlier events j of type s,

    intensity_d(t) = mu[d] + sum_s alpha[d, s] beta[d, s] R[d, s](t),

and the excitation integrates over a span to alpha times the `spent` part of R: its value at the
start, plus the events added, less its value at the end. `age` is -dR/dbeta.

Both scans have the signature that `bridge.fused` takes, once their first arguments are bound.
"""

from functools import partial

import numpy as np

from bayestpp.scans.arithmetic import add_log, decay
from bayestpp.scans.bridge import ArrayFunction
from bayestpp.scans.jit import inline, jit
from bayestpp.scans.rows import NONE, Rows

_CHUNK = 1024  # rows whose decays are computed together, and stay in the first-level cache
_UNROLLED_TYPES = 8


def exponential_scan(rows: Rows, *, shared: bool) -> ArrayFunction:
    """`scan(weights, mu, alpha, beta)`, with `beta` a scalar if `shared` and otherwise (D, D)."""
    spans = (rows.span_end, rows.span_length, rows.span_risk, rows.span_group, rows.span_fresh)
    arrays = (rows.gap, rows.target, rows.source, *spans, rows.risk_sets)
    if not shared:
        return partial(_pair_decays, *arrays)
    # A tuple's length is part of its type, so loops over a few types are compiled unrolled.
    D = rows.risk_sets.shape[1]
    return partial(_shared_decay, (0,) * D if D <= _UNROLLED_TYPES else np.empty(D), *arrays)


@inline
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@jit
def _shared_decay(
    width: tuple[int, ...],
    gap: np.ndarray,
    target: np.ndarray,
    source: np.ndarray,
    span_end: np.ndarray,
    span_length: np.ndarray,
    span_risk: np.ndarray,
    span_group: np.ndarray,
    span_fresh: np.ndarray,
    risk_sets: np.ndarray,
    weights: np.ndarray,
    mu: np.ndarray,
    alpha: np.ndarray,
    shared_beta: np.ndarray,
) -> tuple[np.ndarray, ...]:
    D, M, beta = len(width), len(risk_sets), shared_beta[()]
    background, offspring = np.zeros(M), np.zeros((M, D))  # summed over the types at risk
    for m in range(M):
        for d in range(D):
            background[m] += risk_sets[m, d] * mu[d]
            for s in range(D):
                offspring[m, s] += risk_sets[m, d] * alpha[d, s]
    exposure, all_spent = np.zeros(M), np.zeros((M, D))
    values, d_mu, d_gain = np.zeros(len(weights)), np.zeros(D), np.zeros((D, D))
    state, age, spent, decays = np.zeros(D), np.zeros(D), np.zeros(D), np.empty(_CHUNK)
    d_beta = only_mu = only_gain = 0.0
    row = chunk_start = chunk_end = 0
    for j in range(len(span_end)):
        m, weight = span_risk[j], weights[span_group[j]]
        for s in range(D):
            if span_fresh[j]:
                state[s] = age[s] = 0.0
            spent[s] = state[s]
            d_beta += weight * offspring[m, s] * age[s]
        total, product, d_decay = 0.0, 1.0, 0.0
        while row < span_end[j]:
            if row == chunk_end:
                chunk_start, chunk_end = row, min(row + _CHUNK, len(gap))
                for i in range(np.uint64(chunk_end - chunk_start)):
                    decays[i] = decay(beta * gap[np.uint64(chunk_start) + i])
            last = min(span_end[j], chunk_end)
            for n in range(np.uint64(row), np.uint64(last)):
                kept = decays[n - np.uint64(chunk_start)]
                for s in range(D):
                    state[s] *= kept
                    age[s] = age[s] * kept + gap[n] * state[s]
                if target[n] != NONE:
                    d = np.uint32(0 if D == 1 else target[n])
                    excited = aged = 0.0
                    for s in range(D):
                        excited += alpha[d, s] * state[s]
                        aged += alpha[d, s] * age[s]
                    intensity = mu[d] + beta * excited
                    total, product = add_log(total, product, intensity)
                    inverse = weight / intensity
                    d_decay += inverse * (excited - beta * aged)
                    if D == 1:  # sums in registers, not in memory: twice as fast
                        only_mu += inverse
                        only_gain += inverse * state[0]
                    else:
                        d_mu[d] += inverse
                        for s in range(D):
                            d_gain[d, s] += inverse * state[s]
                for s in range(D):
                    added = 1.0 if s == source[n] else 0.0
                    state[s] += added
                    spent[s] += added
            row = last
        total += np.log(product) - background[m] * span_length[j]
        exposure[m] += weight * span_length[j]
        for s in range(D):
            total -= offspring[m, s] * (spent[s] - state[s])
            all_spent[m, s] += weight * (spent[s] - state[s])
            d_beta -= weight * offspring[m, s] * age[s]
        values[span_group[j]] += total
        d_beta += d_decay
    d_mu[0] += only_mu
    d_gain[0, 0] += only_gain
    for d in range(D):
        for s in range(D):
            d_gain[d, s] *= beta
        for m in range(M):
            d_mu[d] -= risk_sets[m, d] * exposure[m]
            for s in range(D):
                d_gain[d, s] -= risk_sets[m, d] * all_spent[m, s]
    return values, d_mu, d_gain, d_beta


@jit
def _pair_decays(
    gap: np.ndarray,
    target: np.ndarray,
    source: np.ndarray,
    span_end: np.ndarray,
    span_length: np.ndarray,
    span_risk: np.ndarray,
    span_group: np.ndarray,
    span_fresh: np.ndarray,
    risk_sets: np.ndarray,
    weights: np.ndarray,
    mu: np.ndarray,
    alpha: np.ndarray,
    beta: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """O(D) per event: column s of R is kept as it was `since[s]` ago, at the last event of s."""
    D = len(mu)
    values, d_mu = np.zeros(len(weights)), np.zeros(D)
    d_alpha, d_beta = np.zeros((D, D)), np.zeros((D, D))
    state, age, since, added = np.zeros((D, D)), np.zeros((D, D)), np.zeros(D), np.zeros(D)
    state_before, age_before = np.zeros((D, D)), np.zeros((D, D))
    now, aged, kept = np.empty(D), np.empty(D), np.empty(D)
    beta_by_source = beta.T.copy()  # state and age are [source, target] too
    row = 0
    for j in range(len(span_end)):
        at_risk, weight = risk_sets[span_risk[j]], weights[span_group[j]]
        if span_fresh[j]:
            state[:], age[:], state_before[:], age_before[:] = 0.0, 0.0, 0.0, 0.0
        total, product = 0.0, 1.0
        for n in range(row, span_end[j]):
            for s in range(D):
                since[s] += gap[n]
            d = target[n]
            if d != NONE:
                for s in range(D):
                    kept[s] = decay(beta[d, s] * since[s])
                intensity = mu[d]
                for s in range(D):
                    now[s] = state[s, d] * kept[s]
                    aged[s] = age[s, d] * kept[s] + since[s] * now[s]
                    intensity += alpha[d, s] * beta[d, s] * now[s]
                total, product = add_log(total, product, intensity)
                inverse = weight / intensity
                d_mu[d] += inverse
                for s in range(D):
                    d_alpha[d, s] += inverse * beta[d, s] * now[s]
                    d_beta[d, s] += inverse * alpha[d, s] * (now[s] - beta[d, s] * aged[s])
            if source[n] != NONE:
                _advance(state, age, beta_by_source, since, source[n], 1.0)
                added[source[n]] += 1.0
        row = span_end[j]
        for s in range(D):
            _advance(state, age, beta_by_source, since, s, 0.0)
            d_mu[s] -= weight * at_risk[s] * span_length[j]
            for d in range(D):
                spent = at_risk[d] * (state_before[s, d] + added[s] - state[s, d])
                total -= alpha[d, s] * spent
                d_alpha[d, s] -= weight * spent
                d_beta[d, s] -= weight * at_risk[d] * alpha[d, s] * (age[s, d] - age_before[s, d])
                state_before[s, d], age_before[s, d] = state[s, d], age[s, d]
            added[s] = 0.0
        values[span_group[j]] += total + np.log(product) - _dot(at_risk, mu) * span_length[j]
    return values, d_mu, d_alpha, d_beta


@inline
def _advance(
    state: np.ndarray, age: np.ndarray, beta: np.ndarray, since: np.ndarray, s: int, jump: float
) -> None:
    """Bring source s up to the present, then add `jump`."""
    lag, since[s] = since[s], 0.0
    for d in range(state.shape[1]):
        kept = decay(beta[s, d] * lag)
        age[s, d] = (age[s, d] + lag * state[s, d]) * kept
        state[s, d] = state[s, d] * kept + jump
