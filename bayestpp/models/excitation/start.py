"""Starting values under a link, by Newton's method on a coarse quadrature.

Given its decay rates, the model is a concave regression for each target type. Excitation and
inhibition nearly cancel in it, so a first-order search takes thousands of steps to the peak.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch.distributions import Normal

from bayestpp.data.windows import Cuts, Windows
from bayestpp.models.excitation.base import Excitation, scored_cuts
from bayestpp.models.excitation.decays import Decays
from bayestpp.models.excitation.pieces import Piecewise
from bayestpp.models.parts.links import Link
from bayestpp.scans.decayed import decayed_counts
from bayestpp.scans.quadrature import gauss

NODES = 4  # for each interval between events
MOST_VALUES = 5e7  # of the features; past it, the first-order search does without
_LEAST_EVENTS, _MOST_INTERVALS = 300, 100_000
_SPEEDS = np.array([0.003, 0.02, 0.06, 0.15, 0.4, 1.0, 3.0, 10.0])  # decays per mean gap
_STEPS = 30


@dataclass(frozen=True)
class Nodes:
    """The cuts `between` events, with unitless `width`s, and the scored `events` and `types`.

    On large data they cover a random `share` of the intervals.
    """

    between: Cuts
    width: np.ndarray
    at_risk: np.ndarray
    events: Cuts
    types: np.ndarray
    share: float

    @staticmethod
    def count(windows: Windows) -> int:
        return NODES * min(len(windows.intervals), _MOST_INTERVALS)

    @classmethod
    def of(cls, windows: Windows, scale: float) -> "Nodes":
        intervals, (nodes, weights) = windows.intervals, gauss(NODES)
        used = np.random.default_rng(0).permutation(len(intervals)) < _MOST_INTERVALS
        cuts, length = intervals.cuts[np.flatnonzero(used).repeat(NODES)], intervals.length[used]
        cuts = replace(cuts, time=cuts.time + np.outer(length, nodes).ravel())
        ends = used[intervals.of(np.flatnonzero(windows.scored))]
        events = scored_cuts(windows)[ends], windows.types[windows.scored][ends]
        width = np.outer(length, weights).ravel() / scale
        return cls(cuts, width, windows.at_risk(cuts), *events, used.mean())


class Regression:
    """Each type's intensity as the link of a constant plus `features(cuts)` (K, F), weighted.

    The weights have a normal prior with this `precision`.
    """

    def __init__(
        self, link: Link, windows: Windows, features: Callable[[Cuts], np.ndarray], precision: float
    ) -> None:
        nodes, self.link, self.precision = Nodes.of(windows, link.scale), link, precision
        self.width, self.at_risk, self.types = nodes.width, nodes.at_risk, nodes.types
        self.between, self.at_events = (
            np.vstack([np.ones(len(x)), link.scale * features(x).T]).copy()
            for x in (nodes.between, nodes.events)
        )

    def fit(self, d: int, columns: Any = None) -> tuple[float, float, np.ndarray]:
        """Type d's highest log density, base rate and weights, with all features or `columns`."""
        used = slice(None) if columns is None else np.append(0, columns + 1)
        events, width = self.at_events[used][:, self.types == d].T, self.width * self.at_risk[:, d]
        point, value = _newton(self.link, events, self.between[used].T, width, self.precision)
        return value, float(link_terms(self.link, point[:1])[0][0]) / self.link.scale, point[1:]


