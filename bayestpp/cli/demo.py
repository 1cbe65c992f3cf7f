"""A whole analysis of the bundled Ridgecrest aftershocks."""

from itertools import count
from os.path import lexists
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from bayestpp.cli import output
from bayestpp.report import files

WAITS = ("1d", "7d")
MAGNITUDES = (4.0, 5.0, 6.0)


def demo(
    folder: Annotated[Path, Option(help="Where to write the files.")] = Path(),
    seed: Annotated[int, Option(min=0, help="The same seed gives the same result.")] = 0,
) -> None:
    """Fit real aftershocks, forecast the next week, and write a plot and a report.

    The files are named bayestpp-demo.*, with a number added if those names are taken.
    """
    saved, picture, page = _free_names(folder.expanduser(), (".nc", ".png", ".html"))
    output.claim(False, {path.suffix: path for path in (saved, picture, page)}, [])
    output.say("The M7.1 Ridgecrest earthquake of July 2019 and a week of aftershocks (USGS).")
    output.say("The first day, whose record is incomplete, is used as history only.", "")

    import bayestpp as tpp
    from bayestpp.cli.fitting import show_fit
    from bayestpp.report import tables

    model = tpp.ETAS(completeness_magnitude=2.5, max_magnitude=8.0)
    # Many small aftershocks of the first day went undetected, so that day is history only.
    posterior = tpp.fit(model, tpp.datasets.ridgecrest().window(start=1.0), seed=seed)
    show_fit(posterior, 0.9)

    forecast = posterior.forecast(prob=0.9)
    table = tables.forecast_table(forecast, WAITS, min_magnitudes=MAGNITUDES)
    output.show_forecast(table, "days", 0.9)
    week = table.set_index(["within", "min_magnitude"]).loc["7d", 5.0]
    output.say(
        "",
        f"The chance of M >= 5 within a week is {week['estimate']:.0%} "
        f"(90% band: {week['lower']:.0%} to {week['upper']:.0%}).",
        "This shows the method; it is not an operational forecast.",
        "",
    )
    files.write(saved, posterior.save, False)
    output.say(f"Fit:    {saved}")
    files.write(picture, lambda path: draw(posterior).savefig(path, dpi=130), False)
    output.say(f"Plot:   {picture}")
    questions: dict[str, Any] = {"within": WAITS, "min_magnitude": MAGNITUDES}
    tpp.write_report(posterior, page, title="Ridgecrest aftershocks", seed=seed, **questions)
    output.say(f"Report: {page}")


def draw(posterior: Any) -> Any:
    """The demo's figure: the aftershocks so far, and the week to come."""
    from matplotlib.figure import Figure

    from bayestpp import plots

    figure = Figure(figsize=(11, 6.6), layout="constrained")
    panels = figure.subplot_mosaic("ab;cd")
    forecast = posterior.forecast(prob=0.9)
    plots.events(posterior.data, ax=panels["a"])
    plots.intensity(posterior, ax=panels["b"])
    plots.counts(forecast, "7d", history="6d", ax=panels["c"])
    plots.cdf(forecast, "7d", min_magnitude=MAGNITUDES, ax=panels["d"])
    for ax in panels.values():
        ax.spines[["top", "right"]].set_visible(False)
    figure.suptitle("Ridgecrest, California, 2019: an ETAS forecast a week after the M7.1")
    return figure


def _free_names(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    stems = (f"bayestpp-demo{f'-{n}' if n > 1 else ''}" for n in count(1))
    sets = ([folder / f"{stem}{suffix}" for suffix in suffixes] for stem in stems)
    return next(paths for paths in sets if not any(map(lexists, paths)))
