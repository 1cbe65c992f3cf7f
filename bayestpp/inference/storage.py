"""Saved fits: one netCDF file each. docs/saved-files.md describes the format."""

import json
import os
import shutil
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any
from uuid import uuid4
from zlib import crc32

import h5py
import numpy as np
import torch
import xarray as xr

from bayestpp import __version__, limits
from bayestpp.data.events import EventDataset
from bayestpp.errors import DataError, LimitError, ModelError
from bayestpp.inference import classes
from bayestpp.inference.codec import Encoder, decode
from bayestpp.inference.idata import groups
from bayestpp.inference.posterior import Posterior, shown_sites
from bayestpp.models.base import Model

FORMAT = 1
_VERSION_ATTRIBUTE = "bayestpp_format_version"
_HDF5 = b"\x89HDF\r\n\x1a\n"
_SEAL = b"bayestpp crc32:"


def save(posterior: Posterior, path: str | PathLike[str]) -> None:
    """Write `posterior` to `path`; see `Posterior.save`."""
    _check_restorable(posterior.model)
    state, encode = posterior.__getstate__(), Encoder()
    del state["samples"]
    if not (isinstance(posterior.data, EventDataset) or classes.is_plain(type(posterior.data))):
        state["data"] = posterior.model.as_dataset(posterior.data)
    text = json.dumps({name: encode(value) for name, value in state.items()}, allow_nan=False)
    parts: dict[str, Any] = {"state": text.encode(), "arrays": encode.buffer}
    own = xr.Dataset({k: (f"{k}_byte", np.frombuffer(x, np.uint8)) for k, x in parts.items()})
    root = xr.Dataset(attrs={_VERSION_ATTRIBUTE: FORMAT, "bayestpp_version": __version__})
    image = BytesIO()  # HDF5 recovers badly from a full disk, so it never sees one
    tree = xr.DataTree.from_dict({"/": root, **groups(posterior), "bayestpp": own})
    tree.to_netcdf(image, engine="h5netcdf")
    image.seek(0, os.SEEK_END)
    image.write(_seal(image.getbuffer()))
    _replace(Path(path).expanduser().resolve(), image.getbuffer())


def load(path: str | PathLike[str]) -> Posterior:
    """Read a fit that `Posterior.save` wrote. No code in or named by the file is run.

    Raises
    ------
    DataError
        If the file is damaged, is not a saved fit, or comes from a newer version.
    """
    with Path(path).expanduser().open("rb") as source:
        if source.read(len(_HDF5)) != _HDF5:
            raise DataError(f"{path} is not a saved bayestpp fit: it is not a netCDF-4 file.")
        source.seek(0)
        content = source.read()
    body, seal = memoryview(content)[: -len(_SEAL) - 4], content[-len(_SEAL) - 4 :]
    if seal.startswith(_SEAL) and seal != _seal(body):
        raise DataError(f"{path} is damaged: its checksum is wrong. Restore it from a copy.")
    try:
        with h5py.File(BytesIO(content), "r") as file:
            return _read(file)
    except LimitError:
        raise
    except OSError as error:
        raise DataError(f"{path} is truncated or damaged ({error}). Restore a copy.") from error
    except Exception as error:  # whatever a constructor makes of a file's arguments
        raise DataError(f"Cannot load {path} as a saved bayestpp fit: {error}.") from error


def _read(file: h5py.File) -> Posterior:
    if _VERSION_ATTRIBUTE not in file.attrs:
        raise ValueError("it was not written by Posterior.save; az.from_netcdf may open it")
    if (version := int(np.asarray(file.attrs[_VERSION_ATTRIBUTE]).item())) > FORMAT:
        raise ValueError(
            f"it has format version {version}, which is newer than this bayestpp's, {FORMAT}; "
            "upgrade bayestpp"
        )
    buffer = _values(file["bayestpp/arrays"]).tobytes()
    nodes = json.loads(_values(file["bayestpp/state"]).tobytes())
    state = {name: decode(node, buffer) for name, node in nodes.items()}
    model, samples = state["model"], {}
    if not isinstance(model, Model):
        raise ValueError("it holds no model")
    for name in shown_sites(model):
        values = _values(file["posterior"][name]).astype(np.float64, copy=False)
        samples[name] = torch.from_numpy(values).flatten(0, 1)
        state["chains"] = len(values)
    posterior = Posterior(samples=samples, **state)
    _check_whole(posterior)
    return posterior


def _check_whole(posterior: Posterior) -> None:
    """Refuse now what would otherwise fail at some later use."""
    data = posterior.model.windows(posterior.data).data
    if np.shape(data.ids) != (len(data),):
        raise ValueError("its sequences do not have one name each")
    if posterior.process.batch_shape != (len(posterior),) or not len(posterior):
        raise ValueError("its draws do not fit its model")
    texts = [(posterior.method,), posterior.notes, posterior.fit_problems]
    if not all(isinstance(x, tuple) and all(isinstance(y, str) for y in x) for x in texts):
        raise ValueError("its notes are not text")
    if any(np.shape(x)[:2] != posterior.shape for x in posterior.stats.values()):
        raise ValueError("the sampler's record does not fit its draws")


def _values(variable: h5py.Dataset) -> np.ndarray:
    if variable.external or variable.is_virtual or variable.dtype.kind not in "fiu":
        raise ValueError(f"{variable.name} is not an array of numbers within the file")
    size = variable.size * variable.dtype.itemsize / 8
    limits.check(size, "MAX_VALUES", "values in a saved array", "Raise it if you trust the file.")
    return variable[()]


def _check_restorable(model: Model) -> None:
    """Refuse now a model that `load` would not give back."""
    first, second = Encoder(), Encoder()
    node = first(model)
    try:
        same = second(decode(node, first.buffer)) == node
    except Exception as error:
        raise ModelError(
            f"This model could not be loaded again, so is not saved: {error}."
        ) from error
    if not same or first.buffer != second.buffer:
        raise ModelError(
            "This model would change on loading, so is not saved: a part or prior alters its "
            "own arguments."
        )


def _seal(content: Any) -> bytes:
    return _SEAL + crc32(content).to_bytes(4, "little")


def _replace(path: Path, content: Any) -> None:
    """Write beside `path`, then rename, so that it is always the old file or the new one."""
    partial = path.with_name(f".{path.name[:100]}.{uuid4().hex[:8]}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)
