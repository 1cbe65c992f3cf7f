"""How a hidden state gives rise to scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor
from torch.nn.functional import softplus

from bayestpp.data.steps import StepData
from bayestpp.models.hidden.states import flat_simplex
from bayestpp.models.priors import around, number
from bayestpp.models.sites import Site, Values
from bayestpp.process.draws import Parameters
from bayestpp.process.numerics import safe_log


@dataclass(frozen=True)
class Categorical:
    """Free probabilities `emission` (items, S, symbols). Other emissions change what they need."""

    def sites(self, items: Any, S: int, symbols: int) -> dict[str, Site]:
        return {"emission": flat_simplex({"item": items, "state": S, "symbol": symbols})}

    def codes(self, data: StepData) -> tuple[np.ndarray, int, Any]:
        """Each score's row of `table`, how many rows there are, and the `key` to them."""
        return data.types, data.D, None

    def table(self, parameters: Parameters, key: Any) -> Tensor:
        """Log probabilities by code and state, (P, codes, S)."""
        return safe_log(parameters["emission"]).mT.flatten(1, 2)

    def probabilities(self, parameters: Parameters, level: np.ndarray, symbols: int) -> Tensor:
        """(P, K or 1, items, S, symbols), for K sequences that started at `level`, or NaN."""
        return parameters["emission"][:, None]

    def rank(self, values: Parameters) -> Tensor:
        """Each state's typical score, (P, S)."""
        emission = values["emission"]
        return (emission * torch.arange(emission.shape[-1])).sum((1, 3))

    def start(self, counts: np.ndarray, tilt: np.ndarray) -> dict[str, Any]:
        """States about `tilt` (S,) deviations from the mean of `counts` (items, symbols)."""
        mean, sd = _moments(counts)
        weights = counts[:, None] * np.exp(
            tilt[:, None] * ((np.arange(counts.shape[1]) - mean) / sd).clip(-3, 3)[:, None]
        )
        return {"emission": weights / weights.sum(-1, keepdims=True)}


@dataclass(frozen=True)
class Ordinal(Categorical):
    """A logistic variable, rounded to the scale: two parameters per item and state.

    P(score <= k) = sigmoid((k + 1/2 - `emission_location`) / `emission_scale`), and the two end
    scores take the tails. `emission` is derived from them.
    """

    def sites(self, items: Any, S: int, symbols: int) -> dict[str, Site]:
        parents = _location_and_scale("emission", {"item": items, "state": S}, symbols)

        def derive(values: Values) -> Tensor:
            location, scale = (values[name][..., None] for name in parents)
            return _log_chance(torch.arange(symbols).double(), symbols, location, scale).exp()

        dims = {"item": items, "state": S, "symbol": symbols}
        return {"emission": Site(dims, support=constraints.simplex, parents=parents, derive=derive)}

    def start(self, counts: np.ndarray, tilt: np.ndarray) -> dict[str, Any]:
        mean, sd = _moments(counts)
        location = mean + sd * tilt
        return {"emission_location": location, "emission_scale": 0.4 * sd + 0 * location}


