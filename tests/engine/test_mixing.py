import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from bayestpp.inference.arviz import import_arviz
from bayestpp.inference.engine import ess_and_rhat


@pytest.mark.parametrize("draws", [101, 1000])
def test_the_figures_are_those_of_arviz(draws):
    az, noise = import_arviz(), np.random.default_rng(0).normal(size=(4, draws))
    series = [lfilter([1], [1, -rho], noise) for rho in (-0.5, 0, 0.5, 0.95)]
    series += [noise.round(), noise + np.arange(4)[:, None], noise * [[1], [1], [1], [5]]]
    ess, rhat = ess_and_rhat(np.stack([*series, 0 * noise], -1))
    assert_allclose(ess[:-1], [az.ess(x) for x in series], rtol=1e-9)
    assert_allclose(rhat[:-1], [az.rhat(x) for x in series], rtol=1e-9)
    assert np.isnan([ess[-1], rhat[-1]]).all()
