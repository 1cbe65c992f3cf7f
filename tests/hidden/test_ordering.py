"""Starts that reach one solution with its states swapped are not taken for rival modes."""

import numpy as np

import bayestpp as tpp
from bayestpp.inference import engine
from bayestpp.inference.ordering import in_one_order


def test_a_mirror_image_is_no_rival():
    slow_first = {
        "rates": [[0.3], [4.0]],
        "switching": [[0, 0.05], [0.1, 0]],
        "initial": [0.5, 0.5],
    }
    data = tpp.MarkovModulated().at(**slow_first).sample(until=400, seed=0)
    model = tpp.MarkovModulated().bind(data)
    starts = [model.latent(slow_first | {"rates": [[4.0], [0.3]]}), model.latent(slow_first)]
    target = engine.Target(lambda: model(data), starts=starts, seed=0)
    assert len(engine.laplace(target).rivals) == 1
    gaussian = engine.laplace(in_one_order(target, model))
    assert not gaussian.rivals
    rates = target.values(gaussian.mean, gaussian.widths)["rates"]
    np.testing.assert_allclose(rates, slow_first["rates"], rtol=0.3)
