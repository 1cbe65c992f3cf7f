"""The recurrences of two networks and their gradients, for training in float32 on a CPU.

Arrays are (steps, units, sequences), so that each gate is one contiguous run of numbers.
"""

import numpy as np

from bayestpp.scans.jit import inline, jit

_ONE, _HALF = np.float32(1.0), np.float32(0.5)
_F = np.float32


@inline
def _tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction, good to 1e-5. Unlike `np.tanh`, it uses vector instructions."""
    x = min(max(x, _F(-6.29)), _F(6.29))
    s = x * x
    above = (((s + _F(990)) * s + _F(135135)) * s + _F(4729725)) * s + _F(34459425)
    below = (((_F(45) * s + _F(13860)) * s + _F(945945)) * s + _F(16216200)) * s + _F(34459425)
    return x * above / below


@inline
def _sigmoid(x: np.float32) -> np.float32:
    return _HALF + _HALF * _tanh(_HALF * x)


@inline
def _exp(x: np.float32) -> np.float32:
    """exp(x) for x up to 0, as a Taylor series of exp(x / 32) squared five times."""
    x = max(x, _F(-30)) * _F(1 / 32)
    y = _ONE + x * (_ONE + x * (_HALF + x * (_F(1 / 6) + x * (_F(1 / 24) + x * _F(1 / 120)))))
    for _ in range(5):
        y *= y
    return y


@inline
def _add(total: np.ndarray, more: np.ndarray) -> None:
    flat, other = total.reshape(total.size), more.reshape(total.size)
    for i in range(total.size):
        flat[i] += other[i]


@jit
def gru_forward(
    drive: np.ndarray, matrix: np.ndarray, bias: np.ndarray, states: np.ndarray
) -> np.ndarray:
    """Fill `states` (T + 1, H, B) from its first entry; `drive` is (T, 3 H, B).

    Returns what `gru_backward` needs.
    """
    T, (H, B) = len(drive), states.shape[1:]
    n, offset = H * B, np.repeat(bias, B).reshape(3, -1)
    kept, echo = np.empty((T, 4, n), np.float32), np.empty((3 * H, B), np.float32)
    for t in range(T):
        np.dot(matrix, states[t], echo)
        x, e, k = drive[t].reshape(3, n), echo.reshape(3, n), kept[t]
        old, new = states[t].reshape(n), states[t + 1].reshape(n)
        for gate in range(2):
            for i in range(n):
                k[gate, i] = _sigmoid(x[gate, i] + e[gate, i] + offset[gate, i])
        for i in range(n):
            k[3, i] = e[2, i] + offset[2, i]
        for i in range(n):
            k[2, i] = _tanh(x[2, i] + k[0, i] * k[3, i])
        for i in range(n):
            new[i] = k[2, i] + k[1, i] * (old[i] - k[2, i])
    return kept


@jit
def gru_backward(
    pull: np.ndarray, matrix: np.ndarray, states: np.ndarray, kept: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From the gradient by each new state, those by `drive`, `matrix` and `bias`."""
    T, H, B = pull.shape
    n, by_drive = H * B, np.empty((T, 3 * H, B), np.float32)
    by_matrix, by_bias = np.zeros_like(matrix), np.zeros(3 * n, np.float32)
    by_echo, back = np.empty((3 * H, B), np.float32), np.zeros((H, B), np.float32)
    carry = np.zeros(n, np.float32)
    for t in range(T - 1, -1, -1):
        x, e, k = by_drive[t].reshape(3, n), by_echo.reshape(3, n), kept[t]
        old, own, later = states[t].reshape(n), pull[t].reshape(n), back.reshape(n)
        for i in range(n):
            carry[i] += own[i] + later[i]
        for i in range(n):
            x[2, i] = carry[i] * (_ONE - k[1, i]) * (_ONE - k[2, i] * k[2, i])
        for i in range(n):
            x[1, i] = carry[i] * (old[i] - k[2, i]) * k[1, i] * (_ONE - k[1, i])
        for i in range(n):
            e[2, i] = x[2, i] * k[0, i]
        for i in range(n):
            x[0, i] = e[2, i] * k[3, i] * (_ONE - k[0, i])
        for gate in range(2):
            for i in range(n):
                e[gate, i] = x[gate, i]
        for i in range(n):
            carry[i] *= k[1, i]
        np.dot(matrix.T, by_echo, back)
        _add(by_matrix, np.dot(by_echo, states[t].T))
        _add(by_bias, by_echo)
    return by_drive, by_matrix, by_bias.reshape(3 * H, B).sum(1)


