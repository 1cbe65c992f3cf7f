"""Each sequence's zero and end, and its events' times between them."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayestpp.data.read.axis import Axis
from bayestpp.data.read.column import Column
from bayestpp.data.read.sequences import Sequences
from bayestpp.errors import DataError


def read_window(
    axis: Axis, sequences: Sequences, start: Any, end: Any, score_from: Any
) -> tuple[np.ndarray, dict[str, Any]]:
    """The time of each row, (N,), and the fields of an `EventDataset` that describe the windows."""
    if not len(axis.values) and end not in (None, "latest", "last_event"):
        axis = axis.like(_bound(axis, sequences, "end", end))
    shared = True
    if start is not None:
        column = _bound(axis, sequences, "start", start)
        zero, shared = axis.place(column), column.table is None
    elif axis.clock.dated and len(axis.values):
        zero = axis.values.view(np.int64).min(keepdims=True).view(axis.values.dtype)
    else:
        zero = np.zeros(1, axis.values.dtype)
    times = axis.since(axis.values, zero if shared else zero[sequences.of_row])
    if axis.values.dtype.kind == "i":
        axis.column.refuse(
            np.abs(times) > 2**53,
            "has more digits than a float holds. If it is a Unix time, set time_format='unix_ns'; "
            "otherwise give a start near it.",
        )
    if start is not None:
        _refuse_rows(axis, sequences, times < 0, "before the start", "start")
    T_obs = _ends(axis, sequences, end, times, zero)
    late = times > (T_obs[0] if (T_obs == T_obs[0]).all() else T_obs[sequences.of_row])
    _refuse_rows(axis, sequences, late, "after the end", "end")
    T_start = np.full(len(sequences), np.nan)
    if score_from is not None:
        T_start[:] = axis.since(axis.place(_bound(axis, sequences, "score_from", score_from)), zero)
    if start is not None:
        _refuse_sequences(sequences, T_obs < 0, "ends before it starts; check start= and end=.")
        T_start = np.where(T_start < 0, np.nan, T_start)
    _refuse_sequences(sequences, T_start > T_obs, "ends before score_from; move either.")
    origins = axis.origin(zero)
    clock = replace(axis.clock, origin=float(origins[0]) if shared else None)
    return times, {"T_obs": T_obs, "T_start": T_start, "origins": origins, "clock": clock}


def _ends(
    axis: Axis, sequences: Sequences, end: Any, times: np.ndarray, zero: np.ndarray
) -> np.ndarray:
    if end is None and len(sequences) > 1:
        raise DataError(
            f"There are {len(sequences):,} sequences, so say when observation ended with end=: a "
            "time, a column, 'latest' (the table's last time), or 'last_event' (each sequence's "
            "own, which inflates rates unless observation really stopped there)."
        )
    word = end if isinstance(end, str) and sequences.column(end) is None else None
    if end is None or word == "last_event" or (word == "latest" and not len(times)):
        T_obs = np.full(len(sequences), times.max(initial=-np.inf))
        if len(sequences) > 1:
            T_obs[:] = -np.inf
            np.maximum.at(T_obs, sequences.of_row, times)
        _refuse_sequences(
            sequences, np.isinf(T_obs), "has no event to end at; give end= a time or a column."
        )
        return T_obs
    if word == "latest":
        last = axis.values[
            [axis.values.view(np.int64 if axis.clock.dated else axis.values.dtype).argmax()]
        ]
    else:
        last = axis.place(_bound(axis, sequences, "end", end))
    return np.broadcast_to(axis.since(last, zero), len(sequences))


def _bound(axis: Axis, sequences: Sequences, name: str, value: Any) -> Column:
    """A bound as a column with a row per sequence, or with one row for all."""
    if isinstance(value, str):
        if (column := sequences.column(value)) is not None:
            return column
        if value[:1].isalpha() and sum(map(str.isdigit, value)) < 3:
            words = ", 'latest' or 'last_event'" if name == "end" else ""
            raise DataError(f"{name} must be a time, a column{words}. {sequences.unknown(value)}")
    return axis.argument(name, value)


def _refuse_rows(axis: Axis, sequences: Sequences, bad: np.ndarray, where: str, name: str) -> None:
    if bad.any():
        whose = sequences.ids[sequences.of_row[bad.argmax()]]
        window = f"sequence {whose}" if len(sequences) > 1 else "the window"
        axis.column.refuse(bad, f"lies {where} of {window}. Move {name}=, or remove the row.")


def _refuse_sequences(sequences: Sequences, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        raise DataError(f"Sequence {sequences.ids[bad.argmax()]} {problem}")
