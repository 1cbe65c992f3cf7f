"""Log predictive scores: likelihoods averaged over draws before the logarithm."""

from collections.abc import Iterator
from math import inf, log
from typing import NamedTuple

import numpy as np
import torch

from bayestpp.data.windows import Groups, Windows
from bayestpp.models.neural.model import Neural
from bayestpp.process.draws import Draws, blocks

ALL_DRAWS = 1e8
"""Draws x intervals x the model's size, up to which no draw is left out."""
TOLERANCE = 2e-4
"""The error in a log score per event that leaving out draws may cause."""


class Score(NamedTuple):
    """Each group's log score, the draws it took, and the likelihoods' mean relative variance."""

    values: np.ndarray
    draws: int
    spread: float


def each_interval(windows: Windows) -> Groups:
    count = len(windows.intervals)
    return windows.cached("each interval", lambda: Groups(np.arange(count), count))


@torch.no_grad()
def log_score(draws: Draws, groups: Groups, thin: bool = True) -> Score:
    """The log of each group's mean likelihood.

    With `thin`, large data take the leading draws only, doubling them until the estimated bias and
    Monte Carlo error per event are both under `TOLERANCE`, or a tenth of it while draws are cheap.
    """
    model, windows, S = draws.model, draws.windows, len(draws)
    cost, events = len(windows.intervals) * model.law_size, max(windows.num_scored.sum(), 1)
    first = second = torch.full((groups.count,), -inf, dtype=torch.float64)
    totals, done = [], 0
    affordable = int(ALL_DRAWS / cost)
    goal = min(max(affordable // 16, 8), S) if thin and affordable < S else S
    while True:
        for some in _batches(draws[done:goal]):
            values = model.score(some.parameters, windows, groups)
            first = torch.logaddexp(first, values.logsumexp(0))
            second = torch.logaddexp(second, (2 * values).logsumexp(0))
            totals.append(values.sum(1))
        spread = float((goal * (second - 2 * first).exp() - 1).nan_to_num(0.0).sum()) / events
        missed = 1 / goal - 1 / S
        noise = float(torch.cat(totals).var(correction=0) * missed) ** 0.5 / events
        tolerance = TOLERANCE / 10 if goal < affordable else TOLERANCE
        if goal == S or (spread * missed / 2 < tolerance and noise < tolerance):
            return Score((first - log(goal)).numpy(), goal, spread)
        done, goal = goal, min(2 * goal, S)


def _batches(draws: Draws) -> Iterator[Draws]:
    """Draws to score together. Those of one network share its work, and it bounds its memory."""
    intervals = len(draws.windows.intervals)
    if not isinstance(draws.model, Neural):
        return (draws[s] for s in blocks(len(draws), intervals * draws.model.law_size // 4))
    member = draws.parameters["member"]
    networks = (draws[member == m] for m in member.unique())
    return (own[s] for own in networks for s in blocks(len(own), intervals))
