"""Replicates keep the data's design, and the checks see what a model misses."""

import numpy as np
import pyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_equal

import bayestpp as tpp
from bayestpp.checks.replicate import Design
from tests.checks.support import ORIGIN, cohort, hawkes, hmm, quick_fit, rounded


def test_poisson_misses_the_burstiness_that_hawkes_has():
    data = hawkes().sample(until=1000.0, seed=0)
    plain = tpp.posterior_check(quick_fit(tpp.Poisson(), data), replicates=50)
    assert "burstiness" in plain.verdict
    assert "count" not in plain.verdict
    assert plain.table.loc["count", "observed"] == len(data.times)
    for seen in (data, rounded(data, 0.5)):
        assert "every statistic" in tpp.posterior_check(hawkes(), seen, replicates=50).verdict


def test_prior_counts_are_negative_binomial():
    data = tpp.MVEventData([1.0, 2.0, 4.0, 7.0], T_start=2.0, T_obs=12.0)
    check = tpp.prior_check(tpp.Poisson(priors={"mu": dist.Gamma(4.0, 2.0)}), data, replicates=400)
    counts = check.replicates["count"]
    assert_allclose([counts.mean(), counts.std()], [20, 120**0.5], rtol=0.12)
    assert check.table.loc["count", "observed"] == 2


def test_context_events_are_kept_and_act():
    roles = tpp.TokenRoles(context_types=[1])
    sequences = [
        tpp.MVEventData([0.0, 1.0, 2.0, 2.0, 3.0, 5.0], [0, 0, 1, 1, 0, 1], T_start=1.5, T_obs=6.0),
        tpp.MVEventData([1.0, 4.0], [1, 1], T_obs=9.0),
    ]
    data = tpp.EventDataset(sequences * 200, token_roles=roles)
    process = tpp.Hawkes().bind(data).at(mu=[0.0, 0.0], alpha=[[0, 2.0], [0, 0]], beta=50.0)
    replicate = Design(process, data).simulate(process, np.random.default_rng(0))
    assert_equal(replicate.times[replicate.types == 1], data.times[data.types == 1])
    assert_equal([replicate.T_obs, replicate.T_start], [data.T_obs, data.T_start])
    assert_equal(replicate[0].time_points[:2], [0.0, 1.0])
    counts = process.num_scored_events(replicate).reshape(-1, 2).double().mean(0)
    assert_allclose(counts, [6, 4], rtol=0.1)


def test_windows_that_death_closed_do_not_bias_the_count():
    roles = tpp.TokenRoles(has_origin=True, absorbing_types=[0])
    process = tpp.Poisson(token_roles=roles).at(mu=[1.0])
    data = cohort(process, 1000, np.random.default_rng(0).uniform(0.5, 2, 1000), seed=1)
    ends = data.T_obs.copy()
    ends[data.sequence_index] = data.times
    table = tpp.posterior_check(process, data.replace(T_obs=ends), replicates=20).table
    assert_allclose(table.loc["count", "median"], len(data.times), rtol=0.05)


def test_covariates_are_kept():
    sequences = [tpp.MVEventData([], T_obs=100.0, covariates={"x": x}) for x in (0.0, 1.0)]
    data = tpp.EventDataset(sequences, token_roles=ORIGIN)
    process = tpp.Poisson().bind(data).at(mu=[1.0], coef=[[np.log(9)]])
    table = tpp.posterior_check(process, data, replicates=10).table
    assert_allclose(table.loc[["count", "count_sd"], "median"], [1000, 400], rtol=0.1)


def test_steps_count_visits():
    data = cohort(hmm(), 100, 9, seed=0)
    table = tpp.posterior_check(hmm(), data, replicates=20).table
    assert_allclose(table.loc["count", ["observed", "median"]], 600, rtol=0.06)


def test_explosions_are_cut_and_reported():
    process = tpp.Hawkes().at(mu=[1.0], alpha=[[3.0]], beta=1.0)
    check = tpp.posterior_check(process, tpp.MVEventData([0.0, 1.0, 50.0]), replicates=5)
    assert check.capped_fraction == 1
    assert "exploded" in check.verdict


def test_too_many_context_events_are_refused():
    data = tpp.EventDataset([tpp.MVEventData(np.arange(5000.0))], D=2, context_types=[0])
    with pytest.raises(tpp.LimitError, match="MAX_CONTEXT_STOPS"):
        tpp.posterior_check(hawkes(), data)


def test_many_statistics_raise_few_false_alarms():
    process = tpp.Poisson().at(mu=[1.0] * 20)
    checks = [
        tpp.posterior_check(process, process.sample(until=20.0, seed=k), replicates=40, seed=99 + k)
        for k in range(12)
    ]
    assert sum((x.table["p_value"] < 0.05).any() for x in checks) >= 6  # by chance alone
    assert sum("do not reproduce" in x.verdict for x in checks) <= 3
