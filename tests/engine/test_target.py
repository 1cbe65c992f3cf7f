"""Densities against Pyro's own potential, and maxima against closed forms."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import optimize, stats

from bayestpp.errors import ModelError
from bayestpp.inference.engine import Target, laplace, maximise
from bayestpp.inference.options import Options
from bayestpp.inference.svi import fit_guide


def number(x):
    return torch.as_tensor(x, dtype=torch.float64)


PRIORS = {
    "Normal": dist.Normal(number([0, 1]), 2),
    "LogNormal": dist.LogNormal(number(0), 2),
    "HalfNormal": dist.HalfNormal(number([1, 2])),
    "HalfCauchy": dist.HalfCauchy(number(1)),
    "Gamma": dist.Gamma(number(2), 3),
    "vague Gamma": dist.Gamma(number(1e-3), 1e-3),
    "InverseGamma": dist.InverseGamma(number(2), 3),
    "Exponential": dist.Exponential(number(2)),
    "Weibull": dist.Weibull(number(2), 1.5),
    "Pareto": dist.Pareto(number(2), 1.5),
    "StudentT": dist.StudentT(number(3)),
    "Laplace": dist.Laplace(number(0), 1),
    "Beta": dist.Beta(number(2), 3),
    "Uniform": dist.Uniform(number(-1), 3),
    "Dirichlet": dist.Dirichlet(number([[1, 2, 3, 0.5], [2, 2, 1, 1]])),
    "MultivariateNormal": dist.MultivariateNormal(number([0, 1]), number([[2, 1], [1, 2]])),
    "LKJCholesky": dist.LKJCholesky(3, number(2)),
    "ordered": dist.ImproperUniform(dist.constraints.positive_ordered_vector, (), (3,)),
    "float32": dist.Gamma(torch.ones(2) * 2, 3.0),
}


@pytest.mark.parametrize("name", PRIORS)
def test_density_is_the_log_joint_plus_the_log_jacobian(name):
    def model():
        x = pyro.sample("x", PRIORS[name].to_event())
        pyro.sample("y", dist.Normal(x.sum(), 1.5), obs=number(0.7))

    target = Target(model, seed=0)
    assert target.compiled, target.notes
    u, widths = np.random.default_rng(1).normal(size=target.size), np.full(target.size, 0.7)
    x = torch.tensor(target.values(u, widths)["x"])
    joint = pyro.poutine.trace(pyro.condition(model, {"x": x})).get_trace().log_prob_sum()
    assert target.density(widths, jacobian=False)(u)[0] == pytest.approx(float(joint), rel=1e-6)

    def free_values(point):
        values = target.values(point, widths)["x"]
        if name == "LKJCholesky":
            return values[np.tril_indices(3, -1)]
        return (values[:, :-1] if name == "Dirichlet" else values).ravel()

    density = target.density(widths)
    volume = np.linalg.slogdet(np.atleast_2d(optimize.approx_fprime(u, free_values)))[1]
    assert density(u)[0] == pytest.approx(float(joint) + volume, abs=1e-5)
    slope = optimize.approx_fprime(u, lambda point: density(point)[0])
    np.testing.assert_allclose(density(u)[1], slope, atol=1e-5)


@pytest.mark.parametrize("escape", [lambda x: number(x.detach().numpy() * 1), lambda x: x.item()])
def test_a_value_that_leaves_torch_is_not_frozen(escape):
    def model():
        x = pyro.sample("x", dist.Normal(number(0), 1))
        pyro.factor("f", number(escape(x.detach())) * 3)

    target = Target(model, seed=0)
    assert not target.compiled and "could not be compiled" in target.notes[0]
    value, gradient = target.density()(np.array([2.0]))
    assert value == pytest.approx(stats.norm.logpdf(2) + 6) and gradient == pytest.approx([1.0])


def test_only_a_lost_gradient_is_found_by_differences():
    def model():
        lost = pyro.sample("lost", dist.Normal(number(0), 1).expand([2]).to_event())
        kept = pyro.sample("kept", dist.Normal(number(0), 1))
        copied = torch.tensor(lost.tolist(), dtype=torch.float32)
        pyro.factor("f", -((copied.double() - number([2, 4])) ** 2).sum() / 2 + kept)

    target = Target(model, seed=0)
    assert "['lost']" in target.notes[1]
    np.testing.assert_allclose(laplace(target).mean, [1, 2, 1], atol=0.05)


def test_a_rare_branch_is_taken():
    def model():
        x = pyro.sample("x", dist.Normal(number(0), 1))
        pyro.factor("f", -x if x > 30 else x)

    target = Target(model, seed=0)
    assert target.compiled
    assert target.density()(np.array([40.0]))[0] == pytest.approx(stats.norm.logpdf(40) - 40)


def test_a_support_follows_the_site_that_it_depends_on():
    def model():
        top = pyro.sample("top", dist.LogNormal(number(0), 1))
        pyro.sample("x", dist.Uniform(number(0), top))

    values = Target(model, seed=0).values(np.array([[3.0, 0.0], [-3.0, 0.0]]))
    np.testing.assert_allclose(values["x"], np.exp([3, -3]) / 2)


def test_a_float32_regression_has_the_ridge_solution():
    rng = np.random.default_rng(0)
    X, y = (torch.tensor(rng.normal(size=shape)).float() for shape in [(50, 3), 50])

    def model():
        w = pyro.sample("w", dist.Normal(torch.zeros(3), 1).to_event(1))
        pyro.sample("y", dist.Normal(X @ w, 1).to_event(1), obs=y)

    target = Target(model, seed=0)
    gaussian, precision = laplace(target), (X.T @ X).numpy() + np.eye(3)
    assert target.compiled
    np.testing.assert_allclose(gaussian.mean, np.linalg.solve(precision, X.T @ y), atol=0.01)
    covariance = gaussian.factor @ gaussian.factor.T
    np.testing.assert_allclose(covariance, np.linalg.inv(precision), atol=1e-6)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e6])
def test_maximum_in_any_unit_with_values_on_the_boundary(unit):
    counts = number([0, 3, 4000])

    def model():
        rate = pyro.sample("rate", dist.Exponential(number([unit] * 3)).to_event(1))
        share = pyro.sample("share", dist.Dirichlet(number([1, 1, 1])))
        pyro.sample("n", dist.Poisson(9 * unit * rate).to_event(1), obs=counts)
        pyro.factor("m", (counts * share.log()).sum())

    mode = maximise(Target(model, seed=0), steps=None)
    assert mode.converged
    np.testing.assert_allclose(mode.values["rate"] * unit, counts / 10, rtol=1e-4, atol=1e-7)
    np.testing.assert_allclose(mode.values["share"], counts / 4003, rtol=1e-4, atol=1e-7)


def two_peaks(weight):
    def model():
        x = pyro.sample("x", dist.Normal(number(0), 100))
        peaks = dist.Normal(number([-5, 5]), 0.3).log_prob(x) + number([1, weight]).log()
        pyro.factor("f", peaks.logsumexp(0))

    return Target(model, starts=[{"x": -4.0}, {"x": 4.0}], seed=0)


def test_the_best_start_wins_and_a_comparable_one_is_a_rival():
    assert maximise(two_peaks(2)).values["x"] == pytest.approx(5, abs=1e-3)
    assert laplace(two_peaks(2)).rivals[0] == pytest.approx([-5], abs=0.05)
    assert not laplace(two_peaks(1000)).rivals


def test_a_budget_of_steps_is_reported_as_not_converged():
    def model():
        x, y = pyro.sample("x", dist.Normal(number([-2, 2]), 30).to_event(1))
        pyro.factor("f", -100 * (y - x * x) ** 2 - (1 - x) ** 2)

    target = Target(model, seed=0)
    assert not maximise(target, steps=2).converged
    assert maximise(target, steps=None).converged


def test_thousands_of_coordinates_get_their_own_widths():
    sd = number(np.geomspace(1e-3, 1, 3000))

    def model():
        x = pyro.sample("x", dist.Normal(0 * sd, 1).to_event(1))
        pyro.sample("y", dist.Normal(x, sd).to_event(1), obs=1 + 0 * sd)

    gaussian, exact = laplace(Target(model, seed=0)), (1 + sd.numpy() ** -2) ** -0.5
    np.testing.assert_allclose(gaussian.sd, exact, rtol=1e-3)
    assert np.abs((gaussian.mean - 1 / (1 + sd.numpy() ** 2)) / exact).max() < 0.1


def minibatched():
    with pyro.plate("rows", 10, subsample_size=2):
        pyro.sample("x", dist.Normal(0.0, 1.0))


def positive():
    pyro.sample("x", dist.HalfNormal(torch.ones(2)).to_event(1))


def impossible():
    positive()
    pyro.factor("f", number(-np.inf))


@pytest.mark.parametrize(
    ("model", "start", "message"),
    [
        (lambda: pyro.sample("k", dist.Poisson(1.0)), {}, "'k' is discrete"),
        (lambda: None, {}, "no latent"),
        (minibatched, {}, "minibatches"),
        (impossible, {}, "not finite"),
        (positive, {"y": 1.0}, "latent sites are"),
        (positive, {"x": -1.0}, "outside its support"),
        (positive, {"x": [1.0, 2.0, 3.0]}, "has shape"),
    ],
)
def test_what_cannot_be_fitted_is_named(model, start, message):
    with pytest.raises(ModelError, match=message):
        Target(model, starts=[start], seed=0)


def test_an_impossible_observation_is_refused():
    def model():
        rate = pyro.sample("rate", dist.Exponential(1.0))
        pyro.sample("n", dist.Poisson(rate), obs=number(0.5))

    with pytest.raises(ValueError, match="support"):
        Target(model, seed=0)


def test_a_start_on_the_boundary_moves_inside():
    target = Target(positive, starts=[{"x": [0.0, 2.0]}], seed=0)
    np.testing.assert_allclose(target.values(target.starts[0])["x"], [0, 2], atol=1e-7)


def test_svi_fits_a_model_that_pyro_has_to_run():
    def model():
        x = pyro.sample("x", dist.Normal(number(3), 2))
        pyro.factor("f", 0 * x * x.item())

    options = Options(progress=False, rng=np.random.default_rng(0))
    draws = fit_guide(Target(model, seed=0), options, 1.0).latent["x"]
    np.testing.assert_allclose([draws.mean(), draws.std()], [3, 2], rtol=0.1)
