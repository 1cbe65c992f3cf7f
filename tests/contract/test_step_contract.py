"""The contract in discrete time: each check of `test_contract.py`, with sums for integrals.

Steps have no unit, epoch, ties or roles. The counterparts of those checks are that `time_scale`
is 1, that the order of items changes nothing, and that roles are refused.
"""

from types import SimpleNamespace

import numpy as np
import pyro
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

import bayestpp as tpp
from bayestpp.data.windows import Groups
from bayestpp.inference.methods import target_for
from bayestpp.inference.options import Options
from tests.contract.families.hidden import STEP_CASES
from tests.inference.support import tiny_fit

GAP = [-1, -1]
SCORES = [
    [[2, 2], [1, -1], GAP, [0, 1], [0, 0]],  # the gate is open
    [GAP, [2, 1], [2, 2], [-1, 2], GAP],  # closed, with a missing first step
    [[0, 0], [1, 0], [0, 0], [0, 0]],  # closed by a first score of 0, with the gate's label
    [[1, 2]],
    [GAP, GAP, GAP],
    [[2, 0], [1, 1], [2, 2]],
]
LABELS, CLOSED = [0, 1, 0, 1, 1, None], [False, True, True, True, True, True]


def close(actual, expected, tolerance=1e-9):
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.fixture(params=STEP_CASES, ids=lambda case: case.name, scope="module")
def s(request):
    case, data = request.param, tpp.StepData(SCORES, LABELS, item_names=["sleep", "mood"])
    model = tpp.GatedHMM(**case.options).bind(data)
    values = case.values(model, np.random.default_rng(0))
    return SimpleNamespace(case=case, data=data, model=model, values=values, p=model.at(**values))


def next_visit(s, scores, wait):
    """The chance of each first item's score `wait` steps after `scores`, with none in between."""
    longer = [[*scores, *[GAP] * (wait - 1), [k, -1]] for k in range(3)]
    joint = [s.case.probability(s.values, x) for x in longer]
    return np.array(joint) / s.case.probability(s.values, scores)


def test_likelihood_equals_a_sum_over_paths(s):
    result = s.p.likelihood(s.data)
    assert result.dtype == torch.float64
    close(result, np.log([s.case.probability(s.values, x) for x in SCORES]))
    assert s.p.num_scored_events(s.data).tolist() == [4, 3, 4, 1, 0, 3]


def test_the_factor_sums_over_the_paths_that_label_and_gate_allow(s):
    assert s.model.gate.closed(s.data).tolist() == CLOSED
    for b, scores in enumerate(SCORES):
        paths, weights = s.case.paths(s.values, np.array(scores))
        labels = np.array(s.model.state_labels)[paths]
        if LABELS[b] is not None:
            weights = weights * (labels[:, -1] == LABELS[b])
            weights = weights * ((labels[:, 1:-1] != 0).all(1) | (not CLOSED[b]))
        factor = s.model.factors(s.p.flat, s.model.windows(s.data[b]))["events"]
        close(factor, np.log(weights.sum()))


def test_states_equal_sums_over_paths(s):
    answers = (s.p.filtered(s.data), s.p.smoothed(s.data), s.p.most_likely_path(s.data))
    for b, (filtered, smoothed, best) in enumerate(zip(*answers, strict=True)):
        paths, weights = s.case.paths(s.values, np.array(SCORES[b]))
        assert best.values.tolist() == paths[weights.argmax()].tolist()
        assert filtered.times.tolist() == list(range(len(SCORES[b])))
        close(s.p.state_probs(s.data)[b], smoothed.values[-1])
        for k in range(len(SCORES[b])):
            close(smoothed.values[k], np.bincount(paths[:, k], weights) / weights.sum())
            early, part = s.case.paths(s.values, np.array(SCORES[b][: k + 1]))
            close(filtered.values[k], np.bincount(early[:, k], part) / part.sum())


def test_intensities_are_the_chances_of_each_step(s):
    rates = s.p.intensity(np.arange(7.0)[None], s.data)
    assert rates.shape == (6, 7, 2, 3)
    for b in (0, 1, 3, 4):
        padded = [*SCORES[b], *[GAP] * 7]
        close(rates[b, :, 0], [next_visit(s, padded[:k], 1) for k in range(7)])
    close(s.p.cumulative_intensity(6, s.data), rates.sum(1))
    close(s.p.cumulative_intensity(5, s.data, T_low=2), rates[:, 3:6].sum(1))
    assert not s.p.intensity(1.5, s.data).any()


