"""What every model must get right. A model joins by adding a `Case` under `families/`."""

from itertools import pairwise

import numpy as np
import pyro
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

import bayestpp as tpp
from tests.contract.case import direct_intensity, direct_likelihood, scored_events, window_start
from tests.contract.cases import CASES
from tests.contract.scenes import MODES, scene

pytestmark = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
each_mode = pytest.mark.parametrize("mode", MODES)
two_modes = pytest.mark.parametrize("mode", ["plain", "terminating"])


def close(actual, expected, tolerance):
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def after_origin(s, waits):
    return s.data.T_obs[:, None] + np.asarray(waits)


@each_mode
def test_likelihood_equals_a_direct_sum(case, mode):
    s = scene(case, mode)
    expected = [direct_likelihood(case, s.values, x, s.roles, s.terminating) for x in s.data]
    result = s.process.likelihood(s.data)
    assert result.dtype == torch.float64
    close(result, expected, case.tolerance)
    counts = [len(scored_events(x, s.roles)) for x in s.data]
    assert s.process.num_scored_events(s.data).tolist() == counts


@each_mode
def test_intensities_give_the_likelihood(case, mode):
    s = scene(case, mode)
    for x in s.data:
        events = scored_events(x, s.roles)
        if len({t for t, _ in events}) < len(events):
            continue  # how a tied group is scored is the family's affair
        start = window_start(x, s.roles)
        grid = [*(t for t, _ in events), (start + x.T_obs) / 2, x.T_obs + 0.7]
        rates = s.process.intensity(grid, x)[0]
        total = sum(rates[k, d].log() for k, (_, d) in enumerate(events))
        total -= s.process.cumulative_intensity(x.T_obs, x).sum()
        close(total, s.process.likelihood(x)[0], max(case.tolerance, 1e-7))
        if case.intensity:
            direct = [direct_intensity(case, s.values, x, s.roles, s.terminating, t) for t in grid]
            close(rates, direct, case.tolerance)


@two_modes
def test_gradients_match_finite_differences(case, mode):
    s, rng = scene(case, mode), np.random.default_rng(1)
    weights = torch.tensor(rng.uniform(0.5, 2, len(s.data)))
    step = max(1e-6, case.tolerance**0.5 / 100)

    def measures(values):
        process = s.model.at(**values)
        windows = s.model.windows(s.data)
        return [
            process.likelihood(s.data) @ weights,
            s.model.factors(process.flat, windows)["events"][0],
            process.survival_time(s.data.T_obs + 0.8, s.data) @ weights,
            process.time_quantile(0.05, s.data[3:]).sum(),
        ]

    leaves = {name: torch.tensor(x, requires_grad=True) for name, x in s.values.items()}
    # A random direction that keeps each value in its support, simplexes included.
    moves = {}
    for name, x in s.values.items():
        move = x * rng.normal(size=x.shape)
        simplex = s.model.parameter_sites[name].support.event_dim
        moves[name] = move - x * move.sum(-1, keepdims=True) if simplex else move
    above, below = (
        measures({k: s.values[k] + sign * step * moves[k] for k in moves}) for sign in (1, -1)
    )
    for value, high, low in zip(measures(leaves), above, below, strict=True):
        grads = torch.autograd.grad(
            value, list(leaves.values()), retain_graph=True, allow_unused=True
        )
        pairs = zip(grads, moves.values(), strict=True)
        slope = sum((g.numpy() * move).sum() for g, move in pairs if g is not None)
        close(slope, (high - low) / (2 * step), max(1e-6, 10 * case.tolerance**0.5 / 100))


@two_modes
def test_densities_integrate_to_the_finite_mass(case, mode):
    s = scene(case, mode)
    edges = np.unique([0, *np.geomspace(1e-7, 1e5, 150), *np.linspace(0, 8, 200)])
    nodes, weights = np.polynomial.legendre.leggauss(4)
    waits = np.concatenate([a + (b - a) * (nodes + 1) / 2 for a, b in pairwise(edges)])
    weights = torch.tensor(np.outer(np.diff(edges) / 2, weights).ravel())
    joint = s.process.density_joint(after_origin(s, waits), s.data, log=False)
    by_mark = torch.einsum("bqd,q->bd", joint, weights)
    close(by_mark.sum(-1), s.process.cdf_time(s.data.T_obs + 1e5, s.data, log=False), 1e-3)
    close(by_mark, s.process.prob_mark(s.data, log=False), 2e-3)
    never = s.process.survival_time(np.inf, s.data, log=False)
    close(s.process.prob_mark(s.data, log=False).sum(-1), 1 - never, 1e-9)
    survival = s.process.survival_time(after_origin(s, waits), s.data, log=False)
    mean, settled = s.process.time_mean(s.data), survival[:, -1] < 1e-9
    close(mean[settled], (survival @ weights + torch.tensor(s.data.T_obs))[settled], 1e-4)
    assert mean[never > 0].isinf().all()


