"""Time-rescaled gaps, which are independent and exponential under the true model."""

from dataclasses import dataclass
from math import nan
from typing import Any, cast
from zlib import crc32

import numpy as np
import pandas as pd
import torch

from bayestpp.checks.fitted import (
    Fitted,
    cut_blocks,
    data_of,
    evenly,
    in_steps,
    interval_cuts,
    process_of,
    resolution_for,
    type_labels,
)
from bayestpp.checks.many import root_seed
from bayestpp.forecast.bands import check_prob, quantiles
from bayestpp.inference.rounding import exact_times
from bayestpp.models.hidden.gated import GatedHMM
from bayestpp.process.draws import Draws, blocks

POINTS = 200
"""The most points in one QQ plot."""
_WORK, _LEAST_DRAWS, _MOST_DRAWS = 5e7, 40, 400  # work is draws x intervals x the model's size


@dataclass(frozen=True, eq=False, repr=False)
class Residuals:
    """What `residuals` returns.

    Attributes
    ----------
    gaps
        Type to its rescaled gaps, averaged over draws.
    ks_statistic, ks_pvalue
        The Kolmogorov-Smirnov test of all gaps together against the unit exponential.
    by_type
        A row for each type: `events`, `mean`, `ks_statistic` and `ks_pvalue`.
    qq, qq_by_type
        Points of the QQ plot, for all gaps and by type: `theoretical`; `estimate`, with its
        posterior band from `lower` to `upper`; and the band from `null_lower` to `null_upper`, in
        which a point falls with chance `prob` if the model is right.
    """

    gaps: dict[Any, np.ndarray]
    ks_statistic: float
    ks_pvalue: float
    by_type: pd.DataFrame
    qq: pd.DataFrame
    qq_by_type: dict[Any, pd.DataFrame]
    prob: float

    @property
    def passed(self) -> bool:
        """Whether there were events to test, and neither all nor one type's show a misfit."""
        return bool(self.ks_pvalue >= 0.05) and not self._poor_types

    @property
    def _poor_types(self) -> list[Any]:
        pvalues = self.by_type["ks_pvalue"].dropna()
        return list(pvalues.index[pvalues * len(pvalues) < 0.05])

    @property
    def verdict(self) -> str:
        """The test's outcome at the 5% level, in words."""
        if np.isnan(self.ks_pvalue):
            return "There are no scored events to test."
        test = f"Kolmogorov-Smirnov distance {self.ks_statistic:.3f}, p = {self.ks_pvalue:.2g}"
        if self.ks_pvalue < 0.05:
            return f"The model misses something in the timing of events ({test})."
        if poor := self._poor_types:
            return f"All types together show no misfit ({test}), but these do: {poor}."
        return f"The timing of events shows no misfit ({test})."

    def __repr__(self) -> str:
        return f"{self.by_type.to_string(float_format='{:.3g}'.format)}\n{self.verdict}"


@torch.no_grad()
def residuals(
    posterior: Fitted, data: Any = None, *, prob: float = 0.9, seed: Any = 0
) -> Residuals:
    """Test the fit by the integral of each type's intensity between its events.

    The rescaled windows are joined end to end, in a random order, so a gap that one window cuts
    short runs on into the next. That is exact under the true model, however short the windows. On
    the training data the test errs towards passing, as the parameters were fitted to them.

    Rounded times are first replaced by exact ones, drawn from the model within each step.
    In discrete time there is one series for the waits between visits, and one for each item's
    scores: minus the log of a randomised upper tail probability.

    Parameters
    ----------
    posterior
        A Posterior or a Process. Between 40 and 400 evenly spaced draws are used.
    data
        By default the training data.
    seed
        For the order of the windows, and for what discrete and rounded times leave open.

    Examples
    --------
    >>> import bayestpp as tpp
    >>> residuals(tpp.Poisson().at(mu=[2.0]), tpp.MVEventData([0.0, 1.0, 1.5])).gaps
    {0: array([2., 1.])}
    """
    check_prob(prob)
    data = data_of(posterior, data)
    # The same noise on every data set would shift the share of them that is rejected.
    rng = np.random.default_rng([root_seed(seed), crc32(data.times.tobytes())])
    process, step = process_of(posterior), resolution_for(posterior, data)
    data = data[rng.permutation(len(data))] if len(data) > 1 else data
    if step:
        data = exact_times(process.on(data)[-1:], step, rng)
    draws = evenly(process.on(data))
    cost = len(draws.windows.intervals) * draws.model.law_size
    draws = draws[: int(np.clip(_WORK / cost, _LEAST_DRAWS, _MOST_DRAWS))]
    series = _Steps(draws, rng) if in_steps(draws.model) else _Rescaled(draws)
    parts = [slice(0, series.offsets[-1]), *map(slice, series.offsets[:-1], series.offsets[1:])]
    mean, points = np.zeros(series.offsets[-1]), []
    for s in blocks(len(draws), len(mean)):
        gaps = series.gaps(draws[s])
        mean += gaps.sum(0) / len(draws)
        points.append([_order_statistics(gaps[:, part]) for part in parts])
    pooled, *plots = (
        _qq(mean[part], np.concatenate(each), prob)
        for part, each in zip(parts, zip(*points, strict=True), strict=True)
    )
    by_name = {name: mean[part] for name, part in zip(series.names, parts[1:], strict=True)}
    rows = [_test(gaps) for gaps in by_name.values()]
    table, whole = pd.DataFrame(rows, pd.Index(series.names, name="type")), _test(mean)
    if len(series.names) > 2 and in_steps(draws.model):  # one step's items are not independent
        whole["ks_pvalue"] = min(table["ks_pvalue"].min() * table["ks_pvalue"].count(), 1.0)
    tested = whole["ks_statistic"], whole["ks_pvalue"]
    return Residuals(by_name, *tested, table, pooled, dict(zip(by_name, plots, strict=True)), prob)


