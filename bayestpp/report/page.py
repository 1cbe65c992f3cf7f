"""One self-contained web page about a fit."""

import warnings
from base64 import b64encode
from io import BytesIO
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import Any

from bayestpp import __version__
from bayestpp.errors import ModelError, SimulationWarning
from bayestpp.forecast.bands import check_prob
from bayestpp.inference.posterior import Posterior
from bayestpp.report import files, tables
from bayestpp.report.content import Content, Picture

MOST_ROWS = 200
_METADATA = ("Creator", "Date", "Format", "Type")
_SETTINGS = Lock()  # matplotlib's are global, so two threads must not swap them at once


def write_report(
    posterior: Posterior,
    path: str | PathLike[str],
    *,
    within: Any = None,
    min_magnitude: Any = None,
    title: str | None = None,
    prob: float = 0.9,
    seed: Any = 0,
    overwrite: bool = False,
) -> Path:
    """Write one HTML file: the data as read, verdicts, parameters, forecasts and plots.

    The page runs no script and loads nothing. On large data the checks use a part, and say so.

    Parameters
    ----------
    within
        The wait, or list of waits, to forecast; by default three that suit the data.
    min_magnitude
        For ETAS, a magnitude or a list of them, to forecast the events from each one up.
    seed
        For the simulations.
    overwrite
        Whether to replace a file at `path`. Otherwise one there raises `FileExistsError`.
    """
    from jinja2 import Environment, PackageLoader, StrictUndefined

    if not isinstance(posterior, Posterior):
        raise ModelError(f"A report is of what fit returns, not of a {type(posterior).__name__}.")
    check_prob(prob)
    files.writable(path, overwrite)
    pages = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"image": _image, "cells": lambda table: tables.cells(table.head(MOST_ROWS))}
    # The page itself shows the share of simulated paths that were cut short.
    with warnings.catch_warnings(action="ignore", category=SimulationWarning):
        page = pages.get_template("page.html").render(
            content=Content(posterior, within, min_magnitude, prob, seed),
            title=title or f"{type(posterior.model).__name__} fit",
            version=__version__,
        )
    return files.write(path, lambda file: file.write_text(page, "utf-8", "replace"), overwrite)


def _image(picture: Picture) -> str:
    """A plot as a data URI. Its text is left to the browser, which has fonts for every script."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    figure, image = Figure(figsize=(8.5, picture.height)), BytesIO()
    ax = figure.add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    picture.draw(ax=ax)
    with _SETTINGS, rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        ConstrainedLayoutEngine().execute(figure)  # left to savefig, it costs a second drawing
        figure.savefig(image, format="svg", dpi=150, metadata=dict.fromkeys(_METADATA))
    return f"data:image/svg+xml;base64,{b64encode(image.getvalue()).decode()}"
