"""The HTML report, and the files that we write."""

import csv
import re
from base64 import b64decode
from html.parser import HTMLParser
from io import BytesIO, StringIO
from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

import bayestpp as tpp
from bayestpp.models.registry import MODELS
from bayestpp.report import content, files

pytestmark = pytest.mark.filterwarnings("ignore::bayestpp.errors.ConvergenceWarning")
NAMES = ["<script>alert(1)</script>", '"><img src=x>{{ 7 * 7 }}\x07', "$地震$"]
TRUTH = tpp.Poisson(type_names=NAMES).at(mu=[1.0, 0.5, 0.5])


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += f" {data}"


def test_page_is_whole_and_right_and_names_stay_text(tmp_path):
    data = TRUTH.sample(until=40.0, seed=0)
    posterior = tpp.fit(tpp.Poisson(), data, method="map")
    path = tpp.write_report(posterior, tmp_path / "a.html", within=0.5, title="<b>mine</b>")
    page = Page(path)
    assert not page.tags & {"script", "link", "iframe", "b"}
    assert all(name in page.text for name in [*NAMES, "<b>mine</b>", "per time unit"])
    assert f"{1 - np.exp(-0.5 * float(posterior.samples['mu'].sum())):.1%}" in page.text
    assert re.findall(r"(\w+): passed", page.text) == ["Convergence", "Residuals", "Simulations"]
    assert all(source.startswith("data:image/svg+xml;base64,") for source in page.sources)
    pictures = [ElementTree.fromstring(b64decode(x.partition(",")[2])) for x in page.sources]
    assert {NAMES[0], NAMES[2]} <= set(pictures[0].itertext())

    before = path.read_bytes()
    with pytest.raises(FileExistsError):
        tpp.write_report(posterior, path)
    assert path.read_bytes() == before


def test_a_wrong_model_is_called_out():
    bursts = tpp.Hawkes().at(mu=[0.3], alpha=[[0.7]], beta=20.0).sample(until=200.0, seed=0)
    posterior = tpp.fit(tpp.Poisson(), bursts, method="map")
    verdicts = content.Content(posterior, None, None, 0.9, 0).verdicts
    assert [good for _, good, _ in verdicts] == [True, False, False]


@pytest.mark.parametrize("lengths", [[30_000], [3] * 10_000, [1, 30_000], [0] * 5_000 + [5, 0]])
def test_checks_get_a_bounded_part(lengths):
    times = np.concatenate([np.arange(1.0, n + 1) for n in lengths])
    data = tpp.EventDataset.from_arrays(times, None, np.cumsum([0, *lengths]), T_obs=3e4, T_start=0)
    part = content._part(tpp.Poisson().windows(data), 1_000)
    assert min(500, sum(lengths)) <= len(part.times) <= 1_100
    assert len(part) <= 1_001


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_every_model_has_a_report(name, tmp_path):
    data = TRUTH.sample(until=40.0, seed=0)
    data = data.replace(clock=tpp.datasets.ridgecrest().clock, origins=None)
    if name == "etas":
        data = tpp.datasets.ridgecrest().window(start=1.0)
    if name == "gated_hmm":
        data = tpp.StepData([[3, 2, 1, 0], [3, -1, 3, 3], [2, 2, 3, 2]], [0, 1, 1])
    posterior = tpp.fit(tpp.create_model(name), data, method="map", steps=15, seed=0)
    page = Page(tpp.write_report(posterior, tmp_path / "a.html"))
    assert len(page.sources) >= 4
    assert all(site in page.text for site in posterior.samples)


def test_csv_holds_no_formula_and_reads_back():
    names = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "'=x", "'plain", "a;=b", "NA", 'q"r']
    table = pd.DataFrame({"=type": names, "time": -np.arange(9.0)})
    files.write_csv(table, text := StringIO())
    header, *rows = csv.reader(StringIO(text.getvalue()))
    assert not any(cell[0] in "=+-@" for cell in [*header, *(row[0] for row in rows)])
    assert [float(row[1]) for row in rows] == list(table["time"])
    data = tpp.read_events(BytesIO(text.getvalue().encode()), time="time", mark=header[0])
    assert [data.type_names[k] for k in data.types] == names[::-1]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def fail(path):
        path.write_text("half")
        raise KeyboardInterrupt

    (path := tmp_path / "a.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        files.write(path, fail, overwrite=True)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a.csv", "old")]


def test_an_archive_holds_the_name_asked_for(tmp_path):
    table = pd.DataFrame({"a": [1]})
    path = files.write(tmp_path / "a.csv.zip", lambda file: files.write_csv(table, file), False)
    with ZipFile(path) as archive:
        assert archive.namelist() == ["a.csv"]


def cohort():
    roles = tpp.TokenRoles(has_origin=True, absorbing_types=(1,))
    data = (
        tpp.Poisson(token_roles=roles).at(mu=np.tile([0.5, 0.1], (30, 1))).sample(until=9.0, seed=0)
    )
    return data.replace(covariates=pd.DataFrame({"arm": ["a", "b"] * 15}))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "data"),
    [
        (tpp.Hawkes(), tpp.MVEventData([1.0, 2.0])),
        (tpp.Poisson(), tpp.MVEventData([], T_start=0, T_obs=10)),
        (tpp.Renewal(frailty=True), cohort()),
    ],
    ids=["two events", "no event", "cohort"],
)
def test_unusual_data_have_a_report(model, data, tmp_path):
    posterior = tpp.fit(model, data, method="map", seed=0)
    page = Page(tpp.write_report(posterior, tmp_path / "a.html"))
    assert "Chance of at least one event" in page.text
    assert not re.search(r"\bnan\b", page.text)
