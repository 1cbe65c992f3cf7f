"""Chains of record values, looking back from each event."""

import numpy as np

from bayestpp.scans.jit import jit


@jit
def previous_larger(values: np.ndarray) -> np.ndarray:
    """The index of the latest earlier value that is strictly larger than each, or -1."""
    previous = np.empty(len(values), np.int64)
    for n in range(len(values)):
        j = n - 1
        while j >= 0 and values[j] <= values[n]:
            j = previous[j]
        previous[n] = j
    return previous
