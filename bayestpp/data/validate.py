"""The checks that events pass once, on construction."""

from typing import Any

import numpy as np

from bayestpp.errors import DataError


def as_floats(values: Any, name: str, length: int | None = None) -> np.ndarray:
    """A finite float64 vector that no caller can write to."""
    given = _vector(values, name, length)
    try:
        array = given.astype(np.float64, copy=given.flags.writeable or given.base is not None)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must be numbers: {error}.") from error
    if not np.isfinite(array).all():
        n = int(np.argmin(np.isfinite(array)))
        raise DataError(f"{name}[{n}] is {array[n]}; every value must be a finite number.")
    return array


def as_times(values: Any) -> np.ndarray:
    """Times as float64, refusing those whose gaps a narrower type has already destroyed."""
    given = _vector(values, "time_points", None)
    if given.dtype.kind in "mM":
        raise DataError("time_points must be numbers; read timestamps with read_events.")
    times = as_floats(given, "time_points")
    if given.dtype.kind == "f" and given.itemsize < 8 and len(times) > 1:
        step = float(np.spacing(np.abs(given).max()))
        if step > 1e-4 and 20 * step > np.median(np.abs(np.diff(times))):
            raise DataError(
                f"The times are {given.dtype}, which near {np.abs(times).max():g} cannot tell "
                f"apart events less than {step:g} apart. Load them as float64 from their source."
            )
    return times


def as_bound(bound: Any, times: np.ndarray, given: Any) -> float:
    """A window's edge. If the times were `given` as float32, 0.3 means the event at 0.3."""
    if str(getattr(given, "dtype", "")).endswith("float32"):
        narrow = float(np.float32(float(bound)))
        return narrow if narrow in times else float(bound)
    return float(bound)


def as_types(values: Any, length: int) -> np.ndarray:
    """Types as int64."""
    if values is None:
        return np.zeros(length, dtype=np.int64)
    given = _vector(values, "event_types", length)
    if given.dtype.kind not in "biuf":
        raise DataError(
            "event_types must be integers from 0; give names in EventDataset(type_names=...)."
        )
    valid = (given >= 0) & (given < 2**62)
    if given.dtype.kind == "f":
        valid &= given == np.floor(given)
    if not valid.all():
        n = int(np.argmin(valid))
        raise DataError(f"event_types[{n}] is {given[n]}; types must be whole numbers from 0.")
    return given.astype(np.int64, copy=given.flags.writeable or given.base is not None)


def check_packed(
    times: np.ndarray, offsets: np.ndarray, ends: np.ndarray, starts: np.ndarray, ids: Any
) -> None:
    """Check order within sequences, and each window against its events."""

    def where(b: int) -> str:
        return "" if ids is None else f"Sequence {ids[b]}: "

    falls = np.flatnonzero(times[1:] < times[:-1]) + 1
    owners = np.searchsorted(offsets, falls, side="right") - 1
    for k in np.flatnonzero(offsets[owners] != falls)[:1]:
        n, b = falls[k], owners[k]
        raise DataError(
            f"{where(b)}event {n - offsets[b]} at {times[n]} comes after one at {times[n - 1]}. "
            "Times must not decrease; pass sort=True to order them."
        )
    for b in np.flatnonzero(~np.isfinite(ends))[:1]:
        raise DataError(f"{where(b)}T_obs is {ends[b]}; it must be a finite time.")
    filled = np.flatnonzero(offsets[1:] > offsets[:-1])
    for b in filled[times[offsets[filled + 1] - 1] > ends[filled]][:1]:
        raise DataError(
            f"{where(b)}an event at {times[offsets[b + 1] - 1]} lies after the window's end, "
            f"T_obs={ends[b]}. Move the end, or remove the event."
        )
    for b in np.flatnonzero((starts > ends) | np.isinf(starts))[:1]:
        raise DataError(
            f"{where(b)}T_start={starts[b]} must be finite and at most T_obs={ends[b]}."
        )


def _vector(values: Any, name: str, length: int | None) -> np.ndarray:
    try:
        array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    except ValueError as error:
        raise DataError(f"{name} must be one flat list of numbers.") from error
    if array.ndim != 1:
        raise DataError(f"{name} must be one-dimensional; its shape is {array.shape}.")
    if length is not None and len(array) != length:
        raise DataError(f"There are {length} times but {len(array)} {name}.")
    return array


def frozen(array: Any) -> Any:
    """Forbid writes, since what is derived from a data set is cached on it."""
    if array is not None:
        array.flags.writeable = False
    return array
