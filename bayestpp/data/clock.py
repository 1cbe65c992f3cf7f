"""How the numbers on a time axis relate to the calendar."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

from bayestpp.errors import DataError

UNIT_SECONDS = {
    "nanoseconds": 1e-9,
    "microseconds": 1e-6,
    "milliseconds": 1e-3,
    "seconds": 1.0,
    "minutes": 60.0,
    "hours": 3600.0,
    "days": 86400.0,
    "weeks": 7 * 86400.0,
    "months": 365.25 / 12 * 86400.0,
    "years": 365.25 * 86400.0,
}
_SHORT = ("ns", "us", "ms", "s", "min", "h", "d", "w", "mo", "y")
_SPELLINGS = {
    spelling: name
    for name, short in zip(UNIT_SECONDS, _SHORT, strict=True)
    for spelling in (name, name[:-1], short)
}


@dataclass(frozen=True)
class Clock:
    """The unit and zero of a time axis.

    Parameters
    ----------
    unit
        A key of `UNIT_SECONDS` (or its singular or short form); None for plain numbers.
    dated
        Whether the times were timestamps. Origins are then Unix seconds, and otherwise numbers
        on the source's own axis.
    origin
        What time 0 stands for; None if each sequence counts from a start of its own.
    timezone
        The zone in which to show dates; None for timestamps that had none.
    """

    unit: str | None = None
    dated: bool = False
    origin: float | None = 0.0
    timezone: str | None = None

    def __post_init__(self) -> None:
        if self.unit is not None:
            if str(self.unit).lower() not in _SPELLINGS:
                raise DataError(f"Unknown unit {self.unit!r}; use one of {list(UNIT_SECONDS)}.")
            object.__setattr__(self, "unit", _SPELLINGS[self.unit.lower()])

    @property
    def seconds(self) -> float:
        """The length of one unit."""
        if self.unit is None:
            raise DataError(
                "These times are plain numbers with no unit, so durations do not apply. "
                "Give numbers, or state the unit with read_events(unit=...)."
            )
        return UNIT_SECONDS[self.unit]

    def instant(self, date: Any) -> float:
        """A date as Unix seconds; one with no offset is in this clock's zone."""
        import pandas as pd

        if not self.dated:
            raise DataError(f"These data have no dates, so give times as numbers, not {date!r}.")
        try:
            stamp = pd.Timestamp(date)
            return (
                stamp if stamp.tzinfo else stamp.tz_localize(self.timezone or "UTC")
            ).timestamp()
        except (TypeError, ValueError) as error:
            raise DataError(
                f"Cannot read the date {date!r}; write it like '2024-01-31'."
            ) from error

    def durations(self, waits: Any) -> np.ndarray:
        """Numbers, or durations such as "7D" and `timedelta`, as numbers in this unit."""
        given = np.asarray(waits)
        if given.dtype.kind in "fiu":
            return given.astype(np.float64)
        if given.dtype.kind == "M":
            raise DataError("A wait is a duration, such as '7D', and not a date.")
        if given.dtype.kind == "m":
            if np.datetime_data(given.dtype)[0] in "YM":
                return given / np.timedelta64(1, "M") * UNIT_SECONDS["months"] / self.seconds
            return np.asarray(given / np.timedelta64(1, "s") / self.seconds)
        items = np.asarray(waits, dtype=object)
        return np.array([self._duration(item) for item in items.flat]).reshape(items.shape)

    def _duration(self, wait: Any) -> float:
        import pandas as pd

        if not isinstance(wait, timedelta | np.timedelta64):
            try:
                return float(wait)
            except (TypeError, ValueError):
                wait = str(wait).strip()
        seconds = self.seconds
        try:
            if isinstance(wait, str):
                number = wait.lower().rstrip("abcdefghijklmnopqrstuvwxyz")
                unit = _SPELLINGS.get(wait[len(number) :].lower())
                if re.fullmatch(r"[\d. ]+m|[^T]*\d ?M(?![A-Za-z]).*", wait):
                    raise ValueError("m could be minutes or months")
                if unit and number.strip().replace(".", "", 1).isdigit():
                    return float(number) * UNIT_SECONDS[unit] / seconds
            return pd.Timedelta(wait) / pd.Timedelta(seconds=1) / seconds
        except ValueError as error:
            raise DataError(
                f"Cannot read {wait!r} as a duration; write it like '90min', '12h', '7D' or '3mo'."
            ) from error
