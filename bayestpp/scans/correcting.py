"""The self-correcting process: a log rate that climbs with time and drops at each event."""

import math

import numpy as np

from bayestpp.scans.jit import inline, jit
from bayestpp.scans.plans import Plan, grown


@inline
def _integrals(start: float, slope: float, length: float) -> tuple[float, float]:
    """The integrals over `length` of exp(start + slope u), and of u times it."""
    y = slope * length
    if abs(y) < 1e-3:
        area = np.exp(start) * length
        mass, moment = 1 + y * (1 / 2 + y * (1 / 6 + y / 24)), 1 / 2 + y * (1 / 3 + y / 8)
        return area * mass, area * length * moment
    top, fall = np.exp(start + max(y, 0.0)), -math.expm1(-abs(y))
    area = top * fall / abs(slope)
    inward = 1 / abs(slope) - length * (1 - fall) / fall  # the mean distance from the higher end
    return area, area * (length - inward if y > 0 else inward)


@jit
def correcting_scan(
    types: np.ndarray,
    scored: np.ndarray,
    offsets: np.ndarray,
    row: np.ndarray,
    interval_offsets: np.ndarray,
    upto: np.ndarray,
    age: np.ndarray,
    length: np.ndarray,
    group: np.ndarray,
    risk: np.ndarray,
    risk_sets: np.ndarray,
    weights: np.ndarray,
    level: np.ndarray,
    growth: np.ndarray,
    alpha: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """The log-likelihood of each group, and the gradient of its weighted sum.

    `level` (R, D) is the log rate at the start, for each sequence's `row`. Each sequence is walked
    backwards, so that an event meets the sum of the slopes of all that it lowers.
    """
    D, values = len(growth), np.zeros(len(weights))
    in_level, in_growth, in_alpha = np.zeros_like(level), np.zeros(D), np.zeros((D, D))
    drop, later = np.empty(D), np.empty(D)
    for b in range(len(row)):
        drop[:], later[:], n = 0.0, 0.0, offsets[b + 1]
        for k in range(offsets[b], n):
            for d in range(D):
                drop[d] += alpha[d, types[k]]
        for i in range(interval_offsets[b + 1] - 1, interval_offsets[b] - 2, -1):
            history, stop = i < interval_offsets[b], n
            n = offsets[b] if history else upto[i]
            for k in range(n, stop):
                for d in range(D):
                    drop[d] -= alpha[d, types[k]]
                    in_alpha[d, types[k]] -= later[d]
            if history:
                break
            weight, end = weights[group[i]], age[i] + length[i]
            for k in range(n, stop):
                if scored[k]:
                    d = types[k]
                    values[group[i]] += level[row[b], d] + growth[d] * end - drop[d]
                    later[d], in_growth[d] = later[d] + weight, in_growth[d] + weight * end
            for d in range(D):
                if risk_sets[risk[i], d] and length[i] > 0:
                    start = level[row[b], d] + growth[d] * age[i] - drop[d]
                    area, moment = _integrals(start, growth[d], length[i])
                    values[group[i]] -= area
                    later[d] -= weight * area
                    in_growth[d] -= weight * (age[i] * area + moment)
        for d in range(D):
            in_level[row[b], d] += later[d]
    return values, in_level, in_growth, in_alpha


@inline
def _wait(log_rate: float, slope: float, level: float) -> float:
    """When the integral of exp(log_rate + slope u) reaches `level`."""
    if slope == 0:
        return level * np.exp(-log_rate)
    y = np.log(abs(slope) * level) - log_rate
    if slope > 0:
        return (y if y > 40 else math.log1p(np.exp(y))) / slope
    return math.log1p(-np.exp(y)) / slope if y < 0 else np.inf


@jit
def simulate_correcting(
    log_rate: np.ndarray,
    growth: np.ndarray,
    alpha: np.ndarray,
    plan: Plan,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Continue K histories under S draws from `log_rate` (S, K, D)."""
    S, K, D = log_rate.shape
    lengths, size = np.zeros((S, K), np.int64), 0
    waits, types = np.empty(1024), np.empty(1024, np.int64)
    for s in range(S):
        for k in range(K):
            x, now = log_rate[s, k].copy(), 0.0
            while lengths[s, k] < plan.most and size <= plan.room:
                gap, kind = np.inf, 0
                for d in range(D):
                    wait = _wait(x[d], growth[s, d], rng.standard_exponential())
                    if wait < gap:
                        gap, kind = wait, d
                now += gap
                if now > plan.horizon[k] or now == np.inf:
                    break
                if size == len(waits):
                    waits, types = grown(waits), grown(types)
                waits[size], types[size] = now, kind
                size, lengths[s, k] = size + 1, lengths[s, k] + 1
                if plan.absorbing[kind]:
                    break
                for d in range(D):
                    x[d] += growth[s, d] * gap - alpha[s, d, kind]
                if plan.terminating:
                    x[kind] = -np.inf
    return lengths, waits[:size], types[:size]
