"""Small real data sets that come with the package."""

from pathlib import Path

from bayestpp.data.events import EventDataset
from bayestpp.data.read.events import read_events
from bayestpp.errors import DataError

_FOLDER = Path(__file__).parent / "data" / "bundled"


def path(name: str) -> Path:
    """The CSV file of a data set: "ridgecrest" or "coal"."""
    files = {file.stem: file for file in sorted(_FOLDER.glob("*.csv"))}
    if name not in files:
        raise DataError(f"There is no data set {name!r}; the choices are {list(files)}.")
    return files[name]


def ridgecrest() -> EventDataset:
    """The M7.1 Ridgecrest earthquake of 6 July 2019 and a week of aftershocks of M 2.5 or more.

    Times are days since the mainshock, at 03:19:53.040 UTC, and magnitudes are given to 0.01.
    The list of 829 aftershocks begins 163 seconds later and says nothing of that gap, so `T_start`
    is its first event: that event and the mainshock are history, and 828 events are scored. The
    window ends at the last one, on day 6.98. Many small aftershocks of the first hours were not
    detected; `window(start=...)` scores from a later time.

    The source is the U.S. Geological Survey's ComCat catalogue (public domain), in the extract
    that comes with pyCSEP 0.8.0, to which the mainshock was added.
    """
    return read_events(
        path("ridgecrest"),
        time="time",
        magnitude="magnitude",
        start="2019-07-06T03:19:53.040Z",
        score_from="2019-07-06T03:22:35.630Z",
    )


def coal() -> EventDataset:
    """The 191 explosions that killed ten or more people in British coal mines, 1851 to 1962.

    Times are decimal years. The record starts and ends on an explosion, so the first is history
    only. Two fell on the same day.

    The source is R. G. Jarrett (1979), "A note on the intervals between coal-mining disasters",
    Biometrika 66, 191-193, as given in R's boot package (unlimited distribution).
    """
    return read_events(path("coal"), time="time", unit="years")