@each_mode
def test_next_event_methods_agree(case, mode):
    s = scene(case, mode)
    t, p = after_origin(s, [0.01, 0.4, 2.0]), s.process
    joint, time = p.density_joint(t, s.data, log=False), p.density_time(t, s.data, log=False)
    close(joint, p.intensity(t, s.data) * p.survival_time(t, s.data).exp()[..., None], 1e-6)
    close(joint, time[..., None] * p.prob_mark_given_time(t, s.data, log=False), 1e-9)
    given_mark = p.density_time_given_mark(t, s.data, log=False)
    close(joint, given_mark * p.prob_mark(s.data, log=False)[:, None], 1e-9)
    silence = p.cumulative_intensity(t, s.data, T_low=s.data.T_obs).sum(-1)
    close(p.survival_time(t, s.data), -silence, max(case.tolerance, 1e-7))
    assert (joint[..., list(s.roles.context_types)] == 0).all()
    with pytest.raises(ValueError, match="before"):
        p.survival_time(s.data.T_obs - 0.1, s.data)


@two_modes
def test_quantile_inverts_the_cdf(case, mode):
    s, u = scene(case, mode), torch.tensor([[1e-4, 0.1, 0.5, 0.999]], dtype=torch.float64)
    times = s.process.time_quantile(u, s.data)
    reach = s.process.cdf_time(np.inf, s.data, log=False)[:, None]
    assert torch.equal(times.isinf(), u >= reach)
    close(s.process.cdf_time(times, s.data, log=False), torch.minimum(u, reach), 1e-7)


