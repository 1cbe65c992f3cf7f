"""Curves, branching and parents against direct sums."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import bayestpp as tpp
from bayestpp.forecast import structure
from tests.kernels.direct import direct_kernel, random_values
from tests.kernels.test_kernels import KERNELS, bursty, example


def several(model, count=3):
    draws = [random_values(model, np.random.default_rng(seed)) for seed in range(count)]
    return draws, model.at(**{name: np.stack([x[name] for x in draws]) for name in draws[0]})


@pytest.mark.parametrize("kernel", KERNELS)
def test_kernels_and_branching(kernel):
    model = example(kernel)[0]
    (draws, process), direct, lags = several(model), direct_kernel(model), np.array([0.1, 0.7, 4])
    curves = np.array([[direct(x, lags, np.full(3, s)) for s in (0, 1)] for x in draws]).T
    result = structure.kernel(process, lags, prob=0.5)
    assert result["estimate"].dims == ("lag", "target", "source")
    assert_allclose(result["estimate"], curves.mean(-1), atol=1e-12)
    assert_allclose(result["upper"], np.quantile(curves, 0.75, axis=-1), atol=1e-12)
    matrices = np.array([x["alpha"].reshape(2, 2, -1).sum(-1) for x in draws])
    assert_allclose(structure.branching_matrix(process)["estimate"], matrices.mean(0))
    radius = np.abs(np.linalg.eigvals(matrices)).max(1)
    assert_allclose(structure.spectral_radius(process)["estimate"], radius.mean())


def test_the_chance_of_instability():
    process = tpp.Hawkes().at(mu=[1.0], alpha=[[[0.5]], [[1.0]], [[1.5]], [[0.9]]], beta=1.0)
    assert structure.spectral_radius(process)["prob_unstable"] == 0.5
    signed = tpp.Hawkes(link="relu").at(mu=[1.0, 1.0], alpha=[[-5, 0], [0, 0.5]], beta=1.0)
    assert structure.spectral_radius(signed)["estimate"] == 0.5


def assert_parents(result, background, shares):
    """`shares` [child, parent] and `background` are those of one sequence, repeated twice."""
    count, orphan = len(background), shares.max(1) == 0
    assert_allclose(result["estimate"], np.tile(background, 2), rtol=1e-6)
    assert_allclose(result["parent_prob"], np.tile(shares.max(1), 2), rtol=1e-6)
    latest = count - 1 - shares[:, ::-1].argmax(1)  # a step kernel ties many
    expected = [np.where(orphan, -1, latest + start) for start in (0, count)]
    assert_array_equal(result["parent"], np.concatenate(expected))


def influences(model, values, data):
    times, types, direct = data.time_points, data.event_types, direct_kernel(model)
    matrix = np.zeros((len(times), len(times)))
    for n, t in enumerate(times):
        matrix[n, :n] = direct(values, t - times[:n], types[:n])[types[n]]
    return matrix


@pytest.mark.parametrize("kernel", KERNELS)
def test_parents(kernel):
    model, data = example(kernel)[0], bursty(30)
    draws, process = several(model)
    matrices = np.array([influences(model, x, data) for x in draws])
    base = np.array([x["mu"][data.event_types] for x in draws])
    total = base + matrices.sum(2)
    result = structure.parents(process, [data, data])
    assert_parents(result, (base / total).mean(0), (matrices / total[..., None]).mean(0))


def test_parents_with_a_frailty():
    (model, values), data = example("exponential", frailty=True), bursty(6)
    matrix, base = influences(model, values, data), values["mu"][data.event_types]

    def moments(z):
        rates = z * base + matrix.sum(1)
        weight = rates.prod() * np.exp(-z * values["mu"].sum() * data.T_obs)
        return weight * stats.gamma.pdf(z, 2, scale=0.5) * np.append(1, 1 / rates)

    sums = integrate.quad_vec(moments, 0, 40, epsrel=1e-10)[0]
    shares = matrix * sums[1:, None] / sums[0]
    result = structure.parents(model.at(**values, frailty_variance=0.5), [data, data])
    assert_parents(result, 1 - shares.sum(1), shares)


def test_etas():
    times, sizes = bursty(60).time_points, 3 + np.random.default_rng(0).exponential(0.6, 60)
    data = tpp.MVEventData(times, magnitudes=sizes, T_start=0)
    model = tpp.ETAS(completeness_magnitude=3, reference_magnitude=4, max_magnitude=8)
    process = model.at(mu=0.3, K=0.1, alpha=1.7, c=0.02, p=1.2, b_value=1.0)
    lags = times[:, None] - times
    matrix = 0.1 * np.exp(1.7 * (sizes - 4)) * (abs(lags) + 0.02) ** -1.2 * (lags > 0)
    total = 0.3 + matrix.sum(1)
    assert_parents(structure.parents(process, [data, data]), 0.3 / total, matrix / total[:, None])
    law = stats.truncexpon(5 * np.log(10), 3, 1 / np.log(10))
    ratio = 0.1 * law.expect(lambda m: np.exp(1.7 * (m - 4))) * 0.02**-0.2 / 0.2
    assert_allclose(structure.spectral_radius(process)["estimate"], ratio)
    assert_allclose(structure.kernel(process, 1.0)["estimate"], [[0.1 * 1.02**-1.2]])
    endless = structure.spectral_radius(model.at(mu=0.3, K=0.1, alpha=1.7, c=0.02, p=[0.9, 1.0]))
    assert endless["prob_unstable"] == 1 and endless["upper"] == np.inf


def test_a_posterior_gives_its_baseline():
    times = bursty(40).time_points
    data = [tpp.MVEventData(times, T_start=0, covariates=[x]) for x in (0.0, 1.0)]
    posterior = tpp.fit(tpp.Poisson(baseline=tpp.Trend()), data, method="map", progress=False)
    curve = posterior.baseline([1.0, 9.0])["estimate"]
    assert curve.dims == ("time", "type")
    assert_allclose(curve, posterior.process.intensity([1.0, 9.0], data[0])[0, 0])
    with pytest.raises(tpp.ModelError, match="has no kernel"):
        posterior.kernel(1.0)
    with pytest.raises(tpp.DataError, match="finite"):
        posterior.baseline(np.nan)
