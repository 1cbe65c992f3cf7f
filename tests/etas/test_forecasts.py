"""ETAS simulation, and forecasts by magnitude."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayestpp as tpp
from bayestpp.forecast.registry import forecast_for
from bayestpp.scans import cascade

VALUES = {"mu": 0.3, "K": 0.03, "c": 0.02, "alpha": 1.3, "p": 1.1, "b_value": 0.9}
HISTORY = tpp.MVEventData([0.0, 0.4], magnitudes=[6.0, 4.0], T_obs=0.5)


def process(step=0.1, D=None, **changes):
    model = tpp.ETAS(D, completeness_magnitude=3, magnitude_bin=step, max_magnitude=7)
    return model.at(**VALUES | changes)


@pytest.mark.parametrize("p", [0.8, 1.0, 1.4])
def test_simulated_gaps_are_exponential_in_rescaled_time(p):
    etas = process(p=p, K=0.01)
    path = etas.sample(HISTORY, num_steps=2_000, seed=0)
    levels = etas.cumulative_intensity(path.times[2:], path, T_low=0.5)[0, :, 0]
    assert stats.kstest(np.diff(levels, prepend=0), "expon").pvalue > 1e-3


def test_simulated_magnitudes_are_rounded_gutenberg_richter():
    sizes = process(0.5, K=0).sample(num_steps=50_000, seed=0).magnitudes
    values, counts = np.unique(sizes, return_counts=True)
    assert_allclose(values, np.arange(3, 7.1, 0.5))
    expected = 10 ** (-0.9 * values)
    assert stats.chisquare(counts, expected / expected.sum() * len(sizes)).pvalue > 1e-3


def test_an_explosion_stops_at_the_cap_and_a_dying_sequence_ends():
    with pytest.warns(tpp.SimulationWarning, match="cap of 500"):
        assert process(K=1.0).sample(HISTORY, until=100.0, seed=0, max_events=500).capped.all()
    dying = process(mu=0, K=0.001, p=1.5)
    assert len(dying.sample(HISTORY, num_steps=1_000, seed=0).times) < 100
    lags = np.array([0.5, 0.1]) + 0.02
    expected = 0.001 * np.exp(1.3 * np.array([3, 1])) @ lags**-0.5 / 0.5
    assert dying.survival_time(np.inf, HISTORY).item() == pytest.approx(-expected, rel=1e-9)
    assert process(mu=0, p=1).survival_time(np.inf, HISTORY).item() == -np.inf


@pytest.mark.parametrize(("step", "least"), [(0.1, 5.0), (0.01, 4.995), (0.0, 5.5)])
def test_the_chance_of_a_large_event_matches_simulated_cascades(step, least):
    etas, waits, n = process(step), np.array([7.0, 0.0, 0.5]), 40_000
    chance = forecast_for(etas, HISTORY).cdf(waits, min_magnitude=least)["estimate"].values[0]
    paths = etas.sample(tpp.EventDataset([HISTORY])[np.zeros(n, int)], until=7.5, seed=0)
    large = (paths.magnitudes >= least) & (paths.times > 0.5)
    first = np.full(n, np.inf)
    np.minimum.at(first, paths.sequence_index[large], paths.times[large] - 0.5)
    error = np.sqrt(chance * (1 - chance) / n)
    assert (abs((first[:, None] <= waits).mean(0) - chance) <= 3.5 * error).all()
    direct_only = -etas.survival_time(7.5, HISTORY).item() * 10 ** (-0.9 * (least - 3))
    assert chance[0] > direct_only + 10 * error[0]


@pytest.mark.parametrize("K", [0.03, 0.2])
def test_the_integral_equation_has_converged(K, monkeypatch):
    forecast = forecast_for(process(K=K), HISTORY)
    coarse = forecast.cdf([0.1, 7, 300], min_magnitude=6.5)["estimate"]
    monkeypatch.setattr(cascade, "STEP", cascade.STEP / 8)
    assert_allclose(coarse, forecast.cdf([0.1, 7, 300], min_magnitude=6.5)["estimate"], rtol=2e-3)


def test_without_triggering_large_events_are_poisson():
    rates = np.linspace(5, 15, 21)
    forecast = forecast_for(process(mu=rates, K=0), HISTORY)
    share = (10**-1.8 - 10**-3.69) / (1 - 10**-3.69)
    each = -np.expm1(-4 * rates * share)
    answer = forecast.cdf(4, min_magnitude=5)
    assert_allclose(answer.to_dataarray()[:, 0], [each.mean(), each[1], each[-2]], rtol=1e-9)
    assert_allclose(forecast.survival(4, min_magnitude=5)["estimate"], 1 - each.mean(), rtol=1e-9)
    assert_allclose(forecast.counts(4, min_magnitude=5)["estimate"], 40 * share, atol=0.06)


def test_edges_of_the_magnitude_range():
    forecast = forecast_for(process(D=2, type_probs=[0.25, 0.75]), [HISTORY, HISTORY])
    assert forecast.cdf(0.1, min_magnitude=3).equals(forecast.cdf(0.1))
    assert (forecast.cdf(7, min_magnitude=7.1)["estimate"] == 0).all()
    whole = forecast.cdf(7, min_magnitude=5)["estimate"].values
    split = forecast.cdf(7, by_type=True, min_magnitude=5)["estimate"]
    assert_allclose(split, np.outer(whole, [0.25, 0.75]))
    with pytest.raises(tpp.DataError, match="below the completeness"):
        forecast.cdf(1, min_magnitude=2)
    with pytest.raises(tpp.DataError, match="one finite number"):
        forecast.counts(1, min_magnitude="5")
