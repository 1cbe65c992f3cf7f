"""A forecast filters only as much history as can matter, and loses nothing by it."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import bayestpp as tpp


def modulated(rng, S, speed):
    switching = speed * rng.uniform(0.3, 1, (3, S, S))
    process = tpp.MarkovModulated(states=S).at(
        rates=rng.uniform(0.45, 0.55, (3, S, 2)), switching=switching, initial=np.eye(S)[0]
    )
    times = [np.cumsum(rng.exponential(1, n)).round(1) for n in (3000, 2, 1500)]
    return process, [tpp.MVEventData(t, rng.integers(2, size=len(t))) for t in times]


def gated(rng, S, speed):
    transition = np.eye(S) + speed * rng.uniform(0.3, 1, (3, S, S))
    process = tpp.GatedHMM(state_labels=tuple(range(S))).at(
        initial=np.eye(S)[0],
        transition=transition / transition.sum(-1, keepdims=True),
        emission=rng.dirichlet([300.0] * 3, (3, 2, S)),
    )
    return process, tpp.StepData([rng.integers(-1, 3, (n, 2)) for n in (3000, 2, 1500)])


@pytest.mark.parametrize("family", [modulated, gated])
@pytest.mark.parametrize(("S", "speed"), [(2, 0.1), (3, 0.3), (2, 0.0)])
def test_states_equal_those_from_the_whole_history(family, S, speed):
    """The states are so alike that only their switching makes the filter forget."""
    process, data = family(np.random.default_rng(S), S, speed)
    whole = torch.stack([path.values[:, -1] for path in process.filtered(data)], 1)
    assert_allclose(process.state_probs(data), whole, rtol=1e-14)

    model, windows = process.model, process.model.windows(data)
    cuts, track = windows.intervals.cuts, model.track(windows)
    some = np.sort(np.random.default_rng(0).choice(len(cuts), 8, replace=False))
    every = model.filtered(process.flat, windows, cuts)[0]
    assert_allclose(
        model.filtered(process.flat, windows, cuts[some])[0], every[:, some], rtol=1e-14
    )
    memory = 40 / model.forgetting(process.flat).min()
    rows = len(track.leading_to(windows.present, float(memory))[0].move)
    assert rows < len(track.move) / 3 if speed else rows == len(track.move)
