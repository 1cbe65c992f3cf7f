"""Data and forecasts as plain tables, for the report and the command line."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from bayestpp.data.events import EventDataset
from bayestpp.data.steps import StepData
from bayestpp.data.windows import Windows
from bayestpp.errors import DataError
from bayestpp.forecast.bands import BAND
from bayestpp.forecast.counts import MAX_EVENTS
from bayestpp.forecast.forecast import Forecast
from bayestpp.plots.future import magnitude_option
from bayestpp.plots.subset import names_of, real_times

TITLES = {
    "chance": "Chance of at least one event",
    "next_type": "Chance that the next event has come and has each type",
    "count": "Number of events: its mean, and the range that it should fall in",
    "wait": "Wait within which the next event comes with each chance",
    "outcome": "Chance of each outcome",
}
_COLUMNS = ["quantity", "sequence", "origin", "within", "min_magnitude", "level", "step", "time"]
_COLUMNS += ["type", "item", "symbol", "label", *BAND, "median", "capped_fraction"]


def forecast_table(
    forecast: Forecast,
    within: Sequence[Any] = (),
    *,
    by_type: bool = False,
    counts: bool = False,
    min_magnitudes: Sequence[float] = (),
    levels: Sequence[float] = (),
    outcome_at: Any = False,
    seed: Any = 0,
    max_events: int = MAX_EVENTS,
) -> pd.DataFrame:
    """A row for each answer. `quantity` says which of `TITLES` it is."""
    if not len(within) and (by_type or counts or min_magnitudes):
        raise DataError("Types, counts and magnitudes are forecast for a wait, so give within=.")
    if len(levels) and len(min_magnitudes):
        raise DataError(
            "Quantiles are of the wait for an event of any size, so they do not go with "
            "min_magnitude. Ask for the chance at several waits instead."
        )
    parts, waits = [], list(within)
    sizes: list[Any] = list(min_magnitudes) or [None]
    for magnitude in sizes if waits else []:
        size = magnitude_option(forecast, magnitude)
        answers = {"chance": forecast.cdf(waits, **size)}
        if by_type:
            answers["next_type"] = forecast.cdf(waits, True, **size)
        if counts:
            answers["count"] = forecast.counts(waits, seed=seed, max_events=max_events, **size)
        for name, answer in answers.items():
            asked = answer.assign_coords(wait=np.array(waits, dtype=object)).rename(wait="within")
            parts.append(_rows(forecast, name, asked).assign(**size))
    if len(levels):
        parts.append(_rows(forecast, "wait", forecast.quantile(levels).rename(u="level")))
    if outcome_at is not False:
        if not hasattr(forecast, "outcome"):
            raise DataError("at_step needs a model whose hidden states stand for outcomes.")
        parts.append(_rows(forecast, "outcome", forecast.outcome(outcome_at)))
    table = pd.concat(parts, ignore_index=True)
    return table[[name for name in _COLUMNS if name in table]]


def _rows(forecast: Forecast, quantity: str, answer: xr.Dataset) -> pd.DataFrame:
    windows = forecast.windows
    if "type" in answer.dims:
        answer = answer.isel(type=np.flatnonzero(windows.predictable))
    origin = stamps(windows.data, windows.end, slice(None), "s")
    rows = answer.assign(origin=("sequence", origin)).to_dataframe(list(answer["estimate"].dims))
    rows = rows.reset_index().assign(quantity=quantity)
    names = [name for name in ("type", "symbol", "label") if name in rows]
    return rows.astype(dict.fromkeys(names, object))  # so that whole numbers stay whole


def sections(table: pd.DataFrame, unit: str | None, bands: bool) -> dict[str, pd.DataFrame]:
    """A `forecast_table` for reading: a titled table for each quantity, chances as percentages."""
    shown = {}
    for quantity, rows in table.groupby("quantity", sort=False):
        rows, title = rows.drop(columns="quantity").dropna(axis=1, how="all"), TITLES[str(quantity)]
        if quantity not in ("count", "wait"):
            rows[list(BAND)] = rows[list(BAND)].map(percent)
        if quantity != "count" and not bands:
            rows = rows.drop(columns=["lower", "upper"])
        if quantity == "wait" and unit:
            title += f", in {unit}"
        if "within" in rows and unit:
            rows["within"] = [x if isinstance(x, str) else _wait(x, unit) for x in rows["within"]]
        if "capped_fraction" in rows and not rows["capped_fraction"].any():
            rows = rows.drop(columns="capped_fraction")
        if "type" in rows and rows["type"].nunique() == 1:
            rows = rows.drop(columns="type")
        if table["sequence"].nunique() == 1:
            title += f" (from {figure(rows['origin'].iloc[0])})"
            rows = rows.drop(columns=["sequence", "origin"])
        shown[title] = rows
    return shown


def stamps(data: EventDataset, times: Any, sequence: Any, precision: str = "us") -> np.ndarray:
    """Times as the source had them: numbers, or ISO 8601 text in the data's zone."""
    real = real_times(data, times, sequence)
    if not data.clock.dated:
        return real
    dates = pd.DatetimeIndex(np.atleast_1d(real)).round(precision).as_unit(precision)
    zoned = dates.tz_localize("UTC").tz_convert(data.clock.timezone)
    local = zoned.tz_localize(None)
    _, first, which = np.unique(local - dates, return_index=True, return_inverse=True)
    offsets = np.array([zoned[k].isoformat(" ", "seconds")[19:] for k in first], dtype=object)
    return pa.array(local.to_numpy()).cast(pa.string()).to_numpy(False) + offsets[which]


