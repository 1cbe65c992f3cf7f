"""Kernels and links against direct sums, beyond the small cases of the contract."""

from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import integrate, stats

import bayestpp as tpp
from tests.kernels.direct import Hump, direct_intensity, direct_kernel, random_values

KERNELS = {
    "exponential": tpp.Exponential("source"),
    "sum": tpp.SumOfExponentials(3),
    "power": tpp.PowerLaw(),
    "steps": tpp.StepKernel([0.3, 1.0, 2.5]),
    "spline": tpp.SplineKernel(4, 3.0),
    "own": Hump(),
}
ORIGIN = tpp.TokenRoles(has_origin=True)


def bursty(count, seed=0):
    rng = np.random.default_rng(seed)
    times = rng.lognormal(-1, 1.5, count).cumsum()
    return tpp.MVEventData(times, rng.integers(2, size=count), T_obs=times[-1] + 1)


def example(kernel, seed=0, **parts):
    model = tpp.Hawkes(2, kernel=KERNELS[kernel], token_roles=ORIGIN, time_scale=0.8, **parts)
    return model, random_values(model, np.random.default_rng(seed))


def dense_integral(rate, edges):
    """Simpson's rule on 2,000 points a panel, which crowd towards its start."""
    u, total = np.linspace(1e-4, 1 - 1e-10, 2001), 0.0
    for low, high in pairwise(edges):
        values = rate(low + (high - low) * u**3) * 3 * u**2 * (high - low)
        total += integrate.simpson(values, x=u)
    return total


def integral_of_intensity(process, data, bends=()):
    knots = process.model.excitation(process.flat).knots
    edges = np.unique([0, *(data.time_points[:, None] + [0, *knots]).ravel(), *bends, data.T_obs])
    edges = edges[(edges >= 0) & (edges <= data.T_obs)]
    return dense_integral(lambda t: process.intensity(t, data)[0].sum(-1).numpy(), edges)


def compensator(process, data):
    logs = process.intensity(data.time_points, data)[
        0, np.arange(len(data)), data.event_types.copy()
    ]
    return float(logs.log().sum() - process.likelihood(data)[0])


@pytest.mark.parametrize(
    ("kernel", "link"),
    [(k, "softplus") for k in KERNELS]
    + [(k, link) for k in ("sum", "spline") for link in ("relu", "exp")],
)
def test_the_quadrature_is_accurate_under_strong_inhibition(kernel, link):
    (model, values), data = example(kernel, link=link), bursty(5)
    values["alpha"][0] *= 12 if link == "softplus" else 4
    values["alpha"][0, 1] = -3 * np.abs(values["alpha"][0, 1])
    data = tpp.MVEventData(data.time_points, np.ones(5, int), T_obs=data.T_obs + 2)
    process, direct = model.at(**values), direct_intensity(model)
    for t in (0.9, data.T_obs):
        past = data.time_points < t
        expected = direct(values, data.time_points[past], data.event_types[past], t)
        assert_allclose(process.intensity(t, data)[0], expected, rtol=1e-5, atol=1e-9)
    expected = integral_of_intensity(process, data)
    assert_allclose(compensator(process, data), expected, rtol=1e-6)
    assert_allclose(process.cumulative_intensity(data.T_obs, data).sum(), expected, rtol=1e-6)


@pytest.mark.parametrize("link", ["softplus", "relu", "exp"])
@pytest.mark.parametrize("beta", [1e-3, 1.0, 1e3, 1e6])
def test_the_quadrature_follows_the_decay(link, beta):
    alpha = 3 / beta if link == "exp" else -2.0
    process = tpp.Hawkes(link=link).at(mu=[0.7], alpha=[[alpha]], beta=beta)
    rate, past = direct_intensity(process.model), (np.zeros(1), np.zeros(1, int))
    values = {"mu": np.array([0.7]), "alpha": np.array([[alpha]]), "beta": beta}
    edges = [0, *np.geomspace(1e-7, 50, 30)]
    expected = sum(
        integrate.quad(lambda t: rate(values, *past, t)[0], a, b, epsabs=1e-11)[0]
        for a, b in pairwise(edges)
    )
    assert_allclose(-process.likelihood(tpp.MVEventData([0.0], T_obs=50)), expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("baseline", "values", "bends"),
    [
        (tpp.Weibull(), {"shape": [0.6, 1.5], "scale": [2.0, 3.0]}, ()),
        (tpp.Omori(), {"K": [1.0, 2.0], "c": [1e-3, 0.1], "p": [1.1, 0.8]}, ()),
        (tpp.Steps([0, 0.7, 2, 3]), {"levels": [[0.1, 3, 1], [2, 0.2, 1]]}, (0.7, 2, 3)),
        (
            tpp.Periodic(period=0.5, knots=4),
            {"mu": [1.0, 2.0], "cycle": [[0.1, 3, 0.5, 0.4], [1, 1, 0.2, 1.8]]},
            (),
        ),
    ],
)
def test_a_link_goes_with_any_baseline(baseline, values, bends):
    model = tpp.Hawkes(2, baseline=baseline, link="softplus", token_roles=ORIGIN)
    process, data = model.at(**values, alpha=[[-2, 0.5], [1, -1]], beta=2.0), bursty(5)
    first = data.time_points[0]
    expected = process.cumulative_intensity(first, data).sum().item()
    alone = tpp.Poisson(2, baseline=baseline, token_roles=ORIGIN).at(**values)
    assert_allclose(expected, alone.cumulative_intensity(first, data).sum(), rtol=1e-9)
    edges = np.unique(
        [*data.time_points, *(b for b in bends if first < b < data.T_obs), data.T_obs]
    )
    expected += dense_integral(lambda t: process.intensity(t, data)[0].sum(-1).numpy(), edges)
    assert_allclose(compensator(process, data), expected, rtol=1e-6)
    assert_allclose(process.cumulative_intensity(data.T_obs, data).sum(), expected, rtol=1e-6)


