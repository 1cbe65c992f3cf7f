"""How often the 90% band of `Neural()` holds the true CDF, on data from a known Hawkes process.

    python benchmarks/neural_coverage.py [seeds]

Each fit is asked about 100 new histories, cut at a fixed time, at the waits where the true CDF is
0.1, 0.3, 0.5, 0.7 and 0.9.
"""

import sys

import numpy as np
import torch

import bayestpp as tpp

TRUTH = tpp.Hawkes().at(mu=[0.3, 0.2], alpha=[[0.4, 0.1], [0.3, 0.3]], beta=1.5)
LEVELS, SPAN = torch.tensor([[0.1, 0.3, 0.5, 0.7, 0.9]], dtype=torch.float64), 30.0


def simulate(count, rng):
    empty = TRUTH.model.empty_history()[[0] * count]
    return TRUTH.sample(empty, until=SPAN, seed=rng)


def measure(sequences, seed):
    rng = np.random.default_rng(seed)
    train, test = simulate(sequences, rng), simulate(100, rng)
    posterior = tpp.fit(tpp.Neural(), train, seed=seed)
    cdf = posterior.process.cdf_time(TRUTH.time_quantile(LEVELS, test), test, log=False)
    low, high = cdf.quantile(torch.tensor([0.05, 0.95], dtype=torch.float64), 0)
    inside = ((low <= LEVELS) & (high >= LEVELS)).double().mean()
    return len(train.times), inside, (high - low).mean(), (cdf.mean(0) - LEVELS).abs().mean()


if __name__ == "__main__":
    print(
        "| Training events | Coverage | Range | Band's width | Estimate's error |\n"
        + "|---" * 5
        + "|"
    )
    for sequences in (30, 300):
        runs = np.array([measure(sequences, k) for k in range(int((sys.argv[1:] or [2])[0]))])
        events, coverage, width, error = runs.mean(0)
        spread = f"{runs[:, 1].min():.0%} to {runs[:, 1].max():.0%}"
        print(
            f"| {events:,.0f} | {coverage:.0%} | {spread} | {width:.3f} | {error:.3f} |", flush=True
        )
