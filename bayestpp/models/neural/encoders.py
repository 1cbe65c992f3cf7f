"""Encoders: from a sequence of embedded events to a description of each history."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import inf, log
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bayestpp.errors import ModelError
from bayestpp.models.neural import fused
from bayestpp.models.neural.layers import (
    Layer,
    Layout,
    Weights,
    check_counts,
    layer,
    linear,
    linear_layout,
    tanh,
)
from bayestpp.models.neural.tokens import ROW, beside
from bayestpp.scans import neural_steps


@dataclass(frozen=True)
class Encoder(ABC):
    """Each step leaves a *memory*, and the last `reach` memories are all that the next one needs.

    So a long sequence can be read a piece at a time, and a simulation can add one event.
    """

    hidden: int = 32
    form: ClassVar[int]

    def __post_init__(self) -> None:
        check_counts(self, *vars(self))

    @property
    def reach(self) -> int:
        return 1

    @property
    def span(self) -> float:
        """How many of the latest steps can affect the state."""
        return inf

    @property
    def paces(self) -> np.ndarray:
        """The fixed rates at which its parts forget."""
        return np.empty(0)

    @property
    def memory_size(self) -> int:
        return self.hidden

    @property
    def output_size(self) -> int:
        return self.hidden

    @abstractmethod
    def layout(self) -> Layout:
        """The weights that `run` uses."""

    @abstractmethod
    def run(
        self, weights: Weights, x: Tensor, gaps: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Read T steps of B sequences.

        `x` is (T, B, hidden), `gaps` is (T, B), and `state` holds the memories before them,
        (reach, B, memory_size), with zeros for none. Returns each step's output and memory.
        """

    def read(self, output: Tensor) -> Tensor:
        """Each history as `output_size` numbers."""
        return output

    @abstractmethod
    def compiled(self, weights: Weights, state: Tensor) -> tuple[list[Layer], Tensor]:
        """The layers and the state, as `neural_steps` takes them."""


