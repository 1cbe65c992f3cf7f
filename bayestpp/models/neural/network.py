"""The part of a neural model that is trained to a point: embedding, encoder and summary."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bayestpp.models.neural.encoders import Encoder
from bayestpp.models.neural.heads import CellHead, Head
from bayestpp.models.neural.layers import Layout, Noise, Weights, linear, linear_layout
from bayestpp.models.neural.tokens import Rows, Steps, Tokens, beside

_BUMPS = np.linspace(-2.5, 2.5, 9)  # where the features of a standardised log gap are centred
_ROWS_AT_ONCE = 256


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
        layout |= linear_layout("timing", len(_BUMPS) + 4, H)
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
        count: np.ndarray,
        noise: Noise | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Each step's summary, (T, B, F), and each sequence's state after `count` (B,) steps."""
        drop = noise.drop if noise else lambda x: x
        gaps = beside(state, np.nan_to_num(steps.gaps).clip(max=1e3))
        x = self._embed(weights, steps)
        history, memory = self.encoder.run(weights, drop(x), gaps, state)
        if not isinstance(self.head, CellHead):  # which reads the cells themselves
            history = torch.cat([drop(self.encoder.read(history)), x], -1)
        last = beside(state, count + np.arange(len(state))[:, None])
        state = torch.cat([state, memory])[last, beside(state, np.arange(len(count)))]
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
        bumps = functional.relu(1 - (2 * plain[..., :1] - beside(like, _BUMPS)).abs() / 1.25)
        return torch.cat([plain, bumps * (1 - plain[..., 1:2])], -1)

    def sweep(self, weights: Weights, tokens: Tokens, rows: Rows) -> tuple[Tensor, Tensor]:
        """Read whole sequences. Gives every step's summary, and the state before each row."""
        like = weights["types"]
        before = self.blank(like, 1 + int(rows.continues.sum()))
        order = np.lexsort((rows.count, rows.depth))
        summaries, places = [], []
        for level in np.split(order, np.flatnonzero(np.diff(rows.depth[order])) + 1):
            for some in np.split(level, range(_ROWS_AT_ONCE, len(level), _ROWS_AT_ONCE)):
                summary, index, real = self.advance(weights, tokens, rows, some, before)
                summaries.append(summary[beside(like, real)])
                places.append(index[real])
        return torch.cat(summaries)[beside(like, np.argsort(np.concatenate(places)))], before

    def advance(
        self,
        weights: Weights,
        tokens: Tokens,
        rows: Rows,
        some: np.ndarray,
        before: Tensor,
        noise: Noise | None = None,
    ) -> tuple[Tensor, np.ndarray, np.ndarray]:
        """Read some rows from their states in `before`, and store there those of the next rows.

        Returns the summaries, each one's step, and whether it is real and not padding.
        """
        steps, index, real = tokens.read(rows.first[some], rows.count[some])
        state = before[:, beside(before, rows.slot[some])]
        summary, state = self.run(weights, steps, state, rows.count[some], noise)
        if (going := rows.continues[some]).any():
            following = beside(before, rows.slot[some[going] + 1])
            state = state.detach() if noise else state
            before[:, following] = state[:, beside(before, np.flatnonzero(going))]
        return summary, index, real

    def states(
        self, weights: Weights, tokens: Tokens, rows: Rows, before: Tensor, steps: np.ndarray
    ) -> Tensor:
        """The state after each of these steps, given the states of a `sweep`."""
        some = np.searchsorted(rows.first, steps, side="right") - 1
        count = steps - rows.first[some] + 1
        state = before[:, beside(before, rows.slot[some])]
        return self.run(weights, tokens.read(rows.first[some], count)[0], state, count)[1]
