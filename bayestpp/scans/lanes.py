"""Fixed-width vectors for scans, which live in the processor's vector registers.

A recursion over events updates a short state at every step. Held in an array, that state goes
through memory each time, and numba does not vectorise such short loops. `Lanes` values support
`+`, `-` and `*`, with each other and with floats, inside compiled functions.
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


def width_for(size: int) -> tuple[int, ...]:
    """A token for 2 ** (length - 1) lanes, at least `size`. The compiler knows its length."""
    return (0,) * (1 if size == 1 else max(3, 1 + (size - 1).bit_length()))


@inline
def count(width: Any) -> int:
    """How many lanes the token stands for."""
    return 1 << (len(width) - 1)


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
    kind = Lanes(1 << (len(width) - 1))
    return kind(width), lambda *_: kind.vector(None)


def _row(context: Any, builder: Any, array: Any, value: Any, row: Any, kind: Lanes) -> Any:
    data = context.make_array(array)(context, builder, value).data
    start = builder.gep(data, [builder.mul(row, row.type(kind.count))])
    return builder.bitcast(start, kind.vector.as_pointer())


@intrinsic
def load(typer: Any, width: Any, matrix: Any, row: Any) -> Any:
    """`load(width, matrix, row)`, for a C-contiguous matrix of exactly that width. Unchecked."""
    kind = Lanes(1 << (len(width) - 1))

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_row(context, builder, matrix, values[1], values[2], kind), align=8)

    return kind(width, matrix, types.intp), emit


@intrinsic
def accumulate(typer: Any, matrix: Any, row: Any, lanes: Lanes) -> Any:
    """`accumulate(matrix, row, lanes)` adds to a row of such a matrix. Unchecked."""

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


def _arithmetic(instruction: str) -> Callable[..., Any]:
    @intrinsic
    def apply(typer: Any, left: Any, right: Any) -> Any:
        kind = left if isinstance(left, Lanes) else right

        def spread(builder: Any, value: Any) -> Any:
            if value.type == kind.vector:
                return value
            first = builder.insert_element(kind.vector(None), value, _INDEX(0))
            return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, kind.count)(None))

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            operands = (spread(builder, value) for value in values)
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
