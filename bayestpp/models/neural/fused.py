"""Autograd functions: the compiled recurrences, and work that a gradient repeats."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bayestpp.scans import recurrent

_MOST_KEPT = 3e7  # numbers that a gradient may hold on to


def applies(x: Tensor) -> bool:
    return x.is_cpu


class GRU(torch.autograd.Function):
    """From `drive` (T, B, 3, H), `matrix` (3 H, H), `bias` (H,) and `state` (B, H) to (T, B, H)."""

    @staticmethod
    def forward(ctx: Any, drive: Tensor, matrix: Tensor, bias: Tensor, state: Tensor) -> Tensor:
        T, B, _, H = drive.shape
        states, kept = _opening(state, T), drive.new_empty(T, B, 4, H)
        _call(recurrent.gru_forward, drive, matrix.T, bias, states, kept)
        ctx.save_for_backward(matrix, states, kept)
        return states[1:]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, pull: Tensor) -> tuple[Tensor, ...]:
        (T, B, H), (matrix, states, kept) = pull.shape, ctx.saved_tensors
        by_drive, by_echo = pull.new_empty(T, B, 3, H), pull.new_empty(T, B, 3, H)
        by_state = _call(recurrent.gru_backward, pull, matrix, states, kept, by_drive, by_echo)
        by_matrix = by_echo.view(T * B, -1).T @ states[:-1].view(-1, H)
        return by_drive, by_matrix, by_echo[:, :, 2].sum((0, 1)), torch.from_numpy(by_state)


class Cells(torch.autograd.Function):
    """From `drive` (T, B, 7, H), `matrix`, `gaps` (T, B, H) and `state` to (T, B, 4, H)."""

    @staticmethod
    def forward(ctx: Any, drive: Tensor, matrix: Tensor, gaps: Tensor, state: Tensor) -> Tensor:
        T, B, _, H = drive.shape
        filled = _opening(state, T), drive.new_empty(T, B, 10, H), drive.new_empty(T, B, H)
        _call(recurrent.cells_forward, drive, matrix.T, gaps, *filled)
        ctx.save_for_backward(matrix, gaps, *filled)
        return filled[0][1:]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, pull: Tensor) -> tuple[Tensor | None, ...]:
        (T, B, _, H), (*saved, hidden) = pull.shape, ctx.saved_tensors
        by_drive = pull.new_empty(T, B, 7, H)
        by_state = _call(recurrent.cells_backward, pull, *saved, by_drive)
        by_matrix = by_drive.view(T * B, -1).T @ hidden.view(-1, H)
        return by_drive, by_matrix, None, torch.from_numpy(by_state)


class _Repeated(torch.autograd.Function):
    """torch's own `checkpoint` keeps its graph, which fragments the heap and so saves little."""

    @staticmethod
    def forward(ctx: Any, function: Callable[..., Any], *inputs: Tensor) -> Any:
        ctx.function = function
        ctx.save_for_backward(*inputs)
        return function(*inputs)

    @staticmethod
    def backward(ctx: Any, *pulls: Tensor) -> tuple[Tensor | None, ...]:
        again = torch.is_grad_enabled()
        with torch.enable_grad():
            inputs = [x.view_as(x) for x in ctx.saved_tensors]
            outputs, wanted = ctx.function(*inputs), [x for x in inputs if x.requires_grad]
        found = iter(torch.autograd.grad(outputs, wanted, pulls, again, again, allow_unused=True))
        return None, *(next(found) if x.requires_grad else None for x in inputs)


def sparing(
    numbers: int, function: Callable[..., Any], weights: Mapping[str, Tensor], **named: Tensor
) -> Any:
    """`function(weights, **named)`. In a job of very many `numbers`, its gradient repeats it."""
    if numbers <= _MOST_KEPT:
        return function(weights, **named)

    def flat(*inputs: Tensor) -> Any:
        others = dict(zip(named, inputs[len(weights) :], strict=True))
        return function(dict(zip(weights, inputs, strict=False)), **others)

    return _Repeated.apply(flat, *weights.values(), *named.values())


def _call(scan: Callable[..., Any], *tensors: Tensor) -> Any:
    return scan(*(x.detach().contiguous().numpy() for x in tensors))


def _opening(state: Tensor, steps: int) -> Tensor:
    states = state.new_empty(steps + 1, *state.shape)
    states[0] = state
    return states
