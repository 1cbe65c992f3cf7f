"""The coordinates in which models with a link are fitted leave the answer as it is."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyro import poutine

import bayestpp as tpp
from bayestpp.inference import engine
from bayestpp.inference.floor import AboveFloor

TRUTH = {"mu": [1.0, 1.0], "alpha": [[-0.6, 0.4], [0.3, -0.2]], "beta": 2.0}


@pytest.mark.parametrize(
    ("kernel", "link"),
    [
        (tpp.Exponential(), "exp"),
        (tpp.Exponential("source"), "softplus"),
        (tpp.SplineKernel([0.5, 2.0], degree=1), "softplus"),
    ],
)
def test_map_reaches_the_general_optimisers_peak_in_few_steps(kernel, link):
    data = tpp.Hawkes(link="softplus").at(**TRUTH).sample(until=60.0, seed=0)
    model = tpp.Hawkes(kernel=kernel, link=link).bind(data)
    found = tpp.fit(model, data, method="map", steps=60, seed=0, progress=False)
    start = {name: x[0] for name, x in found.samples.items()}
    peak = engine.maximise(engine.Target(lambda: model(data), starts=[start], seed=0))
    assert not found.problems
    for name, value in peak.values.items():
        assert_allclose(start[name], value, atol=5e-3, rtol=5e-3)


def test_a_sample_of_the_intervals_guides_the_search_to_the_same_peak(monkeypatch):
    data = tpp.Hawkes(link="softplus").at(**TRUTH).sample(until=2000.0, seed=0)
    whole = tpp.fit(tpp.Hawkes(link="softplus"), data, method="map", seed=0)
    monkeypatch.setattr("bayestpp.models.excitation.start._MOST_INTERVALS", 800)
    found = tpp.fit(tpp.Hawkes(link="softplus"), data, method="map", steps=30, seed=0)
    assert not found.problems
    for name, value in whole.samples.items():
        assert_allclose(found.samples[name], value, rtol=1e-3)


@pytest.mark.parametrize("context", [(), (1,)])
def test_counting_mu_from_its_floor_keeps_the_density_and_removes_the_wall(context):
    data = tpp.Hawkes(link="relu").at(**TRUTH).sample(until=20.0, seed=0)
    roles = tpp.TokenRoles(has_origin=True, context_types=context)
    model = tpp.Hawkes(link="relu", token_roles=roles).bind(data)
    floor = AboveFloor(model, model.windows(data))
    for strength in (0.1, 30.0):
        start = model.latent(TRUTH | {"alpha": strength * np.array(TRUTH["alpha"])})
        own = {
            k: x[0, 0]
            for k, x in floor.backward({k: x[None, None] for k, x in start.items()}).items()
        }
        found, expected = (
            poutine.trace(poutine.condition(f, values)).get_trace().log_prob_sum()
            for f, values in ((floor, start), (lambda: model(data), own))
        )
        assert found.isfinite()
        assert_allclose(found, expected, rtol=1e-12)
        assert_allclose(floor.forward(own)[floor.name], start[floor.name])


@pytest.mark.slow
def test_a_refractory_relu_fit_does_not_diverge():
    model = tpp.Hawkes(link="relu")
    data = model.at(mu=[2.0], alpha=[[-1.0]], beta=4.0).sample(until=300.0, seed=0)
    posterior = tpp.fit(model, data, draws=500, chains=2, seed=0, progress=False)
    assert not posterior.stats["diverging"].any()
    for name, value in {"mu": 2.0, "alpha": -1.0, "beta": 4.0}.items():
        draws = posterior.samples[name]
        assert abs(draws.mean() - value) < 3 * draws.std()
