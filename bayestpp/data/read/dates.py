"""A column as instants in time."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayestpp.data.read.column import Column
from bayestpp.errors import DataError

UNIX_NANOSECONDS = {"unix": 10**9, "unix_ms": 10**6, "unix_us": 10**3, "unix_ns": 1}
_YEAR_LAST = (
    r"^(?P<date>\d{1,2}[./-] ?\d{1,2}[./-] ?\d{4}|\d{1,2}[./]\d{1,2}[./]\d\d),?(?P<rest>[ T].*|)$"
)
_ISO = r"^\d{4}[-/.]\d\d?[-/.]\d\d?(?:[T ]|$)"
_TWELVE_HOURS = ("%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p")
_OFFSET = r"[T ]\d.*(Z|[+-]\d\d(:?\d\d)?)$"
_NOT_A_DATE = (
    "is not a valid date with its year, month and day. Correct it, or give the layout, as in "
    "time_format='%d.%m.%Y %H:%M'. In place of a zone's abbreviation, write its UTC offset."
)


@dataclass(frozen=True)
class Stamps:
    """Instants as datetime64 in microseconds, or nanoseconds if they need them.

    They are in UTC if there is a `zone`, the one to show them in, and otherwise as written.
    """

    values: np.ndarray
    zone: str | None


def read_stamps(column: Column) -> Stamps:
    """Dates or timestamps, in any spelling that leaves no doubt; none may be missing."""
    layout, zone = column.spelling.time_format, column.spelling.timezone
    if column.values.dtype.kind == "M":
        given = pd.DatetimeIndex(column.values)
        column.refuse_missing(given.isna())
        values, aware = _naive(given), np.array(given.tz is not None)
        zone = zone or getattr(given.tz, "key", None) or getattr(given.tz, "zone", None)
    elif layout in UNIX_NANOSECONDS and column.is_numeric():
        values, aware = _from_unix(column, UNIX_NANOSECONDS[layout]), np.array(True)
    elif layout and "%" in layout:
        values, aware = _from_layout(column, layout)
    else:
        try:
            values, aware = _from_plain_iso(column) or _from_text(column)
        except pd.errors.OutOfBoundsDatetime as error:
            raise DataError(
                f"With nanoseconds in {column.name!r}, all dates must lie between 1678 and 2261. "
                "Round the times to microseconds."
            ) from error
    if values.dtype != "M8[ns]" or not (values.view(np.int64) % 1000).any():
        values = values.astype("M8[us]", copy=False)
    if not aware.all() and zone is not None:
        values = np.where(aware, values, _to_utc(column, values, aware, zone))
    elif aware.any():
        column.refuse(~aware, "has no UTC offset, although other rows do; set timezone=.")
    return Stamps(values, zone or ("UTC" if aware.any() else None))


def _from_unix(column: Column, nanoseconds: int) -> np.ndarray:
    numbers = column.numbers()
    column.refuse(
        np.abs(numbers * (nanoseconds / 1e9)) > 9e9,
        f"is too large for time_format={column.spelling.time_format!r}; "
        f"the choices are {list(UNIX_NANOSECONDS)}.",
    )
    if numbers.dtype.kind == "i" or (numbers == np.floor(numbers)).all():
        return (numbers.astype(np.int64) * nanoseconds).view("M8[ns]")
    return np.rint(numbers.astype(float) * (nanoseconds / 1e3)).astype(np.int64).view("M8[us]")


def _from_layout(column: Column, layout: str) -> tuple[np.ndarray, np.ndarray]:
    column.refuse_missing(column.trimmed.is_null())
    try:
        parsed = pd.to_datetime(
            column.trimmed.to_pandas(), format=layout, errors="coerce", utc=True
        )
    except ValueError as error:
        raise DataError(f"Cannot use time_format={layout!r}: {error}.") from error
    column.refuse(parsed.isna(), f"does not fit time_format={layout!r}.")
    if "%y" in layout:
        parsed = parsed.mask(
            parsed.dt.year >= _last_short_year(), parsed - pd.DateOffset(years=100)
        )
    return _naive(parsed), np.array("%z" in layout.lower())


def _from_plain_iso(column: Column) -> tuple[np.ndarray, np.ndarray] | None:
    for unit, zone in (("us", None), ("us", "UTC"), ("ns", None), ("ns", "UTC")):
        try:
            column.raw[:100].cast(kind := pa.timestamp(unit, zone))
            return column.raw.cast(kind).to_numpy(), np.array(zone is not None)
        except pa.ArrowInvalid:
            continue
    return None


def _from_text(column: Column) -> tuple[np.ndarray, np.ndarray]:
    column.refuse_missing(column.trimmed.is_null())
    # dateutil would read GMT+1 the POSIX way, as an hour behind.
    text = pc.replace_substring_regex(column.trimmed, r"(GMT|UTC) ?([+-])", r"\2")
    text = _year_first(column, text).to_pandas()
    parsed = _iso(text.where(text.str.contains(_ISO)))
    for layout in _TWELVE_HOURS:  # far faster than dateutil, which would read them too
        if (left := parsed.isna() & text.str.endswith(("M", "m"))).any():
            read = pd.to_datetime(text[left], format=layout, errors="coerce", utc=True)
            parsed = parsed.combine_first(read.dt.as_unit("us"))
    if (left := parsed.isna()).any():
        for cell in (spelled := dict.fromkeys(text[left])):
            if (iso := _spelled_out(cell)) is None:
                column.refuse(text == cell, _NOT_A_DATE)
            spelled[cell] = iso
        text = text.mask(left, text[left].map(spelled))
        parsed = parsed.combine_first(_iso(text[left]))
        column.refuse(parsed.isna(), _NOT_A_DATE)
    return _naive(parsed), pc.match_substring_regex(pa.array(text), _OFFSET).to_numpy(False)


def _iso(text: pd.Series) -> pd.Series:
    return pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)


def _year_first(column: Column, text: Any) -> Any:
    """Dates such as 31/12/2024 rewritten as ISO, in the one order that fits every row."""
    parts = pc.extract_regex(text, _YEAR_LAST)
    if parts.null_count == len(parts):
        return text
    codes, distinct = pd.factorize(pc.struct_field(parts, "date").to_pandas())
    days = distinct.str.replace(r"[.-] ?|/ ", "/", regex=True)
    given = column.spelling.dayfirst
    readings = {
        dayfirst: _days(days, "%d/%m/" if dayfirst else "%m/%d/")
        for dayfirst in ((True, False) if given is None else (given,))
    }

    def rows(distinct: Any) -> np.ndarray:
        return np.append(distinct, False)[codes]

    misfits = {dayfirst: np.isnat(reading) for dayfirst, reading in readings.items()}
    order = min(misfits, key=lambda dayfirst: rows(misfits[dayfirst]).sum())
    name = "day-first" if order else "month-first"
    column.refuse(rows(misfits[order]), f"is not a valid {name} date; correct it or set dayfirst=.")
    if len(misfits) == 2 and not misfits[not order].any():
        column.refuse(
            rows(readings[True] != readings[False]),
            "could be day-first or month-first; set dayfirst=True or dayfirst=False.",
        )
    else:
        column.spelling.dayfirst = order  # the table's other columns are written the same way
    year_first = pd.to_datetime(days, format="%y/%m/%d", errors="coerce").values.astype("M8[D]")
    if given is None and not np.isnat(year_first).any():
        column.refuse(
            rows(np.full(len(days), np.ptp(year_first) < np.ptp(readings[order]))),
            "could begin or end with its year; set time_format='%y/%m/%d' or dayfirst=.",
        )
    future = readings[order] > np.datetime64(str(_last_short_year()))
    column.refuse(
        rows(future & ~days.str.contains(r"\d{4}")),
        "needs all four digits of its year, or a time_format with %y to put it in the past.",
    )
    iso = pa.array(readings[order].astype(str), text.type).take(pa.array(codes, mask=codes < 0))
    joined = pc.binary_join_element_wise(
        iso, pc.struct_field(parts, "rest"), pa.scalar("", text.type)
    )
    return pc.coalesce(joined, text)


def _days(days: pd.Index, layout: str) -> np.ndarray:
    long, short = (
        pd.to_datetime(days, format=layout + year, errors="coerce").values.astype("M8[D]")
        for year in ("%Y", "%y")
    )
    return np.where(np.isnat(long), short, long)


def _spelled_out(cell: str) -> str | None:
    """A date with a month's name or a 12-hour clock as ISO, or None if it is not a whole date."""
    from dateutil import parser, tz

    def zone(name: str | None, offset: int | None) -> Any:
        if name is not None and offset is None:
            raise ValueError("an abbreviation such as CST stands for several zones")
        return None if offset is None else tz.tzoffset(None, offset) if offset else UTC

    try:
        parsed = parser.parse(cell, default=datetime(4, 1, 1), tzinfos=zone)
        iso = parsed.isoformat()
    except (ValueError, ArithmeticError):
        return None
    # dateutil fills in and swaps fields at will, so keep only what the text itself says.
    numbers = [int(digits) for digits in re.findall(r"[0-9]{1,4}", cell)]
    named = any(map(parser.parserinfo().month, re.findall("[A-Za-z]+", cell)))
    ordered = named or numbers[:3] == [parsed.year, parsed.month, parsed.day]
    dated = parsed.year >= 1000 and (parsed.year in numbers or parsed.year < _last_short_year())
    return iso if ordered and dated else None


def _last_short_year() -> int:
    """A two-digit year read as this or later is more likely of the last century."""
    return date.today().year + 10


def _to_utc(column: Column, values: np.ndarray, aware: np.ndarray, zone: str) -> np.ndarray:
    local = pd.DatetimeIndex(values)
    one, other = (
        _naive(local.tz_localize(zone, ambiguous=np.full(len(local), summer), nonexistent="NaT"))
        for summer in (True, False)
    )
    column.refuse(
        np.isnat(one) & ~aware,
        f"does not exist in {zone}: the clocks skipped that hour. Correct it or timezone=.",
    )
    if column.spelling.repeated_hour is None:
        column.refuse(
            (one != other) & ~aware,
            f"came twice in {zone}, when the clocks went back. Write its UTC offset, or set "
            "repeated_hour='first' or 'second'.",
        )
    pick = np.maximum if column.spelling.repeated_hour == "second" else np.minimum
    return np.asarray(pick(one, other))


def _naive(stamps: Any) -> np.ndarray:
    index = pd.DatetimeIndex(stamps)
    return np.asarray((index if index.tz is None else index.tz_convert(None)).to_numpy())
