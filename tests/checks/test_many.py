"""Calibration, and many fits on executors."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
import torch

import bayestpp as tpp
from tests.checks.support import QUICK, cohort, hawkes, hmm, quietly

WINDOW = tpp.MVEventData([], T_start=0.0, T_obs=50.0)
GROUPS = {name: hawkes().sample(until=40.0, seed=k) for k, name in enumerate("ab")}


@dataclass(frozen=True, eq=False, repr=False)
class Miscounted(tpp.Poisson):
    def factors(self, parameters, windows):
        return {"events": 50 * super().factors(parameters, windows)["events"]}


def test_calibration_passes_a_right_fit_and_fails_an_overconfident_one():
    right, wrong = (
        tpp.calibrate(x, WINDOW, runs=20, **QUICK) for x in (tpp.Poisson(), Miscounted())
    )
    assert right.ranks.shape == (20, 1)
    assert "No sign" in right.verdict
    assert "Not calibrated: mu[0]" in wrong.verdict


@pytest.mark.slow
def test_hidden_states_are_ranked_in_the_order_of_the_fit():
    result = tpp.calibrate(tpp.GatedHMM(gate=None), cohort(hmm(), 20, 5, seed=0), runs=50)
    assert "No sign" in result.verdict


def test_a_groups_fit_depends_on_no_other_group():
    both = quietly(tpp.fit_each, tpp.Poisson(), GROUPS, seed=0, **QUICK)
    alone = quietly(tpp.fit_each, tpp.Poisson(), {"b": GROUPS["b"]}, seed=0, **QUICK)
    assert torch.equal(both["b"].samples["mu"], alone["b"].samples["mu"])


def test_failures_and_doubts_name_their_group():
    with pytest.raises(tpp.DataError, match="In group 'empty'"):
        tpp.fit_each(tpp.Poisson(), {"empty": tpp.MVEventData([1.0])})
    with pytest.warns(tpp.ConvergenceWarning, match="group 'a', group 'b'"):
        tpp.fit_each(tpp.Poisson(), GROUPS, draws=10, chains=2, seed=0)


def results(executor):
    keywords = {"executor": executor, "seed": 0, **QUICK}
    fits = quietly(tpp.fit_each, tpp.Hawkes(), GROUPS, **keywords)
    past = quietly(tpp.backtest, tpp.Hawkes(), GROUPS["a"], origins=2, wait=5, **keywords)
    ranks = tpp.calibrate(tpp.Poisson(), WINDOW, runs=10, **keywords).ranks
    table = quietly(tpp.compare, {"a": fits["a"]}, folds=2, **keywords)
    draws = [x.samples["alpha"].tolist() for x in fits.values()]
    return draws, past.forecasts.to_dict(), ranks.to_dict(), table.to_dict()


@pytest.fixture(scope="module")
def serial():
    return results(None)


def test_threads_give_the_serial_results(serial):
    filters = list(warnings.filters)
    with ThreadPoolExecutor(3) as executor:
        assert results(executor) == serial
    assert warnings.filters == filters


@pytest.mark.parametrize("processes", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_dask_cluster_gives_the_serial_results(serial, processes, tmp_path):
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        processes=processes,
        protocol="tcp://",
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path,
    )
    with cluster, distributed.Client(cluster) as client:
        assert results(client.get_executor()) == serial
