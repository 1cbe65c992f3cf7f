"""Under a Gamma(a, b) rate, the wait is Lomax and counts are negative binomial."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayestpp as tpp
from bayestpp.process import draws

RATE, WAIT = stats.gamma(5, scale=1 / 4), stats.lomax(5, scale=4)
LOW, HIGH = RATE.ppf([0.05, 0.95])
HISTORY = tpp.EventDataset([tpp.MVEventData([1.0], T_obs=7.0)], type_names=["a", "b"])


@pytest.fixture(scope="module")
def forecast():
    rates = RATE.ppf((np.arange(20_000) + 0.5) / 20_000)
    return tpp.Forecast(tpp.Poisson().at(mu=rates[:, None] * [0.25, 0.75]), HISTORY)


def check(answer, estimate, lower, upper):
    assert_allclose(answer.to_dataarray()[:, 0], [estimate, lower, upper], rtol=1e-3)


def test_closed_forms(forecast):
    w, u = np.array([0.1, 2.0]), np.array([0.1, 0.9])
    check(forecast.survival(w), WAIT.sf(w), np.exp(-HIGH * w), np.exp(-LOW * w))
    check(forecast.cdf(w), WAIT.cdf(w), 1 - np.exp(-LOW * w), 1 - np.exp(-HIGH * w))
    check(forecast.quantile(u), WAIT.ppf(u), -np.log1p(-u) / HIGH, -np.log1p(-u) / LOW)
    check(forecast.mean(), WAIT.mean(), 1 / HIGH, 1 / LOW)
    check(forecast.mark_probs(), *[[0.25, 0.75]] * 3)
    assert_allclose(forecast.density(w)["estimate"][0], WAIT.pdf(w), rtol=1e-3)
    by_type = forecast.cdf(w, by_type=True)["estimate"]
    assert by_type.dims == ("sequence", "wait", "type")
    assert_allclose(by_type.sel(type="b")[0], 0.75 * WAIT.cdf(w), rtol=1e-3)


def test_counts_are_predictive(forecast):
    counts, law = forecast.counts([20.0, 0.0]).sel(type="b"), stats.nbinom(5, 4 / (4 + 15))
    assert_allclose(counts["estimate"][0], [law.mean(), 0], rtol=0.01)
    ends = [counts[name][0, 0] for name in ("lower", "median", "upper")]
    assert_allclose(ends, law.ppf([0.05, 0.5, 0.95]), atol=1)
    assert not counts["capped_fraction"].any()


def test_hawkes_counts_match_the_mean_equation_and_report_the_cap():
    history = tpp.MVEventData([0.0])
    forecast = tpp.Forecast(tpp.Hawkes().at(mu=1, alpha=[[[0.5]]] * 20_000, beta=2), history)
    # The mean intensity starts at 2, its stationary value, so it stays there.
    assert_allclose(forecast.counts(3.0)["estimate"], 6, rtol=0.02)
    wild = tpp.Forecast(tpp.Hawkes().at(mu=1, alpha=2, beta=2), history)
    with pytest.warns(tpp.SimulationWarning):
        assert wild.counts([0.01, 50], max_events=99)[
            "capped_fraction"
        ].values.ravel().tolist() == [0, 1]


def test_blocks_change_nothing(monkeypatch):
    rng = np.random.default_rng(0)
    process = tpp.Hawkes().at(mu=rng.random((7, 2)), alpha=np.eye(2) / 2, beta=rng.random(7))
    data = tpp.Hawkes().at(mu=[1, 1], alpha=np.eye(2) / 2, beta=[1, 2, 3]).sample(until=9, seed=0)

    def answers():
        forecast = tpp.Forecast(process, data)
        return forecast.quantile([0.2, 0.7]).to_dataarray(), process.cumulative_intensity(
            [[1, 8]], data
        )

    expected = answers()
    monkeypatch.setattr(draws, "BLOCK", 8)
    for result, whole in zip(answers(), expected, strict=True):
        assert_allclose(result, whole, rtol=1e-10)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda f: f.cdf(-1), "0 or more"),
        (lambda f: f.cdf("1D"), "no unit"),
        (lambda f: f.quantile(50), "between 0 and 1"),
        (lambda f: f.process.survival_time(np.full(100_000, 9.0), HISTORY), "limit"),
    ],
)
def test_bad_queries(forecast, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(forecast)
