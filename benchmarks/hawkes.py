"""Time the exponential Hawkes fit beside NumPyro, PyMC, Stan, Pyro and compiled kernels.

Run `python benchmarks/hawkes.py --peers FOLDER` on an idle Linux machine with two cores or more.
FOLDER (or BAYESTPP_PEERS) holds one Python 3.12 environment for each line:

    numpyro   pip install numpyro
    pymc      pip install pymc nutpie numba
    kernels   pip install intensify hawkes-rs tick numpydoc
    stan      conda-forge's cmdstan, and pip install cmdstanpy (for --slow)

The workloads are simulated: w1s has 1,000 events, w1 20,000, and w2 20,000 of five types. Every
run is a new process on one core. Samplers keep 2 chains of 500 draws, and a peer's figure is that
of its best setting. The peers warm up for 500 steps, and bayestpp for as long as it chooses.

Our time is the whole `fit` call. A process's first call also imports libraries and loads compiled
code. It is used where the peers' compilation counts; elsewhere we take the median of later calls.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from statistics import median

import numpy as np
from peers import workloads

HERE = Path(__file__).resolve().parent
SEEDS = 5
SAMPLERS = {  # name: environment, script, options
    "NumPyro": ("numpyro", "numpyro_peer", ()),
    "NumPyro, dense": ("numpyro", "numpyro_peer", ("--dense", 1)),
    "PyMC": ("pymc", "pymc_peer", ()),
    "PyMC, low-rank": ("pymc", "pymc_peer", ("--adaptation", "low_rank")),
}
SLOW_SAMPLERS = {"Stan": ("stan", "stan_peer", ()), "Pyro": (None, "pyro_peer", ())}


class Bench:
    """Runs each script once, and makes the table's rows from what they print."""

    def __init__(self, folder, peers, slow, timeout):
        self.folder, self.peers, self.timeout = folder, peers, timeout
        self.samplers = SAMPLERS | (SLOW_SAMPLERS if slow else {})
        self.run, self.data = cache(self._run), cache(self._data)

    def _data(self, workload):
        name, _, stretch = workload.partition("x")
        return workloads.write(self.folder, name, int(stretch or 1))

    def _run(self, environment, script, workload, *options, cores=1):
        """The JSON lines that a script prints; none if it is a peer that is absent or fails."""
        python = self.peers / environment / "bin/python" if environment else sys.executable
        command = [python, HERE / f"peers/{script}.py", self.data(workload), *map(str, options)]
        allowed = sorted(os.sched_getaffinity(0))[:cores]
        paths = os.pathsep.join([str(HERE.parent), os.environ.get("PYTHONPATH", "")])
        try:
            output = subprocess.run(
                command,
                check=True,
                stdout=subprocess.PIPE,
                timeout=self.timeout,
                env=os.environ | ({} if environment else {"PYTHONPATH": paths}),
                preexec_fn=lambda: os.sched_setaffinity(0, allowed),
            ).stdout
        except (OSError, subprocess.SubprocessError) as error:
            if script == "ours":
                raise
            print(f"No result from {script} on {workload}: {error}", file=sys.stderr)
            return []
        return [json.loads(line) for line in output.splitlines() if line.startswith(b"{")]

    def ours(self, workload, *options, repeats=1 + SEEDS, cores=1):
        self.run(None, "ours", workload.partition("x")[0], "--draws", 10)  # fills numba's cache
        options = (*options, "--repeats", repeats, "--cores", cores)
        return self.run(None, "ours", workload, *options, cores=cores)

    def theirs(self, workload):
        return {
            name: line
            for name, (environment, script, options) in self.samplers.items()
            for line in self.run(environment, script, workload, *options)
        }

    def _sampling(self, workload, target):
        theirs = {name: line["min_ess_per_s"] for name, line in self.theirs(workload).items()}
        first, *later = (line["min_ess_per_s"] for line in self.ours(workload))
        default = self.ours(workload, "--chains", 4, "--draws", 1000, repeats=2)[-1]
        yield versus(f"ESS per second, {workload}", median(later), theirs, target)
        yield versus("the same, a process's first fit", first, theirs, "")
        yield versus("the same, our default 4 × 1,000", default["min_ess_per_s"], theirs, "")

    def w1(self):
        yield from self._sampling("w1", "4×")

    def w2(self):
        yield from self._sampling("w2", "25×")

    def w1s(self):
        theirs = {
            name: line["min_ess"] / (line["compile_s"] + line["fit_wall_s"])
            for name, line in self.theirs("w1s").items()
        }
        first, *later = (line["min_ess_per_s"] for line in self.ours("w1s"))
        yield versus("ESS per second with compilation, w1s, first fit", first, theirs, "5×")
        yield versus("the same, our later fits", median(later), theirs, "")

    def gradient(self):
        for workload in ("w1", "w2"):
            (ours,) = self.run(None, "ours", workload, "--task", "gradient")
            lines = self.run("kernels", "kernels_peer", workload)
            lines = lines + self.run("numpyro", "numpyro_peer", workload, "--kernel_only", 1)
            theirs = {name: us for line in lines for name, us in line["us_per_grad"].items()}
            ours = ours["us_per_grad"]["bayestpp"]
            yield versus(f"µs for a gradient, {workload}", ours, theirs, "2×", best=min)

    def simulation(self):
        single = [(workload, 1) for workload in ("w1s", "w1", "w2", "w1x50", "w2x50")]
        for workload, paths in [*single, ("w1s", 1000)]:
            (ours,) = self.run(None, "ours", workload, "--task", "simulation", "--repeats", paths)
            lines = self.run("kernels", "kernels_peer", workload)
            theirs = {name: n / 1e6 for line in lines for name, n in line["events_per_s"].items()}
            measure = f"million events simulated a second, {workload.replace('x', ' × ')}"
            measure += f", {paths:,} paths in our one call" * (paths > 1)
            yield versus(measure, ours["events_per_s"] / 1e6, theirs, "1.5×")

    def start(self):
        theirs = {
            name: line["start_to_posterior_s"]
            for name, (environment, script, options) in SAMPLERS.items()
            if environment == "numpyro"
            for line in self.run(environment, script, "w1s", *options)
        }
        ours = self.ours("w1s")[0]["start_to_posterior_s"]
        yield versus("seconds from script start to posterior, w1s", ours, theirs, "1×", best=min)

    def cores(self):
        one, two = (seconds(self.ours("w1", cores=cores)) for cores in (1, 2))
        yield versus("seconds for 2 chains on 2 cores, w1", two, {"1 core": one}, "1.6×", best=min)

    def scaling(self):
        small, large = self.ours("w1"), self.ours("w1x10", repeats=3)
        memory = large[0]["peak_mb"], small[0]["peak_mb"]
        for what, (a, b) in {
            "seconds": (seconds(large), seconds(small)),
            "peak MB": memory,
        }.items():
            yield (
                f"{what}, 10 × the events of w1",
                figure(a),
                f"w1 {figure(b)}",
                f"{a / b:.1f}×",
                "≤ 12×",
            )

    def bands(self):
        (line,) = self.run(None, "ours", "w1x10", "--task", "bands")
        result = f"{line['seconds']:.1f} s, {line['peak_mb']:,.0f} MB"
        yield "CDF with bands, 10,000 × 1,000 × 10", result, "", "", "10 s, 2,000 MB"

    def agreement(self):
        for workload, stan in json.loads((HERE / "peers/stan_reference.json").read_text()).items():
            lines = self.ours(workload)
            error = np.abs(np.array([line["mean"] for line in lines]) - stan["mean"]) / stan["sd"]
            rhat = max(line["max_rhat"] for line in lines)
            divergences = sum(line["divergences"] for line in lines)
            result = f"{error.max():.2f} sd (R-hat ≤ {rhat:.3f}, {divergences} divergences)"
            measure = f"furthest mean from Stan's, {workload}, {len(lines)} seeds"
            yield measure, result, "", "", "0.2 sd"


