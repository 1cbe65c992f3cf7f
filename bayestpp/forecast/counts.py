"""Predictive distributions of event counts, by simulation."""

from collections.abc import Callable

import numpy as np

from bayestpp.data.windows import Cuts
from bayestpp.forecast.bands import BAND
from bayestpp.process.draws import BLOCK, Draws
from bayestpp.process.paths import Paths

SUMMARY = (*BAND, "median", "capped_fraction")
MIN_PATHS = 2_000
MAX_EVENTS = 100_000
"""The default cap on the events of one path."""


def simulate_counts(
    draws: Draws,
    cuts: Cuts,
    waits: np.ndarray,
    max_events: int,
    rng: np.random.Generator,
    keep: Callable[[Paths], np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Count the events of one path per draw and cut; `keep` may choose which events count.

    Returns the counts within `waits` (Q,), (S, K, Q, D), and whether the path had been cut short
    by then, (S, K, Q).
    """
    K, D = len(cuts), draws.windows.D
    edges, back = np.unique(waits, return_inverse=True)
    counts = np.empty((len(draws), K, len(edges), D), dtype=np.int32)
    capped = np.empty(counts.shape[:-1], dtype=bool)
    done, size = 0, 32
    while done < len(draws):  # as many draws at a time as the paths so far leave room for
        some = slice(done, done + size)
        paths = draws[some].simulate(cuts, edges[-1], max_events + 1, rng)
        lengths = paths.lengths.ravel()
        path = np.repeat(np.arange(len(lengths)), lengths)
        cell = (path * len(edges) + np.searchsorted(edges[:-1], paths.waits)) * D + paths.types
        cell = cell if keep is None else cell[keep(paths)]
        tally = np.bincount(cell, minlength=counts[some].size)
        counts[some] = tally.reshape(counts[some].shape).cumsum(2)
        cut_at = np.full(len(lengths), np.inf)
        cut_at[lengths > max_events] = paths.waits[np.cumsum(lengths)[lengths > max_events] - 1]
        capped[some] = cut_at.reshape(-1, K, 1) <= edges
        done += size
        size = int(np.clip(4 * BLOCK * size // (len(paths.waits) + 1), 1, 8 * size))
    return counts[:, :, back], capped[:, :, back]


def summarise_counts(counts: np.ndarray, capped: np.ndarray, prob: float) -> np.ndarray:
    """Stack `SUMMARY` over paths. The band's ends and the median are counts that occurred."""
    levels = [(1 - prob) / 2, (1 + prob) / 2, 0.5]
    ends = np.quantile(counts, levels, axis=0, method="inverted_cdf")
    fraction = np.broadcast_to(capped.mean(0)[..., None], counts.shape[1:])
    return np.stack([counts.mean(0), *ends, fraction])
