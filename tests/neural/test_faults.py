"""Cases in which a neural model could give a wrong answer without a word."""

from dataclasses import replace

import numpy as np
import pyro
import pytest
import torch
from numpy.testing import assert_allclose
from pyro.infer.autoguide import AutoNormal

import bayestpp as tpp
from bayestpp.errors import ModelError
from tests.neural.support import random_events, random_process, small

EVEN = tpp.MVEventData(np.arange(30) * 0.1)


@pytest.mark.parametrize("silence", [0.0, 0.03])
def test_quantiles_of_a_narrow_mixture_invert_its_cdf(silence):
    process = random_process(small(tpp.IntensityFree), EVEN, draws=(8,))
    past = tpp.MVEventData(EVEN.time_points, T_obs=EVEN.T_obs + silence)
    levels = np.linspace(0.01, 0.99)
    times = process.time_quantile(levels, past)
    for draw, own in enumerate(times):
        assert_allclose(process.cdf_time(own, past, log=False)[draw, 0], levels, atol=1e-8)


def test_a_narrow_mixture_is_sampled_at_its_spacing():
    process = small(tpp.IntensityFree).bind(EVEN).at(weight=0.0, bias=0.0)
    paths = process.sample([EVEN] * 20, num_steps=5, seed=0)
    assert_allclose([np.diff(path.time_points) for path in paths], 0.1, rtol=0.15)


def test_from_pyro_refuses_a_network_that_the_store_has_lost():
    data = random_events(10)
    model = small().bind(data)
    with pyro.get_param_store().scope(), torch.random.fork_rng():
        guide = AutoNormal(model)
        pyro.infer.SVI(model, guide, pyro.optim.Adam({}), pyro.infer.Trace_ELBO()).step(data)
        pyro.clear_param_store()
        with pytest.raises(ModelError, match="parameter store"):
            tpp.from_pyro(model, data, guide, draws=2)


@pytest.mark.parametrize("knots", [2, 3, 4])
def test_a_few_knots_lie_among_the_gaps(knots):
    data = random_events(500)
    model = small(head=tpp.StepsHead(knots=knots)).bind(data)
    gaps = np.diff(data.times) / model.time_scale
    shares = np.histogram(gaps, [*model.head.edges, np.inf])[0] / len(gaps)
    assert len(shares) == knots
    assert shares.min() > 0.05


def test_weights_of_another_network_are_refused():
    data = random_events(10)
    model = replace(random_process(small(), data).model, encoder="transformer")
    with pytest.raises(ModelError, match="weights"):
        model(data)


@pytest.mark.parametrize("name", ["dropout", "weight_decay", "learning_rate"])
@pytest.mark.parametrize("value", ["0.1", None, np.inf, np.nan])
def test_training_settings_must_be_finite_numbers(name, value):
    with pytest.raises(ModelError, match=name):
        tpp.Neural(**{name: value})


def test_svi_keeps_to_a_tight_prior_on_the_bias():
    data = tpp.Poisson().at(mu=[0.5, 0.3]).sample(num_steps=300, seed=0)
    model = tpp.Neural(members=1, priors={"bias": pyro.distributions.Normal(0.0, 0.01)})
    posterior = tpp.fit(model, data, seed=0)
    assert_allclose(posterior.samples["bias"].std(0), 0.01, rtol=0.5)


def test_a_long_history_can_be_read_on_after_inference_mode():
    data = tpp.Poisson().at(mu=[1.0]).sample(num_steps=34_000, seed=0)
    process = random_process(small(tpp.Neural), data)
    with torch.inference_mode():
        process.intensity(data.T_obs - 1, data)
    assert_allclose(process.likelihood(data), process.likelihood(data.replace()), rtol=1e-12)


@pytest.mark.parametrize(
    ("priors", "init", "cause"),
    [
        ({"weight": pyro.distributions.HalfNormal(1.0)}, {"weight": -1.0}, "support"),
        ({"bias": 0.0}, {"bias": 1.0}, "fixed"),
    ],
)
def test_nuts_refuses_an_init_that_it_cannot_use(priors, init, cause):
    model = replace(random_process(small(tpp.Neural), EVEN).model, priors=priors)
    with pytest.raises(ModelError, match=cause):
        tpp.fit(model, EVEN, method="nuts", init=init)
