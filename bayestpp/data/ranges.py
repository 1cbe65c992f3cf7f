"""Indices into arrays that are packed end to end."""

import numpy as np


def ranges(first: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """`lengths[k]` consecutive integers from each `first[k]`, end to end.

    Examples
    --------
    >>> ranges(np.array([5, 0, 2]), np.array([2, 0, 3]))
    array([5, 6, 2, 3, 4])
    """
    return np.arange(lengths.sum()) + np.repeat(first + lengths - lengths.cumsum(), lengths)
