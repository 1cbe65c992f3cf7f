"""What a model gives to join the contract, and the brute-force answers it is held to."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.integrate import quad

import bayestpp as tpp


@dataclass(frozen=True)
class Case:
    """One model under test.

    `model(D, **keywords)` builds it, and `values(model, rng)` picks parameters for the bound
    model, for gaps of about 1. `intensity(values, past, t)` is its intensity, (D,), written
    directly from the definition, before any type is taken out of risk; `past` is a `Past`. A
    model with no such formula gives `likelihood(values, sequence, roles, terminating)` instead.
    """

    name: str
    model: Callable
    values: Callable
    intensity: Callable | None = None
    likelihood: Callable | None = None
    D: int = 3
    tolerance: float = 1e-8
    """Of the likelihood, for models with a quadrature or float32 inside."""
    reads_clock: bool = False
    decorate: Callable | None = None
    """`decorate(times, rng)` gives a sequence's other keywords, such as magnitudes."""
    rescale: Callable | None = None
    """`rescale(values, k)`, where the sites' units do not say how values follow the time unit."""


@dataclass(frozen=True)
class Past:
    """The events of `sequence` strictly before some time."""

    times: np.ndarray
    types: np.ndarray
    sequence: tpp.MVEventData
    roles: tpp.TokenRoles
    at_risk: np.ndarray


def window_start(sequence, roles):
    if sequence.T_start is not None:
        return sequence.T_start
    return 0.0 if roles.has_origin else sequence.time_points[0]


def scored_events(sequence, roles):
    from_origin = roles.has_origin and sequence.T_start is None
    return [
        (t, d)
        for t, d in zip(sequence.time_points, sequence.event_types, strict=True)
        if (from_origin or t > window_start(sequence, roles)) and d not in roles.context_types
    ]


def past_before(t, sequence, roles, terminating, D):
    earlier = sequence.time_points < t
    types = sequence.event_types[earlier]
    at_risk = np.array(
        [
            d not in roles.context_types
            and not (terminating and d in types)
            and not any(k in types for k in roles.absorbing_types)
            for d in range(D)
        ]
    )
    return Past(sequence.time_points[earlier], types, sequence, roles, at_risk)


def direct_intensity(case, values, sequence, roles, terminating, t):
    past = past_before(t, sequence, roles, terminating, case.D)
    return np.where(past.at_risk, case.intensity(values, past, t), 0.0)


def direct_likelihood(case, values, sequence, roles, terminating):
    if case.likelihood is not None:
        return case.likelihood(values, sequence, roles, terminating)

    def rate(t):
        return direct_intensity(case, values, sequence, roles, terminating, t)

    start = window_start(sequence, roles)
    edges = np.unique([start, *sequence.time_points[sequence.time_points > start], sequence.T_obs])
    accuracy = {"epsabs": case.tolerance / 100, "epsrel": 0, "limit": 200}
    silence = sum(quad(lambda t: rate(t).sum(), a, b, **accuracy)[0] for a, b in pairwise(edges))
    return sum(np.log(rate(t)[d]) for t, d in scored_events(sequence, roles)) - silence
