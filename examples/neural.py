"""Learn a pattern that no Hawkes process has: a machine that works, then rests, then works."""

import numpy as np

import bayestpp as tpp


def shift(rng):
    """Jobs take about an hour. The rest after one is a third as long as that job was."""
    jobs = rng.gamma(4.0, 0.25, 10)
    gaps = np.column_stack([rng.gamma(9.0, np.roll(jobs, 1) / 27), jobs]).ravel()
    return tpp.MVEventData(gaps.cumsum(), np.arange(20) % 2)


rng = np.random.default_rng(0)
train, validation = (
    tpp.EventDataset([shift(rng) for _ in range(count)], type_names=["start", "finish"])
    for count in (40, 10)
)
posterior = tpp.fit(tpp.Neural(members=2), train, validation=validation, draws=40, seed=0)

short, long = (tpp.MVEventData([0.0, job], [0, 1]) for job in (0.4, 1.8))
forecast = posterior.forecast([short, long])
print("Median rest after a short and a long job, with 90% bands (truly 0.13 and 0.58):")
print(forecast.quantile(0.5).to_dataframe().round(2))
print(forecast.mark_probs()["estimate"].to_pandas().round(2))