@pytest.mark.parametrize("link", [None, "softplus"])
def test_long_sequences_do_not_drift(link):
    """The likelihood's running sums against the law, which adds up each history afresh."""
    model = tpp.Hawkes(2, kernel=tpp.SplineKernel(8, 6.0), link=link, token_roles=ORIGIN)
    process, data = model.at(**random_values(model, np.random.default_rng(0))), bursty(400)
    expected = process.cumulative_intensity(data.T_obs, data).sum()
    assert_allclose(compensator(process, data), expected, rtol=1e-9)


def rescaled_gaps(process, data):
    times = data.time_points
    return np.diff(process.cumulative_intensity(times, data)[0].sum(-1), prepend=0)


@pytest.mark.parametrize(
    ("kernel", "parts"),
    [(k, {}) for k in ("sum", "power", "spline", "own")]
    + [("sum", {"link": "relu"}), ("steps", {"link": "softplus"})]
    + [("spline", {"link": "softplus", "baseline": tpp.Weibull()})],
)
def test_long_paths_rescale_to_unit_exponentials(kernel, parts):
    model, values = example(kernel, **parts)
    values["alpha"] *= 1.5
    process, count = model.at(**values), 150 if "baseline" in parts else 600
    path = process.sample(num_steps=count, seed=0)[0]
    gaps = rescaled_gaps(process, path)
    assert len(gaps) == count and stats.kstest(gaps, "expon").pvalue > 1e-3
    assert abs(gaps.mean() - 1) < 4 / count**0.5


@pytest.mark.parametrize("parts", [{"kernel": tpp.SumOfExponentials()}, {"link": "exp"}])
def test_an_explosion_stops_at_the_cap(parts):
    shape = (2,) if "kernel" in parts else ()
    process = tpp.Hawkes(**parts).at(
        mu=[1.0], alpha=np.full((1, 1, *shape), 2), beta=np.ones(shape)
    )
    with pytest.warns(tpp.SimulationWarning):
        paths = process.sample(until=1e3, max_events=2000, seed=0)
    assert paths.capped.all() and len(paths.times) == 2001


@pytest.mark.parametrize("kernel", ["exponential", "spline"])
def test_frailty_and_covariates_multiply_the_baseline(kernel):
    (model, values), data = example(kernel, frailty=True), bursty(8)
    times, types, coef = data.time_points, data.event_types, np.array([[0.3], [-0.5]])
    process = model.at(**values, coef=coef, frailty_variance=0.6)
    base, direct = values["mu"] * np.exp(coef[:, 0] * 1.2), direct_kernel(model)
    excited = np.array(
        [direct(values, t - times[:n], types[:n]).sum(1) for n, t in enumerate(times)]
    )

    def evidence(end, power=0):
        seen = times <= end

        def given(z):
            rates = (z * base + excited)[seen, types[seen]]
            return (
                z**power
                * rates.prod()
                * np.exp(-z * base.sum() * end)
                * stats.gamma.pdf(z, 1 / 0.6, scale=0.6)
            )

        return integrate.quad(given, 0, np.inf, epsabs=0, epsrel=1e-9)[0]

    start, plain = times[3] + 1e-3, example(kernel)[0].at(**values | {"mu": [0, 0]})
    late = tpp.MVEventData(times, types, T_obs=data.T_obs, T_start=start, covariates=[1.2])
    spent = plain.cumulative_intensity(data.T_obs, data, T_low=start).sum()
    assert_allclose(
        process.likelihood(late), np.log(evidence(data.T_obs) / evidence(start)) - spent, rtol=1e-7
    )
    expected = (
        evidence(data.T_obs, 1) / evidence(data.T_obs) * base
        + plain.intensity(data.T_obs, data)[0].numpy()
    )
    assert_allclose(process.intensity(data.T_obs, [late, late])[1], expected, rtol=1e-6)


