from functools import partial

import numpy as np
from scipy import special

import bayestpp as tpp
from tests.baselines import direct


def log_hazard(law, a, x):
    """For a scale of 1."""
    if law == "weibull":
        return np.log(a) + (a - 1) * np.log(x)
    if law == "gamma":
        return (a - 1) * np.log(x) - x - special.gammaln(a) - np.log(special.gammaincc(a, x))
    if law == "lognormal":
        z = np.log(x) / a
        return -z * z / 2 - np.log(x * a * np.sqrt(2 * np.pi)) - special.log_ndtr(-z)
    root = np.sqrt(a / x)
    survival = special.ndtr(root * (1 - x)) - np.exp(2 * a) * special.ndtr(-root * (1 + x))
    return np.log(root / x / np.sqrt(2 * np.pi) / survival) - (root * (x - 1)) ** 2 / 2


def renewal_case(law, covariates=False, frailty=False, D=3):
    def rate(model, values, past, t):
        resets = past.times[~np.isin(past.types, past.roles.context_types)]
        age = t - max([direct.beginning(past.sequence, past.roles), *resets])
        return np.exp(log_hazard(law, values["shape"], age / values["scale"])) / values["scale"]

    model = partial(tpp.Renewal, law=law, frailty=frailty)
    return direct.case(f"renewal-{law}", model, rate, covariates, frailty, D=D)


def correcting_rate(model, values, past, t):
    age = t - direct.beginning(past.sequence, past.roles)
    return values["mu"] * np.exp(values["growth"] * age - values["alpha"][:, past.types].sum(1))


CASES = [
    renewal_case("weibull", covariates=True, frailty=True),
    renewal_case("gamma"),
    renewal_case("lognormal", D=1),
    renewal_case("inverse_gaussian", covariates=True, D=1),
    direct.case("self-correcting", tpp.SelfCorrecting, correcting_rate, covariates=True),
]
