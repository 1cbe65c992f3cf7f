"""Any supported file or data frame as a table whose columns are found by name."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayestpp.data.read import formats, headers
from bayestpp.data.read.column import MISSING, Column, Spelling
from bayestpp.data.read.delimited import read_delimited
from bayestpp.data.read.source import is_file, name_of, read_bytes, to_utf8
from bayestpp.errors import DataError


class Table:
    """A table's cells. `table[name]` is a `Column`, and `name in table` tests for one.

    Attributes
    ----------
    frame : DataFrame
        The cells: text from CSV and Excel, and otherwise as stored. Its index is the row number
        that the user sees in the file, or the index of the frame that was given.
    header : list
        The names of all columns.
    name : str
        What messages call the table.
    """

    def __init__(self, frame: pd.DataFrame, name: str, spelling: Spelling) -> None:
        self.frame, self.name, self.spelling = frame, name, spelling
        self.header = list(frame.attrs.get("header", frame.columns))

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, name: Any) -> bool:
        return headers.find(name, list(self.frame.columns), self.name) is not None

    def __getitem__(self, name: Any) -> Column:
        position = headers.find(name, list(self.frame.columns), self.name)
        if position is None:
            raise DataError(headers.unknown(name, self.header, self.name))
        return Column(self.frame.iloc[:, position], str(name), self.name, self.spelling)


def read_table(
    source: Any,
    columns: Sequence[Any] = (),
    *,
    optional: Sequence[Any] = (),
    sheet: str | int | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    missing: Sequence[str] = MISSING,
    dayfirst: bool | None = None,
    timezone: str | None = None,
    time_format: str | None = None,
    repeated_hour: str | None = None,
) -> Table:
    """Read a file or data frame without reinterpreting any cell.

    Parameters
    ----------
    source
        A path or open file (CSV, TSV, JSON Lines, Parquet or Excel, perhaps compressed), a pandas,
        Polars or Arrow table, or a mapping of columns.
    columns, optional
        The columns that must and that may be there. Case, padding and underscores do not matter.
        The header is the row that holds them; with none named, every column is read.
    sheet
        A workbook's sheet, by name or position; by default the one that holds the columns.
    separator, encoding
        Of a text file, if what is found is wrong.
    decimal
        "." or ",", where the numbers leave it open.
    missing
        The words that mean "no value".
    dayfirst
        Whether 01/02/2024 is in February, where no other date settles it.
    timezone
        The zone of timestamps that carry no offset, such as "Europe/Berlin".
    time_format
        A `strptime` layout; "unix", "unix_ms", "unix_us" or "unix_ns"; or "number".
    repeated_hour
        "first" or "second": which is meant by a local time that came twice in autumn.
    """
    spelling = Spelling(decimal, dayfirst, timezone, time_format, repeated_hour, missing)  # type: ignore[arg-type]
    if not is_file(source):
        table = Table(formats.from_frame(source), "The table", spelling)
    else:
        name, names = name_of(source), [*columns, *optional]
        data = read_bytes(source)
        if data[:4] == b"PAR1":
            frame = formats.read_parquet(bytes(data), names, name)
        elif data[:4] in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            frame = _without_blank_rows(formats.read_workbook(bytes(data), names, sheet, name))
        elif not re.search(rb"\S", data := to_utf8(data, encoding, name)):
            raise DataError(f"{name} is empty.")
        elif re.match(rb"\s*(\{|\[\s*[{\]])", data):
            frame = formats.read_json(bytes(data), names, name)
        else:
            frame, spelling.separator = read_delimited(data, names, separator, name)
            frame = _without_blank_rows(frame)
        table = Table(frame, name, spelling)
    for column in columns:
        table[column]
    return table


def _without_blank_rows(frame: pd.DataFrame) -> pd.DataFrame:
    blank = np.flatnonzero(frame.iloc[:, 0] < "!")  # a quick sieve: empty, or led by white space
    for position in range(frame.shape[1]):
        if len(blank):
            blank = blank[(frame.iloc[blank, position].str.strip() == "").to_numpy(bool)]
    return frame.drop(index=frame.index[blank]) if len(blank) else frame
