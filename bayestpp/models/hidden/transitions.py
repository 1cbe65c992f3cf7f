"""A transition matrix in which some moves are forbidden."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from bayestpp.errors import ModelError
from bayestpp.models.priors import number
from bayestpp.models.sites import Site, Values

Mask = tuple[tuple[bool, ...], ...]


def as_mask(given: Any, S: int) -> Mask | None:
    """A user's mask as plain data; None if it forbids nothing."""
    mask = np.array(given, dtype=object)
    if mask.shape != (S, S) or not np.isin(mask, (0, 1)).all() or not mask.any(1).all():
        raise ModelError(
            f"mask must be {S} x {S} booleans, [from, to], that leave every state some move."
        )
    return None if mask.all() else tuple(map(tuple, mask.astype(bool).tolist()))


def concentration(prior: Any) -> Tensor | None:
    """The concentrations of a Dirichlet or Beta prior; None for any other."""
    while isinstance(prior, torch.distributions.Independent):
        prior = prior.base_dist
    if isinstance(prior, dist.Beta):
        return torch.stack([prior.concentration0, prior.concentration1], -1)
    if isinstance(prior, dist.Uniform) and (prior.low == 0).all() and (prior.high == 1).all():
        return number([1.0, 1.0])
    return prior.concentration if isinstance(prior, dist.Dirichlet) else None


def masked(site: Site, mask: Mask) -> Site:
    """`site` from one Dirichlet per row, `transition_from_<state>`, over its allowed moves."""
    if site.derive is not None:  # a fixed value
        check_allowed(site.derive({}), mask)
        return site
    if (weights := concentration(site.prior)) is None:
        raise ModelError("With a mask, the prior of 'transition' must be a Dirichlet.")
    allowed, parents, places = np.array(mask), {}, {}
    for s, row in enumerate(allowed):
        if row.sum() > 1:
            name, targets = f"transition_from_{s}", np.flatnonzero(row)
            prior = dist.Dirichlet(weights.expand(site.shape)[s, targets])
            parents[name] = Site({f"{name}_entry": targets}, prior, site.support)
            places[name] = number(np.eye(allowed.size)[s * len(row) + targets])
    certain = number(allowed * (allowed.sum(1, keepdims=True) == 1)).flatten()

    def derive(values: Values) -> Tensor:
        flat = sum((values[name] @ place for name, place in places.items()), certain)
        return flat.unflatten(-1, site.shape)

    return replace(site, parents=parents, derive=derive, mask=allowed)


def rows_of(transition: Tensor, site: Site, mask: Mask) -> Mapping[str, Tensor]:
    """The latent rows of a masked `site` that give `transition`."""
    check_allowed(transition, mask)
    rows = {f"transition_from_{s}": transition[..., s, list(row)] for s, row in enumerate(mask)}
    return {name: rows[name] for name in site.parents}


def check_allowed(transition: Tensor, mask: Mask) -> None:
    for *_, s, t in (transition * ~torch.tensor(mask)).nonzero()[:1].tolist():
        raise ModelError(f"transition[{s}, {t}] must be 0, since the mask forbids that move.")
