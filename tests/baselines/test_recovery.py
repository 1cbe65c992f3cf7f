"""Default fits of simulated data find the truth, with no warning."""

import numpy as np
import pandas as pd
import pytest

import bayestpp as tpp

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("error::bayestpp.errors.ConvergenceWarning"),
]


def blank(size, covariates=False):
    """Sequences at time 0, yet to be simulated."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.normal(2, 1, size), "arm": rng.choice(["a", "b"], size)})
    return tpp.EventDataset.from_arrays(
        [],
        [],
        np.zeros(size + 1),
        T_obs=0.0,
        covariates=table if covariates else None,
        token_roles=tpp.TokenRoles(has_origin=True),
    )


def assert_recovered(model, truth, start, until, precision=0.5):
    data = model.bind(start).at(**truth).sample(start, until=until, seed=0)
    samples = tpp.fit(model, data, seed=0, progress=False).samples
    for name, value in truth.items():
        mean, spread = samples[name].mean(0).numpy(), samples[name].std(0).numpy()
        assert (abs(mean - value) < 3.5 * spread).all(), name
        assert (spread < precision * np.abs(value)).all(), name


ONE_SEQUENCE = {
    "trend": (tpp.Poisson(baseline=tpp.Trend(reference=0)), {"mu": [5.0], "slope": [0.02]}),
    "weibull": (tpp.Poisson(baseline=tpp.Weibull()), {"shape": [1.5], "scale": [0.5]}),
    "omori": (tpp.Poisson(baseline=tpp.Omori()), {"K": [300.0], "c": [0.2], "p": [1.2]}),
    "steps": (tpp.Poisson(baseline=tpp.Steps([0, 20, 50, 100])), {"levels": [[5.0, 20.0, 10.0]]}),
    "spline": (
        tpp.Poisson(baseline=tpp.Spline([0, 30, 60, 100])),
        {"levels": [[20.0, 40.0, 60.0, 40.0, 20.0, 20.0]]},
    ),
    "periodic": (
        tpp.Poisson(baseline=tpp.Periodic(period=7, knots=6)),
        {"mu": [30.0], "cycle": [[0.4, 0.8, 1.5, 1.8, 1.0, 0.5]]},
    ),
    "self-correcting": (tpp.SelfCorrecting(), {"growth": [8.0], "alpha": [[0.4]], "mu": [20.0]}),
} | {
    law: (tpp.Renewal(law=law), {"shape": [1.7], "scale": [0.03]})
    for law in ("gamma", "lognormal", "inverse_gaussian")
}


@pytest.mark.parametrize("name", ONE_SEQUENCE)
def test_one_long_sequence(name):
    assert_recovered(*ONE_SEQUENCE[name], blank(1), 100.0)


EFFECTS = {"coef": [[0.3, -0.6]], "frailty_variance": 0.7}
COHORTS = {
    "poisson": (tpp.Poisson(frailty=True), {"mu": [0.4]}),
    "renewal": (tpp.Renewal(frailty=True), {"shape": [1.6], "scale": [2.0]}),
    "gamma": (tpp.Renewal(law="gamma", frailty=True), {"shape": [2.0], "scale": [1.5]}),
    "hawkes": (tpp.Hawkes(frailty=True), {"mu": [0.3], "alpha": [[0.4]], "beta": 3.0}),
}


@pytest.mark.parametrize("name", COHORTS)
def test_a_cohort_with_covariates_and_frailty(name):
    model, truth = COHORTS[name]
    assert_recovered(model, truth | EFFECTS, blank(300, covariates=True), 8.0)


def test_daily_and_weekly_cycles():
    window = {"start": "2024-01-01", "end": "2024-07-01", "timezone": "Europe/Paris"}
    start = tpp.read_events({"at": ["2024-01-02 10:30"]}, time="at", **window).window(end=0)
    daily = np.exp(np.sin(np.arange(24) * np.pi / 12))
    truth = {"mu": [40.0], "daily": [daily / daily.mean()], "weekly": [[1.2] * 5 + [0.5] * 2]}
    assert_recovered(tpp.Poisson(baseline=tpp.Periodic(knots=24)), truth, start, 182.0)
