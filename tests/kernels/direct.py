"""Kernels, baselines and links written straight from their definitions."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.interpolate import BSpline

import bayestpp as tpp
from bayestpp.models.priors import around
from bayestpp.models.sites import Site
from tests.contract.case import Case


@dataclass(frozen=True)
class Hump(tpp.Kernel):
    """A user's kernel: the gamma density of shape 2, with a delay for each source."""

    def sites(self, model):
        delay = Site({"source": model.num_types}, around(model.time_scale, 1.0), unit=1)
        return {"alpha": self.strength(model), "delay": delay}

    def height(self, values, lag):
        x = lag / values["delay"]
        return values["alpha"] * x * torch.exp(-x) / values["delay"]

    def area(self, values, lag):
        x = lag / values["delay"]
        return values["alpha"] * (-torch.expm1(-x) - x * torch.exp(-x))


def b_splines(knots, degree):
    """A function from lags to the B-splines of area 1, (lags, M)."""
    padded = np.r_[[0] * degree, knots, [knots[-1]] * degree]
    count = len(padded) - degree - 1
    splines = BSpline(padded, np.eye(count), degree, extrapolate=False)
    areas = splines.integrate(0, knots[-1])
    return lambda lag: (np.nan_to_num(splines(lag * (1 - 1e-13))) / areas)[
        :, : count - (degree > 0)
    ]


def direct_kernel(model):
    """A function of (values, lags, sources): the kernel for every target, (D, lags)."""
    kernel, D = model.kernel, model.D
    if isinstance(kernel, tpp.StepKernel | tpp.SplineKernel):
        basis = b_splines(kernel.lags(model), kernel.order)
        return lambda v, lag, s: (v["alpha"][:, s] * basis(lag)).sum(-1)

    def exponential(v, lag, s):
        beta = v["beta"][:, None] if kernel.decay == "target" else v["beta"]
        beta = np.broadcast_to(beta, (D, D))[:, s]
        return v["alpha"][:, s] * beta * np.exp(-beta * lag)

    def mixture(v, lag, s):
        return (v["alpha"][:, s] * v["beta"] * np.exp(-v["beta"] * lag[:, None])).sum(-1)

    def power(v, lag, s):
        c, tail = v["delay"], v["tail"]
        return v["alpha"][:, s] * tail * c**tail / (c + lag) ** (1 + tail)

    def hump(v, lag, s):
        return v["alpha"][:, s] * lag / v["delay"][s] ** 2 * np.exp(-lag / v["delay"][s])

    formulas = {
        tpp.Exponential: exponential,
        tpp.SumOfExponentials: mixture,
        tpp.PowerLaw: power,
        Hump: hump,
    }
    return formulas[type(kernel)]


def direct_baseline(model, v, t):
    if isinstance(model.baseline, tpp.Weibull):
        return v["shape"] / v["scale"] * (t / v["scale"]) ** (v["shape"] - 1)
    if isinstance(model.baseline, tpp.Trend):
        return v["mu"] * np.exp(v["slope"] * (t - (model.baseline.reference or 0)))
    return v["mu"]


def direct_link(link, scale, baseline, excitation):
    if link is None:
        return baseline + excitation
    if link == "relu":
        return np.maximum(baseline + excitation, 0)
    if link == "exp":
        return baseline * np.exp(scale * excitation)
    return np.logaddexp(0, np.log(np.expm1(scale * baseline)) + scale * excitation) / scale


def direct_intensity(model):
    """A function of (values, earlier times, their types, t): the intensity, (D,)."""
    kernel = direct_kernel(model)

    def intensity(v, times, types, t):
        excitation = kernel(v, t - times, types).sum(1)
        return direct_link(model.link, model.time_scale, direct_baseline(model, v, t), excitation)

    return intensity


RANGES = {
    "mu": (0.2, 0.5),
    "slope": (0.02, 0.1),
    "shape": (1.1, 1.6),
    "scale": (2.0, 4.0),
    "beta": (0.5, 4.0),
    "delay": (0.2, 0.6),
    "tail": (0.8, 1.5),
}


def random_values(model, rng):
    sites = model.parameter_sites
    values = {k: rng.uniform(*RANGES[k], site.shape) for k, site in sites.items() if k in RANGES}
    least = {None: 0.1, "relu": -0.1}.get(model.link, -2.0)
    alpha = rng.uniform(least, 0.2 if model.link == "exp" else 0.8, sites["alpha"].shape)
    return values | {"alpha": alpha / alpha[0].size}


def hawkes_case(name, tolerance=1e-8, D=3, **parts):
    bound = {}

    def values(model, rng):
        bound["intensity"] = direct_intensity(model)
        return random_values(model, rng)

    def intensity(values, past, t):
        return bound["intensity"](values, past.times, past.types, t)

    def model(D, **keywords):
        return tpp.Hawkes(D, **parts, **keywords)

    clock = "baseline" in parts
    return Case(name, model, values, intensity, D=D, tolerance=tolerance, reads_clock=clock)
