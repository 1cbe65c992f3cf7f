"""Encoders: from a sequence of embedded events to a description of each history."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import inf, log

import torch
from torch import Tensor
from torch.nn import functional

from bayestpp.errors import ModelError
from bayestpp.models.neural import fused
from bayestpp.models.neural.layers import Layout, Weights, check_counts, linear, linear_layout, tanh


@dataclass(frozen=True)
class Encoder(ABC):
    """Each step leaves a *memory*, and the last `reach` memories are all that the next one needs.

    So a long sequence can be read a piece at a time, and a simulation can add one event.
    """

    hidden: int = 32

    def __post_init__(self) -> None:
        check_counts(self, *vars(self))

    @property
    def reach(self) -> int:
        return 1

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


@dataclass(frozen=True)
class GRUEncoder(Encoder):
    """A gated recurrent unit with `hidden` units (Cho et al. 2014)."""

    hidden: int = 64

    def layout(self) -> Layout:
        H = self.hidden
        return linear_layout("input", H, 3 * H) | linear_layout("recurrent", H, 3 * H, 0.6)

    def run(
        self, weights: Weights, x: Tensor, gaps: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        arrays = [weights[name] for name in ("input", "recurrent", "input_bias", "recurrent_bias")]
        spans = torch.linspace(-1.0, 4.0, H := self.hidden).to(
            x
        )  # units start with short to long memories
        arrays[3] = arrays[3] + functional.pad(spans, (H, H))
        if fused.applies(x):
            states = fused.GRU.apply(
                _drive(weights, x), arrays[1], arrays[3], state[0].T
            ).mT.contiguous()
        else:
            training = torch.is_grad_enabled()
            states = torch.gru(x, state, arrays, True, 1, 0.0, training, False, False)[0]
        return states, states


@dataclass(frozen=True)
class ContinuousEncoder(Encoder):
    """The continuous-time LSTM of the neural Hawkes process (Mei and Eisner 2017).

    Between events, each of `hidden` cells decays exponentially towards a target of its own.
    """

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
        drive, matrix = _drive(weights, x), weights["recurrent"]
        gaps = gaps[:, None] * _speeds(self.hidden, x)[:, None]
        scan = fused.Cells.apply if fused.applies(x) else self._scan
        memory = scan(drive, matrix, gaps, state[0].T).mT.contiguous()
        return memory, memory

    def read(self, output: Tensor) -> Tensor:
        cell, target, _, gate = output.chunk(4, -1)
        return torch.cat([gate * tanh(cell), gate * tanh(target)], -1)

    def _scan(self, drive: Tensor, matrix: Tensor, gaps: Tensor, state: Tensor) -> Tensor:
        H, steps = self.hidden, []
        cell, target, decay, gate = state.chunk(4)
        for x, gap in zip(drive, gaps, strict=True):
            cell = torch.lerp(target, cell, torch.exp(-decay * gap))
            gates, news, raw = torch.addmm(x, matrix, gate * cell.tanh()).split([5 * H, H, H])
            write, keep, write_target, keep_target, gate = gates.sigmoid().chunk(5)
            news, decay = news.tanh(), (raw + (raw * raw + 1).sqrt()) / 2
            cell = torch.addcmul(keep * cell, write, news)
            target = torch.addcmul(keep_target * target, write_target, news)
            steps.append(torch.cat([cell, target, decay, gate]))
        return torch.stack(steps)

    @staticmethod
    def later(memory: Tensor, wait: Tensor) -> Tensor:
        """The hidden state after `wait` without an event, (..., hidden)."""
        cell, target, decay, gate = memory.chunk(4, -1)
        decay = decay * (_speeds(cell.shape[-1], cell) / -log(2))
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

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden % self.heads:
            raise ModelError(f"hidden, {self.hidden}, must be a multiple of heads, {self.heads}.")

    @property
    def reach(self) -> int:
        return self.window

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
        H, timing = self.hidden, torch.stack([gaps, torch.ones_like(gaps)], -1)
        state = state[int((state[..., -1] == 0).all(1).sum()) :]  # no work on empty memories
        bias, memory = self._bias(torch.cat([state[..., -2:].detach(), timing]), len(x)), []
        for k in range(self.layers):
            memory.append(functional.layer_norm(x, (H,)))
            seen = torch.cat([state[..., k * H : (k + 1) * H], memory[-1]])
            parts = (
                linear(weights, f"query{k}", memory[-1]),
                *linear(weights, f"pair{k}", seen).chunk(2, -1),
            )
            query, key, value = (
                p.unflatten(-1, (self.heads, -1)).permute(1, 2, 0, 3) for p in parts
            )
            found = functional.scaled_dot_product_attention(query, key, value, bias)
            x = x + linear(weights, f"mix{k}", found.permute(2, 0, 1, 3).flatten(2))
            inner = linear(weights, f"up{k}", functional.layer_norm(x, (H,))).relu()
            x = x + linear(weights, f"down{k}", inner)
        return x, torch.cat([*memory, timing], -1)

    def _bias(self, timing: Tensor, T: int) -> Tensor:
        """What the last T steps add to their attention scores, (B, heads, T, all steps)."""
        gaps, present = timing.permute(2, 1, 0)
        clock, place = gaps.cumsum(1), torch.arange(len(timing)).to(gaps)
        lag = place[-T:, None] - place
        distance = lag + (clock[:, -T:, None] - clock[:, None]).abs().log1p()
        hidden = (lag < 0) | (lag >= self.window) | (present[:, None] == 0)
        pace = torch.logspace(-1.5, -0.3, self.heads).to(gaps)[:, None, None]
        return distance.masked_fill(hidden, inf)[:, None] * -pace


def _drive(weights: Weights, x: Tensor) -> Tensor:
    """The inputs' part of a recurrence's gates, (T, gates, B)."""
    matrix = weights["input"].expand(len(x), -1, -1)
    return torch.baddbmm(weights["input_bias"][:, None], matrix, x.mT)


def _speeds(hidden: int, like: Tensor) -> Tensor:
    """Each cell's unit of decay rate: from a third of an event's pace to thirty times it."""
    return torch.logspace(-0.5, 1.5, hidden, dtype=like.dtype, device=like.device)


ENCODERS = {"gru": GRUEncoder, "transformer": TransformerEncoder, "continuous": ContinuousEncoder}
