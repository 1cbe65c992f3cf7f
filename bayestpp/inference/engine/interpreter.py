"""One compiled loop that runs the small operations of every model.

Numbers live in a flat float64 array of cells, with booleans as 0 and 1. Code is a flat uint32
array of instructions `opcode, out, n, length, operands...`. Each fills the `n` cells from `out`,
in order, and `operands` lists the cells that it reads: n for the first argument, n for the next.
"""

import math
from collections.abc import Callable
from enum import IntEnum, auto
from typing import Any

import numpy as np

from bayestpp.scans.jit import inline, jit


class OffTrace(Exception):
    """At this point the model takes a branch, or makes a shape, that was not recorded."""


class Op(IntEnum):
    """Opcodes. In lower case, those from ADD on are the names of NumPy and SciPy ufuncs."""

    COPY = auto()
    WHERE = auto()
    SUM = auto()  # operands: n counts, then that many cells for each output
    DOT = auto()  # operands: two (n, k) blocks
    GUARD = auto()  # fills nothing; raises unless its two arguments are equal
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    POWER = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    LESS = auto()
    LESS_EQUAL = auto()
    EQUAL = auto()
    NOT_EQUAL = auto()
    NEGATIVE = auto()  # the first with one argument
    EXP = auto()
    LOG = auto()
    LOG1P = auto()
    EXPM1 = auto()
    SQRT = auto()
    TANH = auto()
    ABSOLUTE = auto()
    SIGN = auto()
    FLOOR = auto()
    SIN = auto()
    COS = auto()
    ERF = auto()
    ERFC = auto()
    GAMMALN = auto()
    PSI = auto()


@inline
def _digamma(x: float) -> float:
    """By reflection and recurrence to x >= 12, then the asymptotic series."""
    total = 0.0
    if x <= 0.0:
        total, x = -math.pi / math.tan(math.pi * x), 1.0 - x
    while x < 12.0:
        total -= 1.0 / x
        x += 1.0
    r = 1.0 / (x * x)
    series = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132))))
    return total + math.log(x) - 0.5 / x - series


@inline
def _unary(op: int, x: float) -> float:
    if op == Op.NEGATIVE:
        return -x
    if op == Op.EXP:
        return math.exp(x)
    if op == Op.LOG:
        return math.log(x)
    if op == Op.LOG1P:
        return math.log1p(x)
    if op == Op.EXPM1:
        return math.expm1(x)
    if op == Op.SQRT:
        return math.sqrt(x)
    if op == Op.TANH:
        return math.tanh(x)
    if op == Op.ABSOLUTE:
        return abs(x)
    if op == Op.SIGN:
        return np.sign(x)
    if op == Op.FLOOR:
        return np.floor(x)
    if op == Op.SIN:
        return math.sin(x)
    if op == Op.COS:
        return math.cos(x)
    if op == Op.ERF:
        return math.erf(x)
    if op == Op.ERFC:
        return math.erfc(x)
    if op == Op.GAMMALN:
        return math.lgamma(x)
    return _digamma(x)


@inline
def _binary(op: int, x: float, y: float) -> float:
    if op == Op.SUBTRACT:
        return x - y
    if op == Op.DIVIDE:
        return x / y
    if op == Op.POWER:
        return x**y
    if op == Op.MAXIMUM:
        return np.maximum(x, y)
    if op == Op.MINIMUM:
        return np.minimum(x, y)
    if op == Op.LESS:
        return 1.0 if x < y else 0.0
    if op == Op.LESS_EQUAL:
        return 1.0 if x <= y else 0.0
    if op == Op.EQUAL:
        return 1.0 if x == y else 0.0
    return 1.0 if x != y else 0.0


@jit
def execute(code: np.ndarray, cells: np.ndarray) -> None:
    """Run `code` on `cells`."""
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    at = np.uint64(0)  # unsigned indices spare numba's test for negative ones
    while at < np.uint64(len(code)):
        op, out, n = np.int64(code[at]), np.uint64(code[at + one]), np.uint64(code[at + two])
        a, length = at + four, np.uint64(code[at + three])
        b, at = a + n, a + length
        if op == Op.MULTIPLY:
            for i in range(n):
                cells[out + i] = cells[code[a + i]] * cells[code[b + i]]
        elif op == Op.ADD:
            for i in range(n):
                cells[out + i] = cells[code[a + i]] + cells[code[b + i]]
        elif op >= Op.NEGATIVE:
            for i in range(n):
                cells[out + i] = _unary(op, cells[code[a + i]])
        elif op > Op.ADD:
            for i in range(n):
                cells[out + i] = _binary(op, cells[code[a + i]], cells[code[b + i]])
        elif op == Op.COPY:
            for i in range(n):
                cells[out + i] = cells[code[a + i]]
        elif op == Op.WHERE:
            for i in range(n):
                cells[out + i] = cells[code[b + i] if cells[code[a + i]] else code[b + n + i]]
        elif op == Op.SUM:
            for i in range(n):
                total, end = 0.0, b + np.uint64(code[a + i])
                for j in range(b, end):
                    total += cells[code[j]]
                cells[out + i], b = total, end
        elif op == Op.DOT:
            half = length // two
            k = half // n
            for i in range(n):
                total = 0.0
                for j in range(a + i * k, a + i * k + k):
                    total += cells[code[j]] * cells[code[j + half]]
                cells[out + i] = total
        else:
            for i in range(n):
                if cells[code[a + i]] != cells[code[b + i]]:
                    raise OffTrace


def _brief(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that keeps the GIL: getting it back would cost more than the work."""
    compiled: Any = jit(function)
    compiled.targetoptions["nogil"] = False
    return compiled


@_brief
def execute_briefly(code: np.ndarray, cells: np.ndarray) -> None:
    """`execute` for short code."""
    execute(code, cells)


@_brief
def affine(x: np.ndarray, matrix: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """`x @ matrix + shift` for a small matrix."""
    result = shift.copy()
    for i in range(len(x)):
        for j in range(len(result)):
            result[j] += x[i] * matrix[i, j]
    return result
