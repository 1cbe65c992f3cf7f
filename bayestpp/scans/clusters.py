"""One long path of a stable exponential Hawkes process, simulated a generation at a time.

No event waits on the one before, as it does in `branching`, so this is faster on long paths. It
cannot stop early, or let an event change which types are at risk.
"""

import numpy as np

from bayestpp.scans.jit import jit

LONG_PATH = 2_000
"""Expected events, for each type, from which this pays."""


def expected_events(mu: np.ndarray, alpha: np.ndarray, horizon: float) -> float:
    """The mean length of a stationary path; inf unless the process is clearly stable."""
    if not abs(np.linalg.eigvals(alpha)).max() < 0.95:
        return np.inf
    return float(np.linalg.solve(np.eye(len(mu)) - alpha, mu).sum() * horizon)


def simulate_clusters(
    mu: np.ndarray,
    alpha: np.ndarray,
    beta: np.ndarray,
    mass: np.ndarray,
    horizon: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The waits and types of one path; the arguments are (D,), (D, D), (D, D) and (D, J)."""
    bits = np.int64((1 << (len(mu) - 1).bit_length()) - 1)
    room = int(1.2 * expected_events(mu, alpha, horizon) + 2 * mass.sum())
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
