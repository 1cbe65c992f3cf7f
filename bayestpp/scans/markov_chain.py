"""Data laid out for the forward-backward scan, and that scan as differentiable operations."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from bayestpp import limits
from bayestpp.scans.bridge import call, differentiable, fused
from bayestpp.scans.jit import jit
from bayestpp.scans.markov import Spans, Sweep, Weights, forward_backward
from bayestpp.scans.markov_expm import SAFE_DECAY, exponentials, pull_back
from bayestpp.scans.markov_merge import Merged, merge
from bayestpp.scans.markov_paths import viterbi

HISTORY = -1
"""The group of rows that are filtered through but not scored."""

STAY, STEP = 0, 1
"""The two moves in discrete time: none, before a sequence's first step, and one transition."""

_IMPOSSIBLE = -100.0


class Patterns(NamedTuple):
    """What the rows saw, as a tree in which equal rows, and equal beginnings, are shared.

    Node i + 1 is node `parent[i]` plus the factor `code[i]`, and node 0 is nothing. Row r has the
    pattern `of_row[r]`, and pattern p is the node `node[p]`.
    """

    parent: np.ndarray
    code: np.ndarray
    node: np.ndarray
    of_row: np.ndarray


def patterns_of(count: int, *factors: tuple[np.ndarray, np.ndarray]) -> Patterns:
    """The patterns of `count` rows. Each of `factors` is rows, in order, and a code for each."""
    node, size = np.zeros(count, dtype=np.int64), 1
    keys = [np.empty(0, dtype=np.int64)]
    for rows, codes in factors:
        for chosen in _one_per_row(rows):
            index, distinct = pd.factorize(node[rows[chosen]] << 32 | codes[chosen])
            node[rows[chosen]] = size + index
            size += len(distinct)
            keys.append(distinct)
    of_row, used = pd.factorize(node)
    key = np.concatenate(keys)
    return Patterns(key >> 32, key & 0xFFFFFFFF, used, of_row.astype(np.int32))


def _one_per_row(rows: np.ndarray) -> Iterator[np.ndarray]:
    """The positions of each row's first entry, then of its second, and so on."""
    follows = np.append(rows[1:] == rows[:-1], False)
    chosen = np.flatnonzero(~np.roll(follows, 1)[: len(rows)])
    while len(chosen):
        yield chosen
        chosen = chosen[follows[chosen]] + 1


