"""Recording the tensor operations of a function as a list of steps with no side effects.

Values are followed by their storage. Views and in-place updates, however they were written,
thus come out as two operations: "view" reads a strided window and "write" replaces one.
Whatever does not depend on the inputs is a constant and leaves no step.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from bayestpp.scans import bridge

Window = tuple[tuple[int, ...], tuple[int, ...], int]
"""Shape, strides and offset, counted in elements."""


class Untraceable(Exception):
    """The function does something that a list of steps cannot express."""


@dataclass(eq=False, slots=True)
class Value:
    """A tensor in the trace; `constant` is its content if no input affects it."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    constant: Tensor | None = None


@dataclass(slots=True)
class Step:
    """`outputs = function(*args, **kwargs)`, with a `Value` in place of each tensor.

    A step with no outputs is a guard: Python read its result, which must stay `expected`.
    """

    name: str
    function: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    outputs: Sequence[Value]
    expected: Any = None

    def reads(self) -> Iterator[Value]:
        return leaves([self.args, list(self.kwargs.values())], Value)


@dataclass
class Graph:
    """The steps that lead from `inputs` to `outputs`."""

    inputs: list[Value]
    steps: list[Step]
    outputs: list[Value]

    def only(self, *outputs: int) -> "Graph":
        """Keep the steps that these outputs need, and the guards that come before any of them."""
        results = [self.outputs[i] for i in outputs]
        needed = set(results)
        steps: list[Step] = []
        for step in reversed(self.steps):
            if (steps and not step.outputs) or not needed.isdisjoint(step.outputs):
                steps.append(step)
                needed.update(step.reads())
        return Graph(self.inputs, steps[::-1], results)


def leaves(tree: Any, kind: type) -> Iterator[Any]:
    """The items of one type in nested lists."""
    for item in tree:
        if isinstance(item, kind):
            yield item
        elif isinstance(item, list | tuple):
            yield from leaves(item, kind)


def substitute(tree: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    """Apply `function` to the items of one type in nested lists and dicts."""
    if isinstance(tree, kind):
        return function(tree)
    if isinstance(tree, list | tuple):
        return [substitute(item, kind, function) for item in tree]
    if isinstance(tree, dict):
        return {key: substitute(item, kind, function) for key, item in tree.items()}
    return tree


def trace(function: Callable[..., Sequence[Tensor]], *inputs: Tensor) -> Graph:
    """Run `function` on contiguous tensors with storage of their own, and record it."""
    recorder = _Recorder()
    values = [recorder.define(x) for x in inputs]
    with recorder:
        results = function(*inputs)
    if recorder.obstacle:
        raise Untraceable(recorder.obstacle)
    outputs = [recorder.read(y) for y in results]
    return Graph(values, recorder.steps, outputs)


def _storage(x: Tensor) -> StorageWeakRef:
    return StorageWeakRef(x.untyped_storage())


def _window(x: Tensor) -> Window:
    return tuple(x.shape), x.stride(), int(x.storage_offset())


def _is_all_of(x: Tensor, base: Value) -> bool:
    return x.shape == base.shape and x.is_contiguous() and not x.storage_offset()


@cache
def _describe(operator: Any) -> tuple[str, bool, bool]:
    """An operator's name, whether it reads its arguments' contents, and whether it writes."""
    name = operator._schema.name.removeprefix("aten::")
    is_view = operator.is_view or torch.Tag.inplace_view in operator.tags or name == "_unsafe_view"
    is_factory = name.endswith("_like") or name.startswith("new_")
    return name, not (is_view or is_factory), operator._schema.is_mutable


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.obstacle = ""
        self._contents: dict[StorageWeakRef, Value] = {}
        self._constants: dict[StorageWeakRef, list[Value]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch's compiler, which takes over a second

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name, reads, writes = _describe(func)
        if not reads:
            return func(*args, **kwargs)
        tensors = list(leaves([args, list(kwargs.values())], Tensor))
        if any(x.layout != torch.strided for x in tensors):
            self.obstacle = "it uses sparse tensors"
            return func(*args, **kwargs)
        varies = any(_storage(x) in self._contents for x in tensors)
        if varies and writes and name.endswith("_"):
            return self._update(name[:-1], func, args, kwargs)
        if varies and writes:
            self.obstacle = f"{name} writes to an argument"
        elif writes:
            self._preserve(args[0] if name.endswith("_") else kwargs.get("out"))
        result = func(*args, **kwargs)
        return self._record(name, func, args, kwargs, result) if varies else result

    def read(self, x: Tensor) -> Value:
        """The value that `x` holds now."""
        storage = _storage(x)
        base = self._contents.get(storage)
        if base is None or not x.numel():
            value = Value(tuple(x.shape), x.dtype, x.detach())
            self._constants.setdefault(storage, []).append(value)
            return value
        if _is_all_of(x, base):
            return base
        return self._add("view", [base, _window(x)], x.shape, x.dtype)

    def define(self, x: Tensor) -> Value:
        """A new value for a tensor that fills its storage."""
        value = base = Value(tuple(x.shape), x.dtype)
        if not x.is_contiguous():
            order = sorted(range(x.ndim), key=x.stride, reverse=True)
            base = self._add("permute", [value, order], [x.shape[i] for i in order], x.dtype)
        self._contents[_storage(x)] = base
        return value

    def _add(self, name: str, args: Any, shape: Sequence[int], dtype: torch.dtype) -> Value:
        value = Value(tuple(shape), dtype)
        self.steps.append(Step(name, None, args, {}, [value]))
        return value

    def _record(self, name: str, func: Any, args: Any, kwargs: Any, result: Any) -> Any:
        args, kwargs = substitute([args, kwargs], Tensor, self.read)
        if name == "bayestpp::call":
            name, func, args = "call", bridge.RUNNING[args[0]], args[1]
            result = [y.clone(memory_format=torch.contiguous_format) for y in result]
        step = Step(name, func, args, kwargs, [])
        self.steps.append(step)
        step.outputs = [self.define(y) for y in leaves([result], Tensor)]
        if not step.outputs:
            step.expected = result
        return result

    def _update(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        """Record an in-place operator as its pure twin, then a write."""
        x = args[0]
        value = Value(tuple(x.shape), x.dtype)
        twin = getattr(torch.ops.aten, name, None)
        if twin is None:
            self.obstacle = f"{name}_ writes to an argument"
        read_args, read_kwargs = substitute([args, kwargs], Tensor, self.read)
        self.steps.append(Step(name, twin, read_args, read_kwargs, [value]))
        size = x.untyped_storage().nbytes() // x.element_size()
        if x.numel() < size or not x.is_contiguous():
            base = self.read(x.as_strided([size], [1], 0))
            value = self._add("write", [base, value, _window(x)], [size], x.dtype)
        self._preserve(x)
        self._contents[_storage(x)] = value
        return func(*args, **kwargs)

    def _preserve(self, changing: Any) -> None:
        """Copy the recorded constants whose storage is about to change."""
        for x in leaves([changing], Tensor):
            for value in self._constants.pop(_storage(x), []):
                value.constant = value.constant.clone()  # type: ignore[union-attr]
