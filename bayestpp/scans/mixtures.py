"""Excitation by any sum of exponentials, kept apart from the baseline.

The kernel is the sum over m of `mass[d, s, m] * rate * exp(-rate * lag)`. Each source's decayed
counts are kept as they were at its last event, so an event costs O(D M).
"""

from functools import partial

import numpy as np
from torch import Tensor

from bayestpp.scans import lanes
from bayestpp.scans.arithmetic import decay
from bayestpp.scans.bridge import differentiable
from bayestpp.scans.exponential import MOST_LANES, shared_decay
from bayestpp.scans.jit import inline, jit
from bayestpp.scans.rows import NONE, Rows


def mixture_terms(rows: Rows, groups: int, mass: Tensor, rate: Tensor) -> tuple[Tensor, Tensor]:
    """The excitation at the scored events, (S, E), and its integral by group, (S, groups).

    `mass` is (S, D, D, M), and `rate` is (S, D or 1, D or 1, M), indexed [target, source].
    """
    E = int(np.count_nonzero(rows.target != NONE))
    D, M = mass.shape[2:]
    if rate.shape[1:3] == (1, 1) and D <= MOST_LANES:
        scan = partial(_by_component, rows, E, M)
    else:
        scan, rate = partial(_scan, rows, E, M), rate.expand(-1, -1, D, -1)

    def forward(mass: np.ndarray, rate: np.ndarray) -> list[np.ndarray]:
        values = np.zeros((len(mass), E + groups))
        for draw in zip(mass, rate, values, strict=True):
            scan(*draw, None)
        return [values]

    def backward(upstream: np.ndarray, mass: np.ndarray, rate: np.ndarray) -> list[np.ndarray]:
        d_mass, d_rate = np.zeros_like(mass), np.zeros_like(rate)
        for s in range(len(mass)):
            scan(mass[s], rate[s], upstream[s], (d_mass[s], d_rate[s]))
        return [d_mass, d_rate]

    values = differentiable(forward, backward, mass.flatten(2), rate.flatten(2))
    return values.split([E, groups], 1)


def _by_component(
    rows: Rows,
    E: int,
    M: int,
    mass: np.ndarray,
    rate: np.ndarray,
    terms: np.ndarray,
    gradients: tuple[np.ndarray, np.ndarray] | None,
) -> None:
    """`_scan` for rates that all pairs share, each of which the exponential scan serves."""
    scan, mu = partial(shared_decay, lanes.width_for(len(mass)), rows), np.zeros(len(mass))
    for m in range(M):
        kernel = (-terms[E:], mu, mass[:, m::M].copy(), rate[0, m, ...])
        if gradients is None:
            terms[E:] -= scan(terms, None, *kernel)[0]
        else:
            gradients[0][:, m::M], gradients[1][0, m] = scan(None, terms, *kernel)[2:]


@jit
def _scan(
    rows: Rows,
    E: int,
    M: int,
    mass: np.ndarray,
    rate: np.ndarray,
    terms: np.ndarray,
    gradients: tuple[np.ndarray, np.ndarray] | None,
) -> None:
    """Fill `terms`; or, given `gradients`, add to them those of the sum weighted by `terms`."""
    (gap, target, source, _, spans), risk_sets = rows, rows.spans.risk_sets
    D, (T, J) = len(mass), rate.shape
    state, age, since, added = np.zeros((T, J)), np.zeros((T, J)), np.zeros(J), np.zeros(J)
    state_before, age_before = np.zeros((T, J)), np.zeros((T, J))
    row = event = 0
    for span in range(len(spans.end)):
        if spans.fresh[span]:
            state[:], age[:], state_before[:], age_before[:] = 0.0, 0.0, 0.0, 0.0
        for n in range(row, spans.end[span]):
            for j in range(J):
                since[j] += gap[n]
            if target[n] != NONE:
                d = np.uint64(target[n])
                t = d if T > 1 else np.uint64(0)
                if gradients is None:
                    total = 0.0
                    for j in range(J):
                        total += (
                            mass[d, j] * rate[t, j] * state[t, j] * decay(rate[t, j] * since[j])
                        )
                    terms[event] = total
                else:
                    d_mass, d_rate = gradients
                    for j in range(J):
                        kept = terms[event] * decay(rate[t, j] * since[j])
                        aged = age[t, j] + since[j] * state[t, j]
                        d_mass[d, j] += kept * rate[t, j] * state[t, j]
                        d_rate[t, j] += kept * mass[d, j] * (state[t, j] - rate[t, j] * aged)
                event += 1
            if source[n] != NONE:
                first = np.uint64(source[n] * M)
                _advance(state, age, rate, since, first, first + np.uint64(M), 1.0)
                for j in range(first, first + np.uint64(M)):
                    added[j] += 1.0
        row, slot = spans.end[span], E + spans.group[span]
        _advance(state, age, rate, since, np.uint64(0), np.uint64(J), 0.0)
        for k in range(D):
            if risk_sets[spans.risk[span], k] == 0:
                continue
            r = k if T > 1 else 0
            for j in range(J):
                spent = state_before[r, j] + added[j] - state[r, j]
                if gradients is None:
                    terms[slot] += mass[k, j] * spent
                else:
                    gradients[0][k, j] += terms[slot] * spent
                    gradients[1][r, j] += terms[slot] * mass[k, j] * (age[r, j] - age_before[r, j])
        state_before[:], age_before[:], added[:] = state, age, 0.0


@inline
def _advance(
    state: np.ndarray,
    age: np.ndarray,
    rate: np.ndarray,
    since: np.ndarray,
    first: int,
    last: int,
    jump: float,
) -> None:
    """Bring some columns up to the present, then add `jump`. `age` is -d state / d rate."""
    for t in range(len(state)):
        for j in range(first, last):
            kept = decay(rate[t, j] * since[j])
            age[t, j] = (age[t, j] + since[j] * state[t, j]) * kept
            state[t, j] = state[t, j] * kept + jump
    for j in range(first, last):
        since[j] = 0.0
