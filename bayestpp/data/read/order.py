"""One order for the rows of a table, whatever order they came in."""

import numpy as np


def sort_rows(
    sequence: np.ndarray, times: np.ndarray, *others: np.ndarray | None
) -> list[np.ndarray | None]:
    """`times` and `others`, (N,), sorted by sequence, then time, then each of `others` in turn."""
    columns = [times, *others]
    if len(times) > 1:
        order = _order(sequence, [column for column in columns if column is not None])
        if order is not None:
            columns = [None if column is None else column.take(order) for column in columns]
    for column in columns:
        if column is not None and column.base is None:
            column.flags.writeable = False  # so that a data set takes it without a copy
    return columns


def _order(sequence: np.ndarray, keys: list[np.ndarray]) -> np.ndarray | None:
    """None if the rows are in order already.

    Sorting integers is ten times faster than `np.lexsort`. So sequence, rounded time and row are
    packed into one, and only the rows that then look tied go through `np.lexsort`.
    """
    times, boundary = keys[0], sequence[1:] > sequence[:-1]
    within = sequence[1:] == sequence[:-1]
    if (boundary | within & (times[1:] > times[:-1])).all():
        return None
    row_bits = len(times).bit_length()
    time_bits = min(52, 63 - row_bits - int(sequence.max()).bit_length())
    fractions = times - times.min()
    fractions /= fractions.max() or 1.0
    fractions *= 2**time_bits - 1
    packed = fractions.astype(np.int64)
    packed |= sequence << time_bits
    packed <<= row_bits
    packed |= np.arange(len(times))
    packed.sort()
    order = packed & (2**row_bits - 1)
    packed >>= row_bits
    tied = packed[1:] == packed[:-1]
    members = np.flatnonzero(np.append(False, tied) | np.append(tied, False))
    rows = order[members]
    order[members] = rows[np.lexsort([*(key[rows] for key in reversed(keys)), packed[members]])]
    return order
