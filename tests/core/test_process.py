from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.stats import kstest

import bayestpp as tpp
from tests.contract.case import direct_likelihood
from tests.contract.families.core import hawkes_case

E = tpp.MVEventData
EVENTS = st.lists(st.tuples(st.integers(0, 8), st.integers(0, 2)), min_size=1, max_size=8)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    events=EVENTS,
    start=st.none() | st.integers(0, 8),
    origin=st.booleans(),
    context=st.sets(st.integers(0, 2), max_size=2),
    terminating=st.booleans(),
    decay=st.sampled_from(["shared", "pair"]),
    unit=st.sampled_from([1e-6, 1.0, 86400.0]),
)
def test_any_ties_roles_and_unit(events, start, origin, context, terminating, decay, unit):
    if terminating:
        events = [(t, d) for d, t in {d: t for t, d in events}.items()]
    times, types = np.array(events).T
    case, roles = hawkes_case(decay), tpp.TokenRoles(origin, sorted(context))
    model = case.model(3, token_roles=roles, terminating=terminating)
    values = case.values(model, np.random.default_rng(0))
    build = partial(E, event_types=types, sort=True)
    plain = build(times, T_obs=8, T_start=start)
    scaled = build(times * unit, T_obs=8 * unit, T_start=None if start is None else start * unit)
    process = model.at(**values | {k: values[k] / unit for k in ("mu", "beta")})
    result = (
        process.likelihood(scaled).item() + np.log(unit) * model.num_scored_events(scaled).item()
    )
    assert_allclose(result, direct_likelihood(case, values, plain, roles, terminating), atol=1e-8)


@pytest.mark.parametrize("D", [1, 2, 9, 20])
def test_the_fused_scan_agrees_with_the_law_on_long_data(D):
    rng = np.random.default_rng(D)
    lengths = [1, 2500, 3, 1024]
    data = [E(rng.exponential(size=n).cumsum().round(1), rng.integers(D, size=n)) for n in lengths]
    model = tpp.Hawkes(D)
    process = model.at(mu=rng.random(D), alpha=rng.random((D, D)) / D, beta=0.7)
    windows = model.windows(data)
    slow = tpp.Model.log_likelihood(model, process.flat, windows, windows.by_sequence)[0]
    assert_allclose(process.likelihood(data), slow, rtol=1e-11)


def test_mass_at_infinity():
    """With no background, survival levels off at exp(-alpha)."""
    process, history = tpp.Hawkes().at(mu=[0], alpha=[[-np.log(0.7)]], beta=2), E([1.0])
    assert_allclose(process.survival_time(np.inf, history, log=False), [0.7])
    assert_allclose(process.prob_mark(history, log=False), [[0.3]])
    expected = 1 - np.log(1 - np.log(0.8) / np.log(0.7)) / 2
    assert_allclose(
        process.time_quantile([0, 0.2, 0.5, 1], history), [[1, expected, np.inf, np.inf]]
    )
    assert process.time_mean(history).item() == np.inf
    assert len(process.sample(history, num_steps=1000, seed=0).times) < 50
    median = tpp.Forecast(process, history).quantile(0.5)
    assert all(median[name].item() == np.inf for name in ("estimate", "lower", "upper"))


def test_a_tiny_cdf_is_accurate():
    process = tpp.Poisson().at(mu=[1e-30])
    assert_allclose(process.cdf_time(1.0, E([0.0])), np.log(1e-30))


@pytest.mark.parametrize("beta", [1e-3, 1.0, 1e6])
def test_marks_and_mean_across_time_scales(beta):
    mu, alpha = np.array([1e-3, 0.02]), np.array([[0.9, 0.0], [0.1, 0.0]])
    process = tpp.Hawkes().at(mu=mu, alpha=alpha, beta=beta)

    def integral(f):
        def integrand(x):
            w = np.exp(x)
            return w * f(w) * np.exp(-mu.sum() * w + np.expm1(-beta * w))

        return quad(integrand, -50, 12, limit=500, points=range(-20, 10, 2), epsabs=1e-12)[0]

    first = integral(lambda w: mu[0] + 0.9 * beta * np.exp(-beta * w))
    assert_allclose(process.prob_mark(E([0.0]), log=False), [[first, 1 - first]], rtol=1e-7)
    assert_allclose(process.time_mean(E([0.0])), [integral(lambda w: 1.0)], rtol=1e-7)


