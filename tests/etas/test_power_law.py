"""The sum of exponentials against the power law itself."""

import numpy as np
import pytest
import torch

import bayestpp as tpp
from bayestpp.data.windows import Groups
from bayestpp.scans import power_law
from bayestpp.scans.power_cuts import excitation_at, power_integral
from bayestpp.scans.power_nodes import heights, nodes_for
from bayestpp.scans.rows import rows_of


@pytest.mark.parametrize("p", [1e-3, 0.3, 1.0, 1.3, 2.5, 8.0, 30.0])
@pytest.mark.parametrize("c", [1e-12, 1e-6, 0.02, 50.0, 1e7])
def test_nodes_reproduce_the_kernel_at_every_lag(c, p):
    lags = np.append(0.0, np.geomspace(1e-14, 1e4, 400))
    lags = lags[p * np.log1p(lags / c) < 500]
    nodes = nodes_for(1e4, c, p, 1e-7)
    fast = np.exp(-lags[:, None] * nodes.rates) @ heights(nodes, np.array(c), np.array(p))[0]
    np.testing.assert_allclose(fast, (1 + lags / c) ** -p, rtol=2.5e-7)


def scene():
    """Three types, one of them context, with ties, history before T_start and an empty sequence."""
    rng = np.random.default_rng(0)
    sequences = [
        tpp.MVEventData(
            np.sort(rng.uniform(0, 20, n)).round(1),
            rng.integers(3, size=n),
            T_obs=20,
            T_start=start,
        )
        for n, start in [(90, 4.0), (0, 0.0), (30, 0.5)]
    ]
    data = tpp.EventDataset(sequences, D=3, token_roles=tpp.TokenRoles(context_types=(2,)))
    return tpp.Poisson().bind(data).windows(data), rng


def leaf(rng, low, high, *shape):
    return torch.tensor(rng.uniform(low, high, shape), requires_grad=True)


