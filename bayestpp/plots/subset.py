"""The few draws, sequences and types that a picture has room for, and their real times."""

from datetime import tzinfo
from typing import Any

import numpy as np
import pandas as pd

from bayestpp.data.events import EventDataset
from bayestpp.data.roles import type_index
from bayestpp.errors import DataError, ModelError
from bayestpp.inference.posterior import Posterior
from bayestpp.process.process import Process

Fit = Posterior | Process
MOST_CURVES = 6


def spaced(count: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced indices below `count`, the first and last among them."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def process_of(fit: Fit, most: int) -> Process:
    """A fit's process at no more than `most` of its draws, as one flat list."""
    if not isinstance(fit, Posterior | Process):
        raise ModelError(f"Give what fit returns, or a Process, not {type(fit).__name__}.")
    process = fit.process if isinstance(fit, Posterior) else fit
    kept = spaced(int(np.prod(process.batch_shape)), most)
    return type(process)(process.model, {k: x[kept] for k, x in process.flat.items()}, kept.shape)


def data_of(fit: Fit, data: Any) -> EventDataset:
    """`data`, or else the training data, in the model's types and unit."""
    if data is None and not isinstance(fit, Posterior):
        raise DataError("A Process holds no data, so give data=.")
    return fit.model.windows(fit.data if data is None else data).data


def position(data: EventDataset, sequence: Any) -> int:
    """Where the sequence of that name lies; None is the one with most events."""
    if sequence is None:
        return int(np.diff(data.offsets).argmax())
    for b in np.flatnonzero(data.ids.astype(str) == str(sequence))[:1]:
        return int(b)
    raise DataError(f"There is no sequence {sequence!r}; the names begin {data.ids[:5].tolist()}.")


def names_of(data: EventDataset) -> list[str]:
    return list(data.type_names or (f"type {k}" for k in range(data.D)))


def chosen_types(types: Any, names: Any, weight: Any, most: int = MOST_CURVES) -> np.ndarray:
    """The user's `types` as indices, or else the `most` with the largest positive `weight`."""
    weight = np.asarray(weight, dtype=float)
    if types is not None:
        listed = [types] if np.ndim(types) == 0 else types
        return np.array([type_index(kind, len(weight), names) for kind in listed], dtype=np.int64)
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
