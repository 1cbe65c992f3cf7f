"""What `fit` does with a neural model."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose
from pyro.infer.autoguide import AutoNormal

import bayestpp as tpp
from bayestpp.inference.neural_batches import Feed
from bayestpp.inference.neural_head import HeadFit
from bayestpp.models.neural.layers import initial, unpack
from bayestpp.models.neural.tokens import ROW
from tests.neural.support import ORIGIN, quick_fit, random_events, random_process, small

families = pytest.mark.parametrize("family", [tpp.Neural, tpp.IntensityFree])


def alternating(count, seed):
    """Type 0, a short gap, type 1, a long gap, and so on."""
    gaps = np.random.default_rng(seed).gamma(8, np.tile([2.0, 0.2], count // 2) / 8)
    return tpp.MVEventData(gaps.cumsum(), np.arange(count) % 2)


@pytest.mark.parametrize(
    "family", [tpp.Neural, pytest.param(tpp.IntensityFree, marks=pytest.mark.slow)]
)
def test_it_learns_marks_and_times_from_one_sequence(family):
    posterior = quick_fit(small(family), alternating(600, 0), steps=100)
    past = alternating(20, 1)
    pasts = [past, tpp.MVEventData(past.time_points[:-1], past.event_types[:-1])]
    forecast = posterior.forecast(pasts)
    assert (forecast.mark_probs()["estimate"].values.diagonal() > 0.95).all()
    assert_allclose(forecast.quantile(0.5)["estimate"], [1.92, 0.192], rtol=0.15)


@families
def test_a_missed_beat_leaves_the_median_at_the_spacing(family):
    data = tpp.MVEventData(7.0 * np.delete(np.arange(200), 50))
    waits = quick_fit(small(family), data, steps=60).forecast().quantile([0.1, 0.5])
    assert_allclose(waits["estimate"][0], 7.0, rtol=0.08)


@families
def test_evenly_spaced_events_are_predicted_at_their_spacing(family):
    data = tpp.MVEventData(7.0 * np.arange(200))
    waits = quick_fit(small(family), data, steps=60).forecast().quantile([0.1, 0.5, 0.9])
    assert_allclose(waits["estimate"][0], 7.0, rtol=0.08)


@pytest.mark.parametrize("name", ["neural", "intensity_free", "rmtpp", "thp", "sahp", "nhp"])
def test_training_on_gaps_from_zero_to_1e5_stays_finite(name):
    gaps = np.random.default_rng(0).permutation([0, 0, 0, *np.geomspace(1e-6, 1e5, 40)])
    data = tpp.EventDataset([tpp.MVEventData([0, *gaps.cumsum()])], token_roles=ORIGIN)
    posterior = quick_fit(tpp.create_model(name, members=1), data)
    assert np.isfinite(posterior.trace["loss"]).all()
    assert posterior.process.likelihood(data).isfinite().all()


@pytest.mark.slow
def test_covariates_reach_the_forecast():
    rng = np.random.default_rng(0)

    def person(arm):
        times = np.sort(rng.uniform(0, 2, rng.poisson(2 * {"a": 0.5, "b": 3.0}[arm])))
        return tpp.MVEventData(times, T_obs=2.0, covariates={"arm": arm, "age": rng.normal(60, 9)})

    data = tpp.EventDataset([person(arm) for arm in "ab" * 150], token_roles=ORIGIN)
    posterior = quick_fit(small(head="constant"), data, steps=100)
    new = [tpp.MVEventData([], T_obs=0.0, covariates={"arm": arm, "age": 60}) for arm in "ab"]
    assert_allclose(posterior.forecast(new).mean()["estimate"], [2.0, 1 / 3], rtol=0.3)
    with pytest.raises(tpp.DataError, match="covariates"):
        posterior.forecast(tpp.MVEventData([1.0]))


def test_covariates_change_the_hazard_and_must_be_given():
    def people(ages):
        return [tpp.MVEventData([0.0, 1.0], covariates={"age": age}) for age in ages]

    process = random_process(small(), people([40, 50, 60]))
    young, old = process.intensity(1.5, people([40, 60]))
    assert abs(young / old - 1) > 1e-3
    in_months = random_process(small(), people([480, 600, 720]))
    assert_allclose(in_months.intensity(1.5, people([480, 720])), [young, old])
    with pytest.raises(tpp.DataError, match="covariates"):
        process.intensity(1.5, tpp.MVEventData([1.0]))


def test_the_best_weights_on_the_validation_data_are_kept():
    train, validation = random_events(60), random_events(50, seed=1)
    posterior = tpp.fit(small(), train, validation=validation, method="map", seed=0)
    checks = posterior.trace["validation_loss"]
    assert checks.argmin() < len(checks) - 1
    assert_allclose(posterior.process.loss(validation).item() / 49, checks.min(), atol=5e-3)


def test_a_fit_is_seeded_pools_its_members_and_leaves_no_trace():
    data = random_events(80)
    names, state = set(pyro.get_param_store().keys()), torch.get_rng_state()
    first, second = (quick_fit(small(members=2), data) for _ in range(2))
    assert set(pyro.get_param_store().keys()) == names and torch.equal(torch.get_rng_state(), state)
    assert torch.equal(first.samples["weight"], second.samples["weight"])
    assert first.samples["member"].tolist() == [0] * 10 + [1] * 10
    assert not torch.equal(*first.model.weights)
    with pytest.warns(tpp.ConvergenceWarning, match="Raise steps"):
        tpp.fit(small(), data, steps=2, seed=0)


@pytest.mark.parametrize("method", ["svi", pytest.param("nuts", marks=pytest.mark.slow)])
def test_the_head_has_the_posterior_width_of_a_poisson_rate(method):
    """With `weight` fixed at 0 the model is Poisson, whose log rate has sd 1 / sqrt(count)."""
    data = random_events(400, D=1)
    model = small(head="constant", members=2, priors={"weight": np.zeros((1, 1, 32))})
    posterior = quick_fit(model, data, method=method, draws=200, steps=100, warmup=100, chains=2)
    logs = posterior.process.intensity(data.T_obs + 1, data).log()
    assert_allclose(logs.mean(), np.log(399 / np.ptp(data.times)), atol=0.02)
    assert_allclose(logs.std(), 399**-0.5, rtol=0.2)


@pytest.mark.slow
def test_nuts_gives_the_posterior_of_a_bounded_prior():
    data, grid = random_events(4, D=1), torch.linspace(-0.3, 1.0, 2001).double()
    priors = {"weight": np.zeros((1, 1, 32)), "bias": dist.Uniform(-0.3, 1.0)}
    posterior = quick_fit(small(head="constant", priors=priors), data, method="nuts", draws=2000)
    shares = posterior.model.at(bias=grid[:, None, None]).likelihood(data)[:, 0].softmax(0)
    levels = torch.tensor([0.05, 0.5, 0.95]).double()
    exact = grid[torch.searchsorted(shares.cumsum(0), levels)]
    assert_allclose(posterior.samples["bias"].quantile(levels), exact, atol=0.02)


def test_the_sampler_s_coordinates_even_out_the_curvature():
    data = random_events(1500, D=3).replace(token_roles=tpp.TokenRoles(context_types=[1]))
    model = random_process(small(head=tpp.SplineHead(features=4, knots=5)), data).model
    fit = HeadFit(model, model.windows(data), np.random.default_rng(0))
    zero = torch.zeros(fit.space.size, dtype=torch.float64)

    def condition(colour):
        def density(z):
            latent = fit.space.latent(colour(z))
            prior = sum(fit.space.sites[k].prior.log_prob(x) for k, x in latent.items())
            return prior + model.at(**latent).likelihood(data).sum()

        return torch.linalg.cond(torch.autograd.functional.hessian(density, zero))

    assert condition(fit.colouring(zero)) < condition(lambda z: z) / 100


@families
def test_batches_are_bounded_and_add_up_to_the_likelihood(family):
    data = random_events(4000).window(start=300.0)
    process = random_process(small(family), data)
    model = process.model
    weights = unpack(model.network.layout, model.weights[0])
    feed = Feed.of(model.network, model.tokens(model.windows(data)), model.weights)
    assert feed.rows.count.max() <= ROW
    feed.total(weights, process.flat)  # the first pass leaves each row's state
    total = feed.total(weights, process.flat) - feed.num_events * np.log(model.time_scale)
    assert_allclose(total, process.likelihood(data).item(), rtol=1e-3)


def test_plain_pyro_trains_the_network_and_from_pyro_keeps_it():
    data = tpp.EventDataset([alternating(10, seed) for seed in range(20)])
    model = small().bind(data)
    with pyro.get_param_store().scope(), torch.random.fork_rng():
        torch.manual_seed(0)
        guide = AutoNormal(model, init_loc_fn=pyro.infer.autoguide.init_to_mean, init_scale=0.01)
        svi = pyro.infer.SVI(model, guide, pyro.optim.Adam({"lr": 0.05}), pyro.infer.Trace_ELBO())
        start = initial(model.network.layout, np.random.default_rng(0))
        for _ in range(30):
            svi.step(data, subsample_size=10)
        posterior = tpp.from_pyro(model, data, guide, draws=10, seed=0)
        values = {name: posterior.samples[name] for name in ("weight", "bias")}
        live = model.at(**values).likelihood(data)
    assert (posterior.model.weights - start).abs().max() > 0.1
    assert_allclose(posterior.process.likelihood(data), live)
    assert posterior.forecast().mark_probs()["estimate"][:, 0].min() > 0.9


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_missing_device_stops_training_but_not_forecasts():
    data = random_events(20)
    with pytest.raises(tpp.ModelError, match="no device"):
        tpp.fit(small(device="cuda"), data)
    there, here = (random_process(small(device=x), data) for x in ("cuda", "cpu"))
    assert_allclose(there.likelihood(data), here.likelihood(data))