def test_a_reach_cuts_an_own_kernel():
    @dataclass(frozen=True)
    class Box(tpp.Kernel):
        def sites(self, model):
            return {"alpha": self.strength(model)}

        def reach(self, model):
            return 2.0

        def height(self, values, lag):
            return values["alpha"] / 2 + 0 * lag

        def area(self, values, lag):
            return values["alpha"] * lag / 2

    data, alpha = bursty(200), np.array([[0.3, 0.1], [0.2, 0.4]])
    own = tpp.Hawkes(kernel=Box()).at(mu=[0.4, 0.2], alpha=alpha)
    steps = tpp.Hawkes(kernel=tpp.StepKernel([2.0])).at(mu=[0.4, 0.2], alpha=alpha[..., None])
    assert_allclose(own.likelihood(data), steps.likelihood(data), rtol=1e-12)


def test_too_many_pairs_are_refused():
    model, values = example("own")
    with pytest.raises(tpp.LimitError, match="pairs"):
        model.at(**values).likelihood(bursty(7000))


@pytest.mark.parametrize("D", [1, 5, 50])
@pytest.mark.parametrize("name", ["hawkes_sparse", "hawkes_spline", "hawkes_sum"])
def test_default_priors_rarely_explode(name, D):
    from bayestpp.forecast.structure import spectral_radius

    model = tpp.create_model(name, D=D)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        sites = {k: x for k, x in model.all_sites.items() if x.derive is None}
        values = model.complete({k: x.prior.sample((100,)) for k, x in sites.items()})
    assert spectral_radius(model.at(**values))["prob_unstable"] < 0.12


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tpp.Hawkes(link="logit"), "link must be"),
        (lambda: tpp.Hawkes(kernel="power"), "must be a Kernel"),
        (lambda: tpp.Hawkes(link="exp", frailty=True), "frailty"),
        (lambda: tpp.Hawkes(kernel=tpp.PowerLaw(), decay="pair"), "option of Exponential"),
        (lambda: tpp.Hawkes().at(mu=[1], alpha=[[-1]], beta=1), "alpha"),
        (lambda: tpp.StepKernel([2, 1]), "rising"),
        (lambda: tpp.StepKernel([]), "rising"),
        (lambda: tpp.StepKernel([1, 3], support=2), "beyond the support"),
        (lambda: tpp.SplineKernel(support=-1), "support"),
        (lambda: tpp.SplineKernel(degree=4), "degree"),
        (lambda: tpp.SumOfExponentials(1), "components"),
    ],
)
def test_bad_options_are_refused(build, message):
    with pytest.raises(tpp.ModelError, match=message):
        build()


def test_a_long_history_has_the_children_that_its_power_law_expects():
    data, alpha, copies = (
        [bursty(3000), bursty(1, 1), bursty(37, 2)],
        [[0.1, 0.6], [0.3, 0.0]],
        4000,
    )
    values = {"mu": np.ones((copies, 2)), "alpha": alpha, "delay": 0.5, "tail": 0.3}
    draws = tpp.Hawkes(kernel=tpp.PowerLaw()).at(**values).on(data)
    born = draws.law(draws.windows.present).trail.children(np.random.default_rng(0))
    for (b, one), wait, d in product(enumerate(data), [0.5, 30.0, 1e4, np.inf], range(2)):
        left = [(1 + (one.T_obs + w - one.time_points) / 0.5) ** -0.3 for w in (0.0, wait)]
        expected = copies * np.array(alpha)[d, one.event_types] @ (left[0] - left[1])
        count = ((born.path % 3 == b) & (born.type == d) & (born.wait <= wait)).sum()
        assert abs(count - expected) <= 4 * np.sqrt(expected)


def test_a_short_history_takes_a_grid_larger_than_a_block():
    data = tpp.MVEventData([0.5], [9], T_start=0)
    values = {"mu": [0.3] * 10, "alpha": np.full((10, 10), 0.05), "delay": 1.0, "tail": 0.5}
    waits = np.linspace(0, 6, 1000)
    survival = tpp.Hawkes(kernel=tpp.PowerLaw()).at(**values).survival_time(0.5 + waits, data)
    assert_allclose(-survival[0], 3 * waits + 0.5 * (1 - (1 + waits) ** -0.5), rtol=1e-9)


@pytest.mark.parametrize("method", ["map", "svi"])
def test_the_higher_of_two_modes_is_found_on_large_data(method):
    """Slow clusters, and a quick echo of a few events, which one exponential fits far better."""
    truth = {"mu": [0.25], "alpha": [[[0.6, 0.08]]], "beta": [0.05, 1000.0]}
    data = tpp.Hawkes(kernel=tpp.SumOfExponentials(2)).at(**truth).sample(until=2e4, seed=0)
    posterior = tpp.fit(tpp.Hawkes(), data, method=method, seed=0)
    assert 800 < posterior.samples["beta"].mean() < 1200
