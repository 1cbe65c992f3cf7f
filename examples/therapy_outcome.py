"""Who will respond to therapy? Predict week 12 from weekly questionnaire totals.

Run `python examples/therapy_outcome.py [PICTURE.png]`. The patients are simulated.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bayestpp as tpp


def clinic(patients, rng):
    """A row per attended week. Responders end at half their first score or less."""
    week = np.arange(13)
    gain, pace = rng.normal(0.48, 0.28, (patients, 1)), rng.uniform(2, 7, (patients, 1))
    level = rng.uniform(14, 26, (patients, 1)) * (1 - gain * -np.expm1(-week / pace))
    score = np.rint(level + rng.normal(0, 1.6, level.shape)).clip(0, 27)
    patient, visit = np.nonzero((rng.random(score.shape) > 0.2) | (week == 0))
    outcome = np.where(score[:, -1] <= score[:, 0] / 2, "response", "no response")
    columns = {"patient": patient, "week": visit, "total": score[patient, visit]}
    return pd.DataFrame(columns | {"outcome": outcome[patient]})


rng = np.random.default_rng(1)
columns = {"sequence": "patient", "step": "week", "scores": "total", "label": "outcome"}
past, new = (tpp.read_scores(clinic(n, rng), **columns, num_symbols=28) for n in (150, 100))

model = tpp.GatedHMM(
    state_labels=("response", "no response", "no response"),
    gate=tpp.Gate(label="response"),
    emission="relative",
)
posterior = tpp.fit(model, past, chains=2, seed=0)
print(posterior.summary())

early = posterior.forecast(new.first(5)).outcome().sel(label="response")
print(early.to_dataframe()[["estimate", "lower", "upper"]].head().round(2))
right = (early["estimate"].values > 0.5) == (new.labels == "response")
print(f"After five weeks, {right.mean():.0%} of {len(new)} new patients are called correctly.")

responders = early["estimate"][new.labels == "response"]
patient = new[int(responders.sortby(responders)["sequence"][len(responders) // 2])]  # the median
path = posterior.forecast(patient).outcome_path().sel(label="response").squeeze("sequence")
figure, (top, bottom) = plt.subplots(
    2, sharex=True, figsize=(6, 4), height_ratios=(2, 1), layout="constrained"
)
top.fill_between(path["step"], path["lower"], path["upper"], alpha=0.25, lw=0, label="90% band")
top.plot(path["step"], path["estimate"], marker="o", ms=4, label="from the weeks so far")
top.set(ylabel="Probability of\nresponse at week 12", ylim=(0, 1.02))
top.legend(loc="lower right", frameon=False)
scores = patient.scores[0]
bottom.plot(np.flatnonzero(scores >= 0), scores[scores >= 0], "o", ms=4, color="0.25")
bottom.axhline(scores[0] / 2, color="0.6", ls=":", label="half the first score")
bottom.set(xlabel="Week", ylabel="Score", ylim=(0, 28), xticks=range(13))
bottom.legend(loc="upper right", frameon=False)
figure.savefig(sys.argv[1] if sys.argv[1:] else "therapy_outcome.png", dpi=110)
