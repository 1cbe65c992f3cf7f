"""What a fit says about its baseline, its kernels and who triggered whom, with bands.

Each function takes a process, whose draws give the estimate (their mean) and an equal-tailed band
that holds `prob` of them. A family takes part by having `baseline_curve` and, if its events
trigger others, the methods of `Triggering`.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from bayestpp import limits
from bayestpp.data.clock import Clock
from bayestpp.data.events import Events
from bayestpp.data.windows import Windows
from bayestpp.errors import DataError, ModelError
from bayestpp.forecast.bands import BAND, band, check_prob, labelled
from bayestpp.process.draws import Parameters, blocks, num_draws
from bayestpp.process.process import Process

PARENT_DRAWS = 400
"""`parents` averages over at most this many draws, evenly spaced."""


@runtime_checkable
class Triggering(Protocol):
    """A model in which each event adds a kernel to later intensities. S draws lead all results."""

    def kernel_curve(self, parameters: Parameters, lag: Tensor) -> Tensor:
        """The kernel at lags (Q,), (S, Q, D, D)."""

    def branching(self, parameters: Parameters) -> Tensor:
        """The mean number of direct children, (S, D, D)."""

    def causes(self, parameters: Parameters, windows: Windows) -> tuple[Tensor, Tensor]:
        """Each scored event's chance of being background, and what `influence` is divided by to
        give an earlier event's chance of being its parent, (S, E) each."""

    def rivals(self, windows: Windows, parameters: Parameters) -> Iterator[tuple[np.ndarray, ...]]:
        """Sets of (distinct scored events, earlier events) that hold each likeliest parent."""

    def influence(
        self, parameters: Parameters, windows: Windows, child: np.ndarray, parent: np.ndarray
    ) -> Tensor:
        """What each `parent` adds to the intensity of its `child`, by packed index, (S, n)."""


def baseline(process: Process, t: Any, prob: float = 0.9) -> xr.Dataset:
    """The background rate at times `t` on the training data's axis, by `time` and `type`.

    It is that of a sequence whose covariates are at their reference and whose frailty is 1. If the
    training data had timestamps, `t` may be dates; those with no zone are read in the data's.
    """
    model: Any = process.model
    if not hasattr(model, "baseline_curve"):
        raise ModelError(f"A {type(model).__name__} model has no baseline; see process.intensity.")
    times = _grid(_on_axis(t, process.model.clock or Clock()), "t")

    def curve(at: Tensor) -> Tensor:
        return model.baseline_curve(process.flat, at)

    return _curve(process, curve, "time", times, ["type"], prob)


def kernel(process: Process, lag: Any, prob: float = 0.9) -> xr.Dataset:
    """What one event adds to the intensity `lag` later, by `lag`, `target` and `source`.

    Under a link it is what the event adds to the link's argument. For ETAS, the event has the
    reference magnitude.
    """
    model = _triggering(process, "kernel")
    lags = _grid((process.model.clock or Clock()).durations(lag), "lag")
    if (lags < 0).any():
        raise DataError(f"Lags count from the earlier event and must be 0 or more; got {lag}.")

    def curve(at: Tensor) -> Tensor:
        return model.kernel_curve(process.flat, at)

    return _curve(process, curve, "lag", lags, ["target", "source"], prob)


@torch.no_grad()
def branching_matrix(process: Process, prob: float = 0.9) -> xr.Dataset:
    """The mean number of direct children of each `target` type that a `source` event has.

    Under a link it is the kernel's signed integral.
    """
    check_prob(prob)
    matrix = _triggering(process, "branching matrix").branching(process.flat)
    return labelled(band(matrix, prob), _types(process, ["target", "source"]), prob)


@torch.no_grad()
def spectral_radius(process: Process, prob: float = 0.9) -> xr.Dataset:
    """The branching matrix's spectral radius, and `prob_unstable`, the chance that it is 1 or more.

    Below 1, every cascade dies out. Context types, which nothing triggers, do not count. Under
    a softplus or ReLU link, only the kernels' positive parts count, and a radius below 1 is enough
    for stability, though not needed. The exp link has no such bound.
    """
    check_prob(prob)
    model: Any = _triggering(process, "branching matrix")
    link = getattr(model, "link", None)
    if link == "exp":
        raise ModelError('Under link="exp", no spectral radius bounds a cascade; use "softplus".')
    matrix = model.excitation(process.flat).masses() if link else model.branching(process.flat)
    matrix = (matrix.clamp(min=0.0).sum(-1) if link else matrix).numpy()
    live = model.predictable_mask.numpy()
    matrix = matrix[:, live][:, :, live]
    finite, radius = np.isfinite(matrix).all((1, 2)), np.full(len(matrix), np.inf)
    radius[finite] = np.abs(np.linalg.eigvals(matrix[finite])).max(-1, initial=0.0)
    values = np.append(band(radius, prob), (radius >= 1).mean())
    return labelled(values, {}, prob, (*BAND, "prob_unstable"))


