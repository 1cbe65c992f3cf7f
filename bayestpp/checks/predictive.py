"""Prior and posterior predictive checks: do simulated data look like the observed?"""

from dataclasses import dataclass
from math import nan
from typing import Any

import numpy as np
import pandas as pd

from bayestpp.checks.fitted import (
    Fitted,
    check_count,
    data_of,
    evenly,
    in_steps,
    num_items,
    prior_draws,
    process_at,
    process_of,
    resolution_for,
    type_labels,
    untrained,
)
from bayestpp.checks.replicate import Design
from bayestpp.data.events import EventDataset
from bayestpp.forecast.bands import check_prob
from bayestpp.models.base import Model
from bayestpp.process.process import Process


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck:
    """What `prior_check` and `posterior_check` return.

    Attributes
    ----------
    table
        A row for each statistic: `observed`; the replicates' `median`, `lower` and `upper`; and
        the two-sided `p_value`. The statistics are the `count` of scored events, its spread over
        sequences `count_sd`, three quantiles of the gaps, `burstiness` (sd - mean) / (sd + mean) of
        the gaps, `memory`, the correlation of each gap with the next, and each type's share.
    replicates
        A row for each simulated data set, and a column for each statistic.
    capped_fraction
        The share of replicates in which a sequence exploded and was cut short.
    """

    table: pd.DataFrame
    replicates: pd.DataFrame
    capped_fraction: float
    prob: float

    @property
    def passed(self) -> bool:
        """Whether the replicates miss no statistic."""
        return not self._missed

    @property
    def _missed(self) -> list[str]:
        level, least = 0.05 / len(self.table), 2 / (len(self.replicates) + 1)
        poor = self.table["p_value"] <= max(level, least) * (1 + 1e-9)
        if least > level:  # too few replicates to show so small a chance, so distance decides
            from scipy import stats

            simulated, reach = self.replicates, stats.t.isf(level / 2, len(self.replicates) - 1)
            median = self.table["median"]
            miss = self.table["observed"] - median
            own_side = (simulated - median).where((simulated - median) * miss >= 0)
            poor &= miss.abs() > reach * (own_side**2).mean() ** 0.5
        return list(self.table.index[poor])

    @property
    def verdict(self) -> str:
        """Which statistics the replicates miss, at the 5% level allowing for their number."""
        poor = self._missed
        text = f"Simulations do not reproduce the observed {', '.join(poor)}."
        text = text if len(poor) else "Simulations reproduce every statistic."
        return text + f" {self.capped_fraction:.0%} of them exploded." * (self.capped_fraction > 0)

    def __repr__(self) -> str:
        return f"{self.table.to_string(float_format='{:.4g}'.format)}\n{self.verdict}"


def posterior_check(
    posterior: Fitted, data: Any = None, *, replicates: int = 200, prob: float = 0.9, seed: Any = 0
) -> PredictiveCheck:
    """Compare statistics of `data`, by default the training data, with those of simulations.

    Each replicate takes one draw, and keeps the data's windows, history, covariates and context
    events. Its times are rounded if the data's are. A path is cut at 20 times the longest
    sequence's events, plus 1,000.

    Examples
    --------
    >>> import bayestpp as tpp
    >>> process = tpp.Poisson().at(mu=[2.0])
    >>> check = posterior_check(process, process.sample(until=50.0, seed=0), replicates=20)
    >>> list(check.table)
    ['observed', 'median', 'lower', 'upper', 'p_value']
    """
    check_prob(prob)
    check_count("replicates", replicates, 2)
    process, rng = process_of(posterior), np.random.default_rng(seed)
    data = data_of(posterior, data)
    design, draws, model = Design(process, data), evenly(process.on(data)), process.model
    design.check_size(replicates)
    rows, capped, step = [], 0, resolution_for(posterior, data)
    for r in range(replicates):
        one: Process = model.process_type(model, draws[[r % len(draws)]].parameters, ())
        replicate = design.simulate(one, rng)
        rows.append(_statistics(replicate, design, model, step))
        capped += bool(replicate.capped.any())
    observed = pd.Series(_statistics(design.windows.data, design, model, step)).dropna()
    simulated = pd.DataFrame(rows)[observed.index]
    tail = np.minimum((simulated <= observed).sum(), (simulated >= observed).sum())
    table = {
        "observed": observed,
        "median": simulated.median(),
        "lower": simulated.quantile((1 - prob) / 2),
        "upper": simulated.quantile((1 + prob) / 2),
        "p_value": np.minimum(2 * (tail + 1) / (simulated.count() + 1), 1.0),
    }
    frame = pd.DataFrame(table).rename_axis("statistic")
    return PredictiveCheck(frame, simulated, capped / replicates, prob)


def prior_check(
    model: Model, data: Any, *, replicates: int = 200, prob: float = 0.9, seed: Any = 0
) -> PredictiveCheck:
    """`posterior_check` with draws from the priors of `model`, once it is bound to `data`."""
    check_count("replicates", replicates, 2)
    model, rng = untrained(model).bind(data), np.random.default_rng(seed)
    process = process_at(model, prior_draws(model, replicates, rng))
    return posterior_check(process, data, replicates=replicates, prob=prob, seed=rng)


def _statistics(data: EventDataset, design: Design, model: Model, step: float) -> dict[str, float]:
    """With a `step`, gaps are those of times rounded to it."""
    windows, owner = design.windows, data.sequence_index
    place = np.arange(len(owner)) - data.offsets[owner]
    scored = (place >= np.diff(design.history.offsets)[owner]) & windows.predictable[data.types]
    times, types, owner = data.times[scored], data.types[scored], owner[scored]
    if in_steps(model):  # a visit is one event
        leads = (np.diff(times, prepend=nan) != 0) | (np.diff(owner, prepend=-1) != 0)
        times, owner = times[leads], owner[leads]
    counts = np.bincount(owner, minlength=len(data))
    values = {"count": len(times), "count_sd": counts.std() if len(data) > 1 else nan}
    gaps = np.diff(times)
    if step:
        gaps = step * np.diff(np.rint((times - data.times[data.offsets[owner]]) / step))
    values |= _gap_statistics(np.where(np.diff(owner) == 0, gaps, nan))
    if windows.predictable.sum() > 1:
        items = num_items(model)  # an item's scores share out that item
        tally = np.bincount(types, minlength=windows.D).reshape(items, -1)
        shares = (tally / tally.sum(1, keepdims=True).clip(min=1)).ravel()
        labels = type_labels(windows)
        values |= {f"share[{labels[d]}]": shares[d] for d in np.flatnonzero(windows.predictable)}
    return values


def _gap_statistics(gaps: np.ndarray) -> dict[str, float]:
    """`gaps` are NaN between sequences."""
    known, paired = gaps[~np.isnan(gaps)], ~np.isnan(gaps[:-1] + gaps[1:])
    names = ("gap_10%", "gap_median", "gap_90%", "burstiness", "memory")
    if len(known) < 2 or not known.any():
        return dict.fromkeys(names, nan)
    first, second = gaps[:-1][paired], gaps[1:][paired]
    varied = len(first) > 2 and np.ptp(first) > 0 and np.ptp(second) > 0
    burstiness = (known.std() - known.mean()) / (known.std() + known.mean())
    memory = np.corrcoef(first, second)[0, 1] if varied else nan
    return dict(zip(names, [*np.quantile(known, [0.1, 0.5, 0.9]), burstiness, memory], strict=True))
