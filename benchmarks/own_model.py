"""The hierarchy of examples/hierarchy.py under `tpp.nuts` and under Pyro's own NUTS, on one core.

Our time is the whole call, warm-up included. Pyro's warm-up alone would take many minutes, so it
is spared it: it starts in the posterior, with the posterior's variances as its metric, and tunes
only its step size, off the clock. It then samples for a fixed time.

Run: python benchmarks/own_model.py [SECONDS]
"""

import runpy
import sys
import time
import warnings
from pathlib import Path

import arviz as az
import numpy as np
import pyro
import torch
from pyro.infer.autoguide import init_to_value

import bayestpp as tpp

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "hierarchy.py"))
LATENT = ("beta", "centre", "mu", "score", "spread")  # in the order of Pyro's metric
TUNING_STEPS = 30


def ours(arguments):
    """CPU seconds, and each site's draws, (chains, draws, ...)."""
    start = time.process_time()
    options = {"target_accept": 0.95, "cores": 1, "seed": 0, "progress": False}
    idata = tpp.nuts(EXAMPLE["model"], *arguments, **options)
    return time.process_time() - start, {name: idata["posterior"][name].values for name in LATENT}


def pyros(arguments, known, seconds):
    pyro.set_rng_seed(0)
    known = {name: torch.tensor(x).flatten(0, 1) for name, x in known.items()}
    first = init_to_value(values={name: x[-1] for name, x in known.items()})
    kernel = pyro.infer.NUTS(EXAMPLE["model"], adapt_mass_matrix=False, init_strategy=first)
    kernel.setup(TUNING_STEPS, *arguments)
    variances = [kernel.transforms[name](known[name]).var(0).flatten() for name in LATENT]
    kernel.mass_matrix_adapter.inverse_mass_matrix = {LATENT: torch.cat(variances)}
    point, points = kernel.initial_params, []
    for _ in range(TUNING_STEPS):
        point = kernel.sample(point)
    start = time.process_time()
    while time.process_time() - start < seconds:
        points.append(point := kernel.sample(point))
    draws = {name: torch.stack([point[name] for point in points]) for name in LATENT}
    draws = {name: kernel.transforms[name].inv(x)[None].numpy() for name, x in draws.items()}
    return time.process_time() - start, draws


def effective_sizes(draws):
    columns = np.concatenate([x.reshape(*x.shape[:2], -1) for x in draws.values()], -1)
    return np.array([az.ess(columns[..., k]) for k in range(columns.shape[-1])])


if __name__ == "__main__":
    torch.set_num_threads(1)
    arguments = EXAMPLE["simulate"]()[0], tpp.Hawkes(D=1)
    with warnings.catch_warnings(action="ignore"):  # load compiled code, which both samplers use
        tpp.nuts(EXAMPLE["model"], *arguments, draws=10, chains=1, seed=0, progress=False)
    runs = {"tpp.nuts": ours(arguments)}
    runs["Pyro's NUTS"] = pyros(arguments, runs["tpp.nuts"][1], float((sys.argv[1:] or [80])[0]))
    rates = {name: effective_sizes(draws) / seconds for name, (seconds, draws) in runs.items()}
    print("| Sampler | CPU s | Draws | Smallest bulk ESS/s | Median bulk ESS/s | Mean of spread |")
    print("|---|---|---|---|---|---|")
    for name, (seconds, draws) in runs.items():
        pairs = [(pick(rates[name]), pick(rates["Pyro's NUTS"])) for pick in (np.min, np.median)]
        cells = " | ".join(f"{rate:.1f} ({rate / base:.0f}×)" for rate, base in pairs)
        spread = draws["spread"]
        print(f"| {name} | {seconds:.1f} | {spread.size:,} | {cells} | {spread.mean():.2f} |")
