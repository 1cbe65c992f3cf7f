"""From a model and data to a posterior."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from bayestpp import limits
from bayestpp.data.events import as_dataset
from bayestpp.data.windows import Windows
from bayestpp.errors import ConvergenceWarning, DataError, ModelError
from bayestpp.inference import rounding
from bayestpp.inference.distributed import Ranks
from bayestpp.inference.options import Options, Result
from bayestpp.inference.posterior import Posterior, shown_sites
from bayestpp.inference.team import Team
from bayestpp.models.base import Model

_POINT = "This is one point, the posterior's maximum, so forecast bands show no doubt about it."


def fit(
    model: Model,
    data: Any,
    *,
    method: str | None = None,
    draws: int = 1000,
    warmup: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    target_accept: float | None = None,
    init: Mapping[str, Any] | None = None,
    steps: int | None = None,
    validation: Any = None,
    resolution: float | None = None,
    seed: Any = None,
    progress: bool = True,
    distributed: bool = False,
) -> Posterior:
    """Bind `model` to `data` and find its posterior.

    Parameters
    ----------
    method
        "nuts", "svi" or "map"; by default "nuts", or "svi" for neural models. MAP maximises over
        the constrained parameters, with no Jacobian.
    draws, chains
        NUTS keeps `draws` from each chain. SVI makes `draws` independent ones in all.
    warmup, target_accept
        NUTS's tuning steps a chain, and the acceptance rate that it tunes for. It retries once
        with a higher rate after divergences.
    cores
        Threads to use; by default one a chain, up to the machine's. The result is the same.
    init
        Site name to starting value.
    steps
        The most that the optimiser of SVI or MAP may take; it stops sooner once it converges.
    validation
        Held-out data, on which neural models stop training.
    resolution
        The step to which times were rounded, read from the data by default; 0 takes ties as exact.
    seed
        An integer or a NumPy generator. Global random state is neither read nor changed.
    progress
        Whether to show a progress bar, on a terminal or in a notebook.
    distributed
        Whether this is one rank of a `torchrun` job, and `data` its share of the sequences.

    Warns
    -----
    ConvergenceWarning
        Of divergences, R-hat over 1.01, under 100 effective draws a chain, an optimiser that
        stopped short, or a poor variational approximation.

    Examples
    --------
    >>> import bayestpp as tpp
    >>> data = tpp.MVEventData([0.4, 1.1, 2.9, 3.2], T_start=0, T_obs=4)
    >>> fit(tpp.Poisson(), data, seed=0).samples["mu"].shape
    torch.Size([4000, 1])
    """
    options = Options(
        draws=draws,
        warmup=warmup,
        chains=chains,
        cores=cores,
        target_accept=target_accept,
        init=init,
        steps=steps,
        validation=validation,
        progress=progress,
        rng=np.random.default_rng(seed),
    )
    unbound, team = model, Ranks() if distributed else Team()
    model, data = prepare(model, data, team)
    method = method or model.default_method
    run = team.method(model, method)
    size = sum(np.prod(site.shape, dtype=float) for site in model.all_sites.values())
    kept = {"map": 1, "svi": draws}.get(method, draws * chains)
    limits.check(size * kept, "MAX_VALUES", "values in the draws", "Ask for fewer draws.")
    step = rounding.resolution_of(model, data, resolution, team)
    with torch.enable_grad():
        if step and model.rounded_times != "ignore":
            result = rounding.fit_rounded(run, unbound, model.windows(data), step, options, team)
        else:
            result = team.run(run, model, data, options)
    return finish(model, data, method, result, step)


def prepare(model: Model, data: Any, team: Team) -> tuple[Model, Any]:
    """The bound model and its training data, once it is clear that they can be fitted."""
    if not isinstance(model, Model):
        given = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
        raise ModelError(
            f"The first argument must be a model, such as Hawkes(), not {given}. "
            "For a Pyro model of your own, call nuts(model, *arguments)."
        )
    if type(model).as_dataset is Model.as_dataset:
        data = as_dataset(data)  # packed once, and safe from later changes to a list or sequence
    model = team.bind(model, data)
    _check_scorable(model.windows(data))
    return model, data


def finish(model: Model, data: Any, method: str, result: Result, step: float = 0.0) -> Posterior:
    """Make a method's result a posterior, and warn of its problems."""
    model = (result.model or model).bound_from(model)
    latent = {name: x.detach().flatten(0, 1) for name, x in result.latent.items()}
    values = model.complete(latent)
    values = values if result.aligned else model.align(values)
    notes = [*getattr(model, "notes", lambda _: ())(model.windows(data)), *result.notes]
    posterior = Posterior(
        model,
        {name: values[name].contiguous() for name in shown_sites(model)},
        data,
        method,
        chains=len(next(iter(result.latent.values()))),
        stats=dict(result.stats),
        notes=(*notes, _POINT) if method == "map" else tuple(notes),
        fit_problems=tuple(result.problems),
        trace=dict(result.trace),
        resolution=step,
    )
    warn_of(posterior.problems, stacklevel=3)
    return posterior


def warn_of(problems: Sequence[str], stacklevel: int) -> None:
    if problems:
        warnings.warn(" ".join(problems), ConvergenceWarning, stacklevel=stacklevel + 1)


def _check_scorable(windows: Windows) -> None:
    for event in windows.repeats[:1]:
        raise DataError(
            f"In terminating mode each type fires at most once, but {windows.describe(event)}, "
            "which is a repeat. Drop the repeats, make that type a context type, or use "
            "terminating=False."
        )
    if not windows.scored.any() and not (windows.end > windows.start).any():
        raise DataError(
            "There is nothing to score: no window holds an event or any time. Without an origin, "
            "a window opens at its first event, which is not scored. Give an origin (start= in "
            "read_events), a T_start, or a later T_obs."
        )
