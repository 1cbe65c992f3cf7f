"""The time axis of a table: its own column, and the window bounds that are placed on it."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayestpp.data.clock import Clock
from bayestpp.data.read.column import Column, cell_text
from bayestpp.data.read.dates import UNIX_NANOSECONDS
from bayestpp.data.validate import as_times
from bayestpp.errors import DataError


class Axis:
    """A column of numbers, durations or timestamps, kept exact until it is differenced.

    Attributes
    ----------
    values : ndarray
        int64, float64 or datetime64, (N,).
    clock : Clock
        The unit and zone; its origin is not set.
    """

    def __init__(self, column: Column, unit: str | None) -> None:
        self.column, self.unit, layout = column, unit, column.spelling.time_format
        if layout not in (None, "number", *UNIX_NANOSECONDS) and "%" not in str(layout):
            raise DataError(
                f"time_format must be a layout such as '%d.%m.%Y', 'number', or one of "
                f"{list(UNIX_NANOSECONDS)}; got {layout!r}."
            )
        if column.values.dtype.kind == "f" and column.values.dtype.itemsize < 8:
            _check_precision(column)
        if column.values.dtype.kind == "m":
            self.clock = Clock(unit or "days")
            self.values = self._numbers(column)
        elif layout == "number" or (layout is None and column.is_numeric()):
            self.clock = Clock(unit)
            self.values = self._numbers(column)
            if layout is None:
                _refuse_compact_dates(column, self.values)
        else:
            stamps = column.stamps()
            self.clock = Clock(unit or "days", dated=True, timezone=stamps.zone)
            self.values = stamps.values

    def like(self, column: Column) -> "Axis":
        """For a table with no events: an empty axis of the kind that another column is on."""
        axis = Axis(column, self.unit)
        axis.column, axis.values = self.column, axis.values[:0]
        return axis

    def place(self, column: Column) -> np.ndarray:
        """Another column's values on this axis."""
        if not self.clock.dated:
            if column.values.dtype.kind != "m" and not column.is_numeric():
                if self.column.values.dtype.kind == "m":
                    return self.clock.durations(column.text())
                column.fail(
                    0,
                    f"is not a number, as the times in {self.column.name!r} are. If those are Unix "
                    "times, set time_format='unix' or 'unix_ms'.",
                )
            bounds = self._numbers(column)
            if self.column.values.dtype == np.float32:  # 0.3 means the event at 0.3
                narrow = bounds.astype(np.float32).astype(np.float64)
                return np.where(np.isin(narrow, self.values), narrow, bounds)
            return bounds
        if column.spelling.time_format is None and column.is_numeric():
            column.fail(0, f"is a number, but {self.column.name!r} holds dates; give a date.")
        zone = self.clock.timezone
        column.spelling = replace(column.spelling, timezone=zone)
        stamps = column.stamps()
        in_utc = column.table is None and re.search(r"(Z|UTC|\+00:?00)$", column.raw[0].as_py())
        if stamps.zone and not zone and not in_utc:
            column.fail(0, f"has a time zone, but {self.column.name!r} has none; set timezone=.")
        return stamps.values

    def argument(self, name: str, value: Any) -> Column:
        """A value given as an argument, as a column of one cell that is written the usual way."""
        if not pd.api.types.is_scalar(value):
            raise DataError(f"{name} must be one time or the name of a column, not {value!r:.60}.")
        spelling = replace(self.column.spelling, separator=None)
        if not isinstance(value, str) or re.fullmatch(r"[-+\d.e]+", value):
            spelling.decimal = "."
        if re.match(r"\d{4}-\d\d-\d\d", cell_text(value)):
            spelling.time_format = None
        return Column(pd.Series([value]), name, None, spelling)

    def since(self, values: np.ndarray, zero: np.ndarray) -> np.ndarray:
        """`values` less `zero`, in the clock's unit; integers and dates are subtracted exactly."""
        if not self.clock.dated:
            if np.abs(np.concatenate([_extremes(values), _extremes(zero)])).max() > 2**62:
                raise DataError(f"The times in {self.column.name!r} are too large to subtract.")
            return np.asarray(values - zero, dtype=np.float64)
        tick = np.datetime_data(np.result_type(values, zero))[0]
        seconds = np.concatenate([self.origin(_extremes(values)), self.origin(_extremes(zero))])
        if tick == "ns" and max(np.abs(seconds).max(), np.ptp(seconds)) > 9.2e9:
            raise DataError(
                f"With nanoseconds in {self.column.name!r}, all dates must lie between 1678 and "
                "2261 and within 290 years. Round the times to microseconds."
            )
        ticks = round(self.clock.seconds * 1e9) / (1 if tick == "ns" else 1000)
        return np.asarray((values - zero).view(np.int64) / ticks)

    def origin(self, zero: np.ndarray) -> np.ndarray:
        """Points of this axis as Unix seconds, or as the numbers that they are."""
        if self.clock.dated:
            return zero.view(np.int64) / (1e9 if zero.dtype == "M8[ns]" else 1e6)
        return zero.astype(np.float64)

    def _numbers(self, column: Column) -> np.ndarray:
        if column.values.dtype.kind == "m":
            column.refuse_missing(column.values.isna())
            return self.clock.durations(pd.TimedeltaIndex(column.values).values)
        numbers = column.numbers()
        return numbers if numbers.dtype.kind == "i" else numbers.astype(np.float64, copy=False)


def _extremes(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "M":
        ticks = values.view(np.int64)
        return np.array([ticks.min(), ticks.max()] if len(ticks) else [0]).view(values.dtype)
    return np.array([values.min(initial=0), values.max(initial=0)], dtype=np.float64)


def _check_precision(column: Column) -> None:
    times = np.sort(column.numbers())
    try:
        as_times(times)
    except DataError as error:
        raise DataError(f"{column.table}, column {column.name!r}: {error}") from error


def _refuse_compact_dates(column: Column, numbers: np.ndarray) -> None:
    """As numbers, 20240131 and 20240201 would be 70 days apart."""
    for layout, scale in (("%Y%m%d", 1), ("%Y%m%d%H%M", 10**4), ("%Y%m%d%H%M%S", 10**6)):
        if len(numbers) and 1850_0101 <= numbers[0] / scale < 2100_0000:
            text = [cell_text(number) for number in numbers[:1000].tolist()]
            if pd.to_datetime(text, format=layout, errors="coerce").notna().all():
                column.fail(
                    0, f"could be a date or a number; set time_format={layout!r} or 'number'."
                )