def assert_same_with_gradients(fast, slow, inputs):
    torch.testing.assert_close(fast, slow, rtol=1e-8, atol=1e-10)
    mix = torch.cos(torch.arange(fast.numel())).reshape(fast.shape)
    gradients = [torch.autograd.grad((x * mix).sum(), inputs) for x in (fast, slow)]
    torch.testing.assert_close(*gradients, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize(("J", "table"), [(3, 2**24), (1, 2**24), (3, 2_000), (1, 0)])
def test_excitation_matches_the_double_sum(J, table, monkeypatch):
    monkeypatch.setattr(power_law, "TABLE_VALUES", table)
    windows, rng = scene()
    gain, c, p = leaf(rng, 0, 1, 2, 3, J), leaf(rng, 0.01, 1, 2), leaf(rng, 0.5, 3, 2)
    weight, inputs = leaf(rng, 0.5, 2, 2, len(windows.times)).detach(), (gain, c, p)
    fast = torch.cat(power_law.power_terms(gain, c, p, weight, windows, windows.by_sequence), 1)
    c, p = (x[:, None, None].expand_as(gain) for x in (c, p))

    t, owner = torch.tensor(windows.times), windows.data.sequence_index
    source = windows.types * (J > 1)
    slow = []
    for n in np.flatnonzero(windows.scored):
        j, d = np.flatnonzero((owner == owner[n]) & (t < t[n]).numpy()), windows.types[n]
        kernel = (1 + (t[n] - t[j]) / c[:, d, source[j]]) ** -p[:, d, source[j]]
        slow.append((weight[:, j] * gain[:, d, source[j]] * kernel).sum(1))
    for b in range(len(windows)):
        j = np.flatnonzero(owner == b)
        g, cj, q = gain[:, :2, source[j]], c[:, :2, source[j]], 1 - p[:, :2, source[j]]
        ends = [(1 + (x - t[j]).clamp(min=0) / cj) ** q for x in (windows.start[b], 20.0)]
        slow.append((weight[:, None, j] * g * cj / q * (ends[1] - ends[0])).sum((1, 2)))
    assert_same_with_gradients(fast, torch.stack(slow, 1), inputs)


@pytest.mark.parametrize("method", ["value", "integral"])
def test_cuts_match_the_direct_sum_at_any_wait(method):
    windows, rng = scene()
    c, p = leaf(rng, 0.01, 1, 2, 3), leaf(rng, 0.7, 2, 2, 3)
    weight, cuts = leaf(rng, 0.5, 2, 2, len(windows.times)), windows.intervals.cuts[::7]
    wait = torch.tensor([0.0, 1e-3, 1.0, 1e4, 3e6, 1e9], dtype=torch.float64)
    fast = getattr(excitation_at(c, p, weight, windows, cuts, pooled=False), method)(
        wait[None, None]
    )
    slow = []
    for b, upto, time in zip(cuts.sequence, cuts.upto, cuts.time, strict=True):
        j = np.arange(windows.offsets[b], upto)
        s, age = windows.types[j], torch.tensor(time - windows.times[j])
        cj, pj = c[:, None, s], p[:, None, s]
        each = (1 + (age + wait[:, None]) / cj) ** -pj
        if method == "integral":
            each = cj / (1 - pj) * (each ** (1 - 1 / pj) - (1 + age / cj) ** (1 - pj))
        slow.append((each * weight[:, None, j]) @ torch.eye(3).double()[s])
    assert_same_with_gradients(fast, torch.stack(slow, 1), (c, p, weight))


def test_the_integral_is_smooth_through_p_of_one():
    one = torch.ones((), dtype=torch.float64)
    p = one.clone().requires_grad_()
    value = power_integral(0 * one, 9 * one, one, p)
    assert value.item() == pytest.approx(np.log(10), rel=1e-14)
    assert torch.autograd.grad(value, p)[0].item() == pytest.approx(-(np.log(10) ** 2) / 2)
    assert power_integral(one, torch.inf * one, one, one) == torch.inf
    assert power_integral(one, torch.inf * one, one, 3 * one).item() == pytest.approx(1 / 8)


@pytest.mark.parametrize("shape", [(1, 1, 5), (1, 3, 40), (2, 1, 5), (2, 3, 40), (1, 1, 40)])
def test_long_histories_match_the_direct_sum_without_gradients(shape):
    rng = np.random.default_rng(1)
    times = np.sort(np.r_[rng.uniform(0, 1e3, 6000), 500 + rng.exponential(0.01, 2000)].round(4))
    data = tpp.MVEventData(times, rng.integers(2, size=8000))
    windows = tpp.Poisson().bind(data).windows(data)
    cuts, weight = windows.intervals.cuts[[3000, 5500, -1]], rng.lognormal(0, 2, (2, 8000))
    c, p, wait = np.array([1e-3, 2.0]), np.array([0.8, 4.0]), 10 ** rng.uniform(-5, 5, shape)
    given = (torch.tensor(x) for x in (c[:, None], p[:, None], weight))
    fast = excitation_at(*given, windows, cuts, pooled=False)
    values, areas = fast.value(torch.tensor(wait)), fast.integral(torch.tensor(wait))
    for s, k, j in np.ndindex(2, 3, 2):
        own = np.flatnonzero(windows.types[: cuts.upto[k]] == j)
        age, w = c[s] + cuts.time[k] - times[own], np.broadcast_to(wait, (2, 3, shape[2]))[s, k]
        value = ((age + w[:, None]) / c[s]) ** -p[s]
        area = np.expm1((1 - p[s]) * np.log1p(w[:, None] / age)) / (1 - p[s])
        area *= age * (age / c[s]) ** -p[s]
        np.testing.assert_allclose(values[s, k, :, j], value @ weight[s, own], rtol=1e-9)
        np.testing.assert_allclose(areas[s, k, :, j], area @ weight[s, own], rtol=1e-9)


def test_every_grouping_has_the_same_gaps_and_so_can_share_one_table():
    windows = scene()[0]
    count = len(windows.intervals)
    for groups in (windows.by_sequence, Groups(np.arange(count), count)):
        assert np.array_equal(rows_of(windows, groups).gap, rows_of(windows, windows.whole).gap)
