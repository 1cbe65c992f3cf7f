"""Backtest ETAS and Hawkes on the San Jacinto catalogue: python benchmarks/backtest.py [method].

It needs $BAYESTPP_DATA/earthquakes/san_jacinto_qtm_2008_2017.csv.gz. Each of 24 origins, 30 days
apart through 2016 and 2017, is fitted to everything since 2009, with 2008 as history.
"""

import os
import sys
from pathlib import Path

import numpy as np

import bayestpp as tpp

WAIT, YEAR_2009, YEAR_2016, END = 30, 366, 2922, 3653  # in days from 1 January 2008


def row(name, forecasts):
    inside = forecasts["observed"].between(forecasts["lower"], forecasts["upper"]).sum()
    score = forecasts["log_score"].sum() / forecasts["observed"].sum()
    width = (forecasts["upper"] - forecasts["lower"]).median()
    print(
        f"| {name} | {score:.3f} | {forecasts['crps'].mean():.1f} | {inside} of {len(forecasts)} "
        f"| {width:.0f} | {forecasts['capped_fraction'].max():.1%} |",
        flush=True,
    )


def main(method="map"):
    path = Path(os.environ["BAYESTPP_DATA"]) / "earthquakes/san_jacinto_qtm_2008_2017.csv.gz"
    data = tpp.read_events(path, time="time", magnitude="magnitude", start=0, end=END)
    origins = YEAR_2016 + WAIT * np.arange(24)
    print("| Model | Log score per event | CRPS | In the 90% interval | Median width | Capped |")
    print("|---|---|---|---|---|---|")
    for model in (tpp.ETAS(completeness_magnitude=1.0), tpp.Hawkes()):
        result = tpp.backtest(
            model, data.window(YEAR_2009), origins=origins, wait=WAIT, method=method
        )
        row(type(model).__name__, result.forecasts)
    row("Poisson", result.baseline)
    print(f"\n{result.forecasts['observed'].sum():,} events; fits by {method}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
