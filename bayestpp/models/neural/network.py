"""The part of a neural model that is trained to a point: embedding, encoder and summary."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bayestpp.models.neural.encoders import Encoder
from bayestpp.models.neural.fused import sparing
from bayestpp.models.neural.heads import CellHead, Head
from bayestpp.models.neural.layers import Layout, Noise, Weights, layer, linear, linear_layout
from bayestpp.models.neural.tokens import Steps, Tokens, as_array, beside
from bayestpp.scans.neural_steps import BUMPS, Net

PIECE = 2048
"""About how many steps a sweep reads at a time."""


@dataclass(frozen=True)
class Piece:
    """T steps of B `runs`: each place's summary, its step and if it is real; and the last state."""

    runs: np.ndarray
    summary: Tensor
    index: np.ndarray
    real: np.ndarray
    state: Tensor

    def scored(self, tokens: Tokens) -> tuple[np.ndarray, Tensor]:
        """The informative intervals that follow these steps, and the summaries, (1, K, F)."""
        intervals = np.where(self.real, tokens.informative[self.index], -1).ravel()
        places, summary = np.flatnonzero(intervals >= 0), self.summary.flatten(0, 1)
        return intervals[places], summary.index_select(0, beside(summary, places))[None]


@dataclass(frozen=True)
class Network:
    """From steps to the summaries that a head reads. Its weights are passed to each call.

    A gap enters as (log(gap + `scaling[0]`) - `scaling[1]`) / `scaling[2]`.
    """

    encoder: Encoder
    head: Head
    num_types: int
    num_covariates: int
    scaling: tuple[float, float, float]

    @cached_property
    def layout(self) -> Layout:
        H = self.encoder.hidden
        layout: Layout = {"types": ((self.num_types + 1, 2 * H), 0.5)}
        layout |= linear_layout("timing", len(BUMPS) + 4, H)
        if self.num_covariates:
            layout |= linear_layout("covariates", self.num_covariates, H, 0.3)
        return layout | self.encoder.layout() | self.head.layout(self.encoder)

    def blank(self, like: Tensor, count: int) -> Tensor:
        """The state of `count` sequences before their start."""
        return like.new_zeros(self.encoder.reach, count, self.encoder.memory_size)

    def run(
        self,
        weights: Weights,
        steps: Steps,
        state: Tensor,
        count: np.ndarray | None,
        noise: Noise | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Each step's summary, (T, B, F), and each sequence's state after `count` (B,) steps.

        Without a `count`, the state stays as it was.
        """
        drop = noise.drop if noise else lambda x: x
        gaps = beside(state, np.nan_to_num(steps.gaps).clip(max=1e3))
        x = self._embed(weights, steps)
        history, memory = self.encoder.run(weights, drop(x), gaps, state)
        if not isinstance(self.head, CellHead):  # which reads the cells themselves
            history = torch.cat([drop(self.encoder.read(history)), x], -1)
        if count is not None:
            last = (count + np.arange(len(state))[:, None]) * len(count) + np.arange(len(count))
            memory = torch.cat([state, memory]).flatten(0, 1)
            state = memory.index_select(0, beside(state, last.ravel())).view_as(state)
        return self.head.summarise(weights, history), state

    def _embed(self, weights: Weights, steps: Steps) -> Tensor:
        """The mean embedding of each step's types, which also modulates that of its gap."""
        table, shape = weights["types"], steps.gaps.shape
        sizes, types = np.diff(steps.offsets), beside(table, steps.types)
        kinds = table.index_select(0, types)
        if len(types) > len(sizes):
            owner = beside(table, np.repeat(np.arange(len(sizes)), sizes))
            kinds = kinds.new_zeros(len(sizes), kinds.shape[1]).index_add(0, owner, kinds)
            kinds = kinds / beside(table, sizes)[:, None]
        level, gain = kinds.unflatten(0, shape).chunk(2, -1)
        timing = linear(weights, "timing", self._timing(table, steps.gaps, sizes.reshape(shape)))
        x = torch.addcmul(level + timing, gain, timing)
        if self.num_covariates:
            x = x + linear(weights, "covariates", beside(table, steps.covariates))
        return x

    def _timing(self, like: Tensor, gaps: np.ndarray, sizes: np.ndarray) -> Tensor:
        floor, centre, spread = self.scaling
        z = ((np.log(gaps + floor) - centre) / spread).clip(-4.0, 4.0)
        length = np.nan_to_num(gaps).clip(max=30.0) / 4  # lets a recurrence add up elapsed time
        columns = [np.nan_to_num(z) / 2, np.isnan(z), np.log(sizes), length]
        plain = beside(like, np.stack(columns, -1))
        bumps = functional.relu(1 - (2 * plain[..., :1] - beside(like, BUMPS)).abs() / 1.25)
        return torch.cat([plain, bumps * (1 - plain[..., 1:2])], -1)

    def sweep(
        self,
        weights: Weights,
        tokens: Tokens,
        first: np.ndarray,
        count: np.ndarray,
        state: Tensor | None = None,
    ) -> Iterator[Piece]:
        """Read runs of `count` steps in pieces: short runs side by side, and a long one in turn.

        A single run may go on from a `state`.
        """
        order, like = np.argsort(-count, kind="stable"), weights["types"]
        numbers = 16 * self.encoder.hidden * len(tokens)
        while len(order):
            runs, order = np.split(order, [max(PIECE // count[order[0]], 1)])
            now = self.blank(like, len(runs)) if state is None else state
            for done in range(0, count[runs[0]], PIECE):
                some = np.minimum(count[runs] - done, PIECE)
                steps, index, real = tokens.read(first[runs] + done, some)
                run = partial(self.run, steps=steps, count=some)
                summary, now = sparing(numbers, run, weights, state=now)
                yield Piece(runs, summary, index, real, now)

    def compiled(
        self, weights: Weights, state: Tensor, covariates: np.ndarray
    ) -> tuple[Net, np.ndarray, np.ndarray]:
        """This network for a compiled simulation, its states (K, ...) and embedded covariates."""
        inner, state = self.encoder.compiled(weights, state)
        table, nothing = weights["types"], (state.new_empty(0, 0), state.new_empty(0))
        summary = layer(weights, "summary") if "summary" in weights else nothing
        layers = [layer(weights, "timing"), summary, *inner]
        parts = [torch.cat([matrix.T.flatten(), bias]) for matrix, bias in layers]
        firsts = np.cumsum([0, *map(len, parts[:-1])])
        places = np.column_stack([firsts, [len(bias) for _, bias in layers]])
        added = table.new_zeros(len(covariates), self.encoder.hidden)
        if self.num_covariates:
            added = linear(weights, "covariates", beside(table, covariates))
        flat, form, paces = as_array(torch.cat(parts)), self.encoder.form, self.encoder.paces
        net = Net(form, flat, places, paces, as_array(table), tuple(self.scaling))  # type: ignore[arg-type]
        return net, as_array(state.transpose(0, 1)), as_array(added)
