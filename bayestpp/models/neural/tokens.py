"""Sequences as a network reads them: one step for each distinct time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayestpp.data.ranges import ranges
from bayestpp.data.windows import Cuts, Windows

ROW = 64
"""The most steps of one sequence in a training batch."""


@dataclass(frozen=True)
class Steps:
    """What an encoder reads: T steps of B sequences.

    `gaps` (T, B) is in units of `time_scale`, and NaN where there is no earlier time. Flat step i
    holds the types `types[offsets[i]:offsets[i + 1]]`. `covariates` is (B, P).
    """

    gaps: np.ndarray
    types: np.ndarray
    offsets: np.ndarray
    covariates: np.ndarray


@dataclass(frozen=True)
class Targets:
    """K stretches to score, in units of `time_scale`.

    Each begins `elapsed` after its step (NaN if that has no time), and lasts for `length`. Event e
    has type `types[e]` and ends stretch `slots[e]`. `at_risk` is (K, D).
    """

    elapsed: np.ndarray
    length: np.ndarray
    at_risk: np.ndarray
    slots: np.ndarray
    types: np.ndarray


class Tokens:
    """The steps of all sequences, packed. Each sequence opens with a start step, of type D.

    Tied events share a step. A start step stands at the origin; without one it has no time.
    """

    def __init__(self, windows: Windows, time_scale: float, covariates: np.ndarray) -> None:
        self.windows, self.time_scale, self.covariates = windows, time_scale, covariates
        slots = windows.offsets[:-1]
        times = np.insert(windows.times, slots, _origins(windows))
        self.types = np.insert(windows.types, slots, windows.D)
        starts = self.types == windows.D
        leads = starts | np.roll(starts, 1) | (times != np.roll(times, 1))
        self._step_of = np.cumsum(leads) - 1
        self.bounds = np.append(np.flatnonzero(leads), len(times))
        self.times, self.sequence = times[leads], np.cumsum(starts)[leads] - 1
        self.offsets = np.append(self._step_of[starts], len(self.times))
        self.gaps = np.diff(self.times, prepend=np.nan) / time_scale
        self.gaps[self.offsets[:-1]] = np.nan

    def __len__(self) -> int:
        return len(self.times)

    def locate(self, cuts: Cuts) -> tuple[np.ndarray, np.ndarray]:
        """The last step before each cut, and the time since, (K,) each."""
        steps = self._step_of[cuts.upto + cuts.sequence]
        return steps, np.maximum(cuts.time - self.times[steps], 0.0) / self.time_scale

    def read(self, first: np.ndarray, count: np.ndarray) -> tuple[Steps, np.ndarray, np.ndarray]:
        """B runs of `count` steps, padded. Also each place's step and if it is real, (T, B)."""
        place = np.arange(count.max())[:, None]
        index = first + np.minimum(place, count - 1)
        owner, events = spans(self.bounds[index.ravel()], self.bounds[index.ravel() + 1])
        offsets = np.append(0, np.cumsum(np.bincount(owner)))
        covariates = self.covariates[self.sequence[first]]
        return (
            Steps(self.gaps[index], self.types[events], offsets, covariates),
            index,
            place < count,
        )

    def targets(self, intervals: np.ndarray) -> Targets:
        """Some intervals of the windows, by index."""
        windows, every = self.windows, self.windows.intervals
        cuts = every.cuts[intervals]
        slots, events = spans(cuts.upto, every.stop[intervals])
        scored = windows.scored[events]
        return Targets(
            self.locate(cuts)[1],
            every.length[intervals] / self.time_scale,
            windows.at_risk(cuts),
            slots[scored],
            windows.types[events[scored]],
        )

    @cached_property
    def interval_steps(self) -> np.ndarray:
        """The step that each interval follows, (I,)."""
        return self.locate(self.windows.intervals.cuts)[0]

    @cached_property
    def counts(self) -> np.ndarray:
        """How many scored events end each interval, (I,)."""
        every = self.windows.intervals
        return np.bincount(every.of(np.flatnonzero(self.windows.scored)), minlength=len(every))

    @cached_property
    def informative(self) -> np.ndarray:
        """The interval after each step, or -1 if it has none that adds to the likelihood."""
        every = self.windows.intervals
        useful = np.flatnonzero((every.length > 0) | (every.stop > every.cuts.upto))
        after = np.full(len(self), -1)
        after[self.interval_steps[useful]] = useful
        return after


def spans(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every integer in each range `low[k]:high[k]`, after the k that it belongs to."""
    sizes = high - low
    owner = np.repeat(np.arange(len(sizes)), sizes)
    return owner, ranges(low, sizes)


def beside(like: Tensor, array: Any) -> Tensor:
    """An array on the device of `like` and, if it holds floats, in its precision."""
    tensor = (
        array
        if isinstance(array, Tensor)
        else torch.from_numpy(np.require(array, None, ["W", "C"]))
    )
    return tensor.to(like.device, like.dtype if tensor.is_floating_point() else None)


def as_array(tensor: Tensor) -> np.ndarray:
    """A tensor as compiled code takes it."""
    return tensor.contiguous().numpy(force=True)


def _origins(windows: Windows) -> np.ndarray:
    """Each sequence's origin; NaN if it has none, or if its record begins before it."""
    earliest, filled = windows.start.copy(), np.diff(windows.offsets) > 0
    earliest[filled] = np.minimum(earliest[filled], windows.times[windows.offsets[:-1][filled]])
    return np.where(earliest >= windows.origin, windows.origin, np.nan)
