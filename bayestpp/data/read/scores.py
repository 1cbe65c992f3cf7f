"""A long or wide table of scores, as `StepData`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from bayestpp import limits
from bayestpp.data.read.column import Column
from bayestpp.data.read.sequences import Sequences
from bayestpp.data.read.summaries import PROBLEM, is_summary, refuse_summary_row
from bayestpp.data.read.table import Table, read_table
from bayestpp.data.steps import StepData, packed_fields
from bayestpp.errors import DataError


def read_scores(
    source: Any,
    *,
    scores: Any,
    sequence: Any = None,
    step: Any = None,
    item: Any = None,
    label: Any = None,
    first_step: int | None = None,
    last_step: int | str | None = None,
    num_symbols: int | None = None,
    **written: Any,
) -> StepData:
    """Read scores from a long table (a row per visit) or a wide one (a row per sequence).

    Parameters
    ----------
    source
        A file or data frame, as for `read_events`. Rows may come in any order.
    scores
        In a long table, the column of scores, or one column per item. In a wide table, one column
        per step, in order, with None for a step that has no column; for several items, a mapping
        from each item's name to such a list. An empty cell, NA or -1 is a missing score.
    sequence
        The column that identifies the person. A wide table can do without.
    step
        The column of whole step numbers, such as weeks. Giving it makes the table long.
    item
        In a long table with a row per answer, the column that names the item.
    label
        The column of outcomes, which is empty where the outcome is unknown.
    first_step
        The number in `step` that becomes step 0. It must be given unless the earliest is 0.
    last_step
        The number in `step` at which labels hold. Sequences whose rows stop sooner are missing
        from then on. By default a labelled sequence runs to the table's last step, so that
        dropouts need no empty rows, and an unlabelled one to its own last row. "own" ends every
        sequence at its own last row.
    num_symbols
        How many values a score can take; by default the largest seen, plus one.
    written
        How the file is written: `sheet`, `separator`, `encoding`, `decimal` and `missing`, as
        for `read_table`.

    Examples
    --------
    >>> visits = {"id": ["a", "a", "b"], "week": [0, 2, 0], "phq": [14, 6, 11]}
    >>> read_scores(visits, sequence="id", step="week", scores="phq").scores
    [array([14, -1,  6]), array([11])]
    """
    lists = scores if isinstance(scores, Mapping) else {"0": scores}
    lists = {k: list(x) if is_list_like(x) else [x] for k, x in lists.items()}
    columns = [name for names in lists.values() for name in names if name is not None]
    if not columns or any(isinstance(name, list) for name in columns):
        raise DataError(
            "scores must name a column, or list some. For a wide table of several items, write "
            '{"sleep": ["sleep0", "sleep1"], "mood": ["mood0", "mood1"]}.'
        )
    if step is None and (item is not None or last_step is not None or first_step):
        raise DataError("item, first_step and last_step are for long tables; give step= too.")
    if step is not None and (sequence is None or isinstance(scores, Mapping)):
        raise DataError("A long table needs sequence=, and scores= as a column or a list of them.")
    others = [name for name in (sequence, step, item, label) if name is not None]
    table = read_table(source, [*columns, *others], **written)
    if not len(table):
        raise DataError(f"{table.name} has no rows of scores.")
    if step is None:
        refuse_summary_row(table)
    people = Sequences(table, sequence, None)
    if sequence is None:
        people.of_row = people.ids = np.arange(len(table))
    else:
        table[sequence].refuse(np.array([*map(is_summary, people.ids)])[people.of_row], PROBLEM)
    labels = None if label is None else _labels(people, table[label])
    if step is None:
        cells, lengths = _wide(table, people, lists, sequence)
        names = list(lists)
    else:
        steps, lengths = _steps(table[step], people, labels, first_step, last_step)
        cells, names = _long(table, columns, item, step, people, steps, lengths)
    fields = packed_fields(cells, lengths, labels, num_symbols, people.ids, names)
    return cast(StepData, StepData.from_arrays(**fields))


def _labels(people: Sequences, column: Column) -> np.ndarray:
    """Each sequence's label, which may be written on any of its rows."""
    spelling = replace(column.spelling, missing=(*column.spelling.missing, "-1"))
    column = Column(column.values, column.name, column.table, spelling)
    known = column.trimmed.is_valid().to_numpy()
    if column.is_numeric():
        values = column.numbers(allow_missing=True)
    else:
        values = column.text(allow_missing=True)
    known = known & (values != -1)
    labels = np.full(len(people), None, dtype=object)
    labels[people.of_row[known][::-1]] = values[known][::-1]
    column.refuse(
        known & (labels[people.of_row] != values),
        "differs from an earlier row of the same sequence, which can have only one label.",
    )
    return labels


