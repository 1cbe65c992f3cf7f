"""The recurrences of two networks and their gradients, in either precision.

Arrays are (steps, sequences, gates, units). Training's float32 gets cheaper functions, good to
1e-5; in float64 they are exact to rounding.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from bayestpp.scans.arithmetic import decay
from bayestpp.scans.jit import inline, jit, reordered

_F = np.float32
_ONE, _HALF = _F(1.0), _F(0.5)


def _by_precision(single: Callable[[Any], Any], double: Callable[[Any], Any]) -> Any:
    """One function for compiled code, which is `single` on float32 and else `double`."""

    def either(x: Any) -> Any:
        return double(x)

    chosen = overload(either, jit_options={"forceinline": True, "error_model": "numpy"})
    chosen(lambda x: (lambda x: single(x)) if x == types.float32 else (lambda x: double(x)))
    return either


@inline
def _tanh_single(x: np.float32) -> np.float32:
    """Lambert's continued fraction. Unlike `np.tanh`, it uses vector instructions."""
    x = min(max(x, _F(-6.29)), _F(6.29))
    s = x * x
    above = (((s + _F(990)) * s + _F(135135)) * s + _F(4729725)) * s + _F(34459425)
    below = (((_F(45) * s + _F(13860)) * s + _F(945945)) * s + _F(16216200)) * s + _F(34459425)
    return x * above / below


@inline
def _tanh_double(x: float) -> float:
    small = decay(2 * abs(x))
    return np.copysign((1 - small) / (1 + small), x)


@inline
def _decay_single(x: np.float32) -> np.float32:
    """A Taylor series of exp(-x / 32), squared five times."""
    x = min(x, _F(30)) * _F(-1 / 32)
    y = _ONE + x * (_ONE + x * (_HALF + x * (_F(1 / 6) + x * (_F(1 / 24) + x * _F(1 / 120)))))
    for _ in range(5):
        y *= y
    return y


tanh, _decay = _by_precision(_tanh_single, _tanh_double), _by_precision(_decay_single, decay)


@inline
def _sigmoid(x: float) -> float:
    return _HALF + _HALF * tanh(_HALF * x)


