"""Baselines that are piecewise polynomials, linear in their weights, with exact integrals."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import factorial, inf
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from bayestpp import limits
from bayestpp.data.windows import Windows
from bayestpp.errors import ModelError
from bayestpp.models.base import Model
from bayestpp.models.parts.baseline import Baseline, Evaluator, column
from bayestpp.models.parts.baselines import extent, rate_site
from bayestpp.models.parts.smoothing import smooth, walk
from bayestpp.models.sites import Site
from bayestpp.process.draws import Parameters
from bayestpp.scans.linear import Sums
from bayestpp.scans.pieces import invert_pieces, polynomials

_FEATURES = 2**21  # numbers up to which each weight's integral over each span is kept


@dataclass(frozen=True, eq=False)
class Pieces:
    """P polynomials in the time since each of `edges`; the first also holds before its edge.

    Piece i has the coefficients sum over j of weights[`index[i, j]`] * `powers[i, j]`. If `period`
    is not 0, the pieces repeat on a clock that leads by `offsets` (Z + 1,) between `switches` (Z,),
    and a last piece starts at `period`.
    """

    edges: np.ndarray
    index: np.ndarray
    powers: np.ndarray
    period: float = 0.0
    switches: np.ndarray = field(default_factory=lambda: np.empty(0))
    offsets: np.ndarray = field(default_factory=lambda: np.zeros(1))

    def wrap(self, local: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The piece at each time on the local clock, the time into it, and the cycles so far."""
        edges, phase = torch.tensor(self.edges), local
        if self.period:  # rounding must not move an event at midnight to the day before
            phase = (local + 1e-10 * self.period) % self.period
        piece = torch.searchsorted(edges[1:], phase.detach().contiguous(), right=True)
        phase = phase - 1e-10 * self.period
        return (
            piece,
            phase - edges[piece],
            ((local - phase) / (self.period or 1.0)).detach().round(),
        )

    def local(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """Times on the local clock, and how many switches came before each."""
        zone = torch.searchsorted(torch.tensor(self.switches), t.detach().contiguous(), right=True)
        return t + torch.tensor(self.offsets)[zone], zone


class Piecewise(Baseline):
    """A baseline whose `weights` mix the polynomials of its `pieces`."""

    @property
    @abstractmethod
    def pieces(self) -> Pieces: ...

    @abstractmethod
    def weights(self, p: Parameters) -> Tensor:
        """(S, D, M)."""

    def bends(self, low: float, high: float, scale: float) -> np.ndarray:
        pieces = self.pieces
        if not pieces.period:
            return np.unique(pieces.edges)
        first, last = np.searchsorted(pieces.switches, [low, high])
        offsets = np.unique(pieces.offsets[first : last + 1])
        cycles = np.arange(low // pieces.period - 1, high // pieces.period + 2)
        limits.check(len(cycles) * len(pieces.edges), "MAX_VALUES", "knots", "Use fewer.")
        local = (cycles[:, None] * pieces.period + pieces.edges[:-1]).ravel()
        return np.unique(local[:, None] - offsets)

    def since_bend(self, t: Tensor) -> Tensor:
        return self.pieces.wrap(self.pieces.local(t)[0])[1].clamp(min=0.0)

    def prepare(self, p: Parameters) -> Parameters:
        return self._tables(self.weights(p))

    def _tables(self, weights: Tensor) -> Parameters:
        pieces = self.pieces
        index, powers = torch.tensor(pieces.index), torch.tensor(pieces.powers)
        rates = weights[:, :, index].transpose(1, 2) @ powers
        orders = np.arange(1.0, rates.shape[-1] + 1)
        widths = np.diff(pieces.edges, append=pieces.edges[-1])[:, None, None]
        integrals = rates / torch.tensor(orders)
        areas = (integrals * torch.tensor(widths**orders)).sum(-1, keepdim=True)
        before = torch.cat([torch.zeros_like(areas[:, :1]), areas[:, :-1].cumsum(1)], 1)
        table = torch.cat([before, integrals], -1)
        jumps = torch.zeros_like(areas[:, :1, :, 0])
        if len(pieces.switches):  # the integral over the local times that each switch skips
            ends = pieces.switches + np.stack([pieces.offsets[:-1], pieces.offsets[1:]])
            ends -= pieces.period * np.floor(ends[0] / pieces.period)
            places, which = np.unique(ends, return_inverse=True)
            sums = self._local_sum(table, column(places)[..., 0])[:, which.reshape(ends.shape), 0]
            jumps = torch.cat([jumps, (sums[:, 1] - sums[:, 0]).cumsum(1)], 1)
        return {"rates": rates.contiguous(), "table": table, "jumps": jumps}

    def _local_sum(self, table: Tensor, local: Tensor) -> Tensor:
        piece, u, cycles = self.pieces.wrap(local)
        area = polynomials(table, piece, u)
        if self.pieces.period:
            return area + cycles[..., None] * table[:, None, None, -1, :, 0]
        return area

    def rate(self, p: Parameters, t: Tensor) -> Tensor:
        piece, u, _ = self.pieces.wrap(self.pieces.local(t[..., 0])[0])
        return polynomials(p["rates"], piece, u).clamp(min=0.0)

    def cumulative(self, p: Parameters, t: Tensor) -> Tensor:
        local, zone = self.pieces.local(t[..., 0])
        total = self._local_sum(p["table"], local)
        if not len(self.pieces.switches):
            return total
        return total - p["jumps"][torch.arange(len(total))[:, None, None], zone]

    def remaining(self, p: Parameters, t: Tensor) -> Tensor:
        goes_on = p["table"][:, None, None, -1, :, 0 if self.pieces.period else 1] > 0
        return torch.where(goes_on, inf, super().remaining(p, t))

    def invert(self, p: Parameters, draw: Any, kind: Any, t: Any, level: Any) -> np.ndarray:
        pieces, (starts, start) = self.pieces, np.unique(t, return_inverse=True)
        before = self.cumulative(p, column(starts)).numpy()[draw, start, 0, kind]
        tables = p["table"], p["jumps"], self.cumulative(p, column(pieces.switches))[:, :, 0]
        layout = pieces.edges, pieces.period, pieces.offsets
        arrays = (x.contiguous().numpy() for x in tables)
        indices = (np.ascontiguousarray(x) for x in (draw, kind))
        times = invert_pieces(*arrays, *layout, *indices, before + level)
        return np.where(np.isnan(times), inf, np.maximum(times - t, 0.0))

    def at_events(self, t: np.ndarray, kind: np.ndarray, D: int, log: bool) -> Evaluator:
        pieces = self.pieces
        piece, u, _ = (x.numpy() for x in pieces.wrap(pieces.local(torch.tensor(t))[0]))
        M, order = pieces.index.max() + 1, pieces.index.shape[1]
        shares = np.einsum("njk,nk->nj", pieces.powers[piece], u[:, None] ** np.arange(order))
        columns = (kind[:, None] * M + pieces.index[piece]).ravel()
        mix = Sums(
            np.arange(len(t)).repeat(order), columns, shares.ravel().clip(0), (len(t), D * M)
        )

        def evaluate(p: Parameters) -> Tensor:
            rates = mix(self.weights(p).flatten(1))
            return rates.log() if log else rates

        return evaluate

    def over_spans(self, t: np.ndarray, length: np.ndarray) -> Evaluator:
        M = self.pieces.index.max() + 1
        if max(len(t), M) * M > _FEATURES:
            return super().over_spans(t, length)
        each = self._tables(torch.eye(M, dtype=torch.float64)[None])
        areas = self.cumulative(each, column(t + length)) - self.cumulative(each, column(t))
        features = areas[0, :, 0]
        return lambda p: features @ self.weights(p).mT

    def condense(self, t: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, ...]:
        pieces = self.pieces
        if pieces.index.shape[1] > 1:
            return super().condense(t, cell)
        piece = pieces.wrap(pieces.local(torch.tensor(t))[0])[0].numpy()
        _, chosen, counts = np.unique(cell * len(pieces.edges) + piece, True, False, True)
        return t[chosen], cell[chosen], counts


@dataclass(frozen=True)
class Knotted(Piecewise):
    """B-splines of some `degree` with positive `levels`, held constant outside their knots."""

    knots: Any = 20
    degree: ClassVar[int]
    level = "levels"

    def __post_init__(self) -> None:
        if isinstance(self.knots, Integral):
            check_knots(int(self.knots), 2)
            object.__setattr__(self, "knots", int(self.knots))
            return
        try:
            knots = np.asarray(self.knots, dtype=float)
        except (TypeError, ValueError):
            knots = np.empty(0)
        if (
            knots.ndim != 1
            or len(knots) < 3
            or not (np.isfinite(knots).all() and (np.diff(knots) > 0).all())
        ):
            raise ModelError(
                "knots must be a number of equal intervals, or 3 or more increasing times that "
                f"include both ends; got {self.knots!r}."
            )
        check_knots(len(knots) - 1, 2)
        object.__setattr__(self, "knots", tuple(knots.tolist()))

    def __repr__(self) -> str:
        if isinstance(self.knots, int):
            return f"{type(self).__name__}({self.knots} intervals)"
        span = f"from {self.knots[0]:.6g} to {self.knots[-1]:.6g}"
        return f"{type(self).__name__}({len(self.knots) - 1} intervals {span})"

    def learn(self, model: Model, windows: Windows) -> Self:
        if not isinstance(self.knots, int):
            return self
        return replace(self, knots=np.linspace(*extent(model, windows), self.knots + 1))

    def sites(self, model: Model) -> dict[str, Site]:
        knots = np.arange(self.knots + 1.0) if isinstance(self.knots, int) else self.knots
        padded = np.pad(knots, self.degree, mode="edge")
        places = np.convolve(padded - padded[0], np.ones(self.degree + 2), "valid")
        levels = smooth(
            "levels",
            model.num_types,
            {"piece": len(places)},
            walk(places),
            1.0,
            lambda values, curve: values["mu"][..., None] * curve.exp(),
        )
        parents = {"mu": rate_site(model), **levels.parents}
        mask = model.target_mask()[:, None]
        return {"levels": replace(levels, parents=parents, unit=-1, mask=mask)}

    def rescaled(self, value: Tensor, log_factor: Tensor, values: Any) -> Tensor:
        return value * log_factor.exp()[..., None]

    def weights(self, p: Parameters) -> Tensor:
        return p["levels"][:, 0, 0]

    @cached_property
    def pieces(self) -> Pieces:
        if isinstance(self.knots, int):
            raise ModelError(
                f"{type(self).__name__} spreads its knots over the training window: call "
                "model.bind(data) first, or give the knots as times."
            )
        knots, order = np.array(self.knots), self.degree + 1
        first = np.clip(np.arange(len(knots) + 1) - 1, 0, len(knots) - 2)
        index, powers = first[:, None] + np.arange(order), np.zeros((len(first), order, order))
        powers[0, 0, 0] = powers[-1, -1, 0] = 1.0
        powers[1:-1] = local_powers(np.pad(knots, self.degree, mode="edge"), self.degree)
        return Pieces(np.append(knots[0], knots), index, powers)


@dataclass(frozen=True, repr=False)
class Steps(Knotted):
    """A rate that is constant between knots, at `levels` (D, intervals).

    A level holds from its knot up to the next. Before the first knot the rate is the first level,
    and after the last it stays at the last level. By default the log levels follow a random walk
    around log `mu`, whose step size is learnt.

    Parameters
    ----------
    knots
        A number of equal intervals over the training window, or times that include both ends.
    """

    degree = 0


@dataclass(frozen=True, repr=False)
class Spline(Knotted):
    """A smooth rate: cubic B-splines with the positive weights `levels` (D, intervals + 3).

    Outside its knots the rate stays at its value at the nearer end. By default the log levels
    follow a random walk around log `mu`, whose step size is learnt.

    Parameters
    ----------
    knots
        A number of equal intervals over the training window, or times that include both ends.
    """

    degree = 3


def local_powers(knots: np.ndarray, degree: int) -> np.ndarray:
    """Each inner interval's B-splines as polynomials from its start, [piece, spline, power]."""
    if degree == 0:
        return np.ones((len(knots) - 1, 1, 1))
    from scipy.interpolate import BSpline

    order, starts = degree + 1, knots[degree : -degree - 1]
    splines = BSpline(knots, np.eye(len(knots) - order), degree)
    piece = np.arange(len(starts))[:, None]
    terms = [
        splines(starts, k)[piece, piece + np.arange(order)] / factorial(k) for k in range(order)
    ]
    return np.stack(terms, -1)


def check_knots(count: int, least: int) -> None:
    if count < least:
        raise ModelError(f"knots must be {least} or more, not {count}.")
    limits.check(count, "MAX_BASELINE_KNOTS", "knots", "Use fewer.")