@dataclass(frozen=True, eq=False)
class Chain:
    """R rows in sequences, each a move of the hidden chain and then some factors.

    Its methods take the law of the first state (S,), the `dynamics`, and a `table` (C, S) of log
    factors by code. In discrete time the dynamics are one transition matrix. In continuous time
    they are rate matrices (G, S, S), and move m is exp(`dynamics[which[m]] * waits[m]`).

    Attributes
    ----------
    offsets
        Sequence b holds the rows `offsets[b]:offsets[b + 1]`.
    constants
        Log factors that are no parameters, such as masks; their codes follow the table's.
    """

    offsets: np.ndarray
    move: np.ndarray
    patterns: Patterns
    which: np.ndarray | None = None
    waits: np.ndarray | None = None
    constants: np.ndarray | None = None

    @cached_property
    def sequence(self) -> np.ndarray:
        """The sequence of each row, (R,)."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def spans(self, sequence: np.ndarray, end: np.ndarray) -> Spans:
        """Spans that stop just before the rows `end`, which are in order."""
        fresh = np.diff(sequence, prepend=-1) > 0
        return Spans(np.where(fresh, self.offsets[sequence], np.roll(end, 1)), end, fresh)

    @cached_property
    def each_row(self) -> Spans:
        return self.spans(self.sequence, np.arange(1, len(self.move) + 1))

    def sweep(
        self,
        spans: Spans,
        seeds: np.ndarray | None,
        initial: np.ndarray,
        dynamics: np.ndarray,
        table: np.ndarray,
        merged: Merged | None = None,
    ) -> Sweep:
        """`forward_backward`, with gradients in `dynamics` and `table` as its last two fields."""
        seen = self.patterns
        weights = Weights(initial, *self._moves(dynamics), self._log_emit(table))
        if finer := self._finer(dynamics, weights.moves):
            chain, row = finer
            spans = Spans(row[spans.begin], row[spans.end], spans.fresh)
            return chain.sweep(spans, seeds, initial, dynamics, table)
        out = merged and merged.sweep(seeds, weights)
        out = out or forward_backward(self.move, seen.of_row, spans, seeds, weights)
        if seeds is None:
            return out
        if self.which is None or self.waits is None:
            d_dynamics = out.d_moves[STEP]
        else:
            d_dynamics = pull_back(dynamics, self.which, self.waits, out.d_moves)
        counts = _share_out(*seen[:3], out.d_log_emit, len(table))
        return out._replace(d_moves=d_dynamics, d_log_emit=counts)

    def filter(self, spans: Spans, initial: Tensor, dynamics: Tensor, table: Tensor) -> Tensor:
        """The state probabilities at the end of each span, (P, J, S), for P draws.

        What a draw holds impossible counts as very unlikely, so that there is always an answer.
        """

        def forward(*arrays: np.ndarray) -> list[np.ndarray]:
            states = np.stack([self.sweep(spans, None, *x)[1] for x in zip(*arrays, strict=True)])
            return [states, states.copy()]

        def backward(upstream: np.ndarray, *saved: np.ndarray) -> list[np.ndarray]:
            seeds = upstream - (upstream * saved[3]).sum(-1, keepdims=True)
            return _stacked(
                [self.sweep(spans, *x)[3:] for x in zip(seeds, *saved[:3], strict=True)]
            )

        return differentiable(forward, backward, initial, dynamics, table.clamp(min=_IMPOSSIBLE))

    def smooth(self, initial: np.ndarray, dynamics: np.ndarray, table: np.ndarray) -> np.ndarray:
        """The state probabilities after each row, given its whole sequence, (R, S)."""
        seeds = np.roll(self.each_row.fresh, -1)[:, None] * np.ones(len(initial))
        return self.sweep(self.each_row, seeds, initial, dynamics, table.clip(_IMPOSSIBLE)).smoothed

    def decode(self, initial: np.ndarray, dynamics: np.ndarray, table: np.ndarray) -> np.ndarray:
        """Each row's state on the most likely path, (R,)."""
        moves = self._moves(dynamics)[0]
        if finer := self._finer(dynamics, moves):
            return finer[0].decode(initial, dynamics, table)[finer[1][1:] - 1]
        with np.errstate(divide="ignore"):
            logs = np.log(initial), np.log(moves)
        log_emit = self._log_emit(table.clip(_IMPOSSIBLE))
        return viterbi(self.move, self.patterns.of_row, self.offsets, *logs, log_emit)

    def _moves(self, dynamics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.which is None or self.waits is None:
            return np.array([np.eye(len(dynamics)), dynamics]), np.zeros(2)
        return exponentials(dynamics, self.which, self.waits)

    def _finer(self, dynamics: np.ndarray, moves: np.ndarray) -> "tuple[Chain, np.ndarray] | None":
        """This chain with long waits cut into pieces, and where each row now begins; or None.

        If some moves are impossible, a state that a long wait all but empties is never refilled,
        and one matrix has too little range to keep it for the later rows that may demand it.
        """
        S = dynamics.shape[-1]
        if self.which is None or self.waits is None or (dynamics[:1] > 0).sum() >= S * (S - 1):
            return None
        decay = -np.einsum("gss->gs", dynamics).min(1)[self.which] * self.waits / SAFE_DECAY
        lost = (np.einsum("mss->ms", moves).min(1) < 1e-100) & np.isfinite(decay)
        if not (pieces := np.where(lost, np.ceil(decay), 1).clip(1)).max(initial=1) > 1:
            return None
        remedy = "Give every switching rate a positive value, however small."
        limits.check(pieces[self.move].sum(), "MAX_STEPS", "pieces of long silences", remedy)
        row = np.append(0, np.cumsum(pieces[self.move].astype(np.int64)))
        seen = self.patterns
        of_row = np.full(row[-1], len(seen.node), dtype=np.int32)  # all but last pieces see nothing
        of_row[row[1:] - 1] = seen.of_row
        return replace(
            self,
            offsets=row[self.offsets],
            move=np.repeat(self.move, np.diff(row)),
            patterns=seen._replace(node=np.append(seen.node, 0), of_row=of_row),
            waits=self.waits / pieces,
        ), row

    def _log_emit(self, table: np.ndarray) -> np.ndarray:
        whole = table if self.constants is None else np.concatenate([table, self.constants])
        return _add_up(*self.patterns[:3], whole)


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A chain whose spans each add to one of `count` groups, or are `HISTORY`."""

    chain: Chain
    spans: Spans
    group: np.ndarray
    count: int
    merged: Merged | None

    @classmethod
    def of(cls, chain: Chain, group: np.ndarray, count: int, S: int) -> "Likelihood":
        """From the group of each row, (R,), for S states."""
        closes = (np.diff(group, append=-2) != 0) | (np.diff(chain.sequence, append=-1) != 0)
        last = np.flatnonzero(closes)
        spans = chain.spans(chain.sequence[last], last + 1)
        merged = merge(chain.move, chain.patterns.of_row, spans, S)
        return cls(chain, spans, group[last], count, merged)

    def by_sequence(self) -> "Likelihood":
        """The same, with each sequence as a group."""
        group = np.where(self.group == HISTORY, HISTORY, self.chain.sequence[self.spans.begin])
        return replace(self, group=group, count=len(self.chain.offsets) - 1)

    def __call__(self, initial: Tensor, dynamics: Tensor, table: Tensor) -> Tensor:
        """The log-likelihood of each group under P draws, (P, groups)."""
        if any(x.requires_grad for x in (initial, dynamics, table)):
            return fused(self.scan, self.count, initial, dynamics, table)

        def forward(*arrays: np.ndarray) -> list[np.ndarray]:
            return [np.stack([self.values(*x) for x in zip(*arrays, strict=True)])]

        return call(forward, initial, dynamics, table)[0]

    def values(self, initial: np.ndarray, dynamics: np.ndarray, table: np.ndarray) -> np.ndarray:
        return self._sweep(None, initial, dynamics, table)[0]

    def scan(self, weights: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        """The groups' values, and the gradients of `weights @ values`."""
        seeds = _seeds(weights, self.group, self.spans.fresh, len(arrays[0]))
        values, out = self._sweep(seeds, *arrays)
        return [values, *out[3:]]

    def _sweep(
        self, seeds: np.ndarray | None, initial: np.ndarray, dynamics: np.ndarray, table: np.ndarray
    ) -> tuple[np.ndarray, Sweep]:
        out = self.chain.sweep(self.spans, seeds, initial, dynamics, table, self.merged)
        return np.bincount(self.group + 1, out.values, self.count + 1)[1:].astype(float), out


@jit
def _seeds(weights: np.ndarray, group: np.ndarray, fresh: np.ndarray, S: int) -> np.ndarray:
    """A span's value is the log of its forward sum less that of the span before it."""
    seeds = np.zeros((len(group), S))
    for j in range(len(group)):
        for s in range(0 if group[j] == HISTORY else S):
            seeds[j, s] += weights[group[j]]
            if not fresh[j]:
                seeds[j - 1, s] -= weights[group[j]]
    return seeds


def _stacked(draws: list[tuple[np.ndarray, ...]]) -> list[np.ndarray]:
    return [np.stack(outputs) for outputs in zip(*draws, strict=True)]


@jit
def _add_up(
    parent: np.ndarray, code: np.ndarray, node: np.ndarray, table: np.ndarray
) -> np.ndarray:
    """Each pattern's sum of log factors."""
    S = table.shape[1]
    sums, result = np.empty((len(parent) + 1, S)), np.empty((len(node), S))
    sums[0] = 0.0
    for i in range(len(parent)):
        above, factor = np.uint64(parent[i]), np.uint64(code[i])
        for s in range(S):
            sums[i + 1, s] = sums[above, s] + table[factor, s]
    for p in range(len(node)):
        for s in range(S):
            result[p, s] = sums[node[p], s]
    return result


@jit
def _share_out(
    parent: np.ndarray, code: np.ndarray, node: np.ndarray, counts: np.ndarray, codes: int
) -> np.ndarray:
    """The transpose of `_add_up`, for the first `codes` factors."""
    S = counts.shape[1]
    sums, result = np.zeros((len(parent) + 1, S)), np.zeros((codes, S))
    for p in range(len(node)):
        for s in range(S):
            sums[node[p], s] = counts[p, s]
    for i in range(len(parent) - 1, -1, -1):
        above, factor = np.uint64(parent[i]), np.uint64(code[i])
        for s in range(S):
            sums[above, s] += sums[i + 1, s]
            if factor < codes:
                result[factor, s] += sums[i + 1, s]
    return result