def data_facts(windows: Windows) -> dict[str, str]:
    """The data as a model sees them, in a few lines."""
    data, roles = windows.data, windows.schema.roles
    facts = {"Sequences": f"{len(data):,}"}
    if empty := int((np.diff(data.offsets) == 0).sum()):
        facts["Sequences"] += f", of which {empty:,} with no events"
    if isinstance(data, StepData):
        observed = len(np.unique(data.step_of_event))
        facts["Steps"] = f"{data.lengths.sum():,}, of which {observed:,} observed"
        facts["Scores"] = f"0 to {data.num_symbols - 1}"
        if data.num_items > 1:
            facts["Items"] = _few(data.item_names)
    else:
        facts["Events"] = f"{len(data.times):,}, of which {windows.scored.sum():,} scored"
        b = real_times(data, windows.start, slice(None)).argmin()
        c = real_times(data, windows.end, slice(None)).argmax()
        ends = stamps(data, [windows.start[b], windows.end[c]], [b, c], "s")
        facts["Window"] = " to ".join(x if isinstance(x, str) else f"{x:.10g}" for x in ends)
        exposure = float((windows.end - windows.start).sum())
        facts["Time observed"] = f"{figure(exposure)} {data.clock.unit or 'time units'}"
        names = names_of(data)
        if data.D > 1:
            facts["Types"] = _few(names)
        for role in ("context", "ignored", "absorbing"):
            if listed := getattr(roles, f"{role}_types"):
                facts[f"{role.title()} types"] = _few([names[k] for k in listed])
    if data.magnitudes is not None and len(data.times):
        facts["Magnitudes"] = f"{data.magnitudes.min():g} to {data.magnitudes.max():g}"
    if data.covariates is not None:
        facts["Covariates"] = _few(list(data.covariates.columns))
    if data.labels is not None:
        tally = pd.Series(data.labels, dtype=object).fillna("unknown").value_counts()
        facts["Labels"] = _few([f"{label} ({count:,})" for label, count in tally.items()])
    return facts


def figure(value: Any) -> str:
    """A cell as text, with numbers to four significant figures."""
    if isinstance(value, float | np.floating):
        return (
            ""
            if np.isnan(value)
            else format(value, ",.0f" if 1e4 <= abs(float(value)) < 1e12 else ".4g")
        )
    return "" if value is None else str(value)


def percent(chance: float) -> str:
    """A chance that is never rounded to impossible or to certain."""
    if 0 < chance < 0.001:
        return f"{100 * chance:.2g}%"
    return ">99.9%" if chance > 0.999 else f"{chance:.1%}"


def _wait(wait: Any, unit: str) -> str:
    if not isinstance(wait, Real):
        return str(wait)
    return f"{float(wait):g} {unit.removesuffix('s') if wait == 1 else unit}"


def _few(names: Sequence[Any], most: int = 8) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest


def cells(table: pd.DataFrame) -> tuple[list[str], list[list[str]], list[bool]]:
    """A table as text: its header, its rows, and which columns hold figures."""
    rows = [[figure(cell) for cell in row] for row in table.itertuples(index=False)]
    numeric = [name in BAND or pd.api.types.is_numeric_dtype(x) for name, x in table.items()]
    return list(map(str, table.columns)), rows, numeric


def parameter_table(summary: pd.DataFrame) -> pd.DataFrame:
    """A posterior's summary with its names as a column, less columns that hold nothing."""
    table = pd.DataFrame(summary).rename_axis("parameter").reset_index()
    return table.dropna(axis=1, how="all")
