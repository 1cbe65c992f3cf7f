"""Heads: from an encoded history to the hazards of the next event.

A head ends in a linear layer, `weight` (D, outputs, features) and `bias` (D, outputs). Those are
the model's sites; anything before them belongs to the network.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil, log
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bayestpp.errors import ModelError
from bayestpp.models.neural.curves import Curve, GompertzCurve, KnotCurve, SmoothCurve
from bayestpp.models.neural.encoders import ContinuousEncoder, Encoder, speeds
from bayestpp.models.neural.gaps import Gaps
from bayestpp.models.neural.layers import (
    Layout,
    Noise,
    Weights,
    check_counts,
    linear,
    linear_layout,
    tanh,
)
from bayestpp.models.neural.tokens import beside
from bayestpp.scans import neural_paths

Series = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Given:
    """All that a head's curve depends on, for S draws and K histories.

    `summary` is (networks, K, F), and `member` (S,) gives each draw's network if there are several.
    See `Curve` for `elapsed` and `at_risk`.
    """

    summary: Tensor
    weight: Tensor
    bias: Tensor
    elapsed: Tensor
    at_risk: Tensor | None
    noise: Noise | None = None
    member: Tensor | None = None

    def apply(self, weight: Tensor, bias: Tensor, units: Tensor) -> Tensor:
        """A layer, (S, ..., F) and (S, ...), on each network's `units` (networks, K, F).

        The result is (S, ..., K): torch is slow along a short last axis, such as the types'.
        """

        def product(weight: Tensor, bias: Tensor, shared: Tensor) -> Tensor:
            flat = torch.addmm(bias.reshape(-1, 1), weight.flatten(0, -2), shared.T)
            return flat.unflatten(0, bias.shape)

        if len(units) == 1:
            return product(weight, bias, units.squeeze(0))
        if self.member is None:
            return (weight.flatten(1, -2) @ units.mT).unflatten(1, bias.shape[1:]) + bias[..., None]
        values = units.new_empty(*bias.shape, units.shape[1])
        for m, shared in enumerate(units):
            own = (self.member == m).nonzero()[:, 0]
            values.index_copy_(0, own, product(weight[own], bias[own], shared))
        return values


@dataclass(frozen=True, kw_only=True)
class Head(ABC):
    """`features` is the width of the last layer's input. `bind` sets the other fields.

    With `weight` and `bias` at 0, a head gives the training data's overall rates.
    """

    features: int = 32
    log_rates: tuple[float, ...] = field(default=(0.0,), repr=False)
    edges: tuple[float, ...] = field(default=(0.0, 0.1, 0.25, 0.6, 1.5, 3.5, 8.0), repr=False)
    form: ClassVar[int]
    """Which of `neural_paths`' formulas simulates it."""
    horizon: ClassVar[float] = 0.999
    """The quantile of the training gaps past which hazards stay as they are."""

    def __post_init__(self) -> None:
        check_counts(self, "features")

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many numbers describe one type's curve."""

    @property
    @abstractmethod
    def series(self) -> Series:
        """A basis (outputs, J) and a centre (D, J), which take outputs to J coefficients."""

    @property
    def constants(self) -> tuple[float, ...]:
        """The fixed numbers in its formula."""
        return ()

    @abstractmethod
    def curve(self, given: Given) -> Curve:
        """The law of the next event."""

    def cost(self, D: int) -> int:
        """About how many numbers a curve needs for one draw, history and wait."""
        return D * self.outputs + self.features

    def learn(self, gaps: Gaps) -> Self:
        """This head, set for the training data's gaps."""
        last = gaps.quantile(self.horizon)
        first = min(gaps.quantile(0.1), last / 2)
        edges = np.geomspace(first, last, 1 + ceil(log(last / first) / 0.9))
        return replace(self, log_rates=_floats(gaps.log_rates), edges=(0.0, *_floats(edges)))

    def layout(self, encoder: Encoder) -> Layout:
        """The weights that `summarise` uses."""
        return linear_layout("summary", encoder.output_size + encoder.hidden, self.features)

    def summarise(self, weights: Weights, history: Tensor) -> Tensor:
        """What `curve` needs to know of each history, (..., F)."""
        return tanh(linear(weights, "summary", history))

    def units(self, summary: Tensor, time: Tensor) -> Tensor:
        """The last layer's inputs, (..., features), at a `time` (..., 1) after the last event."""
        return summary

    def last_layer(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """The map from `units` to all coefficients: (S, D, J, features) and (S, D, J)."""
        basis, centre = (beside(weight, x) for x in self.series)
        return basis.T @ weight, bias @ basis + centre

    def coefficients(self, given: Given) -> Tensor:
        """(S, D, J, K)."""
        return given.apply(*self.last_layer(given.weight, given.bias), given.summary)

    def terms(self, given: Given) -> tuple[Tensor, ...]:
        """The J coefficients one by one, (S, K, 1, D) each."""
        return self.coefficients(given).permute(2, 0, 3, 1)[..., None, :].contiguous().unbind()


@dataclass(frozen=True, kw_only=True)
class SplineHead(Head):
    """Each type's hazard is a linear spline in the time since the last event.

    Its log heights at up to `knots` knots are a cosine series whose higher terms are damped, so
    the prior favours smooth hazards. By default there are 5 to 24, as the data allow.
    """

    knots: int | None = None
    profile: tuple[float, ...] = field(default=(0.0,), repr=False)
    form = neural_paths.SPLINE

    def __post_init__(self) -> None:
        check_counts(self, "features", *(["knots"] if self.knots is not None else []))

    @property
    def outputs(self) -> int:
        return len(self.edges)

    @property
    def joined(self) -> bool:
        return self.form == neural_paths.SPLINE

    @cached_property
    def series(self) -> Series:
        term = np.arange(self.outputs)[:, None]
        basis = np.cos(np.pi * term * (term.T + 0.5) / self.outputs) * 3 / (1 + term)
        return basis / log(2), np.add.outer(self.log_rates, self.profile) / log(2)

    def learn(self, gaps: Gaps) -> Self:
        edges, targets = gaps.knots(self.knots), gaps.targets
        elapsed = torch.tensor(np.nan_to_num(targets.elapsed))[None, :, None]
        curve = KnotCurve(elapsed.mT[None], elapsed, None, beside(elapsed, edges), self.joined)
        length = torch.tensor(targets.length)[None, :, None]
        low, high, share = (x[0, 0].numpy()[targets.slots] for x in curve.place(length))
        counts = np.bincount(low, 1 - share, len(edges)) + np.bincount(high, share, len(edges))
        rates = targets.at_risk @ np.exp(gaps.log_rates)
        expected = curve.exposure(length)[0, :, 0].numpy() @ rates
        profile = _floats(np.log((counts + 0.5) / (expected + 0.5)))
        return replace(self, log_rates=_floats(gaps.log_rates), edges=edges, profile=profile)

    def curve(self, given: Given) -> Curve:
        heights = self.coefficients(given).exp2()
        edges = beside(heights, self.edges)
        return KnotCurve(heights, given.elapsed, given.at_risk, edges, self.joined)


@dataclass(frozen=True, kw_only=True)
class StepsHead(SplineHead):
    """As `SplineHead`, but the hazard is constant between knots."""

    form = neural_paths.STEPS


@dataclass(frozen=True, kw_only=True)
class ConstantHead(StepsHead):
    """Each type's hazard is constant until the next event."""

    knots: int | None = field(default=1, repr=False)
    edges: tuple[float, ...] = field(default=(0.0,), repr=False)


@dataclass(frozen=True, kw_only=True)
class LogLinearHead(Head):
    """hazard = exp(a + b t), as in RMTPP (Du et al. 2016)."""

    outputs, form = 2, neural_paths.LOG_LINEAR
    horizon = 0.95  # an exponential hazard cannot afford to rise through the longest gaps

    @property
    def series(self) -> Series:
        return np.diag([2.0, min(8.0 / self.edges[-1], 1.0)]), np.outer(self.log_rates, [1, 0])

    @property
    def constants(self) -> tuple[float, ...]:
        """The slope's bounds, which keep every hazard in range."""
        return -60.0 / self.edges[-1], 30.0 / self.edges[-1]

    def curve(self, given: Given) -> Curve:
        level, slope = self.terms(given)
        slope = slope.clamp(*self.constants)
        return GompertzCurve(level, slope, given.elapsed, given.at_risk, beside(level, self.edges))


@dataclass(frozen=True, kw_only=True)
class QuadratureHead(Head):
    """hazard = softplus(drive(t)), which has no closed integral."""

    @abstractmethod
    def drive(self, given: Given) -> Callable[[Tensor], Tensor]:
        """The function from times (S or 1, K, Q) to softplus's arguments, (S, K, Q, D)."""

    def cost(self, D: int) -> int:
        return 16 * (D + self.features)

    def curve(self, given: Given) -> Curve:
        drive, shape = self.drive(given), (len(given.weight), given.summary.shape[1])
        return SmoothCurve(
            lambda time: functional.softplus(drive(time), threshold=40.0),
            shape,
            given.elapsed,
            given.at_risk,
            beside(given.summary, self.edges),
            given.noise,
        )


@dataclass(frozen=True, kw_only=True)
class SoftplusLinearHead(QuadratureHead):
    """hazard = softplus(a + b t), as in the Transformer Hawkes process (Zuo et al. 2020)."""

    outputs, form = 2, neural_paths.SOFTPLUS_LINEAR
    horizon = 0.99

    @property
    def series(self) -> Series:
        return np.diag([2.0, 16.0 / self.edges[-1]]), np.outer(self.log_rates, [1, 0])

    def drive(self, given: Given) -> Callable[[Tensor], Tensor]:
        level, slope = self.terms(given)
        return lambda time: torch.addcmul(level, slope, time[..., None])


@dataclass(frozen=True, kw_only=True)
class SoftplusDecayHead(QuadratureHead):
    """hazard = softplus(a + b exp(-c t)), as in self-attentive Hawkes (Zhang et al. 2020)."""

    outputs, form = 3, neural_paths.SOFTPLUS_DECAY

    @property
    def series(self) -> Series:
        centre = np.outer(self.log_rates, [1, 0, 0]) - [0, 0, log(self.edges[1]) / 2]
        return np.diag([2.0, 2.0, 1.0]), centre

    @property
    def constants(self) -> tuple[float, ...]:
        """The largest log c."""
        return (log(20 / self.edges[1]),)

    def drive(self, given: Given) -> Callable[[Tensor], Tensor]:
        level, jump, speed = self.terms(given)
        decay = -speed.clamp(max=self.constants[0]).exp()
        return lambda time: torch.addcmul(level, jump, torch.exp(decay * time[..., None]))


@dataclass(frozen=True, kw_only=True)
class MLPHead(QuadratureHead):
    """hazard = softplus of a linear function of tanh units, which read the history and log t."""

    outputs, form = 1, neural_paths.MLP

    @property
    def series(self) -> Series:
        return np.diag([2.0]), np.outer(self.log_rates, [1])

    def layout(self, encoder: Encoder) -> Layout:
        layout = linear_layout("summary", encoder.output_size + encoder.hidden, 2 * self.features)
        return layout | {"summary_bias": ((2 * self.features,), 1.0)}

    def summarise(self, weights: Weights, history: Tensor) -> Tensor:
        return linear(weights, "summary", history)

    def units(self, summary: Tensor, time: Tensor) -> Tensor:
        level, slope = summary.chunk(2, -1)
        return tanh(torch.addcmul(level, slope, torch.log(time + self.edges[1])))

    def drive(self, given: Given) -> Callable[[Tensor], Tensor]:
        layer = self.last_layer(given.weight, given.bias)

        def drive(time: Tensor) -> Tensor:
            own = given
            if len(time) > 1 and given.member is not None:  # draws then share no units
                own = replace(given, summary=given.summary[given.member], member=None)
            units = self.units(own.summary[:, :, None], time[..., None])
            flat = own.apply(*layer, units.flatten(1, 2)).squeeze(2).mT
            return flat.unflatten(1, units.shape[1:3])

        return drive


@dataclass(frozen=True, kw_only=True)
class CellHead(MLPHead):
    """hazard = softplus of a linear function of a `ContinuousEncoder`'s decaying hidden state.

    This is the neural Hawkes process (Mei and Eisner 2017). `features` is the encoder's `hidden`.
    """

    form = neural_paths.CELL

    @property
    def constants(self) -> tuple[float, ...]:
        return _floats(speeds(self.features))

    def layout(self, encoder: Encoder) -> Layout:
        if not isinstance(encoder, ContinuousEncoder):
            raise ModelError('The "cell" head reads decaying cells: use encoder="continuous".')
        return {}

    def summarise(self, weights: Weights, history: Tensor) -> Tensor:
        return history

    def units(self, summary: Tensor, time: Tensor) -> Tensor:
        return 3 * ContinuousEncoder.later(summary, time)


def _floats(values: np.ndarray) -> tuple[float, ...]:
    return tuple(values.tolist())


HEADS: dict[str, type[Head]] = {
    "constant": ConstantHead,
    "log_linear": LogLinearHead,
    "steps": StepsHead,
    "spline": SplineHead,
    "softplus_linear": SoftplusLinearHead,
    "softplus_decay": SoftplusDecayHead,
    "mlp": MLPHead,
    "cell": CellHead,
}
