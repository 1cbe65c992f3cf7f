"""Published fits of real data."""

from math import exp

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayestpp as tpp

pytestmark = pytest.mark.filterwarnings("error::bayestpp.errors.ConvergenceWarning")
SIGMA = exp(-0.02840)


def cohort(folder, name, **options):
    events, subjects = (folder / f"medical/{name}_{kind}.csv" for kind in ("events", "subjects"))
    columns = {"time": "time", "mark": "type", "sequence": "id", "start": 0, "end": "t_end"}
    return tpp.read_events(events, subjects=subjects, **columns, **options)


def miyagi(folder):
    table = pd.read_csv(folder / "earthquakes/miyagi_2003.csv").query("magnitude >= 2.5")
    return tpp.MVEventData(table["time"].to_numpy(), T_start=0.01, T_obs=18.68)


def mgus2(folder):
    return cohort(folder, "mgus2")


def deaths(folder):
    return cohort(folder, "mgus2", covariates=["age", "sex"], context_types=["pcm"])


def cgd(folder):
    return cohort(folder, "cgd", covariates="treat")


WEIBULL = tpp.Poisson(baseline=tpp.Weibull(), terminating=True)
PUBLISHED = {  # the types of mgus2 are death, then pcm
    "omori": (
        tpp.Poisson(baseline=tpp.Omori()),
        miyagi,
        {"K": [95.376], "c": [0.0596], "p": [0.97406]},
        1802.324219,
    ),
    "mgus2-constant": (
        tpp.Poisson(terminating=True),
        mgus2,
        {"mu": [963 / 132582, 115 / 129465]},
        -5705.681771 - 923.016878,
    ),
    "mgus2-weibull": (
        WEIBULL,
        mgus2,
        {"shape": [0.905028, 1.184899], "scale": [138.899, 805.237]},
        -5698.976204 - 920.752949,
    ),
    "mgus2-regression": (
        WEIBULL,
        deaths,
        {
            "shape": [1 / SIGMA, 0],
            "scale": [exp(8.85979), 0],
            "coef": [[0.05360 / SIGMA, 0.31874 / SIGMA], [0, 0]],
        },
        -5528.267,
    ),
    "cgd": (tpp.Poisson(), cgd, {"mu": [exp(-5.801471)], "coef": [[-1.052514]]}, -537.962068),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_likelihood_at_the_estimates(name, reference_data):
    model, read, values, expected = PUBLISHED[name]
    data = read(reference_data)
    assert_allclose(
        model.bind(data).at(**values).likelihood(data).sum(), expected, atol=0.002, rtol=0
    )


@pytest.mark.parametrize(
    "name", [x if x == "cgd" else pytest.param(x, marks=pytest.mark.slow) for x in PUBLISHED]
)
@pytest.mark.parametrize(("resolution", "tail"), [(None, 0.05), (0, 0.25)])
def test_a_fit_converges_and_covers_the_estimates(name, resolution, tail, reference_data):
    """The estimates take rounded times as exact; a fit that does too has them at its centre."""
    model, read, values, _ = PUBLISHED[name]
    posterior = tpp.fit(model, read(reference_data), resolution=resolution, seed=1, progress=False)
    for site, value in values.items():
        low, high = np.quantile(posterior.samples[site], [tail, 1 - tail], axis=0)
        assert (low <= value).all() and (value <= high).all(), site
