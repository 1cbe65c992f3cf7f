"""MAP under a link, by damped Newton steps (Levenberg 1944) on the exact density.

Excitation and inhibition nearly cancel, so scaling each axis alone leaves a narrow ridge that
takes thousands of steps to follow.
"""

from math import inf

import numpy as np

from bayestpp.data.windows import Windows
from bayestpp.inference.engine.mode import Mode
from bayestpp.inference.engine.target import Target
from bayestpp.models.excitation.curvature import Curvature, curvature_for
from bayestpp.models.hawkes import Hawkes

_STEPS = 500
_TRIALS = 15
_NEAR, _EXACT = 0.05, 1e-5  # posterior standard deviations from the peak, as a root mean square
_SLOW = 0.9  # once near, a step that leaves this share of the squared distance ends the search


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
    density = target.density(jacobian=False)
    places = {name: site.of(np.arange(target.size)) for name, site in target.layout.items()}
    point, damping, distance = start, 1.0, inf
    value, gradient = density(point)
    for _ in range(_STEPS if steps is None else steps):
        # A heavy-tailed prior is flatter the further a weight is from 0, and its steps are longer.
        squares, gradient = np.where(target.positive, 0.0, point**2), gradient.copy()
        prior = np.diag(1 / (target.spread**2 + squares))
        hessian = curvature(target.values(point), places) + prior
        before, distance = distance, np.mean(gradient * np.linalg.solve(hessian, gradient))
        if distance < _EXACT**2 or _SLOW * before < distance < _NEAR**2:
            break
        for _ in range(_TRIALS):
            step = np.linalg.solve(hessian + np.diag(damping / (1 + squares / 20)), gradient)
            higher, slope = density(point + step)
            if higher > value and np.isfinite(higher + slope.sum()):
                break
            damping *= 5
        else:
            break
        quality = (higher - value) / (step @ gradient - step @ hessian @ step / 2)
        damping = max(damping * (0.3 if quality > 0.6 else 1 if quality > 0.25 else 2), 1e-4)
        point, value, gradient = point + step, higher, slope
    return value, point, bool(distance < _NEAR**2)
