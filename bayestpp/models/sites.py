"""A model's parameters: their shapes, units and priors."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from bayestpp.errors import ModelError
from bayestpp.models import priors

TYPE_DIMS = ("type", "target", "source")
"""Dimensions of length D, labelled by the type names."""

Values = Mapping[str, Tensor]


@dataclass(frozen=True, eq=False)
class Site:
    """One parameter of a model.

    Parameters
    ----------
    dims
        Each dimension's name, with its length or its labels.
    prior
        A Pyro distribution with float64 arguments, which is broadcast to the site's shape.
    support
        The values that `at` accepts, boundaries included.
    unit
        The power of time in the parameter's unit: -1 for a rate.
    mask
        Where false, entries are 0 and are not sampled. The rest are the site `<name>_free`.
    near_zero
        Tells the sampler that the posterior may pile up against 0.
    parents, derive
        In place of a prior: sites that are sampled first, and the function of all values so far
        that gives this one. It must allow leading draw dimensions.
    optional
        Whether `at` may be called without it.
    """

    dims: Mapping[str, Any]
    prior: Any = None
    support: Any = constraints.nonnegative
    unit: float | None = 0
    mask: np.ndarray | None = None
    near_zero: bool = False
    parents: Mapping[str, "Site"] = field(default_factory=dict)
    derive: Callable[[Values], Tensor] | None = None
    optional: bool = False

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(size) if np.ndim(size) else int(size) for size in self.dims.values())

    @cached_property
    def kept(self) -> Tensor | None:
        """`mask` in the site's shape, or None if it rules nothing out."""
        if self.mask is None or self.mask.all():
            return None
        return torch.tensor(np.broadcast_to(self.mask, self.shape))

    def with_prior(self, name: str, prior: Any) -> "Site":
        """This site under a user's prior, which replaces any hierarchy."""
        if isinstance(prior, dist.Delta):
            fixed = self.accept(name, prior.v)
            if fixed.shape != self.shape:
                raise ModelError(f"The fixed value of {name!r} must have shape {self.shape}.")
            return replace(self, prior=prior, parents={}, derive=lambda _: fixed)
        priors.check_support(name, prior, self.support)
        priors.broadcast(name, prior, self.shape, self.kept)
        return replace(self, prior=prior, parents={}, derive=None)

    def accept(self, name: str, given: Any) -> Tensor:
        """A user's value as a float64 tensor, with any draw dimensions before the site's."""
        try:
            value = priors.number(given)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ModelError(f"{name} must be an array of numbers: {error}.") from error
        rank = len(self.shape)
        if value.ndim < rank and value.numel() == 1:
            value = value.expand(self.shape)
        if value.ndim < rank or value.shape[value.ndim - rank :] != self.shape:
            raise ModelError(
                f"{name} has shape {tuple(value.shape)}, but must end in {self.shape}, "
                f"indexed by {list(self.dims)}."
            )
        # A sampler's trial values need a likelihood, even a NaN, rather than an error.
        used = value if self.kept is None or self.support.event_dim else value[..., self.kept]
        if not value.requires_grad and not (
            value.isfinite().all() and self.support.check(used).all()
        ):
            raise ModelError(f"{name} must be finite and within {self.support}; got {given}.")
        return value if self.kept is None else value * self.kept


def expand(sites: Mapping[str, Site]) -> Iterator[tuple[str, Site]]:
    """All sites in sampling order: each after its parents, and a masked one after its entries."""
    for name, site in sites.items():
        yield from expand(site.parents)
        if site.derive is not None:
            yield name, site
            continue
        prior = priors.broadcast(name, site.prior, site.shape, site.kept)
        if site.kept is None:
            yield name, replace(site, prior=prior)
            continue
        free = f"{name}_free"
        count = int(site.kept.sum())
        if count:
            yield free, replace(site, dims={f"{name}_entry": count}, prior=prior, mask=None)
        yield name, replace(site, derive=_scatter(free, site.kept))


def _scatter(free: str, mask: Tensor) -> Callable[[Values], Tensor]:
    index, keep = (mask.flatten().cumsum(0) - 1).clamp(min=0), mask.double()
    if not mask.any():
        return lambda _: keep
    return lambda values: values[free].index_select(-1, index).unflatten(-1, mask.shape) * keep


def sample(sites: Mapping[str, Site]) -> dict[str, Tensor]:
    """Run the Pyro statements of expanded sites."""
    values: dict[str, Tensor] = {}
    for name, site in sites.items():
        if site.derive is None:
            infer: Any = {"near_zero": True} if site.near_zero else {}
            values[name] = pyro.sample(name, site.prior, infer=infer)
        else:
            values[name] = pyro.deterministic(name, site.derive(values), len(site.shape))
    return values


def flatten(sites: Mapping[str, Site], values: Values) -> tuple[dict[str, Tensor], torch.Size]:
    """Broadcast the values' draw dimensions, and fold them into one. Also returns their shape."""
    leading = {k: x.shape[: x.ndim - len(sites[k].shape)] for k, x in values.items()}
    try:
        batch = torch.Size(np.broadcast_shapes(*leading.values()))
    except ValueError as error:
        shapes = {name: tuple(shape) for name, shape in leading.items()}
        raise ModelError(f"The parameters' draw dimensions do not broadcast: {shapes}.") from error
    if not batch:
        return {name: value[None] for name, value in values.items()}, batch
    return {
        name: value.expand(batch + sites[name].shape).reshape(batch.numel(), *sites[name].shape)
        for name, value in values.items()
    }, batch
