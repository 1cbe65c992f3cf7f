"""Default prior distributions, and users' priors fitted to the shape of their sites."""

from collections.abc import Callable
from copy import copy
from math import inf, lgamma, log, pi
from typing import Any, ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor
from torch.distributions import Distribution, Transform
from torch.distributions.utils import broadcast_all

from bayestpp.errors import ModelError


class HalfStudentT(dist.TorchDistribution):
    """The size of a Student t variable with `df` degrees of freedom, times `scale`."""

    arg_constraints: ClassVar[dict[str, Any]] = {"scale": constraints.positive}  # type: ignore[misc]
    support = constraints.nonnegative

    def __init__(self, df: float, scale: Any, validate_args: bool | None = None) -> None:
        self.df, (self.scale,) = float(df), broadcast_all(scale)
        super().__init__(self.scale.shape, validate_args=validate_args)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "HalfStudentT":
        return HalfStudentT(self.df, self.scale.expand(batch_shape), self._validate_args)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return dist.StudentT(self.df, 0.0, self.scale).sample(sample_shape).abs()

    def log_prob(self, value: Tensor) -> Tensor:
        df = self.df
        constant = log(2) + lgamma((df + 1) / 2) - lgamma(df / 2) - log(df * pi) / 2
        kernel = torch.log1p(value * value / (df * self.scale**2))
        return constant - self.scale.log() - (df + 1) / 2 * kernel


def number(value: Any) -> Tensor:
    """A float64 tensor. Priors need them: Python floats would make guides float32."""
    if isinstance(value, Tensor):
        return value.double()
    if isinstance(value, list | tuple) and value and not isinstance(value[0], int | float):
        return torch.stack([number(item) for item in value])
    return torch.tensor(value, dtype=torch.float64)


def around(median: Any, spread: float) -> dist.LogNormal:
    """The log-normal prior with this median, and this standard deviation of its logarithm."""
    return dist.LogNormal(number(median).log(), number(spread))


def as_prior(name: str, given: Any) -> Distribution:
    """A user's prior in float64. A plain number or array fixes the site."""
    if isinstance(given, dist.Distribution):
        return _mapped(given, lambda x: x.double() if x.is_floating_point() else x)
    try:
        return dist.Delta(number(given))
    except (TypeError, ValueError) as error:
        raise ModelError(
            f"The prior of {name!r} must be a distribution from pyro.distributions, or a fixed "
            f"value; got {given!r}."
        ) from error


def broadcast(name: str, prior: Any, shape: tuple[int, ...], mask: Tensor | None) -> Distribution:
    """`prior` as one distribution over a whole site, or over its entries under `mask`."""
    while isinstance(prior, torch.distributions.Independent):
        prior = prior.base_dist
    outer = len(shape) - len(prior.event_shape)
    try:
        if (
            outer < 0
            or prior.event_shape != shape[outer:]
            or (mask is not None and prior.event_shape)
        ):
            raise ValueError
        if np.broadcast_shapes(prior.batch_shape, shape[:outer]) != shape[:outer]:
            raise ValueError
    except ValueError as error:
        raise ModelError(
            f"The prior of {name!r} has shape {tuple(prior.shape())}, which does not broadcast "
            f"to that site's, {shape}."
        ) from error
    if mask is None:
        return prior.expand(shape[:outer]).to_event()
    free = torch.Size([int(mask.sum())])
    if not prior.batch_shape:
        return prior.expand(free).to_event()
    chosen = _mapped(
        prior.expand(shape), lambda x: x[mask] if x.shape[:outer] == shape else x, free
    )
    return chosen.to_event()


def check_support(name: str, prior: Any, support: Any) -> None:
    """Refuse a prior that gives weight to values that its site cannot take."""
    own = prior.support
    while isinstance(own, constraints.independent):
        own = own.base_constraint
    if support.event_dim:
        inside = type(own) is type(support)
    else:
        (low, high), (least, most) = _bounds(own), _bounds(support)
        inside = not own.is_discrete and bool((low >= least).all() and (high <= most).all())
    if not inside:
        raise ModelError(
            f"The prior of {name!r} has support {own}, which exceeds that site's, {support}. "
            "Choose a distribution within it, such as LogNormal or Gamma for a positive site."
        )


def _bounds(support: Any) -> tuple[Tensor, Tensor]:
    if isinstance(support, type(constraints.simplex)):
        return number(0.0), number(1.0)
    return number(getattr(support, "lower_bound", -inf)), number(
        getattr(support, "upper_bound", inf)
    )


def _mapped(thing: Any, change: Callable[[Tensor], Tensor], batch_shape: Any = None) -> Any:
    """A copy of a distribution with `change` applied to every tensor inside it."""
    if isinstance(thing, Tensor):
        return change(thing)
    if isinstance(thing, list):
        return [_mapped(item, change, batch_shape) for item in thing]
    if not isinstance(thing, Distribution | Transform):
        return thing
    new = copy(thing)
    vars(new).update({key: _mapped(x, change, batch_shape) for key, x in vars(new).items()})
    if batch_shape is not None and isinstance(new, Distribution):
        new._batch_shape = batch_shape
    return new
