"""Plots along observed sequences: the events, the fitted intensity and hidden states."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from bayestpp.data.events import EventDataset
from bayestpp.data.steps import StepData, as_steps_or_events
from bayestpp.errors import ModelError
from bayestpp.forecast.bands import band, check_prob
from bayestpp.forecast.hidden import HiddenForecast
from bayestpp.forecast.registry import forecast_for
from bayestpp.plots import canvas, subset
from bayestpp.plots.subset import Fit
from bayestpp.process.process import Process

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DISTINCT = 300  # events that can be told apart across one plot
_BINS = 150
_WORK = 2e7  # draws x events x the model's size


def events(data: Any, *, types: Any = None, ax: "Axes | None" = None) -> "Axes":
    """A data set at a glance, all sequences together.

    That is magnitudes against time, if it has them; scores against step, by label, for
    `StepData`; and otherwise the running count of the listed `types`, or of the six commonest.
    """
    data, ax = as_steps_or_events(data), canvas.axes(ax)
    if isinstance(data, StepData):
        return _scores(ax, data)
    x = canvas.time_axis(ax, data, data.times, data.sequence_index)
    if data.magnitudes is not None and types is None:
        return _magnitudes(ax, x, data.magnitudes)
    ends = canvas.time_axis(ax, data, data.T_obs, slice(None))
    grid, entries = np.linspace(x.min(initial=ends.min()), ends.max(), 1_000), []
    shown = subset.chosen_types(types, data.type_names, np.bincount(data.types, minlength=data.D))
    for k in shown:
        running = np.searchsorted(np.sort(x[data.types == k]), grid, "right")
        line = ax.plot(grid, running, color=canvas.colour(ax), gid="estimate")[0]
        entries.append((line, canvas.short(subset.names_of(data)[k])))
    canvas.legend(ax, entries if data.D > 1 else [])
    ax.margins(x=0)
    ax.set_ylim(bottom=0)
    return canvas.finish(ax, f"Events{canvas.some_of(shown, data.D)}", None, "number so far")


def _magnitudes(ax: "Axes", x: np.ndarray, sizes: np.ndarray) -> "Axes":
    kept = np.union1d(subset.spaced(len(x), 10_000), np.argsort(sizes)[-10_000:])
    area = 3 + 6 * (sizes[kept] - sizes.min(initial=np.inf)) ** 2
    style: dict[str, Any] = {"alpha": 0.5, "linewidths": 0, "rasterized": len(kept) > 1_000}
    ax.scatter(x[kept], sizes[kept], area.clip(max=150), canvas.COLOURS[0], **style)
    title = "Events" + (" (the largest, and a sample of the rest)" if len(kept) < len(x) else "")
    return canvas.finish(ax, title, None, "magnitude")


def _scores(ax: "Axes", data: StepData) -> "Axes":
    labels = pd.Series([None] * len(data) if data.labels is None else data.labels, dtype=object)
    labels = labels.fillna("unknown").astype(str)
    scores = pd.DataFrame({"who": data.sequence_index, "step": data.times, "score": data.symbols})
    scores, entries = scores.groupby(["who", "step"], as_index=False).mean(), []
    for label in sorted(labels.value_counts().index[: subset.MOST_CURVES]):
        own = scores[(labels == label).to_numpy()[scores["who"]]]
        steps = own.groupby("step")["score"]
        curves = [x.iloc[:2_000] for x in (steps.mean(), *map(steps.quantile, (0.25, 0.75)))]
        line = canvas.ribbon(ax, curves[0].index, *curves)
        entries.append((line, f"label {canvas.short(label)}"))
    canvas.legend(ax, entries if data.labels is not None else [])
    ax.locator_params("x", integer=True)
    ax.margins(x=0)
    y = "score" if data.num_items == 1 else "mean score of the items"
    return canvas.finish(ax, "Scores: the mean, and the middle half of sequences", "step", y)


@torch.no_grad()
def intensity(
    fit: Fit,
    data: Any = None,
    *,
    sequence: Any = None,
    types: Any = None,
    start: Any = None,
    end: Any = None,
    prob: float = 0.9,
    ax: "Axes | None" = None,
) -> "Axes":
    """One sequence's events with the fitted intensity and its band.

    Up to 300 events are drawn as ticks under the intensity itself. More are counted in bins, and
    drawn as observed rates with the intensity's mean over each bin.

    Parameters
    ----------
    fit, data
        A Posterior, by default with its training data, or a Process with data.
    sequence
        Its name; by default the one with most events.
    types
        Types to draw a curve for; by default one curve for all together.
    start, end
        Times on the sequence's clock, or dates. By default the window or, if that is very long,
        its latest part.
    """
    check_prob(prob)
    data = subset.data_of(fit, data)
    if isinstance(data, StepData):
        raise ModelError("Scores at regular steps have no intensity to draw; see plots.states.")
    b, size = subset.position(data, sequence), fit.model.law_size
    one, low, high, cropped = subset.view(fit.model, data, b, start, end, _WORK / 10 / size)
    seen = one.times >= low
    process = subset.process_of(fit, np.clip(_WORK / (len(one.times) + 1) / size, 10, 200))
    groups = [np.flatnonzero(fit.model.predictable_mask)]
    if types is not None:
        groups = list(subset.chosen_types(types, data.type_names, np.ones(data.D))[:, None])
    dense, ax, entries = seen.sum() > _DISTINCT, canvas.axes(ax), []
    grid, rates = (_binned if dense else _pointwise)(process, one, low, high)
    x, top = canvas.time_axis(ax, one, grid), []
    for row, group in enumerate(groups):
        curve, shade = band(rates[..., group].sum(-1), prob), canvas.colour(ax)
        times = one.times[seen & np.isin(one.types, group)]
        line = canvas.ribbon(ax, x, *curve, linewidth=1.1, step="post" if dense else None)
        shade = canvas.INK if types is None else shade
        marks = (_rates if dense else _ticks)(ax, one, times, grid, shade, row)
        if types is None:
            entries += [(line, "fitted"), (marks, "observed")]
        else:
            entries.append((line, canvas.short(subset.names_of(data)[group[0]])))
        top.append(curve[0])
    if np.min(top) > 0 and np.max(top) > 30 * np.median(top):
        ax.set_yscale("log")
    else:
        ax.set_ylim(0 if dense else -0.04 * (len(groups) + 0.5) * ax.get_ylim()[1], None)
    ax.set_xlim(x[0], x[-1])
    canvas.legend(ax, entries)
    title = f"{'Mean intensity in bins' if dense else 'Intensity'}{', latest part' * cropped}"
    title += canvas.band_note(prob, len(rates)) + canvas.of_sequence(data, b)
    return canvas.finish(ax, title, None, canvas.per(data.clock.unit))


def _pointwise(
    process: Process, one: EventDataset, low: float, high: float
) -> tuple[np.ndarray, np.ndarray]:
    """Times on both sides of every jump, (Q,), and the intensity there, (S, Q, D)."""
    jumps, soon = one.times[one.times >= low], (high - low) * 1e-4
    grid = np.concatenate([np.linspace(low + soon, high, 500), jumps, jumps + soon])
    grid = np.unique(grid.clip(low + soon, high))
    return grid, process.intensity(grid[None], one)[:, 0].numpy()


def _binned(
    process: Process, one: EventDataset, low: float, high: float
) -> tuple[np.ndarray, np.ndarray]:
    """Edges of bins, (Q,), and the mean intensity after each, (S, Q, D), with the last repeated."""
    edges = np.linspace(low, high, int(np.clip((one.times >= low).sum() / 10, 50, _BINS)) + 1)
    totals = process.cumulative_intensity(edges[None], one, low)[:, 0].numpy()
    rates = np.diff(totals, axis=1) / np.diff(edges)[:, None]
    return edges, np.concatenate([rates, rates[:, -1:]], 1)


def _ticks(ax: "Axes", one: EventDataset, times: Any, _: Any, shade: str, row: int) -> Any:
    x, place = canvas.time_axis(ax, one, times), ax.get_xaxis_transform()
    y = np.full(len(x), 0.025 + 0.035 * row)
    return ax.plot(x, y, "|", color=shade, markersize=7, markeredgewidth=0.7, transform=place)[0]


def _rates(ax: "Axes", one: EventDataset, times: Any, edges: Any, shade: str, _: int) -> Any:
    rates = np.histogram(times, edges)[0] / np.diff(edges)
    x = canvas.time_axis(ax, one, (edges[1:] + edges[:-1]) / 2)
    return ax.plot(x, rates, ".", color=shade, markersize=3.5)[0]


def states(
    fit: Fit,
    data: Any = None,
    *,
    sequence: Any = None,
    smoothed: bool = True,
    start: Any = None,
    end: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The chance of each hidden state along one sequence, stacked, with its events or scores.

    The chances are given all the data up to `end` or, unless `smoothed`, those up to each time.
    By default the latest 300 events are shown. For the other arguments see `intensity`.
    """
    data = subset.data_of(fit, data)
    b = subset.position(data, sequence)
    most = _DISTINCT * getattr(data, "num_items", 1)
    one, low, high, cropped = subset.view(fit.model, data, b, start, end, most)
    process = subset.process_of(fit, np.clip(_WORK / 10 / (len(one.times) + 1), 5, 200))
    if not isinstance(forecast := forecast_for(process, one), HiddenForecast):
        raise ModelError(f"A {type(fit.model).__name__} model has no hidden states.")
    chances: Any = forecast.states(smoothed)["estimate"][0]
    rows = np.flatnonzero(chances["time"].to_numpy() >= low)
    chances, ax = chances[rows[subset.spaced(len(rows), 2_000)]], canvas.axes(ax)
    times, labels = chances["time"].to_numpy(), forecast.process.model.state_labels
    x = canvas.time_axis(ax, one, times)
    shades = [canvas.COLOURS[k % len(canvas.COLOURS)] for k in range(chances.shape[1])]
    if isinstance(one, StepData):
        x, chances = np.repeat(x, 2) + np.tile([-0.5, 0.5], len(x)), np.repeat(chances.values, 2, 0)
    areas = ax.stackplot(x, np.asarray(chances).T, colors=shades, alpha=0.55, linewidth=0)
    names = [f", label {canvas.short(label)}" for label in labels] if labels else [""] * len(areas)
    entries: list[Any] = [(area, f"state {k}{names[k]}") for k, area in enumerate(areas)][::-1]
    seen = one.times >= low
    if isinstance(one, StepData):
        score = pd.Series(one.symbols[seen]).groupby(one.times[seen]).mean()
        share = score / max(one.num_symbols - 1, 1)
        line = ax.plot(share.index, share, "o-", color=canvas.INK, markersize=4, clip_on=False)[0]
        entries.append((line, f"score / {one.num_symbols - 1}"))
    elif seen.sum() <= 2 * _DISTINCT:
        entries.append((_ticks(ax, one, one.times[seen], high, canvas.INK, 0), "events"))
    canvas.legend(ax, entries[-16:])
    ax.margins(x=0)
    ax.set_ylim(0, 1)
    title = f"Hidden states, {'in hindsight' if smoothed else 'as known at the time'}"
    title += ", latest part" * cropped + canvas.of_sequence(data, b)
    return canvas.finish(ax, title, None, "chance")
