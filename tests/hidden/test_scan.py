"""The scan's three routes (merged, scaled, in logarithms) against torch's own derivatives."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from bayestpp.scans.markov_chain import HISTORY, Chain, Likelihood, patterns_of


@pytest.mark.parametrize(("S", "depth"), [(2, 1.0), (2, 400.0), (5, 1.0)])
def test_weighted_groups_match_a_plain_forward_pass(S, depth):
    rng, lengths = np.random.default_rng(S), [1, 150, 2, 207]
    offsets, R = np.cumsum([0, *lengths]), sum(lengths)
    codes, move = rng.integers(2, size=R), np.ones(R, np.int32)
    move[offsets[:-1]] = 0
    group = np.searchsorted([100, 152, 300], np.arange(R), "right")
    group[1:20] = HISTORY
    chain = Chain(offsets, move, patterns_of(R, (np.arange(R), codes)))
    likelihood, weights = Likelihood.of(chain, group, 4, S), rng.normal(size=4)
    arrays = rng.dirichlet([1] * S), rng.dirichlet([1] * S, S), -depth * np.eye(2, S)
    assert likelihood.merged is not None

    initial, transition, table = leaves = [torch.tensor(x, requires_grad=True) for x in arrays]
    expected, state = [0] * 5, None
    for r in range(R):
        state = initial.log() if r in offsets else (state[:, None] + transition.log()).logsumexp(0)
        mass = (state + table[codes[r]]).logsumexp(0)
        state, expected[group[r]] = state + table[codes[r]] - mass, expected[group[r]] + mass
    expected = torch.stack(expected[:4])
    gradients = torch.autograd.grad(expected @ torch.tensor(weights), leaves)
    for found, wanted in zip(
        likelihood.scan(weights, *arrays), [expected, *gradients], strict=True
    ):
        assert_allclose(found, wanted.detach(), rtol=1e-9, atol=1e-9)
