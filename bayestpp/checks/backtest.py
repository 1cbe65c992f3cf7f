"""Rolling forecasts that never see their future."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any, cast

import numpy as np
import pandas as pd
import torch

from bayestpp.checks import many, scores
from bayestpp.checks.cutting import afresh, known_types, step_end, until
from bayestpp.checks.fitted import evenly, in_steps, num_items, untrained
from bayestpp.checks.origins import Origin, read_origins
from bayestpp.checks.replicate import absorbed
from bayestpp.data.events import EventDataset
from bayestpp.data.grid import spread
from bayestpp.errors import DataError, ModelError
from bayestpp.forecast.bands import check_prob
from bayestpp.forecast.counts import MAX_EVENTS, MIN_PATHS
from bayestpp.inference.rounding import resolution_of
from bayestpp.inference.team import Team
from bayestpp.models.base import Model
from bayestpp.models.hidden.gated import GatedHMM
from bayestpp.models.poisson import Poisson
from bayestpp.process.draws import BLOCK, Draws
from bayestpp.process.process import Process

SCORES = ("log_score", "crps", "coverage")
_BASELINE_DRAWS = 1_000


@dataclass(frozen=True, eq=False, repr=False)
class Backtest:
    """What `backtest` returns.

    Attributes
    ----------
    forecasts
        A row for each origin. `observed` is the number of scored events in the wait, over all
        `sequences` then under observation. `estimate` (the mean), `median`, `lower` and `upper`
        forecast it, and `capped_fraction` of the paths were cut short. `log_score` is the log
        predictive density of those events' times and types, and `crps` scores the count.
        `coverage` is 1 inside the interval and 0 outside; a count on its edge gets the share that
        makes the mean `prob` for a true forecast, which whole numbers would otherwise exceed.
    baseline
        The same for constant rates fitted to the same past.
    wait, prob
        The horizon, in the data's unit, and the intervals' level.
    """

    forecasts: pd.DataFrame
    baseline: pd.DataFrame
    wait: float
    prob: float

    def summary(self) -> pd.DataFrame:
        """Mean scores of the model and the baseline, their difference, and its standard error.

        The error takes origins as independent, so it is too small if their waits overlap.
        """
        own, plain = self.forecasts[list(SCORES)], self.baseline[list(SCORES)]
        rows = {"model": own.mean(), "Poisson": plain.mean()}
        return pd.DataFrame(
            rows | {"difference": (own - plain).mean(), "se": (own - plain).sem()}
        ).T

    def __repr__(self) -> str:
        return (
            f"Backtest({len(self.forecasts):,} origins, wait {self.wait:g}, {self.prob:.0%} "
            f"intervals)\n{self.summary().to_string(float_format='{:.4g}'.format)}"
        )


def backtest(
    model: Model,
    data: Any,
    *,
    origins: Any = 10,
    wait: Any,
    prob: float = 0.9,
    executor: Executor | None = None,
    seed: Any = 0,
    progress: bool = True,
    **options: Any,
) -> Backtest:
    """At each origin, bind and fit `model` to the past alone, forecast the `wait`, and score that.

    Parameters
    ----------
    model
        What is left unset, such as knots, the time scale and the types, is read from each origin's
        past. Events of a type that is new count as `observed`, but have no `log_score`; give `D`
        to foresee them. A model that is bound already reads all that again.
    origins
        Times on the sequences' clocks, dates, or how many to space over the second half of the
        data. An origin's seed follows from `seed` and its own time.
    wait
        A number in the data's unit, or a duration such as "7D". Where several sequences are
        observed, one that ends sooner is forecast to its end.
    executor
        Any `concurrent.futures.Executor`; the result is the same.
    options
        Passed to `fit`, such as `method` or `draws`.

    Examples
    --------
    >>> import bayestpp as tpp
    >>> data = tpp.Poisson().at(mu=[2.0]).sample(until=100.0, seed=0)
    >>> backtest(tpp.Poisson(), data, origins=[50, 90], wait=10, method="map").forecasts.shape[0]
    2
    """
    check_prob(prob)
    if "validation" in options:
        raise ModelError("A backtest takes no validation data, which could hold its future.")
    reader = untrained(model).bind(data)  # for windows alone: no fit sees this binding
    windows = reader.windows(data)
    waits = windows.data.clock.durations(wait)
    if waits.ndim or not 0 < waits < np.inf:
        raise DataError(f"wait must be one positive number or duration, not {wait!r}.")
    chosen, root = read_origins(origins, windows, float(waits)), many.root_seed(seed)
    model, source = afresh(model, data)
    common = model, reader, source, windows.start, absorbed(windows), float(waits), prob, options
    jobs = {
        f"origin {x.label}": partial(_one, *common, x, many.seed_for(root, f"{x.key:.12g}"))
        for x in chosen
    }
    own, plain = zip(*many.run(jobs, executor, progress), strict=True)
    many.warn_unconverged([name for name, x in zip(jobs, own, strict=True) if not x["converged"]])
    index = pd.Index([x.label for x in chosen], name="origin")
    return Backtest(pd.DataFrame(own, index), pd.DataFrame(plain, index), float(waits), prob)


def _one(
    model: Model,
    reader: Model,
    data: EventDataset,
    start: np.ndarray,
    closed: np.ndarray,
    wait: float,
    prob: float,
    options: Mapping[str, Any],
    origin: Origin,
    seed: int,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """One origin's rows, for the model and for the baseline."""
    fitting, paths, plain = np.random.default_rng(seed).spawn(3)
    begun = start <= origin.times
    data, now = data[begun], origin.times[begun]
    running = data.T_obs > now
    observed = int(reader.num_scored_events(data.window(now, now + wait))[running].sum())
    past, opens, closes, step = until(data, now), now, now + wait, 0.0
    if not in_steps(model):
        step = resolution_of(reader, past, options.get("resolution"), Team())
    if step:
        opens, closes = (step_end(reader.windows(past), step, x) for x in (opens, closes))
        if not (closes > opens)[running].any():
            raise DataError(f"Times are rounded to {step:g}, so wait must be at least that long.")
    model, data = known_types(model, data, now, reader.windows(data).schema.roles)
    past = until(data, now, opens if step else None)
    posterior = many.fit_quietly(model, past, fitting, options)
    future = until(data, now + wait, closes if step else None)
    if step:
        past, future = (spread(posterior.model.windows(x), step) for x in (past, future))
        past = past.window(end=opens)
    future = future[running].window(opens[running], closes[running])
    # A window that an absorbing event closed would have gone on without it.
    end = np.where(closed[begun][running], closes[running], future.T_obs)
    scoring = observed, np.maximum(end - past.T_obs[running], 0.0), prob
    row = _row(posterior.process, past[running], future, *scoring, paths)
    past, future = (x.replace(covariates=None, labels=None) for x in (past, future))
    baseline = _constant_rates(posterior.model, past, plain)
    return (
        row | {"converged": posterior.converged},
        _row(baseline, past[running], future, *scoring, plain),
    )


