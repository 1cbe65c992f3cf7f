"""Exponentially decayed event counts at any cuts, for many decay rates at once."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from bayestpp.data.windows import Cuts, Windows
from bayestpp.scans.arithmetic import decay
from bayestpp.scans.bridge import call, differentiable
from bayestpp.scans.jit import jit

_FORGOTTEN = 600.0  # decay times, after which `decay` is exactly 0, so older events are skipped


def decayed_counts(rates: Tensor, windows: Windows, cuts: Cuts) -> Tensor:
    """Sum exp(-rates[s, m] (t - t_j)) over each cut's events j of type s.

    Parameters
    ----------
    rates
        (D, M): M rates for each source type, such as one per draw. Differentiable.

    Returns
    -------
    Tensor
        (K, D, M).
    """
    needs_gradient = rates.requires_grad and torch.is_grad_enabled()
    first = windows.offsets[cuts.sequence]
    scan = partial(_scan, windows.times, windows.types, first, cuts.upto, cuts.time, needs_gradient)
    return differentiable(scan, _backward, rates) if needs_gradient else call(scan, rates)[0]


def _backward(upstream: np.ndarray, rates: np.ndarray, ages: np.ndarray) -> list[np.ndarray]:
    return [-np.einsum("ksm,ksm->sm", upstream, ages)]


@jit
def _scan(
    times: np.ndarray,
    types: np.ndarray,
    first: np.ndarray,
    upto: np.ndarray,
    cut_times: np.ndarray,
    with_ages: bool,
    rates: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    (D, M), K = rates.shape, len(upto)
    counts, ages = np.empty((K, D, M)), np.empty((K if with_ages else 0, D, M))
    state, age, stamp = np.zeros((D, M)), np.zeros((D, M)), np.zeros(D)
    n, memory = 0, _FORGOTTEN / rates.min() if rates.size else np.inf
    for k in range(K):
        if k == 0 or first[k] != first[k - 1] or upto[k] < n:
            state[:], age[:], stamp[:], n = 0.0, 0.0, np.inf, first[k]
        if n < upto[k] and times[upto[k] - 1] - times[n] > memory > 0:
            state[:], age[:], stamp[:] = 0.0, 0.0, np.inf
            n += np.searchsorted(times[n : upto[k]], times[upto[k] - 1] - memory)
        while n < upto[k]:
            s = types[n]
            lag, stamp[s] = max(times[n] - stamp[s], 0.0), times[n]
            if with_ages:
                for m in range(M):
                    age[s, m] = (age[s, m] + lag * state[s, m]) * decay(rates[s, m] * lag)
            for m in range(M):
                state[s, m] = state[s, m] * decay(rates[s, m] * lag) + 1.0
            n += 1
        for s in range(D):
            lag = max(cut_times[k] - stamp[s], 0.0)
            for m in range(M):
                counts[k, s, m] = state[s, m] * decay(rates[s, m] * lag)
            if with_ages:
                for m in range(M):
                    ages[k, s, m] = (age[s, m] + lag * state[s, m]) * decay(rates[s, m] * lag)
    return counts, ages
