"""What a baseline is: a rate for each type, as a function of time alone."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from math import inf
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from bayestpp.data.windows import Windows
from bayestpp.models.base import Model
from bayestpp.models.sites import Site
from bayestpp.process.draws import Parameters, blocks
from bayestpp.process.law import Law
from bayestpp.scans.linear import distinct

Evaluator = Callable[[Parameters], Tensor]
"""A function of the parameters alone: all that depends on the data is already worked out."""


class Baseline(ABC):
    """The part of an intensity that does not depend on earlier events.

    A subclass gives `sites`, `rate` and `cumulative`, in torch, and gets fitting, simulation and
    forecasts. Make it a frozen dataclass so that it can be saved. The other methods are optional.

    In `rate` and `cumulative`, `t` is a time on the training data's axis and has the shape
    (..., 1). Each entry of `p` has leading dimensions that broadcast against it, so a formula for
    one type and one time serves for all: the result is (..., D).

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> import bayestpp as tpp
    >>> import pyro.distributions as dist
    >>> @dataclass(frozen=True)
    ... class Ramp(Baseline):
    ...     def sites(self, model):
    ...         prior = dist.Exponential(torch.tensor(1.0).double())
    ...         return {"slope": Site({"type": model.num_types}, prior)}
    ...     def rate(self, p, t):
    ...         return p["slope"] * t
    ...     def cumulative(self, p, t):
    ...         return p["slope"] * t**2 / 2
    >>> process = tpp.Poisson(baseline=Ramp()).at(slope=[2.0])
    >>> process.survival_time(3.0, tpp.MVEventData([1.0])).item()
    -8.0
    """

    level: ClassVar[str | None] = None
    """The site that can absorb a constant factor, if there is one; see `rescaled`."""

    singular: ClassVar[bool] = False
    """Whether the rate at time 0 is 0 or infinite, so that no event there can be fitted."""

    @abstractmethod
    def sites(self, model: Model) -> dict[str, Site]:
        """The parameters, with their default priors."""

    @abstractmethod
    def rate(self, p: Parameters, t: Tensor) -> Tensor:
        """Each type's rate at `t`."""

    @abstractmethod
    def cumulative(self, p: Parameters, t: Tensor) -> Tensor:
        """The integral of `rate` from any fixed time to a finite `t`."""

    # What a baseline may read from data

    def learn(self, model: Model, windows: Windows) -> Self:
        """A copy with what was left unset, such as knots, read from the training data."""
        return self

    def on(self, windows: Windows) -> Self:
        """This baseline as it applies to some data. It may refuse them."""
        return self

    def offsets(self, windows: Windows) -> np.ndarray:
        """What to add to each sequence's times to get `t`, (B,)."""
        return windows.shift

    def rescaled(self, value: Tensor, log_factor: Tensor, values: Mapping[str, Tensor]) -> Tensor:
        """The `value` of the site `level` that multiplies rates by exp(`log_factor`), (..., D)."""
        return value * log_factor.exp()

    # Closed forms and shortcuts

    def prepare(self, p: Parameters) -> Parameters:
        """`p`, with any tables that `rate` and `cumulative` share."""
        return p

    def bends(self, low: float, high: float, scale: float) -> np.ndarray:
        """Rising times, covering `low` to `high`, between which the rate is close to a polynomial.

        A quadrature, as under a link, starts new panels there. `scale` is the model's time scale.
        """
        return np.empty(0)

    def since_bend(self, t: Tensor) -> Tensor | None:
        """The time since the last of its `bends`, if it is smooth between them."""
        return None

    def log_rate(self, p: Parameters, t: Tensor) -> Tensor:
        """The logarithm of `rate`."""
        return self.rate(p, t).log()

    def integral(self, p: Parameters, t: Tensor, wait: Tensor) -> Tensor:
        """The integral of `rate` over a finite `wait` from `t`, accurate when it is short."""
        before = self.cumulative(p, t)
        difference = self.cumulative(p, t + wait) - before
        rounding = 1e-15 * before.detach().abs()
        short = difference.detach() < 1e10 * rounding
        if not short.any():
            return difference
        brief = torch.where(short.any(-1, keepdim=True), wait, 1.0)
        midpoint = brief * self.rate(p, t + brief / 2)
        return torch.where(short & ((midpoint - difference).abs() < rounding), midpoint, difference)

    def remaining(self, p: Parameters, t: Tensor) -> Tensor:
        """The integral of `rate` from `t` on, which is usually inf."""
        far = t.new_full((1, 1, 1, 1), 1e50)
        with torch.no_grad():
            settled = (self.cumulative(p, far * far) - self.cumulative(p, far)).abs() < 1e-9
        if not settled.any():
            return torch.full_like(settled, inf, dtype=t.dtype)
        return torch.where(settled, self.cumulative(p, far) - self.cumulative(p, t), inf)

    def invert(
        self, p: Parameters, draw: np.ndarray, kind: np.ndarray, t: np.ndarray, level: np.ndarray
    ) -> np.ndarray:
        """The waits from `t` over which the integral reaches `level`, for flat draws and types."""
        cost = 8 * sum(x[0].numel() for x in p.values())
        waits = []
        for k in blocks(len(t), cost):
            law = _OneType(self, {name: x[draw[k]] for name, x in p.items()}, kind[k], t[k])
            waits.append(law.invert(torch.tensor(level[k])[:, None, None]).numpy().ravel())
        return np.concatenate(waits)

    def at_events(self, t: np.ndarray, kind: np.ndarray, D: int, log: bool) -> Evaluator:
        """The rate, or its logarithm, of one type at each of n times, (S, n)."""
        times, index = column(t), torch.tensor(kind)[None, :, None]
        function = self.log_rate if log else self.rate

        def evaluate(p: Parameters) -> Tensor:
            values = function(self.prepare(p), times)[:, :, 0].expand(-1, len(t), D)
            return (values if D == 1 else values.gather(2, index.expand(len(values), -1, 1)))[
                ..., 0
            ]

        return evaluate

    def over_spans(self, t: np.ndarray, length: np.ndarray) -> Evaluator:
        """The integrals over J spans, (S, J, D)."""
        low, high = column(t if len(t) == 0 or np.ptp(t) else t[:1]), column(t + length)

        def evaluate(p: Parameters) -> Tensor:
            p = self.prepare(p)
            return (self.cumulative(p, high) - self.cumulative(p, low))[:, :, 0]

        return evaluate

    def condense(self, t: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, ...]:
        """Fewer times, their cells and counts, with the same sum of log rates in each cell."""
        chosen, code = distinct(cell, t)
        return t[chosen], cell[chosen], np.bincount(code)


