"""Which customers will order again? A simulated shop, whose customers differ in unseen ways.

A frailty lets each customer's own history, silence included, set their forecast.
"""

import numpy as np
import pandas as pd

import bayestpp as tpp

rng = np.random.default_rng(0)
size, today = 1000, pd.Timestamp("2025-01-01")
tenure = rng.uniform(30, 365, size)  # days
customers = pd.DataFrame(
    {
        "customer": np.arange(size),
        "joined": today - pd.to_timedelta(tenure, "D"),
        "channel": rng.choice(["advert", "referral"], size),
    }
)
rates = 0.01 * np.where(customers["channel"] == "referral", 1.5, 1.0) * rng.gamma(1.0, 1.0, size)
buyer = np.repeat(np.arange(size), rng.poisson(rates * tenure))
placed = today - pd.to_timedelta(rng.uniform(0, tenure[buyer]), "D")
orders = pd.DataFrame({"customer": buyer, "placed_at": placed})

# `subjects` brings in the customers who never ordered; without them rates come out too high.
data = tpp.read_events(
    orders,
    time="placed_at",
    sequence="customer",
    subjects=customers,
    start="joined",
    end=today,
    covariates=["channel"],
)
posterior = tpp.fit(tpp.Poisson(frailty=True), data, seed=0)
print(posterior.summary())

forecast = posterior.forecast(data[:8])
table = customers[:8].assign(
    days=tenure[:8].round(),
    orders=np.diff(data.offsets)[:8],
    chance_in_30_days=forecast.cdf("30D")["estimate"].values.round(2),
    orders_in_a_year=forecast.counts("365D")["estimate"].values[:, 0].round(1),
)
print(table.drop(columns="joined").to_string(index=False))
