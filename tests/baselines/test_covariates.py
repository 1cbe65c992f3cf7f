import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayestpp as tpp


def person(times=(1.0,), **covariates):
    return tpp.MVEventData(times, T_start=0, T_obs=2, covariates=covariates or None)


TRAIN = [person(age=40.0, arm="b"), person(age=50.0, arm="a"), person(age=70.0, arm="c")]
PROCESS = tpp.Poisson().bind(TRAIN).at(mu=[2.0], coef=[[0.01, 0.5, -1.0]])


def test_new_data_are_matched_by_name_and_level():
    labels = PROCESS.model.parameter_sites["coef"].dims["covariate"]
    assert labels == ("age", "arm[b]", "arm[c]")
    assert_allclose(PROCESS.intensity(1.5, person(arm="c", age=30)), 2 * np.exp(0.3 - 1))


def test_an_unbound_model_takes_numbers_by_position():
    data = tpp.MVEventData([1.0], covariates=[1.0, 3.0])
    assert_allclose(
        tpp.Poisson().at(mu=[2.0], coef=[[0.5, -0.1]]).intensity(2.0, data), 2 * np.exp(0.2)
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (person(), "none"),
        (person(age=1.0), "exactly those"),
        (person(age=1.0, arm="a", weight=3), "exactly those"),
        (person(age=1.0, arm="z"), "not in the training data"),
        (person(age=np.nan, arm="a"), "no value"),
        (person(age="old", arm="a"), "finite number"),
    ],
)
def test_covariates_that_do_not_match_are_refused(data, message):
    with pytest.raises(ValueError, match=message):
        PROCESS.likelihood(data)


@pytest.mark.parametrize("model", [tpp.Poisson(), tpp.Renewal(), tpp.SelfCorrecting()], ids=type)
def test_a_model_without_covariates_refuses_them(model):
    with pytest.raises(ValueError, match="would ignore"):
        model.bind(person()).windows(TRAIN)


@pytest.mark.parametrize("baseline", [tpp.Constant(), tpp.Weibull()], ids=type)
def test_the_unit_and_zero_of_a_covariate_change_no_forecast(baseline):
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    times = [np.sort(rng.uniform(0, 2, n)) for n in rng.poisson(3 * np.exp(x / 2))]
    found = []
    for scale, shift in [(1, 0), (1e4, 5e4), (1, 2024)]:
        data = [person(t, x=value * scale + shift) for t, value in zip(times, x, strict=True)]
        fit = tpp.fit(tpp.Poisson(baseline=baseline), data, method="map", seed=0, progress=False)
        found.append(
            [fit.samples["coef"].item() * scale, fit.process.intensity(1.0, data[0]).item()]
        )
    assert_allclose(found[1:], [found[0]] * 2, rtol=1e-4)


def test_a_covariate_that_never_varies_still_counts_from_zero():
    data = tpp.MVEventData([1.0, 2.0], T_start=0, T_obs=3, covariates={"dose": 2.5})
    rate = 0.5 * np.exp(0.4 * 2.5)
    found = tpp.Poisson().bind(data).at(mu=[0.5], coef=[[0.4]]).likelihood(data)
    assert_allclose(found, 2 * np.log(rate) - 3 * rate)


def test_a_summary_says_where_a_calendar_year_counts_from():
    data = [person([0.5, 1.0], year=year) for year in (2019, 2020, 2021)]
    posterior = tpp.fit(tpp.Poisson(), data, method="map", seed=0, progress=False)
    assert "counts from 2020" in str(posterior.summary())
    assert_allclose(posterior.process.intensity(1.0, data[1]).item(), posterior.samples["mu"])
