"""Every model through every interface, in CPU seconds on one thread, and how its cost scales.

Run: python benchmarks/surface.py [--models all] [--sizes 100 1000000] (see --help)

Fits use the defaults, and a * marks one that warned; but from 100,000 events NUTS is one chain of
100 draws. `pyro` is one step of Pyro's own SVI. The later columns use the SVI fit (1,000 draws, or
200 for a network). Forecasts are for up to 20 sequences: `cdf` at 20 waits, `quantile` at 3 levels,
`counts` over 10 mean gaps. `simulate` makes as many events as the row has, and `evaluate` scores
them all. `idata` includes the log-likelihood. `cli` reads a CSV file, fits by MAP, saves, loads and
forecasts. Start-up and loading compiled code are left out.

A row of a million events is first run on a tenth of them, but for forecasts, `evaluate` and
`report`. A cell that took over a tenth of the cap is not run again: it shows ten times that cost,
marked ≈. Any cell is stopped at twice the cap.

The scaling check times fixed work on new data (a likelihood, its gradient and a forecast) and a
MAP fit, at two sizes. Ten times the events may cost 12 times the time and the memory.
"""

import argparse
import contextlib
import io
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FITS = ("nuts", "svi", "map")
FORECASTS = ("cdf", "quantile", "mark_probs", "mean", "counts")
COLUMNS = (*FITS, "pyro", *FORECASTS, "simulate", "evaluate", "idata", "report", "cli")
BOUNDED = (*FORECASTS, "evaluate", "report")  # their cost is far from proportional to the events
REPRESENTATIVE = (  # each class, and the variants that have code of their own; the slowest first
    "neural",
    "intensity_free",
    "hawkes_inhibitive",
    "hawkes_power_law",
    "etas",
    "markov_modulated",
    "gated_hmm",
    "self_correcting",
    "renewal",
    "poisson_spline",
    "hawkes",
    "poisson",
)
LARGE = 100_000
OPTIONS = {"etas": {"completeness_magnitude": 3}}
LEAST_SECONDS, LEAST_MB = 0.005, 10  # smaller costs are noise, so ratios are taken against these


class OverCap(KeyboardInterrupt):
    """Stops a cell as Ctrl-C would, chains included."""


def timed(job, cap):
    """The CPU seconds of `job()`, or text if there are none; and its result."""

    def stop(*_):
        raise OverCap

    signal.signal(signal.SIGPROF, stop)
    start = time.process_time()
    try:
        signal.setitimer(signal.ITIMER_PROF, cap, 1.0)
        try:
            result = job()
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    except BaseException as error:  # compiled code may wrap the interruption
        if time.process_time() - start > 0.9 * cap:
            return f">{cap:g}", None
        if not isinstance(error, Exception):
            raise
        print(f"{sys.argv[-1]}: {error!r}", file=sys.stderr)
        return "error", None
    return time.process_time() - start, result


