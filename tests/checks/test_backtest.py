"""Backtests never see their future, and their intervals hold."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayestpp as tpp
from tests.checks.support import QUICK, cohort, hawkes, hmm, quietly

FORECAST = ["estimate", "median", "lower", "upper"]


def test_later_data_and_other_origins_change_nothing():
    data = hawkes().sample(until=200.0, seed=0)
    changed = tpp.Poisson().at(mu=[5.0, 1.0]).sample(data.window(end=100.0), until=300.0, seed=1)
    first = quietly(tpp.backtest, tpp.Hawkes(), data, origins=[100], wait=10, **QUICK)
    second = quietly(tpp.backtest, tpp.Hawkes(), changed, origins=[50, 100], wait=10, **QUICK)
    for a, b in [(first.forecasts, second.forecasts), (first.baseline, second.baseline)]:
        assert a.loc[100.0, FORECAST].equals(b.loc[100.0, FORECAST])
        assert a.loc[100.0, "observed"] < b.loc[100.0, "observed"]


def test_later_labels_change_nothing():
    values = {"rates": [[0.3], [3.0]], "switching": [[0, 0.1], [0.1, 0]], "initial": [0.5, 0.5]}
    model = tpp.MarkovModulated(state_labels=(0, 1))
    data = cohort(model.at(**values), 10, 20.0, seed=0)
    a, b = (
        quietly(tpp.backtest, model, x, origins=[10], wait=1, method="map").forecasts
        for x in (data, data.replace(labels=1 - data.labels))
    )
    assert a.equals(b)


def test_the_baseline_is_negative_binomial():
    data = tpp.Poisson().at(mu=[2.0]).sample(until=30.0, seed=0)
    row = tpp.backtest(tpp.Poisson(), data, origins=[20], wait=10, method="map").baseline.iloc[0]
    seen, k = int((data.times > 20).sum()), np.arange(200)
    law = stats.nbinom(len(data.times) - seen + 0.5, 20 / 30)
    assert row["observed"] == seen
    assert_allclose(row[FORECAST], [law.mean(), *law.ppf([0.5, 0.05, 0.95])], atol=1)
    assert_allclose(row["crps"], ((law.cdf(k) - (k >= seen)) ** 2).sum(), rtol=0.1)
    density = law.logpmf(seen) + np.log(np.arange(1, seen + 1) / 10).sum()
    assert_allclose(row["log_score"], density, atol=0.1)


def test_dates_and_staggered_sequences():
    day, rng = pd.Timestamp("2024-01-01", tz="Europe/Oslo"), np.random.default_rng(0)
    starts = np.repeat([0, 10, 50], 40)
    table = pd.DataFrame({"who": starts, "start": day + pd.to_timedelta(starts, "D")})
    table["when"] = table["start"] + pd.to_timedelta(rng.uniform(0, 60 - starts), "D")
    columns = {"time": "when", "sequence": "who", "start": "start"}
    data = tpp.read_events(table, **columns, end=day + pd.Timedelta(days=60))
    keywords = {"wait": "7D", "method": "map"}
    row = tpp.backtest(tpp.Poisson(), data, origins=["2024-02-01"], **keywords).forecasts.iloc[0]
    days = (table["when"] - row.name) / pd.Timedelta(days=1)
    assert (row.name, row["sequences"]) == (day + pd.Timedelta(days=31), 2)
    assert row["observed"] == days.between(0, 7).sum()
    assert_allclose(row["estimate"], 14 * (days < 0).sum() / 52, rtol=0.05)
    spaced = tpp.backtest(tpp.Poisson(), data, origins=2, **keywords).forecasts
    assert list(spaced.index) == [day + pd.Timedelta(days=n) for n in (30, 53)]


def test_steps_and_magnitudes():
    data = cohort(hmm(), 40, 9, seed=0)
    result = quietly(tpp.backtest, tpp.GatedHMM(gate=None), data, origins=[5], wait=3, method="map")
    assert_allclose([result.forecasts["estimate"], result.baseline["estimate"]], 72, rtol=0.15)
    assert result.summary().loc["difference", "log_score"] > 0
    etas = tpp.ETAS(completeness_magnitude=3, magnitude_bin=0.1)
    quakes = etas.at(mu=0.5, K=0.03, alpha=1.0, c=0.01, p=1.2).sample(until=200.0, seed=0)
    result = quietly(tpp.backtest, tpp.ETAS(), quakes, origins=[150], wait=50, method="map")
    assert result.summary().loc["difference", "log_score"] > 0


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"origins": [0.0]}, "no data before"),
        ({"origins": [19.0]}, "No sequence is observed"),
        ({"origins": ["2024-01-01"]}, "no dates"),
        ({"origins": []}, "one or more"),
        ({"origins": 0}, "whole number"),
        ({"wait": -1}, "positive"),
        ({"validation": []}, "future"),
    ],
)
def test_bad_input(keywords, message):
    with pytest.raises(ValueError, match=message):
        tpp.backtest(tpp.Poisson(), hawkes().sample(until=20.0, seed=0), **{"wait": 5} | keywords)


@pytest.mark.slow
def test_intervals_cover_nine_times_in_ten():
    process = tpp.Hawkes().at(mu=[0.5], alpha=[[0.5]], beta=2.0)
    origins, data = np.arange(300, 2300, 4.0), process.sample(until=2300.0, seed=0)
    result = quietly(tpp.backtest, tpp.Hawkes(), data, origins=origins, wait=4, method="map")
    summary = result.summary()
    print(result)
    assert 0.87 <= summary.loc["model", "coverage"] <= 0.93
    assert summary.loc["Poisson", "coverage"] < 0.8
    assert summary.loc["difference", "log_score"] > 2 * summary.loc["se", "log_score"]


def daily(times, kinds="a"):
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(times, "D")
    table = pd.DataFrame({"when": when, "kind": kinds})
    return tpp.read_events(table, time="when", mark="kind", start="2024-01-01", end="2024-03-01")


@pytest.mark.parametrize("named", [True, False])
def test_a_type_that_comes_later_changes_nothing(named):
    times = np.sort(np.random.default_rng(0).uniform(0, 60, 120))
    usual = np.arange(120) % 2
    results = []
    for types in (usual, np.where(times > 45, 2, usual)):
        plain = tpp.MVEventData(times, types, T_start=0, T_obs=60)
        data = daily(times, np.array(["b", "c", "a"])[types]) if named else plain
        results.append(tpp.backtest(tpp.Hawkes(), data, origins=[40], wait=10, method="map"))
    columns = [*FORECAST, "observed"]
    assert results[0].forecasts[columns].equals(results[1].forecasts[columns])
    assert np.isfinite(results[1].forecasts["log_score"]).all()


@pytest.mark.parametrize("dated", [True, False])
def test_rounded_times_are_cut_between_steps(dated):
    """Twenty events a day, of which an origin early in a day has seen all or none."""
    times = np.repeat(np.arange(1.0, 60), 20)
    data = daily(times) if dated else tpp.MVEventData(times, T_start=0, T_obs=60)
    result = tpp.backtest(tpp.Poisson(), data, origins=[4, 4.1, 4.9], wait=2.05, method="map")
    rate = 80 / 5 if dated else 80 / 4.5  # day 0 is empty
    assert list(result.forecasts["observed"]) == [40] * 3
    assert_allclose(result.forecasts["estimate"], 2 * rate, rtol=0.03)
    assert_allclose(result.forecasts["log_score"], 40 * np.log(rate) - 2 * rate, atol=0.2)
    with pytest.raises(ValueError, match="rounded to 1"):
        tpp.backtest(tpp.Poisson(), data, origins=[4.1], wait=0.5, method="map")


def test_a_window_may_start_off_the_grid():
    busy = tpp.MVEventData(np.repeat(np.arange(1.0, 10), 5), T_start=0, T_obs=10)
    late = tpp.MVEventData([7.0], T_start=0.3, T_obs=10)
    result = tpp.backtest(tpp.Poisson(), [busy, late], origins=[5.1], wait=2, method="map")
    assert result.forecasts["observed"].item() == 11


def test_a_bound_model_forgets_what_it_read():
    data, model = hawkes().sample(until=100.0, seed=0), tpp.Poisson(baseline=tpp.Steps(4))
    a, b = (
        quietly(tpp.backtest, x, data, origins=[50], wait=10, method="map").forecasts
        for x in (model, model.bind(data))
    )
    assert a.equals(b)


def test_a_default_is_still_a_default_in_another_process():
    model = tpp.GatedHMM()
    sent = copy.deepcopy(model.bind(cohort(hmm(), 10, 6, seed=0)))
    assert copy.deepcopy(sent.as_given()).gate is model.gate
