"""Baselines with a formula."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import inf, isfinite
from typing import Any, Self

import numpy as np
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from bayestpp.data.windows import Windows
from bayestpp.errors import DataError, ModelError
from bayestpp.models.base import Model
from bayestpp.models.parts.baseline import Baseline, Evaluator, column, picked
from bayestpp.models.priors import around, number
from bayestpp.models.sites import Site
from bayestpp.process.draws import Parameters
from bayestpp.scans.linear import distinct


@dataclass(frozen=True)
class Constant(Baseline):
    """A rate `mu` (D,) that does not change."""

    level = "mu"

    def sites(self, model: Model) -> dict[str, Site]:
        return {"mu": rate_site(model)}

    def rate(self, p: Parameters, t: Tensor) -> Tensor:
        return p["mu"].expand(np.broadcast_shapes(p["mu"].shape, t.shape))

    def cumulative(self, p: Parameters, t: Tensor) -> Tensor:
        return p["mu"] * t

    def integral(self, p: Parameters, t: Tensor, wait: Tensor) -> Tensor:
        return p["mu"] * wait

    def remaining(self, p: Parameters, t: Tensor) -> Tensor:
        return torch.where(p["mu"] > 0, inf, 0.0).double()

    def invert(self, p: Parameters, draw: Any, kind: Any, t: Any, level: Any) -> np.ndarray:
        return level / picked(p["mu"], draw, kind)

    def at_events(self, t: np.ndarray, kind: np.ndarray, D: int, log: bool) -> Evaluator:
        index = torch.tensor(kind)

        def evaluate(p: Parameters) -> Tensor:
            rates = p["mu"][:, 0, 0].index_select(1, index)
            return rates.log() if log else rates

        return evaluate

    def condense(self, t: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, ...]:
        return _cell_means(t, cell)


@dataclass(frozen=True)
class Trend(Baseline):
    """The rate `mu` exp(`slope` (t - `reference`)), with sites (D,).

    The trend goes on beyond the training window. If it falls, the next event may never come.

    Parameters
    ----------
    reference
        The time at which the rate is `mu`: the middle of the training window, or 0 with no data.
    span
        The time over which the default prior expects the log rate to move by about 2: the length
        of the training window, or `time_scale` with no data.
    """

    reference: float | None = None
    span: float | None = None
    level = "mu"

    def __post_init__(self) -> None:
        if self.reference is not None and not isfinite(self.reference):
            raise ModelError(f"reference must be a finite time, not {self.reference}.")
        check_positive("span", self.span)

    def learn(self, model: Model, windows: Windows) -> Self:
        low, high = extent(model, windows)
        reference = (low + high) / 2 if self.reference is None else self.reference
        return replace(self, reference=reference, span=self.span or high - low)

    def sites(self, model: Model) -> dict[str, Site]:
        prior = dist.Normal(number(0.0), number(2 / (self.span or model.time_scale)))
        return {"mu": rate_site(model), "slope": per_type(model, prior, -1, constraints.real)}

    def offsets(self, windows: Windows) -> np.ndarray:
        return windows.shift - (self.reference or 0.0)

    def rate(self, p: Parameters, t: Tensor) -> Tensor:
        return p["mu"] * (p["slope"] * t).clamp(max=700.0).exp()

    def log_rate(self, p: Parameters, t: Tensor) -> Tensor:
        return p["mu"].log() + p["slope"] * t

    def cumulative(self, p: Parameters, t: Tensor) -> Tensor:
        return p["mu"] * growth(p["slope"], t)

    def integral(self, p: Parameters, t: Tensor, wait: Tensor) -> Tensor:
        return self.rate(p, t) * growth(p["slope"], wait)

    def remaining(self, p: Parameters, t: Tensor) -> Tensor:
        return _tail(self.rate(p, t), p["slope"])

    def invert(self, p: Parameters, draw: Any, kind: Any, t: Any, level: Any) -> np.ndarray:
        mu, slope = (picked(p[name], draw, kind) for name in ("mu", "slope"))
        return _inverse_growth(slope, level / (mu * np.exp(slope * t)))

    def over_spans(self, t: np.ndarray, length: np.ndarray) -> Evaluator:
        times, waits = column(t), column(length)
        return lambda p: self.integral(p, times, waits)[:, :, 0]

    def condense(self, t: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, ...]:
        return _cell_means(t, cell)


class FromZero(Baseline):
    """A baseline that starts at time 0."""

    def bends(self, low: float, high: float, scale: float) -> np.ndarray:
        return scale * 2.0 ** np.arange(-30, 50)

    def on(self, windows: Windows) -> Self:
        start = windows.start + self.offsets(windows)
        for b in np.flatnonzero(start < 0)[:1]:
            raise DataError(
                f"The {type(self).__name__} baseline starts at time 0, but sequence "
                f"{windows.data.ids[b]} is scored from {start[b]:g}. Count times from the onset "
                "(start= in read_events), or give a T_start of 0 or more."
            )
        return self


@dataclass(frozen=True)
class Weibull(FromZero):
    """The rate whose integral from 0 is (t / `scale`) ** `shape`, with sites (D,).

    The clock never resets, and the formula holds at all later times. It is the Weibull hazard of
    survival analysis, and the power-law process of reliability (Crow-AMSAA).
    """

    level = "scale"
    singular = True

    def sites(self, model: Model) -> dict[str, Site]:
        return {
            "shape": per_type(model, around(1.0, 0.75), 0),
            "scale": per_type(model, around(model.num_types * model.time_scale, 3.0), 1),
        }

    def rescaled(self, value: Tensor, log_factor: Tensor, values: Mapping[str, Tensor]) -> Tensor:
        return value * torch.exp(-log_factor / nonzero(values["shape"]))

    def log_rate(self, p: Parameters, t: Tensor) -> Tensor:
        shape, log_scale = p["shape"], p["scale"].log()
        inside = shape.log() - shape * log_scale + (shape - 1) * positive(t).log()
        return power_at_zero(inside, t, shape)

    def rate(self, p: Parameters, t: Tensor) -> Tensor:
        return finite_exp(self.log_rate(p, t))

    def cumulative(self, p: Parameters, t: Tensor) -> Tensor:
        power = p["shape"] * (positive(t).log() - p["scale"].log())
        return power.clamp(max=700.0).exp() * (t > 0)

    def remaining(self, p: Parameters, t: Tensor) -> Tensor:
        return t.new_full((), inf)

    def invert(self, p: Parameters, draw: Any, kind: Any, t: Any, level: Any) -> np.ndarray:
        shape, scale = (picked(p[name], draw, kind) for name in ("shape", "scale"))
        before = (t / scale) ** shape
        later = t * np.expm1(np.log1p(level / before) / shape)
        return np.where(before > 1e-100, later, scale * level ** (1 / shape) - t)

    def over_spans(self, t: np.ndarray, length: np.ndarray) -> Evaluator:
        late = np.flatnonzero(t > 0)
        log_end = torch.tensor(np.log(t + length))
        log_ratio = torch.zeros_like(log_end)
        log_ratio[late] = torch.tensor(-np.log1p(length[late] / t[late]))
        from_zero = torch.tensor(t <= 0).double()

        def evaluate(p: Parameters) -> Tensor:  # with time on the last axis, which is faster
            shape, scale = (p[name][:, 0, 0, :, None] for name in ("shape", "scale"))
            whole = torch.exp(shape * (log_end - scale.log()))
            return (whole * (from_zero - torch.expm1(shape * log_ratio)) if len(late) else whole).mT

        return evaluate

    def condense(self, t: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, ...]:
        with np.errstate(divide="ignore"):
            mean, cells, counts = _cell_means(np.log(t), cell)
        return np.exp(mean), cells, counts


@dataclass(frozen=True)
class Omori(FromZero):
    """The rate `K` (t + `c`) ** -`p` of aftershocks t after a mainshock, with sites (D,).

    The decay goes on beyond the training window. If `p` > 1, the next event may never come.

    Parameters
    ----------
    span
        The default prior of `K` is stated on `expected_count`, the integral of the rate from 0 to
        this time: the end of the training window, or `time_scale` with no data.
    """

    span: float | None = None
    level = "K"

    def __post_init__(self) -> None:
        check_positive("span", self.span)

    def learn(self, model: Model, windows: Windows) -> Self:
        self.on(windows)
        return replace(self, span=self.span or extent(model, windows)[1])

    def sites(self, model: Model) -> dict[str, Site]:
        span = number(self.span or model.time_scale)
        count = per_type(model, around(span / (model.num_types * model.time_scale), 2.0), 0)

        def productivity(values: Mapping[str, Tensor]) -> Tensor:
            unit = {"K": number(1.0), "c": nonzero(values["c"]), "p": values["p"]}
            return values["expected_count"] / self.cumulative(unit, span)

        return {
            "c": per_type(model, around(model.time_scale, 3.0), 1),
            "p": per_type(model, around(1.1, 0.35), 0, constraints.nonnegative),
            "K": replace(
                per_type(model, None, None, constraints.nonnegative),
                parents={"expected_count": count},
                derive=productivity,
            ),
        }

    def rate(self, p: Parameters, t: Tensor) -> Tensor:
        return p["K"] * torch.exp(-p["p"] * (t.clamp(min=0.0) + p["c"]).log()) * (t >= 0)

    def log_rate(self, p: Parameters, t: Tensor) -> Tensor:
        return p["K"].log() - p["p"] * (t + p["c"]).log()

    def cumulative(self, p: Parameters, t: Tensor) -> Tensor:
        return self.integral(p, t.new_zeros(()), t.clamp(min=0.0))

    def integral(self, p: Parameters, t: Tensor, wait: Tensor) -> Tensor:
        age, wait = t.clamp(min=0.0) + p["c"], (wait + t.clamp(max=0.0)).clamp(min=0.0)
        power = 1 - p["p"]
        return p["K"] * torch.exp(power * age.log()) * growth(power, torch.log1p(wait / age))

    def remaining(self, p: Parameters, t: Tensor) -> Tensor:
        return _tail(p["K"] * (t.clamp(min=0.0) + p["c"]) ** (1 - p["p"]), 1 - p["p"])

    def invert(self, p: Parameters, draw: Any, kind: Any, t: Any, level: Any) -> np.ndarray:
        K, c, decay = (picked(p[name], draw, kind) for name in ("K", "c", "p"))
        return (t + c) * np.expm1(_inverse_growth(1 - decay, level / K * (t + c) ** (decay - 1)))


def per_type(
    model: Model, prior: Any, unit: float | None, support: Any = constraints.positive
) -> Site:
    """A site with one entry for each predictable type."""
    return Site({"type": model.num_types}, prior, support, unit, model.target_mask())


def rate_site(model: Model) -> Site:
    """A base rate for each type, under which about half the events are background."""
    prior = around(0.5 / (model.num_types * model.time_scale), 2.0)
    return per_type(model, prior, -1, constraints.nonnegative)


def extent(model: Model, windows: Windows) -> tuple[float, float]:
    """The first and last times at which anything is observed."""
    low, high = (windows.start + windows.shift).min(), (windows.end + windows.shift).max()
    return float(low), float(high if high > low else low + model.time_scale)


def check_positive(name: str, value: float | None) -> None:
    if value is not None and not 0 < value < inf:
        raise ModelError(f"{name} must be a positive number, not {value!r}.")


def nonzero(value: Tensor) -> Tensor:
    """1 in place of the zeros that stand for context types."""
    return torch.where(value == 0, 1.0, value)


def positive(t: Tensor) -> Tensor:
    """1 in place of times up to 0, whose results are then replaced."""
    return torch.where(t > 0, t, 1.0)


def power_at_zero(log_rate: Tensor, t: Tensor, shape: Tensor) -> Tensor:
    """Complete a log rate that starts as t ** (`shape` - 1), and is -inf before time 0."""
    if (t > 0).all():
        return log_rate
    edge = torch.where((t == 0) & (shape < 1), inf, -inf)
    return torch.where((t > 0) | ((t == 0) & (shape == 1)), log_rate, edge)


def finite_exp(x: Tensor) -> Tensor:
    """An exponential whose infinite values leave other entries' gradients finite."""
    return torch.where(x > 700.0, inf, x.clamp(max=700.0).exp())


def growth(slope: Tensor, x: Tensor) -> Tensor:
    """The integral of exp(`slope` u) from 0 to `x`, smooth through a slope of 0."""
    y = (slope * x).clamp(max=700.0)
    if not y.requires_grad and (slope.abs() > 1e-100).all():  # the series is for gradients
        return torch.expm1(y) / slope
    small = y.abs() < 1e-5
    near = torch.where(small, y, 0.0)
    series = x * (1 + near * (1 / 2 + near / 6))
    return torch.where(small, series, torch.expm1(y) / torch.where(small, 1.0, slope))


def _inverse_growth(slope: np.ndarray, level: np.ndarray) -> np.ndarray:
    return np.where(slope == 0, level, np.log1p(np.maximum(slope * level, -1.0)) / slope)


def _tail(height: Tensor, slope: Tensor) -> Tensor:
    """`height` times `growth` up to infinity."""
    falls = slope < 0
    return torch.where(falls | (height == 0), height / torch.where(falls, -slope, 1.0), inf)


def _cell_means(x: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, ...]:
    chosen, code = distinct(cell)
    counts = np.bincount(code)
    return np.bincount(code, x) / counts, cell[chosen], counts
