"""Time `read_events` on two million rows, beside the reader that it is built on.

Run `python benchmarks/reading.py`. The reader is pyarrow's, asked for a pandas frame with its own
choice of column types; pandas is there for scale. Each figure is the least CPU time of
three runs on one thread. The target is at most twice the reader's time.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

import bayestpp as tpp

ROWS, CUSTOMERS = 2_000_000, 20_000


def cases():
    """Each case's name, table, arguments and format."""
    rng = np.random.default_rng(0)
    seconds = np.sort(rng.uniform(0, 365 * 86400, ROWS))
    stamps = np.datetime64("2024-01-01") + (seconds * 1000).astype("m8[ms]")
    kinds = rng.choice(["view", "basket", "buy", "return", "review"], ROWS)
    customers = np.char.add("c", rng.integers(CUSTOMERS, size=ROWS).astype(str))
    numbers, marked = pa.table({"time": seconds, "kind": kinds}), {"time": "time", "mark": "kind"}
    yield "numbers, one sequence", numbers, marked, ","
    accented = pc.replace_substring(numbers["kind"], "e", "é")
    yield "the same, with accents", numbers.set_column(1, "kind", accented), marked, ","
    commas = pc.replace_substring(numbers["time"].cast(pa.string()), ".", ",")
    yield "the same, with decimal commas", numbers.set_column(0, "time", commas), marked, ";"
    yield "the same, in Parquet", numbers, marked, "parquet"
    orders = pa.table({"time": stamps, "kind": kinds, "customer": customers})
    options = {**marked, "sequence": "customer", "end": "latest"}
    yield f"timestamps, {CUSTOMERS:,} sequences, in time order", orders, options, ","
    yield "the same, in Parquet", orders, options, "parquet"
    yield "the same, shuffled, in CSV", orders.take(rng.permutation(ROWS)), options, ","


def written(table, path, form):
    """Write a file, and return pyarrow's and pandas' ways to read it."""
    if form == "parquet":
        parquet.write_table(table, path)
        return lambda: parquet.read_table(path).to_pandas(), lambda: pd.read_parquet(path)
    csv.write_csv(table, path, csv.WriteOptions(delimiter=form, quoting_style="none"))
    decimal, dates = "," if form == ";" else ".", ["time"] * ("customer" in table.column_names)
    options = None, csv.ParseOptions(delimiter=form), csv.ConvertOptions(decimal_point=decimal)
    return (
        lambda: csv.read_csv(path, *options).to_pandas(),
        lambda: pd.read_csv(path, sep=form, decimal=decimal, parse_dates=dates),
    )


def cpu_seconds(read, *args, **options):
    times = []
    for _ in range(3):
        start = time.process_time()
        read(*args, **options)
        times.append(time.process_time() - start)
    return min(times)


def main():
    pa.set_cpu_count(1)
    print(f"| {ROWS:,} rows | `read_events` | pyarrow | Ratio | pandas |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "events"
        for name, table, options, form in cases():
            arrow, pandas = map(cpu_seconds, written(table, path, form))
            ours = cpu_seconds(tpp.read_events, path, **options)
            print(
                f"| {name} | {ours:.2f} s | {arrow:.2f} s | {ours / arrow:.1f} | {pandas:.2f} s |"
            )


if __name__ == "__main__":
    main()
