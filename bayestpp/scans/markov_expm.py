"""exp(A w) for a few rate matrices A and many waits w, with its gradient.

With q the fastest exit rate, B = I + A / q has no negative entry, and exp(A w) is
exp(-q w) exp(B q w). The fraction of q w takes a Taylor series, and each binary digit of its whole
part takes one repeated square of exp(B). Nothing is subtracted, so small entries keep their
precision, and repeated or complex eigenvalues need no care.

The diagonal of A holds an event rate only to within the rounding of q, so the log scale is in doubt
by a few roundings of q w. It is lowered by that much: nothing for any chain that data can resolve,
and a very low likelihood for one that switches 1e15 times between events, where an optimiser would
otherwise climb the error.
"""

from math import prod

import numpy as np
import torch
from torch import Tensor

from bayestpp.scans.bridge import differentiable
from bayestpp.scans.jit import inline, jit

_TERMS = 19  # 1 / 19! is below the rounding of a float
_DIGITS = 1024
_DOUBT = 2e-15  # bounds the rounding error of a log scale, per unit of q w

SAFE_DECAY = 200.0
"""Up to this exit rate times wait, no state's chance of staying is lost to underflow."""


def exponentials(rates: np.ndarray, which: np.ndarray, waits: np.ndarray) -> tuple[np.ndarray, ...]:
    """exp(`rates[which[i]] * waits[i]`), as matrices that sum to 1 and their log scales.

    `rates` is (G, n, n), and `which` does not decrease.
    """
    return _exponentials(rates, which, waits, np.empty((0, 0, 0)))[:2]


def pull_back(
    rates: np.ndarray, which: np.ndarray, waits: np.ndarray, upstream: np.ndarray
) -> np.ndarray:
    """The gradient in `rates`, from that in the matrices with their scales held fixed."""
    return _exponentials(rates, which, waits, upstream)[2]


def propagate(vector: Tensor, rates: Tensor, wait: Tensor) -> tuple[Tensor, Tensor]:
    """`vector @ exp(rates * wait)`, over its sum, and the logarithm of that sum.

    The arguments are (..., n), (..., n, n) and finite (..., Q); the results (..., Q, n), (..., Q).
    """
    n, Q = vector.shape[-1], wait.shape[-1]
    if (vector == 0).any():
        rates = _without_unreachable(vector, rates, wait)
    batch = np.broadcast_shapes(vector.shape[:-1], rates.shape[:-2], wait.shape[:-1])
    which = np.repeat(np.arange(prod(batch)), Q)

    def forward(rates: np.ndarray, waits: np.ndarray) -> list[np.ndarray]:
        matrices, scales = exponentials(rates, which, waits)
        return [np.column_stack([matrices.reshape(-1, n * n), scales]), matrices]

    def backward(upstream: np.ndarray, *saved: np.ndarray) -> list[np.ndarray]:
        rates, waits, matrices = saved
        upstream = upstream[:, :-1].reshape(-1, n, n).copy()
        d_waits = (upstream * (matrices @ rates[which])).sum((1, 2))
        return [pull_back(rates, which, waits, upstream), d_waits]

    flat = rates.expand(*batch, n, n).reshape(-1, n, n), wait.expand(*batch, Q).reshape(-1)
    packed = differentiable(forward, backward, *flat).reshape(*batch, Q, n * n + 1)
    moved = (vector[..., None, :, None] * packed[..., :-1].unflatten(-1, (n, n))).sum(-2)
    moved = moved + 1e-300 * vector[..., None, :]
    mass = moved.sum(-1)
    return moved / mass[..., None], mass.log() + packed[..., -1].detach()


def reachable(states: Tensor, rates: Tensor) -> Tensor:
    """The `states` (..., n), and those that `rates` (..., n, n) lead to from them."""
    for _ in range(states.shape[-1] - 1):
        states = states | (states[..., None] & (rates > 0)).any(-2)
    return states


def _without_unreachable(vector: Tensor, rates: Tensor, wait: Tensor) -> Tensor:
    """Make states that cannot be reached decay fastest, lest a long wait leave only them."""
    fastest = rates.detach().diagonal(0, -2, -1).amin(-1, keepdim=True)
    if not (long := (-fastest * wait > SAFE_DECAY).any(-1, keepdim=True)).any():
        return rates
    idle = long & ~reachable(vector > 0, rates)
    return torch.where(idle[..., None], fastest[..., None] * torch.eye(vector.shape[-1]), rates)


