"""Coordinates in which a ReLU link has no wall.

Under ReLU the likelihood is 0 wherever inhibition outweighs `mu` at an event, and the posterior
often leans on that wall, so samplers diverge at it. Counting `mu` from the least value that keeps
every event possible removes it. A shift has no Jacobian, so the posterior is the same.
"""

import numpy as np
import pyro
import torch
from torch import Tensor

from bayestpp.data.windows import Windows
from bayestpp.inference.engine.coordinates import is_positive
from bayestpp.models import sites as site_tools
from bayestpp.models.hawkes import Hawkes
from bayestpp.process.draws import Parameters, blocks


class AboveFloor:
    """The Pyro model whose latent base rates are their excess over that least value."""

    def __init__(self, model: Hawkes, windows: Windows) -> None:
        self.model, self.windows = model, windows
        self.name = "mu_free" if "mu_free" in model.all_sites else "mu"

    @property
    def applies(self) -> bool:
        if self.model.link != "relu" or not self.model.has_plain_background:
            return False
        site = self.model.all_sites[self.name]
        return site.derive is None and is_positive(site.prior.support)  # type: ignore[union-attr]

    def __call__(self) -> None:
        sites = self.model.all_sites
        others = {k: site for k, site in sites.items() if k not in ("mu", self.name)}
        values, prior = site_tools.sample(others), sites[self.name].prior
        assert prior is not None
        excess = pyro.sample(self.name, prior.mask(False))
        values[self.name] = excess + self._floor({k: x[None] for k, x in values.items()})[0]
        pyro.factor("mu_prior", prior.log_prob(values[self.name]).sum())
        if (derive := sites["mu"].derive) is not None:
            values["mu"] = derive(values)
        parameters = {name: values[name][None] for name in self.model.parameter_sites}
        for name, value in self.model.factors(parameters, self.windows).items():
            pyro.factor(name, value.sum())

    @torch.no_grad()
    def forward(self, start: Parameters) -> Parameters:
        """Starting values in these coordinates; those that leave out a site stay as they are."""
        if any(x.derive is None and k not in start for k, x in self.model.all_sites.items()):
            return start
        floor = self._floor({k: x[None] for k, x in self.model.complete(start).items()})[0]
        excess = start[self.name] - floor
        return start | {self.name: excess.where(excess > 0, start[self.name])}

    @torch.no_grad()
    def backward(self, latent: Parameters) -> Parameters:
        """The model's own latent values, from (chains, draws, ...) of these."""
        values = self.model.complete({name: x.flatten(0, 1) for name, x in latent.items()})
        parts = blocks(len(values["mu"]), len(self.windows.times) * self.windows.D)
        floor = torch.cat([self._floor({k: x[s] for k, x in values.items()}) for s in parts])
        return latent | {self.name: latent[self.name] + floor.view_as(latent[self.name])}

    def _floor(self, values: Parameters) -> Tensor:
        """The strongest inhibition at an event of each type that has a base rate, (S, types)."""
        model, windows = self.model, self.windows
        kernel = {name: values[name] for name in model.parameter_sites if name != "mu"}
        felt = model.excitation(kernel).terms(windows, windows.whole)[0]
        felt, types = torch.nn.functional.pad(-felt, (0, 1)), windows.types[windows.scored]
        own = (np.append(types == d, True) for d in np.flatnonzero(model.target_mask()))
        return torch.stack([felt[:, torch.tensor(np.flatnonzero(x))].amax(1) for x in own], 1)
