"""MAP under a link, by L-BFGS in coordinates where the posterior is about round.

Excitation and inhibition nearly cancel, so scaling each axis alone leaves a narrow ridge that
takes thousands of steps to follow.
"""

from math import isfinite

import numpy as np

from bayestpp.data.windows import Windows
from bayestpp.inference.engine.mode import Mode
from bayestpp.inference.engine.target import Density, Target
from bayestpp.models.excitation.curvature import Curvature, curvature_for
from bayestpp.models.hawkes import Hawkes

_STEPS = 2_000
_ROUND = 12  # steps before the curvature is found again
_TOLERANCE = 1e-3  # of the log density still to be gained, and of that gained in the last round


@np.errstate(all="ignore")
def maximise_linked(
    target: Target, model: Hawkes, windows: Windows, steps: int | None
) -> Mode | None:
    """As `engine.maximise`; None for a model whose curvature is not known."""
    if not (model.link and _is_plain(target)) or not (curvature := curvature_for(model, windows)):
        return None
    peaks = (_climb(target, curvature, start, steps) for start in target.starts)
    value, point, converged = max(peaks, key=lambda peak: peak[0])
    return Mode(target.values(point), value, converged)


def _is_plain(target: Target) -> bool:
    """Whether the coordinates are `alpha` as it is, and the logarithms of `mu` and any `beta`."""
    if not {"mu", "alpha"} <= target.sites.keys() <= {"mu", "alpha", "beta"}:
        return False
    start = target.starts[0]
    return all(
        np.allclose(target.layout[name].of(start), x if name == "alpha" else np.log(x))
        for name, x in target.values(start).items()
    )


def _climb(
    target: Target, curvature: Curvature, start: np.ndarray, steps: int | None
) -> tuple[float, np.ndarray, bool]:
    """The highest log density from `start`, with no Jacobian; where it is; whether it is a peak."""
    density, left = target.density(jacobian=False), _STEPS if steps is None else steps
    places = {name: site.of(np.arange(target.size)) for name, site in target.layout.items()}
    point, value = start, -np.inf
    while left > 0:
        # A heavy-tailed prior is flatter the further a weight is from 0.
        prior = 1 / (target.spread**2 + np.where(target.positive, 0.0, point**2))
        hessian = curvature(target.values(point), places) + np.diag(prior)
        factor = np.linalg.cholesky(hessian + 1e-10 * np.diag(hessian.diagonal()))
        before = value
        value, point, slope, taken = _round(density, point, factor, min(left, _ROUND))
        left -= max(taken, 1)
        if value - before < _TOLERANCE:
            return value, point, bool(slope @ slope / 2 < 50 * _TOLERANCE)
    return value, point, False


def _round(
    density: Density, start: np.ndarray, factor: np.ndarray, steps: int
) -> tuple[float, np.ndarray, np.ndarray, int]:
    """The log density, the point, its whitened slope and the steps taken."""
    from scipy.linalg import solve_triangular
    from scipy.optimize import minimize

    losses: list[float] = []

    def point(z: np.ndarray) -> np.ndarray:
        return start + solve_triangular(factor, z, lower=True, trans="T")

    def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = density(point(z))
        if not isfinite(value + gradient.sum()):
            return losses[0] + 1, np.zeros_like(z)  # an infinity would end the search
        losses.append(-value)
        return -value, -solve_triangular(factor, gradient, lower=True)

    options = {"maxiter": steps, "gtol": 1e-4, "ftol": 0, "maxcor": _ROUND}
    result = minimize(loss, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options)
    return -result.fun, point(result.x), result.jac, result.nit
