"""Plots of a forecast."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayestpp.data.steps import StepData
from bayestpp.errors import DataError, ModelError
from bayestpp.forecast.counts import MAX_EVENTS, simulate_counts
from bayestpp.forecast.forecast import Forecast
from bayestpp.forecast.hidden import HiddenForecast
from bayestpp.forecast.registry import forecast_for
from bayestpp.models.magnitudes import SLACK
from bayestpp.plots import canvas, subset
from bayestpp.process.draws import blocks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DRAWS = 1_000
FAN = (0.95, 0.8, 0.5)
_POINTS = 60


def cdf(
    forecast: Forecast,
    within: Any = None,
    *,
    sequence: Any = None,
    by_type: bool = False,
    types: Any = None,
    min_magnitude: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The chance of an event within each wait, with the forecast's band.

    Parameters
    ----------
    within
        The longest wait, as a number or a duration; by default one that nearly always holds an
        event.
    sequence
        The name of a sequence, or a list of names; by default the one with most events.
    by_type, types
        A curve for each type that the next event may have: those listed, or the six likeliest.
    min_magnitude
        For ETAS, a magnitude or a list of them, with a curve for the events from each one up.
    """
    ax = canvas.axes(ax)
    by_type = by_type or types is not None
    _curves(ax, forecast, "cdf", within, sequence, min_magnitude, by_type, types)
    ax.set_ylabel("chance that the next event has come" if by_type else "chance of at least one")
    return ax


