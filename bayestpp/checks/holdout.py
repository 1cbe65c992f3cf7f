"""Three ways to score a fit on data that it has not seen."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import inf
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from bayestpp.checks import many, scores
from bayestpp.checks.cutting import afresh, step_end, until
from bayestpp.checks.fitted import Fitted, data_of, evenly, process_of
from bayestpp.data.events import EventDataset
from bayestpp.data.grid import spread
from bayestpp.data.windows import Windows
from bayestpp.errors import DataError
from bayestpp.inference.idata import likelihood_units
from bayestpp.inference.posterior import Posterior
from bayestpp.models.base import Model
from bayestpp.models.hidden.states import HiddenStates
from bayestpp.models.neural.model import Neural
from bayestpp.process.draws import Draws, blocks

_LEAST_SHARE, _LEAST_DRAWS = 0.2, 50  # of effective draws, for importance weights to be trusted
_WORK = 1e9  # draws x intervals x the model's size, past which 250 draws or more are weighted
_BLOCKS = 50  # of time in one sequence, whose scores give the standard error
_OF_THE_SCORES = (  # what refits keep, so that each can score the same held-out events
    *("D", "type_names", "covariates", "num_symbols", "item_names", "num_steps"),
    *("completeness_magnitude", "reference_magnitude", "magnitude_bin"),
)


class Refit(NamedTuple):
    values: np.ndarray
    converged: bool


@dataclass(frozen=True)
class Plan:
    """How a fit gets its scores: `refits` take a seed, and `join` takes their values."""

    method: str
    events: int
    refits: Sequence[Callable[[int], Refit]]
    join: Callable[[list[np.ndarray]], np.ndarray]


def plan(fitted: Fitted, test: Any, folds: int, step: float, options: Mapping[str, Any]) -> Plan:
    """Refits see the times as recorded; scores are of times spread over the rounding `step`."""
    windows = process_of(fitted).model.windows(data_of(fitted, test))
    exact = spread(windows, step) if step else data_of(fitted, test)
    if test is not None:
        values = by_block(fitted, exact)
        return Plan("held-out", int(windows.num_scored.sum()), [], lambda _: values)
    posterior = cast(Posterior, fitted)
    chains, draws = posterior.shape
    own = {"method": posterior.method, "chains": chains, "resolution": posterior.resolution}
    own |= {"draws": min(draws, 1000), **options}
    model, data = afresh(posterior.model, posterior.data, *_OF_THE_SCORES)
    refit = partial(_fit_and_score, model, own)
    if len(windows) > 1:
        return _leave_out(posterior, data, exact, folds, refit)
    return _forward(posterior.model.windows(data), exact, folds, refit, step)


def by_block(fitted: Fitted, data: EventDataset, most: int = 0) -> np.ndarray:
    """The scores of single waits, added up by sequence or, if those are few, by block of time."""
    draws = evenly(process_of(fitted).on(data))
    units = likelihood_units(draws.windows)[0]
    index = units.index * min(most or units.count, units.count) // units.count
    return np.bincount(index, scores.log_score(draws, scores.each_interval(draws.windows)).values)


def by_sequence(fitted: Fitted, data: EventDataset) -> np.ndarray:
    """The score of each sequence as a whole."""
    draws = evenly(process_of(fitted).on(data))
    return scores.log_score(draws, draws.windows.by_sequence).values


def _forward(
    windows: Windows, exact: EventDataset, folds: int, refit: Callable[..., Refit], step: float
) -> Plan:
    data = windows.data
    times = np.unique(data.times[windows.scored])
    if len(times) < 2 * folds:
        raise DataError(
            f"One sequence of {len(times)} event times is too short to cut into {folds} stretches. "
            "Give test data, or fewer folds."
        )
    lasts = times[np.arange(1, folds) * len(times) // folds - 1]
    edges = [*(step_end(windows, step, lasts) if step else lasts), exact.T_obs[0]]
    score = partial(by_block, most=max(_BLOCKS // (folds - 1), 1))
    refits = [
        partial(refit, until(data, last, low), exact.window(low, high), score)
        for last, (low, high) in zip(lasts, pairwise(edges), strict=True)
    ]
    events = int(Windows(exact.window(edges[0]), windows.schema).num_scored.sum())
    return Plan("forward in time", events, refits, np.concatenate)


def _leave_out(
    posterior: Posterior,
    data: EventDataset,
    exact: EventDataset,
    folds: int,
    refit: Callable[..., Refit],
) -> Plan:
    values = np.full(len(exact), np.nan)
    if posterior.method != "map" and not isinstance(posterior.model, Neural):
        values = _reweighted(evenly(posterior.process.on(exact)))
    left = np.flatnonzero(np.isnan(values))
    sets = [left[k::folds] for k in range(min(folds, len(left)))]
    refits = [
        partial(refit, data[np.delete(np.arange(len(data)), out)], exact[out], by_sequence)
        for out in sets
    ]

    def join(parts: list[np.ndarray]) -> np.ndarray:
        for out, part in zip(sets, parts, strict=True):
            values[out] = part
        return values

    events = int(posterior.model.num_scored_events(data).sum())
    return Plan("leave one sequence out", events, refits, join)


@torch.no_grad()
def _reweighted(draws: Draws) -> np.ndarray:
    """Each sequence's score with its own part in the fit divided out; NaN if few draws count."""
    model, windows = draws.model, draws.windows
    cost = len(windows.intervals) * model.law_size
    draws = draws[: max(int(_WORK / cost), 250)]
    sums = torch.full((3, len(windows)), -inf, dtype=torch.float64)
    for s in blocks(len(draws), cost // 4):
        parameters = draws[s].parameters
        seen = score = model.score(parameters, windows, windows.by_sequence)
        if isinstance(model, HiddenStates) and model.label_times:  # the fit saw labels and gates
            arrays = model.arrays(parameters, model.track(windows))
            seen = torch.as_tensor(model.training_likelihood(windows).by_sequence()(*arrays))
        sums = torch.logaddexp(sums, torch.stack([score - seen, -seen, -2 * seen]).logsumexp(1))
    trusted = torch.exp(2 * sums[1] - sums[2]) >= max(_LEAST_SHARE * len(draws), _LEAST_DRAWS)
    return torch.where(trusted, sums[0] - sums[1], np.nan).numpy()


def _fit_and_score(
    model: Model, options: Any, train: Any, test: Any, score: Callable[..., np.ndarray], seed: int
) -> Refit:
    posterior = many.fit_quietly(model, train, seed, options)
    return Refit(score(posterior, test), posterior.converged)
