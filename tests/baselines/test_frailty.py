import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import special, stats

import bayestpp as tpp
from bayestpp.scans import frailty as scans
from tests.baselines import direct
from tests.contract.case import direct_likelihood
from tests.contract.scenes import scene

CUSTOMER = tpp.MVEventData([0.5, 0.7, 2.0, 2.1, 2.9], T_start=0, T_obs=3)


def test_a_constant_rate_gives_negative_binomial_counts():
    process = tpp.Poisson(frailty=True).at(mu=[0.4], frailty_variance=2.0)
    ahead = stats.nbinom(0.5 + 5, (0.5 + 1.2) / (0.5 + 1.2 + 4.0))
    assert_allclose(process.survival_time(13.0, CUSTOMER), ahead.logpmf(0))
    assert_allclose(process.time_mean(CUSTOMER), 3 + (0.5 + 1.2) / 0.4 / 4.5, rtol=1e-6)
    counts = np.diff(process.sample(CUSTOMER.alone[[0] * 4000], until=13.0, seed=0).offsets) - 5
    assert_allclose([counts.mean(), counts.std()], [ahead.mean(), ahead.std()], rtol=0.05)


@pytest.mark.parametrize(
    ("family", "values"),
    [(tpp.Poisson, {"mu": [0.4]}), (tpp.Hawkes, {"mu": [0.4], "alpha": [[0.5]], "beta": 2.0})],
)
def test_a_variance_of_zero_is_no_frailty(family, values):
    frail, plain = family(frailty=True).at(**values, frailty_variance=0.0), family().at(**values)
    assert_allclose(frail.likelihood(CUSTOMER), plain.likelihood(CUSTOMER), rtol=1e-7)
    assert_allclose(frail.cdf_time(4.0, CUSTOMER), plain.cdf_time(4.0, CUSTOMER), rtol=1e-7)


def exact_evidence(b, e, exposure, k):
    """Expand the product in powers of the frailty, whose moments are known."""
    logs = np.zeros(1)
    with np.errstate(divide="ignore"):
        for rate, excited in zip(np.log(b), np.log(e), strict=True):
            logs = np.logaddexp(np.append(logs + excited, -np.inf), np.append(-np.inf, logs + rate))
    rising = np.append(0, np.cumsum(np.log((k + np.arange(len(b))) / (k + exposure))))
    return special.logsumexp(logs + rising) - k * np.log1p(exposure / k)


def random_history(rng):
    n = rng.choice([0, 1, 2, 5, 20, 45, 200])
    b = np.exp(rng.normal(size=n))
    e = np.exp(rng.normal(rng.uniform(-6, 6), rng.uniform(0, 4), n)) * (
        rng.random(n) > rng.choice([0, 0.1])
    )
    return b, e, (n + 1) * 10 ** rng.uniform(-2, 1.5), 10 ** rng.uniform(-4, 1.5)


def test_the_quadrature_equals_the_exact_expansion():
    rng = np.random.default_rng(0)
    for _ in range(300):
        b, e, exposure, v = random_history(rng)
        inputs = np.array([0]), np.array([len(b)]), b[None], e[None], np.array([[exposure]])
        found = scans.evidence(*inputs, np.array([[v]]))[0]
        assert_allclose(found, exact_evidence(b, e, exposure, 1 / v), atol=1e-8, rtol=0)
        nodes, chances = scans.posterior(*inputs, np.array([[v]]))
        silence = special.logsumexp(chances - exposure / (len(b) + 1) * np.exp(nodes))
        later = exact_evidence(b, e, exposure + exposure / (len(b) + 1), 1 / v)
        assert_allclose(silence, later - found.item(), atol=1e-7, rtol=1e-7)


def test_nodes_that_are_kept_along_a_history_stay_accurate():
    rng, n = np.random.default_rng(0), 1500
    b, e = np.ones((1, n)), rng.exponential(size=(1, n))
    exposure = np.cumsum(np.repeat([0.1, 3.0, 0.3], n // 3))[None]
    inputs = np.zeros(n, dtype=int), np.arange(n), b, e, exposure, np.array([[0.5]])
    nodes, chances = scans.posterior(*inputs)
    assert_allclose(np.exp(nodes + chances).sum(-1), -scans.evidence(*inputs)[1][0], rtol=1e-7)


def exponential(values, past, t):
    decay = values["beta"] * np.exp(-values["beta"] * (t - past.times))
    return values["alpha"][:, past.types] @ decay


@pytest.mark.parametrize(
    ("baseline", "frailty", "mode"),
    [
        (tpp.Constant(), True, "plain"),
        (tpp.Weibull(), True, "terminating"),
        (tpp.Omori(), False, "origin"),
        (tpp.Trend(), False, "context"),
        (tpp.Steps(3), False, "absorbing"),
        (tpp.Spline(3), False, "plain"),
        (tpp.Periodic(period=1.7, knots=5), False, "origin"),
    ],
    ids=str,
)
def test_hawkes_with_any_background_equals_a_direct_sum(baseline, frailty, mode):
    def model(D, **options):
        return tpp.Hawkes(D, baseline=baseline, frailty=frailty, **options)

    def rate(model, values, past, t):
        return direct.baseline(model.baseline, values, t)

    case = direct.case("hawkes", model, rate, True, frailty, exponential)
    s = scene(case, mode)
    expected = [direct_likelihood(case, s.values, x, s.roles, s.terminating) for x in s.data]
    assert_allclose(s.process.likelihood(s.data), expected, atol=1e-7)
    later = s.data.replace(T_obs=s.data.T_obs + 0.9)
    silence = s.process.likelihood(later) - s.process.likelihood(s.data)
    assert_allclose(s.process.survival_time(later.T_obs, s.data), silence, atol=1e-7)


@pytest.mark.parametrize("events", [5, 60])
def test_hawkes_frailty_has_the_right_gradients(events):
    times = np.sort(np.random.default_rng(0).uniform(0, 3, events))
    data = tpp.MVEventData(times, T_start=1.0, T_obs=3)

    def measures(mu, alpha, variance):
        process = tpp.Hawkes(frailty=True).at(
            mu=mu, alpha=alpha, beta=2.0, frailty_variance=variance
        )
        return process.likelihood(data), process.survival_time(5.0, data)

    leaves = [torch.tensor(x).double().requires_grad_() for x in ([0.4], [[0.5]], 1.5)]
    assert torch.autograd.gradcheck(measures, leaves, atol=1e-6, rtol=1e-5)
