from functools import partial

import bayestpp as tpp
from tests.baselines import direct


def poisson_case(name, baseline, covariates=False, frailty=False, **options):
    def rate(model, values, past, t):
        return direct.baseline(model.baseline, values, t)

    model = partial(tpp.Poisson, baseline=baseline, frailty=frailty)
    options["reads_clock"] = name != "frailty"
    return direct.case(f"baseline-{name}", model, rate, covariates, frailty, **options)


def omori_rescaled(values, k):
    return values | {"K": values["K"] * k ** (values["p"] - 1), "c": values["c"] * k}


CASES = [
    poisson_case("frailty", tpp.Constant(), covariates=True, frailty=True),
    poisson_case("weibull-frailty", tpp.Weibull(), covariates=True, frailty=True),
    poisson_case("omori", tpp.Omori(), D=1, rescale=omori_rescaled),
    poisson_case("trend", tpp.Trend(), covariates=True),
    poisson_case("spline", tpp.Spline(4)),
    poisson_case("steps", tpp.Steps(3), D=1, covariates=True),
]
