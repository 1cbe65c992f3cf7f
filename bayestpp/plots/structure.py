"""Plots of what a fit says about its baseline and its kernels."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayestpp.data.roles import type_index
from bayestpp.errors import DataError
from bayestpp.forecast import structure
from bayestpp.inference.posterior import Posterior
from bayestpp.models.parts.periodic import Periodic
from bayestpp.plots import canvas, subset
from bayestpp.plots.subset import Fit
from bayestpp.process.process import Process

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 400
_WORK = 4e7  # draws x points x curves


def baseline(
    fit: Fit,
    data: Any = None,
    *,
    types: Any = None,
    start: Any = None,
    end: Any = None,
    prob: float = 0.9,
    ax: "Axes | None" = None,
) -> "Axes":
    """The background rate of the listed `types`, or of the six highest, with bands.

    It runs from `start` to `end`, which are times or dates; by default over the windows of `data`,
    or their last two cycles if the baseline is periodic.
    """
    data, model = subset.data_of(fit, data), fit.model
    windows = model.windows(data)
    axis = subset.shared_axis(model, data)
    high = subset.moment(axis, end, (windows.end + windows.shift).max())
    low = (windows.start + windows.shift).min()
    if isinstance(shape := getattr(model, "baseline", None), Periodic):
        low = max(low, high - 2 * (shape.period or float(axis.clock.durations("7D"))))
    low = subset.moment(axis, start, low)
    subset.check_order(low, high)
    times = np.linspace(low + (high - low) * 1e-3, high, _POINTS)
    process = _thinned(fit, _POINTS * data.D)
    curves = structure.baseline(process, times, prob).to_dataarray().to_numpy()
    level = curves[0].mean(0) * windows.predictable
    shown, ax = subset.chosen_types(types, data.type_names, level), canvas.axes(ax)
    x, names = canvas.time_axis(ax, axis, times), subset.names_of(data)
    entries = [(canvas.ribbon(ax, x, *curves[..., k]), canvas.short(names[k])) for k in shown]
    canvas.legend(ax, entries if data.D > 1 else [])
    means = curves[0][:, shown]
    if means.min() > 0 and (means.max(0) > 30 * np.median(means, 0)).any():
        ax.set_yscale("log")
    else:
        ax.set_ylim(0, 1.08 * ax.get_ylim()[1])
    ax.margins(x=0)
    title = f"Background rate{canvas.band_note(prob, process.batch_shape[0])}"
    return canvas.finish(
        ax, title + canvas.some_of(shown, data.D), None, canvas.per(axis.clock.unit)
    )


def kernel(
    fit: Fit, within: Any = None, *, pairs: Any = None, prob: float = 0.9, ax: "Axes | None" = None
) -> "Axes":
    """What one event adds to the intensity at each later time, with bands.

    Parameters
    ----------
    within
        The longest lag, as a number or a duration; by default one that holds nearly all the
        effect. Kernels with long tails get logarithmic axes.
    pairs
        (source, target) pairs of types; by default the six with the largest effects.
    """
    model, D = fit.model, fit.model.num_types
    unit = model.clock.unit if model.clock else None
    lags, weight = _survey(fit, within)
    if pairs is None:
        shown = np.divmod(subset.chosen_types(None, None, weight.ravel()), D)
    else:
        index = np.array([[type_index(k, D, model.type_names) for k in pair] for pair in pairs])
        shown = index[:, 1], index[:, 0]
    process = _thinned(fit, len(lags) * D * D)
    curves = structure.kernel(process, lags, prob).to_dataarray().to_numpy()[:, :, *shown]
    ax, names = canvas.axes(ax), [canvas.short(name) for name in subset.names_of(model)]
    entries = [
        (
            canvas.ribbon(ax, lags, *curves[..., k], among=len(shown[0])),
            f"{names[source]} → {names[target]}",
        )
        for k, (target, source) in enumerate(zip(*shown, strict=True))
    ]
    canvas.legend(ax, entries if D > 1 else [])
    ax.margins(x=0)
    ax.set_xscale("log" if lags[0] > 0 else "linear")
    if curves.min() < 0:
        ax.axhline(0, color=canvas.GREY, linewidth=0.8)
    elif lags[0] > 0 and curves[0].min() > 0:
        ax.set_yscale("log")
        ax.set_ylim(bottom=max(ax.get_ylim()[0], curves.max() * 1e-8))
    else:
        ax.set_ylim(bottom=0)
    title = f"Effect of one event{canvas.band_note(prob, process.batch_shape[0])}"
    y = "added before the link" if getattr(model, "link", None) else f"extra {canvas.per(unit)}"
    title += canvas.some_of(shown[0], D * D, "pairs")
    return canvas.finish(ax, title, canvas.with_unit("time since the event", unit), y)


def _survey(fit: Fit, within: Any) -> tuple[np.ndarray, np.ndarray]:
    """Lags over which the kernels act, and the size of each one's effect, (D, D)."""
    model, longest = fit.model, 1e4 * fit.model.time_scale
    if within is not None:
        longest = float(model.empty_history().clock.durations(within))
        if not 0 < longest < np.inf:
            raise DataError(f"within must be a positive wait, not {within!r}.")
    elif isinstance(fit, Posterior):
        windows = model.windows(fit.data)
        longest = float((windows.end - windows.start).max()) or longest
    lags = np.geomspace(1e-5 * min(model.time_scale, longest), longest, 200)
    heights = np.abs(structure.kernel(subset.process_of(fit, 10), lags)["estimate"].to_numpy())
    masses = heights * lags[:, None, None] * model.predictable_mask.numpy()[:, None]
    running = masses.sum((1, 2)).cumsum()
    early, quarter, late = lags[
        np.searchsorted(running, running[-1] * np.array([0.01, 0.25, 0.98]))
    ]
    late = late if within is None else longest
    points = 60 if model.num_types > 10 else _POINTS
    if late > 60 * quarter:
        return np.geomspace(early, late, points), masses.sum(0)
    return np.linspace(0, late, points), masses.sum(0)


