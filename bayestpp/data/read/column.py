"""One column of a table, read as text, categories or numbers, with errors that name the row."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayestpp.errors import DataError

if TYPE_CHECKING:
    from bayestpp.data.read.dates import Stamps

MISSING = ("NA", "N/A", "NaN", "NULL", "#N/A", "<NA>", "NaT", "\\N", ".")
"""What, besides an empty cell, means "no value" in any case. Types are exempt."""

_NUMBER = {
    mark: rf"^[+-]?((\d+|[1-9]\d{{0,2}}([{group} '’]\d{{3}})+)(\{mark}\d*)?|\{mark}\d+)"
    r"([eE][+-]?\d+)?$|^[+-]?(?i:inf|infinity)$"
    for mark, group in (".,", ",.")
}
CODED_TEXT = pd.ArrowDtype(pa.dictionary(pa.int32(), pa.string()))
"""Text that repeats, as Parquet stores it."""
FORMULA = r"'*\s*[=+\-@＝＋－＠]"
"""How text begins that CSV files guard with an apostrophe, lest a spreadsheet run it."""
_GUARD = re.compile(f"^'(?={FORMULA})")
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


@dataclass
class Spelling:
    """How a table writes its values. None means: as the values themselves prove, or refuse."""

    decimal: str | None = None
    dayfirst: bool | None = None
    timezone: str | None = None
    time_format: str | None = None
    repeated_hour: str | None = None
    missing: tuple[str, ...] = MISSING
    separator: str | None = None

    def __post_init__(self) -> None:
        self.missing = (self.missing,) if isinstance(self.missing, str) else tuple(self.missing)
        choices = {"decimal": (".", ","), "dayfirst": (True, False)}
        for name, allowed in {**choices, "repeated_hour": ("first", "second")}.items():
            if (given := getattr(self, name)) not in (None, *allowed):
                raise DataError(f"{name} must be {allowed[0]!r} or {allowed[1]!r}, not {given!r}.")
        try:
            pd.Timestamp(0, tz=self.timezone)
        except (KeyError, ValueError, TypeError, OSError) as error:
            raise DataError(
                f"Unknown timezone {self.timezone!r}; give a name such as 'Europe/Berlin'."
            ) from error


class Column:
    """The cells of one column. Every method gives one value per row.

    Parameters
    ----------
    values
        The cells, indexed by the row numbers that the user sees.
    name, table
        What messages call the column and its table; no table for a value given as an argument.
    """

    def __init__(self, values: pd.Series, name: str, table: str | None, spelling: Spelling) -> None:
        self.values, self.name, self.table, self.spelling = values, name, table, spelling

    def __len__(self) -> int:
        return len(self.values)

    def fail(self, row: int, problem: str, count: int = 1) -> NoReturn:
        """Raise `DataError` about the cell at a position; `problem` follows the cell's value."""
        cell = cell_text(self.values.iloc[row]).strip()
        what = repr(cell[:60]) if cell else "the cell"
        if self.table is None:
            raise DataError(f"{self.name}={what} {problem}")
        where = f"{self.table}, row {self.values.index[row]}, column {self.name!r}"
        others = f" ({count:,} rows are like this.)" if count > 1 else ""
        raise DataError(f"{where}: {what} {problem}{others}")

    def refuse(self, bad: Any, problem: str) -> None:
        """Fail at the first row where `bad` is true, if there is one."""
        if (bad := np.asarray(bad, dtype=bool)).any():
            self.fail(int(bad.argmax()), problem, int(bad.sum()))

    def refuse_missing(self, missing: Any) -> None:
        self.refuse(missing, "is missing; fill it in or remove the row.")

    @cached_property
    def raw(self) -> Any:
        """The cells as Arrow text, untrimmed; a missing one is empty."""
        if isinstance(self.values.dtype, pd.StringDtype) or self.values.dtype == CODED_TEXT:
            text = pa.table([pa.array(self.values)], ["text"])["text"].cast(pa.large_string())
            return text.fill_null("") if text.null_count else text
        return pa.chunked_array([[cell_text(v) for v in self.values.tolist()]], pa.large_string())

    @cached_property
    def trimmed(self) -> Any:
        """The same with padding removed, and null where a cell is empty or says it is missing."""
        text = pc.replace_substring_regex(self.raw, "[\u00a0\u2009\u202f]", " ")
        text = pc.utf8_trim_whitespace(pc.replace_substring(text, "−", "-"))
        words = pa.array(["", *(word.lower() for word in self.spelling.missing)])
        return pc.if_else(pc.is_in(pc.utf8_lower(text), words), None, text)

    @cached_property
    def factorized(self) -> tuple[np.ndarray, Any]:
        """Each row's position among the distinct cells, or -1, and those cells."""
        if self.values.dtype == CODED_TEXT and not self.values.hasnans:
            coded = pa.table([pa.array(self.values)], ["text"])["text"].combine_chunks()
            codes = coded.indices.to_numpy()
            if np.bincount(codes, minlength=len(coded.dictionary)).all():
                return codes, coded.dictionary
        if self.values.dtype in (object, CODED_TEXT) or isinstance(
            self.values.dtype, pd.StringDtype
        ):
            coded = self.raw.dictionary_encode().combine_chunks()
            return coded.indices.to_numpy(), coded.dictionary
        return pd.factorize(self.values)  # type: ignore[return-value]

    def categories(self, *, allow_missing: bool = False) -> tuple[np.ndarray, list[str]]:
        """Each row's position among the sorted distinct texts, and those. Only "" is missing."""
        codes, distinct = self.factorized
        if not isinstance(distinct, pa.Array):
            distinct = pa.array([cell_text(value) for value in distinct.tolist()], pa.string())
        texts = [normalize("NFC", text.strip()) for text in distinct.to_pylist()]
        texts = [_GUARD.sub("", text) if text[:1] == "'" else text for text in texts]
        if all(_PLAIN_INTEGER.fullmatch(text.removesuffix(".0") or "0") for text in texts):
            texts = [text.removesuffix(".0") or text for text in texts]  # integers saved as floats
        names = sorted(set(texts) - {""})
        if all(map(_PLAIN_INTEGER.fullmatch, names)):
            names.sort(key=int)
        position = {name: k for k, name in enumerate(names)}
        codes = np.array([*(position.get(text, -1) for text in texts), -1]).take(codes)
        if not allow_missing:
            self.refuse_missing(codes < 0)
        return codes, names

    def text(self, *, allow_missing: bool = False) -> np.ndarray:
        """The cells as trimmed strings; None where one is empty."""
        codes, names = self.categories(allow_missing=allow_missing)
        return np.array([*names, None], dtype=object)[codes]

    def numbers(self, *, allow_missing: bool = False) -> np.ndarray:
        """Finite numbers, perhaps as int64; NaN where one is missing."""
        numbers = self._typed_numbers()
        if numbers is None:
            numbers = self._written_numbers()
        if not np.isfinite(numbers).all():
            self.refuse(np.isinf(numbers), "is infinite; give a finite number.")
            self.refuse_missing(np.isnan(numbers) & (not allow_missing))
        return numbers

    def stamps(self) -> "Stamps":
        """Dates or timestamps; none may be missing."""
        from bayestpp.data.read.dates import read_stamps

        return read_stamps(self)

    def is_numeric(self) -> bool:
        """Whether most values are numbers, so that any others are slips rather than categories."""
        if self.values.dtype.kind in "biufmM":
            return self.values.dtype.kind in "biuf"
        spread = np.arange(0, len(self), len(self) // 1000 + 1)
        sample = Column(self.values.iloc[spread], self.name, self.table, self.spelling).trimmed
        fits = pc.match_substring_regex(sample.drop_null(), "|".join(_NUMBER.values()))
        return bool(2 * fits.to_numpy().sum() >= len(fits))

    def _typed_numbers(self) -> np.ndarray | None:
        """Numbers that are stored as such, or all written plainly; otherwise None."""
        if self.values.dtype.kind in "biuf":
            if self.values.hasnans:
                return np.asarray(self.values.to_numpy(np.float64, na_value=np.nan))
            numbers = np.asarray(self.values.to_numpy())
            fits = numbers.dtype.kind != "f" and numbers.max(initial=0) < 2**63
            return (
                numbers.astype(np.int64) if fits else numbers.astype(np.result_type(numbers, 1.0))
            )
        marks = self.spelling.decimal
        points = marks is None and self.spelling.separator != ";"
        if points and (plain := _cast(self.raw)) is not None:
            return plain
        head = self.raw[:100]
        marks = marks or "".join(
            mark for mark in ".," if pc.all(pc.match_substring_regex(head, _NUMBER[mark])).as_py()
        )
        if marks == ",":
            return _cast(pa.chunked_array(map(_swap_marks, self.raw.chunks), self.raw.type))
        return _cast(self.raw) if marks == "." else None

    def _written_numbers(self) -> np.ndarray:
        """Numbers with padding, gaps, decimal commas or thousands marks."""
        text, readings, misfits = self.trimmed, {}, []
        for mark in self.spelling.decimal or ".,":
            misfit = ~pc.match_substring_regex(text, _NUMBER[mark]).fill_null(True).to_numpy()
            misfits.append(misfit)
            if not misfit.any():
                digits = pc.replace_substring_regex(text, f"[{'.,'.replace(mark, '')} '’]", "")
                readings[mark] = _cast(pc.replace_substring(digits, mark, "."))
        if not readings:
            self.refuse(np.all(misfits, axis=0), "is not a number; correct it.")
            self.refuse(min(misfits, key=np.sum), "has another decimal mark than the other rows.")
        first, *others = readings.values()
        assert first is not None
        for other in others:
            differs = (first != other) & ~np.isnan(first)
            if self.spelling.separator == ";" or pc.any(pc.match_substring(text, ",")).as_py():
                self.refuse(
                    differs, "could have decimals or thousands; set decimal='.' or decimal=','."
                )
        return first


def cell_text(value: Any) -> str:
    """A cell as a CSV file would hold it."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, float | np.floating):
        whole = float(value).is_integer() and abs(float(value)) < 2**63
        return str(int(value)) if whole else "" if value != value else str(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value.isoformat() if isinstance(value, date) else str(value)


def identifiers(names: list[str]) -> np.ndarray:
    """Texts as integers if that loses nothing, such as a leading zero; else as they are."""
    if all(map(_PLAIN_INTEGER.fullmatch, names)):
        return np.array(list(map(int, names)), dtype=np.int64)
    return np.array(names, dtype=object)


def _swap_marks(text: Any) -> Any:
    """Commas as points, and points as commas, which no cast takes."""
    *layout, letters = text.buffers()
    swapped = pa.py_buffer(bytes(letters or b"").translate(bytes.maketrans(b",.", b".,")))
    return pa.Array.from_buffers(text.type, len(text), [*layout, swapped], offset=text.offset)


def _cast(text: Any) -> np.ndarray | None:
    """Plain numbers as float64, or as int64 if they are integers that a float would round."""
    try:
        text[:100].cast(pa.float64())  # a cast that fails costs far more than one that works
        numbers = np.asarray(text.cast(pa.float64()).to_numpy())
    except pa.ArrowInvalid:
        return None
    if max(numbers.max(initial=0), -numbers.min(initial=0)) >= 2**53:
        with suppress(pa.ArrowInvalid):
            return np.asarray(text.cast(pa.int64()).to_numpy())
    return numbers