class Cells:
    """One model on one table. Each column is a method; `posterior` serves the later ones."""

    def __init__(self, name, size, many, posterior=None, seed=0):
        import surface_data

        self.name, self.size, self.posterior = name, size, posterior
        read, self.frame, self.reading = surface_data.table(name, size, many, seed)
        self.data, self.model = read(self.frame, **self.reading), self.create()
        self.few = self.data[: min(len(self.data), 20)]

    def create(self):
        from bayestpp.models.registry import create_model

        return create_model(self.name, **OPTIONS.get(self.name, {}))

    def job(self, column, **options):
        if column in FITS:
            return lambda: self.fit(column, **options)
        return (lambda: self.forecast(column)) if column in FORECASTS else getattr(self, column)

    def fit(self, method, **options):
        import bayestpp as tpp

        if method == "nuts" and self.size >= LARGE:
            options = {"chains": 1, "draws": 100} | options
        return tpp.fit(
            self.model, self.data, method=method, cores=1, seed=0, progress=False, **options
        )

    def forecast(self, column):
        ahead, waits = self.posterior.forecast(self.few), list(range(1, 21))
        arguments = {"cdf": [waits], "quantile": [[0.1, 0.5, 0.9]], "counts": [10]}
        return getattr(ahead, column)(*arguments.get(column, []))

    def pyro(self):
        """Sets up Pyro's SVI, and returns its step."""
        import pyro

        pyro.clear_param_store()
        model = self.model.bind(self.data)
        guides = pyro.infer.autoguide
        guide = guides.AutoNormal(model, init_loc_fn=guides.init_to_median, init_scale=1e-7)
        svi = pyro.infer.SVI(model, guide, pyro.optim.Adam({"lr": 1e-7}), pyro.infer.Trace_ELBO())
        svi.step(self.data)
        return lambda: svi.step(self.data)

    def point(self, gradient=False):
        """The model at one draw."""
        draws = self.posterior.process.parameters
        values = {k: x[0].clone().requires_grad_(gradient) for k, x in draws.items()}
        return self.posterior.model.at(**values)

    def simulate(self):
        steps = self.size // len(self.data)
        return self.point().sample(self.data, num_steps=steps, seed=0)

    def evaluate(self):
        import bayestpp as tpp

        return tpp.evaluate_tpp(self.posterior, self.data)

    def idata(self):
        from dataclasses import replace

        return replace(self.posterior, data=self.data).idata["log_likelihood"]["events"].values

    def report(self):
        from dataclasses import replace

        import bayestpp as tpp

        with tempfile.TemporaryDirectory() as folder:
            tpp.write_report(replace(self.posterior, data=self.data), f"{folder}/report.html")

    def cli(self):
        from bayestpp.cli import main

        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            table, saved = f"{folder}/events.csv", f"{folder}/fit.nc"
            self.frame.to_csv(table, index=False)
            flags = [f"--{name}={value}" for name, value in self.reading.items()]
            flags += [f"--set={name}={x}" for name, x in OPTIONS.get(self.name, {}).items()]
            fit = ["fit", table, f"--model={self.name}", "--method=map", "-o", saved, *flags]
            for command in (fit, ["forecast", saved, "--within=5"]):
                with contextlib.redirect_stderr(io.StringIO()) as errors:
                    if main([*command, "--json"]):
                        raise RuntimeError(errors.getvalue())

    def fixed_work(self):
        self.point(gradient=True).likelihood(self.data).sum().backward()
        return self.posterior.forecast(self.data).cdf(1)

    def measure(self, column, cap):
        """The column's seconds, and a mark for a fit that warned."""
        seconds, result = timed(self.job(column), cap)
        if column == "pyro" and result:
            seconds, _ = timed(result, cap)
        if column == "svi" and result is not None:
            self.posterior = result
        short = column == "nuts" and self.size >= LARGE
        return seconds, "*" * (column in FITS and not (short or result is None or result.converged))


