"""exp(A w) for a few rate matrices A and many waits w, with its gradient.

Two states have a closed form. For more, with q the fastest exit rate, B = I + A / q has no negative
entry, and exp(A w) is exp(-q w) exp(B q w). Time goes in steps of 1 / (4 q): a wait's whole steps
are looked up in a table of powers, and the fraction that is left takes a Taylor series. Neither
way subtracts, so small entries keep their precision, and repeated eigenvalues need no care.

The diagonal of A holds an event rate only to within the rounding of q, so the log scale is in doubt
by a few roundings of q w. It is lowered by that much: nothing for any chain that data can resolve,
and a very low likelihood for one that switches 1e15 times between events, where an optimiser would
otherwise climb the error.
"""

from math import factorial, prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayestpp.scans import lanes
from bayestpp.scans.arithmetic import decay
from bayestpp.scans.bridge import differentiable
from bayestpp.scans.jit import inline, jit

_STEP = 0.25  # times 1 / q
_DENSE = 512  # the most steps up to which every power is kept; past them, repeated squares
_ROOM = _DENSE + 2048  # with the series, the squares that reach 1e300, and one wait's products
_DOUBT = 2e-15  # bounds the rounding error of a log scale, per unit of q w
_CHUNK = 512  # waits at a time, so that what is found for them stays in the cache
_FOUR = lanes.exactly(4)
_PHI = tuple((-1) ** k / factorial(k + 3) for k in range(10))  # see `_convolutions`

SAFE_DECAY = 200.0
"""Up to this exit rate times wait, no state's chance of staying is lost to underflow."""


