"""Exact simulation of exponential Hawkes processes, as immigrants and their offspring."""

import heapq

import numpy as np

from bayestpp.scans.jit import inline, jit


@inline
def _choose(cumulative: np.ndarray, rng: np.random.Generator) -> int:
    """An index, with probability in proportion to the steps of `cumulative`."""
    index, last = 0, len(cumulative) - 1
    if last > 0:
        point = rng.random() * cumulative[last]
        for i in range(last):
            index += cumulative[i] <= point
    return index


@inline
def _litter(mean: float, childless: float, rng: np.random.Generator) -> int:
    """A Poisson count, by inversion from `childless` = exp(-mean) when the mean is small."""
    if mean > 10.0:
        return rng.poisson(mean)
    count, term, left = 0, childless, rng.random() - childless
    while left > 0.0 and term > 0.0:
        count += 1
        term *= mean / count
        left -= term
    return count


@jit
def simulate_exponential(
    mu: np.ndarray,
    alpha: np.ndarray,
    beta: np.ndarray,
    mass: np.ndarray,
    at_risk: np.ndarray,
    horizon: np.ndarray,
    most: int,
    terminating: bool,
    absorbing: np.ndarray,
    room: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Continue K histories under each of S draws, for at most `most` events a path.

    Parameters
    ----------
    mu, alpha, beta
        (S, K, D), (S, D, D) and (S, D, D).
    mass
        Children still expected of each history, (S, K, D, J); they decay at `beta[:, :, :J]`.
    at_risk, horizon
        (K, D) and (K,).
    room
        Give up once more events than this are held.

    Returns
    -------
    lengths, waits, types
        (S, K), then the events of all paths in turn.
    """
    S, K, D, J = mass.shape
    lengths, size = np.zeros((S, K), np.int64), 0
    waits, types = np.empty(1024), np.empty(1024, np.int64)
    litter, childless = np.empty((D, D)), np.empty(D)  # [source, cumulative over targets]
    immigration, alive = np.empty(D), np.empty(D, np.bool_)
    for draw in range(S):
        for s in range(D):
            litter[s] = np.cumsum(alpha[draw, :, s])
            childless[s] = np.exp(-litter[s, -1])
        for k in range(K):
            end, total, living = horizon[k], 0.0, 0
            pending = [(np.inf, 0)]  # a heap of children yet to be born
            for d in range(D):
                alive[d] = at_risk[k, d]
                living += alive[d]
                immigration[d] = total = total + mu[draw, k, d] * alive[d]
                for j in range(J if alive[d] else 0):
                    for _ in range(rng.poisson(mass[draw, k, d, j])):
                        heapq.heappush(pending, (rng.standard_exponential() / beta[draw, d, j], d))
            immigrant, count = rng.standard_exponential() / total, 0
            while count < most and living > 0:
                now, s = pending[0]
                if immigrant < now:
                    now, s = immigrant, _choose(immigration, rng)
                    immigrant += rng.standard_exponential() / total
                elif now < np.inf:
                    heapq.heappop(pending)
                if not (now <= end and now < np.inf):
                    break
                if not alive[s]:
                    continue
                if size == len(waits):
                    if size > room:
                        return lengths, waits, types
                    waits, types = np.concatenate((waits, waits)), np.concatenate((types, types))
                waits[size], types[size] = now, s
                size, count = size + 1, count + 1
                if absorbing[s]:
                    break
                if terminating:
                    alive[s], living, total = False, living - 1, 0.0
                    for d in range(D):
                        immigration[d] = total = total + mu[draw, k, d] * alive[d]
                    immigrant = now + rng.standard_exponential() / total
                for _ in range(_litter(litter[s, D - 1], childless[s], rng)):
                    d = _choose(litter[s], rng)
                    birth = now + rng.standard_exponential() / beta[draw, d, s]
                    if alive[d] and birth <= end:
                        heapq.heappush(pending, (birth, d))
                if len(pending) > 2 * most + 64 and not terminating:  # the rest cannot be reached
                    pending.sort()
                    del pending[most:-1]
                    end = min(end, pending[-2][0])
            lengths[draw, k] = count
    return lengths, waits[:size], types[:size]
