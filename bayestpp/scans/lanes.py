"""Fixed-width vectors for scans, which live in the processor's vector registers.

A recursion over events updates a short state at every step. Held in an array, that state goes
through memory each time, and numba does not vectorise such short loops. `Lanes` values support
`+`, `-` and `*`, with each other and with floats, inside compiled functions.

Arrays are taken as rows of exactly the vectors' width, whatever their shape, and must be
C-contiguous. Square matrix m of a stack is the rows from m x width on. No index is checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from bayestpp.scans.jit import inline

intrinsic: Any = extending.intrinsic  # its annotations do not describe calls from compiled code
_INDEX = ir.IntType(32)


def exactly(size: int) -> tuple[int, ...]:
    """A token for `size` lanes. Its length is part of its type, so the compiler knows it."""
    return (False,) * size


def width_for(size: int) -> tuple[int, ...]:
    """A token for at least `size` lanes: a power of two, so that few widths are ever compiled."""
    return exactly(1 if size == 1 else max(4, 1 << (size - 1).bit_length()))


@inline
def count(width: Any) -> int:
    """How many lanes the token stands for."""
    return len(width)


class Lanes(types.Type):
    """The numba type of `count` float64 values."""

    def __init__(self, count: int) -> None:
        self.count, self.vector = count, ir.VectorType(ir.DoubleType(), count)
        super().__init__(f"Lanes({count})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, kind.vector)


@intrinsic
def zeros(typer: Any, width: Any) -> Any:
    """`zeros(width)`: a vector of zeros."""
    kind = Lanes(len(width))
    return kind(width), lambda *_: kind.vector(None)


def _spread(builder: Any, kind: Lanes, value: Any) -> Any:
    if value.type == kind.vector:
        return value
    first = builder.insert_element(kind.vector(None), value, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, kind.count)(None))


def _row(context: Any, builder: Any, array: Any, value: Any, row: Any, kind: Lanes) -> Any:
    data = context.make_array(array)(context, builder, value).data
    start = builder.gep(data, [builder.mul(row, row.type(kind.count))])
    return builder.bitcast(start, kind.vector.as_pointer())


@intrinsic
def load(typer: Any, width: Any, matrix: Any, row: Any) -> Any:
    """`load(width, matrix, row)`: one row."""
    kind = Lanes(len(width))

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_row(context, builder, matrix, values[1], values[2], kind), align=8)

    return kind(width, matrix, types.intp), emit


@intrinsic
def store(typer: Any, matrix: Any, row: Any, lanes: Lanes) -> Any:
    """`store(matrix, row, lanes)` sets a row."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        place = _row(context, builder, matrix, values[0], values[1], lanes)
        builder.store(values[2], place, align=8)

    return types.void(matrix, types.intp, lanes), emit


@intrinsic
def accumulate(typer: Any, matrix: Any, row: Any, lanes: Lanes) -> Any:
    """`accumulate(matrix, row, lanes)` adds to a row."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        place = _row(context, builder, matrix, values[0], values[1], lanes)
        added = builder.fadd(builder.load(place, align=8), values[2], flags=("contract",))
        builder.store(added, place, align=8)

    return types.void(matrix, types.intp, lanes), emit


@intrinsic
def total(typer: Any, lanes: Lanes) -> Any:
    """The sum of the values."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        shape = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), lanes.vector])
        name = f"llvm.vector.reduce.fadd.v{lanes.count}f64"
        function = cgutils.get_or_insert_function(builder.module, shape, name)
        return builder.call(function, [ir.DoubleType()(-0.0), values[0]], fastmath=("reassoc",))

    return types.float64(lanes), emit


@intrinsic
def any_between(typer: Any, lanes: Lanes, low: Any, high: Any) -> Any:
    """`any_between(lanes, low, high)`: whether a value lies strictly between the two."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        x, low, high = (_spread(builder, lanes, value) for value in values)
        inside = builder.and_(builder.fcmp_ordered(">", x, low), builder.fcmp_ordered("<", x, high))
        bits = ir.IntType(lanes.count)
        return builder.icmp_unsigned("!=", builder.bitcast(inside, bits), bits(0))

    return types.boolean(lanes, types.float64, types.float64), emit


@intrinsic
def clip(typer: Any, lanes: Lanes, low: Any, high: Any) -> Any:
    """`clip(lanes, low, high)`, which leaves NaN as it is."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        x, low, high = (_spread(builder, lanes, value) for value in values)
        x = builder.select(builder.fcmp_ordered("<", x, low), low, x)
        return builder.select(builder.fcmp_ordered(">", x, high), high, x)

    return lanes(lanes, types.float64, types.float64), emit


@intrinsic
def _item(typer: Any, lanes: Lanes, index: Any) -> Any:
    return types.float64(lanes, types.intp), lambda _, builder, __, x: builder.extract_element(*x)


@intrinsic
def _with_item(typer: Any, lanes: Lanes, value: Any, index: Any) -> Any:
    signature = lanes(lanes, types.float64, types.intp)
    return signature, lambda _, builder, __, x: builder.insert_element(*x)


@inline
def left_product(width: Any, vector: Any, matrices: Any, m: int) -> Any:
    """`vector @ matrices[m]`."""
    n = len(width)
    result = _item(vector, 0) * load(width, matrices, m * n)
    for i in range(1, n):
        result += _item(vector, i) * load(width, matrices, m * n + i)
    return result


@inline
def right_product(width: Any, matrices: Any, m: int, vector: Any) -> Any:
    """`matrices[m] @ vector`."""
    n, result = len(width), zeros(width)
    for i in range(n):
        result = _with_item(result, total(load(width, matrices, m * n + i) * vector), i)
    return result


@inline
def add_outer(width: Any, matrices: Any, m: int, column: Any, row: Any) -> None:
    """`matrices[m] += outer(column, row)`."""
    for i in range(len(width)):
        accumulate(matrices, m * len(width) + i, _item(column, i) * row)


@inline
def multiply(width: Any, matrices: Any, m: int, a: int, b: int) -> float:
    """`matrices[m] = matrices[a] @ matrices[b]`. Returns the sum of its entries."""
    n, sums = len(width), zeros(width)
    for i in range(n):
        row = left_product(width, load(width, matrices, a * n + i), matrices, b)
        store(matrices, m * n + i, row)
        sums += row
    return total(sums)


@inline
def multiply_back(width: Any, matrices: Any, slopes: Any, m: int, a: int, b: int) -> None:
    """Pass the gradient `slopes[m]` of that product on to `slopes[a]` and `slopes[b]`."""
    n = len(width)
    for i in range(n):
        row = load(width, slopes, m * n + i)
        accumulate(slopes, a * n + i, right_product(width, matrices, b, row))
        add_outer(width, slopes, b, load(width, matrices, a * n + i), row)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    @intrinsic
    def apply(typer: Any, left: Any, right: Any) -> Any:
        kind = left if isinstance(left, Lanes) else right

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            operands = (_spread(builder, kind, value) for value in values)
            return getattr(builder, instruction)(*operands, flags=("contract",))

        return kind(*(x if isinstance(x, Lanes) else types.float64 for x in (left, right))), emit

    def choose(left, right):  # type: ignore[no-untyped-def]  # numba compares the signatures
        if isinstance(left, Lanes) or isinstance(right, Lanes):
            return lambda left, right: apply(left, right)

    return choose


for _name in ("add", "sub", "mul"):
    for _operator in (_name, f"i{_name}"):
        overload(getattr(operator, _operator), jit_options={"forceinline": True})(
            _arithmetic(f"f{_name}")
        )