ROWS = (
    "w1",
    "w2",
    "w1s",
    "gradient",
    "simulation",
    "start",
    "cores",
    "scaling",
    "bands",
    "agreement",
)


def seconds(lines):
    return median(line["fit_wall_s"] for line in lines[1:])


def figure(x):
    return f"{x:,.0f}" if x >= 100 else f"{x:.3g}"


def versus(measure, ours, theirs, target, best=max):
    """A row that compares our figure with the best of theirs."""
    if not theirs:
        return measure, figure(ours), "no peer ran", "", target
    ranked = sorted(theirs, key=theirs.get, reverse=best is max)
    ratio = ours / theirs[ranked[0]] if best is max else theirs[ranked[0]] / ours
    shown = ranked if target else ranked[:1]
    peers = "; ".join(f"{name} {figure(theirs[name])}" for name in shown)
    return measure, figure(ours), peers, f"{ratio:.1f}×", target


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--peers", type=Path, default=os.environ.get("BAYESTPP_PEERS", "peers"))
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--slow", action="store_true", help="also run Stan and Pyro's own NUTS")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for any one script")
    args = parser.parse_args()
    print("| Measure | bayestpp | Beside, best first | Ratio | Target |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(folder, args.peers, args.slow, args.timeout)
        for name in args.rows:
            for row in getattr(bench, name)():
                print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
