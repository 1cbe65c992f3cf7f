"""Rank-normalised split R-hat and bulk effective sample size (Vehtari et al. 2021).

The tests hold these equal to ArviZ's. They are computed here because importing ArviZ takes longer
than most fits, and Pyro's version needs memory in the square of the draws.
"""

import numpy as np
from scipy.special import ndtri

_BLOCK = 2**20  # numbers at a time
_FEWEST_DRAWS = 8


def ess_and_rhat(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both figures for each entry of (chains, draws, ...); NaN for constants and short runs."""
    count, draws = chains.shape[:2]
    series, half = chains.reshape(count, draws, -1).transpose(2, 0, 1), draws // 2
    result = np.full((2, len(series)), np.nan)
    varying = np.flatnonzero((series.min((1, 2)) < series.max((1, 2))) & (draws >= _FEWEST_DRAWS))
    size = max(_BLOCK // (count * draws), 1)
    for start in range(0, len(varying), size):
        some = varying[start : start + size]
        x = np.concatenate([series[some, :, :half], series[some, :, -half:]], axis=1)
        bulk, tails = _scores(x), _scores(abs(x - np.median(x, (1, 2), keepdims=True)))
        with np.errstate(all="ignore"):
            result[:, some] = _ess(bulk), np.fmax(_rhat(bulk), _rhat(tails))
    ess, rhat = result.reshape(2, *chains.shape[2:])
    return np.asarray(ess), np.asarray(rhat)


def _scores(x: np.ndarray) -> np.ndarray:
    """Normal scores of each series' ranks, with ties given their mean rank."""
    ranks = np.empty(x.shape)
    for series, rank in zip(x, ranks, strict=True):
        _, index, ties = np.unique(series, return_inverse=True, return_counts=True)
        rank[...] = (np.cumsum(ties) - (ties - 1) / 2)[index].reshape(rank.shape)
    return ndtri((ranks - 0.375) / (x[0].size + 0.25))


def _variances(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Within chains, and over all."""
    return z.var(2, ddof=1).mean(1), z.var(2).mean(1) + z.mean(2).var(1, ddof=1)


def _rhat(z: np.ndarray) -> np.ndarray:
    within, overall = _variances(z)
    return np.sqrt(overall / within)


def _ess(z: np.ndarray) -> np.ndarray:
    """By Geyer's initial monotone sequence of autocorrelations, summed in pairs."""
    n, rows = z.shape[2], np.arange(len(z))
    power = abs(np.fft.rfft(z - z.mean(2, keepdims=True), 2 * n)) ** 2
    covariance = np.fft.irfft(power.mean(1))[:, :n] / n
    within, overall = _variances(z)
    rho = 1 - (within[:, None] - covariance) / overall[:, None]
    rho[:, 0] = 1
    pairs = rho[:, : (n - 1) // 2 * 2].reshape(len(z), -1, 2).sum(2)
    pairs[:, -1] = 0
    kept = np.minimum.accumulate(pairs, axis=1).clip(0)
    time = 2 * kept.sum(1) - 1 + rho[rows, 2 * (kept > 0).sum(1)].clip(0)
    return z[0].size / np.maximum(time, 1 / np.log10(z[0].size))