def survival(
    forecast: Forecast,
    within: Any = None,
    *,
    sequence: Any = None,
    min_magnitude: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The chance of no event within each wait, with the forecast's band; see `cdf`."""
    ax = canvas.axes(ax)
    _curves(ax, forecast, "survival", within, sequence, min_magnitude, False, None)
    ax.set_ylabel("chance of none so far")
    return ax


def counts(
    forecast: Forecast,
    within: Any = None,
    *,
    sequence: Any = None,
    types: Any = None,
    min_magnitude: float | None = None,
    history: Any = None,
    seed: Any = 0,
    max_events: int = MAX_EVENTS,
    ax: "Axes | None" = None,
) -> "Axes":
    """A fan chart: the running count of events so far, and its simulated continuations.

    The fans hold 50%, 80% and 95% of the paths. Counts are shown from the forecast origin.

    Parameters
    ----------
    within
        How far to look ahead; by default the time of about twenty events.
    types, min_magnitude
        Which events to count; by default all predictable ones.
    history
        How far to look back; by default as far as ahead.
    max_events
        A path is cut short here, and the title says how many were.
    """
    b = _position(forecast, sequence)
    one = _alone(forecast, b)
    data, windows = one.windows.data, one.windows
    now = windows.end[0]
    ahead = _horizon(one, within) if within is not None else default_wait(one, 20)
    back = ahead if history is None else float(one.waits(history, finite=True))
    counted = windows.predictable.copy()
    if types is not None:
        counted = np.isin(range(data.D), subset.chosen_types(types, data.type_names, counted))
    waits = _grid(one, ahead)
    paths, capped = _running_counts(one, waits, counted, min_magnitude, seed, max_events)

    ax = canvas.axes(ax)
    entries: list[Any] = []
    x = canvas.time_axis(ax, data, now + waits)
    for prob, alpha in zip(FAN, (0.16, 0.32, 0.55), strict=True):
        low, high = np.quantile(paths, [0.5 - prob / 2, 0.5 + prob / 2], 0, method="inverted_cdf")
        fan = ax.fill_between(x, low, high, color=canvas.COLOURS[0], alpha=alpha, linewidth=0)
        entries.insert(0, (fan, f"{prob:.0%} of paths"))
    middle = np.quantile(paths, 0.5, 0, method="inverted_cdf")
    entries.insert(0, (ax.plot(x, middle, color="#003f66", linewidth=1.5)[0], "median"))
    past = data.times[_kept(data.types, data.magnitudes, counted, min_magnitude)]
    grid = np.linspace(max(now - back, windows.beginning.time[0]), now, 1_000)
    seen = np.searchsorted(past, grid, "right") - len(past)
    line = ax.plot(canvas.time_axis(ax, data, grid), seen, color=canvas.INK, linewidth=1.5)[0]
    ax.locator_params("y", integer=True)
    ax.axvline(x[0], color=canvas.GREY, linewidth=0.8, linestyle=":")
    ax.margins(x=0)
    canvas.legend(ax, [(line, "observed"), *entries], "upper left")
    what = "scores" if isinstance(data, StepData) else "events"
    what = what if min_magnitude is None else f"events of M ≥ {min_magnitude:g}"
    title = f"Number of {what} to come{canvas.of_sequence(forecast.windows.data, b)}"
    title += f"; {capped:.1%} of paths were cut short" if capped else ""
    return canvas.finish(ax, title, None, "count since the forecast origin")


def outcome(
    forecast: Forecast, at_step: Any = None, *, sequence: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """The chance of each outcome at `at_step`, as it stood after each step of one sequence."""
    b = _position(forecast, sequence)
    if not isinstance(one := _alone(forecast, b), HiddenForecast):
        raise ModelError(f"A {type(forecast.process.model).__name__} model has no outcomes.")
    path, data, ax = one.outcome_path(at_step).isel(sequence=0), one.windows.data, canvas.axes(ax)
    path = path.isel(step=subset.spaced(path.sizes["step"], 2_000))
    x, curves = canvas.time_axis(ax, data, path["time"]), path.to_dataarray().to_numpy()
    entries = [
        (canvas.ribbon(ax, x, *curves[..., k]), f"label {canvas.short(label)}")
        for k, label in enumerate(path["label"].to_numpy())
    ]
    canvas.legend(ax, entries)
    ax.margins(x=0)
    ax.set_ylim(0, 1)
    ax.yaxis.set_major_formatter(_percent)
    title = f"Chance of each outcome{canvas.band_note(one.prob, len(one.draws))}"
    return canvas.finish(ax, title + canvas.of_sequence(forecast.windows.data, b), None, "chance")


def _percent(value: float, _: Any) -> str:
    return f"{100 * value:g}%"


def default_wait(forecast: Forecast, events: float = 3) -> float:
    """A round wait in which the first sequence should see about this many events."""
    median = float(forecast.quantile(0.5)["estimate"][0])
    span = float(np.median(forecast.windows.end - forecast.windows.start))
    span = span or forecast.process.model.time_scale
    wait = min(events * median / np.log(2), span) or span
    if isinstance(forecast.windows.data, StepData):
        return float(np.ceil(max(wait, 1)))
    steps = 10 ** np.floor(np.log10(wait)) * np.array([1, 2, 5, 10])
    return float(f"{steps[np.abs(np.log(steps / wait)).argmin()]:.0e}")


def _curves(
    ax: "Axes",
    forecast: Forecast,
    method: str,
    within: Any,
    sequence: Any,
    min_magnitude: Any,
    by_type: bool,
    types: Any,
) -> None:
    chosen = [_position(forecast, name) for name in subset.listed(sequence)]
    data = forecast.windows.data
    entries: list[tuple[Any, str]] = []
    ones = [_alone(forecast, b) for b in chosen]
    waits = _grid(ones[0], _horizon(ones[0], within))
    step = "post" if isinstance(data, StepData) else None
    for b, one in zip(chosen, ones, strict=True):
        for magnitude in subset.listed(min_magnitude):
            options = magnitude_option(one, magnitude) | ({"by_type": True} if by_type else {})
            answer = getattr(one, method)(waits, **options).to_dataarray().to_numpy()
            answer = answer.reshape(3, len(waits), -1)
            shown = subset.chosen_types(types, data.type_names, answer[0, -1])
            for k in shown:
                words = [canvas.short(data.ids[b])] if len(chosen) > 1 else []
                words += [] if magnitude is None else [f"M ≥ {magnitude:g}"]
                words += [canvas.short(subset.names_of(data)[k])] if by_type else []
                line = canvas.ribbon(ax, waits, *answer[..., k], step=step)
                entries += [(line, ", ".join(words))] if words else []
    canvas.legend(ax, entries)
    ax.set_xlim(0, waits[-1])
    ax.set_ylim(0, min(ax.get_ylim()[1], 1.01))
    ax.yaxis.set_major_formatter(_percent)
    title = "Chance of an event" if method == "cdf" else "Chance of no event"
    title += canvas.band_note(forecast.prob, len(forecast.draws))
    title += canvas.of_sequence(data, chosen[0]) if len(chosen) == 1 else ""
    canvas.finish(ax, title, canvas.with_unit("wait", "steps" if step else data.clock.unit), "")


def magnitude_option(forecast: Forecast, magnitude: float | None) -> dict[str, Any]:
    """The keyword that keeps a forecast's answer to the events from `magnitude` up."""
    if magnitude is not None and not hasattr(forecast.process.model, "magnitudes"):
        raise DataError("min_magnitude needs a model of magnitudes, such as ETAS.")
    return {} if magnitude is None else {"min_magnitude": magnitude}


def liveliest(forecast: Forecast, count: int) -> np.ndarray:
    """The positions of the sequences with most events, those that can have no more coming last."""
    windows = forecast.windows
    alive = windows.at_risk(windows.present).any(1)
    return np.lexsort((-np.diff(windows.offsets), ~alive))[:count]


def _position(forecast: Forecast, name: Any) -> int:
    if not isinstance(forecast, Forecast):
        raise DataError(f"Give what posterior.forecast() returns, not a {type(forecast).__name__}.")
    if name is None:
        return int(liveliest(forecast, 1)[0])
    return subset.position(forecast.windows.data, name)


def _alone(forecast: Forecast, b: int) -> Forecast:
    process = subset.process_of(forecast.process, DRAWS)
    return forecast_for(process, forecast.windows.take([b]).data, forecast.prob)


def _horizon(forecast: Forecast, within: Any) -> float:
    if within is None:
        return default_wait(forecast, 4)
    if (wait := float(forecast.waits(within, finite=True).max())) == 0:
        raise DataError("within must be longer than 0.")
    return wait


def _grid(forecast: Forecast, horizon: float) -> np.ndarray:
    if isinstance(forecast.windows.data, StepData):
        return subset.spaced(int(horizon) + 1, _POINTS).astype(float)
    return horizon * np.linspace(0, 1, _POINTS) ** 1.5  # closer where curves are steepest


def _kept(types: np.ndarray, sizes: Any, counted: np.ndarray, least: float | None) -> np.ndarray:
    return counted[types] & (True if least is None else np.asarray(sizes) >= least - SLACK)


def _running_counts(
    forecast: Forecast,
    waits: np.ndarray,
    counted: np.ndarray,
    least: float | None,
    seed: Any,
    cap: int,
) -> tuple[np.ndarray, float]:
    """Each simulated path's count by each wait, (paths, Q), and the share that were cut short."""
    magnitude_option(forecast, least)
    draws, rng = forecast.draws[np.arange(DRAWS) % len(forecast.draws)], np.random.default_rng(seed)
    totals, capped = [], []
    for some in blocks(DRAWS, len(waits) * len(counted)):
        tally, cut = simulate_counts(
            draws[some],
            forecast.windows.present,
            waits,
            cap,
            rng,
            lambda paths: _kept(paths.types, paths.magnitudes, counted, least),
        )
        totals.append(tally[:, 0].sum(-1))
        capped.append(cut[:, 0, -1])
    return np.concatenate(totals), float(np.concatenate(capped).mean())
