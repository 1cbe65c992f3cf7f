"""Results of the user's own Pyro inference, and our sampler for the user's own Pyro models."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyro
import torch
from pyro.infer.autoguide import AutoDelta
from torch import Tensor

from bayestpp.errors import ModelError
from bayestpp.inference import diagnostics, engine
from bayestpp.inference.arviz import container
from bayestpp.inference.deterministic import deterministic_sites
from bayestpp.inference.fit import finish, prepare, warn_of
from bayestpp.inference.idata import by_draw
from bayestpp.inference.methods import run_nuts
from bayestpp.inference.options import Options, Result
from bayestpp.inference.posterior import Posterior
from bayestpp.inference.team import Team
from bayestpp.models.base import Model

_UNCHECKED = "The draws come from your own guide, whose fit was not checked."


def from_pyro(
    model: Model, data: Any, result: Any, *, draws: int = 1000, seed: Any = None
) -> Posterior:
    """A posterior from Pyro inference that you ran yourself on `model(data)`.

    Parameters
    ----------
    result
        An `MCMC` object that has run, or a trained guide, or the `SVI` object that trained it.
        A guide is called as `guide(data)`, with the parameter store as it is now.
    draws, seed
        How many draws to take from a guide, and their seed.
    """
    options = Options(draws=draws, rng=np.random.default_rng(seed))
    if isinstance(model, Model) and not model.is_bound:
        model = model._bound_by_first_call(data)
    model, data = prepare(model, data, Team())
    model = model.with_stored_params().bound_from(model)
    if isinstance(result, pyro.infer.MCMC):
        return finish(model, data, "nuts", _from_mcmc(model, result))
    guide = result.guide if isinstance(result, pyro.infer.SVI) else result
    if not callable(guide) or isinstance(guide, Model):
        raise ModelError(f"Expected an MCMC object or a guide, not a {type(result).__name__}.")
    if getattr(guide, "prototype_trace", True) is None:
        raise ModelError("This guide has not been trained. Run SVI with it first.")
    point = isinstance(guide, AutoDelta)
    latent = _from_guide(model, partial(guide, data), 1 if point else draws, options.seed())
    return finish(model, data, "map" if point else "svi", Result(latent, notes=(_UNCHECKED,)))


def _from_mcmc(model: Model, mcmc: Any) -> Result:
    if mcmc._samples is None:
        raise ModelError("This MCMC object has no draws. Call mcmc.run(data) first.")
    latent = _latent(model, mcmc.get_samples(group_by_chain=True), 2)
    diverging = np.zeros(next(iter(latent.values())).shape[:2], dtype=bool)
    for chain, record in enumerate(mcmc._diagnostics):  # diagnostics() would recompute R-hat
        diverging[chain, (record or {}).get("divergences", [])] = True
    return Result(latent, stats={"diverging": diverging})


@torch.no_grad()
def _from_guide(model: Model, guide: Callable[[], Any], draws: int, seed: int) -> dict[str, Tensor]:
    def draw() -> dict[str, Tensor]:
        nodes: Any = pyro.poutine.trace(guide).get_trace().nodes
        return _latent(model, {k: x["value"] for k, x in nodes.items() if x["type"] == "sample"}, 0)

    with engine.seeded(seed), pyro.poutine.block():
        rows = [draw() for _ in range(draws)]
    return {name: torch.stack([row[name] for row in rows])[None] for name in rows[0]}


def _latent(model: Model, values: Mapping[str, Tensor], leading: int) -> dict[str, Tensor]:
    sites = {name: site for name, site in model.all_sites.items() if site.derive is None}
    for name, site in sites.items():
        if name not in values or values[name].shape[leading:] != site.shape:
            raise ModelError(
                f"The result has no draws of {name!r} with shape {site.shape}. "
                "Pass the model and data that it was fitted to."
            )
    return {name: values[name].double() for name in sites}


def nuts(
    model: Callable[..., Any],
    *arguments: Any,
    draws: int = 1000,
    warmup: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    target_accept: float | None = None,
    init: Mapping[str, Any] | None = None,
    seed: Any = None,
    progress: bool = True,
    **keywords: Any,
) -> Any:
    """Sample any Pyro model with continuous latent sites by the compiled NUTS that `fit` uses.

    The model is called as `model(*arguments, **keywords)`. The named options are those of `fit`,
    and so are the warnings.

    Returns
    -------
    ArviZ's container
        With `posterior`, which includes deterministic and reparameterised sites, and
        `sample_stats`. A site named "chain" or "draw" gains a trailing underscore.

    Examples
    --------
    >>> import pyro.distributions as dist
    >>> def model(count):
    ...     rate = pyro.sample("rate", dist.Gamma(2.0, 1.0))
    ...     pyro.sample("count", dist.Poisson(rate), obs=count)
    >>> nuts(model, torch.tensor(7.0), seed=0)["posterior"]["rate"].shape
    (4, 1000)
    """
    options = Options(
        draws=draws,
        warmup=warmup,
        chains=chains,
        cores=cores,
        target_accept=target_accept,
        progress=progress,
        init=init,
        rng=np.random.default_rng(seed),
    )
    call = partial(model, *arguments, **keywords)
    target = engine.Target(call, starts=[init] if init else [], seed=options.seed())
    for note in target.notes:
        warnings.warn(note, RuntimeWarning, stacklevel=2)
    result = run_nuts(target, options)
    latent = {name: x.numpy() for name, x in result.latent.items()}
    problems = diagnostics.problems(diagnostics.mixing(latent), result.stats["diverging"])
    warn_of(problems, stacklevel=2)
    sites = latent | deterministic_sites(call, target, latent, options.seed())
    posterior = by_draw({name + "_" * (name in ("chain", "draw")): x for name, x in sites.items()})
    return container({"posterior": posterior, "sample_stats": by_draw(result.stats)})
