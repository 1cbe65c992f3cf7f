"""What all plots share: axes, bands, dates, and names that stay text."""

from collections.abc import Sequence
from datetime import UTC
from typing import TYPE_CHECKING, Any

import numpy as np

from bayestpp.data.events import EventDataset
from bayestpp.data.steps import StepData
from bayestpp.plots.subset import real_times, zone

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c6d31")
"""One for each curve that a plot shows; the first six are Okabe and Ito's."""
INK, GREY = "#222222", "#8a8a8a"
TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_LONGEST = 28


def axes(ax: "Axes | None") -> "Axes":
    """`ax`, or those of a new pyplot figure."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(7.5, 4), layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def short(name: Any) -> str:
    """A user's name on one short line."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"


def finish(ax: "Axes", title: str, x: str | None, y: str) -> "Axes":
    ax.set_title(title, loc="left", fontsize="medium", **TEXT)
    ax.set_ylabel(y, **TEXT)
    if x is not None:
        ax.set_xlabel(x, **TEXT)
    return ax


def legend(
    ax: "Axes", entries: Sequence[tuple[Any, str]], where: str = "beside", columns: int = 1
) -> None:
    """A legend of (artist, label) pairs, after those of earlier plots on these axes."""
    entries = vars(ax)["_entries"] = [*(vars(ax)["_entries"] if _has_ours(ax) else []), *entries]
    if not entries:
        return
    beside = where == "beside" or len(entries) > 5
    place: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {"loc": where}
    handles = [handle for handle, _ in entries]
    # Labels go in afterwards, since matplotlib hides those that begin with an underscore.
    box = ax.legend(
        handles, [" "] * len(entries), ncols=columns, frameon=False, fontsize="small", **place
    )
    for text, (_, label) in zip(box.get_texts(), entries, strict=True):
        text.set(text=label, **TEXT)


def _has_ours(ax: "Axes") -> bool:
    return ax.get_legend() is not None and "_entries" in vars(ax)


def colour(ax: "Axes") -> str:
    """The next colour on these axes, so that plots can be laid over each other."""
    return COLOURS[sum(line.get_gid() == "estimate" for line in ax.lines) % len(COLOURS)]


def ribbon(ax: "Axes", x: Any, estimate: Any, lower: Any, upper: Any, **style: Any) -> Any:
    """A curve in its band. Returns the curve."""
    shade, step = style.pop("color", None) or colour(ax), style.pop("step", None)
    x, estimate, lower, upper = map(np.asarray, (x, estimate, lower, upper))
    alpha = 0.22 / max(style.pop("among", 1) / 2, 1)  # so that many bands do not turn to mud
    ax.fill_between(x, lower, upper, color=shade, alpha=alpha, linewidth=0, step=step)
    style |= {"drawstyle": f"steps-{step}"} if step else {}
    return ax.plot(x, estimate, color=shade, gid="estimate", **{"linewidth": 1.5, **style})[0]


def name_ticks(axis: Any, names: Sequence[Any], most: int = 50, **style: Any) -> None:
    """Name the positions 0, 1, ...; of over `most`, only evenly spaced ones."""
    at = range(0, len(names), -(-len(names) // most))
    size = float(np.clip(200 / len(at), 5, 9))
    axis.set_ticks(at, [short(names[k]) for k in at], fontsize=size, **TEXT, **style)


def time_axis(ax: "Axes", data: EventDataset, times: Any, sequence: Any = 0) -> np.ndarray:
    """Make the x axis one of dates, if `data` had them, and return `times` as positions on it."""
    if isinstance(data, StepData):
        ax.set_xlabel("step")
        ax.locator_params("x", integer=True)
        return np.asarray(times, dtype=float)
    if not data.clock.dated:
        ax.set_xlabel(with_unit("time", data.clock.unit))
        return real_times(data, times, sequence)
    ax.set_xlabel(with_unit("date", data.clock.timezone))
    return date_axis(ax, real_times(data, times, sequence), zone(data))


def date_axis(ax: "Axes", instants: np.ndarray, tz: Any) -> np.ndarray:
    """Show dates in the zone `tz` on the x axis, and return the positions of instants in UTC."""
    from matplotlib import dates

    tz = tz or UTC
    ax.xaxis_date(tz)
    locator = dates.AutoDateLocator(tz, minticks=3, maxticks=9)
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz))
    return np.asarray(dates.date2num(instants))


def some_of(shown: Any, total: int, what: str = "types") -> str:
    """The end of a title that says how much was left out."""
    return f" ({len(shown)} of {total:,} {what})" if len(shown) < total else ""


def with_unit(name: str, unit: str | None) -> str:
    return f"{name} ({unit})" if unit else name


def per(unit: str | None) -> str:
    return f"events per {unit.removesuffix('s') if unit else 'time unit'}"


def band_note(prob: float, draws: int = 2) -> str:
    return f", with {100 * prob:g}% bands" if draws > 1 else ""


def of_sequence(data: EventDataset, b: int) -> str:
    """The end of a title that says which sequence is shown, if there are several."""
    return f" (sequence {short(data.ids[b])})" if len(data) > 1 else ""
