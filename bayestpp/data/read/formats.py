"""Parquet, Excel, JSON and data frames, each as a pandas frame indexed by row number."""

import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayestpp.data.read.column import CODED_TEXT, cell_text
from bayestpp.data.read.headers import TITLE_ROWS, count_found, header_row
from bayestpp.data.read.source import check_size
from bayestpp.errors import DataError, LimitError


def from_frame(source: Any) -> pd.DataFrame:
    """A pandas, Polars or Arrow table, or a mapping of columns. A named index is a column too."""
    if isinstance(source, pd.DataFrame):
        frame = source.copy(deep=False)
        for level in source.index.names:
            if level is not None and level not in frame.columns:
                frame[level] = source.index.get_level_values(level)
        return frame
    if hasattr(source, "collect"):
        source = source.collect()
    if hasattr(source, "to_pandas"):
        return pd.DataFrame(source.to_pandas())
    if isinstance(source, Mapping):
        try:
            return pd.DataFrame(source)
        except ValueError as error:
            raise DataError(f"These columns do not make a table: {error}.") from error
    raise DataError(
        f"Expected a path, an open file or a data frame, not {type(source).__name__}. "
        "For a list of arrays, one per type, use read_tick."
    )


def read_parquet(data: bytes, names: Sequence[Any], name: str) -> pd.DataFrame:
    """The named columns, with the others left empty. Rows count from 1."""
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
        header = file.schema_arrow.names
        wanted = [column for column in header if not names or count_found(names, [column])]
        check_size(8 * file.metadata.num_rows * len(wanted), name)
        coded = [column for column in wanted if _is_coded_text(file, column)]
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(data), read_dictionary=coded)
        batches, size = [], 0
        for batch in file.iter_batches(2**20 if coded else 2**16, columns=wanted):
            batch.validate(full=True)
            spelt = (pc.binary_length(batch[k].dictionary).take(batch[k].indices) for k in coded)
            size += batch.nbytes + sum(pc.sum(x, min_count=0).as_py() for x in spelt)
            check_size(size, name)
            batches.append(batch)
        table = pa.Table.from_batches(batches) if batches else file.schema_arrow.empty_table()
        frame = table.drop_columns(coded).replace_schema_metadata().to_pandas()
        for column in coded:
            frame.insert(wanted.index(column), column, pd.Series(table[column], dtype=CODED_TEXT))
    except LimitError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"Cannot read {name} as Parquet: {error}.") from error
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    frame.attrs["header"] = header
    return frame


def _is_coded_text(file: Any, name: str) -> bool:
    """Whether a column is text that takes so few bytes a row that it must be stored as codes."""
    if not file.num_row_groups or file.schema_arrow.names.count(name) > 1:
        return False
    group = file.metadata.row_group(0)
    chunks = (group.column(k) for k in range(group.num_columns))
    size = sum(x.total_uncompressed_size for x in chunks if x.path_in_schema == name)
    text = file.schema_arrow.field(name).type in (pa.string(), pa.large_string())
    return text and size < 4 * group.num_rows


def read_workbook(
    data: bytes, names: Sequence[Any], sheet: str | int | None, name: str
) -> pd.DataFrame:
    """The cells, as text, of the sheet that is asked for or that holds the named columns."""
    sheets = _sheets(data, name)
    if sheet is not None:
        title = list(sheets)[sheet] if sheet in range(len(sheets)) else sheet  # type: ignore[index]
        if title not in sheets:
            raise DataError(f"{name} has no sheet {sheet!r}; its sheets are {list(sheets)}.")
        sheets = {title: sheets[title]}
    found = {
        title: max(count_found(names, row) for row in rows[:TITLE_ROWS])
        for title, rows in sheets.items()
        if rows
    }
    if not found:
        raise DataError(f"{name} is empty.")
    best = [title for title in found if found[title] == max(found.values())]
    if len(best) > 1 and (found[best[0]] or not names):
        raise DataError(f"In {name}, the sheets {best} all fit; choose one with sheet=.")
    rows = [[cell_text(cell) for cell in row] for row in sheets[best[0]]]
    top = header_row(rows, names)
    index = pd.RangeIndex(top + 2, len(rows) + 1)
    return pd.DataFrame(rows[top + 1 :], index, rows[top], dtype="string[pyarrow]")


def _sheets(data: bytes, name: str) -> dict[str, list[list[Any]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if data.startswith(b"PK"):
            check_size(sum(f.file_size for f in zipfile.ZipFile(io.BytesIO(data)).filelist), name)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets, cells = {}, 0
        for title in book.sheet_names:
            sheet = book.get_sheet_by_name(title, load_merged_cells=False)
            check_size(8 * (cells := cells + sheet.total_height * sheet.total_width), name)
            sheets[title] = sheet.to_python(skip_empty_area=False)
        return sheets
    except (CalamineError, zipfile.BadZipFile, OSError, NotImplementedError, UnicodeError) as error:
        raise DataError(f"Cannot read {name} as a workbook: {error}.") from error


def read_records(data: bytes, name: str) -> dict[int, dict[str, Any]]:
    """The objects of a JSON array or of JSON Lines, by position or line, from 1."""
    whole = data.lstrip().startswith(b"[")
    records, number = {}, 0
    try:
        if whole:
            records = dict(enumerate(json.loads(data), 1))
        else:
            for number, line in enumerate(data.splitlines(), 1):
                if line.strip():
                    records[number] = json.loads(line.decode())
    except (ValueError, RecursionError) as error:
        where = name if whole else f"{name}, row {number},"
        raise DataError(f"{where} is not valid JSON: {error}.") from error
    for number, record in records.items():
        if not isinstance(record, dict):
            raise DataError(f'{name}, row {number}: expected an object such as {{"time": 1.5}}.')
    return records


def read_json(data: bytes, names: Sequence[Any], name: str) -> pd.DataFrame:
    """A row per object, and a column per named key."""
    records = read_records(data, name)
    header = list({key: None for record in records.values() for key in record})
    wanted = [key for key in header if not names or count_found(names, [key])]
    check_size(8 * len(records) * len(wanted), name)
    columns = {key: [record.get(key) for record in records.values()] for key in wanted}
    frame = pd.DataFrame(columns, index=list(records), dtype=object)
    frame.attrs["header"] = header
    return frame
