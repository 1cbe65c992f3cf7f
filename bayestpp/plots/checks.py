"""Plots of what the checks return."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayestpp.checks.backtest import Backtest
from bayestpp.checks.predictive import PredictiveCheck
from bayestpp.checks.residuals import Residuals
from bayestpp.errors import DataError
from bayestpp.plots import canvas, subset

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_STATISTICS = 16
_REACH = 3.0  # how far out an observed statistic is drawn, in half-widths of its band


def residuals(result: Residuals, *, types: Any = None, ax: "Axes | None" = None) -> "Axes":
    """The QQ plot of what `residuals` returned, for all gaps or for the listed `types`.

    The coloured band is the posterior's. The grey one is where points fall if the model is right.
    """
    _expect(result, Residuals, "residuals(posterior)")
    curves = {"rescaled gaps": result.qq}
    if types is not None:
        listed = subset.listed(types)
        if unknown := [kind for kind in listed if kind not in result.qq_by_type]:
            raise DataError(f"Unknown type {unknown[0]!r}; the types are {list(result.gaps)}.")
        curves = {kind: result.qq_by_type[kind] for kind in listed}
    ax, fewest = canvas.axes(ax), min(curves.values(), key=lambda qq: qq["theoretical"].max())
    null = fewest["theoretical"], fewest["null_lower"], fewest["null_upper"]
    grey = ax.fill_between(*null, color=canvas.GREY, alpha=0.25, linewidth=0)
    ax.axline((0, 0), slope=1, color=canvas.GREY, linewidth=0.8)
    entries = []
    for name, qq in curves.items():
        points = qq[["theoretical", "estimate", "lower", "upper"]].to_numpy().T
        line = canvas.ribbon(ax, *points, marker=".", markersize=3, linewidth=0.8)
        entries.append((line, canvas.short(name)))
    canvas.legend(ax, [*entries, (grey, f"{result.prob:.0%} range if right")], "upper left")
    ax.set(xlim=(0, None), ylim=(0, None))
    test = f" (Kolmogorov–Smirnov p = {result.ks_pvalue:.2g})" if types is None else ""
    return canvas.finish(ax, f"Residuals{test}", "quantile if the model is right", "observed")


def predictive(
    check: PredictiveCheck, statistic: str | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """What `posterior_check` or `prior_check` returned: the data beside the simulations.

    Each statistic is drawn on the scale of its own band; of many, the 16 that fit worst. Naming
    one `statistic` gives the histogram of its simulated values instead.
    """
    _expect(check, PredictiveCheck, "posterior_check(posterior)")
    if statistic is not None and statistic not in check.table.index:
        raise DataError(f"There is no statistic {statistic!r}; see {list(check.table.index)}.")
    ax = canvas.axes(ax)
    if statistic is not None:
        return _histogram(ax, check, statistic)
    worst = np.sort(np.argsort(check.table["p_value"].to_numpy(), stable=True)[:_MOST_STATISTICS])
    table, rows = check.table.iloc[worst], np.arange(len(worst))
    middle, half = (table["upper"] + table["lower"]) / 2, (table["upper"] - table["lower"]) / 2
    place = ((table["observed"] - middle) / half).fillna(0).clip(-_REACH, _REACH).to_numpy()
    bars = ax.barh(rows, 2, 0.55, -1, color=canvas.COLOURS[0], alpha=0.25)
    dots = ax.plot(np.where(abs(place) <= 1, place, np.nan), rows, "o", color=canvas.INK)[0]
    for row, x, values in zip(rows.tolist(), place, table.itertuples(), strict=True):
        if abs(x) > 1:
            marker = "o" if abs(x) < _REACH else ">" if x > 0 else "<"
            ax.plot(x, row, marker, color=canvas.COLOURS[1])
        text = f"{_figure(values.observed)} ({_figure(values.lower)} to {_figure(values.upper)})"
        ax.text(1.02, row, text, transform=ax.get_yaxis_transform(), va="center", fontsize=8)
    canvas.name_ticks(ax.yaxis, list(table.index))
    ax.set_xticks([-2.2, 0, 2.2], ["lower", "as simulated", "higher"])
    ax.tick_params(axis="x", length=0)
    ax.set(xlim=(-_REACH - 0.2, _REACH + 0.2), ylim=(len(rows) - 0.4, -1.8))
    entries = [(dots, "observed"), (bars[0], f"{check.prob:.0%} of simulations")]
    canvas.legend(ax, entries, "upper center", columns=2)
    title = f"Predictive check{canvas.some_of(rows, len(check.table), 'statistics')}"
    return canvas.finish(ax, title, "", "")


def _histogram(ax: "Axes", check: PredictiveCheck, statistic: str) -> "Axes":
    values, row = check.replicates[statistic].dropna().to_numpy(), check.table.loc[statistic]
    bins: Any = 25
    if len(values) and values.min() > 0 and values.max() > 100 * values.min():
        bins = np.geomspace(values.min(), values.max(), 26)
        ax.set_xscale("log")
    bars = ax.hist(values, bins, color=canvas.COLOURS[0], alpha=0.5)[2]
    line = ax.axvline(row["observed"], color=canvas.INK)
    canvas.legend(ax, [(line, "observed"), (bars[0], "simulated")])  # type: ignore[index]
    title = f"Predictive check (p = {row['p_value']:.2g})"
    return canvas.finish(ax, title, canvas.short(statistic), "simulations")


def backtest(result: Backtest, *, ax: "Axes | None" = None) -> "Axes":
    """What `backtest` returned: each origin's forecast of the count, and what then happened."""
    _expect(result, Backtest, "backtest(model, data, wait=...)")
    ax, table = canvas.axes(ax), result.forecasts
    x = table.index.to_numpy()
    ax.set_xlabel("forecast origin")
    if isinstance(table.index, pd.DatetimeIndex):
        instants = table.index.tz_convert(None) if table.index.tz else table.index
        x = canvas.date_axis(ax, instants.to_numpy(), table.index.tz)
    blue, width = canvas.COLOURS[0], float(np.clip(200 / len(x), 0.6, 9))
    bars = ax.vlines(x, table["lower"], table["upper"], color=blue, alpha=0.3, linewidth=width)
    median = ax.plot(x, table["median"], "_", color=blue, markersize=max(width, 2))[0]
    plain = ax.plot(x, result.baseline["median"], "--", color=canvas.GREY, linewidth=1)[0]
    inside = table["observed"].between(table["lower"], table["upper"]).to_numpy()
    size, observed = float(np.clip(width, 2.5, 5)), table["observed"].to_numpy()
    hits = ax.plot(x[inside], observed[inside], "o", color=canvas.INK, markersize=size)[0]
    misses = ax.plot(x[~inside], observed[~inside], "D", color=canvas.COLOURS[1], markersize=size)
    entries = [(bars, f"{result.prob:.0%} interval"), (median, "median"), (hits, "observed")]
    canvas.legend(ax, [*entries, (misses[0], "observed, outside"), (plain, "constant rate")])
    if max(table["upper"].max(), observed.max()) > 15 * max(table["median"].median(), 1):
        ax.set_yscale("symlog", linthresh=1)
    ax.set_ylim(bottom=0 if table["lower"].min() > 0 and observed.min() > 0 else -0.3)
    title = f"Backtest: {inside.sum():,} of {len(x):,} counts fell in their intervals"
    return canvas.finish(ax, title, None, "events in the wait after each origin")


def _figure(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def _expect(result: Any, kind: type, call: str) -> None:
    if not isinstance(result, kind):
        raise DataError(f"Give the result of bayestpp.{call}, not a {type(result).__name__}.")
