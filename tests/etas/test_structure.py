"""ETAS kernels, branching ratios and parents."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayestpp as tpp
from bayestpp.forecast import structure

VALUES = {"mu": 0.3, "K": 0.03, "c": 0.02, "alpha": 1.3, "p": 1.2, "b_value": 0.9}


def model(D=None, step=0.1):
    return tpp.ETAS(
        D, completeness_magnitude=3, reference_magnitude=4, magnitude_bin=step, max_magnitude=7
    )


def test_curves_share_out_the_pooled_rates():
    process = model(2).at(**VALUES, type_probs=[0.25, 0.75])
    assert_allclose(structure.baseline(process, 5.0)["estimate"], [0.075, 0.225])
    expected = 0.03 * 0.52**-1.2 * np.array([[0.25, 0.25], [0.75, 0.75]])
    assert_allclose(structure.kernel(process, 0.5)["estimate"], expected)


@pytest.mark.parametrize(("step", "alpha"), [(0.1, 1.3), (0.1, 0.9 * np.log(10)), (0.0, 2.5)])
def test_the_branching_ratio_averages_over_magnitudes(step, alpha):
    sizes = np.linspace(3, 7, 41 if step else 400_001)
    mean = np.average(np.exp(alpha * (sizes - 4)), weights=10 ** (-0.9 * sizes))
    radius = structure.spectral_radius(model(step=step).at(**VALUES | {"alpha": alpha}))
    assert_allclose(radius["estimate"], 0.03 * mean * 0.02**-0.2 / 0.2, rtol=1e-4)


def test_a_slow_decay_is_unstable():
    radius = structure.spectral_radius(model().at(**VALUES | {"p": [1.0, 1.2, 1.2, 0.9]}))
    assert radius["prob_unstable"] == 0.5


@pytest.mark.parametrize("alpha", [[1.0, 1.6], [-2.0, 1.0]])
def test_parents_match_every_pair(alpha):
    rng = np.random.default_rng(0)
    t, sizes = np.sort(rng.uniform(0, 20, 150)).round(1), 3 + rng.exponential(0.6, 150)
    data = tpp.MVEventData(t, magnitudes=sizes, T_start=-1)
    answer = structure.parents(model().at(**VALUES | {"alpha": alpha}), [data, data])
    lag = t[:, None] - t
    terms = (
        0.03 * np.exp(np.outer(alpha, sizes - 4))[:, None] * (abs(lag) + 0.02) ** -1.2 * (lag > 0)
    )
    rate = 0.3 + terms.sum(-1)
    chances = (terms / rate[..., None]).mean(0)
    assert_allclose(answer["estimate"], np.tile((0.3 / rate).mean(0), 2), rtol=1e-6)
    assert_allclose(answer["parent_prob"], np.tile(chances.max(1), 2), rtol=1e-6)
    assert (answer["parent"][150:] == np.where(t > t[0], 150 + chances.argmax(1), -1)).all()
