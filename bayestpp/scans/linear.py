"""Fixed sparse matrices applied to draws, and the merging of equal rows that keeps them small."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayestpp.scans.bridge import call


class Sums:
    """y[:, row] is the sum of `weight` * x[:, column] over the entries of that row.

    Entries that are not listed are never touched, so an infinity spoils its own rows only.
    """

    def __init__(
        self, row: np.ndarray, column: np.ndarray, weight: Any, shape: tuple[int, int]
    ) -> None:
        weight = np.broadcast_to(weight, row.shape).astype(np.float64)
        self._only_row = None
        if shape[0] == 1 and (dense := np.bincount(column, weight, shape[1])).all():
            self._only_row = torch.tensor(dense, dtype=torch.float64)
            return
        from scipy.sparse import csr_array

        kept = weight != 0
        matrix = csr_array((weight[kept], (row[kept], column[kept])), shape)
        self._matrices = matrix, matrix.T

    def __call__(self, x: Tensor) -> Tensor:
        """(S, columns) to (S, rows)."""
        if self._only_row is not None:
            return (x * self._only_row).sum(-1, keepdim=True)
        return _Product.apply(x, *self._matrices)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Any, transpose: Any) -> Tensor:
        ctx.matrices = transpose, matrix
        if len(x) == 1:
            return call(lambda a: [(matrix @ a[0])[None]], x)[0]
        return call(lambda a: [np.ascontiguousarray((matrix @ a.T).T)], x)[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return _Product.apply(upstream, *ctx.matrices), None, None


def distinct(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One index for each distinct row of these columns, and which of them each row equals."""
    code, count = np.zeros(len(columns[0]), dtype=np.int64), min(len(columns[0]), 1)
    for column in columns:
        if 0 < count < len(code) and (column != column[0]).any():
            values, rank = np.unique(column, return_inverse=True)
            if count > 1:
                values, rank = np.unique(code * len(values) + rank, return_inverse=True)
            code, count = rank, len(values)
    chosen = np.empty(count, dtype=np.int64)
    chosen[code] = np.arange(len(code))
    return chosen, code
