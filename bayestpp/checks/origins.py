"""The times from which a backtest forecasts."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from bayestpp.checks.fitted import check_count
from bayestpp.data.steps import StepData
from bayestpp.data.windows import Windows
from bayestpp.errors import DataError


@dataclass(frozen=True)
class Origin:
    """An origin's name, one number that stands for it, and its time in each sequence, (B,)."""

    label: Any
    key: float
    times: np.ndarray


def read_origins(given: Any, windows: Windows, wait: float) -> list[Origin]:
    """Numbers, dates or a count, as distinct origins in order, each with a past and a future."""
    if isinstance(given, Integral):
        origins = _spaced(int(given), windows, wait)
    else:
        listed = list(given) if pd.api.types.is_list_like(given) else [given]
        if len({isinstance(x, Real) for x in listed}) != 1:
            raise DataError("origins must be a count, or one or more numbers, or dates.")
        origins = [
            _number(x, windows) if isinstance(x, Real) else _date(x, windows) for x in listed
        ]
    for x in origins:
        left = (windows.end - x.times)[windows.start <= x.times]
        if not (windows.start < x.times).any():
            raise DataError(f"Origin {x.label} has no data before it to fit. Choose a later one.")
        if not (left >= wait * (1 - 1e-9)).any():
            raise DataError(
                f"No sequence is observed for a wait of {wait:g} after origin {x.label}. Choose an "
                "earlier origin or a shorter wait."
            )
    return sorted({x.key: x for x in origins}.values(), key=lambda x: x.key)


def _spaced(count: int, windows: Windows, wait: float) -> list[Origin]:
    """Over the second half of the data; by the calendar if there is one."""
    check_count("The number of origins", count, 1)
    data = windows.data
    dated = data.clock.dated and np.ptp(data.origins) > 0
    zero = data.origins / data.clock.seconds if dated else 0.0
    first, last = (windows.start + zero).min(), (windows.end + zero).max() - wait
    times = np.linspace(last, min((first + last + wait) / 2, last), count)
    if dated:
        return [_instant(t * data.clock.seconds, windows) for t in times]
    return [_number(t, windows) for t in (np.floor(times) if isinstance(data, StepData) else times)]


def _number(time: Any, windows: Windows) -> Origin:
    data = windows.data
    if not np.isfinite(time := float(time)):
        raise DataError(f"An origin must be a finite time, not {time}.")
    shared = data.clock.dated and np.ptp(data.origins) == 0
    label = _stamp(data.origins[0] + time * data.clock.seconds, windows) if shared else time
    return Origin(label, time, np.full(len(data), time))


def _date(date: Any, windows: Windows) -> Origin:
    return _instant(windows.data.clock.instant(date), windows)


def _instant(seconds: float, windows: Windows) -> Origin:
    data = windows.data
    times = (seconds - data.origins) / data.clock.seconds
    return Origin(_stamp(seconds, windows), times[0] if np.ptp(times) == 0 else seconds, times)


def _stamp(seconds: float, windows: Windows) -> pd.Timestamp:
    stamp = pd.Timestamp(round(seconds * 1e6), unit="us", tz="UTC")
    return stamp.tz_convert(windows.data.clock.timezone)
