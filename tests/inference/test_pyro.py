"""Plain Pyro on our models, and our sampler on plain Pyro models, against closed forms."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide
from pyro.infer.reparam import LocScaleReparam
from scipy import stats

import bayestpp as tpp
from bayestpp.inference import engine
from tests.inference.support import assert_matches, conjugate, hawkes_data

ZERO = torch.tensor(0.0, dtype=torch.float64)


@pytest.fixture(autouse=True)
def private_pyro():
    with pyro.get_param_store().scope(), engine.seeded(0):
        yield


def train(model, guide, data, particles=1, steps=200, **keywords):
    elbo = Trace_ELBO(particles, max_plate_nesting=1, vectorize_particles=True)
    optimiser = pyro.optim.ClippedAdam(
        {"lr": 0.2, "lrd": 0.02 ** (1 / steps), "betas": (0.7, 0.9), "clip_norm": 1e3}
    )
    svi = SVI(model, guide, optimiser, elbo)
    for _ in range(steps):
        svi.step(data, **keywords)
    return svi


@pytest.mark.parametrize(
    ("kind", "keywords"),
    [(autoguide.AutoNormal, {"subsample_size": 20}), (autoguide.AutoMultivariateNormal, {})],
)
def test_svi_with_particles_and_minibatches(kind, keywords):
    model, data, exact = conjugate()
    svi = train(model, kind(model), data, particles=32, **keywords)
    posterior = tpp.from_pyro(model, data, svi, draws=400, seed=0)
    assert_matches(posterior.samples["mu"], exact, 0.25)
    assert posterior.method == "svi" and len(posterior) == 400


def test_a_delta_guide_gives_the_mode_and_laplace_the_width():
    model, data, exact = conjugate()
    shape, guide = exact.args[0], autoguide.AutoDelta(model)
    train(model, guide, data)
    mode = tpp.from_pyro(model, data, guide).samples["mu"]
    assert_allclose(mode, [(shape - 1) * exact.kwds["scale"]], rtol=0.01)
    guide = autoguide.AutoLaplaceApproximation(
        model, init_loc_fn=autoguide.init_to_value(values={"mu": torch.tensor(exact.mean())})
    )
    guide(data)
    assert_allclose(guide.laplace_approximation(data).get_posterior().stddev.detach(), shape**-0.5)


def test_pyros_nuts():
    model, data, exact = conjugate()
    mcmc = MCMC(NUTS(model), num_samples=250, warmup_steps=50, disable_progbar=True)
    with pytest.raises(tpp.ModelError, match="no draws"):
        tpp.from_pyro(model, data, mcmc)
    mcmc.run(data)
    mcmc._diagnostics[0]["divergences"] = [3]
    with pytest.warns(tpp.ConvergenceWarning, match="1 of 250 draws diverged"):
        posterior = tpp.from_pyro(model, data, mcmc)
    assert_matches(posterior.samples["mu"], exact, 0.25)
    with pytest.raises(tpp.ModelError, match="no draws of 'alpha'"):
        tpp.from_pyro(tpp.Hawkes(), data, mcmc)


def test_predictive_draws_from_the_prior():
    model, data, _ = conjugate()
    draws = Predictive(model, num_samples=4000, parallel=True)(data)["mu"]
    assert_matches(draws.reshape(-1, 2), stats.gamma(2.0, scale=1 / 3), 0.06)


def test_an_untrained_guide_is_refused():
    model, data, _ = conjugate()
    with pytest.raises(tpp.ModelError, match="not been trained"):
        tpp.from_pyro(model, data, autoguide.AutoNormal(model))


def test_nuts_samples_a_users_model_with_its_deterministic_sites():
    poisson, data, exact = conjugate()

    def model(data, *, prior):
        mu = pyro.sample("mu", prior.expand([2]).to_event())
        pyro.deterministic("gaps", 1 / mu)
        pyro.factor("events", poisson.at(mu=mu).likelihood(data).sum())

    result = tpp.nuts(model, data, prior=dist.Gamma(2.0, 3.0), seed=0)
    mu = result["posterior"]["mu"].values
    assert_matches(mu.reshape(-1, 2), exact, 0.08)
    assert_allclose(result["posterior"]["gaps"], 1 / mu)
    assert not result["sample_stats"]["diverging"].any()


@pytest.mark.filterwarnings("ignore::bayestpp.errors.ConvergenceWarning")
def test_deterministic_sites_that_leave_torch_are_still_right():
    hawkes, data = tpp.Hawkes(D=1), hawkes_data()

    def model():
        beta = pyro.sample("beta", dist.LogNormal(ZERO, 1.0))
        pyro.factor("events", hawkes.at(mu=0.5, alpha=0.5, beta=beta).likelihood(data).sum())
        pyro.deterministic("root", torch.tensor(np.sqrt(beta.numpy(force=True))))

    draws = tpp.nuts(model, draws=30, chains=2, seed=0)["posterior"]
    assert_allclose(draws["root"] ** 2, draws["beta"])


def test_nuts_returns_reparameterised_sites_and_one_named_draw():
    def model():
        draw = pyro.sample("draw", dist.Normal(0.0, 1.0))
        with pyro.plate("groups", 2):
            pyro.sample("x", dist.Normal(draw, 3.0))

    decentred = pyro.poutine.reparam(model, {"x": LocScaleReparam(0.0)})
    draws = tpp.nuts(decentred, chains=2, seed=0)["posterior"]
    assert_allclose(
        draws["x"].values, (draws["draw_"] + 3 * draws["x_decentered"]).values, atol=1e-5
    )
