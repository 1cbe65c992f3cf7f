"""Every head against numerical integration of its own hazard, and against its formula."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

import bayestpp as tpp
from bayestpp.models.neural.integrals import Table
from tests.neural.support import HEAD_NAMES, ORIGIN, model_with, random_events, random_process


@pytest.mark.parametrize("silence", [0.0, 0.7, 30.0])
@pytest.mark.parametrize("head", HEAD_NAMES)
def test_integrals_match_the_hazard(head, silence):
    data = random_events(200)
    process = random_process(model_with(head), data)
    past = data[0].time_points[:8], data[0].event_types[:8]
    past = tpp.MVEventData(*past, T_obs=past[0][-1] + silence)
    kinks = np.array(process.model.head.edges) * process.model.time_scale - silence
    edges = np.unique([0, *np.geomspace(1e-8, 1e7, 500), *kinks[kinks > 0]])
    nodes, weights = np.polynomial.legendre.leggauss(5)
    half = np.diff(edges)[:, None] / 2
    times, weights = past.T_obs + (edges[:-1, None] + half * (nodes + 1)).ravel(), half * weights
    rates = process.intensity(times, past)[0].numpy() * weights.reshape(-1, 1)
    running = rates.reshape(len(half), 5, 2).sum(1).cumsum(0)
    some = slice(100, 330, 23)
    exact = process.cumulative_intensity(past.T_obs + edges[1:][some], past, T_low=past.T_obs)
    assert_allclose(exact[0], running[some], rtol=1e-5, atol=1e-9)
    survival = process.survival_time(times, past, log=False)[0].numpy()
    total = -process.survival_time(past.T_obs + edges[1:][some], past)[0]
    assert_allclose(total, running[some].sum(1), rtol=1e-6)
    assert_allclose(process.prob_mark(past, log=False)[0], survival @ rates, rtol=1e-5, atol=1e-8)
    assert_allclose(process.time_mean(past) - past.T_obs, survival @ weights.ravel(), rtol=1e-5)


@pytest.mark.parametrize(
    ("head", "straighten"),
    [("log_linear", np.log), ("softplus_linear", lambda x: np.log(np.expm1(x)))],
)
def test_linear_heads_are_linear_up_to_their_horizon(head, straighten):
    data = random_events(200)
    process = random_process(model_with(head), data)
    horizon = process.model.head.edges[-1] * process.model.time_scale
    rates = process.intensity(data.T_obs + horizon * np.linspace(0.1, 1, 5), data)[0].numpy()
    assert_allclose(process.intensity(data.T_obs + 9 * horizon, data)[0, 0], rates[-1])
    slopes = np.diff(straighten(rates * process.model.time_scale), axis=0)
    assert_allclose(slopes, slopes[[0] * 4], rtol=1e-6)
    assert (abs(slopes) > 1e-4).all()


def test_a_constant_head_at_zero_is_the_poisson_fit():
    data = random_events(2000)
    model = tpp.Neural(head="constant").bind(data)
    rates = model.at(weight=0.0, bias=0.0).intensity(data.T_obs + np.array([0.1, 9.0]), data)[0]
    expected = np.bincount(data.types[1:]) / np.ptp(data.times)
    assert_allclose(rates, [expected] * 2, rtol=2e-3)


def test_one_component_is_a_log_normal_law():
    data = random_events(300)
    model = tpp.IntensityFree(head=tpp.MixtureHead(components=1)).bind(data)
    logs, waits = np.log(np.diff(data.times)), np.array([0.1, 0.5, 2.0])
    law = stats.lognorm(logs.std() + 0.02, scale=np.exp(np.median(logs)))
    cdf = model.at(weight=0.0, bias=0.0).cdf_time(data.T_obs + waits, data, log=False)
    assert_allclose(cdf[0], law.cdf(waits), atol=1e-3)


@pytest.mark.parametrize("head", HEAD_NAMES)
def test_gaps_from_zero_to_1e5_score_finitely(head):
    wild = tpp.MVEventData(np.cumsum([0, 0, 1e-9, 1e-3, 1, 1e5, 0, 2]), T_obs=3e5)
    for training in (wild, random_events(100, D=1)):
        process = random_process(model_with(head, token_roles=ORIGIN), training)
        assert process.likelihood(wild).isfinite().all()
        assert process.density_time(wild.T_obs + 1e5, wild).isfinite().all()
        assert torch.isfinite(process.time_mean(wild)).all()


@pytest.mark.parametrize("silence", [0.0, 0.09, 0.13, 5.0])
def test_a_narrow_log_normal_law_is_accurate_in_both_tails(silence):
    data = tpp.MVEventData(np.arange(30) * 0.1)
    model = tpp.IntensityFree(head=tpp.MixtureHead(components=1)).bind(data)
    head, scale = model.head, model.time_scale
    law = stats.lognorm(head.spread + 0.02, -head.shift * scale, scale * np.exp(head.centres[0]))
    past = tpp.MVEventData(data.time_points, T_obs=data.T_obs + silence)
    ages = silence + np.array([0.002, 0.07, 0.085, 0.1, 0.12, 0.2, 0.5, 30.0])
    process, times = model.at(weight=0.0, bias=0.0), data.T_obs + ages
    expected = law.logsf(ages) - law.logsf(silence)
    assert_allclose(process.survival_time(times, past)[0], expected, rtol=1e-9, atol=1e-27)
    hazard = np.exp(law.logpdf(ages) - law.logsf(ages))
    assert_allclose(process.intensity(times, past)[0, :, 0], hazard, rtol=1e-9, atol=1e-27)


@pytest.mark.parametrize("narrowing", [0.0, 4.0, 12.0])
def test_a_mixture_shares_its_total_between_types_however_narrow_its_parts(narrowing):
    data = random_events(50)
    process = random_process(model_with("mixture"), data)
    bias = process.bias.clone()
    bias[:, -6:-1] -= narrowing
    process = process.model.at(weight=process.weight, bias=bias)
    edges = np.append(0, np.geomspace(1e-6, 1e3, 3000))
    nodes, weights = np.polynomial.legendre.leggauss(5)
    half = np.diff(edges)[:, None] / 2
    rates = process.intensity(data.T_obs + (edges[:-1, None] + half * (nodes + 1)).ravel(), data)
    running = (rates[0].numpy().reshape(-1, 5, 2) * (half * weights)[..., None]).sum(1).cumsum(0)
    found = process.cumulative_intensity(data.T_obs + edges[1::150], data, T_low=data.T_obs)
    assert_allclose(found[0], running[::150], rtol=1e-7, atol=1e-11)


@pytest.mark.parametrize("head", ["softplus_decay", "cell", "mixture"])
def test_a_quantile_has_the_gradient_of_its_differences(head):
    data = random_events(50)
    process = random_process(model_with(head), data)

    def quantiles(shift):
        moved = process.model.at(weight=process.weight, bias=process.bias + shift)
        return moved.time_quantile([0.001, 0.5], data)

    assert torch.autograd.gradcheck(quantiles, torch.zeros((), dtype=float, requires_grad=True))


def test_a_table_of_integrals_follows_a_sharp_turn():
    span, upto = torch.full((1, 1, 1), 5.0).double(), torch.logspace(-12, 0.69, 99).double()
    table = Table(lambda x: torch.sigmoid(12 * (x - 1.3)), span)
    exact = torch.log1p(torch.expm1(12 * upto) / (1 + np.exp(12 * 1.3))) / 12
    assert_allclose(table.integral(upto[None, None])[0, 0], exact, rtol=1e-6)


def test_knots_are_no_finer_than_the_grid_of_the_data():
    gaps = np.random.default_rng(0).geometric(0.4, 20_000)
    model = tpp.Neural().bind(tpp.MVEventData(gaps.cumsum()))
    assert np.diff(model.head.edges).min() * model.time_scale > 0.99


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: tpp.Neural(encoder="lstm"), "gru"),
        (lambda: tpp.Neural(head="cell"), "continuous"),
        (lambda: tpp.Neural(members=0), "members"),
        (lambda: tpp.Neural(dropout=1.0), "dropout"),
        (lambda: tpp.Neural(device="abacus"), "device"),
        (lambda: tpp.TransformerEncoder(9, heads=2), "multiple"),
        (lambda: tpp.IntensityFree(head="spline"), "MixtureHead"),
    ],
)
def test_bad_settings_are_explained(make, words):
    with pytest.raises(tpp.ModelError, match=words):
        make()
