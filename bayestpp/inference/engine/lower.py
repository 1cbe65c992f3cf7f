"""Turning a graph into a `Program`.

Small operations become instructions for the interpreter, and those that only move data vanish.
Scans and large operations become Python calls, to NumPy where there is a rule and else to torch.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from operator import getitem, setitem
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayestpp.inference.engine import rules
from bayestpp.inference.engine.cells import Cells, Tape
from bayestpp.inference.engine.interpreter import OffTrace, Op, execute, execute_briefly
from bayestpp.inference.engine.program import Block, Call, Program
from bayestpp.inference.engine.trace import Graph, Step, Value, leaves, substitute

SMALL = 1024
"""Elements up to which the interpreter beats a call to NumPy."""

_BRIEF = 10_000  # words of code that run in about ten microseconds
_SCATTERS = {  # each with the look-up that visits the same elements
    "index_add": "index_select",
    "scatter_add": "gather",
    "index_put": "index",
    "_index_put_impl": "index",
}
_LOOKUPS = set(_SCATTERS.values())


def lower(graph: Graph) -> Program:
    """Compile `graph`. Every float in the program is a float64, whatever it was in torch."""
    builder = _Builder()
    inputs = [builder.declare(value) for value in graph.inputs]
    for step in graph.steps:
        builder.add(step)
    for value in graph.outputs:
        builder.gather(value)
    outputs = [builder.slot(value) for value in graph.outputs]
    builder.flush()
    return Program(builder.tape.memory(), builder.slots, builder.calls, inputs, outputs)


def _is_small(value: Value) -> bool:
    return math.prod(value.shape) <= SMALL


def _is_filled_with(x: Any, number: float) -> bool:
    if not isinstance(x, Value):
        return x == number
    return x.constant is not None and bool((x.constant == number).all())


def _array(value: Value) -> np.ndarray:
    x = value.constant
    return (x.double() if x.is_floating_point() else x).numpy(force=True)  # type: ignore[union-attr]


@cache
def _dtype(dtype: torch.dtype) -> np.dtype:
    return np.dtype(float) if dtype.is_floating_point else torch.empty(0, dtype=dtype).numpy().dtype


@cache
def _accepts(rule: Callable[..., Any], count: int, keywords: tuple[str, ...]) -> bool:
    if isinstance(rule, np.ufunc):
        return count == rule.nin and not keywords
    if rule is np.where:
        return count == 3
    try:
        inspect.signature(rule).bind(*range(count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def _rule(step: Step) -> Callable[..., Any] | None:
    if len(step.outputs) != 1:
        return None
    boolean = step.outputs[0].dtype == torch.bool
    rule = (boolean and rules.BOOLEAN.get(step.name)) or rules.ARITHMETIC.get(step.name)
    return rule if rule and _accepts(rule, len(step.args), tuple(step.kwargs)) else None


def _fits_interpreter(step: Step) -> bool:
    if step.name in rules.PRODUCTS:
        a, b = step.args[-2:]
        if math.prod(a.shape) * (b.shape[-1] if len(b.shape) > 1 else 1) > 2 * SMALL:
            return False
    return all(0 < math.prod(x.shape) <= SMALL for x in step.outputs) and all(
        map(_is_small, step.reads())
    )


def _in_torch(step: Step, *arrays: np.ndarray) -> list[np.ndarray]:
    """Run a step's own operator."""
    tensors = (torch.from_numpy(np.asarray(x)) for x in arrays)
    args, kwargs = substitute([step.args, step.kwargs], Value, lambda _: next(tensors))
    result = step.function(*args, **kwargs)
    if not step.outputs and result != step.expected:
        raise OffTrace
    outputs = list(leaves([result], Tensor))
    if any(y.shape != value.shape for y, value in zip(outputs, step.outputs, strict=True)):
        raise OffTrace
    return [(y.double() if y.is_floating_point() else y).numpy() for y in outputs]