@reordered
def product(x: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with `x @ matrix`, flat. BLAS is slow on a single row."""
    (inputs, outputs), flat = matrix.shape, out.reshape(out.size)
    if x.size > inputs:
        np.dot(x.reshape(-1, inputs), matrix, flat.reshape(-1, outputs))
        return
    x, whole = x.reshape(inputs), inputs - inputs % 4
    flat[:] = 0
    for k in range(0, whole, 4):
        a, b, c, d = x[k], x[k + 1], x[k + 2], x[k + 3]
        p, q, r, s = matrix[k], matrix[k + 1], matrix[k + 2], matrix[k + 3]
        for i in range(outputs):
            flat[i] += a * p[i] + b * q[i] + c * r[i] + d * s[i]
    for k in range(whole, inputs):
        for i in range(outputs):
            flat[i] += x[k] * matrix[k, i]


@jit
def gru_forward(
    drive: np.ndarray, matrix: np.ndarray, bias: np.ndarray, states: np.ndarray, kept: np.ndarray
) -> None:
    """Fill `states` (T + 1, B, H) from its first entry, and `kept` (T, B, 4, H) for the gradient.

    `drive` is (T, B, 3, H), `matrix` is (H, 3 H), and `bias` (H,) is that of the third gate's echo.
    """
    T, B, _, H = drive.shape
    echo = np.empty_like(drive[0])
    for t in range(T):
        product(states[t], matrix, echo)
        for b in range(B):
            x, e, k, old, new = drive[t, b], echo[b], kept[t, b], states[t, b], states[t + 1, b]
            for gate in range(2):
                for i in range(H):
                    k[gate, i] = _sigmoid(x[gate, i] + e[gate, i])
            for i in range(H):
                k[3, i] = e[2, i] + bias[i]
            for i in range(H):
                k[2, i] = tanh(x[2, i] + k[0, i] * k[3, i])
            for i in range(H):
                new[i] = k[2, i] + k[1, i] * (old[i] - k[2, i])


@jit
def gru_backward(
    pull: np.ndarray,
    matrix: np.ndarray,
    states: np.ndarray,
    kept: np.ndarray,
    by_drive: np.ndarray,
    by_echo: np.ndarray,
) -> np.ndarray:
    """From the gradient by each new state, fill two others, and return that by the first state.

    `matrix` is (3 H, H).
    """
    T, B, H = pull.shape
    carry, back = np.zeros_like(pull[0]), np.zeros_like(pull[0])
    for t in range(T - 1, -1, -1):
        for b in range(B):
            x, e, k, old, c = by_drive[t, b], by_echo[t, b], kept[t, b], states[t, b], carry[b]
            for i in range(H):
                c[i] += pull[t, b, i] + back[b, i]
            for i in range(H):
                x[2, i] = c[i] * (_ONE - k[1, i]) * (_ONE - k[2, i] * k[2, i])
            for i in range(H):
                x[1, i] = e[1, i] = c[i] * (old[i] - k[2, i]) * k[1, i] * (_ONE - k[1, i])
            for i in range(H):
                e[2, i] = x[2, i] * k[0, i]
            for i in range(H):
                x[0, i] = e[0, i] = e[2, i] * k[3, i] * (_ONE - k[0, i])
            for i in range(H):
                c[i] *= k[1, i]
        product(by_echo[t], matrix, back)
    return carry + back


@jit
def cells_forward(
    drive: np.ndarray,
    matrix: np.ndarray,
    gaps: np.ndarray,
    memory: np.ndarray,
    kept: np.ndarray,
    hidden: np.ndarray,
) -> None:
    """Fill a continuous-time LSTM's `memory` (T + 1, B, 4, H) from its first entry.

    `drive` is (T, B, 7, H), `matrix` is (H, 7 H), and `gaps` (T, B, H) is in each cell's own unit
    of time. `kept` (T, B, 10, H) and `hidden` (T, B, H) are filled for the gradient.
    """
    T, B, H = gaps.shape
    echo = np.empty_like(drive[0])
    for t in range(T):
        for b in range(B):
            k, old = kept[t, b], memory[t, b]
            for i in range(H):
                k[7, i] = _decay(old[2, i] * gaps[t, b, i])
            for i in range(H):
                k[8, i] = old[1, i] + (old[0, i] - old[1, i]) * k[7, i]
            for i in range(H):
                k[9, i] = tanh(k[8, i])
            for i in range(H):
                hidden[t, b, i] = old[3, i] * k[9, i]
        product(hidden[t], matrix, echo)
        for b in range(B):
            x, e, k, old, new = drive[t, b], echo[b], kept[t, b], memory[t, b], memory[t + 1, b]
            for gate in range(5):
                for i in range(H):
                    k[gate, i] = _sigmoid(x[gate, i] + e[gate, i])
            for i in range(H):
                k[5, i] = tanh(x[5, i] + e[5, i])
            for i in range(H):
                raw = x[6, i] + e[6, i]
                k[6, i] = np.sqrt(raw * raw + _ONE)
                new[2, i] = _HALF * (raw + k[6, i])
            for i in range(H):
                new[0, i] = k[1, i] * k[8, i] + k[0, i] * k[5, i]
            for i in range(H):
                new[1, i] = k[3, i] * old[1, i] + k[2, i] * k[5, i]
            for i in range(H):
                new[3, i] = k[4, i]


@jit
def cells_backward(
    pull: np.ndarray,
    matrix: np.ndarray,
    gaps: np.ndarray,
    memory: np.ndarray,
    kept: np.ndarray,
    by_drive: np.ndarray,
) -> np.ndarray:
    """From the gradient by each new memory, fill `by_drive`, and return that by the first memory.

    `matrix` is (7 H, H).
    """
    T, B, H = gaps.shape
    carry, back = np.zeros_like(pull[0]), np.empty_like(gaps[0])
    for t in range(T - 1, -1, -1):
        for b in range(B):
            x, k, old, c = by_drive[t, b], kept[t, b], memory[t, b], carry[b]
            for part in range(4):
                for i in range(H):
                    c[part, i] += pull[t, b, part, i]
            for part, source in ((0, k[8]), (1, old[1])):  # the cell, then its target
                write, keep = k[2 * part], k[2 * part + 1]
                for i in range(H):
                    x[2 * part, i] = c[part, i] * k[5, i] * write[i] * (_ONE - write[i])
                for i in range(H):
                    x[2 * part + 1, i] = c[part, i] * source[i] * keep[i] * (_ONE - keep[i])
            for i in range(H):
                x[4, i] = c[3, i] * k[4, i] * (_ONE - k[4, i])
            for i in range(H):
                x[5, i] = (c[0, i] * k[0, i] + c[1, i] * k[2, i]) * (_ONE - k[5, i] * k[5, i])
            for i in range(H):
                x[6, i] = c[2, i] * memory[t + 1, b, 2, i] / k[6, i]
        product(by_drive[t], matrix, back)
        for b in range(B):
            k, old, c, h = kept[t, b], memory[t, b], carry[b], back[b]
            for i in range(H):
                c[3, i] = h[i] * k[9, i]
            for i in range(H):
                h[i] = c[0, i] * k[1, i] + h[i] * old[3, i] * (_ONE - k[9, i] * k[9, i])
            for i in range(H):
                c[0, i] = h[i] * k[7, i]
            for i in range(H):
                c[1, i] = c[1, i] * k[3, i] + h[i] - c[0, i]
            for i in range(H):
                c[2, i] = c[0, i] * (old[1, i] - old[0, i]) * gaps[t, b, i]
    return carry
