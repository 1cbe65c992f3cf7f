"""ETAS as `forecast.structure` reads it: its kernel, its branching ratio and its parents."""

from collections.abc import Iterator
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayestpp.data.windows import Windows
from bayestpp.models.etas_law import beta_of, gain_of
from bayestpp.models.excitation.base import scored_cuts
from bayestpp.process.draws import Parameters
from bayestpp.process.numerics import times_wait
from bayestpp.scans.power_cuts import power_integral
from bayestpp.scans.power_law import excitation


class AftershockStructure:
    """The methods of `forecast.structure.Triggering`, for `ETAS` to inherit."""

    def baseline_curve(self, parameters: Parameters, t: Tensor) -> Tensor:
        rates = parameters["mu"][:, None] * self._type_shares(parameters)
        return rates[:, None].expand(-1, len(t), -1)

    def kernel_curve(self, parameters: Parameters, lag: Tensor) -> Tensor:
        shares = self._type_shares(parameters)
        curve = _omori(parameters, lag)[..., None] * shares[:, None]
        return curve[..., None].expand(-1, -1, -1, shares.shape[1])

    def branching(self: Any, parameters: Parameters) -> Tensor:
        """Averaged over magnitudes up to `max_magnitude`; inf where p is 1 or less."""
        alpha, c, p = (parameters[name] for name in ("alpha", "c", "p"))
        size = self.magnitudes.mean_productivity(alpha, beta_of(parameters))
        gain = (
            gain_of(parameters)
            * size
            * torch.exp(alpha * (self.magnitudes.lowest - self.reference))
        )
        area = power_integral(torch.zeros_like(c), torch.full_like(c, inf), c, p)
        children = times_wait(gain[:, None] * self._type_shares(parameters), area[:, None])
        return children[..., None].expand(-1, -1, self.num_types)

    def causes(self: Any, parameters: Parameters, windows: Windows) -> tuple[Tensor, Tensor]:
        """Each type has one share of the background and of the excitation, so shares cancel."""
        gain = gain_of(parameters)[:, None, None].expand(-1, windows.D, 1)
        c, p = parameters["c"][:, None, None], parameters["p"][:, None, None]
        weight = self._productivity(parameters, windows, slice(None))
        total = (
            parameters["mu"][:, None] + excitation(gain, c, p, weight, windows, windows.whole)[0]
        )
        return parameters["mu"][:, None] / total, total

    def rivals(self, windows: Windows, parameters: Parameters) -> Iterator[tuple[np.ndarray, ...]]:
        """An event cannot outdo a later one that is at least as productive."""
        cuts, sizes = scored_cuts(windows), windows.data.magnitudes
        for sign in (1, -1) if (parameters["alpha"] < 0).any() else (1,):
            larger = _last_larger([] if sizes is None else (sign * sizes).tolist())
            rows, rival = np.arange(len(cuts)), cuts.upto - 1
            while (inside := rival >= windows.offsets[cuts.sequence[rows]]).any():
                rows, rival = rows[inside], rival[inside]
                yield rows, rival
                rival = larger[rival]

    def influence(
        self, parameters: Parameters, windows: Windows, child: np.ndarray, parent: np.ndarray
    ) -> Tensor:
        lag = torch.tensor(windows.times[child] - windows.times[parent])
        return _omori(parameters, lag) * self._productivity(parameters, windows, parent)

    def _productivity(self: Any, parameters: Parameters, windows: Windows, events: Any) -> Tensor:
        sizes = np.empty(0) if windows.data.magnitudes is None else windows.data.magnitudes[events]
        return torch.exp(parameters["alpha"][:, None] * torch.tensor(sizes - self.reference))

    def _type_shares(self: Any, parameters: Parameters) -> Tensor:
        live = self.predictable_mask.double()
        return parameters.get("type_probs", (live / live.sum().clamp(min=1))[None])


def _omori(parameters: Parameters, lag: Tensor) -> Tensor:
    K, c, p = (parameters[name][:, None] for name in ("K", "c", "p"))
    return K * (lag + c) ** -p


def _last_larger(sizes: list[float]) -> np.ndarray:
    """For each value, the index of the last larger one before it, or -1."""
    larger: list[int] = []
    for n, size in enumerate(sizes):
        k = n - 1
        while k >= 0 and sizes[k] <= size:
            k = larger[k]
        larger.append(k)
    return np.array(larger, dtype=np.int64)