class _Builder:
    """Places each value in cells, in a slot of the program, or in both."""

    def __init__(self) -> None:
        self.tape = Tape()
        self.slots: list[Any] = [Block(0, None)]  # slot 0 is all the cells
        self.calls: list[Call] = []
        self._cells: dict[Value, np.ndarray] = {}
        self._slots: dict[Value, int] = {}
        self._same: dict[Value, Value] = {}
        self._flushed = 0

    def declare(self, value: Value) -> int:
        """Make room for an input."""
        self._cells[value] = index = self.tape.reserve(value.shape)
        self._flushed = self.tape.size
        self._slots[value] = self._block(index)
        return self._slots[value]

    def add(self, step: Step) -> None:
        """Compile one step."""
        if step.name == "log_sigmoid_forward":  # its second output is scratch that no rule reads
            self._same[step.outputs[1]] = Value((), torch.float64, torch.zeros(()))
            step = replace(step, outputs=step.outputs[:1])
        if (source := self._copied_from(step)) is not None:
            self._same[step.outputs[0]] = self._same.get(source, source)
        elif step.name == "call":
            for value in step.args:
                self.gather(value)
            self._unpack(step, self._call(step.function, *map(self._c_order, step.args)))
        elif step.name in rules.WINDOWS:
            self._window(step)
        elif step.name == "_local_scalar_dense":
            self.tape.elementwise(Op.GUARD, self._symbol(step.args[0]), step.expected)
        elif not (_fits_interpreter(step) and self._interpret(step)):
            self._defer(step)

    def flush(self) -> None:
        """Have the interpreter run the instructions written so far."""
        if len(code := self.tape.take_code()):
            self._call(execute if len(code) > _BRIEF else execute_briefly, self._new_slot(code), 0)
        self._flushed = self.tape.size

    def slot(self, value: Any) -> int:
        """The slot that holds `value` as an array."""
        if not isinstance(value, Value):
            return self._new_slot(value)
        value = self._same.get(value, value)
        if value.constant is not None:
            return self._new_slot(_array(value))
        if value not in self._slots:
            self.gather(value)
            slot = self._block(self._cells[value])
            if self._cells[value].max(initial=0) >= self._flushed:
                self.flush()
            if not value.dtype.is_floating_point:
                slot = self._cast(slot, value)
            self._slots[value] = slot
        return self._slots[value]

    def gather(self, value: Value) -> None:
        """Bring a value's cells, if it has any, next to each other."""
        value = self._same.get(value, value)
        if (index := self._cells.get(value)) is not None and np.diff(
            index.ravel() - np.arange(index.size)
        ).any():
            self._cells[value] = self.tape.emit(Op.COPY, index.shape, index).index

    def _cast(self, slot: int, value: Value) -> int:
        return self._call(np.asarray, slot, self._new_slot(_dtype(value.dtype)))

    def _c_order(self, value: Value) -> int:
        """A slot that a scan can read."""
        if value.dtype.is_floating_point and value.dtype != torch.float64:
            return self._call(partial(np.asarray, dtype=np.float32, order="C"), self.slot(value))
        slot = self.slot(value)
        if isinstance(held := self.slots[slot], np.ndarray):
            return self._new_slot(np.asarray(held, order="C"))
        if isinstance(held, Block):
            return slot
        return self._call(partial(np.asarray, order="C"), slot)

    def _index(self, value: Value) -> np.ndarray:
        """The cells that hold `value`."""
        value = self._same.get(value, value)
        if value.constant is not None:
            return self.tape.index(_array(value))
        if value not in self._cells:
            self._cells[value] = index = self.tape.reserve(value.shape)
            self._call(setitem, self._block(index), self._new_slot(...), self._slots[value])
        return self._cells[value]

    def _symbol(self, value: Value) -> Cells:
        return Cells(self.tape, self._index(value))

    def _new_slot(self, content: Any = None) -> int:
        self.slots.append(content)
        return len(self.slots) - 1

    def _block(self, index: np.ndarray) -> int:
        return self._new_slot(Block(int(index.flat[0]) if index.size else 0, index.shape))

    def _call(self, function: Callable[..., Any], *arguments: int) -> int:
        self.calls.append(Call(function, arguments, self._new_slot()))
        return self.calls[-1].result

    def _unpack(self, step: Step, results: int) -> None:
        for i, value in enumerate(step.outputs):
            self._slots[value] = self._call(getitem, results, self._new_slot(i))

    def _copied_from(self, step: Step) -> Value | None:
        """The argument that a step returns unchanged, if it does."""
        if step.name in ("clone", "_to_copy"):
            sources = step.args
        elif step.name in ("mul", "add") and len(step.args) == 2 and not step.kwargs:
            pairs = (step.args, step.args[::-1])
            sources = [x for x, y in pairs if _is_filled_with(y, step.name == "mul")]
        else:
            return None
        (value,) = step.outputs
        alike = (x for x in leaves(sources, Value) if x.shape == value.shape)
        return next((x for x in alike if _dtype(x.dtype) == _dtype(value.dtype)), None)

    def _window(self, step: Step) -> None:
        rule, (value,) = rules.WINDOWS[step.name], step.outputs
        sources = [self._same.get(x, x) for x in step.reads()]
        rest = step.args[len(sources) :]
        if _is_small(value) and all(_is_small(x) or x in self._cells for x in sources):
            self._cells[value] = rule(*map(self._index, sources), *rest)
        else:
            self._slots[value] = self._call(rule, *map(self.slot, step.args))

    def _interpret(self, step: Step) -> bool:
        """Write a step as instructions, if there is a way to."""
        if rule := _rule(step):
            index = rule(*substitute(step.args, Value, self._symbol), **step.kwargs).index
        elif step.name == "_to_copy" and step.outputs[0].dtype.is_floating_point:
            index = self._index(step.args[0])
        elif _accumulates(step):
            index = self._scatter_add(step)
        elif step.name in rules.MOVES:
            index = self._move(step)
        else:
            return False
        if index is not None:
            self._cells[step.outputs[0]] = index.reshape(step.outputs[0].shape)
        return index is not None

    def _move(self, step: Step) -> np.ndarray | None:
        """Run the operator on the indices of cells in place of their contents."""
        moved = rules.MOVES[step.name]
        others = [x for i, x in enumerate(step.args) if i not in moved]
        if step.kwargs or any(x.constant is None for x in leaves(others, Value)):
            return None
        args = substitute(step.args, Value, _content)
        for i in (i for i in moved if i < len(args)):
            if isinstance(step.args[i], int | float):
                args[i] = int(self.tape.index(step.args[i]))
            else:
                args[i] = substitute(step.args[i], Value, lambda x: torch.tensor(self._index(x)))
        return step.function(*args).numpy()

    def _scatter_add(self, step: Step) -> np.ndarray | None:
        if (to := _positions(step)) is None:
            return None
        base = self._index(step.args[0])
        added = np.broadcast_to(self._index(_added(step)), to.shape)
        to = np.append(np.arange(base.size), to)
        return self.tape.scatter_add(base.shape, to, np.append(base, added)).index

    def _defer(self, step: Step) -> None:
        """Leave a step to NumPy or torch at run time."""
        if (rule := _rule(step)) and step.name not in rules.FASTER_IN_TORCH:
            function = partial(rule, **step.kwargs) if step.kwargs else rule
            (value,), result = step.outputs, self._call(function, *map(self.slot, step.args))
            if not all(x.dtype.is_floating_point for x in step.reads()):  # NumPy promotes otherwise
                result = self._cast(result, value)
            self._slots[value] = result
        elif step.name in rules.ON_ARRAYS and not step.kwargs:
            rule = rules.ON_ARRAYS[step.name]
            self._slots[step.outputs[0]] = self._call(rule, *map(self.slot, step.args))
        elif step.name in rules.JOINS and not step.kwargs and _are_alike(step):
            join, (parts, dim, *_) = rules.JOINS[step.name], (*step.args, 0)
            self._slots[step.outputs[0]] = self._call(
                lambda *x: join(x, dim), *map(self.slot, parts)
            )
        elif not self._lookup(step):
            self._torch(step)

    def _lookup(self, step: Step) -> bool:
        """Fixed look-ups, such as each event's group, and their gradients, as flat NumPy calls."""
        if step.name in _LOOKUPS and (positions := _positions(step)) is not None:
            result = self._call(np.take, self.slot(step.args[0]), self._new_slot(positions))
        elif _accumulates(step) and (positions := _positions(step)) is not None:
            arguments = step.args[0], positions, _added(step)
            result = self._call(rules.scatter_add, *map(self.slot, arguments))
        else:
            return False
        self._slots[step.outputs[0]] = result
        return True

    def _torch(self, step: Step) -> None:
        arrays = [self.slot(x) for x in step.reads()]
        widen = lambda dtype: torch.float64 if dtype.is_floating_point else dtype  # noqa: E731
        args, kwargs = substitute([step.args, step.kwargs], torch.dtype, widen)
        wide = replace(step, args=args, kwargs=kwargs)
        self._unpack(step, self._call(partial(_in_torch, wide), *arrays))


def _are_alike(step: Step) -> bool:
    """Whether the parts of a join are all floats of one rank, as NumPy needs."""
    parts = step.args[0]
    return all(x.dtype.is_floating_point and len(x.shape) == len(parts[0].shape) for x in parts)


def _accumulates(step: Step) -> bool:
    if "index_put" in step.name:
        return len(step.args) > 3 and step.args[3]
    return step.name in _SCATTERS


def _added(step: Step) -> Value:
    return step.args[2 if "index_put" in step.name else 3]


def _positions(step: Step) -> np.ndarray | None:
    """The flat positions in its first argument that a look-up or a scatter visits, if fixed."""
    reader = _SCATTERS.get(step.name, step.name)
    base, *where = step.args[: 2 if reader == "index" else 3]
    if step.kwargs or any(x.constant is None for x in leaves(where, Value)):
        return None
    flat = torch.arange(math.prod(base.shape)).reshape(base.shape)
    positions = getattr(torch.ops.aten, reader)(flat, *substitute(where, Value, _content)).numpy()
    if step.name == "scatter_add" and positions.shape != _added(step).shape:
        return None
    return np.asarray(positions, order="C")


def _content(value: Value) -> Tensor | None:
    return value.constant
