"""The shared-decay scan of `exponential`, for more types than vector registers hold.

An event leaves the other types' states alone: R[s] is exp(-beta clock) `grown`[s], where `grown`
sums exp(beta t_j), and -dR/dbeta has `timed`, the sum of t_j exp(beta t_j). Times count from an
epoch, which moves up before these overflow.
"""

import numpy as np

from bayestpp.scans.arithmetic import add_log, decay
from bayestpp.scans.jit import inline, reordered
from bayestpp.scans.rows import NONE, Rows

_LONGEST = 100.0  # an epoch, in decay times


@inline
def _new_epoch(grown: np.ndarray, timed: np.ndarray, clock: float, beta: float) -> None:
    """Afterwards, `grown` is R and `timed` is dR/dbeta."""
    kept = decay(beta * clock)
    for s in range(len(grown)):
        factor = kept if grown[s] * kept > 1e-250 else 0.0  # subnormal numbers are slow
        timed[s] = (timed[s] - clock * grown[s]) * factor
        grown[s] *= factor


@reordered
def wide_shared_decay(
    rows: Rows,
    weights: np.ndarray,
    mu: np.ndarray,
    alpha: np.ndarray,
    shared_beta: np.ndarray,
) -> tuple[np.ndarray | float, ...]:
    (gap, target, source, _, spans), risk_sets = rows, rows.spans.risk_sets
    D, M, beta = len(mu), len(risk_sets), shared_beta[()]
    children, background, offspring = alpha.copy(), np.zeros(M), np.zeros((M, D))
    for m in range(M):
        for d in range(D):
            background[m] += risk_sets[m, d] * mu[d]
            for s in range(D):
                offspring[m, s] += risk_sets[m, d] * children[d, s]
    values, d_mu, d_gain, d_beta = np.zeros(len(weights)), np.zeros(D), np.zeros((D, D)), 0.0
    exposure, all_spent = np.zeros(M), np.zeros((M, D))
    grown, timed, spent, slope_before = np.zeros(D), np.zeros(D), np.zeros(D), np.zeros(D)
    for j in range(len(spans.end)):
        if spans.fresh[j]:
            grown[:], timed[:] = 0.0, 0.0
        for s in range(D):
            spent[s], slope_before[s] = grown[s], timed[s]
        m, weight = spans.risk[j], weights[spans.group[j]]
        total, product, clock = 0.0, 1.0, 0.0
        for n in range(spans.end[j - 1] if j else 0, spans.end[j]):
            clock += gap[n]
            if beta * clock > _LONGEST:
                _new_epoch(grown, timed, clock, beta)
                clock = 0.0
            kept = decay(beta * clock)
            if target[n] != NONE:
                d, level, moment = np.uint32(target[n]), 0.0, 0.0  # type: ignore[assignment]
                for s in range(D):
                    level += children[d, s] * grown[s]
                    moment += children[d, s] * timed[s]
                intensity = mu[d] + beta * kept * level
                total, product = add_log(total, product, intensity)
                d_mu[d] += weight / intensity
                share = weight / intensity * kept
                d_beta += share * (level - beta * (clock * level - moment))
                for s in range(D):
                    d_gain[d, s] += share * grown[s]
            if source[n] != NONE:
                grown[source[n]] += 1 / kept
                timed[source[n]] += clock / kept
                spent[source[n]] += 1.0
        _new_epoch(grown, timed, clock, beta)
        for s in range(D):
            total -= offspring[m, s] * (spent[s] - grown[s])
            all_spent[m, s] += weight * (spent[s] - grown[s])
            d_beta += weight * offspring[m, s] * (timed[s] - slope_before[s])
        values[spans.group[j]] += total + np.log(product) - background[m] * spans.length[j]
        exposure[m] += weight * spans.length[j]
    d_alpha = beta * d_gain
    for m in range(M):
        for d in range(D):
            d_mu[d] -= risk_sets[m, d] * exposure[m]
            for s in range(D):
                d_alpha[d, s] -= risk_sets[m, d] * all_spent[m, s]
    return values, d_mu, d_alpha, d_beta
