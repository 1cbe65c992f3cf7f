"""`evaluate_tpp` against closed forms and direct sums."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import bayestpp as tpp
from bayestpp.checks import evaluate, scores
from tests.checks.support import ORIGIN, cohort, hawkes, hmm


def direct(cdf, waits):
    """The metrics of waits that all have one law, by SciPy's quadrature."""
    median = optimize.brentq(lambda t: cdf(t) - 0.5, 0, 1e6, xtol=1e-14)

    def area(f, low, high):
        edges = np.unique(np.clip([0, 0.9 * median, 1.1 * median, np.inf], low, high))
        return sum(integrate.quad(f, *edges[k : k + 2])[0] for k in range(len(edges) - 1))

    mean = area(lambda t: 1 - cdf(t), 0, np.inf)
    crps = [
        area(lambda t: cdf(t) ** 2, 0, y) + area(lambda t: (1 - cdf(t)) ** 2, y, np.inf)
        for y in waits
    ]
    return {
        "time_mae": abs(waits - median).mean(),
        "time_rmse": np.sqrt(((waits - mean) ** 2).mean()),
        "crps": np.mean(crps),
        "coverage": np.mean([0.05 <= cdf(y) <= 0.95 for y in waits]),
    }


def assert_has(result, expected, rtol=1e-5):
    for key, value in expected.items():
        assert_allclose(result[key], value, rtol=rtol, err_msg=key)