def column(values: np.ndarray) -> Tensor:
    """K times in the shape that `rate` takes."""
    return torch.tensor(values, dtype=torch.float64)[None, :, None, None]


def picked(value: Tensor, draw: np.ndarray, kind: np.ndarray) -> np.ndarray:
    """A parameter with one entry per type, at flat draws and types."""
    return value.numpy(force=True)[:, 0, 0][draw, kind]


def integral_to(baseline: Baseline, p: Parameters, t: Tensor, wait: Tensor) -> Tensor:
    """`baseline.integral`, for waits that may be inf."""
    endless = wait.isinf()
    if not endless.any():
        return baseline.integral(p, t, wait)
    finite = baseline.integral(p, t, wait.masked_fill(endless, 1.0))
    return torch.where(endless, baseline.remaining(p, t), finite)


class _OneType(Law):
    """For each draw, the first event of one type after one time."""

    def __init__(self, baseline: Baseline, p: Parameters, kind: np.ndarray, t: np.ndarray) -> None:
        self.baseline, self.p, self.shape = baseline, p, (len(t), 1)
        self.kind, self.t = (torch.tensor(x)[:, None, None, None] for x in (kind, t))

    def _own(self, values: Tensor) -> Tensor:
        return values if values.shape[-1] == 1 else values.take_along_dim(self.kind, -1)

    def hazard(self, wait: Tensor) -> Tensor:
        return self._own(self.baseline.rate(self.p, self.t + wait[..., None]))

    def cumulative(self, wait: Tensor) -> Tensor:
        return self._own(integral_to(self.baseline, self.p, self.t, wait[..., None]))