@jit
def cells_forward(
    drive: np.ndarray, matrix: np.ndarray, gaps: np.ndarray, memory: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fill a continuous-time LSTM's `memory` (T + 1, 4 H, B) from its first entry.

    `drive` is (T, 7 H, B), and `gaps` (T, H, B) is in each cell's own unit of time. Returns what
    `cells_backward` needs.
    """
    T, H, B = gaps.shape
    n, echo = H * B, np.empty((7 * H, B), np.float32)
    kept, hidden = np.empty((T, 10, n), np.float32), np.empty((T, H, B), np.float32)
    for t in range(T):
        x, e, k = drive[t].reshape(7, n), echo.reshape(7, n), kept[t]
        old, new = memory[t].reshape(4, n), memory[t + 1].reshape(4, n)
        gap, h = gaps[t].reshape(n), hidden[t].reshape(n)
        for i in range(n):
            k[7, i] = _exp(-old[2, i] * gap[i])
        for i in range(n):
            k[8, i] = old[1, i] + (old[0, i] - old[1, i]) * k[7, i]
        for i in range(n):
            k[9, i] = _tanh(k[8, i])
        for i in range(n):
            h[i] = old[3, i] * k[9, i]
        np.dot(matrix, hidden[t], echo)
        for gate in range(5):
            for i in range(n):
                k[gate, i] = _sigmoid(x[gate, i] + e[gate, i])
        for i in range(n):
            k[5, i] = _tanh(x[5, i] + e[5, i])
        for i in range(n):
            raw = x[6, i] + e[6, i]
            k[6, i] = np.sqrt(raw * raw + _ONE)
            new[2, i] = _HALF * (raw + k[6, i])
        for i in range(n):
            new[0, i] = k[1, i] * k[8, i] + k[0, i] * k[5, i]
        for i in range(n):
            new[1, i] = k[3, i] * old[1, i] + k[2, i] * k[5, i]
        for i in range(n):
            new[3, i] = k[4, i]
    return kept, hidden


@jit
def cells_backward(
    pull: np.ndarray,
    matrix: np.ndarray,
    gaps: np.ndarray,
    memory: np.ndarray,
    kept: np.ndarray,
    hidden: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """From the gradient by each new memory, those by `drive` and `matrix`."""
    T, H, B = gaps.shape
    n, by_drive, by_matrix = H * B, np.empty((T, 7 * H, B), np.float32), np.zeros_like(matrix)
    carry, back = np.zeros((4, n), np.float32), np.empty((H, B), np.float32)
    for t in range(T - 1, -1, -1):
        x, k, gap, h = by_drive[t].reshape(7, n), kept[t], gaps[t].reshape(n), back.reshape(n)
        old, new = memory[t].reshape(4, n), memory[t + 1].reshape(4, n)
        _add(carry, pull[t])
        for part, source in ((0, k[8]), (1, old[1])):  # the cell, then its target
            write, keep = k[2 * part], k[2 * part + 1]
            for i in range(n):
                x[2 * part, i] = carry[part, i] * k[5, i] * write[i] * (_ONE - write[i])
            for i in range(n):
                x[2 * part + 1, i] = carry[part, i] * source[i] * keep[i] * (_ONE - keep[i])
        for i in range(n):
            x[4, i] = carry[3, i] * k[4, i] * (_ONE - k[4, i])
        for i in range(n):
            x[5, i] = (carry[0, i] * k[0, i] + carry[1, i] * k[2, i]) * (_ONE - k[5, i] * k[5, i])
        for i in range(n):
            x[6, i] = carry[2, i] * new[2, i] / k[6, i]
        np.dot(matrix.T, by_drive[t], back)
        _add(by_matrix, np.dot(by_drive[t], hidden[t].T))
        for i in range(n):
            carry[3, i] = h[i] * k[9, i]
        for i in range(n):
            h[i] = carry[0, i] * k[1, i] + h[i] * old[3, i] * (_ONE - k[9, i] * k[9, i])
        for i in range(n):
            carry[0, i] = h[i] * k[7, i]
        for i in range(n):
            carry[1, i] = carry[1, i] * k[3, i] + h[i] - carry[0, i]
        for i in range(n):
            carry[2, i] = carry[0, i] * (old[1, i] - old[0, i]) * gap[i]
    return by_drive, by_matrix
