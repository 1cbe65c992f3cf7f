"""What the checks ask of a process or a posterior."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayestpp.data.events import EventDataset
from bayestpp.data.grid import find_resolution
from bayestpp.data.windows import Cuts, Windows
from bayestpp.errors import ModelError
from bayestpp.inference.engine.scope import seeded
from bayestpp.inference.posterior import Posterior
from bayestpp.models.base import Model
from bayestpp.models.hidden.gated import GatedHMM
from bayestpp.models.neural.model import Neural
from bayestpp.process.draws import Draws, blocks
from bayestpp.process.process import Process

Fitted = Process | Posterior


def process_of(fitted: Fitted) -> Process:
    if not isinstance(fitted, Process | Posterior):
        raise ModelError(
            f"Expected a Posterior or a Process, not {type(fitted).__name__}. Make one with "
            "fit(model, data) or model.at(...)."
        )
    return fitted.process if isinstance(fitted, Posterior) else fitted


def data_of(fitted: Fitted, data: Any) -> EventDataset:
    """`data`, or else the training data."""
    model = process_of(fitted).model
    if data is None and not isinstance(fitted, Posterior):
        raise ModelError("A Process has no training data, so give the data to check it on.")
    return model.as_dataset(fitted.data if data is None else data)


def resolution_for(fitted: Fitted, data: EventDataset) -> float:
    """The step to which `data` are rounded: the fit's own for its training data; 0 for exact."""
    model = process_of(fitted).model
    if in_steps(model):
        return 0.0
    if isinstance(fitted, Posterior):
        exact = not fitted.resolution and find_resolution(model.windows(fitted.data))  # by choice
        if exact or is_training_data(fitted, data):
            return fitted.resolution
    return find_resolution(model.windows(data))


def is_training_data(fitted: Fitted, data: Any) -> bool:
    if not isinstance(fitted, Posterior):
        return False
    own, given = fitted.model.windows(fitted.data), fitted.model.windows(data)
    names = ("times", "types", "offsets", "start", "end")
    return all(np.array_equal(getattr(own, name), getattr(given, name)) for name in names)


def untrained(model: Model) -> Model:
    """`model` without anything that a fit taught it."""
    if not isinstance(model, Model):
        raise ModelError(f"Expected a model, such as Hawkes(), not {type(model).__name__}.")
    return replace(model, weights=None) if isinstance(model, Neural) else model


def in_steps(model: Model) -> bool:
    """Whether time is discrete, with the scores of one step making up one event."""
    return isinstance(model, GatedHMM)


def num_items(model: Model) -> int:
    """How many marks an event has: one, or in discrete time a score for each item."""
    return len(model.items) if isinstance(model, GatedHMM) else 1


def interval_cuts(draws: Draws) -> Cuts:
    """Where each interval's wait counts from. In discrete time, step 0 is a wait of 1 away."""
    intervals = draws.windows.intervals
    if not in_steps(draws.model):
        return intervals.cuts
    time = intervals.cuts.time.copy()
    time[intervals.offsets[:-1]] = np.floor(np.nan_to_num(draws.windows.data.T_start, nan=-1.0))
    return replace(intervals.cuts, time=time)


def cut_blocks(windows: Windows, count: int, cost: int) -> Iterator[slice]:
    """`blocks` of cuts, but at most 64 to a sequence, as each needs a scan from its start."""
    return blocks(count, cost, len(windows.times) // (64 * len(windows)) + 1)


def evenly(draws: Draws) -> Draws:
    """The draws in an order of which any run is spread evenly over chains and networks."""
    return draws[np.argsort(np.arange(len(draws)) * (5**0.5 - 1) / 2 % 1)]


def type_labels(windows: Windows) -> list[Any]:
    return list(windows.schema.type_names or range(windows.D))


def prior_draws(model: Model, count: int, rng: np.random.Generator) -> dict[str, Tensor]:
    """`count` draws of every site of a bound model."""
    latent = {name: site for name, site in model.all_sites.items() if site.derive is None}
    if not latent:
        raise ModelError("Every parameter is fixed, so there is no prior to draw from.")
    with seeded(int(rng.integers(2**63))), torch.no_grad():
        return model.complete({name: site.prior.sample((count,)) for name, site in latent.items()})


def process_at(model: Model, values: dict[str, Tensor]) -> Process:
    return model.at(**{name: values[name] for name in model.parameter_sites})


def check_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise ModelError(f"{name} must be a whole number, {least} or more, not {value!r}.")
