import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import bayestpp as tpp


@pytest.mark.parametrize("decay", [0.01, 2.0, 400.0])
def test_the_scan_for_many_types_agrees_with_the_one_for_pairs(decay):
    rng, D = np.random.default_rng(0), 40
    sequences = [
        tpp.MVEventData(
            np.sort(rng.uniform(0, 90, n)).round(1), rng.integers(D, size=n), T_start=5, T_obs=99
        )
        for n in (300, 0, 1, 50)
    ]
    data = tpp.EventDataset(sequences, D=D, context_types=[3])
    arrays = rng.random(D), rng.random((D, D)) / D, np.float64(decay)
    mu, alpha, beta = inputs = [torch.tensor(x, requires_grad=True) for x in arrays]
    results = []
    for model, rates in [(tpp.Hawkes(), beta), (tpp.Hawkes(decay="pair"), beta.expand(D, D))]:
        values = model.bind(data).at(mu=mu, alpha=alpha, beta=rates).likelihood(data)
        slopes = torch.autograd.grad(values @ torch.arange(1.0, 5.0).double(), inputs)
        results.append([values.detach(), *slopes])
    for wide, pairs in zip(*results, strict=True):
        assert_allclose(wide, pairs, rtol=1e-9, atol=1e-10)
