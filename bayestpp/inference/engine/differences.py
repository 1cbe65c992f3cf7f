"""Finite differences, for latent values whose gradient is lost on a detour out of torch."""

from collections.abc import Callable

import numpy as np

Density = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""Coordinates to the log density and its gradient, which is valid until the next call."""

STEP = 3e-4
"""In units of the prior's width; long enough for values that are rounded to float32."""


def misses(density: Density, point: np.ndarray, step: np.ndarray) -> bool:
    """Whether the gradient at `point` clearly fails to predict the change over a small `step`."""
    (value, gradient), rise = density(point), _rise(density, point, step)
    repeats = density(point)[0] == value  # or else the model draws random numbers
    return repeats and abs(rise - gradient @ step) > 0.01 * abs(rise) + 3e-7 * (1 + abs(value))


def mended(density: Density, steps: np.ndarray) -> Density:
    """`density`, with differences for its slopes along the axes whose `steps` are not 0."""

    def differenced(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = density(point)
        for i in np.flatnonzero(steps):
            gradient[i] = _rise(density, point, steps * (np.arange(len(steps)) == i)) / steps[i]
        return value, gradient

    return differenced


def _rise(density: Density, point: np.ndarray, step: np.ndarray) -> float:
    return (density(point + step)[0] - density(point - step)[0]) / 2