class _Rescaled:
    """Gaps packed type after type; series j holds `offsets[j]:offsets[j + 1]`."""

    def __init__(self, draws: Draws) -> None:
        windows = draws.windows
        events, kinds = np.flatnonzero(windows.scored), np.flatnonzero(windows.predictable)
        self.interval, self.types = windows.intervals.of(events), windows.types[events]
        self.order, labels = np.argsort(self.types, kind="stable"), type_labels(windows)
        self.names = [labels[d] for d in kinds]
        self.offsets = np.searchsorted(self.types[self.order], np.append(kinds, windows.D))

    def gaps(self, draws: Draws) -> np.ndarray:
        """(S, N)."""
        intervals = draws.windows.intervals
        clock, carried = np.empty((len(draws), len(self.types))), np.zeros(())
        for k in cut_blocks(draws.windows, len(intervals), len(draws) * draws.model.law_size):
            lengths = torch.tensor(intervals.length[k])[None, :, None]
            each = draws.law(intervals.cuts[k]).cumulative(lengths)[:, :, 0]
            running = carried + each.cumsum(1).numpy()
            own = slice(*np.searchsorted(self.interval, [k.start, k.stop]))
            clock[:, own] = running[:, self.interval[own] - k.start, self.types[own]]
            carried = running[:, -1:]
        clock, opens = clock[:, self.order], np.diff(self.types[self.order], prepend=-1) > 0
        return np.where(opens, clock, np.diff(clock, prepend=0.0))


class _Steps:
    """The same in discrete time: the waits for visits, and then each item's scores."""

    def __init__(self, draws: Draws, rng: np.random.Generator) -> None:
        windows, model = draws.windows, cast(GatedHMM, draws.model)
        events, self.cuts = np.flatnonzero(windows.scored), interval_cuts(draws)
        self.item, self.symbol = np.divmod(windows.types[events], windows.D // len(model.items))
        self.interval, self.order = windows.intervals.of(events), np.argsort(self.item, stable=True)
        self.visits, self.items = np.unique(self.interval), len(model.items)
        self.names = ["visits", *(f"item {name}" for name in model.items)]
        self.offsets = np.cumsum([0, len(self.visits), *np.bincount(self.item, None, self.items)])
        self.noise = rng.random(len(self.cuts)), rng.random(len(events))

    def gaps(self, draws: Draws) -> np.ndarray:
        """(S, N)."""
        intervals = draws.windows.intervals
        spent, scores = np.empty((len(draws), len(intervals))), np.empty((len(draws), 0))
        for k in cut_blocks(draws.windows, len(intervals), len(draws) * draws.model.law_size):
            law, ends = draws.law(self.cuts[k]), intervals.stop[k] > self.cuts.upto[k]
            wait = torch.tensor(intervals.end[k] - self.cuts.time[k])[None, :, None]
            chance = law.total_hazard(wait)[..., 0].numpy() * ends
            silence = law.total(wait - torch.tensor(ends * 1.0)[:, None])[..., 0].numpy()
            spent[:, k] = silence - np.log1p(-self.noise[0][k] * chance)
            own = slice(*np.searchsorted(self.interval, [k.start, k.stop]))
            probs = law.hazard(wait)[:, :, 0].unflatten(2, (self.items, -1)).numpy()
            probs = probs[:, self.interval[own] - k.start, self.item[own]]
            above = np.arange(probs.shape[-1]) - self.symbol[own, None] + self.noise[1][own, None]
            with np.errstate(all="ignore"):  # what the model rules out has an endless residual
                tail = -np.log((probs * above.clip(0, 1)).sum(-1) / probs.sum(-1))
            scores = np.append(scores, tail, 1)
        with np.errstate(invalid="ignore"):
            waits = np.diff(spent.cumsum(1)[:, self.visits], prepend=0.0)
        gaps = np.append(waits, scores[:, self.order], 1)
        return np.where(np.isnan(gaps), np.inf, gaps)


def _ranks(count: int) -> np.ndarray:
    """The order statistics to plot, from 0: evenly spaced along the theoretical axis."""
    if count <= POINTS:
        return np.arange(count)
    return np.unique(count - np.geomspace(count, 1, POINTS).round().astype(int))


def _order_statistics(gaps: np.ndarray) -> np.ndarray:
    return np.sort(gaps)[..., _ranks(gaps.shape[-1])]


def _qq(gaps: np.ndarray, draws: np.ndarray, prob: float) -> pd.DataFrame:
    from scipy import stats

    ranks, (low, high) = _ranks(len(gaps)), ((1 - prob) / 2, (1 + prob) / 2)
    lower, upper = quantiles(draws, [low, high])
    survival = stats.beta(len(gaps) - ranks, ranks + 1)
    middle, least, most = (-np.log(survival.isf(level)) for level in (0.5, low, high))
    columns = {"theoretical": middle, "estimate": _order_statistics(gaps)}
    bands = {"lower": lower, "upper": upper, "null_lower": least, "null_upper": most}
    return pd.DataFrame(columns | bands)


def _test(gaps: np.ndarray) -> dict[str, Any]:
    from scipy import stats

    values = (gaps.mean(), *stats.kstest(gaps, "expon")) if len(gaps) else (nan, nan, nan)
    names = ("mean", "ks_statistic", "ks_pvalue")
    return {"events": len(gaps)} | dict(zip(names, map(float, values), strict=True))
