"""Matching the names that a user asks for to the header of a table."""

import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any

from bayestpp.errors import DataError

TITLE_ROWS = 100
"""How far down a file the header may lie."""


def loose(name: Any) -> str:
    """A name without its case, padding, and choice of spaces or underscores."""
    text = unicodedata.normalize("NFKC", str(name)).casefold().replace("_", " ")
    return " ".join(text.strip().lstrip("#\ufeff").split())


def find(name: Any, header: Sequence[Any], table: str) -> int | None:
    """The position of a column; an exact match wins over a loose one."""
    found = [k for k, cell in enumerate(header) if cell == name]
    found = found or [k for k, cell in enumerate(header) if loose(cell) == loose(name)]
    if len(found) > 1:
        raise DataError(f"{table} has {len(found)} columns named {name!r}; rename all but one.")
    return found[0] if found else None


def unknown(name: Any, header: Sequence[Any], table: str) -> str:
    """The message for a column that is not there."""
    names = {loose(cell): str(cell).strip()[:40] for cell in header if loose(cell)}
    nearest = get_close_matches(loose(name), names, n=1, cutoff=0.5)
    hint = f" Did you mean {names[nearest[0]]!r}?" if nearest else ""
    return f"{table} has no column {name!r}.{hint} Its columns are {list(names.values())[:30]}."


def count_found(names: Iterable[Any], row: Iterable[Any]) -> int:
    """How many of the names are cells of the row."""
    return len(set(map(loose, names)) & set(map(loose, row)))


def header_row(rows: Sequence[Sequence[str]], names: Sequence[Any]) -> int:
    """Of the rows that hold most of the names, the first of the widest."""

    def fit(k: int) -> tuple[int, int]:
        width = max((n for n, cell in enumerate(rows[k], 1) if cell.strip()), default=0)
        return count_found(names, rows[k]), width

    return max(range(min(len(rows), TITLE_ROWS)), key=fit)
