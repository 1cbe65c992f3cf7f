"""Functions of NumPy arrays as differentiable torch operations.

Every call goes through one torch operator, `bayestpp::call`. Autograd and Pyro see an ordinary
function, and a tracer sees the operator and can call the NumPy function itself later. A bare
NumPy call inside a model would instead be frozen at the point where it was traced.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

ArrayFunction = Callable[..., Sequence[Any]]
"""Takes C-contiguous arrays, leaves them as they are, and returns new arrays or floats."""

RUNNING: dict[int, ArrayFunction] = {}
"""The function behind each `handle`, for as long as its call lasts."""


def _run(handle: int, inputs: list[Tensor]) -> list[Tensor]:
    arrays = (np.asarray(x.numpy(force=True), order="C") for x in inputs)
    return [torch.from_numpy(np.asarray(y)) for y in RUNNING[handle](*arrays)]


_LIBRARY = torch.library.Library("bayestpp", "DEF")
_LIBRARY.define("call(int handle, Tensor[] inputs) -> Tensor[]")
_LIBRARY.impl("call", _run, "CompositeExplicitAutograd")


def call(function: ArrayFunction, *inputs: Tensor) -> list[Tensor]:
    """Apply `function` to tensors, with no gradient."""
    token = object()
    RUNNING[id(token)] = function
    try:
        with torch.no_grad():
            return torch.ops.bayestpp.call(id(token), list(inputs))
    finally:
        del RUNNING[id(token)]


class _FirstOrder(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: ArrayFunction, pullback: Any, *inputs: Tensor) -> Tensor:
        value, *kept = call(function, *inputs)
        ctx.pullback = pullback
        ctx.save_for_backward(*inputs, *kept)
        return value

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "This compiled scan has first derivatives only. Use a method that needs no "
                "Hessian, such as AutoMultivariateNormal in place of AutoLaplaceApproximation."
            )
        return None, None, *ctx.pullback(upstream, *ctx.saved_tensors)


def differentiable(forward: ArrayFunction, backward: ArrayFunction, *inputs: Tensor) -> Tensor:
    """Apply an array function whose gradient is written by hand.

    Parameters
    ----------
    forward
        `forward(*inputs)` returns the value, then any arrays to keep for `backward`.
    backward
        `backward(upstream, *inputs, *kept)` returns one gradient per input.
    """
    return _FirstOrder.apply(forward, partial(call, backward), *inputs)


def fused(scan: ArrayFunction, groups: int, *parameters: Tensor) -> Tensor:
    """Apply a scan that finds its values and their gradient in one pass.

    Parameters
    ----------
    scan
        `scan(weights, *parameters)` handles one draw. It returns the log-likelihood of each
        group, (groups,), then the gradient of `weights @ values` for each parameter.
    groups
        How many values the scan returns.
    parameters
        Each with the same number S of draws first.

    Returns
    -------
    Tensor
        (S, groups).
    """
    count, ones = len(parameters), np.ones(groups)

    def each_draw(weights: Any, *arrays: np.ndarray) -> list[np.ndarray]:
        draws = [scan(w, *(x[s, ...] for x in arrays)) for s, w in enumerate(weights)]
        return [np.stack(outputs) for outputs in zip(*draws, strict=True)]

    def backward(upstream: np.ndarray, *saved: np.ndarray) -> list[np.ndarray]:
        if (upstream != upstream[:, :1]).any():
            return each_draw(upstream, *saved[:count])[1:]
        return [(gradient.T * upstream[:, 0]).T.copy() for gradient in saved[count:]]

    def rescale(upstream: Tensor, *saved: Tensor) -> list[Tensor]:
        return [upstream[0] * gradient for gradient in saved[count:]]

    draws = len(parameters[0])
    if draws == 1 and groups == 1:  # a sampler's inner loop: nothing but the scan runs in Python
        return _FirstOrder.apply(partial(scan, ones), rescale, *(x[0] for x in parameters))[None]
    return differentiable(partial(each_draw, [ones] * draws), backward, *parameters)