def _values(column: Column) -> np.ndarray:
    values = column.numbers(allow_missing=True).astype(float)
    column.refuse(
        (values < -1) | (values % 1 > 0),
        "is not a score: scores are whole numbers from 0. If it is a code for no answer, list it "
        "in missing=.",
    )
    return values


def _wide(
    table: Table, people: Sequences, lists: Mapping[str, list[Any]], sequence: Any
) -> tuple[np.ndarray, np.ndarray]:
    if len(people) < len(table):
        table[sequence].refuse(
            pd.Series(people.of_row).duplicated(),
            "has a second row, but a wide table has one per sequence. For a long one give step=.",
        )
    if len(counts := {len(names) for names in lists.values()}) > 1:
        raise DataError("Every item needs one column per step; write None where it has none.")
    cells = np.full((len(people), steps := counts.pop(), len(lists)), np.nan)
    for i, names in enumerate(lists.values()):
        for k, name in enumerate(names):
            if name is not None:
                cells[people.of_row, k, i] = _values(table[name])
    return cells.reshape(-1, len(lists)), np.full(len(people), steps)


def _steps(
    column: Column, people: Sequences, labels: np.ndarray | None, first: Any, last: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's step from 0, and each sequence's length."""
    steps = column.numbers().astype(float)
    if first is None and (earliest := steps.min()) > 0 and earliest.is_integer():
        raise DataError(
            f"{column.table}: {column.name!r} starts at {earliest:.0f}, not 0. Give "
            f"first_step={earliest:.0f} if that is the first step, or else the number that is, "
            "such as first_step=0; steps before the first row then count as missed."
        )
    first = first or 0
    steps -= first
    column.refuse(
        steps % 1 > 0, "is not a whole step. Round it, or use MarkovModulated for irregular visits."
    )
    column.refuse(steps < 0, f"comes before first_step={first}; lower that, or remove the row.")
    ends = np.zeros(len(people))
    np.maximum.at(ends, people.of_row, steps)
    if isinstance(last, int | np.integer):
        column.refuse(steps > last - first, f"comes after last_step={last}; remove the row.")
        ends[:] = last - first
    elif last not in (None, "own"):
        raise DataError(f'last_step must be a whole number or "own", not {last!r}.')
    elif last is None and labels is not None:
        ends[pd.notna(labels)] = ends.max()
    remedy = f"Does {column.name!r} count steps from 0? If it starts later, give first_step."
    limits.check(ends.sum() + len(ends), "MAX_STEPS", "steps", remedy)
    return steps.astype(np.int64), ends.astype(np.int64) + 1


def _long(
    table: Table,
    columns: Sequence[Any],
    item: Any,
    step: Any,
    people: Sequences,
    steps: np.ndarray,
    lengths: np.ndarray,
) -> tuple[np.ndarray, list[str]]:
    rows = (np.cumsum(lengths) - lengths)[people.of_row] + steps
    if item is not None and len(columns) > 1:
        raise DataError("With item=, scores must be the one column that holds the answers.")
    index, names = (0, list(map(str, columns))) if item is None else table[item].categories()
    limits.check(len(names), "MAX_TYPES", "items", f"Does {item!r} name the items?")
    limits.check(float(lengths.sum()) * len(names), "MAX_VALUES", "scores", "Read fewer items.")
    table[step].refuse(
        pd.Series(rows * len(names) + index).duplicated(),
        "comes twice in one sequence. Remove the repeat or, if each row is one item, give item=.",
    )
    cells = np.full((lengths.sum(), len(names)), np.nan)
    for i, name in enumerate(columns):
        cells[rows, index + i] = _values(table[name])
    return cells, names