def _row(
    process: Process,
    past: EventDataset,
    future: EventDataset,
    observed: int,
    horizon: np.ndarray,
    prob: float,
    rng: np.random.Generator,
) -> dict[str, Any]:
    counts, capped = _counts(evenly(process.on(past)), horizon, rng)
    draws = process.on(future)
    low, high = (1 - prob) / 2, (1 + prob) / 2
    median, lower, upper = np.quantile(counts, [0.5, low, high], method="inverted_cdf")
    below, upto = (counts < observed).mean(), (counts <= observed).mean()
    inside = np.diff(np.clip([below, upto], low, high))[0]
    width = np.sort(counts) @ np.linspace(-1, 1, len(counts)) / len(counts)  # half of E|X - X'|
    return {
        "sequences": len(past),
        "observed": observed,
        "estimate": counts.mean(),
        "median": median,
        "lower": lower,
        "upper": upper,
        "capped_fraction": capped,
        "log_score": scores.log_score(evenly(draws), draws.windows.whole).values[0],
        "crps": np.abs(counts - observed).mean() - width,
        "coverage": inside / (upto - below) if upto > below else float(low <= below <= high),
    }


def _counts(
    draws: Draws, horizon: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """The total count on `MIN_PATHS` joint paths of all sequences, and the share cut short."""
    cuts, items = draws.windows.present, num_items(draws.model)
    draws = draws[np.arange(MIN_PATHS) % len(draws)]
    totals, done, capped, size = [], 0, 0, 8
    while done < len(draws):  # as many at a time as leave room
        lengths = draws[done : done + size].simulate(cuts, horizon, MAX_EVENTS + 1, rng).lengths
        totals.append(lengths.sum(1) // items)
        done, capped = done + size, capped + int((lengths > MAX_EVENTS).any(1).sum())
        size = min(ceil(4 * BLOCK * size / (lengths.sum() + lengths.size)), 8 * size)
    return np.concatenate(totals), capped / len(draws)


@torch.no_grad()
def _constant_rates(model: Model, past: EventDataset, rng: np.random.Generator) -> Process:
    """The exact posterior of constant rates, or of constant chances a step, by Jeffreys' priors."""
    S = _BASELINE_DRAWS
    if in_steps(model):
        windows = model.windows(past)
        hmm, visits = cast(GatedHMM, model), windows.num_scored.sum()
        steps = (windows.end - np.nan_to_num(windows.data.T_start, nan=-1.0)).sum()
        counts = np.bincount(windows.types[windows.scored], minlength=windows.D)
        weights = rng.gamma(counts + 0.5, size=(S, windows.D)).reshape(S, len(hmm.items), 1, -1)
        one = GatedHMM(hmm.num_symbols, state_labels=(0,), gate=None, item_names=hmm.item_names)
        return one.at(
            initial=[1.0],
            transition=[[1.0]],
            emission=weights / weights.sum(-1, keepdims=True),
            attendance=rng.beta(visits + 0.5, steps - visits + 0.5, S),
        )
    shared = ("D", "token_roles", "terminating", "type_names")
    poisson = Poisson(**{name: getattr(model, name) for name in shared}).bind(past)
    windows = poisson.windows(past)
    sets, which = windows.risk_sets
    exposure = np.bincount(which, windows.intervals.length, len(sets)) @ sets
    counts = np.bincount(windows.types[windows.scored], minlength=windows.D)
    rates = rng.gamma(counts + 0.5, size=(S, windows.D))
    return poisson.at(mu=rates / np.where(exposure > 0, exposure, model.time_scale))
