"""Fits of simulated data cover the truth."""

import numpy as np
import pytest

import bayestpp as tpp
from tests.kernels.direct import Hump

pytestmark = pytest.mark.slow

NETWORK, SIGNED = np.array([[0.4, 0.1], [0.25, 0.3]]), np.array([[-0.8, 0.4], [0.5, -0.4]])
PARTS = {
    "sum": (
        {"kernel": tpp.SumOfExponentials()},
        {"alpha": NETWORK[..., None] * [0.5, 0.5], "beta": [0.7, 15.0]},
    ),
    "power": ({"kernel": tpp.PowerLaw()}, {"alpha": NETWORK, "delay": 0.1, "tail": 0.8}),
    "steps": (
        {"kernel": tpp.StepKernel([0.2, 1, 2])},
        {"alpha": NETWORK[..., None] * [0.2, 0.5, 0.3]},
    ),
    "spline": (
        {"kernel": tpp.SplineKernel([0.5, 2], degree=2)},
        {"alpha": NETWORK[..., None] * [0.2, 0.5, 0.3]},
    ),
    "own": ({"kernel": Hump()}, {"alpha": NETWORK, "delay": [0.1, 0.3]}),
    "trend": (
        {"baseline": tpp.Trend(0.0)},
        {"alpha": NETWORK, "beta": 3.0, "slope": [0.05, -0.05]},
    ),
    "frailty": ({"frailty": True}, {"alpha": NETWORK, "beta": 3.0, "frailty_variance": 0.5}),
    "softplus": ({"link": "softplus"}, {"alpha": SIGNED, "beta": 3.0}),
    "relu": ({"link": "relu"}, {"alpha": SIGNED * [[0.1, 1], [1, 0.1]], "beta": 3.0}),
    "exp": ({"link": "exp"}, {"alpha": SIGNED * [[1, 0.4], [0.4, 1]], "beta": 3.0}),
}


@pytest.mark.parametrize("name", PARTS)
def test_each_part_is_recovered(name):
    parts, truth = PARTS[name]
    model, truth = tpp.Hawkes(2, time_scale=1.0, **parts), truth | {"mu": [0.5, 0.3]}
    data = model.at(**truth).sample([tpp.MVEventData([], T_start=0)] * 120, until=12.0, seed=0)
    posterior = tpp.fit(model, data, draws=200, chains=2, cores=1, seed=0, progress=False)
    for site, value in truth.items():
        draws = posterior.samples[site].numpy()
        assert (abs(draws.mean(0) - value) < 3.5 * draws.std(0)).all(), site
        assert draws.std(0).max() < 0.5 * np.abs(value).max(), site


def test_a_sparse_network_of_50_types_by_svi():
    rng, D = np.random.default_rng(0), 50
    alpha = np.zeros((D, D))
    for target in range(D):
        alpha[target, rng.choice(D, 2, replace=False)] = rng.uniform(0.15, 0.35, 2)
    process = tpp.Hawkes().at(mu=np.full(D, 0.02), alpha=alpha, beta=2.0)
    data = process.sample(num_steps=20_000, seed=0)
    posterior = tpp.fit(tpp.Hawkes(sparse=True), data, method="svi", seed=0, progress=False)
    found, real = posterior.branching_matrix(), alpha > 0
    estimate = found["estimate"].values
    assert np.array_equal(estimate > 0.07, real)
    dense = tpp.fit(tpp.Hawkes(), data, method="svi", seed=0, progress=False)
    assert estimate[~real].mean() < dense.branching_matrix()["estimate"].values[~real].mean() / 2
    assert np.abs(estimate - alpha)[real].mean() < 0.03
    radius = posterior.spectral_radius()
    assert abs(radius["estimate"] - np.abs(np.linalg.eigvals(alpha)).max()) < 0.05