def test_gradients_match_finite_differences(s):
    rng = np.random.default_rng(1)
    weights = torch.tensor(rng.uniform(0.5, 2, len(s.data)))

    def measures(values):
        process = s.model.at(**values)
        return [
            process.likelihood(s.data) @ weights,
            process.likelihood(s.data.window(start=1)) @ weights,
            s.model.factors(process.flat, s.model.windows(s.data))["events"][0],
            process.survival_time(s.data.T_obs + 3, s.data) @ weights,
            process.state_probs(s.data)[:, 0] @ weights,
        ]

    leaves = {name: torch.tensor(x, requires_grad=True) for name, x in s.values.items()}
    moves = {}
    for name, x in s.values.items():
        move = x * rng.normal(size=x.shape)
        simplex = s.model.parameter_sites[name].support.event_dim
        moves[name] = move - x * move.sum(-1, keepdims=True) if simplex else move
    above, below = (
        measures({k: s.values[k] + sign * 1e-6 * moves[k] for k in moves}) for sign in (1, -1)
    )
    for value, high, low in zip(measures(leaves), above, below, strict=True):
        grads = torch.autograd.grad(value, list(leaves.values()), retain_graph=True)
        slope = sum((g.numpy() * move).sum() for g, move in zip(grads, moves.values(), strict=True))
        close(slope, (high - low) / 2e-6, 1e-6)


def test_next_event_methods_agree_and_sum_to_one(s):
    t, p = s.data.T_obs[:, None] + np.arange(1.0, 120), s.p
    joint, time = p.density_joint(t, s.data, log=False), p.density_time(t, s.data, log=False)
    for b in (0, 3, 4):
        close(joint[b, :3, 0], [next_visit(s, SCORES[b], wait) for wait in (1, 2, 3)])
    close(joint, time[..., None, None] * p.prob_mark_given_time(t, s.data, log=False))
    marks = p.prob_mark(s.data, log=False)
    close(joint, p.density_time_given_mark(t, s.data, log=False) * marks[:, None])
    close(joint.sum(1), marks)
    close(marks.sum(-1), 1)
    close(time.cumsum(1), p.cdf_time(t + 0.5, s.data, log=False))
    close((time * torch.tensor(t)).sum(1), p.time_mean(s.data))
    close(joint, p.intensity(t, s.data) * p.survival_time(t - 1, s.data).exp()[..., None, None])
    assert p.survival_time(1e5, s.data).isfinite().all()
    with pytest.raises(ValueError, match="before"):
        p.survival_time(s.data.T_obs - 1, s.data)


def test_quantile_is_the_first_step_at_which_the_cdf_is_reached(s):
    u = torch.tensor([[1e-4, 0.5, 0.9, 0.999999]], dtype=torch.float64)
    steps = s.p.time_quantile(u, s.data)
    assert (steps % 1 == 0).all()
    assert (s.p.cdf_time(steps, s.data, log=False) >= u).all()
    assert (s.p.cdf_time(steps - 1, s.data, log=False) < u).all()


@pytest.mark.parametrize("b", [0, 4])
def test_samples_follow_the_law(s, b):
    """Of the second new visit too, given the first."""
    n, start = 1500, s.data[[b] * 1500]
    paths = s.p.sample(start, num_steps=2, seed=0)
    assert isinstance(paths, tpp.StepData)
    assert np.array_equal(paths.types, s.p.sample(start, num_steps=2, seed=0).types)
    for back in (4, 2):
        index = paths.offsets[1:] - back
        history = paths.window(end=start.T_obs if back == 4 else paths.times[index - 1])
        t = paths.times[index]
        low, high = (s.p.cdf_time(x, history, log=False).numpy() for x in (t - 1, t))
        assert stats.kstest(np.random.default_rng(0).uniform(low, high), "uniform").pvalue > 1e-4
        shares = s.p.prob_mark_given_time(t, history, log=False).numpy().reshape(n, -1)
        counts = np.bincount(paths.types[[index, index + 1]].ravel(), minlength=6)
        assert (abs(counts - shares.sum(0)) <= 4 * np.sqrt((shares * (1 - shares)).sum(0))).all()


def test_simulated_paths_are_whole_and_labelled(s):
    paths = s.p.sample(s.data[[3] * 2000], until=4, seed=1)
    assert (paths.lengths == 5).all() and s.p.likelihood(paths).isfinite().all()
    last = s.p.state_probs(s.data[3])[0] @ torch.matrix_power(s.p.transition, 4)
    assert stats.binomtest(int((paths.labels == 0).sum()), 2000, float(last[0])).pvalue > 1e-4
    assert s.p.sample(until=7, seed=0).lengths.tolist() == [8]


