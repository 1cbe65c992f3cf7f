"""Time the gated HMM beside hmmlearn and NumPyro.

Run `python benchmarks/hidden.py --peers FOLDER --data FOLDER` on an idle Linux machine. The first
folder (or BAYESTPP_PEERS) holds the Python environments `kernels`, with hmmlearn, and `numpyro`.
The second (or BAYESTPP_DATA) holds `therapy_cohort.py`.

Every run is a new process on one core. Our time is the whole `fit` call, from the arrays on; the
figure is the median of the calls after a process's first, which also imports libraries. NumPyro's
compilation is not counted. Samplers keep 2 chains of 500 draws.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

import numpy as np
from hawkes import figure, versus

HERE = Path(__file__).resolve().parent


def run(python, script, *options):
    """The JSON lines that a script prints; none if it is a peer that is not installed."""
    if not Path(python).exists():
        print(f"No result from {script}: there is no {python}.", file=sys.stderr)
        return []
    core = min(os.sched_getaffinity(0))
    output = subprocess.run(
        [python, HERE / f"peers/{script}.py", *options],
        check=True,
        stdout=subprocess.PIPE,
        env=os.environ | ({"PYTHONPATH": str(HERE.parent)} if python == sys.executable else {}),
        preexec_fn=lambda: os.sched_setaffinity(0, [core]),
    ).stdout
    return [json.loads(line) for line in output.splitlines() if line.startswith(b"{")]


def em(args):
    ours = run(sys.executable, "hmm_ours", "em")
    lines = run(args.peers / "kernels/bin/python", "hmmlearn_peer")
    mine, peer = ([line[args.clock] for line in x[1:]] for x in (ours, lines))
    theirs = {"hmmlearn": median(peer)} if peer else {}
    yield versus("seconds for 10 Baum–Welch steps, 2,000 × 100", median(mine), theirs, "3×", min)


def nuts(args):
    first, *later = run(sys.executable, "hmm_ours", "nuts")
    peers = {
        name: line
        for name, options in {"NumPyro": (), "NumPyro, dense": ("dense",)}.items()
        for line in run(args.peers / "numpyro/bin/python", "hmm_numpyro_peer", *options)
    }

    def speed(line):
        return line["min_ess"] / line[args.clock]

    theirs = {name: speed(line) for name, line in peers.items()}
    yield versus("ESS per second, 500 × 100", median(map(speed, later)), theirs, "10×")
    yield versus("the same, a process's first fit", speed(first), theirs, "")
    for name, line in peers.items():
        gap = np.abs(np.subtract(first["mean"], line["mean"]) / line["sd"]).max()
        yield f"furthest mean from that of {name}", f"{gap:.2f} sd", "", "", ""


def svi(args):
    (line,) = run(sys.executable, "hmm_ours", "svi", args.data)
    result = figure(line[args.clock]) + ("" if line["converged"] else " (with a warning)")
    yield "seconds for SVI on the cohort, 4 states, 9 items", result, "", "", "about 60"


def main():
    rows = {row.__name__: row for row in (em, nuts, svi)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--peers", type=Path, default=os.environ.get("BAYESTPP_PEERS", "peers"))
    parser.add_argument("--data", default=os.environ.get("BAYESTPP_DATA", "data"))
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
    parser.add_argument("--clock", choices=["wall_s", "cpu_s"], default="wall_s")
    args = parser.parse_args()
    print("| Measure | bayestpp | Beside, best first | Ratio | Target |\n|---|---|---|---|---|")
    for name in args.rows:
        for row in rows[name](args):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
