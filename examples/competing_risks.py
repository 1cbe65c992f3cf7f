"""Competing risks in a simulated trial: relapse or death, whichever comes first.

Each cause has its own Weibull hazard and its own covariate effects. Either one ends follow-up.
"""

import numpy as np

import bayestpp as tpp

rng = np.random.default_rng(0)
causes = ["death", "relapse"]
roles = tpp.TokenRoles(has_origin=True, absorbing_types=causes)
model = tpp.Poisson(baseline=tpp.Weibull(), type_names=causes, token_roles=roles)


def patient(age: float, arm: str) -> tpp.MVEventData:
    """Someone who has just entered the trial."""
    return tpp.MVEventData([], T_obs=0, covariates={"age": age, "arm": arm})


# In this trial the drug halves the hazard of relapse, and age raises that of death.
entrants = [patient(rng.normal(65, 8), rng.choice(["control", "drug"])) for _ in range(400)]
truth = model.bind(entrants).at(
    shape=[1.4, 0.9], scale=[900.0, 40.0], coef=[[0.06, 0.0], [0.0, np.log(0.5)]]
)
trial = truth.sample(entrants, until=rng.uniform(24, 60, len(entrants)), seed=1)  # months

posterior = tpp.fit(model, trial, draws=500, chains=2, seed=0)
low, high = np.exp(np.quantile(posterior.samples["coef"][:, 1, 1], [0.05, 0.95]))
print(f"Hazard ratio of relapse on the drug: {low:.2f} to {high:.2f} (90% interval)")

# Cumulative incidence: the chance that each cause comes first, and by each time.
forecast = posterior.forecast([patient(70, "control"), patient(70, "drug")])
incidence = forecast.cdf([12, 36], by_type=True).assign_coords(sequence=["control", "drug"])
print(incidence.to_dataframe().round(3))
