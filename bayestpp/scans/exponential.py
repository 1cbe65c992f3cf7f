"""The exponential Hawkes log-likelihood and its gradient, in one pass over the events.

With R[d, s](t) = sum of exp(-beta[d, s] (t - t_j)) over earlier events j of type s,

    intensity_d(t) = mu[d] + sum_s alpha[d, s] beta[d, s] R[d, s](t),

and the excitation integrates over a span to alpha times the `spent` part of R: its value at the
start, plus the events added, less its value at the end. `age` is -dR/dbeta.

Both scans have the signature that `bridge.fused` takes, once their first arguments are bound.
"""

from functools import partial

import numpy as np

from bayestpp.scans import lanes
from bayestpp.scans.arithmetic import add_log, decay
from bayestpp.scans.bridge import ArrayFunction
from bayestpp.scans.exponential_wide import wide_shared_decay
from bayestpp.scans.jit import inline, jit
from bayestpp.scans.rows import NONE, Rows

_CHUNK = 1024  # rows whose decays are computed together, and stay in the first-level cache
MOST_LANES = 32


def exponential_scan(rows: Rows, *, shared: bool) -> ArrayFunction:
    """`scan(weights, mu, alpha, beta)`, with `beta` a scalar if `shared` and otherwise (D, D)."""
    D = rows.spans.risk_sets.shape[1]
    if not shared:
        return partial(_pair_decays, rows)
    if D > MOST_LANES:
        return partial(wide_shared_decay, rows)
    return partial(shared_decay, lanes.width_for(D), rows, None, None)


@inline
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@jit
def shared_decay(
    width: tuple[int, ...],
    rows: Rows,
    sums: np.ndarray | None,
    pulls: np.ndarray | None,
    weights: np.ndarray,
    mu: np.ndarray,
    alpha: np.ndarray,
    shared_beta: np.ndarray,
) -> tuple[np.ndarray | float, ...]:
    """For one decay, with each source's state in a lane of a vector register.

    It also serves as one term of a larger intensity, and then takes no logarithms: it adds the
    scored events' intensities to `sums`, or weighs them in the gradient by `pulls`.
    """
    (gap, target, source, _, spans), risk_sets = rows, rows.spans.risk_sets
    D, M, W, beta = len(mu), len(risk_sets), lanes.count(width), shared_beta[()]
    children, jump = np.zeros((D, W)), np.zeros((D + 1, W))  # jump[NONE + 1] stays 0
    background, offspring = np.zeros(M), np.zeros((M, W))  # summed over the types at risk
    for d in range(D):
        jump[d + 1, d] = 1.0
        for s in range(D):
            children[d, s] = alpha[d, s]
        for m in range(M):
            background[m] += risk_sets[m, d] * mu[d]
            lanes.accumulate(offspring, m, risk_sets[m, d] * lanes.load(width, children, d))
    exposure, all_spent, decays = np.zeros(M), np.zeros((M, W)), np.empty(_CHUNK)
    values, d_mu, d_gain = np.zeros(len(weights)), np.zeros(D), np.zeros((D, W))
    state = age = d_beta = only_gain = lanes.zeros(width)
    only_mu = 0.0
    row = slot = chunk_start = chunk_end = 0
    for j in range(len(spans.end)):
        if spans.fresh[j]:
            state = age = lanes.zeros(width)
        m, weight = spans.risk[j], weights[spans.group[j]]
        spent, age_before, total, product = state, age, 0.0, 1.0
        while row < spans.end[j]:
            if row == chunk_end:
                chunk_start, chunk_end = row, min(row + _CHUNK, len(gap))
                for i in range(np.uint64(chunk_end - chunk_start)):
                    decays[i] = decay(beta * gap[np.uint64(chunk_start) + i])
            last = min(spans.end[j], chunk_end)
            for n in range(np.uint64(row), np.uint64(last)):  # unsigned: no wrap-around checks
                kept = decays[n - np.uint64(chunk_start)]
                state *= kept
                age = age * kept + gap[n] * state
                if target[n] != NONE:
                    d = np.uint32(0 if W == 1 else target[n])  # type: ignore[assignment]
                    gains = lanes.load(width, children, d)
                    intensity = mu[d] + beta * lanes.total(gains * state)
                    if sums is not None:
                        sums[slot] += intensity
                        inverse = 0.0
                    elif pulls is not None:
                        inverse = pulls[slot]
                    else:
                        total, product = add_log(total, product, intensity)
                        inverse = weight / intensity
                    slot += 1
                    d_beta -= (inverse * beta) * (gains * age)
                    if W == 1:  # one type's sums stay in registers
                        only_mu += inverse
                        only_gain += inverse * state
                    else:
                        d_mu[d] += inverse
                        lanes.accumulate(d_gain, d, inverse * state)
                added = lanes.load(width, jump, source[n] + 1)
                state += added
                spent += added
            row = last
        litter = lanes.load(width, offspring, m)
        integral = background[m] * spans.length[j] + lanes.total(litter * (spent - state))
        values[spans.group[j]] += total + np.log(product) - integral
        exposure[m] += weight * spans.length[j]
        lanes.accumulate(all_spent, m, weight * (spent - state))
        d_beta -= weight * litter * (age - age_before)
    d_mu[0] += only_mu
    lanes.accumulate(d_gain, 0, only_gain)
    d_alpha = np.empty((D, D))
    for d in range(D):
        d_beta += lanes.load(width, children, d) * lanes.load(width, d_gain, d)
        for s in range(D):
            d_alpha[d, s] = beta * d_gain[d, s]
        for m in range(M):
            d_mu[d] -= risk_sets[m, d] * exposure[m]
            for s in range(D):
                d_alpha[d, s] -= risk_sets[m, d] * all_spent[m, s]
    return values, d_mu, d_alpha, lanes.total(d_beta)


