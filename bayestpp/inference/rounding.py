"""Fits to rounded times, with the exact times as unknowns (Tanner and Wong 1987).

Parameters and times are drawn in turn, each given the other. The requested method then runs on
several of the completed data sets, and their draws are pooled, so that the posterior's width
includes the doubt about the times.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil, inf
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from bayestpp.data.events import EventDataset
from bayestpp.data.grid import Cells, crowding, spread, step_of
from bayestpp.data.windows import Groups, Windows
from bayestpp.errors import ModelError
from bayestpp.inference import engine
from bayestpp.inference.methods import Method, starts_for
from bayestpp.inference.options import Options, Result
from bayestpp.inference.team import Team
from bayestpp.models.base import Model
from bayestpp.process.draws import Draws, Parameters

_MOST_COMPLETIONS = 8
_ROUNDS_APART = 2
_SWEEPS = 2
_SWEEPS_TO_SETTLE = 12
_REACH = 4  # occupied cells over which a move's effect on the likelihood is counted
_WORST_RHAT = 1.2


def resolution_of(model: Model, data: Any, given: Any, team: Team) -> float:
    """`fit`'s `resolution` as a step in the model's unit; 0 for exact times."""
    windows = model.windows(data)
    if given is None:
        return step_of(team.gaps(windows))
    step = windows.data.clock.durations(given)
    if step.ndim or not 0 <= step < inf:
        raise ModelError(f"resolution must be one step of 0 or more, not {given!r}.")
    return team.agreed(float(step))


def fit_rounded(
    run: Method, model: Model, windows: Windows, step: float, options: Options, team: Team
) -> Result:
    """Fit `model` by `run`. It is bound here, so that knots and the like do not sit on the grid."""
    evenly = spread(windows, step)
    model = team.bind(model, evenly)
    if model.rounded_times == "spread":
        if options.validation is not None:
            options = replace(options, validation=spread(model.windows(options.validation), step))
        result, done = team.run(run, model, evenly, options), "spread uniformly over that step"
    else:
        # The more events share a cell, the more of the information is missing.
        count = int(np.clip(round(12 * crowding(team.gaps(windows), step)), 1, _MOST_COMPLETIONS))
        count = max(min(count, options.draws // 50), 1)
        each = replace(options, draws=ceil(options.draws / count), progress=False)
        completed = _completions(model, Cells.of(windows, step), count, options, team)
        hidden = None if options.progress else True
        with tqdm(completed, "Rounded times", count, leave=False, disable=hidden) as bar:
            result = team.agreed(_pool([team.run(run, model, x, each) for x in bar], options))
        done = "treated as unknown within that step"
    unit = f" {windows.data.clock.unit}" if windows.data.clock.unit else ""
    note = f"Times are rounded to {step:.6g}{unit}, so each was {done}. "
    note += "resolution=0 takes them as exact."
    return replace(result, model=result.model or model, notes=(note, *result.notes))


def exact_times(draw: Draws, step: float, rng: np.random.Generator) -> EventDataset:
    """The data with times that could have been rounded to theirs, under one draw of parameters."""
    cells = Cells.of(draw.windows, step)
    times = cells.draw(rng)
    if draw.model.rounded_times == "impute":
        for phase in range(_SWEEPS_TO_SETTLE * _REACH):
            times = _move_times(draw.model, draw.parameters, cells, times, phase % _REACH, rng)
    return cells.at(times)


def _completions(
    model: Model, cells: Cells, count: int, options: Options, team: Team
) -> Iterator[EventDataset]:
    """Data sets with exact times, drawn from their posterior. They do not depend on the seed."""
    rng = np.random.default_rng(0)
    times = cells.draw(rng)
    data = cells.at(times)
    starts = starts_for(model, data, replace(options, rng=rng))
    for rounds in [2 + count, *[_ROUNDS_APART] * (count - 1)]:
        for _ in range(rounds):
            drawn = team.run(_draw_parameters, model, data, Options(starts=starts, rng=rng))
            starts = [dict(drawn.latent)]
            values = model.complete(starts[0])
            parameters = {name: values[name][None] for name in model.parameter_sites}
            for phase in range(_SWEEPS * _REACH):
                times = _move_times(model, parameters, cells, times, phase % _REACH, rng)
            data = cells.at(times)
        yield data


def _draw_parameters(model: Model, data: EventDataset, options: Options) -> Result:
    """One draw from the Gaussian at the mode, or the mode where that Gaussian fits badly."""
    starts = starts_for(model, data, options)
    target = options.target or engine.Target(lambda: model(data), starts=starts, seed=0)
    gaussian = engine.laplace(target)
    point = gaussian.colour(options.rng.standard_normal(target.size) * (gaussian.misfit < 1))
    return Result({k: torch.tensor(x) for k, x in target.values(point, gaussian.widths).items()})


@torch.no_grad()
def _move_times(
    model: Model,
    parameters: Parameters,
    cells: Cells,
    times: np.ndarray,
    phase: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """One Metropolis step in every `_REACH`-th cell at once.

    Each move is judged by the likelihood from its cell up to the next one that moves, so two
    passes over the data judge them all.
    """
    block, place = np.divmod(cells.index + phase, _REACH)
    moved = (place == 0) & (rng.random(len(times)) * np.bincount(cells.index)[cells.index] < 1.5)
    proposal = np.where(moved, cells.draw(rng), times)

    def score(at: np.ndarray) -> np.ndarray:
        windows = model.windows(cells.at(at))
        groups = Groups(block[np.maximum(windows.intervals.stop - 1, 0)], int(block[-1]) + 1)
        return model.score(parameters, windows, groups)[0].numpy()

    with np.errstate(invalid="ignore"):
        gain = score(proposal) - score(times)
    accepted = gain > -rng.standard_exponential(len(gain))
    return np.where(accepted[block], proposal, times)


def _pool(results: list[Result], options: Options) -> Result:
    """One result from those on each completed data set."""
    first = results[0]
    problems = dict.fromkeys(problem for result in results for problem in result.problems)
    latent = {k: torch.cat([result.latent[k] for result in results], 1) for k in first.latent}
    draws = next(iter(latent.values())).shape[1]
    if draws == len(results):  # point estimates
        mean = {name: x.mean(1, keepdim=True) for name, x in latent.items()}
        return replace(first, latent=mean, problems=tuple(problems))
    if len(results) == 1:
        return first
    # Dealing the runs into each other would hide a run that did not mix, so look at each first.
    runs = (x for result in results for x in result.latent.values() if "diverging" in first.stats)
    if any((engine.ess_and_rhat(x.numpy())[1] > _WORST_RHAT).any() for x in runs):
        problems["The chains disagree on some of the completed data sets. Raise draws."] = None
    turns = np.sort(options.rng.random((len(results), draws // len(results))))
    order = np.argsort(turns.ravel())[: options.draws]
    return replace(
        first,
        latent={name: x[:, order] for name, x in latent.items()},
        stats={
            k: np.hstack([result.stats[k] for result in results])[:, order] for k in first.stats
        },
        problems=tuple(problems),
    )