def newton_start(link: Link, excitation: Excitation, windows: Windows) -> dict[str, Any] | None:
    """`mu` and the kernel's values, or None where this does not apply or would not pay.

    Only the kernel's form is read from `excitation`.
    """
    D, sites = windows.D, excitation.model.parameter_sites
    if link.name == "relu" or windows.scored.sum() < _LEAST_EVENTS or "alpha" not in sites:
        return None
    prior, room = sites["alpha"].prior, MOST_VALUES / (Nodes.count(windows) * D)
    precision = float(prior.scale.max()) ** -2 if isinstance(prior, Normal) else 0.01
    if isinstance(excitation, Piecewise) and sites["alpha"].shape[-1] <= room:
        regression = Regression(link, windows, partial(excitation.features, windows), precision)
        _, mu, alpha = zip(*map(regression.fit, range(D)), strict=True)
        return {"mu": np.array(mu), "alpha": np.reshape(alpha, (D, D, -1))}
    if not isinstance(excitation, Decays) or excitation.mass.shape[-1] > 1 or len(_SPEEDS) > room:
        return None
    rates = torch.tensor(_SPEEDS / windows.mean_gap).expand(D, -1)

    def features(cuts: Cuts) -> np.ndarray:
        return (rates * decayed_counts(rates, windows, cuts)).flatten(1).numpy()

    regression, dims = Regression(link, windows, features, precision), sites["beta"].dims
    mu, alpha, speeds = _best_decays(regression, D, "target" in dims, len(dims) == 2)
    beta = _SPEEDS[speeds] / windows.mean_gap
    beta = beta if len(dims) == 2 else beta[:, 0] if dims else beta[0, 0]
    return {"mu": mu, "alpha": alpha, "beta": beta}


def _best_decays(
    regression: Regression, D: int, by_target: bool, by_pair: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`mu`, `alpha` and each pair's index in `_SPEEDS`: first by target, then one at a time."""
    G = len(_SPEEDS)
    first = G * np.arange(D)
    fits = [[regression.fit(d, first + g) for g in range(G)] for d in range(D)]
    values = np.array([[fit[0] for fit in row] for row in fits])
    chosen = values.argmax(1) if by_target else np.full(D, values.sum(0).argmax())
    best, speeds = [row[g] for row, g in zip(fits, chosen, strict=True)], np.tile(chosen, (D, 1)).T
    busiest = np.argsort(-np.bincount(regression.types, minlength=D))[: 4 * by_pair]
    for d, s in product(busiest, busiest):
        for g in range(1 - speeds[d, s] % 2, G, 2):
            trial = np.where(np.arange(D) == s, g, speeds[d])
            if (fit := regression.fit(d, first + trial))[0] > best[d][0]:
                best[d], speeds[d] = fit, trial
    return np.array([fit[1] for fit in best]), np.array([fit[2] for fit in best]), speeds


def link_terms(link: Link, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The link and its first two derivatives."""
    x = x.clip(-300.0, 300.0 if link.name == "exp" else None)
    if link.name == "exp":
        return (np.exp(x),) * 3  # type: ignore[return-value]
    small = np.exp(-np.minimum(abs(x), 300.0))
    slope = np.where(x < 0, small, 1.0) / (1 + small)
    return np.maximum(x, 0) + np.log1p(small), slope, slope * (1 - slope)


def _newton(
    link: Link, events: np.ndarray, between: np.ndarray, width: np.ndarray, precision: float
) -> tuple[np.ndarray, float]:
    ridge, point = np.full(events.shape[1], precision), np.zeros(events.shape[1])
    rate = torch.tensor((len(events) + 0.5) / (width.sum() + 0.5) / link.scale)
    ridge[0], point[0] = 0.02, float(link.argument(rate))

    def evaluate(point: np.ndarray) -> tuple[float, tuple[np.ndarray, ...]]:
        at, on = link_terms(link, events @ point), link_terms(link, between @ point)
        return np.log(at[0]).sum() - width @ on[0] - ridge @ point**2 / 2, (*at, *on[1:])

    value, terms = evaluate(point)
    for _ in range(_STEPS):
        rates, slopes, bends, slope, bend = terms
        gradient = (slopes / rates) @ events - (width * slope) @ between - ridge * point
        rows = between * np.sqrt(width * bend)[:, None]
        own = events.T * np.maximum((slopes / rates) ** 2 - bends / rates, 0.0) @ events
        step = np.linalg.solve(rows.T @ rows + own + np.diag(ridge), gradient)
        if not step @ gradient > 0.2:
            break
        for length in 0.4 ** np.arange(20):
            if (trial := evaluate(point + length * step))[0] > value:
                point, (value, terms) = point + length * step, trial
                break
    return point, value
