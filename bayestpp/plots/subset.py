"""The few draws, sequences and types that a picture has room for, and their real times."""

from datetime import tzinfo
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayestpp.checks import fitted
from bayestpp.data.clock import Clock
from bayestpp.data.events import EventDataset
from bayestpp.data.roles import type_index
from bayestpp.data.steps import StepData
from bayestpp.errors import DataError
from bayestpp.inference.posterior import Posterior
from bayestpp.models.base import Model
from bayestpp.process.process import Process

Fit = Posterior | Process
MOST_CURVES = 6


def spaced(count: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced indices below `count`, the first and last among them."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def process_of(fit: Fit, most: float) -> Process:
    """A fit's process at no more than `most` of its draws, as one flat list."""
    process = fitted.process_of(fit)
    kept = spaced(int(np.prod(process.batch_shape)), int(most))
    return type(process)(process.model, {k: x[kept] for k, x in process.flat.items()}, kept.shape)


def data_of(fit: Fit, data: Any) -> EventDataset:
    """`data`, or else the training data, in the model's types and unit."""
    data = fitted.data_of(fit, data)
    return fit.model.windows(data).data


def position(data: EventDataset, sequence: Any) -> int:
    """Where the sequence of that name lies; None is the one with most events."""
    if sequence is None:
        return int(np.diff(data.offsets).argmax())
    for b in np.flatnonzero(data.ids.astype(str) == str(sequence))[:1]:
        return int(b)
    raise DataError(f"There is no sequence {sequence!r}; the names begin {data.ids[:5].tolist()}.")


def listed(value: Any) -> list[Any]:
    return [value] if np.ndim(value) == 0 else list(value)


def names_of(owner: EventDataset | Model) -> list[str]:
    return list(owner.type_names or (f"type {k}" for k in range(owner.D or 1)))


def chosen_types(types: Any, names: Any, weight: Any, most: int = MOST_CURVES) -> np.ndarray:
    """The user's `types` as indices, or else the `most` with the largest positive `weight`."""
    weight = np.asarray(weight, dtype=float)
    if types is not None:
        return np.array(
            [type_index(kind, len(weight), names) for kind in listed(types)], dtype=np.int64
        )
    return np.sort(np.argsort(-weight, kind="stable")[: np.clip((weight > 0).sum(), 1, most)])


def real_times(data: EventDataset, times: Any, sequence: Any = 0) -> np.ndarray:
    """Times on sequences' own clocks as the source had them: numbers, or datetime64 in UTC."""
    times, origin = np.asarray(times, dtype=float), data.origins[sequence]
    if not data.clock.dated:
        return np.asarray(times + origin)
    ticks = np.round(origin * 1e6).astype(np.int64) + np.round(times * data.clock.seconds * 1e6)
    return np.asarray(ticks).astype(np.int64).astype("datetime64[us]")


def zone(data: EventDataset) -> tzinfo | None:
    """The zone in which to show dates. Those that had none are held, and shown, as UTC."""
    return pd.Timestamp(0, tz=data.clock.timezone or "UTC").tzinfo


def moment(data: EventDataset, when: Any, default: float) -> float:
    """A user's time or date, on the clock of the first sequence."""
    if when is None or isinstance(when, Real):
        return float(default if when is None else when)
    return float((data.clock.instant(when) - data.origins[0]) / data.clock.seconds)


def check_order(low: float, high: float) -> None:
    if not low < high:
        raise DataError(
            f"There is no time to show between {low:g} and {high:g}. Choose a start and an end "
            "within the window, or another sequence."
        )


def view(
    model: Model, data: EventDataset, b: int, start: Any, end: Any, most: float
) -> tuple[EventDataset, float, float, bool]:
    """Sequence b up to `end`, the times to show, and whether `most` events cut them short."""
    one = data[[b]]
    opens, closes = float(model.windows(one).start[0]), float(one.T_obs[0])
    high, low = min(moment(one, end, closes), closes), max(moment(one, start, opens), opens)
    check_order(low, high + isinstance(one, StepData))
    one = one.window(end=high) if high < closes else one
    count = max(int(most), 300)
    cropped = start is None and len(one.times) > count and low < one.times[-count] < high
    return one, one.times[-count] if cropped else low, high, bool(cropped)


def shared_axis(model: Model, data: EventDataset) -> EventDataset:
    """An empty sequence whose clock is the model's own time axis."""
    clock = model.clock or data.clock
    clock = Clock(clock.unit) if clock.origin is None else clock
    return EventDataset.from_arrays([], [], [0, 0], T_obs=0.0, clock=clock)
