"""Time ETAS beside the direct sum over pairs of events, compiled by numba and in NumPyro.

Run `python benchmarks/etas.py --data FOLDER --peers FOLDER` on an idle Linux machine with two
cores or more. The data folder (or BAYESTPP_DATA) holds `earthquakes/ridgecrest_2019.csv` and
`earthquakes/san_jacinto_qtm_2008_2017.csv.gz`, with times in days. The peers' folder (or
BAYESTPP_PEERS) holds an environment named `numpyro`, as for `hawkes.py`.

Compilation and imports are left out on both sides. NumPyro is slow here, so it runs one short
chain with a dense metric, and none of its warm-up is counted. All of ours is.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")

import numba
import numpy as np
import pandas as pd
import torch
from peers.common import ess_rhat

import bayestpp as tpp

HERE = Path(__file__).resolve().parent
SITES = ("mu", "K", "alpha", "c", "p")
CATALOGUES = {  # file, completeness, end
    "San Jacinto": ("san_jacinto_qtm_2008_2017.csv.gz", 1.0, 3653.0),
    "Ridgecrest": ("ridgecrest_2019.csv", 2.95, 12.13880833),
}


@numba.njit(fastmath=True)
def direct(t, size, end, mu, K, alpha, c, p):
    """The log-likelihood and its gradient, with one logarithm and one exponential a pair."""
    weight, q = np.exp(alpha * size), 1 - p
    value, gradient = -mu * end, np.array([-end, 0.0, 0.0, 0.0, 0.0])
    for n in range(len(t)):
        total = by_alpha = by_c = by_p = 0.0
        for j in range(n):
            x = t[n] - t[j] + c
            log_x = np.log(x)
            term = weight[j] * np.exp(-p * log_x)
            total += term
            by_alpha += term * size[j]
            by_c += term / x
            by_p += term * log_x
        rate, x = mu + K * total, end - t[n] + c
        area = weight[n] * (x**q - c**q) / q
        value += np.log(rate) - K * area
        gradient[0] += 1 / rate
        gradient[1] += total / rate - area
        gradient[2] += K * (by_alpha / rate - size[n] * area)
        gradient[3] -= K * (p * by_c / rate + weight[n] * (x**-p - c**-p))
        logs = weight[n] * (x**q * np.log(x) - c**q * np.log(c))
        gradient[4] -= K * (by_p / rate + (area - logs) / q)
    return value, gradient


def load(folder, name):
    file, completeness, end = CATALOGUES[name]
    table = pd.read_csv(folder / "earthquakes" / file)
    data = tpp.MVEventData(table.time, magnitudes=table.magnitude, T_start=0, T_obs=end)
    return tpp.ETAS(completeness_magnitude=completeness).bind(data), data


def timed(function, repeats=1):
    """The last result, and the median of the seconds taken."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return result, float(np.median(seconds))


def least_ess(posterior):
    draws = (posterior.samples[name].numpy().reshape(posterior.chains, -1) for name in SITES)
    return min(ess_rhat(x)[0] for x in draws)


def san_jacinto(args):
    model, data = load(args.data, "San Jacinto")
    posterior, seconds = timed(lambda: tpp.fit(model, data, seed=0, cores=2, progress=False))
    health = f"ESS {least_ess(posterior):,.0f}, {len(posterior.problems)} warnings"
    yield "San Jacinto: default NUTS fit, 2 cores", f"{seconds:.1f} s ({health})", "", "", "30 s"

    def gradient(point):
        leaves = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in point]
        value = model.at(**dict(zip(SITES, leaves, strict=True))).likelihood(data)[0]
        return value.item(), np.array(torch.autograd.grad(value, leaves))

    arrays = (data.time_points, data.magnitudes - model.reference, data.T_obs)
    points = np.stack([posterior.samples[name][::1500] for name in SITES], 1)
    direct(arrays[0][:9], arrays[1][:9], arrays[2], *points[0])
    theirs, their_times = zip(
        *(timed(lambda x=x: direct(*arrays, *x)) for x in points), strict=True
    )
    ours, our_times = zip(*(timed(lambda x=x: gradient(x), 50) for x in points), strict=True)
    np.testing.assert_allclose([g for _, g in ours], [g for _, g in theirs], rtol=1e-2)
    fast, slow = np.median(our_times), np.median(their_times)
    shown = (f"{1e3 * fast:.2f} ms", f"numba direct sum {1e3 * slow:,.0f} ms")
    yield "San Jacinto: one gradient, through torch", *shown, f"{slow / fast:,.0f}×", "200×"
    error = max(abs(a[0] - b[0]) for a, b in zip(ours, theirs, strict=True)) / len(data)
    yield "San Jacinto: error per event at posterior draws", f"{error:.1e}", "", "", "1e-6"

    forecast = posterior.forecast(data)
    for what, ask in {"chance": forecast.cdf, "number": forecast.counts}.items():
        seconds = timed(lambda ask=ask: ask([1, 7, 30], min_magnitude=4), 3)[1]
        yield f"San Jacinto: {what} of M ≥ 4 in 1, 7 and 30 days", f"{seconds:.1f} s", "", "", ""


