"""The one way scans are compiled."""

from collections.abc import Callable
from typing import Any

import numba

# "nnan" and "ninf" stay off: likelihoods of -inf, and NaN from a diverging sampler, must survive.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a serial function that releases the GIL, cached on disk where that is possible.

    numba's cache does not notice an edit to a callee in another file: after such an edit,
    delete the `__pycache__` folder.
    """
    return _compile(function, _OPTIONS)


def reordered(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jit`, with leave to add in any order, so that dot products use vector instructions."""
    return _compile(function, _OPTIONS | {"fastmath": {"contract", "reassoc"}})


def _compile(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no cache directory can be written
        return numba.njit(**options)(function)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a small helper into each scan that calls it."""
    return numba.njit(forceinline=True, **_OPTIONS)(function)
