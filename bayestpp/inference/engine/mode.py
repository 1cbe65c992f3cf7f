"""The maximum of a posterior, and the Gaussian that fits it there."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from bayestpp.inference.engine.coordinates import positive_coordinate
from bayestpp.inference.engine.gaussian import Gaussian
from bayestpp.inference.engine.interpreter import affine
from bayestpp.inference.engine.optimise import Peak, climb, curvature
from bayestpp.inference.engine.target import Density, Target

DENSE = 400
"""Coordinates up to which correlations are kept; whitening costs their square per gradient."""

_LAPLACE_STEPS = 1_000
_MAP_STEPS = 10_000
_SMALL_MATRIX = 128
_USELESS_MISFIT = 1e4
_SAME_HEIGHT = 2.0  # a point this little below a peak, and within its width, belongs to it
_RIVAL_LOG_MASS = 3.0  # another mode counts if it holds about 5% of the best one's mass


@dataclass(frozen=True)
class Mode:
    """The constrained `values` that maximise `log_density`, the log prior plus log likelihood."""

    values: dict[str, np.ndarray]
    log_density: float
    converged: bool


@dataclass(frozen=True)
class Laplace(Gaussian):
    """A Gaussian at the mode of the posterior in the engine's coordinates.

    Attributes
    ----------
    mean
        (size,). The sites' coordinates lie end to end in the model's order.
    factor
        A lower Cholesky factor of the covariance, (size, size), or past `DENSE` coordinates
        standard deviations, (size,), which then ignore correlations.
    converged
        False if no proper mode was found, as in a centred hierarchy. The Gaussian is then
        no more than a place to start.
    misfit
        The mean squared error of the Gaussian's whitened gradient at a typical draw from it:
        0 for a Gaussian posterior, about 0.1 for a skewed one, over 1 for a poor match.
    rivals
        Other modes, reached from other starts, whose mass is comparable.
    """

    target: Target
    widths: np.ndarray
    converged: bool
    misfit: float = math.inf
    rivals: tuple[np.ndarray, ...] = ()

    @property
    def nearly_gaussian(self) -> bool:
        """Whether a sampler or a guide has little left to learn about the posterior's shape."""
        return self.misfit < 0.05 and not self.rivals

    def whitened_density(self) -> Density:
        """A new function for one thread: the target where this Gaussian is a standard normal."""
        density, mean, zero = self.target.density(self.widths), self.mean, np.zeros_like(self.mean)
        factor, transposed = np.ascontiguousarray(self.factor), np.ascontiguousarray(self.factor.T)
        product = np.dot if factor.ndim == 2 else np.multiply
        small = factor.ndim == 2 and len(mean) <= _SMALL_MATRIX
        apply = affine if small else lambda x, matrix, shift: product(x, matrix) + shift

        def whitened(z: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = density(apply(z, transposed, mean))
            return value, apply(gradient, factor, zero)

        return whitened


@np.errstate(all="ignore")
def laplace(target: Target) -> Laplace:
    """Find the mode from the best of the starts, Jacobian included, and the curvature there.

    Sites marked `near_zero` get softplus coordinates as wide as their posterior.
    """
    density = target.density()
    peaks = _interior_peaks(target, density, _LAPLACE_STEPS)
    peaks = sorted((peak for peak in peaks if peak.converged), key=lambda peak: -peak.value)
    for i, peak in enumerate(peaks):
        if (gaussian := _gaussian_at(target, peak, peaks[i + 1 :])).misfit < _USELESS_MISFIT:
            return gaussian
    scale = np.minimum(target.spread, 1) / 4
    return Laplace(target.starts[0], scale, target, target.log_widths, converged=False)


def _gaussian_at(target: Target, peak: Peak, others: list[Peak]) -> Laplace:
    near = target.near_zero
    widths = np.where(near, np.exp(peak.point) * peak.scale, target.log_widths)
    density = target.density(widths)

    def convert(u: np.ndarray) -> np.ndarray:
        return np.where(near, positive_coordinate(np.exp(u), widths), u)

    rivals = tuple(convert(other.point) for other in others if _is_rival(other, peak))
    if near.any():
        scale, widest = np.where(near, 1.0, peak.scale), np.where(near, 3.0, _widest(target))
        peak = climb(
            density, convert(peak.point), scale, widest, tolerance=0.1, steps=_LAPLACE_STEPS
        )
    gaussian = Laplace(peak.point, _factor(density, peak), target, widths, True, rivals=rivals)
    whitened = gaussian.whitened_density()
    probes = np.random.default_rng(0).standard_normal((9, target.size))
    errors = [np.mean((whitened(z)[1] + z) ** 2) for z in probes]
    return replace(gaussian, misfit=float(np.sort(errors)[len(errors) // 2]))  # NaN sorts last


def _is_rival(peak: Peak, best: Peak) -> bool:
    apart = (np.abs(peak.point - best.point) > 3 * best.scale).any()
    log_mass = peak.value - best.value + np.log(peak.scale / best.scale).sum()
    return bool(apart and log_mass > -_RIVAL_LOG_MASS)


@np.errstate(all="ignore")
def maximise(target: Target, *, steps: int | None = None) -> Mode:
    """Maximise over the constrained values, with no Jacobian, from each start.

    The Jacobian first acts as a barrier that keeps the search off the boundary, where
    logarithms flatten the density. `steps` bounds the optimiser's iterations for each start.
    """
    steps = _MAP_STEPS if steps is None else steps
    barrier, density = target.density(), target.density(jacobian=False)
    insides = _interior_peaks(target, barrier, min(steps // 2, _LAPLACE_STEPS))
    peaks = [_polish(target, density, inside, steps - inside.steps) for inside in insides]
    best = max(peaks, key=lambda peak: peak.value)
    return Mode(target.values(best.point), best.value, best.converged)


def _widest(target: Target) -> np.ndarray:
    return 3 * target.spread


class _KnownPeak(Exception):
    """A climb has come to a peak that an earlier one found."""


def _interior_peaks(target: Target, density: Density, steps: int) -> list[Peak]:
    """The distinct peaks that the starts lead to."""
    peaks: list[Peak] = []

    def watched(u: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = density(u)
        for peak in peaks:
            below = peak.converged and peak.value - _SAME_HEIGHT < value < peak.value + 0.01
            if below and (np.abs(u - peak.point) < peak.scale).all():
                raise _KnownPeak
        return value, gradient

    scales = np.minimum(target.spread, 1), _widest(target)
    for start in target.starts:
        known = [peak for peak in peaks if peak.converged]
        with suppress(_KnownPeak):
            peaks.append(climb(watched, start, *scales, tolerance=0.05, steps=steps, known=known))
    return peaks


def _polish(target: Target, density: Density, peak: Peak, steps: int) -> Peak:
    """Climb on with positive values as they are, so that a bound can hold them at zero."""
    positive = target.positive

    def coordinates(x: np.ndarray) -> np.ndarray:
        return np.log(x, out=x.copy(), where=positive)

    def linear(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = density(coordinates(x))
        return value, np.divide(gradient, x, out=gradient.copy(), where=positive)

    start = np.where(positive, np.exp(peak.point), peak.point)
    unit = np.where(positive, start, 1.0)
    top = climb(
        linear,
        start,
        unit * peak.scale,
        unit * _widest(target),
        tolerance=1e-5,
        steps=steps,
        lowest=np.where(positive, 1e-12 * start, -np.inf),
        measured=peak.converged,
    )
    return top._replace(point=coordinates(top.point))


def _factor(density: Density, peak: Peak) -> np.ndarray:
    if len(peak.point) > DENSE:
        return peak.scale
    hessian = curvature(density, peak.point, peak.scale)
    if not np.isfinite(hessian).all():
        return np.diag(peak.scale)
    stiffness, axes = np.linalg.eigh(hessian)
    covariance = axes / np.maximum(np.abs(stiffness), 1e-6) @ axes.T
    return peak.scale[:, None] * np.linalg.cholesky(covariance)
