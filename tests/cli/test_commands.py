"""Each command, as a user runs it."""

import json
import shlex
import subprocess
import sys
from dataclasses import fields
from inspect import signature
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayestpp as tpp
from bayestpp.cli import demo, inputs, main, options
from bayestpp.cli.spelling import as_options

ORDERS = "orders.csv --time placed --mark kind --start 2024-01-01 --end 2024-03-01"
FAST = "-m poisson --method map"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """60 days of orders with a saved fit, and weekly scores."""
    folder, rng = tmp_path_factory.mktemp("work"), np.random.default_rng(0)
    placed = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(60 * 86400, size=90), "s")
    orders = pd.DataFrame({"placed": placed, "kind": ["=buy", "view", "view"] * 30})
    orders.to_csv(folder / "orders.csv", index=False)
    (folder / "later.csv").write_text("placed,kind\n2024-04-02,view\n2024-04-05,view\n")
    (folder / "unclear.csv").write_text("time\n01/02/2024\n03/04/2024\n")
    paths = [[3, 2, 0, 0], [3, 3, 2, 3]] * 10
    rows = [(k, week, x, k % 2) for k, path in enumerate(paths) for week, x in enumerate(path)]
    pd.DataFrame(rows, columns=["id", "week", "phq", "ill"]).to_csv(folder / "scores.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(shlex.split(f"fit {ORDERS} {FAST} -o fit.nc")) == 0
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    def run(line, status=0):
        capsys.readouterr()
        assert main(shlex.split(line)) == status, capsys.readouterr().err
        out, err = capsys.readouterr()
        assert "\r" not in err  # no progress bar
        if status:
            assert not out and err.count("\n") == 1
            return err
        return json.loads(out, parse_constant=pytest.fail) if "--json" in line else out

    monkeypatch.chdir(folder)
    return run


@pytest.fixture
def mu(folder):
    return tpp.load(folder / "fit.nc").samples["mu"][0].numpy()


def test_help_does_not_import_torch():
    script = (
        "import sys; from bayestpp.cli import main;"
        "assert main(['--help']) == main(['fit', '--help']) == 0;"
        "assert not {'torch', 'pandas', 'numpy', 'matplotlib'} & set(sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(tpp.__file__).parents[1], capture_output=True
    )
    assert done.returncode == 0, done.stderr
    assert b"backtest" in done.stdout


def test_every_keyword_of_the_readers_has_an_option():
    keywords = {*signature(tpp.read_events).parameters, *signature(tpp.read_scores).parameters}
    assert keywords - {f.name for f in fields(options.Reading)} == {
        "source",
        "token_roles",
        "written",
    }


def test_fit_gives_rates_with_units(run):
    rows = run(f"fit {ORDERS} {FAST} --json")["parameters"]
    assert [(x["parameter"], x["unit"]) for x in rows] == [
        ("mu[=buy]", "per day"),
        ("mu[view]", "per day"),
    ]
    assert [x["mean"] for x in rows] == pytest.approx([0.5, 1.0], rel=0.05)
    assert "2024-01-01 00:00:00 to 2024-03-01 00:00:00" in run(f"fit {ORDERS} {FAST}")


def test_forecast_takes_durations_and_remembers_columns(run, mu):
    rows = run("forecast fit.nc later.csv --within 12h --within 2 --json")["forecasts"]
    assert [x["estimate"] for x in rows] == pytest.approx(
        1 - np.exp(-mu.sum() * np.array([0.5, 2]))
    )
    assert rows[0]["origin"] == "2024-04-05 00:00:00"
    rows = run("forecast fit.nc --quantile 0.5 --quantile 1 --json")["forecasts"]
    assert [x["estimate"] for x in rows] == [pytest.approx(np.log(2) / mu.sum()), "Infinity"]


def test_forecast_writes_csv_with_names_as_text(run, mu):
    assert "=buy" in run("forecast fit.nc --within 7d --counts --by-type -o next.csv")
    counts = pd.read_csv("next.csv").query("quantity == 'count'")
    assert list(counts["type"]) == ["'=buy", "view"]
    assert list(counts["estimate"]) == pytest.approx(7 * mu, rel=0.05)


def test_evaluate_scores_the_window_that_it_is_given(run, mu):
    assert "--score-from" in run("evaluate fit.nc later.csv", 1)
    result = run("evaluate fit.nc later.csv --score-from 2024-04-01 --json")
    assert result["ll_per_event"] == pytest.approx(np.log(mu[1]) - 4 * mu.sum() / 2)
    assert "no misfit" in run("evaluate fit.nc --ignored-types view")


def test_the_end_of_the_training_table_is_not_scored_from_its_start(run, mu):
    pd.read_csv("orders.csv").query("placed > '2024-02-15'").to_csv("tail.csv")
    assert "--score-from" in run("evaluate fit.nc tail.csv", 1)
    result = run("evaluate fit.nc tail.csv --score-from 2024-02-15 --end 2024-03-01 --json")
    counts = pd.read_csv("tail.csv")["kind"].value_counts()[["=buy", "view"]].to_numpy()
    expected = (counts @ np.log(mu) - 15 * mu.sum()) / counts.sum()
    assert result["ll_per_event"] == pytest.approx(expected)
    assert run("evaluate fit.nc orders.csv --json")["residuals"]["passed"] is True


def test_compare_ranks_and_refuses_other_windows(run):
    run(f"""fit {ORDERS} {FAST} --set "priors={{'mu': Gamma(900, 90)}}" -o wrong.nc""")
    line = "compare wrong.nc fit.nc --test later.csv --score-from 2024-04-01"
    assert [x["model"] for x in run(f"{line} --json")["ranking"]] == ["fit", "wrong"]
    run(f"fit {ORDERS} {FAST} --score-from 2024-02-01 -o short.nc")
    assert "not comparable" in run("compare fit.nc short.nc", 1)


def test_backtest_counts_what_followed_each_origin(run):
    (row,) = run(f"backtest {ORDERS} {FAST} --within 1w --origin 2024-02-10 --json")["origins"]
    assert (
        row["observed"]
        == pd.read_csv("orders.csv")["placed"].between("2024-02-10", "2024-02-17").sum()
    )


def test_simulations_follow_the_fit_and_read_back(run, mu):
    run("simulate fit.nc later.csv --within 100d --paths 20 --seed 0 -o sim.csv")
    columns = {
        "time": "time",
        "mark": "type",
        "sequence": "sequence",
        "start": "start",
        "end": "end",
    }
    data = tpp.read_events("sim.csv", **columns)
    assert data.type_names == ("=buy", "view")
    assert np.allclose(data.T_obs, 100)
    assert np.bincount(data.types) / 2_000 == pytest.approx(mu, rel=0.1)
    line = "simulate hawkes --at mu=[1] --at alpha=[[0.5]] --at beta=2 --events 7 --seed 1"
    assert run(line) == run(line)
    assert len(run(line).splitlines()) == 8


def test_score_tables_from_fit_to_outcome(run):
    columns = "--scores phq --step week --sequence id --label ill"
    run(f"fit scores.csv {columns} --set 'gate=Gate(0.4)' --method map --seed 0 -o hmm.nc")
    Path("new.csv").write_text("id;week;phq\n007;0;3\n007;1;2\n007;2;0\n")
    rows = run("forecast hmm.nc new.csv --json")["forecasts"]
    assert [(x["sequence"], x["step"], x["label"]) for x in rows] == [("007", 3, 0), ("007", 3, 1)]
    assert rows[0]["estimate"] > 0.8
    rows = run("simulate hmm.nc new.csv --within 2 --paths 5 --seed 0 --json")["rows"]
    assert {x["step"] for x in rows} == {3, 4}


def test_a_response_coded_as_1_and_weeks_from_1_change_nothing(run):
    table = pd.read_csv("scores.csv")
    table.assign(ill=1 - table["ill"], week=table["week"] + 1).to_csv("coded.csv")
    Path("from0.csv").write_text("id,week,phq\n1,0,3\n1,1,2\n")
    Path("from1.csv").write_text("id,week,phq\n1,1,3\n1,2,2\n")
    columns = "--scores phq --step week --sequence id --label ill --method map --seed 0"
    run(f"fit scores.csv {columns} -o from0.nc")
    run(f"fit coded.csv {columns} --first-step 1 -o from1.nc")
    assert [tpp.load(f"from{k}.nc").model.gate.label for k in (0, 1)] == [0, 1]
    plain = run("forecast from0.nc from0.csv --at-step 2 --json")["forecasts"][0]
    coded = run("forecast from1.nc from1.csv --at-step 3 --json")["forecasts"][1]
    assert (coded["origin"], coded["step"], coded["label"]) == (2, 3, 1)
    assert coded["estimate"] == pytest.approx(plain["estimate"], abs=0.01)
    rows = run("simulate from1.nc from1.csv --within 2 --paths 5 --seed 0 --json")["rows"]
    assert {x["step"] for x in rows} == {3, 4}
    run(f"fit coded.csv {columns} --first-step 1 --set gate=None -o ungated.nc")
    assert tpp.load("ungated.nc").model.gate is None


def test_report_is_named_after_the_fit(run, mu):
    run("report fit.nc --within 1d")
    assert f"{1 - np.exp(-mu.sum()):.1%}" in Path("fit.html").read_text(encoding="utf-8")


def test_models_lists_and_describes(run):
    assert {"hawkes", "etas"} <= {x["name"] for x in run("models --json")["models"]}
    assert "completeness_magnitude" in run("models etas")


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("fit nothing.csv", 1, "nothing.csv: No such file"),
        ("fit orders.csv --time plased", 1, "Did you mean 'placed'?"),
        ("fit unclear.csv", 1, "set --dayfirst or --monthfirst."),
        ("fit orders.csv --time placed --sequence kind", 1, "ended with --end:"),
        ("fit orders.csv --step week", 1, "--step is for score tables"),
        (f"fit {ORDERS} -m hawks", 1, "Did you mean 'hawkes'?"),
        (f"fit {ORDERS} --set states=3", 1, "'states'"),
        (f"fit {ORDERS} --set 'baseline=print(1)'", 1, "print is not a part"),
        ("fit nothing.csv -o fit.nc", 1, "--force"),
        ("fit nothing.csv -o missing/fit.nc", 1, "no such folder"),
        (f"fit {ORDERS} -o orders.csv --force", 1, "named twice"),
        ("forecast orders.csv", 1, "not a saved bayestpp fit"),
        ("forecast fit.nc --within soon", 1, "as a duration"),
        ("forecast fit.nc --counts", 1, "give --within."),
        ("forecast fit.nc --end 2025-01-01", 1, "--end describes a table"),
        ("forecast fit.nc --within 1d --min-magnitude 5", 1, "--min-magnitude needs"),
        ("forecast fit.nc --prob 90", 2, "0.9"),
        ("forecast fit.nc --witin 1d", 2, "--within"),
        ("simulate fit.nc", 1, "--events"),
        ("simulate fit.nc --within -1", 1, "--within must be 0 or more"),
        ("simulate poisson --at mu=1 --within 3 --start 5", 1, "--start describes a table"),
        ("forecast fit.nc --within 1 --quantile 0.5 --min-magnitude 6", 1, "of any size"),
        ("forecast fit.nc -o next.xlsx", 1, "is a .csv file"),
        ("forecast fit.nc -o -", 1, "is a .csv file"),
        (f"fit {ORDERS} -o rates.csv", 1, "is a .nc file"),
        ("report fit.nc -o fit.pdf", 1, "is a .html file"),
    ],
)
def test_errors_are_one_line(run, line, status, words):
    assert words in run(line, status)