def exponentials(
    rates: np.ndarray, which: np.ndarray, waits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """exp(`rates[which[i]] * waits[i]`), as matrices of about unit size and their log scales.

    `rates` is (G, n, n). Each run of equal `which` shares one table.
    """
    n = rates.shape[-1]
    matrices, scales = np.empty((len(waits), n, n)), np.empty(len(waits))
    if n == 2:
        _two_states(rates, which, waits, matrices, scales)
    else:
        _many_states(lanes.exactly(n), rates, which, waits, matrices, scales, None)
    return matrices, scales


def pull_back(
    rates: np.ndarray, which: np.ndarray, waits: np.ndarray, upstream: np.ndarray
) -> np.ndarray:
    """The gradient in `rates`, from that in the matrices with their scales held fixed."""
    n, d_rates = rates.shape[-1], np.zeros(rates.shape)
    if n == 2:
        _two_states_back(rates, which, waits, upstream, d_rates)
    else:
        _many_states(lanes.exactly(n), rates, which, waits, upstream, None, d_rates)
    return d_rates


def propagate(
    vector: Tensor, rates: Tensor, wait: Tensor, where: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """`vector @ exp(rates * wait)`, over its sum, and the logarithm of that sum.

    The arguments are (..., n), (..., n, n) and finite (..., Q); the results (..., Q, n), (..., Q).
    With a mask `where` (..., Q), they are a flat list of its entries alone.
    """
    n = vector.shape[-1]
    if not vector.all():
        rates = _without_unreachable(vector, rates, wait)
    batches = vector.shape[:-1], rates.shape[:-2]
    shape = (*np.broadcast_shapes(*batches, wait.shape[:-1]), wait.shape[-1])
    spread = [torch.arange(prod(x)).reshape(*x, 1).expand(shape) for x in batches]
    spread.append(wait.expand(shape))
    chosen = () if where is None else where.nonzero(as_tuple=True)
    *indices, wait = (x[chosen].reshape(-1) for x in spread)
    origin, which = (x.contiguous().numpy() for x in indices)

    def forward(vectors: np.ndarray, rates: np.ndarray, waits: np.ndarray) -> list[np.ndarray]:
        matrices, scales = exponentials(rates, which, waits)
        packed = _move(lanes.exactly(n), vectors, origin, matrices)
        mass = packed[:, n].copy()
        packed[:, n] = np.log(mass) + scales
        return [packed, matrices, mass]

    def backward(upstream: np.ndarray, *saved: np.ndarray) -> list[np.ndarray]:
        vectors, rates, waits, matrices, mass = saved
        state = _move(lanes.exactly(n), vectors, origin, matrices)[:, :n]
        shift = upstream[:, n] - (upstream[:, :n] * state).sum(1)
        d_moved = (upstream[:, :n] + shift[:, None]) / mass[:, None]
        d_vectors = np.zeros(vectors.shape)
        np.add.at(d_vectors, origin, np.einsum("wst,wt->ws", matrices, d_moved))
        d_matrices = vectors[origin, :, None] * d_moved[:, None]
        d_waits = (d_matrices * (matrices @ rates[which])).sum((1, 2))
        return [d_vectors, pull_back(rates, which, waits, d_matrices), d_waits]

    packed = differentiable(forward, backward, vector.reshape(-1, n), rates.reshape(-1, n, n), wait)
    packed = packed.reshape(*shape, n + 1) if where is None else packed
    return packed[..., :n], packed[..., n]


def reachable(states: Tensor, rates: Tensor) -> Tensor:
    """The `states` (..., n), and those that `rates` (..., n, n) lead to from them."""
    for _ in range(0 if states.all() else states.shape[-1] - 1):
        states = states | (states[..., None] & (rates > 0)).any(-2)
    return states


def _without_unreachable(vector: Tensor, rates: Tensor, wait: Tensor) -> Tensor:
    """Make states that cannot be reached decay fastest, lest a long wait leave only them."""
    fastest = rates.detach().diagonal(0, -2, -1).amin(-1, keepdim=True)
    if not (long := -fastest * wait.amax(-1, keepdim=True) > SAFE_DECAY).any():
        return rates
    if not (idle := long & ~reachable(vector > 0, rates)).any():
        return rates
    return torch.where(idle[..., None], fastest[..., None] * torch.eye(vector.shape[-1]), rates)


@jit
def _move(
    width: tuple[int, ...], vectors: np.ndarray, origin: np.ndarray, matrices: np.ndarray
) -> np.ndarray:
    """Each `vectors[origin[w]] @ matrices[w]` over its sum, followed by that sum."""
    n = len(width)
    packed, row = np.empty((len(origin), n + 1)), np.empty(n)
    for w in range(len(origin)):
        vector = lanes.load(width, vectors, origin[w])
        moved = lanes.left_product(width, vector, matrices, w) + 1e-300 * vector  # never all 0
        mass = lanes.total(moved)
        lanes.store(row, 0, moved * (1.0 / mass))
        for s in range(n):
            packed[w, s] = row[s]
        packed[w, n] = mass
    return packed


@inline
def _run_end(which: np.ndarray, start: int, most: int) -> int:
    stop, end = start + 1, min(start + most, len(which))
    while stop < end and which[np.uint64(stop)] == which[start]:
        stop += 1
    return stop


@inline
def _convolutions(gap: float, w: float) -> tuple[float, float, float, float]:
    """e = exp(-`gap` w) and its integral g; then e and g, and g and g, convolved over the wait."""
    x, inverse, third = gap * w, 1.0 / gap, 0.0
    for k in range(len(_PHI) - 1, -1, -1):
        third = third * x + _PHI[k]
    second = 0.5 - x * third  # these are the remainders of the series of e, over powers of -x
    e, first, near = decay(x), 1.0 - x * second, x < 0.25
    g = w * first if near else (1.0 - e) * inverse
    eg = w * w * (first - second) if near else (g - w * e) * inverse
    gg = w * w * w * (second - 2 * third) if near else (w * (1.0 + e) - 2 * g) * inverse * inverse
    return e, g, eg, gg


@inline
def _split(rates: np.ndarray, N: np.ndarray) -> tuple[float, float]:
    """A 2 x 2 matrix's top eigenvalue and the gap to the other. Sets N to it less that other."""
    a, d, link = rates[0, 0], rates[1, 1], np.sqrt(rates[0, 1]) * np.sqrt(rates[1, 0])
    large = np.hypot((a - d) / 2, link) + abs(a - d) / 2
    small = link * (link / large) if link else 0.0
    N[0, 0], N[1, 1] = (large, small) if a > d else (small, large)
    N[0, 1], N[1, 0] = rates[0, 1], rates[1, 0]
    return max(a, d) + small + _DOUBT * min(a, d), large + small


@jit
def _two_states(
    rates: np.ndarray, which: np.ndarray, waits: np.ndarray, out: np.ndarray, scales: np.ndarray
) -> None:
    """exp(A w) = exp(top w) (e I + g N), which holds even when the gap is 0."""
    e, g, eye, N, stop = np.empty(_CHUNK), np.empty(_CHUNK), np.eye(2), np.empty((2, 2)), 0
    while stop < len(waits):
        start, stop = stop, _run_end(which, stop, _CHUNK)
        (top, gap), some, logs = _split(rates[which[start]], N), waits[start:stop], scales[start:]
        for w in range(len(some)):
            e[w], g[w], _, _ = _convolutions(gap, some[w])
            logs[w] = top * some[w]
        stay, move = lanes.load(_FOUR, eye, 0), lanes.load(_FOUR, N, 0)
        for w in range(len(some)):
            lanes.store(out, start + w, e[w] * stay + g[w] * move)


@jit
def _two_states_back(
    rates: np.ndarray, which: np.ndarray, waits: np.ndarray, upstream: np.ndarray, out: np.ndarray
) -> None:
    """The integral of exp(A s)' U exp(A (w - s))' is ee U + eg (N' U + U N') + gg N' U N'."""
    weights, sums, N, stop = np.empty((3, _CHUNK)), np.empty((3, 2, 2)), np.empty((2, 2)), 0
    while stop < len(waits):
        start, stop = stop, _run_end(which, stop, _CHUNK)
        gap, some = _split(rates[which[start]], N)[1], waits[start:stop]
        for w in range(len(some)):
            e, _, weights[1, w], weights[2, w] = _convolutions(gap, some[w])
            weights[0, w] = e * some[w]
        first = second = third = lanes.zeros(_FOUR)
        for w in range(len(some)):
            U = lanes.load(_FOUR, upstream, start + w)
            first += weights[0, w] * U
            second += weights[1, w] * U
            third += weights[2, w] * U
        for k, total in enumerate((first, second, third)):
            lanes.store(sums, k, total)
        ee, eg, gg, slope = sums[0], sums[1], sums[2], out[which[start]]
        for i, j in np.ndindex(2, 2):
            slope[i, j] += ee[i, j]
            for k in range(2):
                inner = eg[k, j] + gg[k, 0] * N[j, 0] + gg[k, 1] * N[j, 1]
                slope[i, j] += N[k, i] * inner + eg[i, k] * N[j, k]


class _Table(NamedTuple):
    """Matrices with their `logs` of scale and gradients. Most are `by` times a product of two."""

    matrices: np.ndarray
    logs: np.ndarray
    slopes: np.ndarray
    factors: np.ndarray
    by: np.ndarray


@inline
def _terms(width: Any) -> int:
    """Enough for full precision even in the entry between the two ends of a line of states."""
    return min(11 + len(width), 24)


@inline
def _enter(width: Any, table: _Table, m: int, a: int, b: int, by: float) -> None:
    """Make entry m `by` times the product of entries a and b; with `by` 0, scale it to sum to 1."""
    mass = max(lanes.multiply(width, table.matrices, m, a, b), 1e-300)
    if by == 0.0:
        by, table.logs[m] = 1.0 / mass, table.logs[a] + table.logs[b] + np.log(mass)
    table.factors[m, 0], table.factors[m, 1], table.by[m] = a, b, by
    for row in range(m * len(width), (m + 1) * len(width)):
        lanes.store(table.matrices, row, by * lanes.load(width, table.matrices, row))
        lanes.store(table.slopes, row, lanes.zeros(width))


@inline
def _unwind(width: Any, table: _Table, low: int, high: int) -> None:
    """Pass the gradients of the entries `low:high` on to their factors."""
    for m in range(high - 1, low - 1, -1):
        for row in range(m * len(width), (m + 1) * len(width)):
            lanes.store(table.slopes, row, table.by[m] * lanes.load(width, table.slopes, row))
        a, b = table.factors[m, 0], table.factors[m, 1]
        lanes.multiply_back(width, table.matrices, table.slopes, m, a, b)


@inline
def _series(width: Any, terms: np.ndarray, i: int, fraction: float) -> Any:
    """Row i of the exponential, unscaled, for a `fraction` of a step."""
    n = len(width)
    row = lanes.load(width, terms, (_terms(width) - 1) * n + i)
    for k in range(_terms(width) - 2, -1, -1):
        row = row * fraction + lanes.load(width, terms, k * n + i)
    return row


@inline
def _series_back(width: Any, slopes: np.ndarray, i: int, fraction: float, slope: Any) -> None:
    for k in range(_terms(width)):
        lanes.accumulate(slopes, k * len(width) + i, slope)
        slope *= fraction


@inline
def _steps(speed: float, wait: float) -> float:
    return min(speed * wait, 1e300) if speed * wait >= 0 else 0.0


@jit
def _tabulate(
    width: tuple[int, ...], table: _Table, rates: np.ndarray, waits: np.ndarray
) -> tuple[float, int, int]:
    """Enter the series, then the powers from 0 to `dense`, then its squares as far as `waits` need.

    Returns the steps in a unit of time, `dense`, and the number of entries.
    """
    n, T, matrices = len(width), _terms(width), table.matrices
    q, longest, dense = 1e-100, 0.0, 1
    for i in range(n):
        q = max(q, -rates[i, i])
    for wait in waits:
        longest = max(longest, _steps(q / _STEP, wait))
    for i in range(n):
        for j in range(n):
            matrices[0, i, j] = matrices[T, i, j] = i == j
            matrices[1, i, j] = _STEP * ((i == j) + rates[i, j] / q)
            for m in (0, 1, T, T + 1):
                table.slopes[m, i, j] = 0.0
    for k in range(2, T):
        _enter(width, table, k, k - 1, 1, 1.0 / k)
    for i in range(n):
        lanes.store(matrices, (T + 1) * n + i, _series(width, matrices, i, 1.0))
    table.logs[T], table.logs[T + 1] = 0.0, -_STEP
    while dense < min(_DENSE, len(waits) // 2, longest + 1):
        dense *= 2
    for k in range(2, dense + 1):
        _enter(width, table, T + k, T + k // 2, T + k - k // 2, 0.0)
    size = T + dense + 1
    while longest >= 2 * dense:
        _enter(width, table, size, size - 1, size - 1, 0.0)
        size, longest = size + 1, longest / 2
    return q / _STEP, dense, size


@jit
def _many_states(
    width: tuple[int, ...],
    rates: np.ndarray,
    which: np.ndarray,
    waits: np.ndarray,
    matrices: np.ndarray,
    scales: np.ndarray | None,
    d_rates: np.ndarray | None,
) -> None:
    """Fill `matrices` and `scales`; or take `matrices` as a gradient, and add to `d_rates`."""
    n, T, stop = len(width), _terms(width), 0
    entries, slopes = np.empty((_ROOM, n, n)), np.empty((_ROOM, n, n))
    table = _Table(
        entries, np.empty(_ROOM), slopes, np.empty((_ROOM, 2), np.int64), np.empty(_ROOM)
    )
    while stop < len(waits):
        start, stop = stop, _run_end(which, stop, len(waits))
        speed, dense, size = _tabulate(width, table, rates[which[start]], waits[start:stop])
        for w in range(start, stop):
            steps = _steps(speed, waits[np.uint64(w)])
            fraction, leaps = steps - np.floor(steps), np.floor(steps * (1.0 / dense))
            entry, square, top = T + int(steps - leaps * dense), T + dense, size
            while leaps > 0:  # each binary digit takes one of the squares
                if leaps > 2 * np.floor(leaps / 2):
                    _enter(width, table, top, entry, square, 0.0)
                    entry, top = top, top + 1
                leaps, square = np.floor(leaps / 2), square + 1
            for i in range(n):
                row = _series(width, entries, i, fraction)
                if scales is not None:
                    lanes.store(matrices, w * n + i, lanes.left_product(width, row, entries, entry))
                if d_rates is not None:
                    slope = lanes.load(width, matrices, w * n + i)
                    lanes.add_outer(width, slopes, entry, row, slope)
                    slope = lanes.right_product(width, entries, entry, slope)
                    _series_back(width, slopes, i, fraction, slope)
            if scales is not None:
                scale = table.logs[np.uint64(entry)] - _STEP * fraction
                scales[np.uint64(w)] = scale - _DOUBT * _STEP * steps
            if d_rates is not None and top > size:
                _unwind(width, table, size, top)
        if d_rates is not None:
            _unwind(width, table, T + 2, size)
            for i in range(n):
                _series_back(width, slopes, i, 1.0, lanes.load(width, slopes, (T + 1) * n + i))
            _unwind(width, table, 2, T)
            for i in range(n):
                slope = lanes.load(width, slopes, n + i) * (1.0 / speed)
                lanes.accumulate(d_rates, which[start] * n + i, slope)
