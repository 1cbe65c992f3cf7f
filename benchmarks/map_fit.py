"""A MAP fit of 100,000 Hawkes events of 5 types, decay learnt, beside maximum-likelihood peers.

Run: OMP_NUM_THREADS=1 python benchmarks/map_fit.py --peers FOLDER

FOLDER/kernels is an environment with `pip install intensify hawkes-rs tick numpydoc`. Times are the
least CPU seconds of up to three whole fits from arrays. The target is 2 times the fastest peer.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from peers import workloads

import bayestpp as tpp


def ours(path):
    arrays, seconds = dict(np.load(path)), []
    for _ in range(3):
        start = time.process_time()
        data = tpp.MVEventData(arrays["t"], arrays["m"], T_start=0, T_obs=arrays["T"])
        posterior = tpp.fit(tpp.Hawkes(), data, method="map", seed=0, progress=False)
        seconds.append(time.process_time() - start)
    value, beta = posterior.process.likelihood(data).item(), posterior.samples["beta"].item()
    return {"name": "bayestpp", "seconds": min(seconds), "value": value, "beta": beta}


def theirs(path, peers):
    command = [peers / "kernels/bin/python", Path(__file__).parent / "peers/mle_peer.py", path]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=600).stdout
    return [json.loads(line) for line in output.splitlines() if line.startswith(b"{")]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, help="without it, only bayestpp is timed")
    peers = parser.parse_args().peers
    with tempfile.TemporaryDirectory() as folder:
        path = workloads.write(folder, "w2", 5)
        rows, events = (
            [ours(path), *(theirs(path, peers) if peers else [])],
            len(np.load(path)["t"]),
        )
    print(f"| {events:,} events | CPU s | Against ours | Log-likelihood | Decay |")
    print("|---|---|---|---|---|")
    for row in rows:
        decay = "" if np.isnan(row["beta"]) else f"{row['beta']:.3f}"
        print(
            f"| {row['name']} | {row['seconds']:.2f} | {row['seconds'] / rows[0]['seconds']:.1f}× "
            f"| {row['value']:.1f} | {decay} |"
        )
