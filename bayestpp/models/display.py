"""Models and their priors as text."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from inspect import signature
from typing import TYPE_CHECKING, Any

import numpy as np
import pyro.distributions as dist
import torch

from bayestpp.data.roles import TokenRoles
from bayestpp.models.sites import Site

if TYPE_CHECKING:
    from bayestpp.models.base import Model


def describe(model: "Model") -> str:
    """A model's settings on one line, then one line for each site's prior."""
    settings = []
    for f in fields(model):
        value = getattr(model, f.name)
        plain = value is None or value is False or (isinstance(value, tuple) and not value)
        if isinstance(value, TokenRoles):
            plain = value == TokenRoles()
        if (
            f.repr
            and f.name not in ("priors", "clock")
            and not plain
            and not model.is_unset(f.name)
        ):
            settings.append(f"{f.name}={_text(value)}")
    lines = [f"{type(model).__name__}({', '.join(settings)})"]
    lines += _site_lines(model.sites_for_display(), model.priors)
    if not model.is_bound:
        lines.append("  (default priors follow D and time_scale, which bind reads from data)")
    return "\n".join(lines)


def prior_text(prior: Any) -> str:
    """A distribution as its name and arguments."""
    while isinstance(
        prior, torch.distributions.Independent | dist.torch_distribution.ExpandedDistribution
    ):
        prior = prior.base_dist
    names = [k for k in signature(type(prior).__init__).parameters if hasattr(prior, k)]
    arguments = (f"{name}={_text(getattr(prior, name))}" for name in names)
    return f"{type(prior).__name__}({', '.join(arguments)})"


def _site_lines(sites: Mapping[str, Site], priors: Mapping[str, Any]) -> Iterator[str]:
    for name, site in sites.items():
        label = f"  {name}[{', '.join(site.dims)}]" if site.dims else f"  {name}"
        prior = priors.get(name, site.prior)
        if isinstance(prior, dist.Delta):
            yield f"{label} = {_text(prior.v)}"
        elif name in priors or site.derive is None:
            yield f"{label} ~ {prior_text(prior)}"
        else:
            yield from _site_lines(site.parents, priors)
            yield f"{label} from {', '.join(site.parents) or 'the sites above'}"


def _text(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        values = value.numpy(force=True)
        if values.size and (values == values.flat[0]).all():
            return f"{values.flat[0]:.4g}"
        return " ".join(np.array2string(values, precision=4, threshold=12).split())
    return f"{value:.4g}" if isinstance(value, float) else repr(value)
