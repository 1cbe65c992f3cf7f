"""Pictures of data, fits, forecasts and checks. Each takes `ax=` and returns matplotlib axes."""

from bayestpp.plots.checks import backtest, predictive, residuals
from bayestpp.plots.future import cdf, counts, outcome, survival
from bayestpp.plots.past import events, intensity, states
from bayestpp.plots.structure import baseline, branching, kernel

__all__ = [
    "backtest",
    "baseline",
    "branching",
    "cdf",
    "counts",
    "events",
    "intensity",
    "kernel",
    "outcome",
    "predictive",
    "residuals",
    "states",
    "survival",
]