@torch.no_grad()
def parents(process: Process, data: Events, prob: float = 0.9) -> xr.Dataset:
    """For each `event`, its chance of being background, and its likeliest parent.

    Events are numbered from 0 through all the sequences, and have the coordinates `sequence`,
    `time` and `type`. `estimate`, `lower` and `upper` are of the chance of being background.
    `parent` is the earlier event likeliest to have triggered it, or -1 if none can have, and
    `parent_prob` is that chance, which may be below the background's. Unscored events have NaN.
    """
    check_prob(prob)
    model, draws = _triggering(process, "parents"), process.on(data)
    draws = draws[np.linspace(0, len(draws) - 1, min(len(draws), PARENT_DRAWS)).astype(int)]
    windows, N = draws.windows, len(draws.windows.times)
    values, parent = np.full((len(BAND) + 1, N), np.nan), np.full(N, -1)
    for first, last in _runs(windows, len(draws)):
        part = windows if last - first == len(windows) else windows.take(slice(first, last))
        start, events = windows.offsets[first], np.flatnonzero(part.scored)
        limits.check(len(draws) * len(events), "MAX_VALUES", "values", "Use fewer draws.")
        parts = [model.causes(draws[s].parameters, part) for s in blocks(len(draws), len(events))]
        background, divisor = (torch.cat(x) for x in zip(*parts, strict=True))
        best, chance = _likeliest(model, draws.parameters, part, divisor)
        values[:, start + events] = np.vstack([band(background, prob), chance])
        parent[start + events] = np.where(best < 0, -1, start + best)
    result = labelled(values, {"event": np.arange(N)}, prob, (*BAND, "parent_prob"))
    names = np.asarray(windows.schema.type_names or range(windows.D))
    return result.assign(parent=("event", parent)).assign_coords(
        sequence=("event", windows.data.ids[windows.data.sequence_index]),
        time=("event", windows.times),
        type=("event", names[windows.types]),
    )


def _runs(windows: Windows, draws: int) -> Iterator[tuple[int, int]]:
    """Runs of whole sequences with about a block of numbers each."""
    starts = [some.start for some in blocks(len(windows.times), draws // 4)]
    cuts = np.unique([0, *np.searchsorted(windows.offsets[:-1], starts), len(windows)]).tolist()
    return pairwise(cuts)


def _likeliest(
    model: Triggering, parameters: Parameters, windows: Windows, divisor: Tensor
) -> tuple[np.ndarray, np.ndarray]:
    events = np.flatnonzero(windows.scored)
    best, chance = np.full(len(events), -1), np.zeros(len(events))
    for rows, rivals in model.rivals(windows, parameters):
        for k in blocks(len(rows), 8 * len(divisor)):
            row, rival = rows[k], rivals[k]
            share = model.influence(parameters, windows, events[row], rival) / divisor[:, row]
            mean = share.nan_to_num(0.0).mean(0).numpy()
            wins = mean > chance[row]
            best[row[wins]], chance[row[wins]] = rival[wins], mean[wins]
    return best, chance


def _triggering(process: Process, what: str) -> Triggering:
    if not isinstance(process.model, Triggering):
        raise ModelError(
            f"A {type(process.model).__name__} model has no {what}, since its events do not "
            "trigger each other through a kernel. Fit Hawkes or ETAS for that."
        )
    return process.model


def _on_axis(t: Any, clock: Clock) -> Any:
    """Dates as numbers on the clock's axis; anything else as it is."""
    if not clock.dated or clock.origin is None or np.asarray(t).dtype.kind not in "MOU":
        return t
    import pandas as pd

    from bayestpp.data.read.column import Column, Spelling

    column = Column(pd.Series(np.ravel(t)), "t", None, Spelling(timezone=clock.timezone))
    if column.is_numeric():
        return t
    stamps = column.stamps()
    if stamps.zone and not clock.timezone:
        raise DataError("t has a time zone, but the training data had none. Leave it out.")
    seconds = (stamps.values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return ((seconds - clock.origin) / clock.seconds).reshape(np.shape(t))


def _grid(query: Any, name: str) -> np.ndarray:
    try:
        grid = np.asarray(query)
        grid = grid.astype(float, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{name} must be numbers, in the model's time unit; got {query!r}."
        ) from error
    if grid.ndim > 1 or grid.size == 0 or not np.isfinite(grid).all():
        raise DataError(f"{name} must be one finite number or a flat list of them; got {query!r}.")
    return grid


def _types(process: Process, dims: list[str]) -> dict[str, Any]:
    return dict.fromkeys(dims, process.model.type_names or range(process.model.num_types))


@torch.no_grad()
def _curve(
    process: Process,
    curve: Callable[[Tensor], Tensor],
    name: str,
    grid: np.ndarray,
    dims: list[str],
    prob: float,
) -> xr.Dataset:
    check_prob(prob)
    points, S = torch.tensor(grid.ravel()), num_draws(process.flat)
    size = process.model.num_types ** len(dims)
    limits.check(len(BAND) * len(points) * size, "MAX_VALUES", "values", "Ask about fewer times.")
    values = np.concatenate(
        [band(curve(points[q]), prob) for q in blocks(len(points), S * size)], 1
    )
    result = labelled(values, {name: grid.ravel()} | _types(process, dims), prob)
    if unit := (process.model.clock or Clock()).unit:
        result.attrs["time_unit"] = unit
    return result if grid.ndim else result.isel({name: 0})
