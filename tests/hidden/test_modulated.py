"""The Markov-modulated process against SciPy's matrix exponential and a published fit."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.linalg import expm

import bayestpp as tpp
from bayestpp.scans.markov_expm import propagate
from tests.contract.families.hidden import modulated_forward, modulated_values


@pytest.mark.parametrize("S", [1, 2, 5])
@pytest.mark.parametrize("many", [0, 300])
def test_the_matrix_exponential_and_its_gradient(S, many):
    rng = np.random.default_rng(S)
    rates = rng.exponential(1, (3, S, S))
    rates[1] = np.eye(S, k=1)  # one repeated eigenvalue, and no eigenbasis
    rates -= np.eye(S) * (rates.sum(-1) + 0.3)[..., None] * [[[1]], [[0]], [[1]]]
    rates[1] -= 1.3 * np.eye(S)
    vector = rng.dirichlet(np.ones(S), 3)
    waits = np.r_[1e-4, 0.3, 7.7, 90, rng.exponential(2, many)]
    inputs = [torch.tensor(x, requires_grad=True) for x in (vector, rates, waits)]
    state, scale = propagate(*inputs)
    expected = [[v @ expm(a * w) for w in waits] for v, a in zip(vector, rates, strict=True)]
    assert_allclose((state * scale.exp()[..., None]).detach(), expected, rtol=1e-9)
    top = torch.tensor(np.linalg.eigvals(rates).real.max(1))[:, None]  # torch needs sizes near 1
    vector, rates, waits = inputs
    shifted = (rates - top[..., None] * torch.eye(S))[:, None] * waits[:, None, None]
    moved = torch.einsum("gs,gwst->gwt", vector, torch.matrix_exp(shifted))
    direct = moved / moved.sum(-1, keepdim=True), moved.sum(-1).log() + top * waits
    upstream = [torch.tensor(rng.normal(size=x.shape)) for x in direct]
    found, wanted = (torch.autograd.grad(x, inputs, upstream) for x in ((state, scale), direct))
    for ours, theirs in zip(found, wanted, strict=True):
        assert_allclose(ours, theirs, rtol=1e-8, atol=1e-9)


def test_the_coal_reference(reference_data):
    """R's HiddenMarkov gives these values, with a stationary first state."""
    data = tpp.MVEventData(pd.read_csv(reference_data / "classic/coal.csv")["time"])
    down, up = 0.01230889, 0.008979565
    process = tpp.MarkovModulated().at(
        rates=[[3.130720], [0.9279016]],
        switching=[[-down, down], [up, -up]],
        initial=np.array([up, down]) / (up + down),
    )
    assert_allclose(process.likelihood(data), -58.416596, atol=2e-6)
    rates = tpp.fit(tpp.MarkovModulated(), data, method="map", seed=0).samples["rates"]
    assert_allclose(rates.ravel(), [0.928, 3.131], rtol=0.05)


@pytest.mark.parametrize(("types", "closed"), [([2, 1, 2, 1, 0], False), ([1, 0, 2, 2, 2], True)])
@pytest.mark.parametrize("label", [0, 1, None])
def test_the_gate_and_label_rule_out_paths(types, closed, label):
    sequence = tpp.MVEventData([0.2, 0.9, 0.9, 1.5, 2.0], types, T_obs=2.6, label=label)
    model = tpp.MarkovModulated(state_labels=(0, 1, 1), gate=tpp.Gate()).bind(sequence)
    assert model.gate.closed(sequence).tolist() == [closed]
    values = modulated_values(model, np.random.default_rng(0))
    labels, gated = np.array(model.state_labels), closed and label is not None

    def forward(allowed=None):
        return modulated_forward(values, sequence, tpp.TokenRoles(), False, 2.6, True, allowed)

    last = forward(lambda t: labels != 0 if gated and 0.2 < t < 2.0 else 1)
    process = model.at(**values)
    factor = model.factors(process.flat, model.windows(sequence))["events"]
    assert_allclose(factor, np.log(last.sum() if label is None else last[labels == label].sum()))
    assert_allclose(process.likelihood(sequence), np.log(forward().sum()))
    assert_allclose(process.state_probs(sequence)[0], forward() / forward().sum())
    path = process.smoothed(sequence)[0]
    assert path.times.tolist() == [0.9, 1.5, 2.0, 2.6]
    first = forward(lambda t: np.eye(3)[0] if t == 1.5 else 1).sum() / forward().sum()
    assert_allclose(path.values[1, 0], first)