@inline
def _product(out: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    """Set `out` to a @ b, and return its sum."""
    mass = 0.0
    for i in range(len(a)):
        for j in range(len(a)):
            entry = 0.0
            for k in range(len(a)):
                entry += a[i, k] * b[k, j]
            out[i, j] = entry
            mass += entry
    return mass


@inline
def _scale(x: np.ndarray, factor: float) -> None:
    for i in range(len(x)):
        for j in range(len(x)):
            x[i, j] *= factor


@inline
def _add(out: np.ndarray, x: np.ndarray, factor: float) -> None:
    for i in range(len(x)):
        for j in range(len(x)):
            out[i, j] += factor * x[i, j]


@inline
def _back(
    d_a: np.ndarray, d_b: np.ndarray, d_out: np.ndarray, a: np.ndarray, b: np.ndarray, by: float
) -> None:
    """Add the gradients of out = `by` * a @ b."""
    for i in range(len(a)):
        for j in range(len(a)):
            for k in range(len(a)):
                d_a[i, k] += by * d_out[i, j] * b[k, j]
                d_b[k, j] += by * d_out[i, j] * a[i, k]


@jit
def _exponentials(
    rates: np.ndarray, which: np.ndarray, waits: np.ndarray, upstream: np.ndarray
) -> tuple[np.ndarray, ...]:
    n, W, backward = rates.shape[1], len(waits), len(upstream) > 0
    matrices, scales, d_rates = np.zeros((W, n, n)), np.empty(W), np.zeros(rates.shape)
    terms, d_terms = np.zeros((_TERMS, n, n)), np.zeros((_TERMS, n, n))  # B ** k / k!
    squares, d_squares = np.empty((_DIGITS, n, n)), np.empty((_DIGITS, n, n))
    square_sum, square_log = np.empty(_DIGITS), np.empty(_DIGITS)
    partial, partial_sum = np.empty((_DIGITS + 1, n, n)), np.empty(_DIGITS + 1)
    digits, d_now, d_before = np.empty(_DIGITS, np.int64), np.empty((n, n)), np.empty((n, n))
    q, depth = 1.0, 0
    for w in range(W):
        g = which[w]
        if w == 0 or g != which[w - 1]:
            q, depth = 1e-100, 0
            for i in range(n):
                q = max(q, -rates[g, i, i])
            for i in range(n):
                for j in range(n):
                    terms[0, i, j] = i == j
                    terms[1, i, j] = terms[0, i, j] + rates[g, i, j] / q
            for k in range(2, _TERMS):
                _product(terms[k], terms[k - 1], terms[1])
                _scale(terms[k], 1.0 / k)
        steps = min(q * waits[w], 1e300) if q * waits[w] >= 0 else 0.0
        whole = np.floor(steps)
        fraction, power = steps - whole, 1.0
        partial[0] = 0.0
        for k in range(_TERMS):
            _add(partial[0], terms[k], power)
            power *= fraction
        mass = partial_sum[0] = partial[0].sum()
        _scale(partial[0], 1.0 / mass)
        scale, used, digit = np.log(mass) - fraction, 0, 0
        while whole > 0:
            if digit == depth:  # one more square is needed
                d_squares[depth] = 0.0
                if depth == 0:
                    squares[0] = 0.0
                    for k in range(_TERMS):
                        _add(squares[0], terms[k], 1.0)
                    mass, square_log[0] = squares[0].sum(), -1.0
                else:
                    mass = _product(squares[depth], squares[depth - 1], squares[depth - 1])
                    square_log[depth] = 2 * square_log[depth - 1]
                square_sum[depth] = mass = max(mass, 1e-300)
                square_log[depth] += np.log(mass)
                _scale(squares[depth], 1.0 / mass)
                depth += 1
            half = np.floor(whole / 2)
            if whole > 2 * half:
                mass = max(_product(partial[used + 1], partial[used], squares[digit]), 1e-300)
                digits[used], partial_sum[used + 1] = digit, mass
                used += 1
                _scale(partial[used], 1.0 / mass)
                scale += square_log[digit] + np.log(mass)
            whole, digit = half, digit + 1
        _add(matrices[w], partial[used], 1.0)
        scales[w] = scale - _DOUBT * steps
        if not backward:
            continue
        d_now[:] = 0.0
        _add(d_now, upstream[w], 1.0)
        for u in range(used - 1, -1, -1):
            d_before[:], digit = 0.0, digits[u]
            by = 1.0 / partial_sum[u + 1]
            _back(d_before, d_squares[digit], d_now, partial[u], squares[digit], by)
            d_now, d_before = d_before, d_now
        power = 1.0 / partial_sum[0]
        for k in range(_TERMS):
            _add(d_terms[k], d_now, power)
            power *= fraction
        if w == W - 1 or g != which[w + 1]:
            for k in range(depth - 1, 0, -1):
                root, d_root = squares[k - 1], d_squares[k - 1]
                _back(d_root, d_root, d_squares[k], root, root, 1.0 / square_sum[k])
            for k in range(_TERMS if depth else 0):
                _add(d_terms[k], d_squares[0], 1.0 / square_sum[0])
            for k in range(_TERMS - 1, 1, -1):
                _back(d_terms[k - 1], d_terms[1], d_terms[k], terms[k - 1], terms[1], 1.0 / k)
            _add(d_rates[g], d_terms[1], 1.0 / q)
            d_terms[:] = 0.0
    return matrices, scales, d_rates
