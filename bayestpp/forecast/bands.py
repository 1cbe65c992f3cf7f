"""Draws reduced to an estimate and an equal-tailed band."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from bayestpp.errors import DataError

BAND = ("estimate", "lower", "upper")


def check_prob(prob: float) -> None:
    if not 0 < prob < 1:
        raise DataError(f"prob, the band's coverage, must lie between 0 and 1; got {prob}.")


def quantiles(draws: Any, levels: Sequence[float]) -> list[np.ndarray]:
    """Linearly interpolated quantiles over the first axis. Unlike NumPy's, inf gives no NaN."""
    ordered = np.moveaxis(np.asarray(draws), 0, -1).copy()
    ordered.sort()
    results = []
    for level in levels:
        index, fraction = divmod(level * (len(draws) - 1), 1)
        value = ordered[..., int(index)]
        if fraction > 0:
            above = ordered[..., int(index) + 1]
            value = np.where(above == value, value, (1 - fraction) * value + fraction * above)
        results.append(value.copy())
    return results


def band(draws: Any, prob: float) -> np.ndarray:
    """The mean over the first axis and the ends of its band, stacked as in `BAND`."""
    draws = np.asarray(draws)
    return np.stack([draws.mean(0), *quantiles(draws, [(1 - prob) / 2, (1 + prob) / 2])])


def labelled(
    values: np.ndarray, coords: Mapping[str, Any], prob: float, names: Sequence[str] = BAND
) -> xr.Dataset:
    """Stacked results as a data set whose dimensions are `coords`, in order."""
    variables = {name: (tuple(coords), x) for name, x in zip(names, values, strict=True)}
    labels = {dim: np.asarray(index) for dim, index in coords.items()}
    return xr.Dataset(variables, labels, attrs={"prob": prob})
