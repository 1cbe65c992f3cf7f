"""Priors on how strongly one type of event affects another."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyro.distributions as dist
from pyro.distributions import constraints
from torch import Tensor

from bayestpp.models.priors import HalfStudentT, around, number
from bayestpp.models.sites import Site, Values

SLAB = 0.5
"""The scale of the links that a sparse network's prior lets through."""


def strength_site(
    links: np.ndarray, extra: Mapping[str, Any], *, signed: bool, sparse: bool
) -> Site:
    """The site `alpha`, [target, source, *extra], which is 0 outside `links` (D, D)."""
    pair = {"target": len(links), "source": len(links)}
    dims, mask = pair | dict(extra), links.reshape(links.shape + (1,) * len(extra))
    parts, sources = int(np.prod(Site(extra).shape)), max(links.sum(1).max(), 1)
    support = constraints.real if signed else constraints.nonnegative
    if not sparse:
        if signed:  # parts of opposite signs cancel
            prior: Any = dist.StudentT(number(3), number(0), number(0.3 / (sources * parts) ** 0.5))
        else:
            prior = HalfStudentT(3, number(0.3 / (sources * parts)))
        return Site(dims, prior, support, mask=mask, near_zero=not signed)

    def horseshoe(values: Values) -> Tensor:
        scale = values["alpha_global"][..., None, None] * values["alpha_local"]
        scale = scale / (1 + (scale / SLAB) ** 2).sqrt()
        return scale.reshape(scale.shape + (1,) * len(extra)) * values["alpha_raw"]

    raw = (
        dist.Normal(number(0), number(parts**-0.5))
        if signed
        else dist.HalfNormal(number(1 / parts))
    )
    parents = {
        "alpha_global": Site({}, around(0.1 / sources**1.5, 1.0)),
        "alpha_local": Site(pair, dist.HalfCauchy(number(1)), mask=links),
        "alpha_raw": Site(dims, raw, support, mask=mask),
    }
    return Site(dims, support=support, mask=mask, parents=parents, derive=horseshoe)