def test_query_shapes():
    process, two = tpp.Poisson().at(mu=[1.0, 2.0]), [E([0.0]), E([1.0])]
    for t, shape in [(3, (2,)), ([3, 4], (2,)), ([[3, 4, 5]], (2, 3)), ([[3], [4]], (2, 1))]:
        assert process.survival_time(t, two).shape == shape
        assert process.intensity(t, two).shape == (*shape, 2)
    assert process.survival_time([3, 4, 5], two[0]).shape == (1, 3)
    assert_allclose(process.cumulative_intensity([[2, 5]], two, T_low=1.5)[1], [[0.5, 1], [3.5, 7]])
    with pytest.raises(ValueError, match=r"\(1, Q\)"):
        process.survival_time([3, 4, 5], two)


@pytest.mark.parametrize("decay", ["shared", "pair"])
@pytest.mark.parametrize("stop", [{"num_steps": 40_000}, {"until": 2e4}], ids=["steps", "until"])
def test_long_paths_have_unit_exponential_rescaled_gaps(decay, stop):
    alpha = [[0.5, 12.0], [0.01, 0.2]]  # one link is strong enough to need the large-litter path
    beta = 2.0 if decay == "shared" else [[1.0, 9.0], [0.3, 4.0]]
    process = tpp.Hawkes(decay=decay).at(mu=[0.3, 0.1], alpha=alpha, beta=beta)
    path = process.sample(E([0.0] * 3000, [0, 1] * 1500), seed=0, **stop).window(start=0)
    rescaled = process.cumulative_intensity(path.times, path)[0].numpy()
    for d in (0, 1):
        assert (
            kstest(np.diff(rescaled[(path.times > 0) & (path.types == d), d]), "expon").pvalue
            > 1e-3
        )


def test_many_long_paths_each_follow_their_own_draw_history_and_horizon():
    mu, alpha, beta = np.array([[1.0], [3.0]]), np.array([[0.6], [0.2]]), np.array([[0.5], [2.0]])
    process = tpp.Hawkes().at(mu=mu, alpha=alpha[..., None], beta=beta[:, 0])
    past, horizon = np.array([1, 80]), np.array([60.0, 25.0])
    histories = [E([0.0] * n) for n in past.repeat(500)]
    paths = process.sample(histories, until=horizon.repeat(500), seed=0)
    counts, fade = np.diff(paths.offsets).reshape(2, 2, 500) - past[:, None], beta * (1 - alpha)
    settled = mu / (1 - alpha)
    mean = (
        settled * horizon - (mu + past * alpha * beta - settled) * np.expm1(-fade * horizon) / fade
    )
    assert (abs(counts.mean(2) - mean) < 4 * counts.std(2) / 500**0.5).all()

    with pytest.warns(tpp.SimulationWarning):
        cut = process.sample(histories[:500], until=60.0, seed=0, max_events=240)
    assert 0 < cut.capped.sum() < 500 and np.diff(cut.offsets).max() == 242
    assert_allclose(cut.T_obs, np.where(cut.capped, cut.times[cut.offsets[1:] - 1], 60.0))


def test_a_nearly_critical_path_is_whole_and_an_explosion_is_reported():
    whole = tpp.Hawkes().at(mu=1, alpha=0.99, beta=1).sample(until=5000, seed=0)
    assert not whole.capped.any() and whole.T_obs == 5000 and 2e5 < len(whole.times) < 1e6
    with pytest.warns(tpp.SimulationWarning, match="cap of 5,000"):
        cut = tpp.Hawkes().at(mu=1, alpha=1.2, beta=1).sample(until=5000, seed=0, max_events=5000)
    assert cut.capped.all() and cut.T_obs == cut.times[-1] < 5000
