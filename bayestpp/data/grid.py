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
_EDGE_EVENTS = 30  # near the windows' edges, from which the kind of rounding can be told
_NEIGHBOURS = 0.02  # gaps of one step for each tie; with fewer, the ties are real


def find_resolution(windows: Windows) -> float:
    """The step to which times were rounded, if they lie on a grid and ties are common; else 0."""
    return step_of(gaps_of(windows))


def step_of(gaps: np.ndarray) -> float:
    """`find_resolution`, from the gaps between events."""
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


def crowding(gaps: np.ndarray, step: float) -> float:
    """The share of events that are less than one step after the one before."""
    return float((gaps < (1 - _SLACK) * step).sum() / max(len(gaps), 1))


def gaps_of(windows: Windows) -> np.ndarray:
    """From each event in a window back to the one before it."""
    owner, later = windows.data.sequence_index, np.arange(1, len(windows.times))
    inside = (later > windows.offsets[owner[1:]]) & (later >= windows.first[owner[1:]])
    return np.diff(windows.times)[inside]


@dataclass(frozen=True)
class Cells:
    """Where each event may really have happened: in its cell of the grid, and in its window.

    A window becomes the cells that could have held a scored event. An absorbing event, which
    nothing may follow, stays in the middle of its cell.

    Attributes
    ----------
    data
        The events, with ties in an order that does not depend on the order that they came in.
    bounds
        The windows' `T_start` and `T_obs`.
    low, high
        Each event's range, (N,).
    index
        Numbers the runs of events whose ranges overlap, (N,). Events keep to their run.
    """

    data: EventDataset
    bounds: dict[str, np.ndarray]
    low: np.ndarray
    high: np.ndarray
    index: np.ndarray

    @classmethod
    def of(cls, windows: Windows, step: float) -> "Cells":
        data, owner = windows.data, windows.data.sequence_index
        marks = [data.types] if data.magnitudes is None else [data.magnitudes, data.types]
        data = _reordered(data, data.times, np.lexsort([*marks, data.times, owner]))
        after, start, end = _edges(windows, step)
        times, fatal = data.times, windows.absorbing[data.types]
        low, high = times - (1 - after) * step, times + after * step
        history = np.arange(len(times)) < windows.first[owner]
        floor = np.where(history, np.nan_to_num(windows.origin, nan=-np.inf)[owner], start[owner])
        high = np.minimum(high, np.where(history, start[owner], end[owner]))
        low = np.minimum(np.maximum(low, np.nextafter(floor, np.inf)), high)
        last = end.copy()
        low[fatal] = last[owner[fatal]] = (low[fatal] + high[fatal]) / 2
        high = np.minimum(high, last[owner])
        apart = (np.diff(times) > (1 - _SLACK) * step) | (np.diff(owner) > 0)
        index = np.append(0, np.cumsum(apart))[: len(times)]
        from_origin = np.isnan(data.T_start) & windows.schema.roles.has_origin
        bounds = {"T_start": np.where(from_origin, np.nan, start), "T_obs": end}
        return cls(data, bounds, np.minimum(low, high), high, index)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """A uniform time for each event, (N,), in the order of `data`."""
        return np.minimum(self.low + (self.high - self.low) * rng.random(len(self.low)), self.high)

    def at(self, times: np.ndarray) -> EventDataset:
        """The events at such times."""
        # Complex numbers sort by real part first; a stable sort is quick on nearly sorted input.
        order = np.argsort(self.data.sequence_index + 1j * times, kind="stable")
        return _reordered(self.data, times, order, **self.bounds)


def _edges(windows: Windows, step: float) -> tuple[float, np.ndarray, np.ndarray]:
    """The share of a cell that lies after its recorded time, and each window's true bounds.

    A date stands for the day that it begins. Numbers may have been rounded down, up or to the
    nearest, which shows in how full the cells at the windows' edges are.
    """
    owner, filled = windows.data.sequence_index, np.diff(windows.offsets) > 0
    anchor = windows.start.copy()
    anchor[filled] = windows.times[windows.offsets[:-1][filled]]
    from_origin = np.isnan(windows.data.T_start) & windows.schema.roles.has_origin

    def on_grid(bound: np.ndarray) -> np.ndarray:
        steps = (bound - anchor) / step
        return abs(steps - np.rint(steps)) < _SLACK

    def fullness(bound: np.ndarray, which: np.ndarray, usual: float) -> float:
        """Of the cell at `bound`, against the next one in: 0, a half or 1."""
        away = np.rint(abs(windows.times - bound[owner])[(which & on_grid(bound))[owner]] / step)
        edge, inner = int((away == 0).sum()), int((away == 1).sum())
        if edge + inner < _EDGE_EVENTS:
            return usual
        return max(min(round(2 * edge / max(inner, 1)) / 2, 1.0), 0.5 * (edge > 0))

    if windows.data.clock.dated:
        after, last = 1.0, float((windows.times == windows.end[owner]).any())
    else:
        after, last = fullness(windows.start, from_origin, 0.5), fullness(windows.end, filled, 0.5)
    start = windows.start + after * step * (on_grid(windows.start) & ~from_origin)
    end = windows.end + (last + after - 1) * step * on_grid(windows.end)
    return after, start, np.maximum(end, start)


def spread(windows: Windows, step: float) -> EventDataset:
    """The data with each time spread uniformly over its step, the same way on every call."""
    cells = Cells.of(windows, step)
    return cells.at(cells.draw(np.random.default_rng(0)))


def _reordered(
    data: EventDataset, times: np.ndarray, order: np.ndarray, **bounds: np.ndarray
) -> EventDataset:
    magnitudes = None if data.magnitudes is None else data.magnitudes[order]
    return data.replace(
        times=times[order], types=data.types[order], magnitudes=magnitudes, **bounds
    )
