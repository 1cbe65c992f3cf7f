"""Which sequences changed too little to teach the model about one of its labels."""

from dataclasses import dataclass, field
from math import isnan
from numbers import Real
from typing import Any

import numpy as np

from bayestpp.data.events import EventDataset
from bayestpp.data.steps import StepData, as_label, as_steps_or_events
from bayestpp.errors import ModelError

_DIRECTIONS = {"decrease": np.positive, "increase": np.negative, "either": np.abs}


@dataclass(frozen=True)
class Gate:
    """A rule on a training sequence's change in score (Safinianaini, Boström and Kaldo 2019).

    With a and b the means of the observed scores in two windows, the change is (a - b) / a. The
    gate is closed when the change is below `threshold` or cannot be computed. A labelled sequence
    with a closed gate is assumed never to be in a state with the gate's `label`, except perhaps at
    its first and last step.

    Parameters
    ----------
    start, end
        The two windows, as slices of a sequence's observed steps.
    direction
        "decrease"; "increase", which flips the change's sign; or "either", which takes its size.

    Examples
    --------
    >>> Gate().closed(StepData([[4, 3, 2], [4, 3, -1], [0, 0]]))
    array([False,  True,  True])
    """

    threshold: float = 0.5
    start: slice = field(default_factory=lambda: slice(0, 1))
    end: slice = field(default_factory=lambda: slice(-1, None))
    label: Any = 0
    direction: str = "decrease"

    def __post_init__(self) -> None:
        if not isinstance(self.threshold, Real) or isnan(self.threshold):
            raise ModelError(f"The gate's threshold must be a number, not {self.threshold!r}.")
        if self.direction not in _DIRECTIONS:
            raise ModelError(f"direction must be in {list(_DIRECTIONS)}, not {self.direction!r}.")
        for name in ("start", "end"):
            try:
                getattr(self, name).indices(1)
            except (AttributeError, TypeError, ValueError) as error:
                raise ModelError(
                    f"The gate's {name} must be a slice of whole steps, such as slice(0, 2); "
                    f"got {getattr(self, name)!r}."
                ) from error
        object.__setattr__(self, "label", as_label(self.label))

    def __hash__(self) -> int:
        return hash((self.threshold, self.label, self.direction))

    def closed(self, data: Any) -> np.ndarray:
        """Whether each sequence's gate is closed, (B,). For events, the types are the scores."""
        return ~(self.change(data) >= self.threshold)

    def change(self, data: Any) -> np.ndarray:
        """Each sequence's relative change, (B,); NaN where it cannot be computed."""
        data = as_steps_or_events(data)
        kept = ~data.token_roles.mask("context", data.D)[data.types]
        scores = (data.symbols if isinstance(data, StepData) else data.types)[kept]
        owner, (visit, visits) = data.sequence_index[kept], number_visits(data, kept)
        sums, counts = [], []
        for window in (self.start, self.end):
            inside = _within(window, visit, visits, owner)
            sums.append(np.bincount(owner[inside], scores[inside], len(data)))
            counts.append(np.bincount(owner[inside], minlength=len(data)))
        before, after = sums[0] * counts[1], sums[1] * counts[0]  # whole, so that a tie is exact
        return _DIRECTIONS[self.direction]((before - after) / np.where(before > 0, before, np.nan))


def number_visits(data: EventDataset, kept: Any) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct times of the `kept` events in each sequence; also count them, (B,)."""
    owner, times = data.sequence_index[kept], data.times[kept]
    opens = (np.diff(owner, prepend=-1) != 0) | (np.diff(times, prepend=np.nan) != 0)
    visits = np.bincount(owner[opens], minlength=len(data))
    return np.cumsum(opens) - 1 - (np.cumsum(visits) - visits)[owner], visits


def _within(window: slice, visit: np.ndarray, visits: np.ndarray, owner: np.ndarray) -> np.ndarray:
    sizes, index = np.unique(visits, return_inverse=True)
    chosen = np.zeros(sizes.sum(), dtype=bool)
    offsets = np.cumsum(sizes) - sizes
    for offset, size in zip(offsets, sizes, strict=True):
        chosen[offset : offset + size][window] = True
    return chosen[offsets[index][owner] + visit]
