"""Scores from a two-state HMM over six symbols, and the report of a sampler's run on them."""

import json

import numpy as np
from common import ess_rhat

EMISSION = np.array([[0.35, 0.3, 0.2, 0.05, 0.05, 0.05], [0.05, 0.05, 0.1, 0.2, 0.25, 0.35]])


def simulate(sequences, steps=100):
    """Scores (sequences, steps) and last states. The state flips with chance 0.1 at each step."""
    rng = np.random.default_rng(0)
    first = rng.integers(2, size=(sequences, 1))
    state = (first + (rng.random((sequences, steps)) < 0.1).cumsum(1)) % 2
    return (rng.random((sequences, steps, 1)) > EMISSION.cumsum(1)[state]).sum(-1), state[:, -1]


def report_draws(sites, clock, **extra):
    """Print one JSON line on `initial`, `transition` and `emission`, (chain, draw, ...) each."""
    arrays = [np.asarray(sites[name]) for name in ("initial", "transition", "emission")]
    x = np.concatenate([a.reshape(*a.shape[:2], -1) for a in arrays], -1)
    ess, rhat = np.array([ess_rhat(x[..., i]) for i in range(x.shape[-1])]).T
    figures = {
        "min_ess": ess.min(),
        "max_rhat": rhat.max(),
        "wall_s": clock.wall,
        "cpu_s": clock.cpu,
    }
    moments = {"mean": x.mean((0, 1)).tolist(), "sd": x.std((0, 1)).tolist()}
    print(json.dumps(figures | moments | extra), flush=True)
