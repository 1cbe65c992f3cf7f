"""Stretches of sequences, each between two cuts."""

from typing import NamedTuple

import numpy as np

from bayestpp.data.ranges import ranges
from bayestpp.data.windows import Cuts, Groups, Windows


class Segments(NamedTuple):
    """The parts of the windows that lie in one sequence and one group."""

    low: Cuts
    high: Cuts
    group: np.ndarray


def segments(windows: Windows, groups: Groups) -> Segments:
    """Cut the windows wherever the sequence or the group changes."""
    intervals = windows.intervals
    opens = np.append(True, groups.index[1:] != groups.index[:-1])
    opens[intervals.offsets[:-1]] = True
    first = np.flatnonzero(opens)
    last, low = np.append(first[1:], len(intervals)) - 1, intervals.cuts[first]
    high = Cuts(low.sequence, intervals.stop[last], intervals.end[last])
    return Segments(low, high, groups.index[first])


def split(
    windows: Windows, low: Cuts, high: Cuts, at: np.ndarray
) -> tuple[np.ndarray, Cuts, np.ndarray]:
    """Split each stretch just after the tied groups that end before the packed indices `at`.

    Returns each piece's stretch, its start and its length.
    """
    first, last = (np.searchsorted(at, cuts.upto, "right") for cuts in (low, high))
    inner = ranges(first, last - first)
    offsets = np.append(0, np.cumsum(last - first + 1))
    owner = np.repeat(np.arange(len(low)), np.diff(offsets))
    later = np.ones(len(owner), dtype=bool)
    later[offsets[:-1]] = False
    upto, begin = low.upto[owner], low.time[owner]
    upto[later], begin[later] = at[inner], windows.times[at[inner] - 1]
    end = np.roll(begin, -1)
    end[offsets[1:] - 1] = high.time
    return owner, Cuts(low.sequence[owner], upto, begin), np.maximum(end - begin, 0.0)


def past_ties(windows: Windows, chosen: np.ndarray) -> np.ndarray:
    """The packed index just past each tied group that holds a `chosen` (N,) event."""
    closes = np.append(windows.times[1:] != windows.times[:-1], True)[: len(windows.times)]
    closes[windows.offsets[1:][np.diff(windows.offsets) > 0] - 1] = True
    ends = np.flatnonzero(closes)
    return ends[np.diff(np.cumsum(chosen)[ends], prepend=0) > 0] + 1
