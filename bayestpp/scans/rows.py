"""Events laid out so that a likelihood scan needs no notion of ties, windows or roles."""

from typing import NamedTuple

import numpy as np

from bayestpp.data.windows import Groups, Windows
from bayestpp.scans.jit import jit

NONE = -1


class Spans(NamedTuple):
    """J runs of rows, each with one set of types at risk and one group.

    Span j holds the rows before `end[j]` and lasts `length[j]`, with the types in
    `risk_sets[risk[j]]` at risk. Its terms belong to `group[j]`. The history is emptied before a
    span that is `fresh`. Spans of mere history have nothing at risk.
    """

    end: np.ndarray
    length: np.ndarray
    risk: np.ndarray
    group: np.ndarray
    fresh: np.ndarray
    risk_sets: np.ndarray


class Rows(NamedTuple):
    """A program for a scan.

    A row moves the clock on by `gap`, scores an event of type `target`, then adds one of type
    `source` to the history; either may be `NONE`. A tied group is first scored whole and then
    added whole. `event` is the row's packed event index.
    """

    gap: np.ndarray
    target: np.ndarray
    source: np.ndarray
    event: np.ndarray
    spans: Spans


def rows_of(windows: Windows, groups: Groups) -> Rows:
    """The rows that score `windows` by `groups`; built once."""
    return windows.cached(("rows", groups), lambda: _build(windows, groups))


def runs_of(windows: Windows, groups: Groups) -> tuple[np.ndarray, np.ndarray]:
    """The first and last interval of each run that has one sequence, group and risk set."""
    risk, offsets = windows.risk_sets[1], windows.intervals.offsets
    opens = np.append(True, (risk[1:] != risk[:-1]) | (groups.index[1:] != groups.index[:-1]))
    opens[offsets[:-1]] = True
    first = np.flatnonzero(opens)
    return first, np.append(first[1:], offsets[-1]) - 1


def _build(windows: Windows, groups: Groups) -> Rows:
    intervals, (sets, risk) = windows.intervals, windows.risk_sets
    first, last = runs_of(windows, groups)

    # A sequence with events before its window gets one more span, in front, for them.
    warm = np.flatnonzero(windows.first > windows.offsets[:-1])
    ahead = np.searchsorted(first, intervals.offsets[warm])
    stop = np.insert(intervals.stop[last], ahead, windows.first[warm])
    end = np.insert(intervals.end[last], ahead, windows.start[warm])
    begin = np.insert(intervals.cuts.time[first], ahead, windows.times[windows.offsets[warm]])
    sequence = np.insert(intervals.cuts.sequence[first], ahead, warm)
    gap, target, source, event, span_end = _lay_out(
        windows.times, windows.types, windows.scored, begin, end, stop
    )
    spans = Spans(
        span_end,
        length=end - begin,
        risk=np.insert(risk[first], ahead, len(sets)),
        group=np.insert(groups.index[first], ahead, groups.index[first[ahead]]),
        fresh=np.diff(sequence, prepend=-1) > 0,
        risk_sets=np.vstack([sets, np.zeros(windows.D)]),
    )
    return Rows(gap, target, source, event, spans)


@jit
def _lay_out(
    times: np.ndarray,
    types: np.ndarray,
    scored: np.ndarray,
    begin: np.ndarray,
    end: np.ndarray,
    stop: np.ndarray,
) -> tuple[np.ndarray, ...]:
    size = len(times) + len(end)
    for n in range(1, len(times)):
        size += times[n] == times[n - 1]
    gap, event = np.zeros(size), np.zeros(size, np.int64)
    target, source = np.full(size, NONE, np.int32), np.full(size, NONE, np.int32)
    span_end = np.empty(len(end), np.int64)
    row = n = 0
    for j in range(len(end)):
        now = begin[j]
        while n < stop[j]:
            past = n + 1
            while past < stop[j] and times[past] == times[n]:
                past += 1
            gap[row], now = times[n] - now, times[n]
            for k in range(n, past):
                target[row], event[row] = types[k] if scored[k] else NONE, k
                row += 1
            row -= 1  # the group's last event is scored and added in one row
            for k in range(past - 1, n - 1, -1):
                source[row], event[row] = types[k], k
                row += 1
            n = past
        if end[j] > now:
            gap[row] = end[j] - now
            row += 1
        span_end[j] = row
    return gap[:row], target[:row], source[:row], event[:row], span_end
