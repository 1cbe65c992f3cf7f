"""Intensities and likelihoods written straight from their definitions."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import stats
from scipy.integrate import quad
from scipy.interpolate import BSpline

import bayestpp as tpp
from tests.contract.case import Case, direct_intensity, past_before, scored_events

LAWS = {
    "weibull": lambda shape, scale: stats.weibull_min(shape, scale=scale),
    "gamma": lambda shape, scale: stats.gamma(shape, scale=scale),
    "lognormal": lambda shape, scale: stats.lognorm(shape, scale=scale),
    "inverse_gaussian": lambda shape, scale: stats.invgauss(1 / shape, scale=scale * shape),
}


def baseline(part, v, t):
    """A bound baseline's rate at one time, (D,)."""
    match part:
        case tpp.Constant():
            return v["mu"]
        case tpp.Trend():
            return v["mu"] * np.exp(v["slope"] * (t - part.reference))
        case tpp.Weibull():
            return v["shape"] / v["scale"] * (t / v["scale"]) ** (v["shape"] - 1)
        case tpp.Omori():
            return v["K"] * (t + v["c"]) ** -v["p"]
        case tpp.Steps():
            return v["levels"][:, sum(knot <= t for knot in part.knots[1:-1])]
        case tpp.Spline():
            spline = BSpline(np.pad(part.knots, 3, mode="edge"), v["levels"].T, 3)
            return spline(np.clip(t, part.knots[0], part.knots[-1]))
        case tpp.Periodic():
            return v["mu"] * cycle(v["cycle"], t / part.period)


def cycle(weights, phase):
    """Periodic cubic B-splines, the j-th of M peaking at the phase j / M."""
    M = weights.shape[-1]
    x = abs((phase * M - np.arange(M) + M / 2) % M - M / 2)
    return weights @ (np.maximum(2 - x, 0) ** 3 - 4 * np.maximum(1 - x, 0) ** 3) / 6


def effect(values, sequence):
    x = sequence.covariates
    return 1.0 if x is None else np.exp(values["coef"] @ [x["dose"], x["arm"] == "b"])


def beginning(sequence, roles):
    marks = [*sequence.time_points[:1], *([0.0] if roles.has_origin else []), sequence.T_start]
    return min(t for t in marks if t is not None)


def frail_likelihood(base, excitation, values, sequence, roles, terminating):
    """The evidence of the whole history over that before T_start, integrated over the frailty."""
    begin, shape = beginning(sequence, roles), 1 / values["frailty_variance"]
    prior = stats.gamma(shape, scale=1 / shape)
    early = sequence.T_start is not None and sequence.T_start <= begin
    whole = tpp.MVEventData(
        sequence.time_points,
        sequence.event_types,
        T_obs=sequence.T_obs,
        T_start=sequence.T_start if early else None,
        covariates=sequence.covariates,
    )

    def parts(t):
        past = past_before(t, whole, roles, terminating, base.D)
        excited = past.at_risk * (excitation(values, past, t) if excitation else 0.0)
        return np.array([direct_intensity(base, values, whole, roles, terminating, t), excited])

    def evidence(end):
        events = [parts(t)[:, d] for t, d in scored_events(whole, roles) if t <= end]
        edges = np.unique([begin, *whole.time_points[whole.time_points < end], end])
        areas = [
            sum(
                quad(lambda t, k=k: parts(t)[k].sum(), a, b, epsabs=1e-11)[0]
                for a, b in pairwise(edges)
            )
            for k in range(2 if excitation else 1)
        ]

        def given(z):
            return np.prod([z * b + e for b, e in events]) * np.exp(-z * areas[0])

        return np.log(prior.expect(given, epsabs=0, epsrel=1e-11)) - sum(areas[1:])

    return evidence(sequence.T_obs) - (
        0 if sequence.T_start is None else evidence(sequence.T_start)
    )


RANGES = {
    "shape": (0.85, 1.8),
    "scale": (1.5, 3.0),
    "K": (0.3, 0.8),
    "c": (0.2, 0.6),
    "p": (0.5, 0.8),
    "slope": (-0.5, -0.1),
    "growth": (0.3, 0.8),
    "coef": (-0.3, 0.3),
    "cycle": (0.6, 1.4),
    "levels": (0.3, 0.5),
    "frailty_variance": (0.1, 0.2),
    "beta": (0.5, 4.0),
    "alpha": (0.05, 0.3),
}


def case(name, model, rate, covariates=False, frailty=False, excitation=None, **options):
    """A contract case; `rate(bound model, values, past, t)` leaves covariates and frailty out."""
    bound = {}

    def values(model, rng):
        bound["model"] = model
        sites = model.parameter_sites
        return {k: rng.uniform(*RANGES.get(k, (0.2, 0.6)), x.shape) for k, x in sites.items()}

    def background(values, past, t):
        return rate(bound["model"], values, past, t) * effect(values, past.sequence)

    def decorate(times, rng):
        return {"covariates": {"dose": rng.uniform(0, 2), "arm": "ab"[len(times) == 0]}}

    base = Case(
        name, model, values, background, decorate=decorate if covariates else None, **options
    )
    if not frailty and excitation:
        return replace(base, intensity=lambda *args: background(*args) + excitation(*args))
    if not frailty:
        return base
    return replace(
        base, intensity=None, likelihood=lambda *args: frail_likelihood(base, excitation, *args)
    )