def test_a_fit_from_python_does_not_guess_columns(run):
    tpp.fit(tpp.Poisson(), tpp.load("fit.nc").data, method="map").save("python.nc")
    assert "--mark is needed" in run("forecast python.nc later.csv --time placed", 1)


def test_force_replaces_and_ctrl_c_does_not(run, monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    Path("mine.nc").write_text("mine")
    with monkeypatch.context() as patch:
        patch.setitem(vars(tpp), "fit", interrupted)
        assert run(f"fit {ORDERS} -o mine.nc --force", 130) == "Interrupted.\n"
    assert Path("mine.nc").read_text() == "mine"
    run(f"fit {ORDERS} {FAST} -o mine.nc --force")
    assert tpp.load("mine.nc").method == "map"


def test_warnings_are_plain_lines(run, capsys):
    line = "simulate poisson --at mu=[50] --within 9 --max-events 5 --seed 0"
    assert main(line.split()) == 0
    err = capsys.readouterr().err
    assert err.startswith("warning: 1 of 1 paths") and "--max-events" in err and ".py" not in err


def test_keywords_become_options_but_users_words_stay():
    message = "a.csv, column 'time_format=': set time_format='unix', or start=; see at_step.csv."
    expected = (
        "a.csv, column 'time_format=': set --time-format 'unix', or --start; see at_step.csv."
    )
    assert as_options(message) == expected


@pytest.mark.parametrize(
    "end", ["latest", "last_event", "left", "day2", "last_2025", "2024-03-01", "9", "Jan 5 2024"]
)
def test_only_an_end_that_is_no_time_is_remembered(end):
    assert ("end" in inputs.remembered(options.Reading(end=end))) == (end[0] in "ld")


def test_demo_takes_names_that_are_free(tmp_path):
    (tmp_path / "bayestpp-demo.png").touch()
    names = [path.name for path in demo._free_names(tmp_path, (".png", ".html"))]
    assert names == ["bayestpp-demo-2.png", "bayestpp-demo-2.html"]


@pytest.mark.slow
def test_demo_ends_with_the_report(run):
    out = run("demo")
    assert "Converged" in out and "M >= 5 within a week" in out
    assert out.splitlines()[-1] == "Report: bayestpp-demo.html"
    assert Path("bayestpp-demo.png").read_bytes().startswith(b"\x89PNG")


def test_a_validation_table_has_its_own_window(run, folder, monkeypatch):
    seen, fit = [], tpp.fit

    def spy(model, data, validation, **options):
        seen.append((validation.origins[0] - data.origins[0], validation.T_obs[0]))
        return fit(model, data, **options)

    monkeypatch.setitem(vars(tpp), "fit", spy)
    orders = pd.read_csv(folder / "orders.csv")
    orders[orders["placed"] < "2024-01-20"].to_csv(folder / "early.csv")
    open_ended = ORDERS.removesuffix(" --end 2024-03-01")
    for table, other in [(ORDERS, "later"), (open_ended, "later"), (ORDERS, "early")]:
        assert "--validation-start" in run(f"fit {table} {FAST} --validation {other}.csv", 1)
    window = "--validation-start 2024-04-01 --validation-end 2024-04-11"
    run(f"fit {ORDERS} {FAST} --validation later.csv {window}")
    run(f"fit {ORDERS} {FAST} --validation orders.csv")
    assert seen == [(91 * 86400, 10), (0, 60)]
