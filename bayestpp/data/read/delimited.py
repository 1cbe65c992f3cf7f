"""CSV and its relatives, read as text so that no cell is reinterpreted."""

import csv
import io
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from bayestpp.data.read.headers import TITLE_ROWS, header_row
from bayestpp.errors import DataError

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
_SAMPLE_BYTES = 2**20


def read_delimited(
    data: memoryview, names: Sequence[Any], separator: str | None, name: str
) -> tuple[pd.DataFrame, str]:
    """The cells of UTF-8 text, indexed by row number, and the separator between them."""
    sample = io.StringIO(str(data[:_SAMPLE_BYTES], "utf-8", "ignore"), newline="")
    lines = list(islice(sample, TITLE_ROWS))
    separator = separator or _sniff(lines)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise DataError(f"separator must be one character, such as ';'; got {separator!r}.")
    try:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
        rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
        top = header_row(rows, names)
        body = pa.py_buffer(data)[len("".join(lines[: ends[top]]).encode()) :]
        if len(rows[top]) == 1:
            separator = _NO_SEPARATOR
        return _cells(body, rows[top], separator, top + 2, name), separator
    except (csv.Error, pa.ArrowException) as error:
        raise DataError(f"Cannot read {name} as a table: {error}.") from error


def _sniff(lines: list[str]) -> str:
    import clevercsv

    dialect = clevercsv.Sniffer().sniff("".join(lines)[:10_000], delimiters=list(_SEPARATORS))
    return (dialect and dialect.delimiter) or ","


def _cells(body: Any, header: list[str], separator: str, first: int, name: str) -> pd.DataFrame:
    blank: list[int] = []
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        if row.text.replace(separator, "").strip():
            ragged.append(row)
            return "error"
        blank.append(row.number - 1)
        return "skip"

    keys = [str(k) for k in range(len(header))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body if len(body) else b"\n"),
            # Arrow knows the number of a bad row only when it reads on one thread.
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=2**22),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(keys, pa.large_string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        row = ragged[0]
        raise DataError(
            f"{name}, row {first + row.number - 1}: {row.text[:80]!r} has {row.actual_columns} "
            f"cells, but the header has {len(header)}. Mend or remove the row; if the separator "
            f"is not {separator!r}, set separator=."
        ) from error
    if any(_has_control_bytes(chunk) for column in table.columns for chunk in column.chunks):
        _check_quotes(body, separator, first, name)
    frame = table.to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))
    frame.columns = header
    frame.index = pd.RangeIndex(first, first + len(frame) + len(blank)).delete(np.array(blank, int))
    return frame


def _has_control_bytes(cells: Any) -> bool:
    """Whether a cell may hold a line break."""
    return bool(np.frombuffer(cells.buffers()[2] or b"", np.uint8).min(initial=255) <= ord("\r"))


def _check_quotes(body: Any, separator: str, first: int, name: str) -> None:
    """Arrow lets a stray quote swallow the rows after it; the csv module does not."""
    lines = io.TextIOWrapper(pa.BufferReader(body), "utf-8", newline="")
    row = first
    try:
        for _ in csv.reader(lines, delimiter=separator, strict=True):
            row += 1
    except csv.Error as error:
        raise DataError(f"{name}, row {row}: a quote is not closed properly ({error}).") from error
