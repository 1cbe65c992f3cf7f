"""Which sequence each row belongs to, and what is known of each sequence."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayestpp.data.read.column import Column, identifiers
from bayestpp.data.read.headers import unknown
from bayestpp.data.read.table import Table
from bayestpp.errors import DataError


class Sequences:
    """The sequences of a table of events and of its table of subjects, if it has one.

    Attributes
    ----------
    ids : ndarray
        The sorted identifiers, (B,).
    of_row : ndarray
        The sequence of each row of `events`, (N,).
    """

    def __init__(self, events: Table, sequence: Any, subjects: Table | None) -> None:
        self.events, self.subjects = events, subjects
        self.of_row, names = np.zeros(len(events), dtype=np.int64), ["0"]
        if sequence is not None:
            self.of_row, names = events[sequence].categories()
            absent = np.isin(np.char.lower(np.array(names, dtype=str)), _absent(events[sequence]))
            events[sequence].refuse(
                absent[self.of_row], "is missing. If it names a sequence, set missing=[]."
            )
        if subjects is not None:
            self._of_subject, listed = subjects[sequence].categories()
            subjects[sequence].refuse(
                pd.Series(self._of_subject).duplicated(),
                "is listed twice; subjects must have one row per sequence.",
            )
            self.of_row = pd.Index(listed, dtype=object).get_indexer(names)[self.of_row]
            events[sequence].refuse(self.of_row < 0, "has no row in subjects; add one.")
            names = listed
        self.ids = identifiers(names)

    def __len__(self) -> int:
        return len(self.ids)

    def offsets(self) -> np.ndarray:
        """Where each sequence's events begin once they are sorted, and their total, (B + 1,)."""
        if len(self) == 1:
            return np.array([0, len(self.of_row)])
        return np.append(0, np.cumsum(np.bincount(self.of_row, minlength=len(self))))

    def column(self, name: Any) -> Column | None:
        """A column of the subjects, or else of the events, with one row per sequence."""
        if self.subjects is not None and name in self.subjects:
            column, rows = self.subjects[name], np.argsort(self._of_subject)
        elif name in self.events:
            column = self.events[name]
            rows = self._first_rows(column)
        else:
            return None
        return Column(column.values.iloc[rows], column.name, column.table, column.spelling)

    def unknown(self, name: Any) -> str:
        """The message for a column that neither table has."""
        if self.subjects is None:
            return unknown(name, self.events.header, self.events.name)
        header = [*self.subjects.header, *self.events.header]
        return unknown(name, header, f"{self.events.name}, with its subjects,")

    def covariates(self, names: Sequence[Any]) -> pd.DataFrame | None:
        """Numbers, or categories as text; none may be missing."""
        columns = {str(name): _covariate(self._required(name)) for name in names}
        return pd.DataFrame(columns) if columns else None

    def labels(self, name: Any) -> np.ndarray:
        """Integers or text; None where the outcome is unknown."""
        column = self._required(name)
        text = pd.Series(column.text(allow_missing=True), dtype=object)
        known = column.trimmed.is_valid().to_numpy()
        labels = np.full(len(self), None, dtype=object)
        labels[known] = identifiers([cell.removesuffix(".0") for cell in text[known]]).tolist()
        return labels

    def _required(self, name: Any) -> Column:
        if (column := self.column(name)) is None:
            raise DataError(self.unknown(name))
        return column

    def _first_rows(self, column: Column) -> np.ndarray:
        """A row of each sequence, after checking that its other rows agree."""
        rows = np.full(len(self), -1)
        rows[self.of_row[::-1]] = np.arange(len(column))[::-1]
        if (rows < 0).any():
            raise DataError(
                f"Sequence {self.ids[rows.argmin()]} has no events, so it has no {column.name!r}. "
                "Put that column in subjects."
            )
        codes = column.categories(allow_missing=True)[0]
        column.refuse_missing((codes < 0) & (np.bincount(self.of_row, codes >= 0) > 0)[self.of_row])
        differs = codes != codes[rows][self.of_row]
        if differs.any() and column.is_numeric():  # 1 and 1.0 agree
            numbers = np.nan_to_num(column.numbers(allow_missing=True), nan=np.inf)
            differs = numbers != numbers[rows][self.of_row]
        for row in np.flatnonzero(differs)[:1]:
            b = self.of_row[row]
            column.fail(
                row,
                f"differs from row {column.values.index[rows[b]]} of the same sequence, "
                f"{self.ids[b]}. This column must be constant within a sequence.",
            )
        return rows


def _covariate(column: Column) -> np.ndarray:
    categorical = isinstance(column.values.dtype, pd.CategoricalDtype)
    text = column.text()
    if not categorical:
        padded = pd.Series(text).str.fullmatch(r"0[0-9]+").any()  # a code, such as a postcode
        if column.is_numeric() and not padded:
            return column.numbers().astype(np.float64)
        column.refuse(
            column.trimmed.is_null(),
            "is missing; fill it in or remove the sequence. If it is a category, set missing=[].",
        )
    return text


def _absent(column: Column) -> list[str]:
    """The identifiers that mean "none". NA is left out: it is also Namibia and North America."""
    return [word.lower() for word in column.spelling.missing if word != "NA"]
