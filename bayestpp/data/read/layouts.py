"""Events in the layouts of other libraries."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayestpp import limits
from bayestpp.data.clock import Clock
from bayestpp.data.events import EventDataset
from bayestpp.data.read.formats import read_records
from bayestpp.data.read.source import name_of, read_bytes, to_utf8
from bayestpp.data.roles import TokenRoles
from bayestpp.data.sequence import MVEventData
from bayestpp.data.validate import as_times
from bayestpp.errors import DataError


def read_tick(
    timestamps: Sequence[Any],
    *,
    end: Any = None,
    unit: str | None = None,
    type_names: Sequence[str] | None = None,
    token_roles: TokenRoles | None = None,
) -> EventDataset:
    """Read tick's layout: a list with one array of times per type, or a list of such lists.

    Parameters
    ----------
    timestamps
        One realisation, or several with the same types.
    end
        When observation ended: a time, one per realisation, "latest" or "last_event". Several
        realisations need it.
    unit
        The unit that the times are in.
    type_names, token_roles
        As for `EventDataset`. By default observation starts at 0, as in tick.

    Examples
    --------
    >>> read_tick([[0.5, 2.0], [1.0], []], end=4.0)
    EventDataset(1 sequences, 3 events, D=3)
    """
    try:
        nested = any(np.ndim(item[0]) > 0 for item in timestamps if len(item))
    except (TypeError, ValueError, KeyError) as error:
        raise DataError("Expected a list with one array of times per type.") from error
    realisations = list(timestamps) if nested else [timestamps]
    if not (D := len(realisations[0])):
        raise DataError("Expected a list with one array of times per type; this one is empty.")
    limits.check(D, "MAX_TYPES", "event types", "Is the list one of sequences rather than types?")
    roles = token_roles or TokenRoles(has_origin=True)
    merged = [_merge(arrays, b, D, roles) for b, arrays in enumerate(realisations)]
    last = np.array([times.max(initial=-np.inf) for times, _ in merged])
    if end is None and len(merged) > 1:
        raise DataError(
            "With several realisations, say when observation ended with end=: a time, one per "
            "realisation, 'latest' or 'last_event'."
        )
    if end is None or isinstance(end, str):
        end = {None: last, "last_event": last, "latest": last.max()}.get(end, end)
    try:
        ends = np.broadcast_to(np.asarray(end, dtype=float), len(merged))
    except (TypeError, ValueError) as error:
        raise DataError(f"end must be one time, {len(merged)} times or 'latest'.") from error
    return EventDataset.from_arrays(
        np.concatenate([times for times, _ in merged]),
        np.concatenate([types for _, types in merged]),
        np.cumsum([0, *(len(times) for times, _ in merged)]),
        T_obs=ends,
        D=D,
        type_names=type_names,
        token_roles=roles,
        clock=Clock(unit),
    )


def _merge(arrays: Any, b: int, D: int, roles: TokenRoles) -> tuple[np.ndarray, np.ndarray]:
    if len(arrays) != D:
        raise DataError(f"Realisation {b} has {len(arrays)} types, but the first has {D}.")
    per_type = []
    for d, array in enumerate(arrays):
        try:
            per_type.append(as_times(array))
            if roles.has_origin and per_type[-1].min(initial=0) < 0:
                raise DataError("a time is negative, but observation starts at 0.")
        except DataError as error:
            raise DataError(f"Realisation {b}, type {d}: {error}") from error
    times = np.concatenate(per_type)
    order = np.argsort(times, kind="stable")
    return times[order], np.repeat(np.arange(D), list(map(len, per_type)))[order]


def read_easytpp(
    source: Any,
    *,
    unit: str | None = None,
    type_names: Sequence[str] | None = None,
    token_roles: TokenRoles | None = None,
) -> EventDataset:
    """Read EasyTPP's JSON or JSON Lines layout, which has one object per sequence.

    As in EasyTPP, a sequence's first event is history only and its last event ends it. The keys
    read are `time_since_start`, `type_event` and, if there, `dim_process` and `seq_idx`.

    Parameters
    ----------
    source
        A path or open file, perhaps compressed. Pickles are not read, since they can run code.
    unit
        The unit that the times are in.
    type_names, token_roles
        As for `EventDataset`.
    """
    name, data = name_of(source), read_bytes(source)
    if data[:1] == b"\x80":
        raise DataError(f"{name} is a pickle, which can run code. Use EasyTPP's JSON files.")
    records = read_records(bytes(to_utf8(data, None, name)), name)
    if not records:
        raise DataError(f"{name} has no sequences.")
    sequences = [_sequence(record, f"{name}, row {row}") for row, record in records.items()]
    D, *others = (record.get("dim_process") for record in records.values())
    if any(other != D for other in others) or not (D is None or type(D) is int):
        raise DataError(f"{name}: dim_process must be one whole number, the same in every row.")
    ids = [record.get("seq_idx") for record in records.values()]
    named = all(type(k) is int for k in ids) and len(set(ids)) == len(ids)
    dataset = EventDataset(sequences, D=D, type_names=type_names, token_roles=token_roles)
    return dataset.replace(clock=Clock(unit), ids=ids if named else None)


def _sequence(record: dict[str, Any], where: str) -> MVEventData:
    for key in ("time_since_start", "type_event"):
        if not isinstance(record.get(key), list):
            raise DataError(f"{where} has no list {key!r}; its keys are {list(record)[:30]}.")
    times = record["time_since_start"]
    if record.get("seq_len", len(times)) != len(times):
        raise DataError(f"{where}: seq_len is {record['seq_len']}, but it has {len(times)} times.")
    try:
        if not times:  # a window of length 0, which scores nothing
            return MVEventData([], record["type_event"], T_obs=0.0, T_start=0.0)
        return MVEventData(times, record["type_event"])
    except (DataError, OverflowError) as error:
        raise DataError(f"{where}: {error}") from error
