"""From a path or an open file to its bytes and its text."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bayestpp import limits
from bayestpp.errors import DataError

_COMPRESSED: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_CHUNK = 2**26


def is_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) or hasattr(type(source), "read")


def name_of(source: Any) -> str:
    """What messages call a file."""
    path = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return Path(path).name if isinstance(path, str | os.PathLike) else "The file"


def check_size(size: float, name: str) -> None:
    remedy = "Keep only the rows and columns that you need, or pass a data frame."
    limits.check(size, "MAX_TABLE_BYTES", f"bytes or more in {name}, unpacked,", remedy)


def read_bytes(source: Any) -> memoryview:
    """The contents of a local file, decompressed."""
    name = name_of(source)
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.is_dir():
            raise DataError(f"{path} is a folder; give the path of one file.")
        with path.open("rb") as file:
            check_size(size := path.stat().st_size, name)
            data = _read_whole(path) if size else _read_within_limit(file, name)
    else:
        data = _read_within_limit(source, name)
    for signature, unpack in _COMPRESSED.items():
        if data[: len(signature)] == signature:
            try:
                return _read_within_limit(unpack(io.BytesIO(data)), name)
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise DataError(f"{name} is damaged or cut short: {error}.") from error
    return data


def to_utf8(data: memoryview, encoding: str | None, name: str) -> memoryview:
    """Text in any encoding as UTF-8 with no byte-order mark."""
    values = np.asarray(data)
    if encoding is None and values.min(initial=1) > 0 and _is_utf8(data):
        return data[3:] if data[:3] == codecs.BOM_UTF8 else data
    if encoding is None:
        import chardet

        first = int(np.argmax(values - 1 >= 127))  # the first byte that is NUL or not ASCII
        sample = bytes(data[first if first > 1000 else 0 :][:100_000])
        found = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)
        encoding = found["encoding"]
    if encoding is None:
        raise DataError(f"{name} is not text, Parquet or Excel. If it is text, set encoding=.")
    try:
        text = str(data, encoding).encode().removeprefix(codecs.BOM_UTF8)
    except (UnicodeError, LookupError) as error:
        raise DataError(f"Cannot decode {name}: {error}. Set encoding=.") from error
    if (nul := text.find(b"\0")) >= 0:
        row = text.count(b"\n", 0, nul) + 1
        raise DataError(f"{name}, row {row}, holds a NUL byte: it is damaged, or needs encoding=.")
    return memoryview(text)


def _is_utf8(data: memoryview) -> bool:
    buffers = [None, pa.py_buffer(np.array([0, len(data)])), pa.py_buffer(data)]
    try:  # Arrow checks in place, several times faster than Python decodes
        pa.Array.from_buffers(pa.large_string(), 1, buffers).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _read_whole(path: Path) -> memoryview:
    with pa.OSFile(str(path)) as file:  # Arrow's allocator fills large buffers faster
        return memoryview(file.read_buffer()).cast("B")


def _read_within_limit(file: Any, name: str) -> memoryview:
    contents = io.BytesIO()
    while chunk := file.read(_CHUNK):
        check_size(contents.tell() + len(chunk), name)
        contents.write(chunk.encode() if isinstance(chunk, str) else chunk)
    return memoryview(contents.getvalue())
