"""Held-out log-likelihood per event on taxi, for MAP fits of four Hawkes models.

    BAYESTPP_DATA=... python benchmarks/taxi_classical.py [ROW ...]

Each row's candidates are fitted on the training split. The best on the dev split, and it alone,
is scored on the test split. Times are in hours.
"""

import sys

import pyro.distributions as dist
from neural_data import read_splits

import bayestpp as tpp


def inhibitive(kernel, spread):
    priors = {"alpha": dist.Normal(0.0, spread)}
    return tpp.Hawkes(kernel=kernel, link="softplus", time_scale=1.0, priors=priors)


WIDE = {"alpha": dist.HalfNormal(1.0)}
KNOTS = [0.02, 0.06, 0.15, 0.4, 1.5, 30.0]

# Name: the published figure and the candidates.
ROWS = {
    "exponential": (-0.292, [tpp.Hawkes(decay="pair"), tpp.Hawkes(decay="pair", priors=WIDE)]),
    "spline": (-0.205, [tpp.Hawkes(kernel=tpp.SplineKernel(n, 8.0)) for n in (12, 20)]),
    "inhibitive-exponential": (0.209, [inhibitive(tpp.Exponential("pair"), 3000.0)]),
    "inhibitive-spline": (0.400, [inhibitive(tpp.SplineKernel(KNOTS, degree=1), 30.0)]),
}


STEPS = {"inhibitive-exponential": 20}  # it has not converged after five minutes


def estimate(model, data, steps):
    return tpp.fit(model, data, method="map", steps=steps, seed=0, progress=False).process


def score(process, data):
    return float(process.likelihood(data).sum() / process.num_scored_events(data).sum())


def main(names):
    splits = read_splits("taxi")
    print("| Model | Candidate | Dev | Test | Published |\n|---|---|---|---|---|")
    for name in names or ROWS:
        published, candidates = ROWS[name]
        fits = [estimate(model, splits["train"], STEPS.get(name)) for model in candidates]
        dev = [score(fit, splits["dev"]) for fit in fits]
        best = dev.index(max(dev))
        cells = f"{dev[best]:.4f} | {score(fits[best], splits['test']):.4f} | {published:.3f}"
        print(f"| {name} | {best + 1} | {cells} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