@jit
def _pair_decays(
    rows: Rows,
    weights: np.ndarray,
    mu: np.ndarray,
    alpha: np.ndarray,
    beta: np.ndarray,
) -> tuple[np.ndarray | float, ...]:
    """O(D) per event: column s of R is kept as it was `since[s]` ago, at the last event of s."""
    (gap, target, source, _, spans), risk_sets = rows, rows.spans.risk_sets
    D = len(mu)
    values, d_mu = np.zeros(len(weights)), np.zeros(D)
    d_alpha, d_beta = np.zeros((D, D)), np.zeros((D, D))
    state, age, since, added = np.zeros((D, D)), np.zeros((D, D)), np.zeros(D), np.zeros(D)
    state_before, age_before = np.zeros((D, D)), np.zeros((D, D))
    now, aged, kept = np.empty(D), np.empty(D), np.empty(D)
    beta_by_source = beta.T.copy()  # state and age are [source, target] too
    row = 0
    for j in range(len(spans.end)):
        at_risk, weight = risk_sets[spans.risk[j]], weights[spans.group[j]]
        if spans.fresh[j]:
            state[:], age[:], state_before[:], age_before[:] = 0.0, 0.0, 0.0, 0.0
        total, product = 0.0, 1.0
        for n in range(row, spans.end[j]):
            for s in range(D):
                since[s] += gap[n]
            d = target[n]
            if d != NONE:
                for s in range(D):
                    kept[s] = decay(beta[d, s] * since[s])
                intensity = mu[d]
                for s in range(D):
                    now[s] = state[s, d] * kept[s]
                    aged[s] = age[s, d] * kept[s] + since[s] * now[s]
                    intensity += alpha[d, s] * beta[d, s] * now[s]
                total, product = add_log(total, product, intensity)
                inverse = weight / intensity
                d_mu[d] += inverse
                for s in range(D):
                    d_alpha[d, s] += inverse * beta[d, s] * now[s]
                    d_beta[d, s] += inverse * alpha[d, s] * (now[s] - beta[d, s] * aged[s])
            if source[n] != NONE:
                _advance(state, age, beta_by_source, since, source[n], 1.0)
                added[source[n]] += 1.0
        row = spans.end[j]
        for s in range(D):
            _advance(state, age, beta_by_source, since, s, 0.0)
            d_mu[s] -= weight * at_risk[s] * spans.length[j]
            for d in range(D):
                spent = at_risk[d] * (state_before[s, d] + added[s] - state[s, d])
                total -= alpha[d, s] * spent
                d_alpha[d, s] -= weight * spent
                d_beta[d, s] -= weight * at_risk[d] * alpha[d, s] * (age[s, d] - age_before[s, d])
                state_before[s, d], age_before[s, d] = state[s, d], age[s, d]
            added[s] = 0.0
        values[spans.group[j]] += total + np.log(product) - _dot(at_risk, mu) * spans.length[j]
    return values, d_mu, d_alpha, d_beta


@inline
def _advance(
    state: np.ndarray, age: np.ndarray, beta: np.ndarray, since: np.ndarray, s: int, jump: float
) -> None:
    """Bring source s up to the present, then add `jump`."""
    lag, since[s] = since[s], 0.0
    for d in range(state.shape[1]):
        kept = decay(beta[s, d] * lag)
        age[s, d] = (age[s, d] + lag * state[s, d]) * kept
        state[s, d] = state[s, d] * kept + jump
