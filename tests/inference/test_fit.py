"""`fit` gives the right answer by each method, and says so when it has not."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

import bayestpp as tpp
from bayestpp.inference import diagnostics, engine, methods, svi
from bayestpp.inference.options import Options, Result
from tests.inference.support import ORIGIN, assert_matches, conjugate, hawkes_data, tiny_fit

pytestmark = pytest.mark.filterwarnings("error::bayestpp.errors.ConvergenceWarning")


@pytest.mark.parametrize("method", ["nuts", "svi"])
def test_a_gamma_prior_poisson_forecast_equals_its_closed_form(method):
    model, data, exact = conjugate()
    posterior = tpp.fit(model, data, method=method, draws=4000, chains=2, seed=0)
    assert_matches(posterior.samples["mu"], exact, 0.06)
    shape, scale, waits = exact.args[0].sum(), exact.kwds["scale"], np.array([0.1, 1.0, 3.0])
    wait, rate = stats.lomax(shape, scale=1 / scale), stats.gamma(shape, scale=scale)
    forecast = posterior.forecast(data[0], prob=0.8)
    cdf = forecast.cdf(waits).isel(sequence=0)
    assert_allclose(cdf["estimate"], wait.cdf(waits), rtol=0.005)
    assert_allclose(cdf["lower"], -np.expm1(-rate.ppf(0.1) * waits), rtol=0.01)
    assert_allclose(cdf["upper"], -np.expm1(-rate.ppf(0.9) * waits), rtol=0.01)
    assert_allclose(forecast.quantile(0.99)["estimate"], wait.ppf(0.99), rtol=0.005)


def test_map_has_no_jacobian():
    model, data, exact = conjugate()
    mode = (exact.args[0] - 1) * exact.kwds["scale"]
    assert_allclose(tpp.fit(model, data, method="map").samples["mu"], [mode], rtol=1e-5)


def test_niwa_retweets_give_the_published_estimates(reference_data):
    times = np.unique(pd.read_csv(reference_data / "highfreq/retweets_niwa.csv")["time"])
    data = tpp.EventDataset([tpp.MVEventData(times)], token_roles=ORIGIN)
    flat = dict.fromkeys(["mu", "alpha", "beta"], dist.HalfNormal(1e4))
    best = tpp.fit(tpp.Hawkes(priors=flat), data, method="map", resolution=0).process
    published = np.array([0.06328099, 0.07596531, 0.07911346])
    assert_allclose(
        [best.mu.item(), (best.alpha * best.beta).item(), best.beta.item()], published, rtol=1e-3
    )
    assert_allclose(best.likelihood(data), -1114.364127, atol=1e-5)
    p = tpp.fit(tpp.Hawkes(), data, seed=0, resolution=0).process
    draws, errors = (
        torch.stack([p.mu[:, 0], p.alpha[:, 0, 0] * p.beta, p.beta]).numpy(),
        [0.01778, 0.00778, 0.00811],
    )
    assert (abs(draws.mean(1) - published) < 0.5 * np.array(errors)).all()
    assert_allclose(draws.std(1), errors, rtol=0.15)


@pytest.mark.parametrize("method", ["nuts", "svi", "map"])
def test_the_time_unit_does_not_matter(method):
    data, k = hawkes_data(), 86400.0
    scaled = data.replace(times=data.times * k, T_obs=data.T_obs * k, T_start=data.T_start * k)
    one, other = (tpp.fit(tpp.Hawkes(), x, method=method, seed=0).samples for x in (data, scaled))
    for name, factor in {"mu": k, "alpha": 1, "beta": k}.items():
        error = 0.1 * one[name].std() if method != "map" else 1e-4 * one[name].item()
        assert abs(other[name].mean() * factor - one[name].mean()) < error


@pytest.mark.parametrize("size", [3, 100, 500])  # each kind of guide
def test_svi_moves_from_the_mode_to_the_best_gaussian(size):
    """For the logarithm of a Gamma(a, 1), that has variance 1 / a and mean log a - 1 / 2a."""
    prior = dist.Gamma(torch.full((size,), 4.0, dtype=torch.float64), 1.0).to_event()
    target = engine.Target(lambda: pyro.sample("x", prior), seed=0)
    result = svi.fit_guide(target, Options(rng=np.random.default_rng(0), draws=4000), 1.0)
    logs = result.latent["x"][0].log()
    assert_allclose([logs.mean(), logs.std()], [np.log(4) - 1 / 8, 0.5], atol=0.02)
    assert not result.problems


def test_svi_reports_a_posterior_that_no_gaussian_fits():
    def funnel():
        scale = pyro.sample("scale", dist.LogNormal(torch.tensor(0.0).double(), 1.0))
        x = pyro.sample("x", dist.Normal(torch.zeros(2).double(), scale).to_event())
        pyro.factor("bend", dist.Normal(x[0] ** 2, 0.1).log_prob(x[1]))

    result = svi.fit_guide(
        engine.Target(funnel, seed=0), Options(rng=np.random.default_rng(0)), 1.0
    )
    assert "approximation is poor" in result.problems[0] and "nuts" in result.problems[0]


@pytest.mark.parametrize("k", [0.2, 0.9])
def test_pareto_k_recovers_a_known_tail(k):
    weights = stats.genpareto(k).rvs(200_000, random_state=0)
    assert abs(svi.pareto_k(np.log(weights)) - k) < 0.12


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"draws": 40}, "effective draws"),
        ({"draws": 2}, "too short"),
        ({"method": "svi", "steps": 3}, "had not settled after 3 steps"),
        ({"method": "map", "steps": 1}, "stopped short"),
    ],
)
def test_an_unfinished_fit_warns_and_its_summary_says_so(options, words):
    with pytest.warns(tpp.ConvergenceWarning, match=words) as caught:
        posterior = tpp.fit(tpp.Hawkes(), hawkes_data(), seed=0, **options)
    assert caught[0].filename == __file__
    assert words in " ".join(repr(posterior.summary()).split())
    assert not posterior.converged and "NOT CONVERGED" in repr(posterior)


def test_divergences_and_chains_that_disagree_are_found():
    x, diverging = np.random.default_rng(0).normal(size=(4, 500, 2)), np.zeros((4, 500), bool)
    assert diagnostics.problems(diagnostics.mixing({"x": x * [1, 0]}), diverging) == ()
    x[0, :, 1] += 1
    diverging[1, 7] = True
    found = diagnostics.problems(diagnostics.mixing({"x": x}), diverging)
    assert "1 of 2,000 draws diverged" in found[0] and "R-hat" in found[1]


def test_init_is_where_the_search_starts():
    start = {"mu": [3.0], "alpha": [[0.1]], "beta": 50.0}
    options = Options(init=start, rng=np.random.default_rng(0))
    target = methods.target_for(tpp.Hawkes().bind(hawkes_data()), hawkes_data(), options)
    assert_allclose(np.exp(target.starts), [[3.0, 0.1, 50.0]])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "hmc"}, "'nuts', 'svi', 'map'"),
        ({"draws": 0}, "draws must be"),
        ({"chains": 1.5}, "chains must be"),
        ({"target_accept": 95}, "between 0 and 1"),
        ({"resolution": -1}, "resolution"),
        ({"init": {"nu": 1}}, "no site 'nu'"),
        ({"init": {"beta": -1}}, "beta must be"),
        ({"draws": 10**9}, "over the limit"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(ValueError, match=words):
        tpp.fit(tpp.Hawkes(), hawkes_data(), **options)


def test_data_that_cannot_be_fitted_are_refused():
    sequences = [tpp.MVEventData([1.0], [0]), tpp.MVEventData([1.0, 2.0, 3.0], [1, 0, 1])]
    data = tpp.EventDataset(sequences, type_names=["relapse", "stroke"], token_roles=ORIGIN)
    with pytest.raises(tpp.DataError, match="sequence 1 has an event of type 'stroke' at 3"):
        tpp.fit(tpp.Poisson(terminating=True), data)
    with pytest.raises(tpp.DataError, match="nothing to score"):
        tpp.fit(tpp.Poisson(), [tpp.MVEventData([1.0]), tpp.MVEventData([2.0, 2.0])])
    with pytest.raises(tpp.ModelError, match="the class Hawkes"):
        tpp.fit(tpp.Hawkes, data)


def test_a_family_can_supply_a_method_and_notes(monkeypatch):
    @dataclass(frozen=True, eq=False, repr=False)
    class Counted(tpp.Poisson):
        def notes(self, windows):
            return [f"There are {len(windows)} sequences."]

    def count(model, data, options):
        rate = torch.tensor([[[1 / model.windows(data).mean_gap]]], dtype=torch.float64)
        return Result({"mu": rate}, notes=("Counted.",))

    monkeypatch.setitem(methods.METHODS, (tpp.Poisson, "map"), count)
    posterior = tpp.fit(Counted(), tpp.MVEventData([1.0, 2.0], T_start=0, T_obs=8), method="map")
    assert posterior.samples["mu"].item() == 0.25
    assert posterior.notes[:2] == ("There are 1 sequences.", "Counted.")


def test_a_type_that_never_occurs_gets_a_small_rate():
    data = tpp.Poisson().at(mu=[1.0, 0.0, 1.0]).sample(until=100.0, seed=0)
    rates = tpp.fit(tpp.Hawkes(), data, seed=0).samples["mu"].mean(0)
    assert 0 < rates[1] < 0.03 and (rates[[0, 2]] > 0.5).all()


def test_two_events_give_a_wide_posterior():
    table = tpp.fit(tpp.Hawkes(), tpp.MVEventData([1.0, 2.5]), seed=0).summary()
    assert (table["upper"] > 10 * table["lower"]).all()


def test_a_window_of_silence_is_information():
    model = tpp.Poisson(priors={"mu": dist.Gamma(2.0, 1.0)})
    posterior = tpp.fit(model, tpp.MVEventData([], T_start=100, T_obs=110), seed=0)
    assert_matches(posterior.samples["mu"], stats.gamma(2.0, scale=1 / 11), 0.1)


def test_very_different_lengths_cost_their_total():
    """Padded, these sequences would take 80 GB."""
    long, count = hawkes_data(1e5), 100_000
    data = tpp.EventDataset.from_arrays(
        np.append(long.times, np.full(count, 0.1)),
        None,
        np.append(0, len(long.times) + np.arange(count + 1)),
        T_obs=np.append(1e5, np.full(count, 0.1)),
        T_start=np.append(0, np.full(count, 0.1)),
    )
    fits = [tpp.fit(tpp.Hawkes(), x, method="map").summary()["mean"] for x in (data, long)]
    assert_allclose(*fits, rtol=1e-4)
    assert_allclose(fits[0], [0.5, 0.5, 2.0], rtol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["w1s", "w1", "w2"])
def test_posteriors_agree_with_stans(name, seed, reference_data):
    peers = reference_data.parent / "peers"
    if not peers.exists():
        pytest.skip("needs the peers folder beside the reference data")
    z, stan = (
        np.load(peers / f"data/{name}.npz"),
        json.loads((peers / "reference.json").read_text()),
    )
    data = tpp.MVEventData(z["t"], z["m"], T_start=0, T_obs=float(z["T"]))
    priors = {"mu": dist.LogNormal(0, 2), "alpha": dist.HalfNormal(1), "beta": dist.LogNormal(0, 2)}
    mean, sd = (np.array(stan[name]["flat"][key]) for key in ("mean", "sd"))
    for method in ("nuts", "svi"):
        table = tpp.fit(tpp.Hawkes(priors=priors), data, method=method, seed=seed).summary()
        assert (abs(table["mean"] - mean) < 0.2 * sd).all()
        assert_allclose(table["sd"], sd, rtol=0.15)


@pytest.mark.slow
def test_simulation_based_calibration_gives_uniform_ranks():
    priors = {
        "mu": dist.LogNormal(-0.7, 0.5),
        "alpha": dist.Uniform(0, 0.9),
        "beta": dist.LogNormal(0.5, 1),
    }
    window = tpp.MVEventData([], T_start=0.0, T_obs=100.0)
    table = tpp.calibrate(tpp.Hawkes(1, priors=priors), window, runs=200).table
    assert list(table.index) == ["mu[0]", "alpha[0, 0]", "beta"]
    assert (table["p_value"] > 0.005).all()


def test_a_tiny_fit_of_a_model_with_a_fixed_site_keeps_it_fixed():
    posterior = tiny_fit(tpp.Hawkes(priors={"beta": 2.0}), hawkes_data())
    assert posterior.samples["beta"].tolist() == [2.0] * 10
    with pytest.raises(tpp.ModelError, match="fixed or derived"):
        tiny_fit(posterior.model, posterior.data, init={"beta": 1.0})