@two_modes
def test_samples_follow_the_law(case, mode):
    """The second new event too, which tests how a simulated event joins the history."""
    s, n = scene(case, mode), 600
    start = s.data[np.repeat([0, 3], n // 2)]
    paths = s.process.sample(start, num_steps=2, seed=0)
    assert np.array_equal(paths.times, s.process.sample(start, num_steps=2, seed=0).times)
    for name, checked in paths.replace().fields().items():  # `sample` itself skips these checks
        own = getattr(paths, name)
        assert type(own) is type(checked) and np.shape(own) == np.shape(checked)
        if isinstance(own, np.ndarray):
            assert (own.dtype, own.flags.writeable) == (checked.dtype, checked.flags.writeable)
    assert paths.token_roles == paths.replace().token_roles
    new = np.diff(paths.offsets) - np.diff(start.offsets)
    for step in (0, 1):
        asked = np.flatnonzero(new >= step)
        if not len(asked):
            continue
        index = (paths.offsets[:-1] + np.diff(start.offsets) + step)[asked]
        history = paths[asked].window(end=paths.times[index - 1] if step else start.T_obs)
        came = new[asked] > step
        reach = s.process.cdf_time(np.inf, history, log=False).numpy()
        assert abs(came.sum() - reach.sum()) <= 4 * np.sqrt((reach * (1 - reach)).sum()) + 1e-6
        if came.any():
            history, times, types = (
                history[came],
                paths.times[index[came]],
                paths.types[index[came]],
            )
            u = s.process.cdf_time(times, history, log=False).numpy() / reach[came]
            assert stats.kstest(u, "uniform").pvalue > 1e-4
            shares = s.process.prob_mark_given_time(times, history, log=False).numpy()
            excess = np.bincount(types, minlength=case.D) - shares.sum(0)
            assert (abs(excess) <= 4 * np.sqrt((shares * (1 - shares)).sum(0)) + 1e-6).all()


@each_mode
def test_simulated_paths_obey_roles(case, mode):
    s = scene(case, mode)
    paths = s.process.sample(s.data[[3] * 20], until=6.0, seed=1)
    assert (paths.T_obs == 6).all() and len(paths.times) > 0
    assert not np.isin(paths.types, s.roles.context_types).any()
    assert s.process.likelihood(paths).isfinite().all()


@each_mode
def test_the_future_does_not_leak_and_windows_add_up(case, mode):
    s = scene(case, mode)
    middle = np.array([1.4, 1.9, 0.8, 1.0])  # on a tied group, between events, and in silence
    early, late = s.data.window(end=middle), s.data.window(start=middle)
    tolerance = max(case.tolerance, 1e-9)
    close(
        s.process.likelihood(early) + s.process.likelihood(late),
        s.process.likelihood(s.data),
        tolerance,
    )
    grid = middle[:, None] - [0.0, 0.1]
    close(s.process.intensity(grid, early), s.process.intensity(grid, s.data), tolerance)


@two_modes
def test_groups_of_intervals_sum_to_the_likelihood(case, mode):
    from bayestpp.data.windows import Groups

    s = scene(case, mode)
    windows = s.model.windows(s.data)
    index = np.arange(len(windows.intervals)) // 3
    values = s.model.score(s.process.flat, windows, Groups(index, index[-1] + 1))[0]
    close(values.sum(), s.process.likelihood(s.data).sum(), max(case.tolerance, 1e-9))
    early = s.data[:1].window(end=windows.intervals.end[2])
    close(values[0], s.process.likelihood(early)[0], max(case.tolerance, 1e-9))


@two_modes
def test_tie_order_and_neighbours_change_nothing(case, mode):
    s = scene(case, mode)
    order = np.lexsort((-np.arange(len(s.data.times)), s.data.times, s.data.sequence_index))
    magnitudes = None if s.data.magnitudes is None else s.data.magnitudes[order]
    other = s.data.replace(types=s.data.types[order], magnitudes=magnitudes)[::-1]
    tolerance = max(case.tolerance, 1e-9)
    close(s.process.likelihood(other).flip(0), s.process.likelihood(s.data), tolerance)
    close(
        s.process.survival_time(5.0, other).flip(0), s.process.survival_time(5.0, s.data), tolerance
    )


def retimed(data, k=1.0, shift=0.0):
    return data.replace(**{x: getattr(data, x) * k + shift for x in ("times", "T_obs", "T_start")})


@pytest.mark.parametrize("k", [1e-4, 3600.0])
def test_the_time_unit_does_not_matter(case, k):
    s = scene(case, "origin")
    data = retimed(s.data, k)
    model = case.model(case.D).bind(data)
    assert_allclose(model.time_scale, k * s.model.time_scale)
    if case.rescale:
        values = case.rescale(s.values, k)
    else:
        values = {x: v * k ** model.parameter_sites[x].unit for x, v in s.values.items()}
    process, tolerance = model.at(**values), max(case.tolerance, 1e-7)
    moved = s.process.likelihood(s.data) - np.log(k) * s.process.num_scored_events(s.data).double()
    close(process.likelihood(data), moved, tolerance)
    close(process.time_quantile(0.3, data) / k, s.process.time_quantile(0.3, s.data), tolerance)
    for name, site in s.model.all_sites.items():  # default priors follow the unit too
        if site.derive is None and site.unit is not None:
            with torch.random.fork_rng():
                x = site.prior.sample((2,))
            there, here = model.all_sites[name].prior, site.prior
            close(there.log_prob(x * k**site.unit).diff(), here.log_prob(x).diff(), 1e-7)


def test_a_distant_epoch_changes_nothing(case):
    if case.reads_clock:
        pytest.skip("the model reads the clock")
    s = scene(case, "plain")
    data = retimed(s.data, shift=1.7e9)
    close(s.process.likelihood(data), s.process.likelihood(s.data), max(case.tolerance, 1e-5))


def test_draw_dimensions_lead_every_result(case):
    s = scene(case, "origin")
    other = case.values(s.model, np.random.default_rng(5))
    both = s.model.at(**{k: np.stack([x, other[k]])[:, None] for k, x in s.values.items()})
    for ask in (
        lambda p: p.likelihood(s.data),
        lambda p: p.intensity([[1.0, 5.0]], s.data),
        lambda p: p.cumulative_intensity(3.0, s.data),
        lambda p: p.time_quantile(0.2, s.data),
    ):
        expected = torch.stack([ask(s.process), ask(s.model.at(**other))])[:, None]
        assert ask(both).shape == expected.shape
        close(ask(both), expected, max(case.tolerance, 1e-9))


@each_mode
def test_it_is_a_pyro_model(case, mode):
    s = scene(case, mode)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        with pyro.plate("particles", 2, dim=-1):
            trace = pyro.poutine.trace(s.model).get_trace(s.data)
    process = s.model.at(**{name: trace.nodes[name]["value"] for name in s.model.parameter_sites})
    factor = trace.nodes["events"]["fn"].log_factor
    assert factor.shape == (2,)
    close(factor, process.likelihood(s.data).sum(-1), max(case.tolerance, 1e-9))
    assert all(name in repr(s.model) for name in s.model.parameter_sites)


def test_a_repeat_is_impossible_in_terminating_mode(case):
    s = scene(case, "terminating")
    extras = case.decorate([0.5, 0.9], np.random.default_rng(0)) if case.decorate else {}
    for times in ([0.5, 0.9], [0.5, 0.5]):
        assert s.process.likelihood(tpp.MVEventData(times, [0, 0], **extras)).item() == -np.inf
