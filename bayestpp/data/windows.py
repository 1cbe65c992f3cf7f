"""Which events are scored, over which windows, and with which types at risk.

Ties, origins, `T_start`, context, absorbing types and terminating mode are worked out here,
once, so that a family only has to state its mathematics.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from bayestpp.data.events import EventDataset
from bayestpp.data.schema import Schema
from bayestpp.errors import DataError

T = TypeVar("T")
NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Cuts:
    """K histories, ordered by sequence and then by time.

    Cut k stands at `time[k]` in `sequence[k]`, and has seen that sequence's events with a packed
    index below `upto[k]`. It never splits a tied group.
    """

    sequence: np.ndarray
    upto: np.ndarray
    time: np.ndarray

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, index: Any) -> "Cuts":
        return Cuts(self.sequence[index], self.upto[index], self.time[index])


@dataclass(frozen=True)
class Intervals:
    """The I event-free stretches of the windows.

    Interval i runs from `cuts[i]` to `end[i]`, where the events `cuts.upto[i]:stop[i]` occur, all
    tied. Each sequence's last interval is its final silence, which ends in no event and may be
    empty. Sequence b holds intervals `offsets[b]:offsets[b + 1]`.
    """

    cuts: Cuts
    end: np.ndarray
    stop: np.ndarray
    offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.end)

    @cached_property
    def length(self) -> np.ndarray:
        return self.end - self.cuts.time

    def of(self, events: np.ndarray) -> np.ndarray:
        """The interval that each of these events, by packed index, ends."""
        return np.searchsorted(self.stop, events, side="right")


@dataclass(frozen=True, eq=False)
class Groups:
    """Runs of intervals whose log-likelihood is wanted as one number each.

    `index` (I,) does not decrease, and runs from 0 to `count - 1`.
    """

    index: np.ndarray
    count: int


class Windows:
    """A data set as one model sees it. Get it from `model.windows(data)`, which caches it.

    Attributes
    ----------
    data : EventDataset
        In the model's type indices and unit; `times`, `types` and `offsets` are its arrays.
    start, end : ndarray
        Each sequence's window, (B,).
    first : ndarray
        The packed index of each window's first event, (B,); earlier ones are history.
    scored : ndarray
        Boolean, (N,).
    predictable : ndarray
        Boolean, (D,).
    shift : ndarray
        Add it to a sequence's times to put them on the training data's axis, (B,).
    """

    def __init__(
        self, data: EventDataset, schema: Schema, opening: tuple[np.ndarray, ...] | None = None
    ) -> None:
        self.schema, self.D = schema, schema.D
        self.data = matched = schema.match(data)
        self.times, self.types, self.offsets = matched.times, matched.types, matched.offsets
        self.shift = schema.shift(matched)
        self.predictable = ~schema.roles.mask("context", self.D)
        self.absorbing = schema.roles.mask("absorbing", self.D)
        self.end = matched.T_obs
        self._source = data
        self._cache: dict[Hashable, Any] = {}
        self.start, self.first = opening or self._open()
        self.scored = np.arange(len(self.times)) >= self.first[matched.sequence_index]
        self.scored &= self.predictable[self.types]
        self._stops = self._find_stops()

    def __len__(self) -> int:
        return len(self.end)

    def take(self, sequences: Any) -> "Windows":
        """The windows of some sequences, by slice or index array."""
        return Windows(self._source[sequences], self.schema)

    def cached(self, key: Hashable, build: Callable[[], T]) -> T:
        """Keep what a family derives from the data alone, such as features, under `key`."""
        if key not in self._cache:
            self._cache[key] = build()
        return self._cache[key]

    @cached_property
    def origin(self) -> np.ndarray:
        """Each sequence's origin, or NaN, (B,). Data read without a start take the model's."""
        if not self.schema.roles.has_origin:
            return np.full(len(self), np.nan)
        return 0.0 - self.shift * (not self._source.token_roles.has_origin)

    @cached_property
    def num_scored(self) -> np.ndarray:
        """(B,)."""
        return np.bincount(self.data.sequence_index[self.scored], minlength=len(self))

    @property
    def totals(self) -> tuple[float, int]:
        """The observed time, and the number of scored events."""
        return float((self.end - self.start).sum()), int(self.scored.sum())

    @cached_property
    def mean_gap(self) -> float:
        """Observed time per scored event."""
        exposure, count = self.totals
        return exposure / max(count, 1) or 1.0

    @cached_property
    def repeats(self) -> np.ndarray:
        """The scored events that terminating mode rules out, by packed index."""
        if not self.schema.terminating:
            return np.empty(0, dtype=np.int64)
        repeated = self.scored.copy()
        repeated[self._first_firings] = False
        return np.flatnonzero(repeated)

    @cached_property
    def beginning(self) -> Cuts:
        """Where each history begins, and so where latent values start to be learnt.

        It is the window's start as if there were no `T_start`, unless `T_start` is earlier.
        """
        sequences, filled = np.arange(len(self)), np.diff(self.offsets) > 0
        time = np.fmin.reduce([self.origin, self.data.T_entry, self.start])
        time[filled] = np.minimum(time[filled], self.times[self.offsets[:-1][filled]])
        upto = self.locate(sequences, time, inclusive=True)
        return Cuts(sequences, np.where(time == self.origin, self.offsets[:-1], upto), time)

    @cached_property
    def from_beginning(self) -> "Windows":
        """These windows, opened at `beginning`, so that the history is scored too."""
        start, first = self.beginning.time, self.beginning.upto
        if np.array_equal(first, self.first):
            return self
        return Windows(self._source, self.schema, (start, first))

    @cached_property
    def present(self) -> Cuts:
        """Each whole history, at its forecast origin."""
        return Cuts(np.arange(len(self)), self.offsets[1:], self.end)

    @cached_property
    def intervals(self) -> Intervals:
        return self.intervals_from(self.start, self.first)

    @cached_property
    def whole(self) -> Groups:
        """All the data as one group."""
        return Groups(np.broadcast_to(0, len(self.intervals)), 1)

    @cached_property
    def by_sequence(self) -> Groups:
        return self.whole if len(self) == 1 else Groups(self.intervals.cuts.sequence, len(self))

    def at_risk(self, cuts: Cuts) -> np.ndarray:
        """Which types can fire next after each cut, (K, D)."""
        if self._stops is None:
            return np.broadcast_to(self.predictable, (len(cuts), self.D))
        return self.predictable & (cuts.upto[:, None] <= self._stops[cuts.sequence])

    @cached_property
    def risk_sets(self) -> tuple[np.ndarray, np.ndarray]:
        """The M distinct sets of types at risk, (M, D), and each interval's set, (I,)."""
        intervals = self.intervals
        if self._stops is None:
            return self.predictable[None], np.broadcast_to(0, len(intervals))
        changes = np.zeros(len(intervals), dtype=bool)
        changes[intervals.offsets[:-1]] = True
        stoppers = self.scored & (self.schema.terminating | self.absorbing[self.types])
        changes[intervals.of(np.flatnonzero(stoppers)) + 1] = True
        sets, index = np.unique(self.at_risk(intervals.cuts[changes]), axis=0, return_inverse=True)
        return sets, index.ravel()[np.cumsum(changes) - 1]

    def locate(self, sequence: np.ndarray, time: np.ndarray, *, inclusive: bool) -> np.ndarray:
        """The packed index just past the events before `time`, or at it if `inclusive`."""
        if len(self) == 1:
            return np.searchsorted(self.times, time, "right" if inclusive else "left")
        low, high = self.offsets[sequence], self.offsets[sequence + 1]
        while (searching := low < high).any():  # bisect within all sequences at once
            middle = (low + high) // 2
            probe = self.times[np.minimum(middle, len(self.times) - 1)]
            before = searching & (probe <= time if inclusive else probe < time)
            low, high = np.where(before, middle + 1, low), np.where(before, high, middle)
        return low

    def intervals_from(self, start: np.ndarray, first: np.ndarray) -> Intervals:
        """The intervals from `start` (B,) on, given the first event (B,) that is not history."""
        owner, position = self.data.sequence_index, np.arange(len(self.times))
        opens = first[owner]
        is_leader = position == opens
        is_leader[1:] |= (position > opens)[1:] & (self.times[1:] != self.times[:-1])
        leaders = np.flatnonzero(is_leader)
        offsets = np.append(0, np.cumsum(np.bincount(owner[leaders], minlength=len(self)) + 1))
        closed, final = np.arange(len(leaders)) + owner[leaders], offsets[1:] - 1
        upto, end = np.empty(offsets[-1], dtype=np.int64), np.empty(offsets[-1])
        upto[closed], upto[final] = leaders, self.offsets[1:]
        end[closed], end[final] = self.times[leaders], np.maximum(self.end, start)
        begin, stop = np.roll(end, 1), np.roll(upto, -1)
        begin[offsets[:-1]], stop[final] = start, upto[final]
        sequence = np.repeat(np.arange(len(self)), np.diff(offsets))
        return Intervals(Cuts(sequence, upto, begin), end, stop, offsets)

    def describe(self, event: int) -> str:
        """An event in words, for error messages."""
        kind = int(self.types[event])
        name = kind if self.schema.type_names is None else repr(self.schema.type_names[kind])
        owner = self.data.ids[self.data.sequence_index[event]]
        return f"sequence {owner} has an event of type {name} at {self.times[event]:g}"

    def _open(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each window starts, and its first event."""
        data, given = self.data, ~np.isnan(self.data.T_start)
        filled = self.offsets[1:] > self.offsets[:-1]
        earliest = self.end.copy()
        earliest[filled] = self.times[self.offsets[:-1][filled]]
        if self.schema.roles.has_origin:
            start = self.origin
            for b in np.flatnonzero(~given & (earliest < start))[:1]:
                raise DataError(
                    f"Sequence {data.ids[b]} has a time, {earliest[b]:g}, before the origin at "
                    f"{start[b]:g}. Shift the times, or give T_start to keep early events as "
                    "history."
                )
        else:
            start = earliest
            for b in np.flatnonzero(~given & ~filled)[:1]:
                raise DataError(
                    f"Sequence {data.ids[b]} has no events, so its window has no start. Give it an "
                    "origin (TokenRoles(has_origin=True), or start= in read_events) or a T_start."
                )
        start = np.where(given, data.T_start, start)
        first = self.locate(np.arange(len(self)), start, inclusive=True)
        return start, np.where(~given & self.schema.roles.has_origin, self.offsets[:-1], first)

    @cached_property
    def _first_firings(self) -> np.ndarray:
        """The first event of each type in each sequence."""
        return np.unique(self.data.sequence_index * self.D + self.types, return_index=True)[1]

    def _find_stops(self) -> np.ndarray | None:
        """The event after which each type can no longer fire, (B, D) or (B, 1); None if none."""
        if not (self.schema.terminating or self.absorbing.any()):
            return None
        owner = self.data.sequence_index
        stops = np.full((len(self), 1), NEVER)
        fatal = np.flatnonzero(self.absorbing[self.types])
        np.minimum.at(stops[:, 0], owner[fatal], fatal)
        last = self.offsets[owner[fatal] + 1] - 1
        for k in np.flatnonzero(self.times[last] > self.times[fatal])[:1]:
            raise DataError(
                f"Nothing can follow an absorbing event, but {self.describe(last[k])}, after one "
                f"at {self.times[fatal[k]]:g}. Remove it, or do not mark that type as absorbing."
            )
        if self.schema.terminating:
            stops, firings = stops.repeat(self.D, axis=1), self._first_firings
            np.minimum.at(stops, (owner[firings], self.types[firings]), firings)
        return stops
