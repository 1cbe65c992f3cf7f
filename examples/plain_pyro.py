"""Every bayestpp model is a plain Pyro model: SVI, MCMC, autoguides and Predictive work on it."""

import warnings

import pyro
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoMultivariateNormal, init_to_median

import bayestpp as tpp

pyro.set_rng_seed(0)
truth = tpp.Hawkes().at(mu=[0.5], alpha=[[0.5]], beta=2.0)
data = truth.sample([tpp.MVEventData([], T_start=0, T_obs=0)] * 100, until=20.0, seed=0)
model = tpp.Hawkes().bind(data)

# Draws from the prior.
prior = Predictive(model, num_samples=200, parallel=True)(data)
print(f"Prior median of alpha: {prior['alpha'].median():.2f}")

# SVI, on minibatches of sequences and with vectorised particles.
guide = AutoMultivariateNormal(model, init_loc_fn=init_to_median)
elbo = Trace_ELBO(num_particles=4, vectorize_particles=True, max_plate_nesting=1)
svi = SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.2, "lrd": 0.99}), elbo)
for _ in range(300):
    svi.step(data, subsample_size=50)
print(tpp.from_pyro(model, data, guide, draws=200, seed=0).summary())

# Pyro's own NUTS. It is slow, so this run is too short to converge, as its summary may say.
kernel = NUTS(model, init_strategy=init_to_median)
mcmc = MCMC(kernel, num_samples=80, warmup_steps=60, disable_progbar=True)
mcmc.run(data)
with warnings.catch_warnings(action="ignore", category=tpp.ConvergenceWarning):
    posterior = tpp.from_pyro(model, data, mcmc)
print(posterior.summary())
print(posterior.forecast(data[0]).cdf([0.5, 2.0]).to_dataframe())
