"""AUC and Brier score of early outcome predictions, beside logistic regression.

Run `python benchmarks/outcomes.py --data FOLDER`, or set BAYESTPP_DATA. FOLDER holds
`therapy_cohort.py`, which simulates the cohort, and the trials in `symptoms/`.

The cohort is trained on one seed and tested on another. Each trial is cross-validated in five
stratified folds, three times over; people with no known outcome only ever train the HMM. Logistic
regression is fitted anew for each horizon, on the scores so far with the last one carried forward.
"""

import argparse
import os
import runpy
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

import bayestpp as tpp

TWO, FOUR = (0, 1), (0, 0, 1, 1)


COHORT = {  # name: whether the items are summed, and the options
    "2 states": (False, {"state_labels": TWO}),
    "4 states": (False, {"state_labels": FOUR}),
    "4 states, no gate": (False, {"state_labels": FOUR, "gate": None}),
    "4 states, relative, on totals": (True, {"state_labels": FOUR, "emission": "relative"}),
}
TRIALS = {  # name: file, column, the last weeks seen, and the emissions to try
    "NIMH": ("nimh_schizophrenia.csv", "imps79o", (1, 3), ("categorical", "ordinal")),
    "antidepressant": (
        "antidepressant_dia.csv",
        "hamd17",
        (2, 4),
        ("categorical", "ordinal", "relative"),
    ),
}


def measures(chance, outcome):
    """AUC and Brier score."""
    wins = stats.mannwhitneyu(chance[outcome], chance[~outcome]).statistic
    return wins / (outcome.sum() * (~outcome).sum()), np.mean((chance - outcome) ** 2)


def logistic(train, test, steps):
    """The chance of label 1, with a ridge penalty of 1 on standardised scores."""
    train = train[pd.notna(train.labels)]
    x, new = (
        pd.DataFrame(np.stack(data.first(steps).totals().scores)).replace(-1, np.nan).ffill(axis=1)
        for data in (train, test)
    )
    x, new = (((frame - x.mean()) / x.std()).fillna(0).assign(one=1).values for frame in (x, new))
    y, penalty = (train.labels == 1).astype(float), np.append(np.ones(steps), 0)

    def loss(w):
        z = x @ w
        value = (np.logaddexp(0, z) - y * z).sum() + penalty @ w**2 / 2
        return value, (special.expit(z) - y) @ x + penalty * w

    return special.expit(new @ optimize.minimize(loss, np.zeros(steps + 1), jac=True).x)


def predictions(options, train, test, horizons, method):
    """The chance of label 1 after each number of steps; `options` None is logistic regression."""
    if options is None:
        return [logistic(train, test, steps) for steps in horizons]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tpp.ConvergenceWarning)
        posterior = tpp.fit(tpp.GatedHMM(**options), train, method=method, draws=200, seed=0)
    answers = (posterior.forecast(test.first(steps)).outcome() for steps in horizons)
    return [answer["estimate"].sel(label=1).values for answer in answers]


def show(name, figures):
    print(f"| {name} | " + " | ".join(f"{x:.3f}" for x in np.ravel(figures)) + " |", flush=True)


def header(title, horizons):
    cells = [f"{measure}, {when}" for when in horizons for measure in ("AUC", "Brier")]
    print(f"\n| {title} | {' | '.join(cells)} |\n|{'---|' * (len(cells) + 1)}")


def cohort(folder, seeds, method):
    simulate = runpy.run_path(str(folder / "therapy_cohort.py"))["cohort"]
    train, test = (tpp.StepData(*simulate(seed)) for seed in seeds)
    header(f"Cohort, seed {seeds[0]} to {seeds[1]}", ["5 weeks", "12 weeks"])
    for name, (summed, options) in (COHORT | {"logistic regression": (True, None)}).items():
        data = (train.totals(), test.totals()) if summed else (train, test)
        chances = predictions(options, *data, (5, 12), method)
        show(name, [measures(chance, test.labels == 1) for chance in chances])


def trial(folder, title, method, repeats):
    file, column, weeks, emissions = TRIALS[title]
    shared = {"state_labels": FOUR, "gate": tpp.Gate(label=1)}
    models = {f"4 states, {name}": shared | {"emission": name} for name in emissions}
    data = tpp.read_scores(
        folder / "symptoms" / file, sequence="id", step="week", scores=column, label="response"
    )
    if title == "NIMH":  # its scale is 1 to 4, and the gate's relative change needs a zero
        data = tpp.StepData([np.maximum(x - 1, -1) for x in data.scores], data.labels)
    known, outcome = pd.notna(data.labels), data.labels == 1
    header(f"{title}, {known.sum()} outcomes", [f"to week {week}" for week in weeks])
    for name, options in (models | {"logistic regression": None}).items():
        figures = []
        for repeat in range(repeats):
            order = np.lexsort([np.random.default_rng(repeat).random(len(data)), outcome, known])
            fold, chances = np.where(known, order.argsort() % 5, -1), np.zeros((2, len(data)))
            for k in range(5):
                split = data[fold != k], data[fold == k]
                chances[:, fold == k] = predictions(options, *split, np.add(weeks, 1), method)
            figures.append([measures(chance[known], outcome[known]) for chance in chances])
        show(name, np.mean(figures, 0))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    folder = os.environ.get("BAYESTPP_DATA")
    parser.add_argument("--data", type=Path, default=folder, required=not folder)
    parser.add_argument(
        "--only", nargs="+", choices=["cohort", *TRIALS], default=["cohort", *TRIALS]
    )
    parser.add_argument("--seeds", nargs=2, type=int, default=[1, 2], help="to train and to test")
    parser.add_argument("--method", choices=["map", "svi", "nuts"], default="map")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    for name in args.only:
        if name == "cohort":
            cohort(args.data, args.seeds, args.method)
        else:
            trial(args.data, name, args.method, args.repeats)


if __name__ == "__main__":
    main()
