"""The log-likelihood's curvature under a link, from the coarse quadrature of `start`.

It only has to be roughly right, as it shapes an optimiser's steps and not the peak.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from bayestpp.data.windows import Cuts, Windows
from bayestpp.models.excitation.pieces import Piecewise
from bayestpp.models.excitation.start import MOST_VALUES, Nodes, link_terms
from bayestpp.models.parts.kernels import Exponential
from bayestpp.models.parts.links import Link
from bayestpp.scans.decayed import decayed_counts

_MOST_COORDINATES = 3_000
_STEP = 1e-5  # in a decay rate's logarithm

Curvature = Callable[[dict[str, np.ndarray], dict[str, np.ndarray]], np.ndarray]
"""From the sites' values and their places in a vector to minus the Hessian there.

`mu` and `beta` are differentiated in logarithms, and the kernel's second derivatives are left out.
"""


def curvature_for(model: Any, windows: Windows) -> Curvature | None:
    """That of a Hawkes model, or None where it does not apply or would not fit in memory."""
    sites = model.parameter_sites
    if model.link in (None, "relu") or not model.has_plain_background or "alpha" not in sites:
        return None
    size = int(np.prod(sites["alpha"].shape))
    if size > _MOST_COORDINATES or size / windows.D * Nodes.count(windows) > MOST_VALUES:
        return None
    link, nodes = Link(model.link, model.time_scale), Nodes.of(windows, model.time_scale)
    form = model.excitation({k: torch.ones(1, *x.shape).double() for k, x in sites.items()})
    if isinstance(form, Piecewise):
        fixed = [form.features(windows, cuts) for cuts in (nodes.between, nodes.events)]
        return partial(_by_target, link, nodes, partial(_of_basis, fixed))
    if type(model.kernel) is Exponential:
        return partial(_by_target, link, nodes, partial(_of_decays, model.kernel, windows, nodes))
    return None


def _by_target(
    link: Link,
    nodes: Nodes,
    slopes_of: Callable[..., tuple[np.ndarray, list[np.ndarray]]],
    values: dict[str, np.ndarray],
    places: dict[str, np.ndarray],
) -> np.ndarray:
    size = sum(x.size for x in places.values())
    total = np.zeros((size, size))
    for d, mu in enumerate(values["mu"]):
        place, (between, events) = slopes_of(values, places, d)
        weights, level = values["alpha"][d].ravel(), float(link.argument(torch.tensor(mu)))
        rate, slope, _ = link_terms(link, np.array(level))
        block = np.zeros((1 + len(place),) * 2)
        for rows, scored in ((between, False), (events[nodes.types == d], True)):
            x = level + link.scale * (rows[:, : len(weights)] @ weights)
            rates, slopes, bends = link_terms(link, x)
            if scored:
                bends = (slopes / rates) ** 2 - bends / rates
            else:
                bends = bends * nodes.width * nodes.at_risk[:, d]
            used = bends > 1e-12
            rows = np.column_stack([np.full(used.sum(), rate / slope), link.scale * rows[used]])
            rows *= np.sqrt(bends[used])[:, None]
            block += rows.T @ rows
        place = np.append(places["mu"][d], place)
        np.add.at(total, (place[:, None], place), block)
    return total / nodes.share


def _of_basis(
    features: list[np.ndarray], values: Any, places: dict[str, np.ndarray], d: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The places of target d's coordinates, and the kernel sum's slopes in them at the nodes."""
    return places["alpha"][d].ravel(), features


def _of_decays(
    kernel: Exponential, windows: Windows, nodes: Nodes, values: Any, places: Any, d: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    beta, place = (
        kernel.rates(torch.tensor(x["beta"])[None])[0].expand(windows.D, windows.D)[d]
        for x in (values, places)
    )
    rates = torch.stack([beta, beta * (1 + _STEP)], 1)

    def slopes(cuts: Cuts) -> np.ndarray:
        heights, faster = (rates * decayed_counts(rates, windows, cuts)).numpy().transpose(2, 0, 1)
        return np.hstack([heights, (faster - heights) * (values["alpha"][d] / _STEP)])

    return np.append(places["alpha"][d], place), [slopes(nodes.between), slopes(nodes.events)]
