"""Exponentials and sums of logarithms at a fraction of the C library's cost; weighted choice."""

import math

import numpy as np

from bayestpp.scans.jit import inline

_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_LOG2_E = 1 / math.log(2)
_LN2_HIGH, _LN2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10
_TAYLOR = tuple(1 / math.factorial(n) for n in range(13))


@inline
def decay(x: float) -> float:
    """exp(-x) for x >= 0, to about 3e-16 relative, and 0 beyond x = 600.

    Unlike `math.exp` it has no call or branch, so loops over it compile to vector instructions,
    and it yields no subnormal numbers, which are slow to multiply.
    """
    y = -600.0 if x > 600.0 else -x
    shifted = y * _LOG2_E + _ROUNDER
    k = shifted - _ROUNDER
    r = (y - k * _LN2_HIGH) - k * _LN2_LOW
    c, r2 = _TAYLOR, r * r
    r4 = r2 * r2
    low = (c[1] + c[2] * r) + (c[3] + c[4] * r) * r2
    middle = (c[5] + c[6] * r) + (c[7] + c[8] * r) * r2
    high = (c[9] + c[10] * r) + (c[11] + c[12] * r) * r2
    series = 1.0 + r * (low + (middle + high * r4) * r4)
    power = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    return 0.0 if x > 600.0 else series * power


@inline
def rise(x: float) -> float:
    """1 - exp(-x) for x >= 0, to about 1e-14 relative, with no call or branch."""
    c = _TAYLOR
    series = x * (1.0 - x * (c[2] - x * (c[3] - x * (c[4] - x * (c[5] - x * c[6])))))
    return series if x < 0.02 else 1.0 - decay(x)


@inline
def add_log(total: float, product: float, factor: float) -> tuple[float, float]:
    """Add log(factor) to `total + log(product)`, taking a logarithm only when range requires."""
    grown = product * factor
    if 1e-200 < grown < 1e200:
        return total, grown
    return total + np.log(product) + np.log(factor), 1.0
