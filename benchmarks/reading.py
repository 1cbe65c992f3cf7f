"""Time `read_events` on two million rows, beside the reader that it is built on.

Run `python benchmarks/reading.py`. The reader is pyarrow's, asked for a pandas frame with its own
choice of column types; `pandas.read_csv` is there for scale. Each figure is the least CPU time of
three runs on one thread. The target is at most twice the reader's time.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import bayestpp as tpp

ROWS, CUSTOMERS = 2_000_000, 20_000


def cases():
    """Each case's name, table and arguments."""
    rng = np.random.default_rng(0)
    seconds = np.sort(rng.uniform(0, 365 * 86400, ROWS))
    stamps = np.datetime64("2024-01-01") + (seconds * 1000).astype("m8[ms]")
    kinds = rng.choice(["view", "basket", "buy", "return", "review"], ROWS)
    customers = np.char.add("c", rng.integers(CUSTOMERS, size=ROWS).astype(str))
    marked = {"time": "time", "mark": "kind"}
    yield "numbers, one sequence", pa.table({"time": seconds, "kind": kinds}), marked
    orders = pa.table({"time": stamps, "kind": kinds, "customer": customers})
    options = {**marked, "sequence": "customer", "end": "latest"}
    yield f"timestamps, {CUSTOMERS:,} sequences, in time order", orders, options
    yield "the same, shuffled", orders.take(rng.permutation(ROWS)), options


def cpu_seconds(read, *args, **options):
    times = []
    for _ in range(3):
        start = time.process_time()
        read(*args, **options)
        times.append(time.process_time() - start)
    return min(times)


def main():
    pa.set_cpu_count(1)
    print(f"| {ROWS:,} rows of CSV | `read_events` | pyarrow | Ratio | `pandas.read_csv` |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "events.csv"
        for name, table, options in cases():
            pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))
            ours = cpu_seconds(tpp.read_events, path, **options)
            arrow = cpu_seconds(lambda: pyarrow.csv.read_csv(path).to_pandas())
            dates = ["time"] if "sequence" in options else None
            pandas = cpu_seconds(pd.read_csv, path, parse_dates=dates)
            print(
                f"| {name} | {ours:.2f} s | {arrow:.2f} s | {ours / arrow:.1f} | {pandas:.2f} s |"
            )


if __name__ == "__main__":
    main()
