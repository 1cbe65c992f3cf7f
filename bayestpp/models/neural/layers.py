"""Networks as plain functions of one flat vector of weights.

One vector is one Pyro parameter, one optimiser update and one array in a saved file.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bayestpp.errors import ModelError

Weights = Mapping[str, Tensor]
Layer = tuple[Tensor, Tensor]
"""A matrix, (outputs, inputs), and a bias."""
Layout = dict[str, tuple[tuple[int, ...], float]]
"""Each array's shape, and the standard deviation of its starting values."""


def linear_layout(name: str, inputs: int, outputs: int, gain: float = 1.0) -> Layout:
    return {name: ((outputs, inputs), gain / inputs**0.5), f"{name}_bias": ((outputs,), 0.0)}


def layer(weights: Weights, name: str) -> Layer:
    return weights[name], weights[f"{name}_bias"]


def linear(weights: Weights, name: str, x: Tensor) -> Tensor:
    return functional.linear(x, *layer(weights, name))


def tanh(x: Tensor) -> Tensor:
    """torch's own takes three times as long on some CPUs."""
    return 2 * torch.sigmoid(2 * x) - 1


def initial(layout: Layout, rng: np.random.Generator) -> Tensor:
    """Starting weights, as a flat float32 vector."""
    parts = [rng.normal(0.0, spread, prod(shape)) for shape, spread in layout.values()]
    return torch.tensor(np.concatenate(parts), dtype=torch.float32)


def unpack(layout: Layout, flat: Tensor) -> Weights:
    """Named views of a flat vector."""
    parts = flat.split([prod(shape) for shape, _ in layout.values()])
    return {name: x.view(layout[name][0]) for name, x in zip(layout, parts, strict=True)}


@dataclass(frozen=True)
class Noise:
    """The randomness of a training step. It is drawn on the host, so any device gets the same."""

    rng: np.random.Generator
    dropout: float

    def drop(self, x: Tensor) -> Tensor:
        if not (level := int(256 * self.dropout)):
            return x
        kept = np.frombuffer(self.rng.bytes(x.numel()), np.uint8) >= level
        return x * torch.from_numpy(kept * np.float32(256 / (256 - level))).view(x.shape).to(x)

    def uniform(self, like: Tensor) -> Tensor:
        return torch.from_numpy(self.rng.random(like.shape)).to(like)


def check_counts(owner: Any, *names: str) -> None:
    """Refuse a size that is not a whole number from 1."""
    for name in names:
        value = getattr(owner, name)
        if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
            raise ModelError(f"{name} must be a whole number from 1, not {value!r}.")
