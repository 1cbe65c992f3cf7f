"""The head's sites as one unconstrained vector, and SVI with a guide on that vector."""

from collections.abc import Callable, Mapping
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, Trace_ELBO
from pyro.optim import PyroOptim
from torch import Tensor
from torch.distributions import biject_to

from bayestpp.models.base import Model
from bayestpp.process.draws import Parameters


class HeadSpace:
    """Maps between a vector and the model's latent sites, whatever priors they were given."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.sites = {name: site for name, site in model.all_sites.items() if site.derive is None}
        self.maps = {name: biject_to(site.prior.support) for name, site in self.sites.items()}
        self.shapes = {k: self.maps[k].inverse_shape(x.shape) for k, x in self.sites.items()}
        self.sizes = [torch.Size(shape).numel() for shape in self.shapes.values()]
        self.size = sum(self.sizes)

    def latent(self, vector: Tensor) -> dict[str, Tensor]:
        """The latent sites at a vector, which may have leading dimensions."""
        return {name: self.maps[name](x) for name, x in self._parts(vector).items()}

    def vector(self, latent: Mapping[str, Tensor]) -> Tensor:
        return _joined([self.maps[name].inv(latent[name]) for name in self.sites])

    def parameters(self, vectors: Tensor) -> Parameters:
        """The head at (S, size) vectors."""
        return self._whole(self.latent(vectors), len(vectors))

    def prior_moments(self) -> tuple[Tensor, Tensor]:
        """About the prior's mean and standard deviation, from draws of it."""
        sites = self.sites.items()
        draws = [self.maps[name].inv(site.prior.sample((32,))).flatten(1) for name, site in sites]
        mean, spread = (_joined([f(x, 0) for x in draws]) for f in (torch.mean, torch.std))
        return torch.where(mean.abs() < 0.7 * spread, 0.0, mean), spread

    def log_jacobians(self, vector: Tensor) -> dict[str, Tensor]:
        """Of the map to each latent site."""
        parts = ((name, self.maps[name], x) for name, x in self._parts(vector).items())
        return {name: f.log_abs_det_jacobian(x, f(x)).sum() for name, f, x in parts}

    def propose(self, vectors: Tensor, log_density: Tensor | None = None) -> None:
        """A guide's statements for (S, size) vectors; without their density, for a point."""
        jacobians = {} if log_density is None else self.log_jacobians(vectors)
        for name, value in self.latent(vectors).items():
            density = 0.0 if log_density is None else log_density / len(jacobians) - jacobians[name]
            pyro.sample(name, dist.Delta(value, density, value.ndim))

    def sample_priors(self, count: int) -> Parameters:
        """A model's statements for `count` independent heads."""
        priors = {name: site.prior.expand([count]).to_event(1) for name, site in self.sites.items()}
        return self._whole({name: pyro.sample(name, x) for name, x in priors.items()}, count)

    def _whole(self, latent: Mapping[str, Tensor], count: int) -> Parameters:
        values, sites = self.model.complete(latent), self.model.all_sites
        return {name: values[name].expand(count, *sites[name].shape) for name in ("weight", "bias")}

    def _parts(self, vector: Tensor) -> dict[str, Tensor]:
        parts = vector.cpu().double().split(self.sizes, -1) if self.sites else ()
        pairs = zip(self.shapes.items(), parts, strict=True)
        return {name: x.unflatten(-1, shape) for (name, shape), x in pairs}


def adam_svi(
    model: Callable[..., None],
    guide: Callable[..., None],
    vector: Tensor,
    clip: float,
    **options: Any,
) -> SVI:
    """SVI by AdamW on the one parameter `vector`, whose gradient's norm is held to `clip`."""
    vector.register_hook(lambda pull: (pull * (clip / pull.norm()).clamp(max=1.0)).nan_to_num())
    optimiser = PyroOptim(torch.optim.AdamW, {"fused": True, **options})
    return SVI(model, guide, optimiser, Trace_ELBO(max_plate_nesting=0))


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat([torch.empty(0, dtype=torch.float64), *(x.flatten() for x in parts)])
