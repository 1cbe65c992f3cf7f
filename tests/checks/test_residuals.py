"""The residual test holds its level, and has power."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayestpp as tpp
from tests.checks.support import ORIGIN, cohort, hawkes, hmm, quick_fit, rounded


def by_count(data):
    return data[np.argsort(np.diff(data.offsets), kind="stable")]


DESIGNS = {
    "long": (hawkes(), lambda p, seed: p.sample(until=2000.0, seed=seed)),
    "short": (hawkes(), lambda p, seed: cohort(p, 3000, 1.0, seed)),
    "short, sorted by count": (hawkes(), lambda p, seed: by_count(cohort(p, 3000, 1.0, seed))),
    "terminating": (hawkes(terminating=True), lambda p, seed: cohort(p, 3000, 2.0, seed)),
    "rounded": (hawkes(), lambda p, seed: rounded(p.sample(until=2000.0, seed=seed), 0.5)),
    "steps": (hmm(), lambda p, seed: cohort(p, 300, 5, seed)),
}


def pvalues(design, runs):
    process, make = DESIGNS[design]
    return np.array([tpp.residuals(process, make(process, k)).ks_pvalue for k in range(runs)])


@pytest.mark.parametrize("design", DESIGNS)
def test_the_true_model_passes(design):
    assert (pvalues(design, 8) < 0.05).sum() <= 2


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_the_true_model_is_rejected_one_time_in_twenty(design):
    rejected = int((pvalues(design, 400) < 0.05).sum())
    print(design, rejected / 400)
    assert stats.binomtest(rejected, 400, 0.05).pvalue > 0.005


@pytest.mark.parametrize("design", ["long", "short", "rounded"])
def test_poisson_is_rejected_on_hawkes_data(design):
    process, make = DESIGNS[design]
    result = tpp.residuals(quick_fit(tpp.Poisson(), make(process, 0)))
    assert result.ks_pvalue < 1e-6
    assert "misses" in repr(result)


def test_wrong_steps_are_rejected():
    data = cohort(hmm(), 300, 5, seed=0)
    visits = tpp.residuals(hmm(attendance=0.8), data).by_type["ks_pvalue"]
    assert visits["visits"] < 1e-6 < 0.01 < visits["item 0"]
    assert tpp.residuals(hmm(initial=[1.0, 0.0]), data).ks_pvalue < 1e-6


def test_a_censored_gap_runs_on_and_bands_follow_the_draws():
    sequences = [tpp.MVEventData([1.0], T_obs=3.0)] * 2
    data = tpp.EventDataset(sequences, token_roles=ORIGIN, type_names=["sale"])
    result = tpp.residuals(tpp.Poisson().at(mu=np.linspace(1, 3, 21)[:, None]), data)
    assert_allclose(result.gaps["sale"], [2.0, 6.0])
    assert_allclose(result.qq[["lower", "estimate", "upper"]], np.outer([1, 3], [1.1, 2, 2.9]))
    assert_allclose(result.qq["null_upper"][0], stats.expon(scale=0.5).ppf(0.95))


def test_a_type_with_no_events_has_no_test():
    data = tpp.EventDataset([tpp.MVEventData([], T_obs=1.0)], D=2, token_roles=ORIGIN)
    assert "no scored events" in tpp.residuals(hawkes(), data).verdict
