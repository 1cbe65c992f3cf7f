"""Quadrature over a gamma frailty z in the intensity z b + e.

A history holds the events `first[k]:last[k]` of `rates` (b) and `excitation` (e), (S, events), and
the integral of b, `exposure[:, k]`. The frailty has mean 1 and the variance `v`, (S, 1).

The integrand has one peak in log z. The trapezoid rule is centred on it and scaled to its width,
and its nodes spread out fast to the left, where the tail can be very long.
"""

import math

import numpy as np

from bayestpp.scans.arithmetic import add_log
from bayestpp.scans.jit import jit

NODES = 48
_SHORT = 40  # events up to which the exact expansion in powers of z is faster than quadrature
_STEP, _BEND, _KNEE = 0.55, 2.0, 5.0
_STEPS = 7.5 - _STEP * np.arange(NODES)[::-1]
_PLACES = _STEPS - _BEND * np.exp(-(_STEPS + _KNEE) / _BEND)
_LOG_WIDTHS = np.log(_STEP * (1 + np.exp(-(_STEPS + _KNEE) / _BEND)))
_LEAST = -230.0  # of log z in products, which would underflow


@jit
def _peak(b: np.ndarray, e: np.ndarray, shape: float, rate: float) -> tuple[float, float]:
    """The peak in log z and its width. Newton's steps on a concave slope fall straight to it."""
    z, curvature = (shape + len(b)) / rate, shape
    for _ in range(100):
        count, curvature = shape, shape
        for i in range(len(b)):
            share = z * b[i] / (z * b[i] + e[i]) if e[i] > 0 else 1.0
            count, curvature = count + share, curvature + share * share
        shrink = curvature / (curvature + rate * z - count)
        z *= shrink
        if not (1 - shrink) ** 2 * curvature > 1e-3 * min(curvature, 1.0):
            break
    return np.log(z), 1 / np.sqrt(curvature)


@jit
def _place(peak: float, width: float, u: np.ndarray, z: np.ndarray, logs: np.ndarray) -> None:
    """Lay out the nodes, and start `logs` at the logarithms of their widths."""
    scale = 1 / np.sqrt(1 / width**2 + 4.0)
    centre = peak + min(max(np.log(width), 0.0) * 2, 8.0)
    for g in range(NODES):
        u[g] = centre + scale * _PLACES[g]
        z[g] = np.exp(max(u[g], _LEAST))
        logs[g] = np.log(scale) + _LOG_WIDTHS[g]


@jit
def _multiply(
    b: np.ndarray, e: np.ndarray, u: np.ndarray, z: np.ndarray, logs: np.ndarray, work: np.ndarray
) -> None:
    """Add the sum of log(z b + e) to `logs`, taking logarithms only when range requires."""
    work[:] = 1.0
    common, alone, middle = 0.0, 0, z[NODES * 3 // 4]
    for i in range(len(b)):
        if e[i] <= 0:
            common, alone = common + np.log(b[i]), alone + 1
            continue
        size = middle * b[i] + e[i]
        common += np.log(size)
        slope, floor = b[i] / size, e[i] / size
        for g in range(NODES):
            work[g] *= z[g] * slope + floor
        if work[0] < 1e-150 or work[-1] > 1e150:
            for g in range(NODES):
                logs[g], work[g] = logs[g] + np.log(work[g]), 1.0
    for g in range(NODES):
        logs[g] += np.log(work[g]) + common + alone * u[g]


@jit
def _normalise(
    logs: np.ndarray, u: np.ndarray, z: np.ndarray, shape: float, exposure: float, out: np.ndarray
) -> tuple[float, float]:
    """Fill `out` with log chances. Returns the log of their sum before, and the largest."""
    for g in range(NODES):
        bowl = u[g] - (math.expm1(u[g]) if shape > 1e3 else z[g] - 1)
        out[g] = logs[g] + shape * bowl - exposure * z[g]
    top, total = out.max(), 0.0
    for g in range(NODES):
        total += np.exp(out[g] - top)
    total = np.log(total)
    out -= top + total
    return top + total, -total


@jit
def _constant(shape: float) -> tuple[float, float]:
    """k log k - k - lgamma(k) for k = `shape`, and its slope, both exact when k is large."""
    value = slope = 0.0
    k = shape
    while k < 15.0:
        value += 1 - (k + 1) * math.log1p(1 / k)
        slope += 1 / k - math.log1p(1 / k)
        k += 1
    r = 1 / (k * k)
    value += np.log(k / (2 * np.pi)) / 2 - (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r / 1680))) / k
    return value, slope + 0.5 / k + r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r / 240)))


