"""Quadrature, inversion and the exponential series, against closed forms and SciPy."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.special import gamma

import bayestpp as tpp
from bayestpp.models.excitation.decay_law import DecayLaw
from bayestpp.process import numerics
from bayestpp.process.law import Law

WAITS = torch.tensor([[[2.0, 0.0, np.inf, 1e-9, 0.3, 2.0]]], dtype=torch.float64)


class Weibulls(Law):
    """Competing types, with cumulative hazards (rate w) ** power; both are (S, D)."""

    def __init__(self, rate, power):
        self.rate, self.power = (
            torch.as_tensor(x, dtype=torch.float64)[:, None, None] for x in (rate, power)
        )
        self.shape, self.calls = (len(rate), 1), 0

    def hazard(self, wait):
        self.calls += 1
        return self.power * self.rate * (self.rate * wait[..., None]) ** (self.power - 1)

    def cumulative(self, wait):
        return (self.rate * wait[..., None]) ** self.power


class Switch(Law):
    """Type 0 alone at rate 1 until a wait of 0.7, then type 1 alone at rate 3."""

    shape = (1, 1)

    def hazard(self, wait):
        return torch.stack([wait < 0.7, 3 * (wait >= 0.7)], -1).double()

    def cumulative(self, wait):
        return torch.stack([wait.clamp(max=0.7), 3 * (wait - 0.7).clamp(min=0)], -1)


@pytest.mark.parametrize("power", [0.1, 0.5, 1.0, 1.7, 30.0])
def test_singular_and_steep_hazards_in_any_unit(power):
    rate = np.array([[1e-6], [1.0], [1e6]]) * [1.0, 1.05]
    law, total = Weibulls(rate, np.full((3, 2), power)), (rate**power).sum(1)
    assert_allclose(law.mean()[:, 0], gamma(1 + 1 / power) * total ** (-1 / power), rtol=3e-8)
    assert law.calls < 80
    median = law.quantile(numerics.constant(0.5))[:, 0, 0]
    assert_allclose(median, (np.log(2) / total) ** (1 / power), rtol=1e-12)


@pytest.mark.parametrize("powers", [(0.2, 0.6), (0.5, 3.0), (1.0, 12.0)])
def test_types_of_different_shapes(powers):
    def chance(wait, own):
        def density(x):
            return own * np.exp(own * x - np.exp(powers[0] * x) - np.exp(powers[1] * x))

        top = min(np.log(wait), 6 / powers[1]) if wait else -300
        return quad(density, -300, top, points=top - np.geomspace(0.1, 100, 9), epsrel=1e-11)[0]

    expected = [[chance(wait, own) for own in powers] for wait in WAITS.flatten().tolist()]
    assert_allclose(Weibulls([[1.0, 1.0]], [powers]).mark_cdf(WAITS)[0, 0], expected, 0, 2e-8)


def test_a_hazard_that_jumps():
    left = np.exp(-0.7)
    assert_allclose(Switch().mark_probs(), [[[1 - left, left]]], rtol=1e-7)
    assert_allclose(Switch().mean(), [[1 - left + left / 3]], rtol=1e-7)
    wait = WAITS[..., WAITS[0, 0].isfinite()]
    assert_allclose(numerics.cumulative_by_type(Switch(), wait), Switch().cumulative(wait), 0, 1e-7)


@pytest.mark.parametrize("size", [0.0, 1e-6, 1.0, 15.0])
def test_the_series_and_quadrature_agree_in_value_and_gradient(size):
    rng = np.random.default_rng(0)
    arrays = rng.lognormal(0, 2, (4, 5, 3)), size * rng.random((4, 5, 3, 1)), rng.lognormal(0, 3, 4)
    mu, mass, beta = inputs = [torch.tensor(x, requires_grad=True) for x in arrays]
    law = DecayLaw(mu, mass, torch.zeros(4, 3, 3), beta[:, None, None])
    pairs = [(law.mean(), numerics.mean(law)), (law.mark_cdf(WAITS), numerics.mark_cdf(law, WAITS))]
    for series, integral in pairs:
        assert_allclose(series.detach(), integral.detach(), rtol=1e-7, atol=1e-8)
        weights = torch.tensor(rng.random(series.shape)) * (size > 0.5)
        slopes = (
            torch.autograd.grad((y * weights).sum(), inputs, retain_graph=True)
            for y in (series, integral)
        )
        for ours, theirs in zip(*slopes, strict=True):
            assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def test_skipping_forgotten_events_changes_no_intensity():
    times = np.sort(np.random.default_rng(0).uniform(0, 1000, 2000))
    at, betas = np.array([3.0, 500.0, 500.5, 999.0]), np.array([5.0, 40.0])
    lags = at[:, None] - times
    kernels = betas[:, None, None] * np.exp(
        -betas[:, None, None] * np.where(lags > 0, lags, np.inf)
    )
    process = tpp.Hawkes().at(mu=[1e-30], alpha=[[0.5]], beta=betas)
    intensity = process.intensity(at, tpp.MVEventData(times, T_obs=1000))
    assert_allclose(intensity[:, 0, :, 0], 1e-30 + 0.5 * kernels.sum(-1), rtol=1e-10)


@pytest.mark.parametrize("power", [0.3, 1.0, 4.0, 200.0])
def test_draws_that_share_their_panels_are_each_right(power):
    rate = np.geomspace(0.5, 2.0, 40)[:, None] * [1.0, 1.001]
    law, each = Weibulls(rate, np.full((40, 2), power)), rate**power
    mean = gamma(1 + 1 / power) * each.sum(1) ** (-1 / power)
    assert_allclose(law.mean()[:, 0], mean, rtol=3e-8)
    assert_allclose(law.mark_probs()[:, 0], each / each.sum(1, keepdims=True), rtol=3e-8)


def test_compiled_waits_of_decaying_hazards_reach_their_levels():
    rng = np.random.default_rng(0)
    mu, mass, beta, level = (
        torch.tensor(10.0 ** rng.uniform(-9, 3, shape))
        for shape in [(50, 9, 2), (50, 9, 2, 2), (50, 2, 2), (50, 9, 7)]
    )
    law = DecayLaw(mu, mass, torch.zeros(50, 2, 2), beta)
    assert_allclose(law.total(law.invert(level)), level, rtol=1e-11)
    ends = law.invert(torch.tensor([[[0.0, np.inf]]]).double())
    assert (ends[..., 0] == 0).all() and ends[..., 1].isinf().all()


@pytest.mark.parametrize("busy", [25.0, 50.0, 150.0])
def test_a_lull_after_a_busy_spell_is_no_heavy_tail(busy):
    process = tpp.Poisson(baseline=tpp.Steps([0, 1, 2])).at(levels=[[busy, 0.1]])
    mean = -np.expm1(-busy) / busy + np.exp(-busy) / 0.1
    assert_allclose(process.time_mean(tpp.MVEventData([], T_start=0, T_obs=0)), mean, rtol=1e-7)
    scores = tpp.evaluate_tpp(process, tpp.MVEventData([0.5], T_start=0))
    assert_allclose(scores["time_rmse"], 0.5 - mean, rtol=1e-5)
    assert_allclose(scores["crps"], 0.5 - 1.5 / busy, rtol=1e-4)
