"""The compiled simulator against the laws in torch, which share no code with its draws."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

import bayestpp as tpp
from bayestpp.scans.neural_steps import advance
from tests.neural.support import ENCODERS, HEAD_NAMES, model_with, random_events, random_process


def assert_uniform(*samples):
    for sample in samples:
        assert stats.kstest(np.ravel(sample), "uniform").pvalue > 1e-4


def type_levels(shares, types):
    """Uniform if `types` (N,) were drawn in proportion to `shares` (N, D)."""
    shares, rows = shares / shares.sum(1, keepdims=True), np.arange(len(types))
    jitter = np.random.default_rng(1).random(len(types))
    return shares.cumsum(1)[rows, types] - jitter * shares[rows, types]


@pytest.mark.parametrize("encoder", ENCODERS, ids=lambda x: type(x).__name__)
def test_a_simulated_event_joins_the_history_as_a_real_one_does(encoder):
    events = random_events(20)[0]
    people = [
        tpp.MVEventData(events.time_points, events.event_types, covariates={"age": age})
        for age in (40, 50)
    ]
    model = random_process(tpp.Neural(encoder=encoder), people).model
    reading = model.readings(model.windows(people))[0]
    tokens, every = reading.tokens, reading.summaries(np.arange(21))
    for start in (0, 3, 9):
        ((_, _, state),) = reading.resume(np.array([start]))
        net, state, added = model.network.compiled(reading.weights, state, tokens.covariates[:1])
        for count, step in enumerate(range(start + 1, 21)):
            new = advance(net, state[0], count, tokens.gaps[step], tokens.types[step], added[0])
            assert_allclose(np.tanh(new), every[step], atol=1e-12)


@pytest.mark.parametrize("head", HEAD_NAMES)
def test_a_long_path_rescales_to_a_poisson_process(head):
    process = random_process(model_with(head), random_events(200, D=3))
    path = process.sample(num_steps=3000, seed=0)
    draws = process.on(path)
    waits = draws.windows.intervals
    law, gaps = draws.law(waits.cuts[:3000]), torch.tensor(waits.length[None, :3000, None])
    assert_uniform(
        torch.exp(-law.total(gaps)), type_levels(law.hazard(gaps)[0, :, 0].numpy(), path.types)
    )


@pytest.mark.parametrize("head", HEAD_NAMES)
def test_each_draw_and_history_gets_its_own_first_event(head):
    """After no silence, a short one and one past every edge; and with no clock at all."""
    process = random_process(model_with(head), random_events(200), members=2, draws=(3,))
    pasts = [tpp.MVEventData([0.0, 1.0], [0, 1], T_obs=end) for end in (1.0, 1.7, 60.0)]
    pasts.append(tpp.MVEventData([], T_start=2.0, T_obs=2.0))
    count, draws = 600, process.on(pasts)
    cuts = draws.windows.present
    paths = draws[np.tile(np.arange(3), count)].simulate(cuts, np.inf, 1, np.random.default_rng(0))
    waits, types = (np.moveaxis(x.reshape(count, 3, 4), 0, 2) for x in (paths.waits, paths.types))
    law, waits = draws.law(cuts), torch.tensor(waits)
    times = torch.exp(-law.total(waits)).numpy()
    marks = type_levels(law.hazard(waits).numpy().reshape(-1, 2), types.ravel()).reshape(3, 4, -1)
    assert_uniform(*times, *times.swapaxes(0, 1), *marks, *marks.swapaxes(0, 1))
