"""One sequence of events, and how several are packed for a data set."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayestpp.data.validate import as_bound, as_floats, as_times, as_types, check_packed, frozen
from bayestpp.errors import DataError

if TYPE_CHECKING:
    from bayestpp.data.events import EventDataset

SHARED = ("D", "token_roles", "type_names", "clock", "table")
"""The attributes of a data set that hold for all its sequences."""


class MVEventData:
    """One sequence of typed events. Its arguments are also its attributes.

    Parameters
    ----------
    time_points
        Event times, which do not decrease, (N,).
    event_types
        Integers from 0, (N,); all 0 if left out.
    T_obs
        When observation ended; the last event by default.
    T_start
        If given, only events after it are scored, and earlier ones are history.
    magnitudes
        One number per event, (N,).
    covariates
        Constant over the sequence: numbers, or a mapping from name to number or category.
    label
        The sequence's known outcome.
    sort
        Put the events in time order instead of refusing unordered ones.

    Examples
    --------
    >>> MVEventData([0.5, 1.2, 3.0], [0, 1, 0], T_obs=4.0)
    MVEventData(3 events, T_obs=4)
    """

    def __init__(
        self,
        time_points: Any,
        event_types: Any = None,
        *,
        T_obs: float | None = None,
        T_start: float | None = None,
        magnitudes: Any = None,
        covariates: Any = None,
        label: Any = None,
        sort: bool = False,
    ) -> None:
        times = as_times(time_points)
        types = as_types(event_types, len(times))
        if magnitudes is not None:
            magnitudes = as_floats(magnitudes, "magnitudes", len(times))
        if sort:
            order = np.argsort(times, kind="stable")
            times, types = times[order], types[order]
            magnitudes = None if magnitudes is None else magnitudes[order]
        if T_obs is None:
            known = [*times[-1:], *([] if T_start is None else [T_start])]
            if not known:
                raise DataError("A sequence with no events needs T_obs: when observation ended.")
            T_obs = max(known)
        if T_start is not None and not np.isfinite(float(T_start)):
            raise DataError(f"T_start is {T_start}; give a finite time or leave it out.")
        self.time_points, self.event_types = frozen(times), frozen(types)
        self.T_obs = as_bound(T_obs, times, time_points)
        self.T_start = None if T_start is None else as_bound(T_start, times, time_points)
        self.magnitudes = frozen(magnitudes)
        self.covariates, self.label, self.sort = covariates, label, sort
        self._source: tuple[EventDataset, int] | None = None
        ends, starts = np.array([self.T_obs]), np.array([self.T_start], dtype=float)
        check_packed(times, np.array([0, len(times)]), ends, starts, None)

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self).pop("alone", None)
        super().__setattr__(name, value)

    @cached_property
    def alone(self) -> "EventDataset":
        """The data set of this one sequence."""
        from bayestpp.data.events import EventDataset

        return EventDataset([self])

    def __len__(self) -> int:
        return len(self.time_points)

    def __repr__(self) -> str:
        return f"MVEventData({len(self)} events, T_obs={self.T_obs:g})"


def pack(sequences: list[MVEventData]) -> dict[str, Any]:
    """The arguments of `EventDataset.from_arrays`."""
    if not sequences:
        raise DataError("A data set needs at least one sequence.")
    for b, sequence in enumerate(sequences):
        if not isinstance(sequence, MVEventData):
            kind = type(sequence).__name__
            raise DataError(f"Sequence {b} is a {kind}; wrap its times in MVEventData.")
    fields = {
        "times": np.concatenate([s.time_points for s in sequences]),
        "types": np.concatenate([s.event_types for s in sequences]),
        "offsets": np.cumsum([0, *map(len, sequences)]),
        "T_obs": [s.T_obs for s in sequences],
        "T_start": np.array([s.T_start for s in sequences], dtype=float),
    }
    if magnitudes := _all_or_none([s for s in sequences if len(s)], "magnitudes"):
        fields["magnitudes"] = np.concatenate(magnitudes)
    if rows := _all_or_none(sequences, "covariates"):
        import pandas as pd

        fields["covariates"] = pd.DataFrame(
            [dict(r) if isinstance(r, Mapping | pd.Series) else _numbered(r) for r in rows]
        )
    if any(s.label is not None for s in sequences):
        fields["labels"] = np.array([s.label for s in sequences], dtype=object)
    return fields | _inherited(sequences)


def _inherited(sequences: list[MVEventData]) -> dict[str, Any]:
    """What sequences that were taken out of data sets bring with them."""
    sources = [s._source for s in sequences if s._source is not None]
    if not sources:
        return {}
    parents = list({id(parent): parent for parent, _ in sources}.values())
    kinds = {
        (p.type_names, p.clock.unit, replace(p.token_roles, ignored_types=())) for p in parents
    }
    if len(kinds) > 1:
        raise DataError(
            "These sequences come from data sets with different type names, units or roles. "
            "Read them as one table."
        )
    first = parents[0]
    fields = {name: getattr(first, name) for name in SHARED}
    fields["D"] = max(p.D for p in parents)
    if len(sources) < len(sequences):
        fields["D"] = None
    else:
        for name in ("origins", "capped", "T_entry", *(["ids"] if len(parents) == 1 else [])):
            fields[name] = [getattr(parent, name)[b] for parent, b in sources]
    return fields


def _all_or_none(sequences: list[MVEventData], name: str) -> list[Any]:
    values = [getattr(sequence, name) for sequence in sequences]
    missing = [value is None for value in values]
    if any(missing) and not all(missing):
        raise DataError(f"Sequence {missing.index(True)} has no {name}, although others do.")
    return [] if all(missing) else values


def _numbered(row: Any) -> dict[int, float]:
    return dict(enumerate(np.atleast_1d(np.asarray(row, dtype=float))))
