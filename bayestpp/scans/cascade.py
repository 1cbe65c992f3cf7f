"""The chance of a large earthquake, through cascades of any depth, by an integral equation.

Let R(s) be the chance that a new event, with a time s still to run, is large or has a large
descendant within s. Its aftershocks come as a Poisson process, so

    R(s) = large + sum over small magnitudes m of chance[m] (1 - exp(-gain[m] (g * R)(s))),

where g is the kernel and * is convolution. Events that descend from no new one also come as a
Poisson process, of rate h, so no large event comes within w with chance exp(-(h * R)(w)).

Both g and h are sums of the same exponentials, so one state, each exponential's convolution with
R, serves both. R is taken to be linear between steps, which are even in log(1 + s / c).
"""

from collections.abc import Iterator

import numpy as np

STEP = 0.08


def convolutions(
    waits: np.ndarray,
    rates: np.ndarray,
    kernel: np.ndarray,
    c: float,
    large: np.ndarray,
    chances: np.ndarray,
    gains: np.ndarray,
) -> Iterator[np.ndarray]:
    """At each wait in turn, the convolution of R with 1 and with each exponential, (S, 1 + M).

    Parameters
    ----------
    waits
        Distinct and increasing, (Q,).
    rates, kernel
        g as a sum of exponentials, (M,) and (S, M).
    c
        The shortest time over which g changes.
    large
        The chance that an event is large, (S,).
    chances, gains
        Of each small magnitude, (S, G).
    """
    rates, kernel = np.append(0.0, rates), np.pad(kernel, ((0, 0), (1, 0)))
    regular = c * np.expm1(np.arange(0.0, np.log1p(waits[-1] / c), STEP))
    grid = np.union1d(np.append(regular, 0.0), waits)
    state, chance, slope = np.zeros(kernel.shape), large, 0.0
    for length, wanted in zip(np.diff(grid, prepend=0.0), np.isin(grid, waits), strict=True):
        if length > 0:
            early, late = length * _hat_integrals(rates * length)
            state = state * np.exp(-np.minimum(rates * length, 100.0)) + chance[:, None] * early
            known, own = np.einsum("sm,sm->s", kernel, state), kernel @ late
            guess = np.clip(chance + slope * length, chance, 1.0)
            solved = _solve(guess, known, own, large, chances, gains)
            chance, slope = solved, (solved - chance) / length
            state += chance[:, None] * late
        if wanted:
            yield state


def _hat_integrals(x: np.ndarray) -> np.ndarray:
    """The integrals over u from 0 to 1 of u exp(-x u), and of (1 - u) exp(-x u)."""
    small = x < 1e-3
    safe = np.where(small, 1.0, x)
    whole = np.where(small, 1 - x / 2 + x**2 / 6, -np.expm1(-safe) / safe)
    early = np.where(small, 1 / 2 - x / 3 + x**2 / 8, (whole - np.exp(-safe)) / safe)
    return np.stack([early, whole - early])


def _solve(
    chance: np.ndarray,
    known: np.ndarray,
    own: np.ndarray,
    large: np.ndarray,
    chances: np.ndarray,
    gains: np.ndarray,
) -> np.ndarray:
    """Newton's method for R where g * R is `known + own R`. The right side is concave in R."""
    for _ in range(100):
        hit = -np.expm1(-gains * (known + own * chance)[:, None])
        miss = large + np.einsum("sg,sg->s", chances, hit) - chance
        slack = 1 - own * np.einsum("sg,sg,sg->s", chances, gains, 1 - hit)
        step = np.where(slack > 0, miss / np.where(slack > 0, slack, 1.0), miss != 0)
        chance = np.clip(chance + step, large, 1.0)
        if (abs(step) <= 1e-3 * chance).all():  # the error left is about the step's square
            break
    return chance
