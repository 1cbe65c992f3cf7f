"""Hazards of the gamma, log-normal and inverse Gaussian laws, stable far into both tails.

Each function takes flat arrays of shapes and of positive times in units of the scale. It returns
the cumulative hazard and the log hazard, their slopes in the shape, and the log hazard's in time.
"""

import math

import numpy as np

from bayestpp.scans.jit import inline, jit

Hazards = tuple[np.ndarray, ...]
_LOG_ROOT_2PI = math.log(2 * math.pi) / 2


def lognormal(sigma: np.ndarray, x: np.ndarray) -> Hazards:
    """The law of exp(`sigma` Z)."""
    from scipy.special import log_ndtr

    z = np.log(x) / sigma
    total = -log_ndtr(-z)
    log_ratio = np.where(z > 0, -np.log(_mills(z)), total - z * z / 2 - _LOG_ROOT_2PI)
    ratio = np.exp(log_ratio)
    bend = (ratio - z) / sigma
    log_hazard = log_ratio - np.log(sigma) - np.log(x)
    return total, log_hazard, -ratio * z / sigma, -bend * z - 1 / sigma, (bend - 1) / x


def inverse_gaussian(shape: np.ndarray, x: np.ndarray) -> Hazards:
    """The law with mean 1 and variance 1 / `shape`."""
    middle, half = np.sqrt(shape) * np.sqrt(x), np.sqrt(shape) / np.sqrt(x)
    a = middle - half
    log_normal, mills_a, mills_b = -a * a / 2 - _LOG_ROOT_2PI, _mills(abs(a)), _mills(middle + half)
    # Past the mean, survival is the normal density times a difference of Mills ratios.
    log_gap = np.log(mills_a - mills_b)
    if (far := x > 1e5).any():  # where the difference is that ratio's slope
        t = middle[far]
        series = np.log1p((15 / t**2 - 3) / t**2) - 2 * np.log(t)
        log_gap[far] = np.log(2 * half[far]) + np.where(t > 100, series, np.log1p(-t * _mills(t)))
    early = -np.log1p(-np.exp(log_normal) * (mills_a + mills_b))
    total = np.where(a < 0, early, -log_normal - log_gap)
    log_ratio = np.where(a < 0, log_normal + early, -log_gap)
    log_hazard = log_ratio + np.log(half) - np.log(x)
    slope = np.exp(log_ratio) * (2 * mills_b - 1 / middle)
    in_time = np.exp(log_hazard) - 1.5 / x - shape * (1 - 1 / (x * x)) / 2
    return total, log_hazard, slope, slope + (1 - a * a) / (2 * shape), in_time


def _mills(z: np.ndarray) -> np.ndarray:
    """The normal law's survival function over its density."""
    from scipy.special import erfcx

    return math.sqrt(math.pi / 2) * erfcx(z / math.sqrt(2))


@inline
def _digamma(a: float) -> float:
    total = 0.0
    while a < 12.0:
        total, a = total - 1 / a, a + 1
    r = 1 / (a * a)
    return total + np.log(a) - 0.5 / a - r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r / 240)))


@inline
def _series(a: float, x: float) -> tuple[float, float]:
    """The lower incomplete gamma function over x^a exp(-x), and its logarithm's slope in a."""
    term = total = harmonic = 1 / a
    slope = term * harmonic
    for n in range(1, 100_000):
        step = 1 / (a + n)
        term, harmonic = term * x * step, harmonic + step
        total, slope = total + term, slope + term * harmonic
        if not term > 1e-16 * total:
            break
    return total, -slope / total


@inline
def _fraction(a: float, x: float) -> tuple[float, float]:
    """The same for the upper function, by Lentz's method on its continued fraction."""
    b = x + 1 - a
    c, c_slope, d = np.inf, 0.0, 1 / b
    d_slope, value, slope = d * d, d, d
    for n in range(1, 100_000):
        top, b, c = n * (a - n), b + 2, 1 / c
        d_next = 1 / (top * d + b)
        d_change = -(n * d + top * d_slope - 1) * d_next
        c_slope, c = (n - top * c_slope * c) * c - 1, b + top * c
        d, d_slope, change = d_next, d_change * d_next, d_change + c_slope / c
        value, slope = value * c * d, slope + change
        if not abs(c * d - 1) + abs(change) > 1e-15:
            break
    return value, slope


@jit
def gamma(shape: np.ndarray, x: np.ndarray) -> Hazards:
    """The law with this shape and a scale of 1."""
    total, log_hazard, total_slope, log_slope, in_time = np.empty((5, len(x)))
    a, log_gamma, digamma = np.nan, 0.0, 0.0
    for n in range(len(x)):
        if shape[n] != a:
            a = shape[n]
            log_gamma, digamma = math.lgamma(a), _digamma(a) if a > 0 else np.nan
        log_x = np.log(x[n])
        front, front_slope = a * log_x - x[n] - log_gamma, log_x - digamma
        if x[n] < a + 2.5:
            value, slope = _series(a, x[n])
            cdf = np.exp(front) * value
            total[n], total_slope[n] = -np.log1p(-cdf), cdf / (1 - cdf) * (front_slope + slope)
            log_hazard[n], log_slope[n] = front - log_x + total[n], front_slope + total_slope[n]
        else:
            value, slope = _fraction(a, x[n])
            log_value = np.log(value)
            total[n], total_slope[n] = -front - log_value, -front_slope - slope
            log_hazard[n], log_slope[n] = -log_x - log_value, -slope
        in_time[n] = (a - 1) / x[n] - 1 + np.exp(log_hazard[n])
    return total, log_hazard, total_slope, log_slope, in_time
