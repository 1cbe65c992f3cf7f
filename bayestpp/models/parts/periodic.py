"""Daily and weekly cycles on the local clock."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from numbers import Integral
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from bayestpp.data.clock import UNIT_SECONDS
from bayestpp.data.windows import Windows
from bayestpp.errors import DataError, ModelError
from bayestpp.models.base import Model
from bayestpp.models.parts.baselines import check_positive, rate_site
from bayestpp.models.parts.piecewise import Pieces, Piecewise, check_knots, local_powers
from bayestpp.models.parts.smoothing import loop, smooth
from bayestpp.models.sites import Site
from bayestpp.process.draws import Parameters

DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_DAY, _WEEK = UNIT_SECONDS["days"], UNIT_SECONDS["weeks"]
_MONDAY = 4 * _DAY  # 5 January 1970
_AHEAD = 30 * 52  # weeks past the data for which changes of the clock are followed


class _Calendar(NamedTuple):
    """A unit's seconds, the Monday (in Unix seconds) that is time 0, a zone, and weeks covered."""

    seconds: float
    monday: float = 0.0
    zone: str | None = None
    weeks: int = 0


@dataclass(frozen=True)
class Periodic(Piecewise):
    """The rate `mu` (D,) times a smooth cycle `daily` (D, knots) and a factor `weekly` (D, 7).

    Timestamps are read on the local clock, daylight saving included; the week starts on Monday.
    `daily` holds the weights of cubic B-splines that peak at equal steps from midnight. The
    default priors smooth both cycles and give each a mean of 1, so `mu` is the mean rate. The
    cycles repeat beyond the training window.

    Parameters
    ----------
    period
        One cycle of this length, in the data's unit, in place of the day and the week. Its site is
        `cycle` (D, knots). Times that are plain numbers need it, unless they have a unit: their 0
        is then taken as midnight at the start of a Monday.
    knots
        Of the cycle: 24, or 0, for no daily cycle, if the training data are dates with no times.
    weekly
        Whether days of the week differ.
    timezone
        The zone whose clock to follow; by default the training data's. Timestamps with no zone are
        read as they are written.
    """

    period: float | None = None
    knots: int | None = None
    weekly: bool = True
    timezone: str | None = None
    calendar: _Calendar | None = field(default=None, repr=False)
    level = "mu"

    def __post_init__(self) -> None:
        if self.period is not None and not isinstance(self.period, int | float | np.number):
            raise ModelError(f"period must be a number in the data's unit, not {self.period!r}.")
        check_positive("period", self.period)
        if not isinstance(self.knots, Integral | None):
            raise ModelError(f"knots must be a whole number, not {self.knots!r}.")
        if self._count or self.period or not self.weekly:
            check_knots(self._count, 3)
        if self.timezone is not None:
            _switches(self.timezone, 0.0, 1)

    @property
    def _count(self) -> int:
        return 24 if self.knots is None else int(self.knots)

    @property
    def _cycle(self) -> str:
        return "cycle" if self.period else "daily"

    @property
    def _days(self) -> int:
        return 7 if self.weekly and not self.period else 1

    def learn(self, model: Model, windows: Windows) -> Self:
        placed = self.on(windows)
        if self.knots is not None or self.period or placed.calendar is None:
            return replace(self, knots=self._count)
        times = windows.times + placed.offsets(windows)[windows.data.sequence_index]
        days = placed.pieces.local(torch.tensor(times))[0].numpy() * placed.calendar.seconds / _DAY
        dates = len(days) > 0 and np.abs(days - days.round()).max() < 1e-7
        return replace(self, knots=0 if dates and self.weekly else self._count)

    def on(self, windows: Windows) -> Self:
        ours, theirs = windows.schema.clock or windows.data.clock, windows.data.clock
        if self.period:
            return self
        if theirs.unit is None:
            raise DataError(
                "Daily and weekly cycles need timestamps, but these times are plain numbers. Give "
                "Periodic(period=...), or state their unit with read_events(unit=...)."
            )
        if not theirs.dated and (not ours.dated or ours.origin is None):
            if ours.dated and len(windows.times):
                raise DataError("This model follows the calendar, so the data need timestamps.")
            return replace(self, calendar=_Calendar(theirs.seconds))
        origins = _origins(windows)
        first = (origins + windows.beginning.time * theirs.seconds).min()
        monday = (first - _MONDAY) // _WEEK * _WEEK + _MONDAY - 52 * _WEEK
        weeks = int(((origins + windows.end * theirs.seconds).max() - monday) // _WEEK) + _AHEAD
        zone = (theirs if theirs.dated else ours).timezone
        zone = zone and (self.timezone or ours.timezone or zone)
        if self.timezone and not zone:
            raise DataError(
                f"These timestamps have no zone, so they cannot be moved to {self.timezone}. State "
                "theirs with read_events(timezone=...)."
            )
        return replace(self, calendar=_Calendar(theirs.seconds, monday, zone, weeks))

    def offsets(self, windows: Windows) -> np.ndarray:
        ours, theirs = windows.schema.clock or windows.data.clock, windows.data.clock
        if not theirs.dated and (not ours.dated or ours.origin is None):
            return windows.data.origins
        return (
            _origins(windows) - (self.calendar.monday if self.calendar else 0.0)
        ) / theirs.seconds

    def sites(self, model: Model) -> dict[str, Site]:
        D, M, sites = model.num_types, self._count, {"mu": rate_site(model)}
        if M:
            places = np.round(np.arange(M) * (self.period or 24) / M, 12)
            dims = {"phase" if self.period else "hour": tuple(places.tolist())}
            sites[self._cycle] = smooth(self._cycle, D, dims, loop(M), 1.5, _mean_one)
        if self._days > 1:
            sites["weekly"] = smooth("weekly", D, {"day": DAYS}, loop(7), 1.0, _mean_one)
        return sites

    def weights(self, p: Parameters) -> Tensor:
        weights = p["mu"][:, 0, 0, :, None]
        if self._days > 1:
            weights = weights * p["weekly"][:, 0, 0]
        if self._count:
            weights = (weights[..., None] * p[self._cycle][:, 0, 0, :, None]).flatten(2)
        return weights

    @cached_property
    def pieces(self) -> Pieces:
        seconds, monday, zone, weeks = self.calendar or _Calendar(_DAY)
        M, degree = max(self._count, 1), 3 if self._count else 0
        count, period = self._days * M, self._days * (self.period or _DAY / seconds)
        day, step = np.divmod(np.arange(count + 1) % count, M)
        index = M * day[:, None] + (step[:, None] + np.arange(degree + 1) - 1) % M
        powers = local_powers(np.arange(2.0 * degree + 2) * period / count, degree)
        edges = np.linspace(0.0, period, count + 1)
        pieces = Pieces(edges, index, powers.repeat(count + 1, 0), float(period))
        if zone is None:
            return pieces
        switches, offsets = _switches(zone, monday, weeks)
        return replace(pieces, switches=(switches - monday) / seconds, offsets=offsets / seconds)


def _mean_one(values: object, curve: Tensor) -> Tensor:
    return curve.softmax(-1) * curve.shape[-1]


def _origins(windows: Windows) -> np.ndarray:
    """Each sequence's time 0 in Unix seconds; plain numbers are on the training data's axis."""
    if windows.data.clock.dated:
        return windows.data.origins
    assert windows.schema.clock is not None
    return np.full(len(windows), windows.schema.clock.origin)


@lru_cache(maxsize=32)
def _switches(zone: str, start: float, weeks: int) -> tuple[np.ndarray, np.ndarray]:
    """When a zone's clock is changed, (Z,), and its lead over UTC, (Z + 1,), in seconds."""
    import pandas as pd

    def lead(seconds: np.ndarray) -> np.ndarray:
        utc = pd.DatetimeIndex(seconds.astype("M8[s]"), tz="UTC")
        return utc.tz_convert(zone).tz_localize(None).to_numpy("M8[s]").view(np.int64) - seconds

    days = int(start) + int(_DAY) * np.arange(7 * weeks)
    try:
        leads = lead(days)
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(f"Unknown time zone {zone!r}; write it like 'Europe/Paris'.") from error
    changed = np.flatnonzero(np.diff(leads))
    low, high = days[changed], days[changed + 1]
    while (high - low > 1).any():
        middle = (low + high) // 2
        early = lead(middle) == leads[changed]
        low, high = np.where(early, middle, low), np.where(early, high, middle)
    return high.astype(float), np.append(leads[0], leads[changed + 1]).astype(float)
