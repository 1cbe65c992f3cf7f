"""Fit 20,000 Hawkes events after rounding their times. Run `python benchmarks/rounding.py`."""

import tempfile

import numpy as np
from peers import workloads

import bayestpp as tpp

with tempfile.TemporaryDirectory() as folder, np.load(workloads.write(folder, "w1")) as workload:
    times, end = workload["t"], float(workload["T"])

print(
    "| Step | Ties as exact: `alpha` | `beta` | Default: `alpha` | `beta` |\n|---|---|---|---|---|"
)
for step in (0, 0.25, 0.5, 1.0):
    recorded = np.round(times / step) * step if step else times
    data = tpp.EventDataset(
        [tpp.MVEventData(recorded, T_obs=end)], token_roles=tpp.TokenRoles(True)
    )
    fits = [tpp.fit(tpp.Hawkes(), data, resolution=given, seed=0) for given in (0, None)]
    means = [f"{fit.samples[name].mean():.3f}" for fit in fits for name in ("alpha", "beta")]
    print(f"| {step or 'none'} | {' | '.join(means)} |")
