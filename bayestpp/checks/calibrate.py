"""Simulation-based calibration: does fitting give the posterior that it should?"""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayestpp.checks import many
from bayestpp.checks.fitted import check_count, prior_draws, process_at, untrained
from bayestpp.checks.replicate import Design
from bayestpp.errors import ModelError
from bayestpp.inference.idata import site_labels
from bayestpp.models.base import Model
from bayestpp.models.neural.model import Neural

DRAWS = 99
"""The evenly spaced posterior draws among which the truth is ranked."""


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """What `calibrate` returns.

    Attributes
    ----------
    ranks
        A row for each run and a column for each parameter: how many of 99 posterior draws lie
        below the true value. They are uniform on 0 to 99 if all is well.
    table
        A row for each parameter: `mean_rank`, the `coverage` of 90% intervals, and the `p_value`
        of a chi-squared test that the ranks are uniform.
    converged
        Which runs' fits converged. All runs count, since dropping some would bias the ranks.
    """

    ranks: pd.DataFrame
    table: pd.DataFrame
    converged: np.ndarray

    @property
    def verdict(self) -> str:
        """At the 5% level, allowing for the number of parameters."""
        poor = self.table.index[self.table["p_value"] * len(self.table) < 0.05]
        text = f"Not calibrated: {', '.join(poor)}." if len(poor) else "No sign of miscalibration."
        return f"{text} {self.converged.sum()} of {len(self.converged)} fits converged."

    def __repr__(self) -> str:
        return f"{self.table.to_string(float_format='{:.3g}'.format)}\n{self.verdict}"


def calibrate(
    model: Model,
    data: Any,
    *,
    runs: int = 200,
    executor: Executor | None = None,
    seed: Any = 0,
    progress: bool = True,
    **options: Any,
) -> Calibration:
    """Draw parameters from the prior, simulate, fit, and rank the truth in the posterior.

    After Talts, Betancourt, Simpson, Vehtari and Gelman (2018), arXiv:1804.06788.

    Parameters
    ----------
    data
        The model is bound to them, and simulations keep their windows, history, covariates and
        context events. `MVEventData([], T_start=0, T_obs=100)` is one plain window.
    executor
        Any `concurrent.futures.Executor`; the result is the same.
    options
        Passed to `fit`, which by default takes two chains of 495 draws here.
    """
    from scipy import stats

    check_count("runs", runs, 10)
    model = untrained(model).bind(data)
    if isinstance(model, Neural) or options.get("method") == "map":
        raise ModelError(
            "Calibration needs a posterior over every parameter, which neither a MAP fit nor a "
            "neural model's encoder has. Check their forecasts with backtest or evaluate_tpp."
        )
    options = {"draws": 5 * DRAWS, "chains": 2, "resolution": 0} | options
    data, root = model.as_dataset(data), many.root_seed(seed)
    jobs = {
        f"run {r}": partial(_one, model, data, options, many.seed_for(root, str(r)))
        for r in range(runs)
    }
    rows, converged = zip(*many.run(jobs, executor, progress), strict=True)
    ranks = pd.DataFrame(rows).rename_axis("run")
    bins = 10 if runs >= 50 else 5
    tally = [np.bincount(ranks[name] * bins // (DRAWS + 1), minlength=bins) for name in ranks]
    table = {
        "mean_rank": ranks.mean(),
        "coverage": ((ranks >= 5) & (ranks < 95)).mean(),
        "p_value": stats.chisquare(tally, axis=1).pvalue,
    }
    return Calibration(ranks, pd.DataFrame(table).rename_axis("parameter"), np.array(converged))


def _one(
    model: Model, data: Any, options: Mapping[str, Any], seed: int
) -> tuple[dict[str, int], bool]:
    rng = np.random.default_rng(seed)
    truth = prior_draws(model, 1, rng)
    process = process_at(model, truth)
    # A path that explodes is cut at an event, and its window with it, so the fit is still right.
    posterior = many.fit_quietly(model, Design(process, data).simulate(process, rng), rng, options)
    if len(posterior) < DRAWS:
        raise ModelError(f"Calibration needs at least {DRAWS} draws from each fit.")
    truth, kept = model.align(truth), np.arange(DRAWS) * len(posterior) // DRAWS
    ranks, labels = {}, site_labels(model)
    for name, values in posterior.samples.items():
        draws, true = values[kept].numpy(force=True), truth[name].numpy(force=True)
        below, level = (draws < true).sum(0), (draws == true).all(0)
        for index in np.ndindex(below.shape):
            if not level[index]:  # it is neither fixed nor a structural zero
                where = [str(x[k]) for x, k in zip(labels[name].values(), index, strict=True)]
                ranks[f"{name}[{', '.join(where)}]" if where else name] = int(below[index])
    return ranks, posterior.converged