@jit
def _expand(
    b: np.ndarray,
    e: np.ndarray,
    shape: float,
    exposure: float,
    slopes: np.ndarray,
    work: np.ndarray,
) -> tuple[float, float, float]:
    """One history's log evidence, and its slopes in `exposure` and `shape`, with no quadrature.

    It is a forward-backward pass over m, the number of background events so far, given which the
    frailty is gamma. `slopes` (2, events) gets those in b and e.
    """
    n, rate = len(b), shape + exposure
    means, sizes, later = work[-1], work[-2], work[-3]
    work[0, 0], total, product = 1.0, -shape * math.log1p(exposure / shape), 1.0
    in_shape = total / shape + exposure / rate
    for i in range(n):
        means[i], size, moved = (shape + i) / rate, 0.0, 0.0
        for m in range(i + 1):
            work[i + 1, m] = moved + work[i, m] * e[i]
            size, moved = size + work[i + 1, m], work[i, m] * means[m] * b[i]
        work[i + 1, i + 1], size = moved, size + moved
        total, product = add_log(total, product, size)
        sizes[i] = 1 / size if size > 0 else 0.0
        for m in range(i + 2):
            work[i + 1, m] *= sizes[i]
    mean, change = 0.0, 0.0
    for m in range(n + 1):
        mean, in_shape = mean + work[n, m] * (shape + m) / rate, in_shape + work[n, m] * change
        change, later[m] = change + (exposure - m) / ((shape + m) * rate), 1.0
    for i in range(n - 1, -1, -1):
        in_b = in_e = 0.0
        for m in range(i + 1):
            stay, move = later[m] * sizes[i], later[m + 1] * means[m] * sizes[i]
            in_b, in_e = in_b + work[i, m] * move, in_e + work[i, m] * stay
            later[m] = stay * e[i] + move * b[i]
        slopes[0, i], slopes[1, i] = in_b, in_e
    return total + np.log(product), -mean, in_shape


