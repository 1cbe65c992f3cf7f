"""Data as the rows along which a hidden chain runs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayestpp.data.ranges import ranges
from bayestpp.data.windows import Cuts
from bayestpp.scans.markov import Spans
from bayestpp.scans.markov_chain import Chain, patterns_of


@dataclass(frozen=True, eq=False)
class Track:
    """The R rows along which a family's chain runs through some data.

    Attributes
    ----------
    offsets, move, which, waits
        As in `Chain`.
    factors, codes
        What the rows saw, as `patterns_of` takes it, and how many codes the table has.
    time, upto
        When each row ends, and the packed index just past the events seen by then.
    interval
        The interval of the windows that each row belongs to, or `HISTORY`.
    inner
        The rows at which a closed gate applies.
    anchor
        Each sequence's time before its first row, (B,).
    context
        Whatever else the family needs to build its table and dynamics.
    """

    offsets: np.ndarray
    move: np.ndarray
    factors: tuple[tuple[np.ndarray, np.ndarray], ...]
    codes: int
    time: np.ndarray
    upto: np.ndarray
    interval: np.ndarray
    inner: np.ndarray
    anchor: np.ndarray
    context: Any = None
    which: np.ndarray | None = None
    waits: np.ndarray | None = None

    @cached_property
    def sequence(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.anchor)), np.diff(self.offsets))

    def chain(
        self, allowed: np.ndarray | None = None, *masks: tuple[np.ndarray, np.ndarray]
    ) -> Chain:
        """The chain with states ruled out by `masks`: rows, and for each a row of `allowed`."""
        ruled = ((rows, self.codes + index) for rows, index in masks)
        patterns = patterns_of(len(self.move), *self.factors, *ruled)
        constants = None if allowed is None else np.where(allowed, 0.0, -np.inf)
        return Chain(self.offsets, self.move, patterns, self.which, self.waits, constants)

    def shown_rows(self) -> list[np.ndarray]:
        """Each sequence's rows, less those that are followed by one at the same time."""
        last = (np.diff(self.time, append=np.nan) != 0) | (np.diff(self.sequence, append=-1) != 0)
        rows = np.flatnonzero(last)
        return np.split(rows, np.searchsorted(rows, self.offsets[1:-1]))

    def leading_to(self, cuts: Cuts, memory: float) -> tuple[Chain, Spans, np.ndarray]:
        """A chain of the rows that the cuts have seen, reaching a time `memory` back from each.

        Also returns a span that ends at each cut, and the time at which it does, (K,).
        """
        by_event = np.searchsorted(self._event_keys, cuts.upto + cuts.sequence, "right")
        end = np.minimum(self._past(cuts.sequence, cuts.time), by_event)
        since, begun = self.anchor[cuts.sequence], end > self.offsets[cuts.sequence]
        since[begun] = self.time[end[begun] - 1]
        begin = np.minimum(self._past(cuts.sequence, since - min(memory, 1e300)), end)
        fresh = (np.diff(cuts.sequence, prepend=-1) > 0) | (begin > np.roll(end, 1))
        return *self._excerpt(np.where(fresh, begin, np.roll(end, 1)), end, fresh), since

    def _excerpt(
        self, begin: np.ndarray, end: np.ndarray, fresh: np.ndarray
    ) -> tuple[Chain, Spans]:
        """A chain of some spans' rows alone, with only the moves and patterns that they use."""
        stop, factors = np.cumsum(end - begin), []
        for rows, codes in self.factors:
            low, high = np.searchsorted(rows, [begin, end])
            kept = ranges(low, high - low)
            factors.append((rows[kept] + np.repeat(stop - end, high - low), codes[kept]))
        spans = Spans(stop - (end - begin), stop, fresh)
        move = self.move[ranges(begin, end - begin)]
        offsets, seen = np.append(spans.begin[fresh], len(move)), patterns_of(len(move), *factors)
        if self.which is None or self.waits is None:
            return Chain(offsets, move, seen), spans
        used, move = np.unique(move, return_inverse=True)
        return Chain(
            offsets, move.astype(np.int32), seen, self.which[used], self.waits[used]
        ), spans

    def _past(self, sequence: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The index just past the rows that end by each `time`."""
        return np.searchsorted(self._time_keys, sequence + 1j * time, "right")

    @cached_property
    def _time_keys(self) -> np.ndarray:
        return self.sequence + 1j * self.time

    @cached_property
    def _event_keys(self) -> np.ndarray:
        return self.upto + self.sequence
