"""Comparisons are out of sample, and only of like with like."""

import numpy as np
import pyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy.special import gammaln

import bayestpp as tpp
from bayestpp.checks import holdout
from bayestpp.data.clock import Clock
from tests.checks.support import ORIGIN, cohort, hawkes, hmm, quick_fit, quietly, rounded

GAMMA = tpp.Poisson(priors={"mu": dist.Gamma(2.0, 1.0)})


def evidence(count, exposure):
    return gammaln(2 + count) - (2 + count) * np.log(1 + exposure)


def test_held_out_scores_are_those_of_evaluate():
    test = cohort(hawkes(), 40, 10.0, seed=0)
    fits = {"poisson": tpp.Poisson().at(mu=[0.5, 0.4]), "hawkes": hawkes()}
    table, each = tpp.compare(fits, test), [x.likelihood(test).numpy() for x in fits.values()]
    assert list(table.index) == ["hawkes", "poisson"]
    assert_allclose(table["ll_per_event"].iloc[0], tpp.evaluate_tpp(hawkes(), test)["ll_per_event"])
    assert_allclose(table["elpd_diff"], [0, (each[1] - each[0]).sum()])
    assert_allclose(table["dse"], [0, (each[1] - each[0]).std(ddof=1) * 40**0.5])


def test_leaving_out_a_sequence_is_exact_even_for_an_outlier():
    counts = np.array([*np.random.default_rng(0).poisson(3, 19), 40])
    sequences = [tpp.MVEventData(np.linspace(0.1, 0.9, n), T_obs=1.0) for n in counts]
    data = tpp.EventDataset(sequences, token_roles=ORIGIN)
    fits = {"a": quick_fit(GAMMA, data, draws=1000, chains=4)}
    row = quietly(tpp.compare, fits).iloc[0]
    exact = evidence(counts.sum(), 20) - evidence(counts.sum() - counts, 19)
    seen = evidence(counts.sum() + counts, 21) - evidence(counts.sum(), 20)
    assert row["refits"] == 1
    assert abs(row["elpd"] - exact.sum()) < 1.5 < (seen - exact).sum() / 5
    assert quietly(tpp.compare, fits, test=data).iloc[0].equals(row)


def test_one_sequence_is_scored_by_fits_to_its_past():
    times = np.append(np.arange(1.0, 21), 20 + np.arange(1, 21) / 10)
    posterior = quick_fit(GAMMA, tpp.MVEventData(times, T_start=0.0), method="map")
    row, rate = tpp.compare({"a": posterior}, folds=2).iloc[0], 21 / 21
    assert (row["method"], row["num_scored_events"]) == ("forward in time", 20)
    assert_allclose(row["elpd"], 20 * np.log(rate) - 2 * rate, atol=1e-3)


def test_a_sequence_is_left_out_with_its_label(monkeypatch):
    monkeypatch.setattr(holdout, "_LEAST_SHARE", 0)
    monkeypatch.setattr(holdout, "_LEAST_DRAWS", 0)
    data = cohort(hmm(), 10, 6, seed=0)
    posterior, expected = quick_fit(tpp.GatedHMM(), data), 0.0
    model, process = posterior.model, posterior.process
    for one in data:
        weights = (-model.factors(process.flat, model.windows(one))["events"]).softmax(0)
        expected += float((weights @ process.likelihood(one).exp()).log())
    assert_allclose(tpp.compare({"a": posterior})["elpd"], expected)


@pytest.mark.parametrize(
    ("what", "change"),
    [
        ("windows", lambda x: x.window(start=5.0)),
        ("windows", lambda x: x.replace(T_obs=60.0)),
        ("roles", lambda x: x.replace(token_roles=tpp.TokenRoles())),
        ("roles", lambda x: tpp.EventDataset(x, context_types=[1])),
        ("event times", lambda x: x.replace(times=x.times * 0.99)),
        ("event types", lambda x: x.replace(types=1 - x.types)),
        ("unit", lambda x: x.replace(clock=Clock("hours"))),
    ],
)
def test_unlike_fits_are_refused(what, change):
    data = hawkes().sample(until=50.0, seed=0)
    fits = {k: tpp.fit(tpp.Poisson(), x, method="map") for k, x in enumerate([data, change(data)])}
    with pytest.raises(tpp.DataError, match=what):
        tpp.compare(fits)


