"""Exact simulation of a neural model: hazards by thinning, and log-normal mixtures directly.

Between two edges, every head's hazard is a rising function of a sum of monotone terms. So the
larger end of each term bounds it, and no integral is needed. Times are in units of `time_scale`.
"""

from math import erfc, exp, expm1, inf, isnan, log, log1p, pi, sqrt
from typing import NamedTuple

import numpy as np

from bayestpp.scans.arithmetic import decay
from bayestpp.scans.jit import jit, reordered
from bayestpp.scans.neural_steps import Net, advance
from bayestpp.scans.plans import Plan, choose
from bayestpp.scans.recurrent import product, tanh

STEPS, SPLINE, LOG_LINEAR, SOFTPLUS_LINEAR, SOFTPLUS_DECAY, MIXTURE, MLP, CELL = range(8)
TINY = 1e-30
"""The least hazard of a type at risk, so that no event is impossible through underflow."""


class Shape(NamedTuple):
    """Which head it is, its `edges`, and the `constants` of its formula."""

    form: int
    edges: np.ndarray
    constants: np.ndarray


class Starts(NamedTuple):
    """K histories: a network's `summary` and `state` of each, and its embedded `covariates`.

    Where `elapsed` is NaN there is no clock yet.
    """

    summary: np.ndarray
    state: np.ndarray
    covariates: np.ndarray
    elapsed: np.ndarray


