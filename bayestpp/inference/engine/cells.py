"""Symbolic arrays: NumPy code run on them writes instructions for the interpreter."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from bayestpp.inference.engine.interpreter import Op

_ZERO, _ONE = 0, 1
"""The cells that hold these numbers. Padding an array of indices with 0 thus pads with zeros."""

_UFUNCS = {op.name.lower(): op for op in Op if op >= Op.ADD}
_MIRRORED = {"greater": Op.LESS, "greater_equal": Op.LESS_EQUAL}


class Tape:
    """The cells handed out so far, and the instructions not yet taken."""

    def __init__(self) -> None:
        self.size = 2
        self._constants: list[tuple[int, np.ndarray]] = [(_ZERO, np.array([0.0, 1.0]))]
        self._scalars = {0.0: np.array(_ZERO), 1.0: np.array(_ONE)}
        self._code: list[Any] = []
        self._emitted: dict[tuple[Any, ...], np.ndarray] = {}

    def reserve(self, shape: Sequence[int]) -> np.ndarray:
        """The indices of new, consecutive cells."""
        start = self.size
        self.size += math.prod(shape)
        return np.arange(start, self.size).reshape(shape)

    def index(self, x: Any) -> np.ndarray:
        """The cells of a symbolic array, or cells that will hold a constant."""
        if isinstance(x, Cells):
            return x.index
        x = np.asarray(x, dtype=float)
        if x.size != 1:
            return self._constant(x)
        if (number := x.item()) not in self._scalars:
            self._scalars[number] = self._constant(x.reshape(()))
        return self._scalars[number].reshape(x.shape)

    def _constant(self, x: np.ndarray) -> np.ndarray:
        self._constants.append((self.size, x.ravel()))
        return self.reserve(x.shape)

    def emit(self, op: Op, shape: Sequence[int], *operands: np.ndarray) -> "Cells":
        """Append an instruction, unless the same one was written before."""
        flat = np.concatenate(operands, axis=None)
        key = op, math.prod(shape), flat.tobytes()
        if key not in self._emitted:
            self._code += [(op, self.size, key[1], flat.size), flat] if key[1] else []
            self._emitted[key] = self.reserve(shape)
        return Cells(self, self._emitted[key].reshape(shape))

    def elementwise(self, op: Op, *arguments: Any) -> "Cells":
        """Apply `op` to broadcast arguments."""
        operands = [self.index(x) for x in arguments]
        if any(x.shape != operands[0].shape for x in operands):
            blank = np.zeros(np.broadcast(*operands).shape, dtype=int)
            operands = [x + blank for x in operands]
        return self.emit(op, operands[0].shape, *operands)

    def scatter_add(self, shape: Sequence[int], to: np.ndarray, source: np.ndarray) -> "Cells":
        """Add the cells `source` into an array of zeros, at the flat positions `to`."""
        counts = np.bincount(to, minlength=math.prod(shape))
        return self.emit(Op.SUM, shape, counts, source[np.argsort(to, kind="stable")])

    def take_code(self) -> np.ndarray:
        """The instructions written since the last call."""
        code, self._code = self._code, []
        return np.concatenate([np.empty(0, dtype=int), *code]).astype(np.uint32)

    def memory(self) -> np.ndarray:
        """All cells, with the constants in place."""
        cells = np.zeros(self.size)
        for start, values in self._constants:
            cells[start : start + values.size] = values
        return cells


class Cells(NDArrayOperatorsMixin):
    """An array whose elements will be in the cells `index`. It has the methods that rules use."""

    def __init__(self, tape: Tape, index: np.ndarray) -> None:
        self.tape, self.index = tape, np.asarray(index)
        self.shape, self.ndim, self.size = self.index.shape, self.index.ndim, self.index.size

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any) -> "Cells":
        name = ufunc.__name__
        if name == "matmul":
            return self._matmul(*map(self.tape.index, inputs))
        if name in _MIRRORED:
            return self.tape.elementwise(_MIRRORED[name], *inputs[::-1])
        return self.tape.elementwise(_UFUNCS[name], *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self.tape.elementwise(Op.WHERE, *args) if function is np.where else NotImplemented

    def __getitem__(self, key: Any) -> "Cells":
        return Cells(self.tape, self.index[key])

    def reshape(self, shape: Sequence[int]) -> "Cells":
        return Cells(self.tape, self.index.reshape(shape))

    def sum(self, axis: tuple[int, ...] | None = None, keepdims: bool = False) -> "Cells":
        rows, shape = self._rows(axis, keepdims)
        if rows.shape[1] == 1:
            return Cells(self.tape, rows.reshape(shape))
        return self.tape.emit(Op.SUM, shape, np.full(len(rows), rows.shape[1]), rows)

    def max(self, axis: tuple[int, ...] | None = None, keepdims: bool = False) -> "Cells":
        rows, shape = self._rows(axis, keepdims)
        return self._running(Op.MAXIMUM, rows)[:, -1].reshape(shape)

    def cumsum(self, axis: int) -> "Cells":
        return self._along(Op.ADD, axis)

    def cumprod(self, axis: int) -> "Cells":
        return self._along(Op.MULTIPLY, axis)

    def _rows(self, axis: Any, keepdims: bool) -> tuple[np.ndarray, list[int]]:
        """One row of cells for each result of a reduction, and the shape of those results."""
        axes = range(self.ndim) if axis is None else [i % self.ndim for i in axis]
        kept = [i for i in range(self.ndim) if i not in axes]
        shape = [n if i in kept else 1 for i, n in enumerate(self.shape) if keepdims or i in kept]
        return self.index.transpose([*kept, *axes]).reshape(math.prod(shape), -1), shape

    def _along(self, op: Op, axis: int) -> "Cells":
        moved = self.index.swapaxes(axis, -1)
        running = self._running(op, moved.reshape(-1, moved.shape[-1]))
        return Cells(self.tape, running.index.reshape(moved.shape).swapaxes(axis, -1))

    def _running(self, op: Op, rows: np.ndarray) -> "Cells":
        """Accumulate along rows, in one instruction whose elements read the one before."""
        rest = rows[:, 1:]
        previous = self.tape.size - 1 + np.arange(rest.size).reshape(rest.shape)
        previous[:, :1] = rows[:, :1]
        later = self.tape.emit(op, rest.shape, previous, rest)
        return Cells(self.tape, np.hstack([rows[:, :1], later.index]))

    def _matmul(self, a: np.ndarray, b: np.ndarray) -> "Cells":
        if b.ndim > 1:
            a, b = a[..., None, :], b.swapaxes(-1, -2)[..., None, :, :]
        a, b = np.broadcast_arrays(a, b)
        return self.tape.emit(Op.DOT, a.shape[:-1], a, b)