def branching(fit: Fit, *, prob: float = 0.9, ax: "Axes | None" = None) -> "Axes":
    """The branching matrix as a heat map: a row for each target, and a column for each source.

    With up to eight types each cell shows its mean, and with up to five its band too.
    """
    process = _thinned(fit, 10 * fit.model.num_types**2)
    mean, lower, upper = structure.branching_matrix(process, prob).to_dataarray().to_numpy()
    ax, names = canvas.axes(ax), subset.names_of(fit.model)
    top, signed = np.abs(mean[np.isfinite(mean)]).max(initial=0) or 1.0, (mean < 0).any()
    scale: dict[str, Any] = {"cmap": "RdBu_r" if signed else "Blues", "vmin": -top * signed}
    image = ax.imshow(mean.clip(-top, top), vmax=top, interpolation="nearest", **scale)
    linked = getattr(fit.model, "link", None)
    meaning = "integral of the kernel" if linked else "events triggered directly"
    ax.figure.colorbar(image, cax=ax.inset_axes((1.04, 0, 0.04, 1)), label=meaning)
    canvas.name_ticks(ax.yaxis, names)
    turned = len(names) * max(map(len, names)) > 30
    slant: dict[str, Any] = {
        "rotation": 35 if len(names) <= 12 else 90,
        "ha": "right",
        "va": "center",
    }
    style: dict[str, Any] = slant | {"rotation_mode": "anchor"} if turned else {}
    canvas.name_ticks(ax.xaxis, names, **style)
    for cell in np.ndindex(mean.shape if len(names) <= 8 else 0):
        text = f"{mean[cell]:.2f}"
        if len(names) <= 5 and process.batch_shape[0] > 1:
            text += f"\n{lower[cell]:.2f} to {upper[cell]:.2f}".replace(" to ", "–", not signed)
        shade = "white" if abs(mean[cell]) > 0.6 * top else canvas.INK
        size = 9 if len(names) < 4 else 7
        ax.text(cell[1], cell[0], text, ha="center", va="center", color=shade, fontsize=size)
    return canvas.finish(ax, "Branching matrix", "source", "target")


def _thinned(fit: Fit, cost: int) -> Process:
    return subset.process_of(fit, np.clip(_WORK / cost, 20, 4_000))
