"""One long path of a stable exponential Hawkes process, simulated a generation at a time.

No event waits on the one before, as it does in `branching`, so this is faster on long paths. It
cannot stop early, or let an event change which types are at risk.
"""

import numpy as np

from bayestpp.scans.jit import jit

LONG_PATH = 2_000
"""Expected events, for each type, from which this pays."""
_GENERATIONS = 150  # enough for a branching ratio of about 0.95


@jit
def expected_events(mu: np.ndarray, alpha: np.ndarray, mass: np.ndarray, horizon: float) -> float:
    """About the mean length of a path; inf unless the generations soon die out."""
    D, total = len(mu), 0.0
    first, left = mu * horizon + mass.sum(1), np.ones(D)  # each type's descendants, by generation
    for _ in range(_GENERATIONS):
        before, left = left, np.zeros(D)
        for d in range(D):
            total += first[d] * before[d]
            for s in range(D):
                left[s] += before[d] * alpha[d, s]
        if left.sum() < 1e-3:
            return total
    return np.inf


def simulate_clusters(
    mu: np.ndarray,
    alpha: np.ndarray,
    beta: np.ndarray,
    mass: np.ndarray,
    horizon: float,
    room: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The waits and types of one path; the arguments are (D,), (D, D), (D, D) and (D, J).

    `room` is how many events to allow for at first.
    """
    bits = (1 << (len(mu) - 1).bit_length()) - 1
    keys = _generations(mu, alpha, beta, mass, horizon, bits, room, rng)
    keys.sort()
    return keys, keys.view(np.int64) & bits


@jit
def _generations(
    mu: np.ndarray,
    alpha: np.ndarray,
    beta: np.ndarray,
    mass: np.ndarray,
    horizon: float,
    bits: int,
    room: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Unsorted times, each with its type in its last few `bits`, so that one sort orders both.

    That moves a time by less than 1e-12 of itself. Each generation is grouped by type.
    """
    D, J = mass.shape
    times, size = np.empty(room), 0
    parents, born = np.zeros(D + 1, np.int64), np.zeros(D + 1, np.int64)  # the groups' edges
    first = True
    while first or parents[D] > parents[0]:
        born[0] = size
        for d in range(D):
            for s in range(-1 if first else 0, J if first else D):  # -1: immigrants
                few = parents[s + 1] - parents[s] if not first else 0
                mean = mu[d] * horizon if s < 0 else mass[d, s] if first else alpha[d, s] * few
                count = rng.poisson(mean)
                if size + count > len(times):
                    times = np.concatenate((times, np.empty(len(times) + count)))
                lag, oldest = 1.0 / beta[d, s], parents[s]
                for _ in range(count):
                    if s < 0:
                        time = rng.random() * horizon
                    else:
                        time = 0.0 if first else times[oldest + int(rng.random() * few)]
                        time += rng.standard_exponential() * lag
                    time = np.int64((np.float64(time).view(np.int64) & ~bits) | d).view(np.float64)
                    times[size] = time
                    size += int(time <= horizon)
            born[d + 1] = size
        parents[:], first = born, False
    return times[:size]
