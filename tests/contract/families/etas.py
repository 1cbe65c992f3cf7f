from functools import partial

import numpy as np

import bayestpp as tpp
from tests.contract.case import Case


def etas_case(D, p):
    def values(model, rng):
        drawn = {"mu": rng.uniform(0.5, 1.0), "K": rng.uniform(0.1, 0.2), "p": p}
        drawn |= {"alpha": rng.uniform(0.5, 1.0), "c": rng.uniform(0.1, 0.3), "b_value": 1.1}
        if "type_probs" not in model.parameter_sites:
            return drawn
        shares = rng.uniform(1, 2, D) * model.target_mask()
        return drawn | {"type_probs": shares / shares.sum()}

    def intensity(values, past, t):
        sizes = past.sequence.magnitudes[: len(past.times)] if len(past.times) else np.empty(0)
        kernel = np.exp(values["alpha"] * (sizes - 4)) * (t - past.times + values["c"]) ** -p
        return values.get("type_probs", np.ones(1)) * (values["mu"] + values["K"] * kernel.sum())

    return Case(
        f"etas-{D}",
        partial(tpp.ETAS, completeness_magnitude=3, reference_magnitude=4, max_magnitude=7),
        values,
        intensity,
        D=D,
        decorate=lambda times, rng: {"magnitudes": rng.uniform(3, 5, len(times)).round(1)},
        rescale=lambda x, k: x | {"mu": x["mu"] / k, "c": x["c"] * k, "K": x["K"] * k ** (p - 1)},
    )


CASES = [etas_case(1, p=1.0), etas_case(3, p=1.3)]