@dataclass(frozen=True)
class Relative(Categorical):
    """Ordinal scores whose location follows each sequence's own starting level.

    The level is the mean score of the first observed step, whose scores are `Ordinal` with
    `first_location` and `first_scale` (items,), whatever the state. Later ones have the location
    `emission_offset` + `emission_slope` x level, and `emission_scale`, (items, S) each. A state so
    stands for a share of the starting level.
    """

    def sites(self, items: Any, S: int, symbols: int) -> dict[str, Site]:
        dims = {"item": items, "state": S}
        return _location_and_scale("first", {"item": items}, symbols) | {
            "emission_offset": Site(dims, _normal(0.0, symbols / 6), constraints.real),
            "emission_slope": Site(dims, _normal(0.7, 0.4), constraints.real),
            "emission_scale": _location_and_scale("emission", dims, symbols)["emission_scale"],
        }

    def codes(self, data: StepData) -> tuple[np.ndarray, int, Any]:
        later = data.times > data.times[data.offsets[data.sequence_index]]
        level = np.where(later, starting_level(data)[data.sequence_index], -1.0)
        codes, pairs = pd.factorize(data.types + 1j * level)
        item, symbol = np.divmod(pairs.real.astype(np.int64), data.num_symbols)
        key = torch.tensor(item), number(symbol), number(pairs.imag.copy()), data.num_symbols
        return codes, len(pairs), key

    def table(self, parameters: Parameters, key: Any) -> Tensor:
        item, symbol, level, symbols = key
        chosen = {name: parameters[name].index_select(1, item) for name in _RELATIVE}
        return _log_chance(symbol[:, None], symbols, *_given_level(chosen, level[:, None]))

    def probabilities(self, parameters: Parameters, level: np.ndarray, symbols: int) -> Tensor:
        levels = number(np.nan_to_num(level, nan=-1.0))[:, None, None]
        location, scale = _given_level({k: parameters[k][:, None] for k in _RELATIVE}, levels)
        scores = torch.arange(symbols).double()
        return _log_chance(scores, symbols, location[..., None], scale[..., None]).exp()

    def rank(self, values: Parameters) -> Tensor:
        level = values["first_location"].mean(-1)[:, None, None]
        return (values["emission_offset"] + values["emission_slope"] * level).sum(1)

    def start(self, counts: np.ndarray, tilt: np.ndarray) -> dict[str, Any]:
        mean, sd = _moments(counts)
        zero = np.zeros((len(counts), len(tilt)))
        return {
            "first_location": mean[:, 0],
            "first_scale": 0.5 * sd[:, 0],
            "emission_offset": zero + mean - mean.mean(),
            "emission_slope": zero + 0.75 + 0.25 * tilt,
            "emission_scale": zero + 0.3 * sd,
        }


EMISSIONS = {"categorical": Categorical(), "ordinal": Ordinal(), "relative": Relative()}
_RELATIVE = ("first_location", "first_scale", "emission_offset", "emission_slope", "emission_scale")


def starting_level(data: StepData) -> np.ndarray:
    """The mean score of each sequence's first observed step, (B,); NaN if it has none."""
    first = data.times == data.times[data.offsets[data.sequence_index]]
    owner = data.sequence_index[first]
    counts = np.bincount(owner, minlength=len(data))
    return np.bincount(owner, data.symbols[first], len(data)) / np.where(counts, counts, np.nan)


def _given_level(parameters: Values, level: Tensor) -> tuple[Tensor, Tensor]:
    """Location and scale by state; a negative `level` stands for a first visit."""
    first_location, first_scale, offset, slope, scale = (parameters[name] for name in _RELATIVE)
    return (
        torch.where(level < 0, first_location[..., None], offset + slope * level),
        torch.where(level < 0, first_scale[..., None], scale),
    )


def _log_chance(score: Tensor, symbols: int, location: Tensor, scale: Tensor) -> Tensor:
    """log(sigmoid(b) - sigmoid(a)) = log sigmoid(b) + log sigmoid(-a) + log(1 - exp(a - b))."""
    above, below = (score > 0).double(), (score < symbols - 1).double()
    return (
        above * below * torch.log(-torch.expm1(-1 / scale))
        - above * softplus((score - 0.5 - location) / scale, threshold=40)
        - below * softplus((location - score - 0.5) / scale, threshold=40)
    )


def _location_and_scale(name: str, dims: dict[str, Any], symbols: int) -> dict[str, Site]:
    return {
        f"{name}_location": Site(dims, _normal((symbols - 1) / 2, symbols / 3), constraints.real),
        f"{name}_scale": Site(dims, around(symbols / 16, 0.6), constraints.positive),
    }


def _normal(mean: float, sd: float) -> dist.Normal:
    return dist.Normal(number(mean), number(sd))


def _moments(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each item's mean and standard deviation, (items, 1)."""
    shares, scores = counts / counts.sum(1, keepdims=True), np.arange(counts.shape[1])
    mean = (shares * scores).sum(1, keepdims=True)
    return mean, np.sqrt((shares * (scores - mean) ** 2).sum(1, keepdims=True) + 0.01)
