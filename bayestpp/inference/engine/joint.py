"""A Pyro model's log joint density as a torch function of one unconstrained vector."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyro
import torch
from pyro.distributions.util import scale_and_mask
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import Transform

from bayestpp.errors import ModelError
from bayestpp.inference.engine.coordinates import LOGARITHMIC, is_positive, transform_to
from bayestpp.inference.engine.scope import PYRO_LOCK, unvalidated

_PRIOR_DRAWS = 25
_EDGE = 20.0  # a start on the boundary moves about exp(-20) inside


@dataclass(frozen=True)
class Site:
    """A latent site, and where its coordinates lie in the vector."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    span: slice
    free_shape: tuple[int, ...]
    positive: bool
    near_zero: bool

    def of(self, vector: Any) -> Any:
        """This site's part of a vector of coordinates."""
        return vector[self.span].reshape(self.free_shape)


class Joint:
    """Runs a model under handlers of its own, with a private copy of the parameter store."""

    def __init__(self, model: Callable[[], Any]) -> None:
        self.sites: dict[str, Site] = {}
        self.own_dtypes = False
        self._model = model
        with PYRO_LOCK:
            self._parameters = pyro.get_param_store().get_state()

    def start(self, given: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        """Coordinates of the given values and the other sites' prior medians; the priors' spread.

        Positive sites are in logarithms. This draws from torch's generator.
        """
        handler = _Start(given)
        try:
            self._run(handler)
        except RuntimeError:  # a float32 model that multiplies matrices takes no float64
            if self.own_dtypes or all(s.dtype == torch.float64 for s in handler.sites.values()):
                raise
            self.own_dtypes = True
            return self.start(given)
        if not handler.size:
            raise ModelError("The model has no latent values, so there is nothing to fit.")
        if unknown := sorted(set(given) - set(handler.sites)):
            raise ModelError(
                f"Starting values were given for {unknown}, but the model's latent sites are "
                f"{list(handler.sites)}."
            )
        self.sites = handler.sites
        return torch.cat(handler.coordinates), torch.cat(handler.spreads)

    def evaluate(self, u: Tensor, widths: Tensor, jacobian: Tensor) -> list[Tensor]:
        """The log density, its gradient, and the value of each site.

        The log Jacobian of the coordinates is multiplied by `jacobian`, 1 or 0.
        """
        with torch.enable_grad():
            u = u.detach().requires_grad_()
            handler = self._score(u, widths)
            total = sum(handler.log_probs) + jacobian * sum(handler.log_jacobians)
            (gradient,) = torch.autograd.grad(total, u)
        return [total.detach(), gradient, *handler.values]

    def transforms(self, u: Tensor, widths: Tensor) -> dict[str, Transform]:
        """Each site's map from its coordinates, with the supports that hold at `u`."""
        return self._score(u, widths).transforms

    def _score(self, u: Tensor, widths: Tensor) -> "_Score":
        handler = _Score(self.sites, u, widths)
        with unvalidated():
            self._run(handler)
        return handler

    def _run(self, handler: "_Handler") -> None:
        handler.own_dtypes = self.own_dtypes
        store = pyro.get_param_store()
        with PYRO_LOCK, store.scope(self._parameters), pyro.poutine.block(), handler:
            self._model()


class _Handler(Messenger):
    own_dtypes = False

    def _pyro_sample(self, msg: Any) -> None:
        if site_is_subsample(msg):
            if msg["value"] is None and msg["fn"].subsample_size not in (None, msg["fn"].size):
                raise ModelError(
                    f"The plate {msg['name']!r} takes minibatches, which NUTS and the optimiser "
                    "cannot use. Remove its subsample_size, or fit by SVI."
                )
        elif msg["value"] is None:
            value, site = self.latent(msg)
            msg["value"] = value.to(site.dtype) if self.own_dtypes else value

    def latent(self, msg: Any) -> tuple[Tensor, Site]:
        raise NotImplementedError


class _Start(_Handler):
    """Lays out the sites and picks a first value for each."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__()
        self.given, self.size = given, 0
        self.sites: dict[str, Site] = {}
        self.coordinates: list[Tensor] = []
        self.spreads: list[Tensor] = []

    def latent(self, msg: Any) -> tuple[Tensor, Site]:
        name, prior = msg["name"], msg["fn"]
        if name in self.sites:
            raise ModelError(f"The model has two sites named {name!r}. Rename one.")
        if prior.support.is_discrete:
            raise ModelError(
                f"The latent site {name!r} is discrete, and gradients cannot fit it. "
                "Sum it out of the model."
            )
        transform = transform_to(prior.support, torch.tensor(LOGARITHMIC, dtype=torch.float64))
        shape = (*prior.batch_shape, *prior.event_shape)
        u, spread, dtype = _prior_bulk(prior, transform, shape)
        if name in self.given:
            u = _coordinates_of(self.given[name], name, prior, transform, u)
        span = slice(self.size, self.size + u.numel())
        positive = is_positive(prior.support)
        near_zero = positive and bool(msg["infer"].get("near_zero"))
        self.sites[name] = Site(shape, dtype, span, tuple(u.shape), positive, near_zero)
        self.size = span.stop
        self.coordinates.append(u.ravel())
        self.spreads.append(spread.ravel())
        return transform(u), self.sites[name]

    def _pyro_post_sample(self, msg: Any) -> None:
        if msg["name"] not in self.sites:
            _log_prob(msg)  # the one run in which Pyro checks observations against their support


def _prior_bulk(prior: Any, transform: Transform, shape: Any) -> tuple[Tensor, Tensor, torch.dtype]:
    """The median and spread of a prior's coordinates, and its dtype."""
    try:
        draws = prior.sample((_PRIOR_DRAWS,))
    except NotImplementedError:  # an improper prior
        u = 0.01 * torch.randn(transform.inverse_shape(shape), dtype=torch.float64)
        return u, torch.ones_like(u), torch.float64
    ordered = transform.inv(draws.double()).detach().sort(0).values
    u, spread = ordered[_PRIOR_DRAWS // 2], (ordered[-5] - ordered[4]) / 2
    usable = (u + spread).isfinite() & (spread > 0)
    u, spread = torch.where(usable, u, 0.0), torch.where(usable, spread, 1.0)
    with suppress(NotImplementedError, AttributeError):  # a vague prior's draws are too far out
        if transform.codomain.check(torch.tensor(-1e30).expand(shape)).all():
            centre = prior.mean.detach().double()
            u = torch.where((centre - u).abs() < spread, centre, u)
    return u + 0.01 * spread.clamp(max=1) * torch.randn_like(u), spread, draws.dtype


def _coordinates_of(
    value: Any, name: str, prior: Any, transform: Transform, near: Tensor
) -> Tensor:
    value = torch.as_tensor(value, dtype=torch.float64).detach()
    shape = (*prior.batch_shape, *prior.event_shape)
    try:
        value = value.expand(shape)
    except RuntimeError:
        raise ModelError(
            f"The starting value of {name!r} has shape {tuple(value.shape)}; the site has {shape}."
        ) from None
    inside = value + math.exp(-_EDGE) * (transform(near) - value)
    if not (prior.support.check(inside).all() and value.isfinite().all()):
        raise ModelError(
            f"The starting value of {name!r} lies outside its support, {prior.support}: {value}."
        )
    u = transform.inv(value)
    return u if u.isfinite().all() else transform.inv(inside)


class _Score(_Handler):
    """Gives each latent site the value at its coordinates and collects the log densities."""

    def __init__(self, sites: dict[str, Site], u: Tensor, widths: Tensor) -> None:
        super().__init__()
        self.sites, self.widths = sites, widths
        sizes = [math.prod(site.free_shape) for site in sites.values()]
        self.parts = dict(zip(sites, u.split(sizes), strict=True))
        self.transforms: dict[str, Transform] = {}
        self.values: list[Tensor] = []
        self.log_probs: list[Tensor] = []
        self.log_jacobians: list[Tensor] = []

    def latent(self, msg: Any) -> tuple[Tensor, Site]:
        name = msg["name"]
        if name != next(iter(self.parts), None):
            raise ModelError(
                f"The site {name!r} is not where it was on the model's first run. The model must "
                "sample the same sites in the same order every time."
            )
        site = self.sites[name]
        u = self.parts.pop(name).reshape(site.free_shape)
        transform = transform_to(msg["fn"].support, site.of(self.widths))
        value = transform(u)
        self.transforms[name] = transform
        self.values.append(value.detach())
        self.log_jacobians.append(transform.log_abs_det_jacobian(u, value).sum())
        return value, site

    def _pyro_post_sample(self, msg: Any) -> None:
        if (log_prob := _log_prob(msg)) is not None:
            self.log_probs.append(log_prob)


def _log_prob(msg: Any) -> Tensor | None:
    if site_is_subsample(msg) or msg["mask"] is False:
        return None
    log_prob = msg["fn"].log_prob(msg["value"], *msg["args"], **msg["kwargs"])
    return scale_and_mask(log_prob, msg["scale"], msg["mask"]).sum()
