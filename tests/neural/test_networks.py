"""Encoders against independent answers, and the ways a sequence can be read."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import bayestpp as tpp
from bayestpp.inference.neural_batches import Feed
from bayestpp.models.neural import fused, network, reading
from bayestpp.models.neural.layers import Noise, initial, unpack
from tests.neural.support import ENCODERS, random_events, random_process

each_encoder = pytest.mark.parametrize("encoder", ENCODERS, ids=lambda x: type(x).__name__)


@each_encoder
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 3e-4), (torch.float64, 1e-12)])
@pytest.mark.parametrize("B", [1, 5])
def test_compiled_scans_match_torch_in_value_and_gradient(
    encoder, dtype, tolerance, B, monkeypatch
):
    rng = np.random.default_rng(0)
    flat = initial(encoder.layout(), rng)
    flat = flat + 0.2 * torch.tensor(rng.normal(size=len(flat))).float()
    x, gaps = rng.normal(size=(9, B, 6)), rng.exponential(size=(9, B))
    state = rng.random((encoder.reach, B, encoder.memory_size))

    def run(dtype):
        leaves = [torch.as_tensor(a).to(dtype).clone().requires_grad_() for a in (flat, x, state)]
        weights = unpack(encoder.layout(), leaves[0])
        output = encoder.run(weights, leaves[1], torch.tensor(gaps, dtype=dtype), leaves[2])[0]
        pull = torch.arange(output.numel(), dtype=dtype).sin().view(output.shape)
        return [output.detach(), *torch.autograd.grad((output * pull).sum(), leaves)]

    compiled = run(dtype)
    monkeypatch.setattr(fused, "applies", lambda _: False)
    for fast, exact in zip(compiled, run(torch.float64), strict=True):
        assert_allclose(fast, exact, atol=tolerance, rtol=tolerance)


@each_encoder
def test_reading_in_pieces_changes_no_value_or_gradient(encoder, monkeypatch):
    data = tpp.EventDataset([random_events(n, seed=n)[0] for n in (150, 1, 20, 9)])
    process = random_process(tpp.Neural(encoder=encoder), data)
    model, windows = process.model, process.model.windows(data)

    def run():
        flat = model.weights[0].double().requires_grad_()
        values = model.score(process.flat | {"network": flat}, windows, windows.by_sequence)[0]
        return values.detach(), torch.autograd.grad(values.sum(), flat)[0]

    whole = run()
    assert_allclose(whole[0], process.likelihood(data), atol=1e-10)
    monkeypatch.setattr(network, "PIECE", 30)
    monkeypatch.setattr(fused, "_MOST_KEPT", 0)
    for pieces, expected in zip(run(), whole, strict=True):
        assert_allclose(pieces, expected, atol=1e-9)


@each_encoder
def test_resuming_at_a_step_matches_reading_from_the_start(encoder):
    data = tpp.EventDataset([random_events(n, seed=n)[0] for n in (700, 3, 300)])
    model = random_process(tpp.Neural(encoder=encoder), data).model
    read = model.readings(model.windows(data))[0]
    ends = read.tokens.offsets[1:] - 1
    last, steps = read.summaries(ends), np.array([650, 0, 300, 40, 990, 702, 300])
    every = read.summaries(np.arange(len(read.tokens)))
    assert_allclose(last, every[ends], atol=1e-12)
    found = torch.full_like(every[steps], np.nan)
    for which, summary, _ in read.resume(steps):
        found[which] = summary
    assert_allclose(found, every[steps], atol=1e-12)


@pytest.mark.parametrize("encoder", [*ENCODERS, "latched"], ids=lambda x: type(x).__name__)
def test_the_end_of_a_long_history_needs_only_what_is_remembered(encoder, monkeypatch):
    data = tpp.EventDataset([random_events(n, seed=n)[0] for n in (30, 3000, 5)])
    latched = encoder == "latched"
    model = random_process(tpp.Neural(encoder=ENCODERS[0] if latched else encoder), data).model
    weights = unpack(model.network.layout, model.weights[0].double())
    if isinstance(model.encoder, tpp.GRUEncoder):  # how much of its state each unit keeps
        weights["input_bias"][6:12] += torch.tensor([12.0 * latched, 0, 0, -4, -4, -4]) - 1
    tokens = model.tokens(model.windows(data))
    every = reading.Reading(model.network, weights, tokens).summaries(np.arange(len(tokens)))
    monkeypatch.setattr(reading, "_RECENT", 40)
    read = reading.Reading(model.network, weights, tokens)
    assert (read._recalled(31, 3031) is None) == (encoder is not ENCODERS[0])
    for steps in ([3031], [2900, 3035], [2899], [1000, 3000], [40], np.arange(len(tokens))):
        assert_allclose(read.summaries(np.array(steps)), every[steps], atol=1e-13)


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
