"""The ways to fit a model, and the table in which a family replaces one with its own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from bayestpp.errors import ModelError
from bayestpp.inference import engine, neural
from bayestpp.inference.baum_welch import fit_baum_welch, pseudo_counts
from bayestpp.inference.etas import CountCoordinates
from bayestpp.inference.floor import AboveFloor
from bayestpp.inference.linked import maximise_linked
from bayestpp.inference.options import Options, Result
from bayestpp.inference.ordering import in_one_order
from bayestpp.inference.svi import fit_guide
from bayestpp.models.base import Model
from bayestpp.models.etas import ETAS
from bayestpp.models.hawkes import Hawkes
from bayestpp.models.hidden.gated import GatedHMM
from bayestpp.models.neural.model import Neural

Method = Callable[[Model, Any, Options], Result]
"""Takes a bound model, its training data and the options."""


def starts_for(model: Model, data: Any, options: Options) -> list[dict[str, torch.Tensor]]:
    """Values of latent sites to start from: `init`, or the family's own."""
    if options.starts is not None:
        return options.starts
    starts = model.starts(model.windows(data), options.rng) or [{}]
    if options.init is not None:
        starts = [starts[len(starts) // 2] | options.latent_init(model)]
    return starts


def target_for(model: Model, data: Any, options: Options) -> engine.Target:
    """The model's posterior for the engine."""
    if options.target is not None:
        return options.target
    starts = starts_for(model, data, options)
    return engine.Target(lambda: model(data), starts=starts, seed=options.seed())


def run_nuts(target: engine.Target, options: Options) -> Result:
    """NUTS on any target."""
    chains = engine.sample_nuts(
        target,
        draws=options.draws,
        warmup=options.warmup,
        chains=options.chains,
        cores=options.cores,
        target_accept=options.target_accept,
        seed=options.seed(),
        progress=options.progress,
    )
    latent = {name: torch.from_numpy(x) for name, x in chains.samples.items()}
    return Result(latent, stats=chains.stats, notes=tuple(target.notes))


def fit_nuts(model: Model, data: Any, options: Options) -> Result:
    options = replace(options, target_accept=options.target_accept or model.target_accept)
    return run_nuts(in_one_order(target_for(model, data, options), model), options)


def fit_etas(model: Any, data: Any, options: Options) -> Result:
    """NUTS in `CountCoordinates`, where they apply."""
    counts = CountCoordinates(model, model.windows(data))
    if not counts.applies:
        return fit_nuts(model, data, options)
    starts = [counts.forward(start) for start in starts_for(model, data, options)]
    options = replace(options, target_accept=options.target_accept or model.target_accept)
    result = run_nuts(engine.Target(counts, starts=starts, seed=options.seed()), options)
    return replace(result, latent=counts.backward(result.latent))


def fit_svi(model: Model, data: Any, options: Options) -> Result:
    cost = len(model.windows(data).intervals) * (4 + model.law_size)
    return fit_guide(in_one_order(target_for(model, data, options), model), options, cost)


def fit_map(model: Model, data: Any, options: Options) -> Result:
    target = target_for(model, data, options)
    return _at_mode(target, engine.maximise(target, steps=options.steps))


def fit_hawkes_map(model: Any, data: Any, options: Options) -> Result:
    """Under a link, with the curvature that the model can work out, where that applies."""
    target = target_for(model, data, options)
    mode = maximise_linked(target, model, model.windows(data), options.steps)
    return _at_mode(target, mode or engine.maximise(target, steps=options.steps))


def above_floor(run: Method) -> Method:
    """`run` on a Hawkes model, in the coordinates `AboveFloor` where they apply."""

    def method(model: Any, data: Any, options: Options) -> Result:
        floor = AboveFloor(model, model.windows(data))
        if options.target is not None or not floor.applies:
            return run(model, data, options)
        starts = [floor.forward(start) for start in starts_for(model, data, options)]
        target = engine.Target(floor, starts=starts, seed=options.seed())
        result = run(model, data, replace(options, target=target))
        return replace(result, latent=floor.backward(dict(result.latent)))

    return method


def _at_mode(target: engine.Target, mode: engine.Mode) -> Result:
    problem = (
        "The optimiser stopped short of a maximum. Raise steps or give init; if the posterior has "
        'no peak, as in a hierarchy, use method="nuts".'
    )
    return Result(
        {name: torch.tensor(x)[None, None] for name, x in mode.values.items()},
        notes=tuple(target.notes),
        problems=() if mode.converged else (problem,),
    )


def fit_gated_map(model: Any, data: Any, options: Options) -> Result:
    """Baum-Welch where the priors are conjugate, and otherwise the optimiser."""
    if (pseudo := pseudo_counts(model)) is None:
        return fit_map(model, data, options)
    return fit_baum_welch(model, data, options, pseudo)


METHODS: dict[tuple[type, str], Method] = {
    (Model, "nuts"): fit_nuts,
    (Model, "svi"): fit_svi,
    (Model, "map"): fit_map,
    (ETAS, "nuts"): fit_etas,
    (Hawkes, "nuts"): above_floor(fit_nuts),
    (Hawkes, "svi"): above_floor(fit_svi),
    (Hawkes, "map"): above_floor(fit_hawkes_map),
    (GatedHMM, "map"): fit_gated_map,
    (Neural, "nuts"): neural.sampling_the_head(fit_nuts),
    (Neural, "svi"): neural.fit_svi,
    (Neural, "map"): neural.fit_map,
}
"""A family's row also serves its subclasses."""


def method_for(model: Model, name: str) -> Method:
    """The method of that name that is nearest to the model's class."""
    for family in type(model).__mro__:
        if (family, name) in METHODS:
            return METHODS[family, name]
    names = list(dict.fromkeys(key for family, key in METHODS if isinstance(model, family)))
    raise ModelError(f"method must be one of {names}, not {name!r}.")
