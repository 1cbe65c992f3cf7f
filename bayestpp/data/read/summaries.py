"""Rows such as a spreadsheet's "Total", which would otherwise pass for data."""

from collections.abc import Sequence
from typing import Any

from pandas.api.types import is_list_like

from bayestpp.data.read.column import cell_text
from bayestpp.data.read.headers import loose
from bayestpp.data.read.table import Table
from bayestpp.errors import DataError

_WORDS = {"total", "totals", "grand total", "subtotal", "sum", "mean", "average", "median"}
PROBLEM = "looks like a summary row. Remove the row or, if it is data, call it something else."


def is_summary(cell: Any) -> bool:
    return isinstance(cell, str) and loose(cell).rstrip(": ") in _WORDS


def refuse_summary_row(table: Table, columns: Sequence[Any] = (), known: Any = None) -> None:
    """Refuse a first or last row that is called a summary in its index, first cell or `columns`.

    A word that other rows of the column have too, or that is `known`, names a customer or a type.
    """
    frame, known = table.frame, list(known) if is_list_like(known) else ()
    for row in (0, -1) if len(frame) > 1 else ():
        filled = [k for k, cell in enumerate(frame.iloc[row]) if cell_text(cell).strip()]
        named = [table[name].values.array for name in columns if name is not None]
        for values in (frame.index, *named, *(frame.iloc[:, k].array for k in filled[:1])):
            word = values[row]
            if is_summary(word) and word not in known and (values == word).sum() == 1:
                raise DataError(f"{table.name}, row {frame.index[row]}: {word!r} {PROBLEM}")
