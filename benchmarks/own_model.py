"""The hierarchy of examples/hierarchy.py under `tpp.nuts` and under Pyro's own NUTS, on one core.

Our time is the whole call; Pyro's leaves out its warm-up, since its run is kept short.

Run: python benchmarks/own_model.py
"""

import runpy
import time
import warnings
from pathlib import Path

import arviz as az
import numpy as np
import pyro
import torch
from pyro.infer.autoguide import init_to_median

import bayestpp as tpp

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "hierarchy.py"))
LATENT = ("mu", "beta", "centre", "spread", "score")


def ours(*arguments):
    start = time.process_time()
    options = {"target_accept": 0.95, "cores": 1, "seed": 0, "progress": False}
    idata = tpp.nuts(EXAMPLE["model"], *arguments, **options)
    return start, {name: idata["posterior"][name].values for name in LATENT}


def pyros(*arguments):
    pyro.set_rng_seed(0)
    kernel = pyro.infer.NUTS(EXAMPLE["model"], init_strategy=init_to_median)
    ended = {}

    def clock(kernel, values, stage, step):
        ended[stage] = time.process_time()

    mcmc = pyro.infer.MCMC(kernel, 100, warmup_steps=60, hook_fn=clock, disable_progbar=True)
    mcmc.run(*arguments)
    draws = mcmc.get_samples(group_by_chain=True)
    return ended["Warmup"], {name: x.numpy() for name, x in draws.items()}


def measure(sampler, *arguments):
    """CPU seconds, the smallest bulk ESS, and the mean of `spread`."""
    start, draws = sampler(*arguments)
    seconds = time.process_time() - start
    columns = np.concatenate([x.reshape(*x.shape[:2], -1) for x in draws.values()], -1)
    ess = min(az.ess(columns[..., k]) for k in range(columns.shape[-1]))
    return seconds, ess, draws["spread"].mean()


if __name__ == "__main__":
    torch.set_num_threads(1)
    arguments = EXAMPLE["simulate"]()[0], tpp.Hawkes(D=1)
    with warnings.catch_warnings(action="ignore"):  # load compiled code, which both samplers use
        tpp.nuts(EXAMPLE["model"], *arguments, draws=10, chains=1, seed=0, progress=False)
    rows = {"tpp.nuts": measure(ours, *arguments), "Pyro's NUTS": measure(pyros, *arguments)}
    base = rows["Pyro's NUTS"][1] / rows["Pyro's NUTS"][0]
    print("| Sampler | CPU s | Smallest bulk ESS | ESS/s | Ratio | Mean of spread |")
    print("|---|---|---|---|---|---|")
    for name, (seconds, ess, mean) in rows.items():
        rate = ess / seconds
        print(
            f"| {name} | {seconds:.1f} | {ess:.0f} | {rate:.1f} | {rate / base:.0f}× | {mean:.2f} |"
        )
