"""Minibatches of rows for training a network, and the split on which training stops."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np
import torch
from torch import Tensor

from bayestpp.models.neural.law import score
from bayestpp.models.neural.layers import Noise, Weights
from bayestpp.models.neural.network import Network, Piece
from bayestpp.models.neural.tokens import ROW, Tokens, beside, spans
from bayestpp.process.draws import Parameters

HELD_OUT = 0.12
"""The share of rows on which a network stops training, when no validation data are given."""
_FEWEST_BATCHES, _ENOUGH_BATCHES = 4, 100


class Rows:
    """Sequences cut into rows of at most `size` steps.

    `slot` is where the state before a row is kept; the rows that open a sequence share slot 0.
    """

    def __init__(self, tokens: Tokens, size: int) -> None:
        lengths = np.diff(tokens.offsets)
        pieces = -(-lengths // size)
        sequence, depth = spans(np.zeros_like(pieces), pieces)
        self.first = tokens.offsets[sequence] + depth * lengths[sequence] // pieces[sequence]
        self.count = np.diff(self.first, append=len(tokens))
        self.continues = np.append(depth[1:] > 0, False)
        self.slot = np.cumsum(depth > 0) * (depth > 0)


@dataclass
class Feed:
    """Some rows of a data set, and the states that the network last left before them.

    A row starts from the state that its predecessor reached when last read, so gradients stay
    within a row while the history reaches back further.
    """

    network: Network
    tokens: Tokens
    rows: Rows
    chosen: np.ndarray
    before: Tensor

    @classmethod
    def of(cls, network: Network, tokens: Tokens, like: Tensor, fewest: int = 1) -> "Feed":
        """The rows with something to score, and those that lead into them.

        Rows are shortened, to no less than four steps, until there are about `fewest`.
        """
        useful = tokens.informative >= 0
        rows = Rows(tokens, int(np.clip(len(tokens) // fewest, 4, ROW)))
        scored = np.add.reduceat(useful, rows.first) > 0
        chosen = np.flatnonzero(scored | (rows.continues & np.roll(scored, -1)))
        before = network.blank(like, 1 + int(rows.continues.sum()))
        return cls(network, tokens, rows, chosen, before)

    def split(self, rng: np.random.Generator) -> tuple["Feed", "Feed"]:
        """Rows to train on, and rows held out. A single row has to serve as both."""
        order = rng.permutation(self.chosen)
        count = ceil(HELD_OUT * len(order))
        parts = order[count:] if len(order) > 1 else order, order[:count]
        train, held = (Feed(self.network, self.tokens, self.rows, x, self.before) for x in parts)
        return train, held

    @property
    def num_events(self) -> int:
        """The scored events that follow the steps of these rows; at least 1."""
        counts = np.append(self.tokens.counts, 0)[self.tokens.informative]
        return max(int(np.add.reduceat(counts, self.rows.first)[self.chosen].sum()), 1)

    def batches(self, size: int, rng: np.random.Generator | None = None) -> list[np.ndarray]:
        """One pass in batches of rows of about one length; with `rng`, in a random order."""
        lengths, count = self.rows.count[self.chosen], ceil(len(self.chosen) / size)
        if rng is None:
            return np.array_split(self.chosen[np.argsort(lengths, kind="stable")], count)
        order = np.argsort(lengths * rng.uniform(1.0, 1.5, len(lengths)))
        full = ceil(lengths.sum() / (size * ROW))  # very many short rows go more to a batch
        count = min(max(min(count, _ENOUGH_BATCHES), full, _FEWEST_BATCHES), len(order))
        parts = np.array_split(self.chosen[order], count)
        return [parts[k] for k in rng.permutation(count)]

    def endless(self, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        while True:
            yield from self.batches(size, rng)

    def log_likelihood(
        self, weights: Weights, head: Parameters, batch: np.ndarray, noise: Noise | None = None
    ) -> Tensor:
        """Of a batch of rows, with `time_scale` as the unit of time."""
        rows, before = self.rows, self.before
        steps, index, real = self.tokens.read(rows.first[batch], rows.count[batch])
        state = before.index_select(1, beside(before, rows.slot[batch]))
        going = np.flatnonzero(rows.continues[batch])
        count = rows.count[batch] if len(going) else None
        summary, state = self.network.run(weights, steps, state, count, noise)
        if len(going):
            following = beside(before, rows.slot[batch[going] + 1])
            before[:, following] = state.detach()[:, beside(before, going)]
        intervals, summary = Piece(batch, summary, index, real, state).scored(self.tokens)
        if not len(intervals):
            return summary.sum()
        return score(self.network.head, head, summary, self.tokens.targets(intervals), noise).sum()

    @torch.no_grad()
    def total(self, weights: Weights, head: Parameters) -> float:
        """The log-likelihood of all these rows."""
        size = max(2**22 // (ROW * self.network.head.cost(self.network.num_types)), 1)
        return sum(float(self.log_likelihood(weights, head, x)) for x in self.batches(size))