FAMILIES = {
    "poisson": (tpp.Poisson(), {"mu": [1.0]}),
    "hawkes": (tpp.Hawkes(), {"mu": [0.4], "alpha": [[0.6]], "beta": 2.0}),
    "renewal": (tpp.Renewal(law="weibull"), {"shape": [0.7], "scale": [0.8]}),
    "modulated": (
        tpp.MarkovModulated(),
        {"rates": [[0.3], [3.0]], "switching": [[0, 0.04], [0.1, 0]], "initial": [0.7, 0.3]},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("sequences", [1, 40])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_generating_family_wins(family, sequences):
    model, values = FAMILIES[family]
    data = cohort(model.at(**values), sequences, 2000 / sequences, seed=0)
    fits = {name: quick_fit(model, data, method="map") for name, (model, _) in FAMILIES.items()}
    table = quietly(tpp.compare, fits)
    print(family, sequences, table[["elpd_diff", "dse", "refits"]].round(1).T.to_dict("list"))
    if family == "poisson":  # the others contain it, and so can only lose by a little
        assert table.loc[family, "elpd_diff"] <= 2 * table.loc[family, "dse"]
    else:
        assert table.index[0] == family


@pytest.mark.slow
def test_rounding_does_not_change_the_winner():
    model, values = FAMILIES["hawkes"]
    data = rounded(model.at(**values).sample(until=2000.0, seed=0), 0.25)
    fits = {name: quick_fit(model, data, method="map") for name, (model, _) in FAMILIES.items()}
    assert quietly(tpp.compare, fits).index[0] == "hawkes"


def test_test_data_that_a_fit_has_seen_are_refused():
    data = hawkes().sample(until=200.0, seed=0)
    fits = {"a": quick_fit(tpp.Poisson(), data.window(end=150), method="map")}
    for test in (data, data.window(start=100)):
        with pytest.raises(ValueError, match="was fitted to"):
            tpp.compare(fits, test)
    assert tpp.compare(fits, data.window(start=150))["method"].item() == "held-out"


@pytest.mark.parametrize("speed", [1e6, 1e12, 1e16, 1e25, 1e38, 1e50, 1e200])
def test_very_fast_switching_never_beats_its_poisson_limit(speed):
    data = tpp.Poisson().at(mu=[2.0]).sample(until=50.0, seed=0)
    limit = len(data.times) * np.log(2.0) - 100
    for factor in np.linspace(1, 2, 8):
        switching = speed * factor * np.array([[0, 1], [3, 0]])
        process = tpp.MarkovModulated(token_roles=ORIGIN).at(
            rates=[[1.0], [5.0]], switching=switching, initial=[0.75, 0.25]
        )
        value = process.likelihood(data).item()
        assert limit - 1e-3 - 1e-12 * speed < value < limit + 1e-3


def test_a_shared_timetable_is_no_overlap():
    visits = tpp.MVEventData([0.0, 1, 3, 7, 14, 28, 56, 90, 180])
    fits = {"a": quick_fit(tpp.Poisson(), [visits] * 3, method="map")}
    assert tpp.compare(fits, visits)["method"].item() == "held-out"


@pytest.mark.parametrize("given", [{}, {"time_scale": 3.0}, {"baseline": tpp.Steps([0, 5, 22])}])
def test_a_refit_reads_knots_and_time_scale_from_its_own_past(given, tmp_path):
    data = tpp.MVEventData(np.append(np.arange(1.0, 21), 20 + np.arange(1, 21) / 10), T_start=0.0)
    model = tpp.Poisson(**{"baseline": tpp.Trend()} | given)
    tpp.fit(model, data, method="map", seed=0).save(tmp_path / "fit.nc")
    past = tpp.fit(model, data.alone.window(end=20.0), method="map", seed=0)
    expected = past.process.likelihood(data.alone.window(start=20.0)).item()
    table = tpp.compare({"a": tpp.load(tmp_path / "fit.nc")}, folds=2, seed=0)
    assert_allclose(table["elpd"], expected, rtol=1e-5)


def test_a_refit_without_a_sequence_still_knows_its_type_and_category():
    rows = [([1.0, 2.0], [0, 0], "a"), ([1.0], [0], "b"), ([0.5, 3.0], [0, 1], "c")]
    data = [tpp.MVEventData(t, k, T_start=0, T_obs=4, covariates={"arm": x}) for t, k, x in rows]
    row = quietly(tpp.compare, {"a": quick_fit(GAMMA, data, method="map")}).iloc[0]
    assert row["refits"] == 3 and np.isfinite(row["elpd"])
