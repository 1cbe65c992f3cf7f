"""Intensities and likelihoods along observed sequences, derived from the next-event law."""

import numpy as np
import torch
from torch import Tensor

from bayestpp.data.windows import Cuts, Groups
from bayestpp.process.draws import Draws, blocks
from bayestpp.process.law import Law


def intensity(draws: Draws, times: np.ndarray) -> Tensor:
    """Each type's intensity at `times` (B, Q), (S, B, Q, D)."""
    return _at(draws, times, None)[0]


def cumulative_intensity(draws: Draws, low: np.ndarray, high: np.ndarray) -> Tensor:
    """The integral of the intensity between `low` (B, Q or 1) and `high`, (S, B, Q, D)."""
    windows, base = draws.windows, low.min(1)
    first = windows.locate(np.arange(len(windows)), base, inclusive=True)
    intervals = windows.intervals_from(base, first)
    lengths = torch.tensor(intervals.length)[:, None]
    ends, parts = np.concatenate([low, high], axis=1), []
    for s in blocks(len(draws), len(intervals) * windows.D):
        each = draws[s].map(lambda law, wait: law.cumulative(wait), intervals.cuts, lengths)[
            :, :, 0
        ]
        before = torch.cat([torch.zeros_like(each[:, :1]), each[:, :-1].cumsum(1)], 1)
        rest, upto = _at(draws[s], ends, base)
        # A sequence's final silence has the same `upto` as the next one's first interval.
        rank = intervals.cuts.upto + intervals.cuts.sequence
        before = before[:, np.searchsorted(rank, upto + np.arange(len(windows))[:, None])]
        Q = low.shape[1]
        parts.append((before[:, :, Q:] - before[:, :, :Q]) + (rest[:, :, Q:] - rest[:, :, :Q]))
    return torch.cat(parts)


def log_likelihood(draws: Draws, groups: Groups) -> Tensor:
    """The log-likelihood of any model in which tied events share one history, (S, groups)."""
    windows, intervals = draws.windows, draws.windows.intervals
    events = np.flatnonzero(windows.scored)
    ended, index = intervals.of(events), torch.tensor(groups.index)
    lengths = torch.tensor(intervals.length)[:, None]

    def terms(law: Law, wait: Tensor) -> Tensor:
        return torch.cat([law.hazard(wait)[:, :, 0], law.total(wait)], -1)

    parts = []
    for s in blocks(len(draws), len(intervals) * windows.D):
        each = draws[s].map(terms, intervals.cuts, lengths)
        values = each.new_zeros(len(each), groups.count).index_add(1, index, -each[:, :, -1])
        parts.append(values.index_add(1, index[ended], each[:, ended, windows.types[events]].log()))
    return torch.cat(parts)


def _at(draws: Draws, times: np.ndarray, base: np.ndarray | None) -> tuple[Tensor, np.ndarray]:
    """The hazard at `times`; or, given `base` (B,), its integral since `base` or the last event.

    Returns the values, (S, B, Q, D), and the packed index (B, Q) past each query's history.
    """
    windows = draws.windows
    order = np.argsort(times, axis=1, kind="stable")
    time = np.take_along_axis(times, order, axis=1).ravel()
    sequence = np.repeat(np.arange(len(windows)), times.shape[1])
    upto = windows.locate(sequence, time, inclusive=base is not None)
    # Ask from the last event on, as the likelihood does: some laws condition on silence.
    last = windows.times[np.maximum(upto - 1, 0)] if len(windows.times) else time
    seen = upto > windows.offsets[sequence]
    if base is None:
        since = np.where(seen, last, np.minimum(time, windows.start[sequence]))
    else:
        since = np.maximum(np.where(seen, last, -np.inf), base[sequence])

    def question(law: Law, wait: Tensor) -> Tensor:
        return (law.hazard(wait) if base is None else law.cumulative(wait))[:, :, 0]

    wait = torch.tensor(time - since)[:, None]
    values = draws.map(question, Cuts(sequence, upto, since), wait, keeps=windows.D)
    back = np.argsort(order, axis=1) + times.shape[1] * np.arange(len(windows))[:, None]
    return values[:, back], upto[back]