def table_row(name, size, many, posterior, args):
    cells, found = Cells(name, size, many, posterior, args.seed), {}
    if size >= 10 * LARGE:
        tenth = Cells(name, size // 10, many, posterior, args.seed)
        for column in (column for column in args.columns if column not in BOUNDED):
            seconds, mark = tenth.measure(column, args.cap)
            if isinstance(seconds, str):
                found[column] = seconds.replace(f"{args.cap:g}", f"{10 * args.cap:g}")
            elif seconds > args.cap / 10:
                found[column] = f"≈{float(f'{10 * seconds:.2g}'):.0f}{mark}"
        cells.posterior = tenth.posterior
    for column in (column for column in args.columns if column not in found):
        seconds, mark = cells.measure(column, 2 * args.cap)
        found[column] = shown(seconds) + mark
    head = {"Model": f"`{name}`", "Events": f"{size:,}", "Sequences": f"{len(cells.data):,}"}
    return head | {column: found[column] for column in args.columns}


def shown(seconds):
    if isinstance(seconds, str):
        return seconds
    if seconds < 0.005:
        return "<0.01"
    return f"{seconds:.{0 if seconds >= 9.95 else 1 if seconds >= 0.995 else 2}f}"


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def scaling(name, size, small, cap):
    """Costs at a tenth of `size` and at `size`. Memory is the peak's growth in the fixed work."""
    small.fixed_work()
    start, (low, high) = peak_mb(), ({}, {})
    both = [(low, size // 10), (high, size)]
    for label, column in [("Fixed work, s", "fixed_work"), ("MAP, s", "map")]:
        limit = cap
        for costs, events in both:
            costs[label] = timed(Cells(name, events, False, small.posterior).job(column), limit)[0]
            costs.setdefault("Memory, MB", peak_mb() - start)
            if isinstance(costs[label], str):
                break
            limit = max(cap, round(13 * costs[label] + 0.5))  # enough for a verdict
    row, ratios = {}, []
    for label, before in low.items():
        after = high.get(label, "not run")
        row[label] = f"{shown(before)} → {shown(after)}"
        if not isinstance(before, str) and after != "not run":
            least = LEAST_MB if "MB" in label else LEAST_SECONDS
            ratios.append(float("inf") if isinstance(after, str) else after / max(before, least))
            row[label] += "" if isinstance(after, str) else f" ({ratios[-1]:.1f}×)"
    verdict = "no" if max(ratios, default=0) > 12 else "yes" if len(ratios) == 3 else "unknown"
    return row | {"Within 12×": verdict}


def work(name, args):
    """Print each of a model's rows as a line of JSON."""
    warnings.simplefilter("ignore")
    small = Cells(name, 100, False)
    small.posterior = small.fit("svi")
    if args.scaling:
        row = scaling(name, args.scaling, small, args.cap)
        print(json.dumps({"table": "scaling", "Model": name, **row}), flush=True)
    for column in args.columns:  # loads what it needs
        quick = {"draws": 10, "warmup": 10, "chains": 1} if column == "nuts" else {"steps": 2}
        timed(small.job(column, **quick), 120.0)
    for size in args.sizes:
        for shape in args.shapes:
            cells = table_row(name, size, shape == "many", small.posterior, args)
            print(json.dumps({"table": "surface", **cells}), flush=True)


def run(name, args):
    """A model's rows, from a process of its own."""
    cells = len(args.columns) * (1 + 2 * len(args.sizes)) + 4
    threads = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, __file__, *sys.argv[1:], "--worker", name]
    env = os.environ | threads | {"PYTHONPATH": path}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as worker:
        try:
            output = worker.communicate(timeout=300 + 2 * cells * args.cap)[0]
        except subprocess.TimeoutExpired:
            worker.kill()
            output = worker.communicate()[0]
    if worker.returncode:
        print(f"{name} ended early, with status {worker.returncode}.", file=sys.stderr)
    return [json.loads(line) for line in output.splitlines() if line.startswith('{"table"')]


def print_row(row, first):
    if first:
        print("| " + " | ".join(row) + " |\n" + "|---" * len(row) + "|")
    print("| " + " | ".join(row.values()) + " |", flush=True)


def parse():
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    add = parser.add_argument
    add("--models", nargs="+", default=REPRESENTATIVE, help="names, or all")
    add("--sizes", nargs="*", type=int, default=[100], help="numbers of events")
    add("--shapes", nargs="+", choices=["one", "many"], default=["one", "many"])
    add("--columns", nargs="*", choices=COLUMNS, default=COLUMNS)
    add("--scaling", type=int, default=0, help="run the scaling check, with this larger size")
    add("--cap", type=float, default=100, help="CPU seconds that a cell should stay under")
    add("--seed", type=int, default=0, help="of the rows' data")
    add("--jobs", type=int, default=2, help="models at a time")
    add("--worker", help=argparse.SUPPRESS)
    return parser.parse_args()


def main():
    args = parse()
    if args.worker:
        return work(args.worker, args)
    if list(args.models) == ["all"]:
        from bayestpp.models.registry import MODELS

        args.models = list(MODELS)
    tables = {"surface": [], "scaling": []}
    with ThreadPoolExecutor(args.jobs) as pool:
        for rows in pool.map(lambda name: run(name, args), args.models):
            for row in rows:
                tables[table := row.pop("table")].append(row)
                if table == "surface":
                    print_row(row, len(tables[table]) == 1)
    print()
    for k, row in enumerate(tables["scaling"]):
        print_row(row, k == 0)


if __name__ == "__main__":
    main()