def test_extremes_of_time_and_ties():
    process = tpp.MarkovModulated().at(
        rates=[[2.0], [2.0]], switching=[[0, 1e3], [1e-3, 0]], initial=[0.5, 0.5]
    )
    crowd = tpp.MVEventData([0.0, *[1.0] * 3000, 1e5])
    assert_allclose(process.likelihood(crowd), 3001 * np.log(2) - 2e5)
    start = tpp.MVEventData([0.0])
    assert_allclose(process.cdf_time(1e-14, start, log=False), 2e-14)
    assert_allclose(process.survival_time(1e6, start), -2e6)


def test_a_silent_dead_end():
    process = tpp.MarkovModulated().at(
        rates=[[0.0], [3.0]], switching=[[0, 0], [1, 0]], initial=[0, 1]
    )
    start = tpp.MVEventData([0.0])
    assert_allclose(process.cdf_time([np.inf, 1e30, 50], start, log=False), 0.75)
    assert process.time_mean(start).isinf() and process.time_quantile(0.8, start).isinf()
    assert len(process.sample(num_steps=10**6, seed=0).times) < 100


@pytest.mark.slow
def test_nuts_recovers_ordered_states():
    truth = {"rates": [[4.0, 1.0], [0.2, 0.6]], "switching": [[0, 0.1], [0.05, 0]]}
    data = tpp.MarkovModulated().at(**truth, initial=[0.5, 0.5]).sample(until=400, seed=0)
    posterior = tpp.fit(tpp.MarkovModulated(), data, draws=600, chains=2, seed=0)
    ordered = {"rates": truth["rates"][::-1], "switching": [[0, 0.05], [0.1, 0]]}
    for name, value in ordered.items():
        x = posterior.samples[name]
        assert (abs(x.mean(0) - torch.tensor(value)) <= 4 * x.std(0)).all(), name
    flipped = posterior.model.complete(
        posterior.model.latent({k: [x] for k, x in (truth | {"initial": [0.2, 0.8]}).items()})
    )
    aligned = posterior.model.align(flipped)
    assert_allclose(aligned["switching"][0], ordered["switching"])
    assert_allclose(aligned["initial"][0], [0.8, 0.2])


def test_a_state_that_cannot_be_refilled_outlasts_a_long_silence():
    """With no switching the process is a mixture of two Poisson processes."""
    rates = torch.tensor([[1.0], [4.0]], dtype=torch.float64, requires_grad=True)
    process = tpp.MarkovModulated().at(rates=rates, switching=np.zeros((2, 2)), initial=[0.5, 0.5])
    burst = np.append(0, 1000 + np.arange(3000) / 1000)
    data = [tpp.MVEventData([0.0, 1.0]), tpp.MVEventData(burst)]
    value = process.likelihood(data)
    expected = [np.log(np.exp(-1) + 4 * np.exp(-4)), 3000 * np.log(4) - 4 * burst[-1]]
    assert_allclose(value.detach(), np.log(0.5) + np.array(expected))
    assert_allclose(torch.autograd.grad(value[1], rates)[0], [[0], [750 - burst[-1]]], atol=1e-6)
    assert_allclose(process.state_probs(data).detach()[1], [0, 1], atol=1e-12)
    assert (process.most_likely_path(data)[1][1] == 1).all()


def test_a_long_silence_after_a_change_point():
    process = tpp.MarkovModulated().at(
        rates=[[0.1], [4.0]], switching=[[0, 0.01], [0, 0]], initial=[0, 1]
    )
    assert_allclose(process.likelihood(tpp.MVEventData([0.0, 1000.0])), [np.log(4) - 4000])
    survival = process.survival_time([2.0, 1001.0], tpp.MVEventData([0.0, 1.0]))
    assert_allclose(survival, [[-4, -4000]])


@pytest.mark.parametrize("busy", [[3.0, 0.2], [0.31, 0.1], [0.3, 0.1]])
def test_each_types_compensator_is_the_integral_of_its_intensity(busy):
    process = tpp.MarkovModulated().at(
        rates=[[0.0, 0.4], busy], switching=[[0, 0.3], [1.1, 0]], initial=[0.2, 0.8]
    )
    start, (nodes, weights) = tpp.MVEventData([0.0], [1]), np.polynomial.legendre.leggauss(60)
    for end in (1e-4, 0.7, 20.0):
        expected = weights @ process.intensity(end * (nodes + 1) / 2, start)[0].numpy() * end / 2
        assert_allclose(process.cumulative_intensity(end, start)[0], expected, rtol=1e-8)