@jit
def evidence(
    first: np.ndarray,
    last: np.ndarray,
    rates: np.ndarray,
    excitation: np.ndarray,
    exposure: np.ndarray,
    v: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """The log of the mean over z of exp(-z exposure) times the product of z b + e, (S, K).

    Also returns what `evidence_gradient` needs: its slopes in `exposure` and `v`, and each
    event's slopes in b and e for one history after another.
    """
    S, K = exposure.shape
    values, slopes = np.empty((S, K)), np.empty((2, S, K))
    events = np.empty((2, S, (last - first).sum()))
    u, z, logs, work = np.empty((4, NODES))
    table = np.empty((_SHORT + 4, _SHORT + 1))
    for s in range(S):
        shape, n = 1 / v[s, 0], 0
        constant, constant_slope = _constant(shape)
        for k in range(K):
            b, e = rates[s, first[k] : last[k]], excitation[s, first[k] : last[k]]
            if len(b) <= _SHORT:
                found = _expand(b, e, shape, exposure[s, k], events[:, s, n:], table)
                values[s, k], slopes[0, s, k] = found[0], found[1]
                slopes[1, s, k], n = -found[2] * shape * shape, n + len(b)
                continue
            peak, width = _peak(b, e, shape, shape + exposure[s, k])
            _place(peak, width, u, z, logs)
            _multiply(b, e, u, z, logs, work)
            values[s, k] = constant + _normalise(logs, u, z, shape, exposure[s, k], work)[0]
            mean, bowl = 0.0, constant_slope
            for g in range(NODES):
                work[g] = np.exp(work[g])
                mean += work[g] * z[g]
                bowl += work[g] * (u[g] - (math.expm1(u[g]) if shape > 1e3 else z[g] - 1))
            slopes[0, s, k], slopes[1, s, k] = -mean, -bowl * shape * shape
            for i in range(len(b)):
                events[0, s, n], events[1, s, n] = _slopes(b[i], e[i], z, work)
                n += 1
    return values, slopes, events


@jit
def _slopes(b: float, e: float, z: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The slopes in b and e of the weighted sum of log(z b + e)."""
    in_b = in_e = 0.0
    for g in range(NODES):
        share = weights[g] / (z[g] * b + e)
        in_b, in_e = in_b + share * z[g], in_e + share
    return in_b, in_e


@jit
def evidence_gradient(
    first: np.ndarray,
    last: np.ndarray,
    upstream: np.ndarray,
    rates: np.ndarray,
    excitation: np.ndarray,
    exposure: np.ndarray,
    v: np.ndarray,
    slopes: np.ndarray,
    events: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """The gradient of `evidence` for its last four arguments."""
    in_b, in_e = np.zeros_like(rates), np.zeros_like(rates)
    for s in range(len(rates)):
        n = 0
        for k in range(len(first)):
            for i in range(first[k], last[k]):
                in_b[s, i] += upstream[s, k] * events[0, s, n]
                in_e[s, i] += upstream[s, k] * events[1, s, n]
                n += 1
    return in_b, in_e, upstream * slopes[0], (upstream * slopes[1]).sum(1).reshape(v.shape)


@jit
def posterior(
    first: np.ndarray,
    last: np.ndarray,
    rates: np.ndarray,
    excitation: np.ndarray,
    exposure: np.ndarray,
    v: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each history's nodes and their chances, as logarithms, (S, K, NODES) each.

    A long history that extends the one before keeps its nodes for as long as they suit it.
    """
    S, K = exposure.shape
    nodes, chances = np.empty((S, K, NODES)), np.empty((S, K, NODES))
    u, z, logs, work = np.empty((4, NODES))
    for s in range(S):
        shape, laid = 1 / v[s, 0], 0
        for k in range(K):
            out, suits = chances[s, k], False
            if laid > 30 and first[k] == first[k - 1] and last[k - 1] <= last[k]:
                new = slice(last[k - 1], last[k])
                _multiply(rates[s, new], excitation[s, new], u, z, logs, work)
                largest = _normalise(logs, u, z, shape, exposure[s, k], out)[1]
                suits = largest < -1.3 and max(out[18], out[-1]) < -25
            if not suits:
                b, e = rates[s, first[k] : last[k]], excitation[s, first[k] : last[k]]
                peak, width = _peak(b, e, shape, shape + exposure[s, k])
                _place(peak, width, u, z, logs)
                _multiply(b, e, u, z, logs, work)
                _normalise(logs, u, z, shape, exposure[s, k], out)
                laid = len(b)
            nodes[s, k] = u
    return nodes, chances


@jit
def weight_gradient(
    first: np.ndarray,
    last: np.ndarray,
    nodes: np.ndarray,
    upstream: np.ndarray,
    rates: np.ndarray,
    excitation: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The gradient for b and e of each node's sum of log(z b + e)."""
    in_b, in_e = np.zeros_like(rates), np.zeros_like(rates)
    for s in range(len(rates)):
        for k in range(len(first)):
            z = np.maximum(nodes[s, k], np.exp(_LEAST))
            for i in range(first[k], last[k]):
                slope_b, slope_e = _slopes(rates[s, i], excitation[s, i], z, upstream[s, k])
                in_b[s, i], in_e[s, i] = in_b[s, i] + slope_b, in_e[s, i] + slope_e
    return in_b, in_e


@jit
def draw(
    first: np.ndarray,
    last: np.ndarray,
    rates: np.ndarray,
    excitation: np.ndarray,
    exposure: np.ndarray,
    v: np.ndarray,
    nodes: np.ndarray,
    chances: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """A frailty for each history, (S, K).

    A node decides which events were background, and given their number the frailty is gamma.
    """
    drawn = np.empty(exposure.shape)
    for s in range(len(rates)):
        for k in range(len(first)):
            g = np.searchsorted(np.cumsum(chances[s, k])[:-1], rng.random())
            z, count = nodes[s, k, g], 0
            for i in range(first[k], last[k]):
                count += rng.random() * (z * rates[s, i] + excitation[s, i]) <= z * rates[s, i]
            drawn[s, k] = rng.standard_gamma(1 / v[s, 0] + count) / (1 / v[s, 0] + exposure[s, k])
    return drawn
