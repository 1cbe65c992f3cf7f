"""Long paths of a stable exponential Hawkes process, simulated a generation at a time.

No event waits on the one before, as it does in `branching`, so this is faster on long paths. It
cannot stop early, or let an event change which types are at risk.
"""

from itertools import pairwise

import numpy as np

from bayestpp.data.ranges import ranges
from bayestpp.scans.jit import jit
from bayestpp.scans.plans import Plan

_LONG_PATH = 50  # expected events, for each type, from which this pays
_GENERATIONS = 150  # enough for a branching ratio of about 0.95


@jit
def events_if_long(
    mu: np.ndarray, alpha: np.ndarray, mass: np.ndarray, horizon: np.ndarray, most: int
) -> float:
    """About how many events all the paths have; 0 if they are short, or may reach `most`."""
    (S, K, D), total = mu.shape, 0.0
    for draw in range(S):
        family, left = np.zeros(D), np.ones(D)  # each type's descendants: in all, and the latest
        for _ in range(_GENERATIONS):
            before, left = left, np.zeros(D)
            for d in range(D):
                family[d] += before[d]
                for s in range(D):
                    left[s] += before[d] * alpha[draw, d, s]
            if left.sum() < 1e-3:
                break
        for k in range(K):
            size = 0.0
            for d in range(D):
                size += family[d] * (mu[draw, k, d] * horizon[k] + mass[draw, k, d].sum())
            if not (size < most and left.sum() < 1e-3):
                return 0.0
            total += size
        if total < _LONG_PATH * (draw + 1) * K * D:
            return 0.0
    return total


def simulate_clusters(
    mu: np.ndarray,
    alpha: np.ndarray,
    beta: np.ndarray,
    mass: np.ndarray,
    plan: Plan,
    expected: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `branching.simulate_exponential`, for about `expected` events in all."""
    bits = (1 << (mu.shape[2] - 1).bit_length()) - 1
    keys, offsets = _generations(
        mu, alpha, beta, mass, plan.horizon, bits, int(1.2 * expected), rng
    )
    for first, last in pairwise(offsets.tolist()):
        keys[first:last].sort()
    lengths = offsets[1:] - offsets[:-1]
    if len(keys) > plan.most and lengths.max() > plan.most:
        keys = keys[ranges(offsets[:-1], lengths := lengths.clip(max=plan.most))]
    return lengths.reshape(mu.shape[:2]), keys, keys.view(np.int64) & bits


@jit
def _generations(
    mu: np.ndarray,
    alpha: np.ndarray,
    beta: np.ndarray,
    mass: np.ndarray,
    horizon: np.ndarray,
    bits: int,
    room: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Each path's unsorted times, end to end, and where they start.

    A time holds its type in its last few `bits`, so that one sort orders both. That moves it by
    less than 1e-12 of itself. Each generation is grouped by type.
    """
    S, K, D, J = mass.shape
    times, size, offsets = np.empty(room), 0, np.zeros(S * K + 1, np.int64)
    parents, born = np.zeros(D + 1, np.int64), np.zeros(D + 1, np.int64)  # the groups' edges
    for path in range(S * K):
        draw, k = divmod(path, K)
        first, end = True, horizon[k]
        while first or parents[D] > parents[0]:
            born[0] = size
            for d in range(D):
                for s in range(-1 if first else 0, J if first else D):  # -1: immigrants
                    oldest, few = parents[s], 0 if first else parents[s + 1] - parents[s]
                    if first:
                        count = rng.poisson(mu[draw, k, d] * end if s < 0 else mass[draw, k, d, s])
                    else:
                        count = rng.poisson(alpha[draw, d, s] * few)
                    if size + count > len(times):
                        times = np.concatenate((times, np.empty(len(times) + count)))
                    lag = 1.0 / beta[draw, d, s]
                    for _ in range(count):
                        if s < 0:
                            time = rng.random() * end
                        else:
                            time = 0.0 if first else times[oldest + int(rng.random() * few)]
                            time += rng.standard_exponential() * lag
                        key = np.int64((np.float64(time).view(np.int64) & ~bits) | d)
                        times[size] = key.view(np.float64)
                        size += int(times[size] <= end)
                born[d + 1] = size
            parents[:], first = born, False
        offsets[path + 1] = size
    return times[:size], offsets
