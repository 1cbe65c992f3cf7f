"""An aftershock forecast, made a week after the M7.1 Ridgecrest earthquake of July 2019.

The catalogue misses many small events of the first hours. Scoring them would lower the b-value
from 1.0 to 0.7 and inflate every forecast, so the first day is kept as history only.
"""

import bayestpp as tpp

WAITS = {"a day": "1D", "a week": "7D", "30 days": "30D"}


def main():
    data = tpp.datasets.ridgecrest().window(start=1.0)
    posterior = tpp.fit(tpp.ETAS(completeness_magnitude=2.5, max_magnitude=8.0), data, seed=0)
    print(posterior.summary())

    forecast = posterior.forecast(data, prob=0.9)
    for magnitude in (4, 5, 6):
        chance = forecast.cdf(list(WAITS.values()), min_magnitude=magnitude).isel(sequence=0)
        for name, row in zip(WAITS, chance.to_dataframe().itertuples(), strict=True):
            band = f"{row.lower:.0%} to {row.upper:.0%}"
            print(f"Chance of M >= {magnitude} within {name}: {row.estimate:.0%} ({band})")

    number = forecast.counts("7D", min_magnitude=4).squeeze()
    median, lower, upper = (int(number[name]) for name in ("median", "lower", "upper"))
    print(f"Events of M >= 4 within a week: {median} ({lower} to {upper})")

    parents = posterior.parents()
    direct, scored = int((parents["parent"] == 0).sum()), int(parents["estimate"].count())
    print(f"The mainshock is the likeliest parent of {direct} of the {scored} scored events.")


if __name__ == "__main__":
    main()