def test_draws_are_averaged_before_the_logarithm_with_ties_and_the_final_silence():
    mu = np.array([[0.2, 0.1], [1.0, 4.0], [0.5, 0.1]])
    data = tpp.MVEventData([1, 1.5, 1.5, 1.51, 14.0], [0, 0, 1, 1, 0], T_obs=15.0)
    waits, types, total = np.array([0.5, 0.5, 0.01, 12.49]), [0, 1, 1, 0], mu.sum(1)
    silent = np.exp(-total[:, None] * waits)
    joint, time = (mu[:, types] * silent).mean(0), (total[:, None] * silent).mean(0)
    tied = (mu.prod(1) * silent[:, 0]).mean()
    expected = direct(lambda t: 1 - np.exp(-total * t).mean(), waits) | {
        "ll_per_event": np.log([tied, *joint[2:], np.exp(-total).mean()]).sum() / 4,
        "time_ll": np.log(time).mean(),
        "mark_ll": np.log(joint / time).mean(),
        "accuracy": 0.5,
        "accuracy_given_time": 0.75,
        "num_scored_events": 4,
    }
    assert_has(tpp.evaluate_tpp(tpp.Poisson().at(mu=mu), data), expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("shape", [0.3, 1.0, 60.0])
@pytest.mark.parametrize("scale", [1e-2, 30.0])
def test_wide_and_sharp_laws(shape, scale):
    process = tpp.Renewal(law="weibull").at(shape=[shape], scale=[scale])
    data = process.sample(num_steps=4, seed=0)
    expected = direct(
        lambda t: 1 - np.exp(-(np.float64(t / scale) ** shape)), np.diff([0, *data.times])
    )
    assert_has(tpp.evaluate_tpp(process, data), expected, rtol=1e-4)


def test_a_heavy_tail_has_its_mean():
    data = tpp.EventDataset([tpp.MVEventData([2.0])], token_roles=ORIGIN)
    process = tpp.Poisson(frailty=True).bind(data).at(mu=[1.0], frailty_variance=0.8)
    law = stats.lomax(1.25, scale=1.25)
    assert_has(tpp.evaluate_tpp(process, data), direct(law.cdf, np.array([2.0])), rtol=1e-4)


def test_an_event_that_might_never_have_come():
    process = tpp.Hawkes().at(mu=[0.0], alpha=[[0.9]], beta=1.0)
    result = tpp.evaluate_tpp(process, tpp.MVEventData([0.0, 1.0]))
    assert result["time_rmse"] == result["crps"] == np.inf
    assert_allclose(result["time_mae"], -np.log(1 - np.log(2) / 0.9) - 1)
    rarer = tpp.Hawkes().at(mu=[0.0, 0.0], alpha=[[0.1, 0], [0.2, 0]], beta=1.0)
    result = tpp.evaluate_tpp(rarer, tpp.MVEventData([0.0, 1.0], [0, 1]))
    assert (result["time_mae"], result["accuracy"]) == (np.inf, 1.0)


def test_ignored_types_leave_the_targets_only():
    process = tpp.Poisson(token_roles=ORIGIN).at(mu=[1.0, 3.0])
    data = tpp.MVEventData([0.0, 1.0, 3.0], [1, 1, 0])
    result = tpp.evaluate_tpp(process, data, replace(ORIGIN, ignored_types=[1]))
    whole = tpp.evaluate_tpp(process, data)
    assert result["ll_per_event"] == whole["ll_per_event"]
    assert np.isfinite(list(whole.values())).all()
    expected = {"num_scored_events": 3, "num_targets": 1, "mark_ll": np.log(0.25), "accuracy": 0}
    assert_has(result, expected | {"time_ll": np.log(4) - 8})
    nothing = tpp.evaluate_tpp(process, data, replace(ORIGIN, ignored_types=[0, 1]))
    assert np.isnan(nothing["crps"])
    with pytest.raises(tpp.ModelError, match="ignored_types only"):
        tpp.evaluate_tpp(process, data, replace(ORIGIN, context_types=[0]))


def test_steps_are_scored_in_discrete_time():
    process = hmm()
    data = cohort(process, 30, 8, seed=0)
    visits = [np.unique(data.times[data.sequence_index == b]) for b in range(30)]
    waits = np.concatenate([np.diff(x, prepend=-1) for x in visits])
    law, k = stats.geom(0.6), np.arange(200)
    result = tpp.evaluate_tpp(process, data)
    total, missed = float(process.likelihood(data).sum()), 30 * 9 - len(waits)
    expected = {
        "num_targets": len(waits),
        "ll_per_event": total / len(waits),
        "time_ll": law.logpmf(waits).mean(),
        "mark_ll": (total - missed * np.log(0.4)) / len(waits) - np.log(0.6),
        "time_mae": abs(waits - law.median()).mean(),
        "time_rmse": np.sqrt(((waits - law.mean()) ** 2).mean()),
        "crps": ((law.cdf(k) - (k >= waits[:, None])) ** 2).sum(1).mean(),
        "coverage": (waits <= law.ppf(0.95)).mean(),
    }
    assert_has(result, expected)
    later = data.times > 0
    pasts = data[data.sequence_index[later]].window(end=data.times[later] - 1)
    item, hits = data.types // 3, np.zeros(len(later), dtype=bool)
    best = process.prob_mark_given_time(data.times[later], pasts).argmax(-1).numpy()
    hits[later] = best[range(len(best)), item[later]] == data.symbols[later]
    first = (np.array([0.3, 0.7]) @ process.emission.numpy()).argmax(-1)
    hits[~later] = first[item[~later]] == data.symbols[~later]
    assert_allclose(result["accuracy_given_time"], hits.mean())


def test_thinned_draws_give_the_same_answers(monkeypatch):
    rng, data = np.random.default_rng(0), hawkes().sample(until=300.0, seed=0)
    values = {
        k: x.numpy() * rng.lognormal(0, 0.08, (300, *x.shape))
        for k, x in hawkes().parameters.items()
    }
    process = tpp.Hawkes().at(**values)
    monkeypatch.setattr(scores, "ALL_DRAWS", 1)
    monkeypatch.setattr(evaluate, "_ALL_DRAWS", 1)
    few, every = tpp.evaluate_tpp(process, data), tpp.evaluate_tpp(process, data, thin=False)
    assert few.pop("num_draws") < every.pop("num_draws") == 300
    assert_allclose(few["ll_per_event"], every["ll_per_event"], atol=5e-4)
    assert_has(few, {key: every[key] for key in ("time_mae", "time_rmse", "crps")}, rtol=3e-3)


def test_some_keys_only_and_bad_input():
    data = hawkes().sample(until=20.0, seed=0)
    result = tpp.evaluate_tpp(hawkes(), data, keys=["crps"])
    assert result.items() <= tpp.evaluate_tpp(hawkes(), data).items()
    assert "time_ll" not in result
    with pytest.raises(tpp.ModelError, match="no metric 'mae'"):
        tpp.evaluate_tpp(hawkes(), data, keys=["mae"])
    with pytest.raises(tpp.ModelError, match="Posterior or a Process"):
        tpp.evaluate_tpp(tpp.Hawkes(), data)


def test_naming_ignored_types_alone_keeps_the_other_roles():
    roles = tpp.TokenRoles(has_origin=True, context_types=[2])
    process = tpp.Poisson(3, token_roles=roles).at(mu=[0.5, 1.5, 0.0])
    data = tpp.MVEventData([1.0, 3.0, 4.0], [0, 1, 2])
    scores = tpp.evaluate_tpp(process, data, tpp.TokenRoles(ignored_types=[1]))
    assert (scores["num_scored_events"], scores["num_targets"]) == (2, 1)
    assert scores["time_ll"] == pytest.approx(np.log(2) - 2)


def test_few_draws_for_the_laws_keep_the_metrics(monkeypatch):
    rng = np.random.default_rng(0)
    mu = np.exp(0.1 * rng.normal(size=(200, 2))) * [0.3, 0.2]
    alpha, beta = np.tile([[0.1, 0.5], [0.4, 0.1]], (200, 1, 1)), np.full(200, 3.0)
    process, data = (
        tpp.Hawkes().at(mu=mu, alpha=alpha, beta=beta),
        hawkes().sample(until=300, seed=0),
    )
    exact = tpp.evaluate_tpp(process, data, thin=False)
    monkeypatch.setattr("bayestpp.checks.evaluate._ALL_DRAWS", 1)
    rough = tpp.evaluate_tpp(process, data)
    assert rough["crps"] != exact["crps"]
    assert rough == pytest.approx(exact, rel=0.01)
