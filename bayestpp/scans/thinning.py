"""Exact simulation under a link and a constant baseline, by thinning (Ogata 1981).

The link's argument is a constant, plus decaying exponentials, plus a polynomial that changes
whenever an event's lag passes a knot. It is bounded over a short look-ahead, whose length adapts
so that about one candidate falls in it. Times are in units of the model's time scale.
"""

from typing import NamedTuple

import numpy as np

from bayestpp.scans.arithmetic import decay
from bayestpp.scans.jit import inline, jit
from bayestpp.scans.plans import Plan
from bayestpp.scans.quadrature import FAR, link_and_slope
from bayestpp.scans.sweep import stride_for


class DecayingTerms(NamedTuple):
    """`heights` (S, K, D, J) that decay at `rates` (S, D, J).

    An event of type s adds `jumps[:, :, s]` (S, D, M) to them: to all if M is J, and otherwise to
    the s-th run of M.
    """

    heights: np.ndarray
    rates: np.ndarray
    jumps: np.ndarray


class PolynomialTerms(NamedTuple):
    """Each piece's coefficients, (S, source, piece, power, D), and the events in reach, (K, H).

    The events come youngest first, and infinite `ages` are padding.
    """

    knots: np.ndarray
    table: np.ndarray
    ages: np.ndarray
    sources: np.ndarray


@inline
def _add_shifted(state: np.ndarray, piece: np.ndarray, offset: float, sign: float) -> None:
    """Add `sign` times the polynomials `piece` (power, D), about a point `offset` further on."""
    for j in range(len(state)):
        factor = sign
        for k in range(j, -1, -1):
            for d in range(state.shape[1]):
                state[k, d] += factor * piece[j, d]
            factor *= offset * k / (j - k + 1)


@inline
def _move(state: np.ndarray, heights: np.ndarray, rates: np.ndarray, step: float) -> None:
    for d in range(len(heights)):
        for j in range(heights.shape[1]):
            heights[d, j] *= decay(rates[d, j] * step)
        for i in range(len(state) - 1):
            for k in range(len(state) - 2, i - 1, -1):
                state[k, d] += step * state[k + 1, d]


@inline
def _most(state: np.ndarray, heights: np.ndarray, rates: np.ndarray, d: int, ahead: float) -> float:
    """A bound on type d's excitation over the time `ahead`; for 0, its present value."""
    total, power = state[0, d], 1.0
    for k in range(1, len(state)):
        power *= ahead
        total += max(state[k, d], 0.0) * power
    for j in range(heights.shape[1]):
        total += max(heights[d, j], heights[d, j] * decay(rates[d, j] * ahead))
    return total


@jit
def _path(
    link: int,
    base: np.ndarray,
    decaying: tuple[np.ndarray, np.ndarray, np.ndarray],
    knots: np.ndarray,
    table: np.ndarray,
    events: list[tuple[float, int]],
    alive: np.ndarray,
    horizon: float,
    most: int,
    terminating: bool,
    absorbing: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Append new events to `events`, the history in reach."""
    (heights, rates, jumps), P, D = decaying, len(knots) - 1, len(base)
    state, stride = np.zeros(table.shape[2:]), stride_for(knots, table.shape[2] - 1)
    passed = np.zeros(P + 1, np.int64)  # the first event whose lag has not passed each knot
    now, anchor, ahead, full = 0.0, -np.inf, 1.0, len(events) + most
    quiet = 0.0
    while len(events) < full and now < horizon and quiet < FAR:
        passed[0], crossing, stale = len(events), np.inf, not now - anchor < stride
        for p in range(1, P + 1):
            while passed[p] < len(events) and events[passed[p]][0] + knots[p] <= now:
                source = events[passed[p]][1]
                _add_shifted(state, table[source, p - 1], knots[p] - knots[p - 1], -1.0)
                if p < P:
                    _add_shifted(state, table[source, p], 0.0, 1.0)
                passed[p] += 1
            if passed[p] < len(events):
                crossing = min(crossing, events[passed[p]][0] + knots[p])
        if stale or passed[P] == len(events):
            state[:], anchor = 0.0, now
            for p in range(P):
                for time, source in events[passed[p + 1] : passed[p]]:
                    _add_shifted(state, table[source, p], now - time - knots[p], 1.0)
        limit, bound = min(ahead, crossing - now), 0.0
        for d in range(D):
            if alive[d]:
                x = base[d] + _most(state, heights, rates, d, limit)
                bound += link_and_slope(link, min(x, 500.0))[0]
        step = min(rng.standard_exponential() / bound, limit)
        now = crossing if step == crossing - now else now + step
        quiet, ahead = quiet + step, min(4 * ahead, 2 / bound)
        _move(state, heights, rates, step)
        if step == limit or now > horizon:
            continue
        point = rng.random() * bound
        for d in range(D):
            if alive[d]:
                x = base[d] + _most(state, heights, rates, d, 0.0)
                point -= link_and_slope(link, min(x, 500.0))[0]
            if point < 0:
                events.append((now, d))
                if absorbing[d]:
                    return
                alive[d], quiet, M = not terminating, 0.0, jumps.shape[2]
                first = 0 if heights.shape[1] == M else d * M
                for target in range(D):
                    for m in range(M):
                        heights[target, first + m] += jumps[target, d, m]
                if P:
                    _add_shifted(state, table[d, 0], 0.0, 1.0)
                break


@jit
def simulate_linked(
    link: int,
    base: np.ndarray,
    decaying: DecayingTerms,
    polynomial: PolynomialTerms,
    at_risk: np.ndarray,
    plan: Plan,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Continue K histories under S draws; `base` and `at_risk` are (S, K, D)."""
    (S, K, _), (knots, table, ages, sources) = base.shape, polynomial
    lengths, born = np.zeros((S, K), np.int64), [(0.0, 0)][:0]
    for s in range(S):
        for k in range(K):
            events = born[:0]
            for h in range(ages.shape[1] - 1, -1, -1):
                if ages[k, h] < np.inf:
                    events.append((-ages[k, h], sources[k, h]))
            seen, left = len(events), min(plan.most, plan.room + 1 - len(born))
            terms = (decaying.heights[s, k].copy(), decaying.rates[s], decaying.jumps[s])
            rules = (at_risk[s, k].copy(), plan.horizon[k], left, plan.terminating, plan.absorbing)
            _path(link, base[s, k], terms, knots, table[s], events, *rules, rng)
            born.extend(events[seen:])
            lengths[s, k] = len(events) - seen
    return lengths, np.array([x[0] for x in born]), np.array([x[1] for x in born])
