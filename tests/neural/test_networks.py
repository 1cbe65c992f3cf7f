"""Encoders against independent answers, and the ways a sequence can be read."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import bayestpp as tpp
from bayestpp.inference.neural_batches import Feed
from bayestpp.models.neural.layers import Noise, initial, unpack
from bayestpp.models.neural.tokens import Rows
from tests.neural.support import ENCODERS, random_events, random_process

each_encoder = pytest.mark.parametrize("encoder", ENCODERS, ids=lambda x: type(x).__name__)


@each_encoder
def test_training_precision_matches_float64_in_value_and_gradient(encoder):
    """For the recurrent encoders, that holds the compiled scans to torch's own autograd."""
    rng = np.random.default_rng(0)
    flat = initial(encoder.layout(), rng)
    flat = flat + 0.2 * torch.tensor(rng.normal(size=len(flat))).float()
    x, gaps = rng.normal(size=(9, 5, 6)), rng.exponential(size=(9, 5))
    state = rng.random((encoder.reach, 5, encoder.memory_size))
    results = []
    for dtype in (torch.float32, torch.float64):
        leaves = [torch.as_tensor(a).to(dtype).clone().requires_grad_() for a in (flat, x)]
        given = (torch.tensor(a, dtype=dtype) for a in (gaps, state))
        output = encoder.run(unpack(encoder.layout(), leaves[0]), leaves[1], *given)[0]
        pull = torch.arange(output.numel(), dtype=dtype).sin().view(output.shape)
        results.append([output.detach(), *torch.autograd.grad((output * pull).sum(), leaves)])
    for fast, exact in zip(*results, strict=True):
        assert_allclose(fast, exact, atol=3e-4, rtol=3e-4)


@each_encoder
def test_the_length_of_rows_changes_nothing(encoder):
    data = random_events(40)
    model = random_process(tpp.Neural(encoder=encoder), data).model
    tokens, weights = (
        model.tokens(model.windows(data)),
        model.encode(model.windows(data), 0).weights,
    )
    whole, pieces = (model.network.sweep(weights, tokens, Rows(tokens, n))[0] for n in (64, 3))
    assert_allclose(pieces, whole, atol=1e-10)


@each_encoder
def test_a_simulated_event_joins_the_history_as_a_real_one_does(encoder):
    data = random_events(70)
    process = random_process(tpp.Neural(encoder=encoder), data, members=2, draws=(3,))
    draws = process.on(data.window(end=data.times[-3] + 1e-3))
    law, now = draws.law(draws.windows.present), draws.windows.end[0]
    for time, mark in zip(data.times[-2:], data.types[-2:], strict=True):
        wait = torch.full((3, 1), time - now, dtype=torch.float64)
        law, now = law.after(wait, torch.full((3, 1), mark), torch.ones(3, 1, 2).bool(), None), time
    expected = process.intensity([now + 0.5], data)
    assert_allclose(law.hazard(torch.tensor([[[0.5]]]).double()), expected, rtol=1e-9)


def test_each_draw_uses_its_own_network_and_fits_share_no_encodings():
    data = random_events(20)
    pooled = random_process(tpp.Neural(), data, members=2, draws=(2,))
    for m in range(2):
        alone = replace(pooled.model, weights=pooled.model.weights[m : m + 1])
        process = alone.at(weight=pooled.weight[m], bias=pooled.bias[m])
        assert_allclose(process.likelihood(data), pooled.likelihood(data)[m])
    with pytest.raises(ValueError, match="member"):
        pooled.model.at(weight=pooled.weight, bias=pooled.bias, member=2)


@pytest.mark.parametrize("name", ["neural", "rmtpp", "nhp"])
def test_no_tensor_is_left_behind_on_the_host(name):
    """The "meta" device holds no values, but refuses tensors from another device as a GPU does."""
    data = random_events(30)
    process = random_process(tpp.create_model(name), data)
    model = process.model
    flat = model.weights[0].to("meta").requires_grad_()
    feed = Feed.of(model.network, model.tokens(model.windows(data)), flat.detach())
    weights, noise = unpack(model.network.layout, flat), Noise(np.random.default_rng(0), 0.1)
    feed.log_likelihood(weights, process.flat, feed.chosen, noise).backward()
    assert flat.grad.is_meta and flat.grad.shape == flat.shape
