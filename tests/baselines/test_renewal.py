import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

import bayestpp as tpp
from tests.baselines.direct import LAWS

each_law = pytest.mark.parametrize("law", LAWS)


def waiting(age):
    return tpp.MVEventData([0.0], T_obs=age)


@each_law
@pytest.mark.parametrize("shape", [0.3, 1.0, 3.0])
def test_gaps_follow_scipys_law(law, shape):
    process, exact = tpp.Renewal(law=law).at(shape=[shape], scale=[2.0]), LAWS[law](shape, 2.0)
    gaps = exact.ppf([1e-9, 1e-3, 0.2, 0.5, 0.9, 1 - 1e-6])
    assert_allclose(process.density_time(gaps, waiting(0))[0], exact.logpdf(gaps), atol=1e-9)
    assert_allclose(process.cdf_time(gaps, waiting(0), log=False)[0], exact.cdf(gaps), rtol=1e-8)
    assert_allclose(process.time_mean(waiting(0)), exact.mean(), rtol=1e-5)
    sampled = np.diff(process.sample(num_steps=2000, seed=0).times)
    assert stats.kstest(sampled, exact.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("law", "hazard"),
    [
        ("gamma", lambda a, x: 1 - (a - 1) / x),
        ("inverse_gaussian", lambda a, x: a / 2 + 1.5 / x),
        ("lognormal", lambda a, x: (np.log(x) / a**2 + 1 / np.log(x)) / x),
    ],
)
@pytest.mark.parametrize("age", [1e4, 1e6, 1e12])
def test_the_hazard_far_in_the_tail_is_its_expansion(law, hazard, age):
    process = tpp.Renewal(law=law).at(shape=[0.25], scale=[1.0])
    assert_allclose(process.intensity(age, waiting(age)), hazard(0.25, age), rtol=1e-5)
    wait = process.time_quantile(0.5, waiting(age)) - age
    assert_allclose(wait, np.log(2) / hazard(0.25, age), rtol=0.01)


@each_law
@pytest.mark.parametrize("shape", [0.2, 3.0, 30.0])
def test_gradients_hold_in_both_tails(law, shape):
    data = [tpp.MVEventData([0.0, gap]) for gap in (1e-3, 0.5, 2.0, 9.0, 40.0, 3e3)]

    def likelihood(shape, scale):
        values = tpp.Renewal(law=law).at(shape=shape, scale=scale).likelihood(data)
        return values.asinh()

    leaves = [torch.tensor([x]).double().requires_grad_() for x in (shape, 1.3)]
    assert torch.autograd.gradcheck(likelihood, leaves, atol=1e-6, rtol=1e-5)


@each_law
def test_ties_share_a_gap_and_the_first_and_last_gaps_are_partial(law):
    process, exact = tpp.Renewal(law=law).at(shape=[2.0], scale=[1.5]), LAWS[law](2.0, 1.5)
    data = tpp.MVEventData([1.0, 3.0, 3.0, 3.5], T_start=1.4, T_obs=4.2)
    tied = 2 * exact.logpdf(2.0) - exact.logsf(2.0)
    expected = tied - exact.logsf(0.4) + exact.logpdf(0.5) + exact.logsf(0.7)
    assert_allclose(process.likelihood(data), expected)


@each_law
@pytest.mark.parametrize("terminating", [False, True])
def test_types_race_from_each_event(law, terminating):
    shapes, scales = [0.7, 2.0, 1.2, 1.0], [1.5, 3.0, 0.8, 1.0]
    laws = [LAWS[law](shape, scale) for shape, scale in zip(shapes, scales, strict=True)]

    def silent(gap, *types):
        return sum(laws[d].logsf(gap) for d in ({0, 1, 2} - set(types if terminating else ())))

    def fires(d, gap):
        return laws[d].logpdf(gap) - laws[d].logsf(gap)

    roles = tpp.TokenRoles(has_origin=True, context_types=[3])
    model = tpp.Renewal(law=law, token_roles=roles, terminating=terminating)
    data = [
        tpp.MVEventData([1.0, 1.5, 3.0, 3.0], [1, 3, 0, 2], T_obs=3.5),
        tpp.MVEventData([1.0], [0], T_obs=3.0),
        tpp.MVEventData([], [], T_obs=1.0),
    ]
    first = fires(1, 1.0) + silent(1.0) + fires(0, 2.0) + fires(2, 2.0) + silent(2.0, 1)
    second = fires(0, 1.0) + silent(1.0) + silent(2.0, 0)
    expected = [first + silent(0.5, 0, 1, 2), second, silent(1.0)]
    assert_allclose(model.at(shape=shapes, scale=scales).likelihood(data), expected)


@pytest.mark.parametrize("model", [tpp.Renewal(), tpp.Poisson(baseline=tpp.Weibull())], ids=type)
def test_an_event_at_the_origin_cannot_be_fitted(model):
    data = tpp.EventDataset([tpp.MVEventData([0, 1, 2])], token_roles=tpp.TokenRoles(True))
    with pytest.raises(ValueError, match="when its clock starts"):
        tpp.fit(model, data, progress=False)


def test_an_unknown_law_is_refused():
    with pytest.raises(ValueError, match="inverse_gaussian"):
        tpp.Renewal(law="pareto")


def test_a_self_correcting_count_stays_near_its_line():
    process = tpp.SelfCorrecting().at(mu=[1.0], growth=[3.0], alpha=[[0.5]])
    data = process.sample(until=5000.0, seed=0)
    assert np.abs(np.arange(len(data.times)) - 6 * data.times).max() < 20
    levels = np.diff(process.cumulative_intensity(data.times[-2000:], data)[0, :, 0])
    assert stats.kstest(levels, "expon").pvalue > 1e-3
