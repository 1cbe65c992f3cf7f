"""Held-out log-likelihood per event on taxi, for four Hawkes models fitted by MAP.

    BAYESTPP_DATA=... python benchmarks/taxi_classical.py [ROW ...]

Each row's candidates are fitted on the training split. The best on the dev split, and it alone,
is scored on the test split. Times are in hours.
"""

import sys
import warnings

import pyro.distributions as dist
from neural_data import read_splits

import bayestpp as tpp

WIDE = {"alpha": dist.HalfNormal(1.0)}
KNOTS = [0.02, 0.06, 0.15, 0.4, 1.5, 30.0]

# Name: the published figure, the optimiser's steps, and the candidates.
ROWS = {
    "exponential": (-0.292, 400, [tpp.Hawkes(decay="pair"), tpp.Hawkes(decay="pair", priors=WIDE)]),
    "spline": (
        -0.205,
        300,
        [tpp.Hawkes(kernel=tpp.SplineKernel(knots, 8.0)) for knots in (12, 20)],
    ),
    "inhibitive-exponential": (
        0.209,
        6,
        [tpp.Hawkes(decay="pair", link="softplus", priors={"alpha": dist.Normal(0.0, 100.0)})],
    ),
    "inhibitive-spline": (
        0.400,
        6,
        [
            tpp.Hawkes(
                kernel=tpp.SplineKernel(KNOTS, degree=1),
                link="softplus",
                time_scale=1.0,
                priors={"alpha": dist.Normal(0.0, 30.0)},
            )
        ],
    ),
}


def score(posterior, data):
    process = posterior.process
    return float(process.likelihood(data).sum() / process.num_scored_events(data).sum())


def main(names):
    warnings.simplefilter("ignore", tpp.ConvergenceWarning)  # the last column reports it
    splits = read_splits("taxi")
    print("| Model | Candidate | Dev | Test | Published | At the peak |\n|---|---|---|---|---|---|")
    for name in names or ROWS:
        published, steps, candidates = ROWS[name]
        fits = [
            tpp.fit(model, splits["train"], method="map", steps=steps, seed=0, progress=False)
            for model in candidates
        ]
        dev = [score(fit, splits["dev"]) for fit in fits]
        best = dev.index(max(dev))
        cells = f"{dev[best]:.4f} | {score(fits[best], splits['test']):.4f} | {published:.3f}"
        print(f"| {name} | {best + 1} | {cells} | {fits[best].converged} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
