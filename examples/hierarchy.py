"""A Pyro model of your own, sampled by `tpp.nuts`: excitation partially pooled across groups.

Each of eight shops has its own stream of orders. They share a base rate and a decay, and their
branching ratios are drawn from one population, so that small shops borrow from large ones.
"""

import numpy as np
import pyro
import pyro.distributions as dist
import torch

import bayestpp as tpp

ZERO = torch.tensor(0.0, dtype=torch.float64)  # float64 arguments keep Pyro's own tools in float64


def simulate(seed=0):
    """One history a shop, and the true branching ratios."""
    rng = np.random.default_rng(seed)
    ratios = 1 / (1 + np.exp(-rng.normal(0.0, 0.6, 8)))
    shops = [
        tpp.Hawkes().at(mu=[0.5], alpha=[[ratio]], beta=2.0).sample(until=days, seed=rng)
        for ratio, days in zip(ratios, np.geomspace(30, 600, 8), strict=True)
    ]
    return shops, ratios


def model(shops, hawkes):
    mu = pyro.sample("mu", dist.LogNormal(ZERO, 2.0))
    beta = pyro.sample("beta", dist.LogNormal(ZERO, 2.0))
    centre = pyro.sample("centre", dist.Normal(ZERO, 1.5))
    spread = pyro.sample("spread", dist.HalfNormal(ZERO + 1.0))
    # Non-centred: sample standard scores and scale them, which spares the sampler a funnel.
    with pyro.plate("shop", len(shops)):
        score = pyro.sample("score", dist.Normal(ZERO, 1.0))
        ratio = pyro.deterministic("ratio", torch.sigmoid(centre + spread * score), event_dim=0)
    for k, shop in enumerate(shops):
        process = hawkes.at(mu=mu, alpha=ratio[k], beta=beta)
        pyro.factor(f"shop_{k}", process.likelihood(shop).sum())


if __name__ == "__main__":
    shops, truth = simulate()
    idata = tpp.nuts(model, shops, tpp.Hawkes(D=1), target_accept=0.95, seed=0)
    lower, median, upper = idata["posterior"]["ratio"].quantile(
        [0.05, 0.5, 0.95], ["chain", "draw"]
    )
    print("events  true ratio  median  90% interval")
    for k, shop in enumerate(shops):
        interval = f"{lower[k]:.2f} to {upper[k]:.2f}"
        print(f"{len(shop.times):6}  {truth[k]:10.2f}  {median[k]:6.2f}  {interval}")
