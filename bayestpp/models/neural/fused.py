"""The compiled recurrences as autograd functions. They serve float32 tensors on a CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bayestpp.scans import recurrent


def applies(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32


class GRU(torch.autograd.Function):
    """From `drive` (T, 3 H, B) and a `state` (H, B) that needs no gradient, to (T, H, B)."""

    @staticmethod
    def forward(ctx: Any, drive: Tensor, matrix: Tensor, bias: Tensor, state: Tensor) -> Tensor:
        states = _opening(state, len(drive))
        kept = recurrent.gru_forward(_array(drive), _array(matrix), _array(bias), states)
        ctx.arrays = _array(matrix), states, kept
        return torch.from_numpy(states[1:])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, pull: Tensor) -> tuple[Tensor | None, ...]:
        return *map(torch.from_numpy, recurrent.gru_backward(_array(pull), *ctx.arrays)), None


class Cells(torch.autograd.Function):
    """From `drive` (T, 7 H, B), `gaps` (T, H, B) and a `state` (4 H, B), to (T, 4 H, B)."""

    @staticmethod
    def forward(ctx: Any, drive: Tensor, matrix: Tensor, gaps: Tensor, state: Tensor) -> Tensor:
        given = _array(matrix), _array(gaps), _opening(state, len(drive))
        ctx.arrays = *given, *recurrent.cells_forward(_array(drive), *given)
        return torch.from_numpy(given[2][1:])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, pull: Tensor) -> tuple[Tensor | None, ...]:
        gradients = recurrent.cells_backward(_array(pull), *ctx.arrays)
        return *map(torch.from_numpy, gradients), None, None


def _array(x: Tensor) -> np.ndarray:
    return x.detach().contiguous().numpy()


def _opening(state: Tensor, steps: int) -> np.ndarray:
    states = np.empty((steps + 1, *state.shape), np.float32)
    states[0] = state.numpy()
    return states
