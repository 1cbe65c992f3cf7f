"""Climbing a log density, and measuring its curvature, from gradients alone."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayestpp.inference.engine.target import Density

_PROBES = 8
_ROUNDS = 12
_CLOSE = 5.0  # of a peak's widths
_STEP = 1e-3  # of finite differences, in units of the scale


class Peak(NamedTuple):
    """Where a climb ended, and the density's rough width there along each axis."""

    point: np.ndarray
    value: float
    scale: np.ndarray
    converged: bool
    steps: int


def climb(
    density: Density,
    start: np.ndarray,
    scale: np.ndarray,
    widest: np.ndarray,
    *,
    tolerance: float,
    steps: int,
    lowest: np.ndarray | None = None,
    known: Sequence[Peak] = (),
    measured: bool = False,
) -> Peak:
    """L-BFGS, restarted with fresh scales until the slope per width is under `tolerance`.

    Scales stay under `widest`, and coordinates above `lowest`. Scales that were `measured`
    nearby are renewed only if the climb stalls. A climb that has come close to a `known` peak
    borrows its scales once; any sooner, they could steer it away from a higher one.
    """
    point, used, density = start, 0, _remembering(density)
    floor = np.full(len(start), -math.inf) if lowest is None else lowest
    value, converged = density(point)[0], False
    for attempt in range(_ROUNDS):
        if used >= steps:
            break
        # The first scales are a guess, so they are not trusted for long.
        budget = min(steps - used, 20 * 3**attempt)
        before = value
        point, value, taken = _lbfgs(density, point, value, scale, floor, tolerance / 2, budget)
        used += max(taken, 1)
        gradient = density(point)[1]
        if close := [
            peak for peak in known if (abs(point - peak.point) < _CLOSE * peak.scale).all()
        ]:
            scale, known = close[0].scale, ()
        elif not (measured and _steepest(gradient, scale, floor - point) < tolerance):
            scale = balance(density, point, gradient, scale, widest)
        slope = _steepest(gradient, scale, floor - point)
        converged = slope < tolerance
        if converged or (attempt and value - before < tolerance**2 / 100):
            converged = slope < max(tolerance, 0.01)  # rounding stopped it
            break
    return Peak(point, value, scale, converged, used)


def _remembering(density: Density) -> Density:
    """`density`, for a caller that often asks twice in a row."""
    last: list[Any] = [None]

    def remembered(point: np.ndarray) -> tuple[float, np.ndarray]:
        if not np.array_equal(point, last[0]):
            value, gradient = density(point)
            last[:] = point.copy(), value, gradient.copy()
        return last[1], last[2]

    return remembered


def _steepest(gradient: np.ndarray, scale: np.ndarray, to_floor: np.ndarray) -> float:
    """The largest slope per width that the floor does not block."""
    return float(np.abs(np.maximum(gradient * scale, to_floor / scale)).max())


def _lbfgs(
    density: Density,
    start: np.ndarray,
    height: float,
    scale: np.ndarray,
    floor: np.ndarray,
    tolerance: float,
    steps: int,
) -> tuple[np.ndarray, float, int]:
    from scipy.optimize import Bounds, minimize

    best, highest = start, height

    def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best, highest
        point = np.maximum(start + scale * z, floor)
        value, gradient = density(point)
        slope = -scale * gradient
        if not math.isfinite(value + slope.sum()):
            return 1.0, np.zeros_like(z)  # worse than the start; an infinity would end the search
        if value > highest:
            best, highest = point, value
        return height - value, slope

    bounds = Bounds((floor - start) / scale, math.inf) if np.isfinite(floor).any() else None
    options = {"maxiter": steps, "maxfun": 20 * steps, "gtol": tolerance, "ftol": 0, "maxcor": 20}
    result = minimize(
        loss, np.zeros(len(start)), jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return best, highest, result.nit


def balance(
    density: Density, point: np.ndarray, gradient: np.ndarray, scale: np.ndarray, widest: np.ndarray
) -> np.ndarray:
    """Scales under which each row of the Hessian has about unit length.

    Row lengths are estimated from a few products with random vectors, whatever the dimension,
    and are positive even away from a peak. Probes only step upward, so they respect a floor.
    """
    size, rng = len(point), np.random.default_rng(0)

    def change(direction: np.ndarray) -> np.ndarray:
        return (density(point + _STEP * scale * direction)[1] - gradient) * scale / _STEP

    for _ in range(6):
        if size <= _PROBES:
            squares = sum(change(axis) ** 2 for axis in np.eye(size))
        else:
            middle = change(np.ones(size))
            signs = rng.choice([-1.0, 1.0], (_PROBES, size))
            squares = sum((change(1 + sign) - middle) ** 2 for sign in signs) / _PROBES
        factor = np.clip(np.nan_to_num(squares**-0.25, nan=0.01), 1e-3, 1e3)
        scale, before = np.minimum(scale * factor, widest), scale
        if np.abs(np.log(scale / before)).max() < 1.5:
            break
    return scale


def curvature(density: Density, point: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Minus the Hessian in units of `scale`, (size, size), by forward differences."""
    gradient = density(point)[1].copy()
    rows = np.array([gradient - density(point + step)[1] for step in np.diag(_STEP * scale)])
    rows *= scale / _STEP
    return (rows + rows.T) / 2
