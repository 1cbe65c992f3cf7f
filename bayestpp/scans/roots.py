"""Newton's method for many waits at once."""

import numpy as np

from bayestpp.scans.arithmetic import decay, rise
from bayestpp.scans.jit import jit

LONGEST = 700.0
"""The log wait that counts as never."""


@jit
def bracketed_step(
    excess: np.ndarray, newton: np.ndarray, tolerance: float, state: np.ndarray
) -> bool:
    """Move each search on, given its log `excess` and Newton's step. False once all have ended.

    The rows of `state` are the log wait, its bracket's two ends, and the size of the last step,
    which is 0 for a search that has ended.
    """
    x, low, high, previous = state[0], state[1], state[2], state[3]
    going = False
    for n in range(len(x)):
        if previous[n] == 0:
            continue
        early = excess[n] < 0
        low[n], high[n] = (x[n], high[n]) if early else (low[n], x[n])
        step = min(max(newton[n], -8.0), 8.0) if abs(newton[n]) < np.inf else 16.0 * early - 8.0
        last = abs(newton[n]) < 0.01 * np.sqrt(tolerance) and abs(excess[n]) < 1e-3  # it squares
        poor = not low[n] <= x[n] + step <= high[n] or abs(step) > 0.5 * previous[n]
        if poor and not last and high[n] - low[n] < np.inf:
            step = (low[n] + high[n]) / 2 - x[n]
        x[n] += step
        ended = last or not (abs(step) > tolerance and abs(x[n]) < LONGEST)
        previous[n], going = 0.0 if ended else abs(step), going or not ended
    return going


@jit
def decay_waits(
    mu: np.ndarray, mass: np.ndarray, beta: np.ndarray, level: np.ndarray
) -> np.ndarray:
    """The w at which mu w + the sum over j of mass[j] (1 - exp(-beta[j] w)) reaches `level`.

    The shapes are (S, K), (S, K, J), (S, J) and (S, K, Q), and `mu` is positive. That function is
    concave, so Newton's steps rise to the root from any bound below it.
    """
    (S, K, Q), J = level.shape, beta.shape[1]
    waits = np.empty((S, K, Q))
    for s in range(S):
        for k in range(K):
            first, most = mu[s, k], 0.0
            for j in range(J):
                first, most = first + mass[s, k, j] * beta[s, j], most + mass[s, k, j]
            for q in range(Q):
                w = max(level[s, k, q] / first, (level[s, k, q] - most) / mu[s, k])
                for _ in range(2_000 if 0 < w < np.inf else 0):
                    left, rate = level[s, k, q] - mu[s, k] * w, mu[s, k]
                    for j in range(J):
                        left -= mass[s, k, j] * rise(beta[s, j] * w)
                        rate += mass[s, k, j] * beta[s, j] * decay(beta[s, j] * w)
                    w += left / rate
                    if not left / rate > 1e-8 * w:  # the error left is about the step's square
                        break
                waits[s, k, q] = w
    return waits
