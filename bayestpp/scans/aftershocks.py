"""Exact simulation of the ETAS model, as a branching process with magnitudes."""

import heapq

import numpy as np

from bayestpp.scans.arithmetic import decay
from bayestpp.scans.jit import inline, jit
from bayestpp.scans.plans import Plan, grown

_OUTSIDE = -1.0  # in place of a productivity: the background, and the history's own aftershocks


@inline
def _next_lag(lag: float, gain: float, c: float, p: float, level: float) -> float:
    """Where the integral of gain (1 + x / c)^-p from `lag` reaches `level`; inf if never."""
    q = 1.0 - p
    x = level / (gain * c * (1.0 + lag / c) ** q)
    if not (x < np.inf and q * x > -1.0):
        return np.inf
    return lag + (lag + c) * np.expm1(x if q == 0.0 else np.log1p(q * x) / q)


@jit
def _next_outside(
    now: float,
    end: float,
    rates: np.ndarray,
    mass: np.ndarray,
    scalars: tuple[float, ...],
    rng: np.random.Generator,
) -> float:
    """The next event that descends from no new one. Its rate only falls, so thinning is simple."""
    mu, c, p, far, total, age = scalars
    bound, terms = 0.0, np.empty(len(rates))
    while now <= end and now < np.inf:
        if now > far or total == 0.0:
            rate = mu + total * (1.0 + (age + now) / c) ** -p
        else:
            for m in range(len(rates)):
                terms[m] = mass[m] * decay(rates[m] * now)
            rate = mu + max(terms.sum(), 0.0)
        if bound > 0.0 and rng.random() * bound < rate:
            return now
        bound = rate
        now += rng.standard_exponential() / bound
    return np.inf


@jit
def simulate_etas(
    parameters: np.ndarray,
    shares: np.ndarray,
    rates: np.ndarray,
    mass: np.ndarray,
    total: np.ndarray,
    age: np.ndarray,
    far: float,
    magnitudes: tuple[float, float, float, float],
    plan: Plan,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Continue K histories under each of S draws. Magnitudes are returned too.

    Each event's aftershocks are drawn one at a time, as they fall due: with p <= 1 there is no end
    to them.

    Parameters
    ----------
    parameters
        mu, gain, c, p, alpha and beta, (S, 6). A magnitude M adds gain exp(alpha (M - reference))
        to the rate, and beta is the magnitudes' rate of decay.
    shares
        Each type's share of the rate, or 0 if it is not at risk, (S, K, D).
    rates, mass, total, age, far
        The histories as in `power_cuts.Excitation`, without `gain`: (M,), (S, K, M), (S, K) twice.
    magnitudes
        The lowest, the step, the width of their range, and the reference.
    """
    (S, K, D), (lowest, step, width, reference) = shares.shape, magnitudes
    lengths, size = np.zeros((S, K), np.int64), 0
    waits, types, sizes = np.empty(1024), np.empty(1024, np.int64), np.empty(1024)
    for s in range(S):
        mu, gain, c, p, alpha, beta = parameters[s]
        inside = np.expm1(-beta * width)
        for k in range(K):
            share, end, past = shares[s, k].copy(), plan.horizon[k], gain * mass[s, k]
            scalars = (mu, c, p, far, gain * total[s, k], age[s, k])
            # A heap of each source's next aftershock: its time, lag, source's time and gain.
            pending = [(_next_outside(0.0, end, rates, past, scalars, rng), 0.0, 0.0, _OUTSIDE)]
            count, living = 0, share.max() > 0.0
            while count < plan.most and living and pending[0][0] < np.inf:
                now, lag, born, strength = heapq.heappop(pending)
                if strength == _OUTSIDE:
                    due = _next_outside(now, end, rates, past, scalars, rng)
                    heapq.heappush(pending, (due, 0.0, 0.0, _OUTSIDE))
                else:
                    lag = _next_lag(lag, strength, c, p, rng.standard_exponential())
                    if born + lag <= end:
                        heapq.heappush(pending, (born + lag, lag, born, strength))
                d, left = 0, rng.random()
                while d < D and left >= share[d]:
                    d, left = d + 1, left - share[d]
                if d == D:  # a type that is no longer at risk
                    continue
                excess = -np.log1p(rng.random() * inside) / beta
                magnitude = lowest + (step * np.floor(excess / step) if step else excess)
                if size == len(waits):
                    if size > plan.room:
                        return lengths, waits, types, sizes
                    waits, types, sizes = grown(waits), grown(types), grown(sizes)
                waits[size], types[size], sizes[size] = now, d, magnitude
                size, count = size + 1, count + 1
                if plan.terminating:
                    share[d] = 0.0
                    living = share.max() > 0.0
                living = living and not plan.absorbing[d]
                strength = gain * np.exp(alpha * (magnitude - reference))
                lag = _next_lag(0.0, strength, c, p, rng.standard_exponential())
                if now + lag <= end:
                    heapq.heappush(pending, (now + lag, lag, now, strength))
            lengths[s, k] = count
    return lengths, waits[:size], types[:size], sizes[:size]
