"""Small data sets and fits that several test files use."""

import warnings

import numpy as np
import pyro.distributions as dist
from scipy import stats

import bayestpp as tpp

ORIGIN = tpp.TokenRoles(has_origin=True)


def hawkes_data(until=200.0, seed=0):
    return tpp.Hawkes().at(mu=[0.5], alpha=[[0.5]], beta=2.0).sample(until=until, seed=seed)


def conjugate():
    """A gamma-prior Poisson model, 40 sequences of two types, and its exact posterior."""
    rng = np.random.default_rng(0)
    sequences = [
        tpp.MVEventData(np.sort(rng.uniform(0, 2, n)), rng.random(n) < 0.25, T_obs=2.0)
        for n in rng.poisson(3, 40)
    ]
    data = tpp.EventDataset(sequences, token_roles=ORIGIN, type_names=["buy", "return"])
    exact = stats.gamma(2.0 + np.bincount(data.types), scale=1 / (3.0 + 80.0))
    return tpp.Poisson(priors={"mu": dist.Gamma(2.0, 3.0)}), data, exact


def assert_matches(draws, exact, error):
    """Means within `error` standard deviations, and those within a fraction `error`."""
    draws = np.asarray(draws)
    assert (abs(draws.mean(0) - exact.mean()) < error * exact.std()).all()
    np.testing.assert_allclose(draws.std(0), exact.std(), rtol=error)


def tiny_fit(model, data, **options):
    """A fit too short to converge, for tests of all but its accuracy."""
    options = {"draws": 10, "warmup": 20, "chains": 1, "steps": 4, "seed": 0} | options
    with warnings.catch_warnings(action="ignore", category=tpp.ConvergenceWarning):
        return tpp.fit(model, data, progress=False, **options)


def forecasts(posterior):
    """Some of each kind of answer, as arrays."""
    forecast = posterior.forecast()
    return {
        "cdf": forecast.cdf([0.5, 2.0]).to_dataarray().values,
        "median": forecast.quantile(0.5).to_dataarray().values,
        "likelihood": posterior.process.likelihood(posterior.data).numpy(force=True).mean(0),
    }
