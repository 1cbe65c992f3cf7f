"""What the compiled simulators share.

Each takes its parameters for S draws and K histories, then a `Plan` and a generator. It returns the
paths' lengths (S, K), then the waits and types of all paths in turn.
"""

from typing import NamedTuple

import numpy as np

from bayestpp.scans.jit import inline, jit


class Plan(NamedTuple):
    """When to stop each of K continuations.

    Attributes
    ----------
    horizon
        The longest wait, which may be inf, (K,).
    most
        The most events in one path.
    at_risk
        The types that can fire at the start, (K, D).
    terminating, absorbing
        Whether a type stops once it has fired, and which types (D,) stop all.
    room
        A simulator gives up once it holds more events than this.
    """

    horizon: np.ndarray
    most: int
    at_risk: np.ndarray
    terminating: bool
    absorbing: np.ndarray
    room: int


@jit
def grown(array: np.ndarray) -> np.ndarray:
    """A longer array that starts as this one."""
    larger = np.empty(4 * len(array), array.dtype)  # pages cost nothing until they are written
    for i in range(len(array)):
        larger[i] = array[i]
    return larger


@inline
def choose(weights: np.ndarray, u: float) -> int:
    """The index at which the running sum passes `u`; never one of weight 0."""
    chosen = 0
    for k in range(len(weights)):
        if weights[k] > 0:
            chosen, u = k, u - weights[k]
            if u < 0:
                break
    return chosen
