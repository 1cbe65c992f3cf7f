"""Coordinates in which NUTS explores an ETAS posterior easily.

The data fix the expected number of events far more tightly than they fix any parameter, which
bends the posterior into a thin, curved sheet. So `mu` and `K` are traded for that number and for
the share of it that is triggered. The model and its priors stay exactly as they are.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from bayestpp.data.windows import Windows
from bayestpp.inference.engine.coordinates import is_positive
from bayestpp.models import sites as site_tools
from bayestpp.models.etas import ETAS, magnitudes_of
from bayestpp.models.priors import around, number
from bayestpp.scans.bridge import fused
from bayestpp.scans.etas import coarse_events, triggered

_SHAPE = ("alpha", "c", "p")


class CountCoordinates:
    """A Pyro model of the same posterior, with `expected` and `quiet` among its latent sites.

    `expected` is about the expected number of events, and exp(-`quiet`) the triggered share. If
    `mu` is fixed or bounded it is kept, and `expected` counts the triggered events alone.
    """

    def __init__(self, model: ETAS, windows: Windows) -> None:
        self.model, self.windows, self.sites = model, windows, model.all_sites
        self.strength = "productivity" if "productivity" in self.sites else "K"
        self.traded = [name for name in (self.strength, "mu") if self._is_free(name)]
        self.exposure, self.count = windows.totals
        self.cells = coarse_events(windows, magnitudes_of(windows) - model.reference)
        hidden = ("K", *self.traded)
        self.kept = {name: site for name, site in self.sites.items() if name not in hidden}

    def _is_free(self, name: str) -> bool:
        return self.sites[name].derive is None and is_positive(self.sites[name].prior.support)

    @property
    def applies(self) -> bool:
        """Whether `K` is free, and there is an event that could trigger another."""
        return self.strength in self.traded and bool((self.cells[3] > self.cells[2]).any())

    def __call__(self) -> None:
        values = site_tools.sample(self.kept)
        values["expected"] = pyro.sample("expected", around(max(self.count, 1), 1.0).mask(False))
        if "mu" in self.traded:
            flat = dist.Exponential(number(1.0)).mask(False)
            infer: Any = {"near_zero": True}
            values["quiet"] = pyro.sample("quiet", flat, infer=infer)
        values |= self._restored(values)
        jacobian = values[self.strength].log()
        if "mu" not in self.traded:
            jacobian = jacobian - values["expected"].log()
        priors = sum(self.sites[name].prior.log_prob(values[name]) for name in self.traded)
        pyro.factor("traded", priors + jacobian)
        parameters = {name: values[name][None] for name in self.model.parameter_sites}
        for name, value in self.model.factors(parameters, self.windows).items():
            pyro.factor(name, value[0])

    def forward(self, start: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """These coordinates, from one value of the model's `alpha`, `c`, `p`, `mu` and strength."""
        values = self._with_fixed(start)
        moved = {name: x for name, x in start.items() if name not in self.traded}
        moved["expected"] = self._K(values) * self._triggered(values)
        if "mu" in self.traded:
            background = values["mu"] * self.exposure
            moved["quiet"] = torch.log1p(background / moved["expected"]).clamp(min=1e-6)
            moved["expected"] = moved["expected"] + background
        return moved

    def backward(self, draws: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Draws of the model's latent sites, from draws of these."""
        values = {**draws, **self._restored(self._with_fixed(draws))}
        return {name: values[name] for name, site in self.sites.items() if site.derive is None}

    def _with_fixed(self, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        fixed = {k: derive({}) for k in _SHAPE if (derive := self.sites[k].derive) is not None}
        return {**values, **fixed}

    def _restored(self, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        count, restored = values["expected"], {}
        if "mu" in self.traded:
            restored["mu"] = count * torch.expm1(-values["quiet"]) / -self.exposure
            count = count * torch.exp(-values["quiet"])
        restored["K"] = count / self._triggered(values)
        if self.strength != "K":
            restored[self.strength] = restored["K"] / self.model.K_per_productivity(values)
        return restored

    def _K(self, values: Mapping[str, Tensor]) -> Tensor:
        derive = self.sites["K"].derive
        return values["K"] if derive is None else derive(values)

    def _triggered(self, values: Mapping[str, Tensor]) -> Tensor:
        shape = np.broadcast_shapes(*(values[name].shape for name in _SHAPE))
        flat = (values[name].expand(shape).reshape(-1) for name in _SHAPE)
        return fused(partial(triggered, self.cells), 1, *flat).reshape(shape)
