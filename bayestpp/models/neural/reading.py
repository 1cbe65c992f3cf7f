"""A trained network's reading of a data set, done only as far as it is asked for."""

from bisect import bisect_right, insort
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from bayestpp.models.neural.layers import Weights
from bayestpp.models.neural.network import Network, Piece
from bayestpp.models.neural.tokens import Tokens, beside

_LONG = 256  # steps, from which a history's state is kept and not found again


class Reading:
    """The summaries and states that one network gives the steps of `tokens`."""

    def __init__(self, network: Network, weights: Weights, tokens: Tokens) -> None:
        self.network, self.weights, self.tokens = network, weights, tokens
        self._known: dict[int, tuple[Tensor, Tensor]] = {}
        self._known_steps = [-1]

    def summaries(self, steps: np.ndarray) -> Tensor:
        """(K, F). A forecast needs only the last of each sequence, which saves keeping the rest."""
        sequence = self.tokens.sequence[steps]
        if "_every" in vars(self) or (steps + 1 < self.tokens.offsets[sequence + 1]).any():
            return self._every.index_select(0, beside(self._every, steps))
        return self._last.index_select(0, beside(self._last, sequence))

    def resume(self, steps: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor, Tensor]]:
        """Which of `steps`, their summaries and the states after them, a few at a time."""
        first = self.tokens.offsets[self.tokens.sequence[steps]]
        first = np.maximum(first, steps + 1 - self.network.encoder.span).astype(int)
        count = steps + 1 - first
        short, long = np.flatnonzero(count < _LONG), np.flatnonzero(count >= _LONG)
        for piece in self._sweep(first[short], count[short]):
            last = beside(piece.summary, piece.real.sum(0) - 1)
            yield short[piece.runs], piece.summary[last, range(len(last))], piece.state
        for k in long[np.argsort(steps[long])]:
            yield np.array([k]), *self._after(int(first[k]), int(steps[k]))

    def _after(self, first: int, step: int) -> tuple[Tensor, Tensor]:
        """Read one long history, going on from the latest known step in it."""
        if step not in self._known:
            latest, state = self._known_steps[bisect_right(self._known_steps, step) - 1], None
            if latest >= first:
                first, state = latest + 1, self._known[latest][1]
            for piece in self._sweep(np.array([first]), np.array([step + 1 - first]), state):
                found = piece.summary[-1].clone(), piece.state
            self._known[step] = found
            insort(self._known_steps, step)
        return self._known[step]

    @cached_property
    def _last(self) -> Tensor:
        ends = self.tokens.offsets[1:] - 1
        return _placed(len(ends), (part[:2] for part in self.resume(ends)))

    @cached_property
    def _every(self) -> Tensor:
        pieces = self._sweep(self.tokens.offsets[:-1], np.diff(self.tokens.offsets))
        parts = ((x.index[x.real], x.summary[beside(x.summary, x.real)]) for x in pieces)
        return _placed(len(self.tokens), parts)

    @torch.no_grad()
    def _sweep(
        self, first: np.ndarray, count: np.ndarray, state: Tensor | None = None
    ) -> Iterator[Piece]:
        yield from self.network.sweep(self.weights, self.tokens, first, count, state)


def _placed(count: int, parts: Iterator[tuple[np.ndarray, Tensor]]) -> Tensor:
    """Gather rows that come with their places."""
    whole = torch.empty(0)
    for places, rows in parts:
        whole = whole if len(whole) else rows.new_empty(count, rows.shape[1])
        whole.index_copy_(0, beside(rows, places), rows)
    return whole
