"""Pictures of data, fits, forecasts and checks. Each takes `ax=` and returns matplotlib axes."""

from bayestpp.plots.future import cdf, counts, survival

__all__ = ["cdf", "counts", "survival"]
