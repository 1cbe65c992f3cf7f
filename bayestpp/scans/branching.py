"""Exact simulation of exponential Hawkes processes, as a race between unborn children.

Each event has a Poisson number of children, and each child is born after an exponential lag. Lags
have no memory, so it is enough to count the children still to come: the next event's rate is the
base rate plus one `beta` for each of them. No step needs an exponential or a logarithm.
"""

from typing import Any

import numpy as np

from bayestpp.scans.jit import inline, jit
from bayestpp.scans.plans import Plan, grown

_SMALL_LITTER = 10.0


@inline
def _pick(weights: np.ndarray, row: int, point: float) -> tuple[int, float]:
    """The entry of a row in which `point` falls when they are laid end to end, and how far in."""
    index, below, edge = 0, 0.0, 0.0
    for i in range(weights.shape[1] - 1):
        edge += weights[row, i]
        passed = edge <= point
        index, below = index + passed, edge if passed else below
    return index, point - below


@inline
def _litter(mean: float, childless: float, point: float) -> int:
    """The Poisson count at the uniform `point`, given `childless` = exp(-mean).

    The first few terms are added without branches, which the processor could not predict.
    """
    count, term, left = 0, childless, point - childless
    for k in range(1, 4):
        count += left > 0.0
        term *= mean * (1.0 / k)
        left -= term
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
    plan: Plan,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Continue K histories under each of S draws.

    Parameters
    ----------
    mu, alpha, beta
        (S, K, D), (S, D, D) and (S, D, D).
    mass
        Children still expected of each history, (S, K, D, J); they decay at `beta[:, :, :J]`.
    """
    S, K, D, J = mass.shape
    lengths, size = np.zeros((S, K), np.int64), 0
    waits, types = np.empty(1 << 15), np.empty(1 << 15, np.int64)
    pressure, alive = np.empty((D, J)), np.empty(D)  # unborn children times their beta
    for draw in range(S):
        children = alpha[draw].T.copy()
        litters = children.sum(1)
        family = (children, litters, np.exp(-litters), beta[draw], plan.terminating, plan.absorbing)
        for k in range(K):
            for d in range(D):
                alive[d] = plan.at_risk[k, d]
                for j in range(J):
                    pressure[d, j] = rng.poisson(mass[draw, k, d, j]) * beta[draw, d, j]
            now, first = 0.0, size
            while True:
                stop = min(len(waits), first + plan.most)
                state = (mu[draw, k], pressure, alive, now, plan.horizon[k])
                size, now = _race(family, state, waits, types, size, stop, rng)
                if size < stop or size == first + plan.most:
                    break
                if size > plan.room:
                    return lengths, waits, types
                waits, types = grown(waits), grown(types)
            lengths[draw, k] = size - first
    return lengths, waits[:size], types[:size]


@jit
def _race(
    family: tuple[Any, ...],
    state: tuple[Any, ...],
    waits: np.ndarray,
    types: np.ndarray,
    size: int,
    stop: int,
    rng: np.random.Generator,
) -> tuple[int, float]:
    """Write one path's events from index `size` on, until `stop` or the path's end."""
    children, litters, childless, beta, terminating, absorbing = family
    mu, pressure, alive, now, end = state
    D, J = pressure.shape
    rates = np.empty((1, D))
    while size < stop:
        total = 0.0
        for d in range(D):
            rate = mu[d]
            for j in range(J):
                rate += pressure[d, j]
            rates[0, d] = rate * alive[d]
            total += rate * alive[d]
        now += rng.standard_exponential() / total
        if not (now <= end and total > 0):
            break
        s, point = _pick(rates, 0, rng.random() * total)
        j = _pick(pressure, s, point - mu[s])[0]
        left = pressure[s, j] - (point >= mu[s]) * beta[s, j]
        pressure[s, j] = left if left > 0.5 * beta[s, j] else 0.0  # no residue from rounding
        waits[size], types[size] = now, s
        size += 1
        if absorbing[s]:
            alive[:] = 0.0
        if terminating:
            alive[s] = 0.0
        j = min(s, J - 1)
        if litters[s] > _SMALL_LITTER:
            for d in range(D):
                pressure[d, j] += rng.poisson(children[s, d]) * beta[d, j]
            continue
        count = _litter(litters[s], childless[s], rng.random())
        if D == 1:
            pressure[0, 0] += count * beta[0, 0]
            continue
        for _ in range(count):
            d = _pick(children, s, rng.random() * litters[s])[0]
            pressure[d, j] += beta[d, j]
    return size, now
