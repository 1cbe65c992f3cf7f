from functools import partial

import numpy as np

import bayestpp as tpp
from tests.contract.case import Case


def hawkes_values(model, rng):
    sites = model.parameter_sites
    return {
        "mu": rng.uniform(0.1, 0.4, model.D),
        "alpha": rng.uniform(0.1, 0.8, (model.D, model.D)) / model.D,
        "beta": rng.uniform(0.5, 4.0, sites["beta"].shape),
    }


def hawkes_case(decay, D=3, mask=None):
    def intensity(values, past, t):
        beta = values["beta"][:, None] if decay == "target" else values["beta"]
        beta = np.broadcast_to(beta, (D, D))[:, past.types]
        alpha = (values["alpha"] * (1 if mask is None else mask))[:, past.types]
        return values["mu"] + (alpha * beta * np.exp(-beta * (t - past.times))).sum(1)

    model = partial(tpp.Hawkes, kernel=tpp.Exponential(decay=decay, mask=mask))
    name = f"hawkes-{decay}-{D}" + ("" if mask is None else "-masked")
    return Case(name, model, hawkes_values, intensity, D=D)


CASES = [
    Case(
        "poisson",
        tpp.Poisson,
        lambda model, rng: {"mu": rng.uniform(0.2, 0.6, model.D)},
        lambda values, past, t: values["mu"],
    ),
    hawkes_case("shared", D=1),
    hawkes_case("shared"),
    hawkes_case("source"),
    hawkes_case("target"),
    hawkes_case("pair", mask=np.array([[1, 0, 1], [1, 1, 0], [0, 1, 0]])),
]
