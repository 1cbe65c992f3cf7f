"""The values of a Pyro model's `deterministic` sites at every draw of its latent ones."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyro
import torch
from pyro.distributions import Delta
from torch import Tensor

from bayestpp.inference import engine
from bayestpp.inference.engine.interpreter import OffTrace
from bayestpp.inference.engine.lower import lower
from bayestpp.inference.engine.scope import unvalidated
from bayestpp.inference.engine.trace import Untraceable, trace

_CHECKS = 3


def deterministic_sites(
    model: Callable[[], Any], target: engine.Target, latent: Mapping[str, np.ndarray], seed: int
) -> dict[str, np.ndarray]:
    """(chains, draws, ...) each. A replay stands in for Pyro where it gives the same values."""
    shape = next(iter(latent.values())).shape[:2]
    names: list[str] = []

    def run(*values: Tensor) -> list[Tensor]:
        given = dict(zip(latent, values, strict=True))
        if target._joint.own_dtypes:
            given = {name: x.to(target.layout[name].dtype) for name, x in given.items()}
        nodes: Any = pyro.poutine.trace(pyro.condition(model, given)).get_trace().nodes
        names[:] = [k for k, x in nodes.items() if k not in given and _is_point(x.get("fn"))]
        return [nodes[name]["value"] for name in names]

    def in_pyro(draw: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [y.numpy(force=True) for y in run(*_leaves(draw))]

    draws = [[x[index] for x in latent.values()] for index in np.ndindex(shape)]
    store = pyro.get_param_store()
    with engine.seeded(seed), unvalidated(), store.scope(store.get_state()), pyro.poutine.block():
        checks = {k: in_pyro(draws[k]) for k in np.linspace(0, len(draws) - 1, _CHECKS, dtype=int)}
        rows = _replay(run, draws) if names else []
        if not rows or not all(all(map(_close, rows[k], row)) for k, row in checks.items()):
            rows = [in_pyro(draw) for draw in draws] if names else []
    columns = (np.array(column, dtype=float) for column in zip(*rows, strict=True))
    return {name: x.reshape(shape + x.shape[1:]) for name, x in zip(names, columns, strict=True)}


def _is_point(law: Any) -> bool:
    """`pyro.deterministic` and `poutine.reparam` both record a value as a masked point mass."""
    return _is_point(law.base_dist) if hasattr(law, "base_dist") else isinstance(law, Delta)


def _replay(run: Callable[..., list[Tensor]], draws: list[list[np.ndarray]]) -> list[list[Any]]:
    """`run` at every draw, or nothing if it cannot be compiled."""
    with suppress(Untraceable, OffTrace), np.errstate(all="ignore"):
        graph = trace(run, *_leaves(draws[len(draws) // 3]))
        inputs, replay = lower(graph.only(*range(len(graph.outputs)))).instance()
        rows = []
        for draw in draws:
            for slot, value in zip(inputs, draw, strict=True):
                slot[...] = value
            rows.append([np.array(y) for y in replay()])
        return rows
    return []


def _leaves(draw: Sequence[np.ndarray]) -> list[Tensor]:
    """Tensors like a sampler's, which `Model.at` does not stop to validate."""
    return [torch.tensor(x, requires_grad=True) for x in draw]


def _close(replayed: np.ndarray, expected: np.ndarray) -> bool:
    return np.allclose(replayed, expected, rtol=1e-6, atol=0, equal_nan=True)
