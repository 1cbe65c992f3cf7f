"""Fitting neural models: train the networks, then find the posterior of each one's head."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from bayestpp.data.windows import Windows
from bayestpp.errors import DataError, ModelError
from bayestpp.inference import neural_head
from bayestpp.inference.engine import Target
from bayestpp.inference.engine.scope import seeded, unvalidated
from bayestpp.inference.neural_guides import HeadSpace
from bayestpp.inference.neural_training import MAX_STEPS, Trained, Trainer
from bayestpp.inference.options import Options, Result
from bayestpp.models.neural.model import Neural
from bayestpp.process.draws import blocks

MAX_DRAWS = 200
"""The most draws that SVI keeps, over all members."""
_MAX_NUMBERS = 20_000_000  # in those draws; only a head for very many types has more
_SHORT = "Training reached its bound on steps while the held-out score still rose. Raise steps."


def fit_svi(model: Any, data: Any, options: Options) -> Result:
    """Pool `model.members` networks, each with a Gaussian posterior of its head."""
    space = _open_space(model)
    draws = min(options.draws, MAX_DRAWS, max(_MAX_NUMBERS // space.size, 2 * model.members))
    counts = [len(x) for x in np.array_split(range(draws), min(model.members, draws))]
    rngs, windows, vectors = options.rng.spawn(len(counts)), model.windows(data), []
    runs = [_train(model, data, replace(options, rng=rng)) for rng in rngs]
    steps = min(options.steps or MAX_STEPS, neural_head.STEPS)
    # On little data a step is nearly all overhead, which members can share.
    for some in blocks(len(runs), len(windows.intervals) * model.law_size):
        with _private(rng := rngs[some.start]):
            fit = neural_head.HeadFit(_trained(model, runs[some]), windows, rng)
            vectors += fit.run(torch.stack([run.head for run in runs[some]]), steps, counts[some])
    member = torch.tensor(np.repeat(np.arange(len(counts)), counts))
    latent = space.latent(torch.cat(vectors)[None]) | {"member": member[None]}
    note = (
        f"The draws pool {len(runs)} trained network{'s' * (len(runs) > 1)}. Weights compare "
        "only within one member; read the forecasts, not the weights."
    )
    return _result(model, runs, Result(latent, notes=(note,)))


def fit_map(model: Any, data: Any, options: Options) -> Result:
    """One network and its head, as early stopping leaves them."""
    run = _train(model, data, options)
    latent = HeadSpace(model).latent(run.head[None, None]) | {"member": torch.zeros(1, 1)}
    return _result(model, [run], Result(latent))


def sampling_the_head(sample: Callable[[Any, Any, Options], Result]) -> Callable[..., Result]:
    """The method that runs `sample` on the head of one network, training it first if need be."""

    def method(model: Any, data: Any, options: Options) -> Result:
        if model.weights is None:
            run = _train(model, data, options)
            options = replace(options, init=HeadSpace(model).latent(run.head))
            return _result(model, [run], method(_trained(model, [run]), data, options))
        model = replace(model, weights=model.weights[:1], members=1)
        space = _open_space(model)
        options.latent_init(model)
        if any(space.shapes[name] != site.shape for name, site in space.sites.items()):
            return replace(sample(model, data, options), model=model)  # as on a simplex
        with _private(options.rng):
            fit = neural_head.HeadFit(model, model.windows(data), options.rng)
            colour = fit.colouring(_first_head(model, options))
        zero = torch.zeros(space.size, dtype=torch.float64)

        def whitened() -> None:
            vector = colour(pyro.sample("z", dist.Normal(zero, 1.0).to_event().mask(False)))
            pyro.factor("jacobian", sum(space.log_jacobians(vector).values(), zero[0]))
            pyro.condition(model, space.latent(vector))(data)

        target = Target(whitened, starts=[{"z": zero}], seed=options.seed())
        result = sample(model, data, replace(options, target=target))
        return replace(result, latent=space.latent(colour(result.latent["z"])), model=model)

    return method


def _open_space(model: Neural) -> HeadSpace:
    if not (space := HeadSpace(model)).size:
        raise ModelError('The priors fix the whole head, so it has no posterior. Use method="map".')
    return space


def _train(model: Neural, data: Any, options: Options) -> Trained:
    from tqdm.auto import tqdm

    if model.usable_device != torch.device(model.device):
        raise ModelError(f'This machine has no device {model.device!r}. Use device="cpu".')
    windows, validation = model.windows(data), _validation(model, options.validation)
    hidden = None if options.progress else True
    with (
        _private(options.rng),
        tqdm(desc="Training", unit="step", disable=hidden, leave=False) as bar,
    ):
        trainer = Trainer(model, windows, validation, _first_head(model, options), options.rng)
        run = trainer.run(options.steps or MAX_STEPS, bar)
    if not np.isfinite(run.best):
        raise ModelError("Training gave no finite held-out loss. Lower learning_rate.")
    return run


def _first_head(model: Neural, options: Options) -> Tensor:
    """`init`, or else close to the priors' centre."""
    space = HeadSpace(model)
    mean, spread = space.prior_moments()
    latent = space.latent(mean + 0.1 * spread.clamp(max=1.0) * torch.randn_like(mean))
    head = space.vector(latent | model.latent(options.init or {}))
    if not head.isfinite().all():
        raise ModelError("init lies outside the support of the head's priors.")
    return head


def _validation(model: Neural, data: Any) -> Windows | None:
    if data is None:
        return None
    windows = model.windows(data)
    for event in windows.repeats[:1]:
        raise DataError(f"In the validation data {windows.describe(event)}, which is a repeat.")
    if not (model.tokens(windows).informative >= 0).any():
        raise DataError("The validation data hold nothing to score. Give more, or leave them out.")
    return windows


@contextmanager
def _private(rng: np.random.Generator) -> Iterator[None]:
    """An empty parameter store and a seeded generator, both put back afterwards."""
    with seeded(int(rng.integers(2**63))), unvalidated(), pyro.get_param_store().scope():
        yield


def _trained(model: Neural, runs: list[Trained]) -> Neural:
    return replace(model, weights=torch.stack([run.network for run in runs]), members=len(runs))


def _result(model: Neural, runs: list[Trained], result: Result) -> Result:
    """`result` with the trained model and the record of its training, member after member."""
    trace = {
        "loss": np.concatenate([run.losses for run in runs]),
        "validation_loss": np.concatenate([run.checks for run in runs]),
        "steps": np.array([len(run.losses) for run in runs]),
        "best_validation_loss": np.array([run.best for run in runs]),
    }
    problems = (*result.problems, *([] if all(run.stopped for run in runs) else [_SHORT]))
    return replace(result, model=_trained(model, runs), trace=trace, problems=problems)
