"""A smoothing prior whose strength is learnt from the data, and integrated out."""

from collections.abc import Callable, Mapping
from math import lgamma, log, pi
from typing import Any, ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from bayestpp.models.priors import number
from bayestpp.models.sites import Site


class SphericalT(dist.TorchDistribution):
    """`size` independent normal values whose shared variance is inverse gamma around `scale`².

    This is the multivariate Student t. With no variance to sample there is no funnel.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {"scale": constraints.positive}  # type: ignore[misc]
    support = constraints.real_vector

    def __init__(self, df: float, scale: Tensor, size: int) -> None:
        self.df, self.scale, self.size = df, scale, size
        super().__init__(scale.shape, torch.Size([size]))

    def expand(self, batch_shape: Any, _instance: Any = None) -> "SphericalT":
        return SphericalT(self.df, self.scale.expand(batch_shape), self.size)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        precision = dist.Gamma(self.df / 2, self.df / 2 * self.scale**2).sample(sample_shape)
        return torch.randn(*precision.shape, self.size).double() / precision.sqrt()[..., None]

    def log_prob(self, value: Tensor) -> Tensor:
        df, n = self.df, self.size
        constant = lgamma((df + n) / 2) - lgamma(df / 2) - n * log(df * pi) / 2
        kernel = torch.log1p((value * value).sum(-1) / (df * self.scale**2))
        return constant - n * self.scale.log() - (df + n) / 2 * kernel


def smooth(
    name: str,
    D: int,
    dims: Mapping[str, Any],
    directions: np.ndarray,
    scale: float,
    finish: Callable[[Mapping[str, Tensor], Tensor], Tensor],
) -> Site:
    """A site (D, M) that is `finish(values, curve)`, for a random curve along `directions`."""
    size, matrix = len(directions), torch.tensor(directions)
    changes = Site(
        {"type": D, f"{name}_change": size}, SphericalT(6.0, number(scale), size), constraints.real
    )
    return Site(
        {"type": D, **dims},
        parents={f"{name}_changes": changes},
        derive=lambda values: finish(values, values[f"{name}_changes"] @ matrix),
    )


def walk(places: np.ndarray) -> np.ndarray:
    """Directions (M - 1, M) of a centred random walk over `places`, with variance 1 end to end."""
    steps = np.triu(np.ones((len(places) - 1, len(places))), 1)
    steps *= np.sqrt(np.diff(places) / np.ptp(places))[:, None]
    return steps - steps.mean(1, keepdims=True)


def loop(M: int) -> np.ndarray:
    """Directions (M - 1, M) of a centred random walk round a circle, as waves."""
    order = np.arange(1, M)[:, None]
    angle = 2 * np.pi * order * np.arange(M) / M
    return (np.cos(angle) + np.sin(angle)) / (2 * M * np.sin(np.pi * order / M))
