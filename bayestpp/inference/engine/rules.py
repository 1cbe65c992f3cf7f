"""torch operators written in NumPy, under their ATen names and signatures.

Each of `ARITHMETIC` serves twice: on large arrays it computes, and on `Cells` it writes
instructions. An operator that is missing here, or is called in a way that its rule does not
accept, runs in torch.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from bayestpp.inference.engine.trace import Window

Array = Any
"""A NumPy array, `Cells` or a number."""


def view(base: np.ndarray, window: Window) -> np.ndarray:
    """A strided window on the elements of `base`, taken in C order."""
    shape, strides, offset = window
    base = np.ascontiguousarray(base)
    size = base.itemsize
    return np.ndarray(shape, base.dtype, base, offset * size, [size * s for s in strides])


def write(base: np.ndarray, new: np.ndarray, window: Window) -> np.ndarray:
    """A copy of `base` with `new` in the window."""
    result = np.array(base, order="C")
    view(result, window)[...] = new
    return result


def scatter_add(base: np.ndarray, positions: np.ndarray, added: np.ndarray) -> np.ndarray:
    """`base` plus `added` at flat positions, which may repeat."""
    if np.shape(added) != positions.shape:
        added = np.broadcast_to(added, positions.shape)
    totals = np.bincount(positions.ravel(), np.ravel(added), base.size)
    return base + totals.reshape(base.shape).astype(base.dtype, copy=False)


def _axes(x: Array, dim: int | Sequence[int] | None) -> tuple[int, ...] | None:
    dims = (dim,) if isinstance(dim, int) else tuple(dim or ())
    return dims if dims and x.ndim else None


def _sum(x: Array, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Array:
    axes = _axes(x, dim)
    if axes and isinstance(x, np.ndarray) and x.dtype == float:  # far faster over short axes
        kept = [i for i in range(x.ndim) if i not in axes and i - x.ndim not in axes]
        total = np.einsum(x, range(x.ndim), kept)
        return np.expand_dims(total, axes) if keepdim else total
    return x.sum(axes, keepdims=keepdim)


def _mean(x: Array, dim: Any = None, keepdim: bool = False) -> Array:
    total = _sum(x, dim, keepdim)
    return total * (total.size / x.size)


def _amax(x: Array, dim: Any = None, keepdim: bool = False) -> Array:
    return x.max(_axes(x, dim), keepdims=keepdim)


def _logsumexp(x: Array, dim: Any, keepdim: bool = False) -> Array:
    top = _amax(x, dim, True)
    top = np.where(abs(top) == math.inf, 0.0, top)
    total = np.log(_sum(np.exp(x - top), dim, keepdim))
    return total + top.reshape(total.shape)


def _softmax(x: Array, dim: int, half_to_float: bool) -> Array:
    weights = np.exp(x - _amax(x, dim, True))
    return weights / _sum(weights, dim, True)


def _pow(x: Array, y: Array) -> Array:
    if isinstance(y, int | float) and y in (1, 2):
        return x if y == 1 else x * x
    return np.power(x * 1.0, y)


def _clamp(x: Array, min: Array = None, max: Array = None) -> Array:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


def _logaddexp(x: Array, y: Array) -> Array:
    return np.maximum(x, y) + np.log1p(np.exp(np.where(x == y, 0.0, -abs(x - y))))


def _softplus(x: Array, beta: float = 1, threshold: float = 20) -> Array:
    if beta != 1:
        return _softplus(x * beta, 1, threshold) / beta
    return np.where(x > threshold, x, np.log1p(np.exp(x)))


def _softplus_backward(g: Array, x: Array, beta: float, threshold: float) -> Array:
    x = x if beta == 1 else x * beta
    return np.where(x > threshold, g, g / (1.0 + np.exp(-x)))


def _log_sigmoid(x: Array) -> Array:
    return np.minimum(x, 0.0) - np.log1p(np.exp(-abs(x)))


def _cross_entropy(
    x: Array, y: Array, weight: Array = None, pos_weight: Array = None, reduction: int = 1
) -> Array:
    boost = 1.0 if pos_weight is None else 1.0 + (pos_weight - 1.0) * y
    loss = (1.0 - y) * x - boost * _log_sigmoid(x)
    loss = loss if weight is None else loss * weight
    return loss if reduction == 0 else _mean(loss) if reduction == 1 else _sum(loss)


def _add(x: Array, y: Array, alpha: float = 1) -> Array:
    return x + (y if alpha == 1 else alpha * y)


def _sub(x: Array, y: Array, alpha: float = 1) -> Array:
    return x - (y if alpha == 1 else alpha * y)


def _padded(g: np.ndarray, shape: Sequence[int], dim: int, *index: int) -> np.ndarray:
    """Zeros, with `g` at one index or in one slice of an axis."""
    result, place = np.zeros(shape), slice(*index) if len(index) > 1 else index[0]
    result[(*[slice(None)] * (dim % len(shape)), place)] = g
    return result


def _both(x: Array, y: Array) -> Array:
    return np.where(x, y != 0, False)


def _either(x: Array, y: Array) -> Array:
    return np.where(x, True, y != 0)


ARITHMETIC: dict[str, Callable[..., Array]] = {
    "add": _add,
    "sub": _sub,
    "rsub": lambda x, y, alpha=1: _sub(y, x, alpha),
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "reciprocal": lambda x: 1.0 / x,
    "addcmul": lambda x, a, b, value=1: _add(x, a * b, value),
    "pow": _pow,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1.0 / np.sqrt(x),
    "exp": np.exp,
    "exp2": lambda x: np.exp(x * math.log(2)),
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "log10": lambda x: np.log(x) / math.log(10),
    "logaddexp": _logaddexp,
    "xlogy": lambda x, y: np.where(x == 0, 0.0, x * np.log(y)),
    "sin": np.sin,
    "cos": np.cos,
    "abs": np.absolute,
    "sgn": np.sign,
    "sign": np.sign,
    "floor": np.floor,
    "erf": special.erf,
    "erfc": special.erfc,
    "lgamma": special.gammaln,
    "digamma": special.psi,
    "tanh": np.tanh,
    "tanh_backward": lambda g, y: g * (1.0 - y * y),
    "sigmoid": lambda x: 1.0 / (1.0 + np.exp(-x)),
    "sigmoid_backward": lambda g, y: g * y * (1.0 - y),
    "softplus": _softplus,
    "softplus_backward": _softplus_backward,
    "log_sigmoid_forward": _log_sigmoid,
    "log_sigmoid_backward": lambda g, x, scratch: g / (1.0 + np.exp(x)),
    "binary_cross_entropy_with_logits": _cross_entropy,
    "relu": lambda x: np.maximum(x, 0.0),
    "threshold_backward": lambda g, x, threshold: np.where(x <= threshold, 0.0, g),
    "maximum": np.maximum,
    "minimum": np.minimum,
    "clamp": _clamp,
    "clamp_min": np.maximum,
    "clamp_max": np.minimum,
    "where": np.where,
    "masked_fill": lambda x, mask, value: np.where(mask, value, x),
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "logical_not": lambda x: x == 0,
    "logical_and": _both,
    "logical_or": _either,
    "any": lambda x, dim=None, keepdim=False: _sum(x != 0, dim, keepdim) != 0,
    "all": lambda x, dim=None, keepdim=False: _sum(x == 0, dim, keepdim) == 0,
    "sum": _sum,
    "mean": _mean,
    "amax": _amax,
    "amin": lambda x, dim=None, keepdim=False: -_amax(-x, dim, keepdim),
    "max": lambda x: x.max(),
    "min": lambda x: -(-x).max(),
    "cumsum": lambda x, dim: x.cumsum(dim) if x.ndim else x,
    "cumprod": lambda x, dim: x.cumprod(dim) if x.ndim else x,
    "logsumexp": _logsumexp,
    "_softmax": _softmax,
    "_softmax_backward_data": lambda g, y, dim, dtype: y * (g - _sum(g * y, dim, True)),
    "_log_softmax": lambda x, dim, half_to_float: x - _logsumexp(x, dim, True),
    "_log_softmax_backward_data": lambda g, y, dim, dtype: g - np.exp(y) * _sum(g, dim, True),
    "dot": np.matmul,
    "mv": np.matmul,
    "mm": np.matmul,
    "bmm": np.matmul,
    "addmm": lambda x, a, b: x + a @ b,
    "addmv": lambda x, a, b: x + a @ b,
}

BOOLEAN: dict[str, Callable[..., Array]] = {
    "add": _either,
    "bitwise_or": _either,
    "bitwise_and": _both,
    "bitwise_not": lambda x: x == 0,
    "_is_all_true": ARITHMETIC["all"],
    "_is_any_true": ARITHMETIC["any"],
}
"""Rules that hold, and take precedence, when the result is boolean."""

ON_ARRAYS: dict[str, Callable[..., Array]] = {
    "special_log_ndtr": special.log_ndtr,
    "select_backward": _padded,
    "slice_backward": _padded,
}
"""Rules for arrays alone."""

JOINS: dict[str, Callable[..., np.ndarray]] = {"cat": np.concatenate, "stack": np.stack}

FASTER_IN_TORCH = {"amax", "amin", "logsumexp", "_softmax", "_log_softmax", "cumsum"}
"""On large arrays."""

PRODUCTS = {"dot", "mv", "mm", "bmm", "addmm", "addmv"}
"""Their last two arguments are multiplied, at a cost beyond the size of either."""

WINDOWS: dict[str, Callable[..., np.ndarray]] = {
    "view": view,
    "write": write,
    "permute": np.transpose,
}
"""The tracer's own steps. They move indices of cells as they move numbers."""

MOVES = {
    **dict.fromkeys(["cat", "stack", "flip", "roll", "repeat", "tril", "triu"], (0,)),
    **dict.fromkeys(["index", "index_select", "gather", "take", "diag_embed"], (0,)),
    **dict.fromkeys(["select_backward", "slice_backward", "diagonal_backward"], (0,)),
    **dict.fromkeys(["copy", "fill", "select_scatter", "slice_scatter"], (0, 1)),
    "constant_pad_nd": (0, 2),
    "index_put": (0, 2),
    "_index_put_impl": (0, 2),
}
"""Operators that only rearrange the arguments at these positions, and pad with zeros."""