def test_the_future_does_not_leak_and_windows_add_up(s):
    middle = np.array([2, 1, 0, 0, 1, 2])
    early, late = s.data.window(end=middle), s.data.window(start=middle)
    close(s.p.likelihood(early) + s.p.likelihood(late), s.p.likelihood(s.data))
    close(s.p.intensity(middle + 1, early), s.p.intensity(middle + 1, s.data))


def test_groups_of_intervals_sum_to_the_likelihood(s):
    for data in (s.data, s.data.window(start=1)):
        windows = s.model.windows(data)
        index = np.arange(len(windows.intervals)) // 2
        values = s.model.score(s.p.flat, windows, Groups(index, index[-1] + 1))[0]
        close(values.sum(), s.p.likelihood(data).sum())
        close(values[0], s.p.likelihood(data[0].window(end=windows.intervals.end[1]))[0])


def test_item_order_and_neighbours_change_nothing(s):
    other = tpp.StepData([x[:, ::-1] for x in s.data.scores], item_names=["mood", "sleep"])[::-1]
    close(s.p.likelihood(other).flip(0), s.p.likelihood(s.data))
    close(s.p.survival_time(7, other).flip(0), s.p.survival_time(7, s.data))
    close(s.p.likelihood([s.data[4], s.data[0]]), s.p.likelihood(s.data)[[4, 0]])


def test_steps_have_no_unit_and_no_roles(s):
    assert s.model.time_scale == 1 and s.model.token_roles == tpp.TokenRoles(has_origin=True)
    for options in ({"terminating": True}, {"token_roles": tpp.TokenRoles(context_types=[1])}):
        with pytest.raises(ValueError, match="MarkovModulated"):
            tpp.GatedHMM(**s.case.options, **options)


def test_draw_dimensions_lead_every_result(s):
    other = s.case.values(s.model, np.random.default_rng(5))
    both = s.model.at(**{k: np.stack([x, other[k]])[:, None] for k, x in s.values.items()})
    for ask in (
        lambda p: p.likelihood(s.data),
        lambda p: p.intensity([[1.0, 5.0]], s.data),
        lambda p: p.cumulative_intensity(3.0, s.data),
        lambda p: p.time_quantile(0.9, s.data),
        lambda p: p.state_probs(s.data),
        lambda p: p.smoothed(s.data)[1].values,
    ):
        expected = torch.stack([ask(s.p), ask(s.model.at(**other))])[:, None]
        assert ask(both).shape == expected.shape
        close(ask(both), expected)


def test_it_is_a_pyro_model(s):
    unlabelled = s.data.replace(labels=None)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        with pyro.plate("particles", 2, dim=-1):
            trace = pyro.poutine.trace(s.model).get_trace(unlabelled)
    process = s.model.at(**{name: trace.nodes[name]["value"] for name in s.model.parameter_sites})
    factor = trace.nodes["events"]["fn"].log_factor
    assert factor.shape == (2,)
    close(factor, process.likelihood(s.data).sum(-1))
    assert all(name in repr(s.model) for name in s.model.parameter_sites)


def test_the_replay_is_compiled_and_matches_pyro(s):
    rng = np.random.default_rng(0)
    target = target_for(s.model, s.data, Options(rng=rng))
    assert target.compiled, target.notes
    point = target.starts[0] + 0.2 * rng.normal(size=target.size)
    values = {name: torch.tensor(x) for name, x in target.values(point).items()}
    trace = pyro.poutine.trace(pyro.condition(s.model, values)).get_trace(s.data)
    close(target.density(jacobian=False)(point)[0], trace.log_prob_sum())


def test_a_fit_survives_a_saved_file(s, tmp_path):
    posterior = tiny_fit(s.model, s.data)
    posterior.save(tmp_path / "fit.nc")
    loaded = tpp.load(tmp_path / "fit.nc")
    assert isinstance(loaded.data, tpp.StepData) and loaded.data.item_names == ("sleep", "mood")
    assert [x.tolist() for x in loaded.data.scores] == SCORES
    assert loaded.data.labels.tolist() == LABELS
    for ask in (lambda f: f.outcome(6), lambda f: f.mark_probs(), lambda f: f.quantile([0.9])):
        assert ask(loaded.forecast()).identical(ask(posterior.forecast()))
    assert repr(loaded.model) == repr(posterior.model)
    assert repr(loaded.summary()) == repr(posterior.summary())
    units = loaded.idata["log_likelihood"]["events"].values
    close(units.sum(-1).ravel(), posterior.process.likelihood(s.data).sum(-1))
