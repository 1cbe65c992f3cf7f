"""Every model under contract compiles, fits and survives a saved file."""

import numpy as np
import pyro
import pytest
import torch
from numpy.testing import assert_allclose, assert_equal

import bayestpp as tpp
from bayestpp.inference.methods import target_for
from bayestpp.inference.options import Options
from tests.contract.cases import CASES
from tests.contract.scenes import scene
from tests.inference.support import forecasts, tiny_fit

pytestmark = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def test_the_replay_is_compiled_and_matches_pyro(case):
    s, rng = scene(case, "terminating"), np.random.default_rng(0)
    target = target_for(s.model, s.data, Options(rng=rng))
    assert target.compiled, target.notes

    def in_pyro(u):
        values = {name: torch.tensor(x) for name, x in target.values(u).items()}
        return pyro.poutine.trace(pyro.condition(s.model, values)).get_trace(s.data).log_prob_sum()

    point, move = (
        target.starts[0] + 0.2 * rng.normal(size=target.size),
        rng.normal(size=target.size),
    )
    value, gradient = target.density(jacobian=False)(point)
    assert_allclose(value, in_pyro(point), rtol=case.tolerance, atol=case.tolerance)
    step, tolerance = max(1e-6, case.tolerance**0.5 / 100), max(1e-5, case.tolerance**0.5 / 10)
    slope = (in_pyro(point + step * move) - in_pyro(point - step * move)) / (2 * step)
    assert_allclose(gradient @ move, slope, rtol=tolerance, atol=tolerance)


def test_a_fit_survives_a_saved_file(case, tmp_path):
    s = scene(case, "origin")
    posterior = tiny_fit(s.model, s.data)
    posterior.save(tmp_path / "fit.nc")
    loaded, expected = tpp.load(tmp_path / "fit.nc"), forecasts(posterior)
    assert_equal(forecasts(loaded), expected)
    assert not np.isnan(expected["cdf"]).any()
    assert repr(loaded.model) == repr(posterior.model)
    assert repr(loaded.summary()) == repr(posterior.summary())
    units = loaded.idata["log_likelihood"]["events"].values
    total = posterior.process.likelihood(s.data).sum(-1).numpy(force=True)
    assert_allclose(units.sum(-1).ravel(), total, rtol=max(case.tolerance, 1e-9))
