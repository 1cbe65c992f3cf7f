"""Times that were rounded to a grid."""

from dataclasses import dataclass

import numpy as np

from bayestpp.data.events import EventDataset
from bayestpp.data.windows import Windows

COMMON_TIES = 0.01
"""The share of events, tied with the one before, from which rounding matters."""

_FEWEST_TIES = 3
_ON_GRID = 0.99  # the share of gaps that must be whole steps
_SLACK = 0.02  # in steps: enough for times that were printed with few decimals
_NEIGHBOURS = 0.02  # gaps of one step for each tie; with fewer, the ties are real


def find_resolution(windows: Windows) -> float:
    """The step to which times were rounded, if they lie on a grid and ties are common; else 0."""
    gaps = _gaps(windows)
    ties, steps = int((gaps == 0).sum()), gaps[gaps > 0]
    if ties < max(_FEWEST_TIES, COMMON_TIES * len(gaps)) or not len(steps):
        return 0.0
    # A few stray times, such as a mainshock known to the second, do not hide the grid.
    smallest = np.quantile(
        steps, min(1 - _ON_GRID, _NEIGHBOURS * ties / len(steps)), method="lower"
    )
    step = steps[abs(steps / smallest - 1) < 4 * _SLACK].mean()
    for most in (10, 100):  # longer gaps pin the step down better
        near = steps[steps < (most + 0.5) * step]
        step = near.sum() / np.rint(near / step).sum()
    multiples = near / step
    whole = abs(multiples - np.rint(multiples)) < _SLACK
    neighbours = int((np.rint(multiples[whole]) == 1).sum())
    if whole.mean() < _ON_GRID or neighbours < max(2, _NEIGHBOURS * ties):
        return 0.0
    return float(f"{step:.9g}")


def crowding(windows: Windows, step: float) -> float:
    """The share of events that are less than one step after the one before."""
    gaps = _gaps(windows)
    return float((gaps < (1 - _SLACK) * step).sum() / max(len(gaps), 1))


def _gaps(windows: Windows) -> np.ndarray:
    """From each event in a window back to the one before it."""
    owner, later = windows.data.sequence_index, np.arange(1, len(windows.times))
    inside = (later > windows.offsets[owner[1:]]) & (later >= windows.first[owner[1:]])
    return np.diff(windows.times)[inside]


@dataclass(frozen=True)
class Cells:
    """Where each event may really have happened: within half a step, and inside its window.

    History stays as recorded, and so does an absorbing event, which nothing may follow.

    Attributes
    ----------
    data
        The events, with ties in an order that does not depend on the order that they came in.
    low, high
        Each event's range, (N,).
    index
        Numbers the runs of events whose ranges overlap, (N,). Events keep to their run.
    """

    data: EventDataset
    low: np.ndarray
    high: np.ndarray
    index: np.ndarray

    @classmethod
    def of(cls, windows: Windows, step: float) -> "Cells":
        data, owner = windows.data, windows.data.sequence_index
        marks = [data.types] if data.magnitudes is None else [data.magnitudes, data.types]
        data = _reordered(data, data.times, np.lexsort([*marks, data.times, owner]))
        times, fatal, end = data.times, windows.absorbing[data.types], windows.end.copy()
        end[owner[fatal]] = times[fatal]
        low = np.maximum(times - step / 2, np.nextafter(windows.start, np.inf)[owner])
        high = np.minimum(times + step / 2, end[owner])
        fixed = fatal | (np.arange(len(times)) < windows.first[owner]) | (high <= low)
        apart = (np.diff(times) > (1 - _SLACK) * step) | (np.diff(owner) > 0)
        index = np.append(0, np.cumsum(apart))[: len(times)]
        return cls(data, np.where(fixed, times, low), np.where(fixed, times, high), index)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """A uniform time for each event, (N,), in the order of `data`."""
        return np.minimum(self.low + (self.high - self.low) * rng.random(len(self.low)), self.high)

    def at(self, times: np.ndarray) -> EventDataset:
        """The events at such times."""
        # Complex numbers sort by real part first; a stable sort is quick on nearly sorted input.
        order = np.argsort(self.data.sequence_index + 1j * times, kind="stable")
        return _reordered(self.data, times, order)


def spread(windows: Windows, step: float) -> EventDataset:
    """The data with each time spread uniformly over its step, the same way on every call."""
    cells = Cells.of(windows, step)
    return cells.at(cells.draw(np.random.default_rng(0)))


def _reordered(data: EventDataset, times: np.ndarray, order: np.ndarray) -> EventDataset:
    magnitudes = None if data.magnitudes is None else data.magnitudes[order]
    return data.replace(times=times[order], types=data.types[order], magnitudes=magnitudes)
