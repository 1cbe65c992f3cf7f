"""Summaries, and ArviZ's view of a posterior."""

import copy

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayestpp as tpp
from bayestpp.inference import idata
from bayestpp.inference.arviz import import_arviz
from tests.inference.support import conjugate, hawkes_data, tiny_fit

az = import_arviz()


@pytest.fixture(scope="module")
def masked():
    truth = tpp.Hawkes().at(mu=[0.4, 0.2], alpha=[[0.5, 0.0], [0.3, 0.2]], beta=2.0)
    events = truth.sample(until=300.0, seed=0)
    table = pd.DataFrame({"time": events.times, "kind": np.array(["<b>ask", "bid"])[events.types]})
    data = tpp.read_events(table, time="time", mark="kind", start=0, end=300, unit="hours")
    return tpp.fit(tpp.Hawkes(mask=[[1, 0], [1, 1]]), data, seed=0)


def test_structural_zeros_are_neither_a_problem_nor_a_row(masked):
    assert masked.converged and list(masked.samples) == ["mu", "alpha", "beta"]
    assert (masked.samples["alpha"][:, 0, 1] == 0).all()
    assert len(masked.summary()) == 6 and "alpha[<b>ask, bid]" not in masked.summary().index


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # ArviZ on the constant entry
def test_the_summary_agrees_with_arviz(masked):
    ours = masked.summary(prob=0.5)
    theirs = az.summary(masked.idata, round_to="none").loc[ours.index]
    for column in ("mean", "sd", "r_hat", "ess_bulk"):
        assert_allclose(ours[column], theirs[column], rtol=1e-3)
    assert_allclose(ours.loc["beta", "upper"], masked.samples["beta"].quantile(0.75))
    assert ours["unit"].tolist() == ["per hour"] * 2 + [""] * 3 + ["per hour"]
    assert "Converged" in str(ours) and "Converged" in ours._repr_html_()
    assert "<b>" not in ours._repr_html_()


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")
def test_arviz_compares_and_plots(masked):
    alpha = masked.idata["posterior"]["alpha"]
    assert alpha.dims == ("chain", "draw", "target", "source")
    assert alpha["source"].values.tolist() == ["<b>ask", "bid"]
    assert masked.idata["sample_stats"]["energy"].shape == (4, 1000)
    assert_allclose(masked.idata["observed_data"]["time"], masked.data.times)
    plain = tpp.fit(tpp.Poisson(), masked.data, method="svi", seed=0)
    assert list(az.compare({"poisson": plain.idata, "hawkes": masked.idata}).index) == [
        "hawkes",
        "poisson",
    ]
    az.plot_trace(masked.idata, var_names=["mu"])
    assert plt.get_fignums()
    plt.close("all")


def test_loo_by_sequence_equals_its_closed_form():
    from scipy.special import gammaln

    model, data, exact = conjugate()
    loo = az.loo(tpp.fit(model, data, seed=0).idata, pointwise=True)
    shape, rate = exact.args[0], 1 / exact.kwds["scale"]
    rest = shape - np.array([np.bincount(x.event_types, minlength=2) for x in data])
    held_out = gammaln(shape) - shape * np.log(rate) - gammaln(rest) + rest * np.log(rate - 2)
    assert_allclose(loo.elpd_i if hasattr(loo, "elpd_i") else loo.loo_i, held_out.sum(1), atol=0.03)


@pytest.mark.parametrize(
    ("sequences", "dim", "count"),
    [(1, "block", 200), (5, "block", 205), (30, "sequence", 30), (3000, "sequence_group", 2500)],
)
def test_log_likelihood_units_are_bounded_and_sum_to_the_whole(sequences, dim, count, monkeypatch):
    monkeypatch.setattr(idata, "WORK", 1)
    monkeypatch.setattr(idata, "MIN_DRAWS", 10)
    data = hawkes_data(500 / sequences**0.5)[[0] * sequences]
    posterior = tiny_fit(tpp.Poisson(), data, chains=2)
    units = posterior.idata["log_likelihood"]["events"]
    assert units.dims == ("chain", "draw", dim) and count / 2 <= units.shape[2] <= count
    assert units["draw"].values.tolist() == [0, 2, 4, 6, 8]
    whole = posterior.process.likelihood(data).sum(-1).reshape(2, 10)
    assert_allclose(units.sum(dim), whole[:, ::2], rtol=1e-10)


def test_the_log_likelihood_is_computed_once_and_only_if_read(monkeypatch, tmp_path):
    data = tpp.MVEventData([0.5, 1.0, 3.0], T_start=0, T_obs=4)
    posterior, calls, score = tpp.fit(tpp.Poisson(), data, method="map"), [], tpp.Poisson.score
    monkeypatch.setattr(tpp.Poisson, "score", lambda *x: calls.append(1) or score(*x))
    events = posterior.idata["log_likelihood"]["events"]
    assert not calls
    mu = posterior.samples["mu"].item()
    for x in (events, copy.deepcopy(events)):
        assert x.sum().item() == pytest.approx(3 * np.log(mu) - 4 * mu)
    assert len(calls) == 1
    events *= -2  # a user's edit must not reach the file
    posterior.save(tmp_path / "fit.nc")
    saved = az.from_netcdf(tmp_path / "fit.nc")["log_likelihood"]["events"]
    assert saved.sum().item() == pytest.approx(3 * np.log(mu) - 4 * mu)