def ridgecrest(args):
    model, data = load(args.data, "Ridgecrest")
    fits = [
        timed(lambda s=s: tpp.fit(model, data, seed=s, cores=1, progress=False)) for s in range(3)
    ]
    ours = np.median([least_ess(posterior) / seconds for posterior, seconds in fits])
    measure = "Ridgecrest: least ESS per second, 1 core"
    if (peer := numpyro(args, model, data)) is None:
        yield measure, f"{ours:,.0f}", "no peer ran", "", "10×"
        return
    theirs = peer["min_ess"] / (peer["fit_wall_s"] * peer["sampling_share"])
    yield (
        measure,
        f"{ours:,.0f}",
        f"NumPyro direct sum {theirs:.3g}",
        f"{ours / theirs:.0f}×",
        "10×",
    )
    draws = fits[0][0].samples
    gap = max(abs(draws[k].mean() - x) / draws[k].std() for k, x in peer["mean"].items())
    yield "Ridgecrest: furthest mean from NumPyro's", f"{gap:.2f} sd", "", "", ""


def numpyro(args, model, data):
    core = [min(os.sched_getaffinity(0))]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "catalogue.npz"
        np.savez(file, t=data.time_points, size=data.magnitudes - model.reference, T=data.T_obs)
        command = [args.peers / "numpyro/bin/python", HERE / "peers/etas_peer.py", file]
        command += ["--chains", "1", "--warmup", "200", "--draws", "300"]
        try:
            output = subprocess.check_output(
                command, timeout=args.timeout, preexec_fn=lambda: os.sched_setaffinity(0, core)
            )
        except (OSError, subprocess.SubprocessError) as error:
            print(f"No result from NumPyro: {error}", file=sys.stderr)
            return None
    return json.loads(output.splitlines()[-1])


def scaling(args):
    """A gradient on simulated catalogues of up to a million events."""
    values = {"mu": 1.0, "K": 0.02, "alpha": 1.0, "c": 0.01, "p": 1.2}
    model = tpp.ETAS(completeness_magnitude=3)
    for size in (10_000, 100_000, 1_000_000):
        data = model.at(**values).sample(num_steps=size, seed=0)
        seconds = timed(lambda data=data: model.at(**values).likelihood(data), 7)[1]
        yield f"Simulated: one scan of {size:,} events", f"{1e3 * seconds:.1f} ms", "", "", ""


ROWS = {row.__name__: row for row in (san_jacinto, ridgecrest, scaling)}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, default=os.environ.get("BAYESTPP_DATA", "data"))
    parser.add_argument("--peers", type=Path, default=os.environ.get("BAYESTPP_PEERS", "peers"))
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--timeout", type=float, default=180, help="seconds for NumPyro")
    args = parser.parse_args()
    tpp.fit(*load(args.data, "Ridgecrest"), draws=300, seed=0, progress=False)  # compile and import
    print("| Measure | bayestpp | Beside | Ratio | Target |\n|---|---|---|---|---|")
    for name in args.rows:
        for row in ROWS[name](args):
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
