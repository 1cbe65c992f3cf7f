"""Excitation by any sum of exponentials, kept apart from the baseline.

The kernel is the sum over m of `mass[d, s, m] * rate * exp(-rate * lag)`. Each source's decayed
counts are kept as they were at its last event, so an event costs O(D M).
"""

from functools import partial

import numpy as np
from torch import Tensor

from bayestpp.scans.arithmetic import decay
from bayestpp.scans.bridge import differentiable
from bayestpp.scans.jit import inline, jit
from bayestpp.scans.rows import NONE, Rows


def mixture_terms(rows: Rows, groups: int, mass: Tensor, rate: Tensor) -> tuple[Tensor, Tensor]:
    """The excitation at the scored events, (S, E), and its integral by group, (S, groups).

    `mass` is (S, D, D, M), and `rate` is (S, D or 1, D, M), indexed [target, source].
    """
    E = int(np.count_nonzero(rows.target != NONE))
    spans = (rows.span_end, rows.span_risk, rows.span_group, rows.span_fresh, rows.risk_sets)
    scan = partial(_scan, rows.gap, rows.target, rows.source, *spans, E, mass.shape[-1])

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
    return values[:, :E], values[:, E:]


@jit
def _scan(
    gap: np.ndarray,
    target: np.ndarray,
    source: np.ndarray,
    span_end: np.ndarray,
    span_risk: np.ndarray,
    span_group: np.ndarray,
    span_fresh: np.ndarray,
    risk_sets: np.ndarray,
    E: int,
    M: int,
    mass: np.ndarray,
    rate: np.ndarray,
    terms: np.ndarray,
    gradients: tuple[np.ndarray, np.ndarray] | None,
) -> None:
    """Fill `terms`; or, given `gradients`, add to them those of the sum weighted by `terms`."""
    D, (T, J) = len(mass), rate.shape
    state, age, since, added = np.zeros((T, J)), np.zeros((T, J)), np.zeros(J), np.zeros(J)
    state_before, age_before = np.zeros((T, J)), np.zeros((T, J))
    row = event = 0
    for span in range(len(span_end)):
        if span_fresh[span]:
            state[:], age[:], state_before[:], age_before[:] = 0.0, 0.0, 0.0, 0.0
        for n in range(row, span_end[span]):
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
        row, slot = span_end[span], E + span_group[span]
        _advance(state, age, rate, since, np.uint64(0), np.uint64(J), 0.0)
        for k in range(D):
            if risk_sets[span_risk[span], k] == 0:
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
