"""A table with a row per event, as a data set."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayestpp.data.events import EventDataset
from bayestpp.data.read.axis import Axis
from bayestpp.data.read.column import MISSING
from bayestpp.data.read.marks import read_types, roles_by_code
from bayestpp.data.read.order import sort_rows
from bayestpp.data.read.sequences import Sequences
from bayestpp.data.read.summaries import refuse_summary_row
from bayestpp.data.read.table import read_table
from bayestpp.data.read.window import read_window
from bayestpp.data.roles import TokenRoles, TypeList
from bayestpp.errors import DataError


def read_events(
    source: Any,
    *,
    time: Any,
    mark: Any = None,
    sequence: Any = None,
    magnitude: Any = None,
    covariates: str | Sequence[Any] | None = None,
    subjects: Any = None,
    start: Any = None,
    end: Any = None,
    unit: str | None = None,
    score_from: Any = None,
    label: Any = None,
    D: int | None = None,
    type_names: Sequence[str] | None = None,
    token_roles: TokenRoles | None = None,
    context_types: TypeList | None = None,
    ignored_types: TypeList | None = None,
    absorbing_types: TypeList | None = None,
    sheet: str | int | None = None,
    subjects_sheet: str | int | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    missing: Sequence[str] = MISSING,
    dayfirst: bool | None = None,
    timezone: str | None = None,
    time_format: str | None = None,
    repeated_hour: str | None = None,
) -> EventDataset:
    """Read a table with one row per event, in any order.

    Parameters
    ----------
    source
        A path or open file (CSV, TSV, JSON Lines, Parquet or Excel, perhaps compressed), or a
        pandas, Polars or Arrow table.
    time, mark, sequence, magnitude
        The columns with each event's time (a number, timestamp or duration), type, sequence and
        size. Text marks become sorted type names. Whole numbers that start at 0 are type indices;
        other codes, such as 1, 2, 3 or 200, 404, become names.
    covariates, label
        Columns that are constant within a sequence.
    subjects
        A table with a row per sequence, matched on `sequence`. It brings in those with no events,
        and may hold `start`, `end`, `score_from`, the covariates and the label.
    start
        When observation began: a time or a column. It becomes time 0 and sets `has_origin`.
        Without it numbers stay as they are, and timestamps count from the earliest.
    end
        When observation ended: a time, a column, "latest" (the table's last time) or
        "last_event" (each sequence's own, which inflates rates). Several sequences need it.
    unit
        What timestamps are converted to ("days" by default), or what numbers already are.
    score_from
        A time or a column; events up to it are history only. It becomes `T_start`.
    D, type_names
        The number of types or their names in order, including any that never occur.
    token_roles, context_types, ignored_types, absorbing_types
        See `TokenRoles`; the lists replace those of `token_roles`.
    sheet, subjects_sheet, separator, encoding, decimal, missing
        How the files are written; see `read_table`.
    dayfirst, timezone, time_format, repeated_hour
        How the times are written; see `read_table`.

    Examples
    --------
    >>> orders = {"at": ["2024-01-03", "2024-01-01"], "kind": ["buy", "view"]}
    >>> read_events(orders, time="at", mark="kind", end="2024-01-08")
    EventDataset(1 sequences, 2 events, D=2, in days)
    """
    if subjects is not None and sequence is None:
        raise DataError("subjects needs sequence=: the column that both tables identify rows by.")
    covariates = [covariates] if isinstance(covariates, str) else covariates
    covariates = [] if covariates is None else list(covariates)
    bounds = [bound for bound in (start, end, score_from) if isinstance(bound, str)]
    written: dict[str, Any] = {
        "optional": [*covariates, *bounds, *([] if label is None else [label])],
        "separator": separator,
        "encoding": encoding,
        "decimal": decimal,
        "missing": missing,
        "dayfirst": dayfirst,
        "timezone": timezone,
        "time_format": time_format,
        "repeated_hour": repeated_hour,
    }
    columns = [name for name in (time, mark, sequence, magnitude) if name is not None]
    table = read_table(source, columns, sheet=sheet, **written)
    refuse_summary_row(table, [mark, sequence], type_names)
    if subjects is not None:
        subjects = read_table(subjects, [sequence], sheet=subjects_sheet, **written)
        subjects.name = subjects.name.replace("The table", "The subjects table")
        refuse_summary_row(subjects, [sequence])
    if not len(table) and not subjects:
        raise DataError(f"{table.name} has no events, so there is nothing to score.")

    types = None
    if mark is not None:
        types, type_names = read_types(table[mark], type_names, D)
    lists = {"context": context_types, "ignored": ignored_types, "absorbing": absorbing_types}
    given: dict[str, Any] = {f"{role}_types": v for role, v in lists.items() if v is not None}
    roles = roles_by_code(replace(token_roles or TokenRoles(), **given), type_names)

    sequences = Sequences(table, sequence, subjects)
    axis = Axis(table[time], unit)
    if start is None and roles.has_origin:
        if axis.clock.dated:
            raise DataError("has_origin needs start=: the date at which observation began.")
        start = 0
    times, window = read_window(axis, sequences, start, end, score_from)
    sizes = None if magnitude is None else table[magnitude].numbers().astype(np.float64)
    ordered, types, sizes = sort_rows(sequences.of_row, times, types, sizes)
    return EventDataset.from_arrays(
        ordered,
        types,
        sequences.offsets(),
        magnitudes=sizes,
        covariates=sequences.covariates(covariates),
        labels=None if label is None else sequences.labels(label),
        ids=sequences.ids,
        D=D,
        type_names=type_names,
        token_roles=replace(roles, has_origin=start is not None),
        table="unmarked" if mark is None else "marked",
        **window,
    )
