"""SVI on large simulated Hawkes data: time, memory, and how often 90% intervals hold the truth.

Run: python benchmarks/large_svi.py [many] [long] [wide]

Each case is written to a CSV file, which a new process reads, fits and forecasts from: every
sequence's chance of an event within one unit of time, and of each type coming next. The peak
memory is that process's. The targets are about two minutes and under 4 GB.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import bayestpp as tpp

THREE_TYPES = {"mu": np.full(3, 0.2), "alpha": 0.1 + 0.2 * np.eye(3), "beta": 2.0}
WEIGHTS = np.random.default_rng(0).exponential(0.005, (100, 100))
CASES = {  # name: true parameters, sequences, and the length of each
    "many": (THREE_TYPES, 200_000, 9.0),
    "long": (THREE_TYPES, 1, 8.4e6),
    "wide": ({"mu": np.full(100, 0.005), "alpha": WEIGHTS, "beta": 2.0}, 1, 1.02e6),
}


def write(name, path):
    truth, count, end = CASES[name]
    empty = tpp.EventDataset([tpp.MVEventData([], T_start=0, T_obs=0)], D=len(truth["mu"]))
    start = empty[np.zeros(count, dtype=int)]
    data = tpp.Hawkes().at(**truth).sample(start, until=end, seed=0, max_events=10**8)
    columns = {"time": data.times, "type": data.types, "sequence": data.sequence_index}
    pyarrow.csv.write_csv(pa.table(columns), path)


def measure(name, path):
    truth, count, end = CASES[name]
    wall, cpu = time.perf_counter(), [time.process_time()]
    everyone = {"sequence": "sequence", "subjects": pd.DataFrame({"sequence": range(count)})}
    data = tpp.read_events(path, time="time", mark="type", start=0, end=end, **everyone)
    cpu.append(time.process_time())
    posterior = tpp.fit(tpp.Hawkes(), data, method="svi", seed=0, progress=False)
    cpu.append(time.process_time())
    ahead = posterior.forecast()
    ahead.cdf(1.0)
    ahead.mark_probs()
    cpu.append(time.process_time())
    wall, peak = time.perf_counter() - wall, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    table, true = posterior.summary(), np.concatenate(list(truth.values()), axis=None)
    held = ((table["lower"] < true) & (true < table["upper"])).mean()
    stages = " | ".join(f"{seconds:.1f}" for seconds in np.diff(cpu))
    return (
        f"| {len(data):,} | {len(data.times):,} | {len(table):,} | {stages} | {wall:.0f} "
        f"| {peak / 1e6:.1f} | {held:.0%} | {posterior.converged} |"
    )


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    print(
        "| Sequences | Events | Parameters | Read, CPU s | Fit, CPU s | Forecast, CPU s "
        "| All, wall s | Peak GB | Coverage | Converged |\n" + "|---" * 10 + "|"
    )
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as folder:
            in_new_process(write, name, f"{folder}/events.csv")
            print(in_new_process(measure, name, f"{folder}/events.csv"), flush=True)