@jit
def simulate(
    net: Net,
    shape: Shape,
    weight: np.ndarray,
    bias: np.ndarray,
    clockless: np.ndarray,
    starts: Starts,
    time_scale: float,
    plan: Plan,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The lengths (S, K), waits and types of the paths under S draws that share a network.

    The last layer is `weight` (S, F, D J) and `bias` (S, D J). `clockless` (S, K, D) holds the
    constant hazards of histories without a clock.
    """
    K, D = plan.at_risk.shape
    lengths, waits, types = np.zeros((len(weight), K), np.int64), [0.0][:0], [0][:0]
    for s, k in np.ndindex(len(weight), K):
        state, at_risk = starts.state[k].copy(), plan.at_risk[k].copy()
        summary, elapsed, now, left = starts.summary[k], starts.elapsed[k], 0.0, at_risk.sum()
        while left and lengths[s, k] < plan.most and len(waits) <= plan.room:
            if isnan(elapsed):
                total = clockless[s, k].sum()
                wait = rng.standard_exponential() / total
                mark = choose(clockless[s, k], total * rng.random())
            elif shape.form == MIXTURE:
                numbers = _outputs(summary, weight[s], bias[s]).reshape(D, -1)
                wait, mark = _from_mixture(shape.constants, numbers, elapsed, at_risk, rng)
            else:
                wait, mark = _thin(shape, summary, weight[s], bias[s], elapsed, at_risk, rng)
            now += wait * time_scale
            if not (now <= plan.horizon[k] and now < inf):
                break
            waits.append(now)
            types.append(mark)
            lengths[s, k] += 1
            if plan.terminating:
                at_risk[mark], left = False, left - 1
            if plan.absorbing[mark] or lengths[s, k] == plan.most:
                break
            summary = advance(
                net, state, lengths[s, k] - 1, elapsed + wait, mark, starts.covariates[k]
            )
            elapsed = 0.0
            for i in range(len(summary) if shape.form < MLP else 0):
                summary[i] = tanh(summary[i])
    return lengths, np.array(waits), np.array(types)


@jit
def _outputs(summary: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    numbers = np.empty(len(bias))
    product(summary, weight, numbers)
    for i in range(len(bias)):
        numbers[i] += bias[i]
    return numbers


@jit
def _thin(
    shape: Shape,
    summary: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    elapsed: float,
    at_risk: np.ndarray,
    rng: np.random.Generator,
) -> tuple[float, int]:
    """The next wait and type. The stretch under one bound halves whenever that proves loose."""
    numbers = _outputs(summary, weight, bias) if shape.form < MLP else bias
    edges, rates = shape.edges, np.empty(len(at_risk))
    law, j, wait, reach = (summary, weight, numbers, at_risk), 0, 0.0, inf
    while True:
        while j + 1 < len(edges) and edges[j + 1] - elapsed <= wait:
            j += 1
        end = min(edges[j + 1] - elapsed, wait + reach) if j + 1 < len(edges) else inf
        bound = _largest(shape, law, j, elapsed + wait, elapsed + end, rates)
        if not 0 < bound < inf:
            return inf, 0
        tried = wait + rng.standard_exponential() / bound
        if tried >= end:
            wait, reach = end, 2 * reach
            continue
        point = bound * rng.random()
        if point < _largest(shape, law, j, elapsed + tried, elapsed + tried, rates):
            return tried, choose(rates, point)
        wait, reach = tried, (end - wait) / 2


@reordered
def _largest(
    shape: Shape, law: tuple[np.ndarray, ...], j: int, low: float, high: float, rates: np.ndarray
) -> float:
    """Fill `rates` with bounds on the hazards from `low` to `high`, after edge j, and sum them."""
    (summary, weight, numbers, at_risk), (form, edges, _) = law, shape
    low, high, J, total = min(low, edges[-1]), min(high, edges[-1]), len(numbers) // len(rates), 0.0
    first = last = summary
    if form >= MLP:
        first = _units(shape, summary, low)
        last = _units(shape, summary, high) if high > low else first
    for d in range(len(rates)):
        own = numbers[d * J :]
        if form >= MLP:
            rate = own[0]
            for f in range(len(first)):
                rate += max(weight[f, d] * first[f], weight[f, d] * last[f])
        else:
            rate = _formula(shape, own, j, low)
            rate = max(rate, _formula(shape, own, j, high)) if high > low else rate
        if form > LOG_LINEAR and rate < 40.0:
            rate = log1p(exp(rate))
        rates[d] = rate + TINY if at_risk[d] else 0.0
        total += rates[d]
    return total


@jit
def _formula(shape: Shape, numbers: np.ndarray, j: int, time: float) -> float:
    """One type's hazard, or its softplus's argument, at a `time` after edge j."""
    form, edges, constants = shape
    if form == SPLINE and j + 1 < len(edges):
        share = (time - edges[j]) / (edges[j + 1] - edges[j])
        return (1 - share) * np.exp2(numbers[j]) + share * np.exp2(numbers[j + 1])
    if form <= SPLINE:
        return np.exp2(numbers[j])
    if form == LOG_LINEAR:
        return exp(numbers[0] + min(max(numbers[1], constants[0]), constants[1]) * time)
    if form == SOFTPLUS_LINEAR:
        return numbers[0] + numbers[1] * time
    return numbers[0] + numbers[1] * exp(-exp(min(numbers[2], constants[0])) * time)


@jit
def _units(shape: Shape, summary: np.ndarray, time: float) -> np.ndarray:
    """The last layer's inputs, for the heads in which they depend on time."""
    if shape.form == MLP:
        level, slope = summary.reshape(2, -1)
        units, clock = np.empty(len(level)), log(time + shape.edges[1])
        for i in range(len(units)):
            units[i] = tanh(level[i] + slope[i] * clock)
        return units
    memory, speeds = summary.reshape(4, -1), shape.constants
    units = np.empty(len(speeds))
    for i in range(len(units)):
        left = decay(memory[2, i] * speeds[i] * time)
        units[i] = 3 * memory[3, i] * tanh(memory[1, i] + (memory[0, i] - memory[1, i]) * left)
    return units


@jit
def _from_mixture(
    constants: np.ndarray,
    numbers: np.ndarray,
    elapsed: float,
    at_risk: np.ndarray,
    rng: np.random.Generator,
) -> tuple[float, int]:
    """A type and a component, given the silence so far; then a wait from that component's tail."""
    (shift, resolution, narrowest), D, M = constants, len(numbers), numbers.shape[1] // 3
    shares, scales, passed = np.empty(D * M), np.empty(D * M), np.empty(D * M)
    for d in range(D):
        logits = numbers[d, 1 : 1 + M]
        top, whole = logits.max(), 0.0
        for logit in logits:
            whole += exp(logit - top)
        for m in range(M):
            c, location, scale = d * M + m, numbers[d, 1 + M + m], numbers[d, 1 + 2 * M + m]
            grid = resolution / 2 / (resolution + shift + exp(min(location, 50.0)))
            scales[c] = exp(min(scale, 1.5)) + narrowest + grid
            passed[c] = (log(elapsed + shift) - location) / scales[c]
            shares[c] = numbers[d, 0] + logits[m] - top - log(whole) if at_risk[d] else -inf
            if elapsed > 0:
                shares[c] += _log_tail(passed[c]) - _log_tail((log(shift) - location) / scales[c])
    shares = np.exp(shares - shares.max())
    c = choose(shares, shares.sum() * rng.random())
    return (elapsed + shift) * expm1(scales[c] * _excess(passed[c], rng)), c // M


@jit
def _log_tail(z: float) -> float:
    """The log of the chance that a standard normal variable exceeds z."""
    if z < 35.0:
        return log(erfc(z / sqrt(2.0)) / 2)
    return -z * z / 2 - log(z * sqrt(2 * pi)) + log1p((3 / (z * z) - 1) / (z * z))


@jit
def _excess(z: float, rng: np.random.Generator) -> float:
    """By how much a standard normal variable exceeds z, given that it does (Robert 1995)."""
    while True:
        excess = rng.standard_normal() - z if z < 1.0 else rng.standard_exponential() / z
        if excess > 0 if z < 1.0 else not excess * excess > 2 * rng.standard_exponential():
            return excess
