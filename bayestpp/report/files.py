"""Files that replace nothing unasked, and CSV in which names stay text."""

import csv
import errno
import os
import re
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def writable(path: str | PathLike[str], overwrite: bool) -> Path:
    """`path`, once it is clear that a file may be written there. Ask before the work starts."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, "That is a folder; give a file's name", str(path))
    if os.path.lexists(path) and not overwrite:
        remedy = "The file exists; choose another name, or replace it with overwrite=True"
        raise FileExistsError(errno.EEXIST, remedy, str(path))
    if path.exists() and not path.is_file():
        raise OSError(errno.EINVAL, "That is not a regular file; give a file's name", str(path))
    folder = path.resolve().parent
    if not folder.is_dir():
        raise FileNotFoundError(errno.ENOENT, "There is no such folder", str(folder))
    if not os.access(folder, os.W_OK):
        raise PermissionError(errno.EACCES, "The folder cannot be written to", str(folder))
    return path


def write(path: str | PathLike[str], fill: Callable[[Path], Any], overwrite: bool) -> Path:
    """Have `fill` write a file beside `path`, which takes that name only once it is whole."""
    target = writable(path, overwrite).resolve()
    with TemporaryDirectory(prefix=".partial-", dir=target.parent) as folder:
        partial = Path(folder, Path(path).name)  # its final name, which an archive records
        partial.touch(target.stat().st_mode & 0o777 if target.exists() else 0o666, exist_ok=False)
        fill(partial)
        writable(path, overwrite)
        partial.replace(target)
    return Path(path).expanduser()


def write_csv(table: "pd.DataFrame", file: Any) -> None:
    """Write `table`, with an apostrophe before any text that a spreadsheet would run.

    Text is always quoted, so that no other separator can start a cell within it.
    """
    import pandas as pd

    from bayestpp.data.read.column import FORMULA

    risky = re.compile(rf"^(?={FORMULA}|[\t\r\n])")

    def inert(cell: Any) -> Any:
        return risky.sub("'", cell) if isinstance(cell, str) and not cell[:1].isalnum() else cell

    table = table.copy(deep=False)
    for name in table.columns:
        if not pd.api.types.is_numeric_dtype(table[name]):
            table[name] = table[name].astype(object).map(inert)
    table.rename(columns=inert).to_csv(file, index=False, quoting=csv.QUOTE_NONNUMERIC)
