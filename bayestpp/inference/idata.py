"""A posterior as labelled arrays, in the groups that ArviZ expects."""

from collections.abc import Callable, Mapping
from functools import cached_property
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from bayestpp import __version__
from bayestpp.data.windows import Groups, Windows
from bayestpp.models.base import Model
from bayestpp.models.sites import TYPE_DIMS
from bayestpp.process.draws import blocks

if TYPE_CHECKING:
    from bayestpp.inference.posterior import Posterior

FEW_SEQUENCES = 20
"""With fewer, the log-likelihood is split into about `TIME_BLOCKS` blocks of time."""
TIME_BLOCKS = 200
MAX_UNITS = 2_500
"""With more sequences, neighbours share a unit of the log-likelihood."""
WORK = 2e9
"""Draws x intervals x the model's size, past which the log-likelihood is of evenly spaced draws."""
MIN_DRAWS = 100


def groups(posterior: "Posterior") -> dict[str, xr.Dataset]:
    """`posterior`, `sample_stats`, `log_likelihood` and `observed_data`."""
    windows = posterior.model.windows(posterior.data)
    attrs = {
        "inference_library": "bayestpp",
        "inference_library_version": __version__,
        "method": posterior.method,
    }
    draws = by_draw(posterior.by_chain(), site_labels(posterior.model))
    stats = posterior.stats or {"diverging": np.zeros(posterior.shape, dtype=bool)}
    return {
        "posterior": draws.assign_attrs(attrs),
        "sample_stats": by_draw(stats),
        "log_likelihood": _log_likelihood(posterior, windows),
        "observed_data": _observed(windows),
    }


def site_labels(model: Model) -> dict[str, dict[str, np.ndarray]]:
    """Each site's dimensions, with their labels."""
    known: dict[str, np.ndarray] = {}
    result: dict[str, dict[str, np.ndarray]] = {}
    for name, site in model.all_sites.items():
        result[name] = {}
        for dim, size in site.dims.items():
            labels = np.asarray(size) if np.ndim(size) else np.arange(size)
            if dim in TYPE_DIMS and model.type_names and len(labels) == model.D:
                labels = np.asarray(model.type_names)
            clash = dim in model.all_sites or dim in ("chain", "draw")
            if clash or not np.array_equal(known.setdefault(dim, labels), labels):
                dim = f"{name}_{dim}"
            result[name][dim] = labels
    return result


def by_draw(
    arrays: Mapping[str, np.ndarray], labels: Mapping[str, Mapping[str, Any]] | None = None
) -> xr.Dataset:
    """(chains, draws, ...) arrays as a data set; `labels` names each one's other dimensions."""
    variables = {}
    for name, x in arrays.items():
        coords = {"chain": np.arange(x.shape[0]), "draw": np.arange(x.shape[1])}
        unnamed = {f"{name}_dim_{k}": np.arange(size) for k, size in enumerate(x.shape[2:])}
        coords |= (labels or {}).get(name, unnamed)
        variables[name] = xr.DataArray(x, coords, list(coords))
    return xr.Dataset(variables)


def likelihood_units(windows: Windows) -> tuple[Groups, str, np.ndarray]:
    """The parts into which log L is split, what they are called, and their labels."""
    B, intervals = len(windows), windows.intervals
    if B > MAX_UNITS:
        index = intervals.cuts.sequence * MAX_UNITS // B
        return Groups(index, MAX_UNITS), "sequence_group", np.arange(MAX_UNITS)
    if B >= FEW_SEQUENCES:
        ids = _storable(windows.data.ids)
        return windows.by_sequence, "sequence", ids if len(set(ids)) == B else np.arange(B)
    opens = np.arange(len(intervals)) % ceil(len(intervals) / TIME_BLOCKS) == 0
    opens[intervals.offsets[1:] - 1] = False  # a final silence, maybe empty, joins the block before
    opens[intervals.offsets[:-1]] = True
    count = int(opens.sum())
    return Groups(np.cumsum(opens) - 1, count), "block", np.arange(count)


def _log_likelihood(posterior: "Posterior", windows: Windows) -> xr.Dataset:
    model, (chains, draws) = posterior.model, posterior.shape
    units, dim, labels = windows.cached("likelihood units", lambda: likelihood_units(windows))
    cost = len(windows.intervals) * (4 + model.law_size)
    kept = np.arange(0, draws, ceil(chains * draws / max(WORK / cost, MIN_DRAWS)))
    index = (draws * np.arange(chains)[:, None] + kept).ravel()
    chosen = posterior.process.on(posterior.data)[index]

    @torch.no_grad()
    def score() -> np.ndarray:
        some = (chosen[s].parameters for s in blocks(len(chosen), cost // 8))
        return torch.cat([model.score(x, windows, units) for x in some]).numpy(force=True)

    coords = {"chain": np.arange(chains), "draw": kept, dim: labels}
    lazy: Any = indexing.LazilyIndexedArray(_OnFirstUse(score, (chains, len(kept), len(labels))))
    values = indexing.MemoryCachedArray(indexing.CopyOnWriteArray(lazy))
    return xr.Dataset({"events": xr.Variable(list(coords), values)}, coords)


class _OnFirstUse(BackendArray):
    """An array that is computed when it is first read, as xarray does with those on disk."""

    def __init__(self, compute: Callable[[], np.ndarray], shape: tuple[int, ...]) -> None:
        self.compute, self.shape, self.dtype = compute, shape, np.dtype(float)

    @cached_property
    def values(self) -> np.ndarray:
        return self.compute().reshape(self.shape)

    def __getitem__(self, key: Any) -> np.ndarray:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self.values.__getitem__)

    def __getstate__(self) -> dict[str, Any]:
        return {"values": self.values, "shape": self.shape, "dtype": self.dtype}


def _observed(windows: Windows) -> xr.Dataset:
    data = windows.data
    events = {"time": data.times, "type": data.types, "sequence_index": data.sequence_index}
    if data.magnitudes is not None:
        events["magnitude"] = data.magnitudes
    variables = {name: ("event", x) for name, x in (events | {"scored": windows.scored}).items()}
    variables |= {"start": ("sequence", windows.start), "end": ("sequence", windows.end)}
    return xr.Dataset(variables, {"sequence": _storable(data.ids)})


def _storable(labels: np.ndarray) -> np.ndarray:
    return labels if labels.dtype.kind in "iuf" else np.array([str(label) for label in labels])
