"""Held-out log-likelihood per event on the EasyTPP splits.

    python benchmarks/neural_scores.py results.jsonl taxi neural,nhp --seeds 0,1,2

Each fit trains on `train`, stops on `dev` and is scored on `test`, on taxi also with
every time moved by up to half a second. It is appended to the results file, and is not run again.
A fit takes minutes; with no names, the file's table is printed.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
from neural_data import read_splits, scores

import bayestpp as tpp

PRESETS = ("rmtpp", "thp", "sahp", "nhp")


def jittered(data, step):
    times = data.times + np.random.default_rng(0).uniform(-step / 2, step / 2, len(data.times))
    order = np.lexsort((times, data.sequence_index))
    times = times[order]
    return data.replace(times=times, types=data.types[order], T_obs=times[data.offsets[1:] - 1])


def measure(dataset, name, seed):
    splits, start = read_splits(dataset), time.process_time()
    model = tpp.Hawkes(decay="pair") if name == "hawkes_pair" else tpp.create_model(name)
    options = {"validation": splits["dev"]} if isinstance(model, tpp.Neural) else {"method": "map"}
    if name in PRESETS:
        options["draws"] = 40  # quadrature makes each draw slow to score
    posterior = tpp.fit(model, splits["train"], seed=seed, **options)
    result = {"cpu_seconds": time.process_time() - start}
    pooled, members = scores(posterior, splits["test"])
    result |= {"pooled": pooled, "single": np.mean(members)}
    if dataset == "taxi" and name not in PRESETS:
        result["jitter"] = scores(posterior, jittered(splits["test"], 1 / 3600))[0] - pooled
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("dataset", nargs="?", choices=("taxi", "earthquake"), default="taxi")
    parser.add_argument("names", nargs="?", default="")
    parser.add_argument("--seeds", default="0,1,2")
    given = parser.parse_args()
    given.results.touch()
    rows = [json.loads(line) for line in given.results.read_text().splitlines()]
    for seed in map(int, given.seeds.split(",")):
        for name in filter(None, given.names.split(",")):
            key = {"dataset": given.dataset, "model": name, "seed": seed}
            if not any(key.items() <= row.items() for row in rows):
                rows.append(key | measure(given.dataset, name, seed))
                with given.results.open("a") as file:
                    print(json.dumps(rows[-1]), file=file)
    print("| Data | Model | Seeds | Pooled | Range | One network | Jitter | CPU s a fit |")
    print("|---" * 8 + "|")
    for (dataset, name), runs in pd.DataFrame(rows).groupby(["dataset", "model"]):
        pooled, jitter = runs["pooled"], runs.get("jitter", pd.Series([np.nan])).abs().max()
        print(
            f"| {dataset} | {name} | {len(runs)} | {pooled.mean():.4f} | {pooled.min():.4f} to "
            f"{pooled.max():.4f} | {runs['single'].mean():.4f} | {jitter:.4f} | "
            f"{runs['cpu_seconds'].mean():.0f} |"
        )


if __name__ == "__main__":
    main()
