"""Data as the rows along which a hidden chain runs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayestpp.data.windows import Cuts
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

    def chain(self, allowed: np.ndarray, *masks: tuple[np.ndarray, np.ndarray]) -> Chain:
        """The chain with states ruled out by `masks`: rows, and for each a row of `allowed`."""
        ruled = ((rows, self.codes + index) for rows, index in masks)
        patterns = patterns_of(len(self.move), *self.factors, *ruled)
        constants = np.where(allowed, 0.0, -np.inf)
        return Chain(self.offsets, self.move, patterns, constants, self.which, self.waits)

    def shown_rows(self) -> list[np.ndarray]:
        """Each sequence's rows, less those that are followed by one at the same time."""
        last = (np.diff(self.time, append=np.nan) != 0) | (np.diff(self.sequence, append=-1) != 0)
        rows = np.flatnonzero(last)
        return np.split(rows, np.searchsorted(rows, self.offsets[1:-1]))

    def rows_before(self, cuts: Cuts) -> np.ndarray:
        """The index just past the rows that each cut has seen, (K,)."""
        by_time = np.searchsorted(
            self.sequence + 1j * self.time, cuts.sequence + 1j * cuts.time, "right"
        )
        by_event = np.searchsorted(self.upto + self.sequence, cuts.upto + cuts.sequence, "right")
        return np.minimum(by_time, by_event)
