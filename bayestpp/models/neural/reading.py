"""A trained network's reading of a data set, done only as far as it is asked for."""

from bisect import bisect_right, insort
from collections.abc import Iterator
from functools import cached_property
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from bayestpp.models.neural.encoders import GRUEncoder
from bayestpp.models.neural.layers import Weights
from bayestpp.models.neural.network import Network, Piece
from bayestpp.models.neural.tokens import Tokens, beside

_LONG = 256  # steps, from which a history's state is kept and not found again
_RECENT, _AGREED = 2048, 1e-14  # steps in which a GRU may first have forgotten, and how fully


class Reading:
    """The summaries and states that one network gives the steps of `tokens`."""

    def __init__(self, network: Network, weights: Weights, tokens: Tokens) -> None:
        self.network, self.weights, self.tokens = network, weights, tokens
        self._known: dict[int, tuple[Tensor, Tensor]] = {}
        self._known_steps = [-1]
        self._rows, self._start = torch.empty(0), len(tokens)  # summaries, known from that step on

    def summaries(self, steps: np.ndarray) -> Tensor:
        """(K, F). A forecast needs only the last of each sequence, which saves keeping the rest."""
        sequence, count = self.tokens.sequence[steps], len(self.tokens)
        if self._start == count and (steps + 1 == self.tokens.offsets[sequence + 1]).all():
            return self._last.index_select(0, beside(self._last, sequence))
        if (steps < self._start).any():
            self._read_from(max(min(steps.min(), 2 * self._start - count), 0))
        return self._rows.index_select(0, beside(self._rows, steps))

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
            self._known[step] = self._recalled(first, step) or self._run(first, step, state)
            insort(self._known_steps, step)
        return self._known[step]

    def _recalled(self, first: int, step: int) -> tuple[Tensor, Tensor] | None:
        """A GRU's summary and state from its latest steps alone, if it has forgotten the others.

        Its state lies in a cube. It has forgotten when runs from far corners end at one point.
        """
        count, blank = _RECENT, self.network.blank(self.weights["types"], 1)
        while isinstance(self.network.encoder, GRUEncoder) and 16 * count < step - first:
            signs = beside(blank, np.random.default_rng(0).choice([-1.0, 1.0], blank.shape))
            corners = blank + 1, blank - 1, signs, -signs
            found, *others = (self._run(step + 1 - count, step, x) for x in corners)
            if all((state - found[1]).abs().max() < _AGREED for _, state in others):
                return found
            count *= 4
        return None

    def _run(self, first: int, step: int, state: Tensor | None) -> tuple[Tensor, Tensor]:
        for piece in self._sweep(np.array([first]), np.array([step + 1 - first]), state):
            found = piece.summary[-1].clone(), piece.state
        return found

    @cached_property
    def _last(self) -> Tensor:
        ends = self.tokens.offsets[1:] - 1
        return _placed(torch.empty(0), len(ends), (part[:2] for part in self.resume(ends)))

    def _read_from(self, start: int) -> None:
        """Find the summaries from `start` up to those already known."""
        offsets, state = self.tokens.offsets, None
        if start - (first := offsets[self.tokens.sequence[start]]) > 16 * _RECENT:
            state = next(self.resume(np.array([start - 1])))[2]
        else:
            start = first
        edges = np.unique(offsets.clip(start, self._start))
        first, count, alone = edges[:-1], np.diff(edges), int(state is not None)
        head, rest = (first[:alone], count[:alone], state), (first[alone:], count[alone:])
        pieces = chain(self._sweep(*head), self._sweep(*rest))
        parts = ((x.index[x.real], x.summary[beside(x.summary, x.real)]) for x in pieces)
        self._rows, self._start = _placed(self._rows, len(self.tokens), parts), start

    @torch.no_grad()
    def _sweep(
        self, first: np.ndarray, count: np.ndarray, state: Tensor | None = None
    ) -> Iterator[Piece]:
        yield from self.network.sweep(self.weights, self.tokens, first, count, state)


def _placed(whole: Tensor, count: int, parts: Iterator[tuple[np.ndarray, Tensor]]) -> Tensor:
    """Put rows that come with their places in `whole`, which gets `count` rows if it has none."""
    for places, rows in parts:
        with torch.inference_mode(False):  # or it could not be filled further outside that mode
            whole = whole if len(whole) else rows.new_empty(count, rows.shape[1])
        whole.index_copy_(0, beside(rows, places), rows)
    return whole