@dataclass(frozen=True)
class GRUEncoder(Encoder):
    """A gated recurrent unit with `hidden` units (Cho et al. 2014)."""

    hidden: int = 64
    form = neural_steps.GRU

    def layout(self) -> Layout:
        H = self.hidden
        return linear_layout("input", H, 3 * H) | linear_layout("recurrent", H, 3 * H, 0.6)

    def run(
        self, weights: Weights, x: Tensor, gaps: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        (inward, bias), (matrix, echo_bias) = self.compiled(weights, state)[0]
        if fused.applies(x):
            drive = functional.linear(x, inward, bias).unflatten(-1, (3, -1))
            states = fused.GRU.apply(drive, matrix, echo_bias[-self.hidden :], state[0])
        else:
            arrays, training = [inward, matrix, bias, echo_bias], torch.is_grad_enabled()
            states = torch.gru(x, state, arrays, True, 1, 0.0, training, False, False)[0]
        return states, states

    def compiled(self, weights: Weights, state: Tensor) -> tuple[list[Layer], Tensor]:
        """Only the third gate needs two biases. Units start with short to long memories."""
        H, (inward, bias), (matrix, echo) = (
            self.hidden,
            *(layer(weights, x) for x in ("input", "recurrent")),
        )
        spans = functional.pad(torch.linspace(-1.0, 4.0, H).to(echo), (H, H))
        moved = functional.pad(echo[: 2 * H], (0, H))
        return [(inward, bias + moved + spans), (matrix, echo - moved)], state


@dataclass(frozen=True)
class ContinuousEncoder(Encoder):
    """The continuous-time LSTM of the neural Hawkes process (Mei and Eisner 2017).

    Between events, each of `hidden` cells decays exponentially towards a target of its own.
    """

    form = neural_steps.CELLS

    @property
    def paces(self) -> np.ndarray:
        return speeds(self.hidden)

    @property
    def memory_size(self) -> int:
        return 4 * self.hidden  # cell, target, decay rate and output gate

    @property
    def output_size(self) -> int:
        return 2 * self.hidden

    def layout(self) -> Layout:
        H = self.hidden
        return linear_layout("input", H, 7 * H) | {"recurrent": ((7 * H, H), 0.6 / H**0.5)}

    def run(
        self, weights: Weights, x: Tensor, gaps: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        drive = linear(weights, "input", x).unflatten(-1, (7, -1))
        gaps = gaps[..., None] * beside(x, self.paces)
        scan = fused.Cells.apply if fused.applies(x) else self._scan
        memory = scan(drive, weights["recurrent"], gaps, state[0].unflatten(-1, (4, -1))).flatten(2)
        return memory, memory

    def read(self, output: Tensor) -> Tensor:
        cell, target, _, gate = output.chunk(4, -1)
        return torch.cat([gate * tanh(cell), gate * tanh(target)], -1)

    def compiled(self, weights: Weights, state: Tensor) -> tuple[list[Layer], Tensor]:
        inward = layer(weights, "input")
        return [inward, (weights["recurrent"], torch.zeros_like(inward[1]))], state

    @staticmethod
    def _scan(drive: Tensor, matrix: Tensor, gaps: Tensor, state: Tensor) -> Tensor:
        (cell, target, decay, gate), steps = state.unbind(1), []
        for x, gap in zip(drive, gaps, strict=True):
            cell = torch.lerp(target, cell, torch.exp(-decay * gap))
            x = x + (gate * cell.tanh() @ matrix.T).view_as(x)
            write, keep, write_target, keep_target, gate = x[:, :5].sigmoid().unbind(1)
            news, raw = x[:, 5].tanh(), x[:, 6]
            decay = (raw + (raw * raw + 1).sqrt()) / 2
            cell = torch.addcmul(keep * cell, write, news)
            target = torch.addcmul(keep_target * target, write_target, news)
            steps.append(torch.stack([cell, target, decay, gate], 1))
        return torch.stack(steps)

    @staticmethod
    def later(memory: Tensor, wait: Tensor) -> Tensor:
        """The hidden state after `wait` without an event, (..., hidden)."""
        cell, target, decay, gate = memory.chunk(4, -1)
        decay = decay * beside(cell, speeds(cell.shape[-1]) / -log(2))
        return gate * tanh(
            torch.addcmul(target, cell - target, (decay * wait).clamp(min=-60).exp2())
        )


@dataclass(frozen=True)
class TransformerEncoder(Encoder):
    """A causal Transformer, each of whose `layers` attends to the last `window` event times.

    Attention fades with the lag and the time between two events, at a different pace in each of
    its `heads`. Nothing reads the clock, and the cost is linear in a sequence's length.
    """

    layers: int = 2
    heads: int = 2
    window: int = 32
    form = neural_steps.ATTENTION

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden % self.heads:
            raise ModelError(f"hidden, {self.hidden}, must be a multiple of heads, {self.heads}.")

    @property
    def reach(self) -> int:
        return self.window

    @property
    def span(self) -> float:
        return self.layers * self.window

    @property
    def paces(self) -> np.ndarray:
        return torch.logspace(-1.5, -0.3, self.heads).double().numpy()

    @property
    def memory_size(self) -> int:
        return self.layers * self.hidden + 2  # each layer's input, the gap, and a 1

    def layout(self) -> Layout:
        H = self.hidden
        layout: Layout = {}
        for k in range(self.layers):
            layout |= linear_layout(f"query{k}", H, H) | linear_layout(f"pair{k}", H, 2 * H)
            layout |= linear_layout(f"mix{k}", H, H, 0.3) | linear_layout(f"up{k}", H, 2 * H)
            layout |= linear_layout(f"down{k}", 2 * H, H, 0.3)
        return layout

    def run(
        self, weights: Weights, x: Tensor, gaps: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        H, T, B = self.hidden, *gaps.shape
        size = T if T <= ROW else ROW // 2  # of the blocks that attend side by side
        if size == T:
            state = state[int((state[..., -1] == 0).all(1).sum()) :]  # no work on empty memories
        elif T % size:
            x, gaps = (torch.cat([a, a[: -T % size]]) for a in (x, gaps))

        def blocks(steps: Tensor, before: int) -> Tensor:
            """(before + size, blocks * B, F): each block after the steps that lead into it."""
            if size == T:
                return steps
            return steps.unfold(0, before + size, size).permute(3, 0, 1, 2).flatten(1, 2)

        def by_head(steps: Tensor) -> Tensor:
            return steps.unflatten(-1, (self.heads, -1)).flatten(1, 2).transpose(0, 1)

        timing, memory = torch.stack([gaps, torch.ones_like(gaps)], -1), []
        bias = self._bias(blocks(torch.cat([state[..., -2:].detach(), timing]), len(state)), size)
        for k in range(self.layers):
            memory.append(functional.layer_norm(x, (H,)))
            earlier = state[..., k * H : (k + 1) * H]
            seen = torch.cat([earlier, memory[-1]]) if len(state) else memory[-1]
            query = by_head(blocks(linear(weights, f"query{k}", memory[-1]), 0))
            pair = blocks(linear(weights, f"pair{k}", seen), len(state))
            key, value = map(by_head, pair.chunk(2, -1))
            scores = torch.baddbmm(bias, query, key.mT, alpha=query.shape[-1] ** -0.5)
            found = (scores.softmax(-1) @ value).unflatten(0, (-1, B * self.heads))
            found = found.transpose(1, 2).reshape(x.shape)
            x = x + linear(weights, f"mix{k}", found)
            inner = linear(weights, f"up{k}", functional.layer_norm(x, (H,))).relu()
            x = x + linear(weights, f"down{k}", inner)
        return x[:T], torch.cat([*memory, timing], -1)[:T]

    def compiled(self, weights: Weights, state: Tensor) -> tuple[list[Layer], Tensor]:
        """Its state holds keys and values, so that each is found once."""
        *inputs, timing = state.split([*[self.hidden] * self.layers, 2], -1)
        pairs = [linear(weights, f"pair{k}", x) for k, x in enumerate(inputs)]
        names = [name for name in self.layout() if not name.endswith("_bias")]
        return [layer(weights, name) for name in names], torch.cat([*pairs, timing], -1)

    def _bias(self, timing: Tensor, T: int) -> Tensor:
        """What the last T steps add to their attention scores, (B heads, T, all steps)."""
        gaps, present = timing.permute(2, 1, 0)
        clock, place = gaps.cumsum(1), torch.arange(len(timing)).to(gaps)
        lag = place[-T:, None] - place
        distance = lag + (clock[:, -T:, None] - clock[:, None]).abs().log1p()
        hidden = (lag < 0) | (lag >= self.window) | (present[:, None] == 0)
        paces = beside(gaps, self.paces)[:, None, None]
        return (distance.masked_fill_(hidden, inf)[:, None] * -paces).flatten(0, 1)


def speeds(hidden: int) -> np.ndarray:
    """Each cell's unit of decay rate: from a third of an event's pace to thirty times it."""
    return np.logspace(-0.5, 1.5, hidden)


ENCODERS = {"gru": GRUEncoder, "transformer": TransformerEncoder, "continuous": ContinuousEncoder}
