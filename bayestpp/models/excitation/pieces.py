"""Kernels that are weighted sums of fixed B-splines, of which steps are a case."""

from functools import lru_cache
from math import factorial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayestpp import limits
from bayestpp.data.windows import Cuts, Groups, Windows
from bayestpp.models.excitation.base import (
    Drive,
    Excitation,
    Index,
    Panels,
    RecentEvents,
    Terms,
    Trail,
    scored_cuts,
    spans_of,
    within,
)
from bayestpp.scans.features import Pieces, basis_sums, packed_sums, row_products
from bayestpp.scans.sweep import plan_sweep, swept
from bayestpp.scans.thinning import DecayingTerms, PolynomialTerms


@lru_cache(maxsize=16)
def spline_basis(knots: tuple[float, ...], degree: int) -> tuple[Pieces, np.ndarray]:
    """B-splines of area 1, and each one's own knots, (M, degree + 2).

    Above degree 0 the last is left out, so that every sum of them ends at 0.
    """
    from scipy.interpolate import BSpline

    padded = np.pad(knots, degree, mode="edge")
    own = np.lib.stride_tricks.sliding_window_view(padded, degree + 2)
    splines = BSpline(padded, np.diag((degree + 1) / (own[:, -1] - own[:, 0])), degree)
    table = np.stack([splines(knots[:-1], nu=k) / factorial(k) for k in range(degree + 1)], 1)
    M = len(own) - (degree > 0)
    return Pieces(np.array(knots), table[..., :M].copy()), own[:M].copy()


class Piecewise(Excitation):
    """The sum over m of `alpha[d, s, m]` times B-spline m."""

    smooth_between_knots = True

    def __init__(self, *context: Any, knots: tuple[float, ...], degree: int) -> None:
        super().__init__(*context)
        self.key, self.nodes, self.alpha = (knots, degree), degree + 1, self.parameters["alpha"]
        self.pieces, self.own_knots = spline_basis(knots, degree)

    @property
    def knots(self) -> np.ndarray:
        return self.pieces.knots[1:]

    def masses(self) -> Tensor:
        return self.alpha

    def matrix(self) -> Tensor:
        return self.alpha.sum(-1)

    def height(self, lag: Tensor, draw: Index, target: Index, source: Index) -> Tensor:
        return (self._basis(lag, False) * self._pick(draw, target, source)["alpha"]).sum(-1)

    def area(self, lag: Tensor, draw: Index, target: Index, source: Index) -> Tensor:
        return (self._basis(lag, True) * self._pick(draw, target, source)["alpha"]).sum(-1)

    def terms(self, windows: Windows, groups: Groups) -> tuple[Tensor, Tensor]:
        features = windows.cached(
            ("features", self.key), lambda: self.features(windows, scored_cuts(windows))
        )
        spent, risk, group = windows.cached(
            ("spent", self.key, groups), lambda: self._spent(windows, groups)
        )
        weights = self.alpha.flatten(2)
        by_set = row_products(spent, risk, torch.tensor(windows.risk_sets[0]).double() @ weights)
        if len(group) > groups.count:
            by_set = by_set.new_zeros(self.S, groups.count).index_add(1, group, by_set)
        return row_products(features, windows.types[windows.scored], weights), by_set

    def drive(self, windows: Windows, panels: Panels) -> Drive:
        cuts, (knots, table) = panels.cuts, self.pieces
        history = (windows.times, windows.types, windows.offsets[cuts.sequence], cuts.upto)
        sweep = windows.cached(
            ("sweep", self.key, panels),
            lambda: plan_sweep(knots, self.key[1], *history, cuts.time, panels.width),
        )
        powers = torch.tensor(table).flatten(0, 1) @ self.alpha.permute(0, 2, 3, 1)
        return Drive(swept(sweep, panels.nodes, powers.reshape(self.S, -1, table.shape[1], self.D)))

    def trail(self, windows: Windows, cuts: Cuts) -> Trail:
        return BasisTrail.at(self, windows, cuts)

    def lags(self, cell: tuple[np.ndarray, ...], rng: np.random.Generator) -> np.ndarray:
        """A B-spline is the density of a uniformly random weighted mean of its own knots."""
        knots = self.own_knots[cell[3]]
        weights = rng.standard_exponential(knots.shape)
        return (weights * knots).sum(1) / weights.sum(1)

    def _basis(self, lag: Tensor, area: bool) -> Tensor:
        lags, event = lag.numpy(force=True).reshape(1, -1).clip(0), np.zeros((1, 1))
        sums = basis_sums(self.pieces, 1, event, event.astype(np.int64), lags, area)
        return torch.from_numpy(sums).reshape(*lag.shape, sums.shape[-1])

    def _sums(
        self, windows: Windows, cuts: Cuts, stop: np.ndarray, waits: np.ndarray, area: bool
    ) -> np.ndarray:
        size = len(cuts) * self.alpha[0, 0].numel()
        limits.check(size, "MAX_VALUES", "kernel features", "Use fewer knots or types.")
        history = (windows.times, windows.types, within(windows, cuts, self.reach), stop)
        return packed_sums(self.pieces, self.D, *history, cuts.time, waits, area)

    def features(self, windows: Windows, cuts: Cuts) -> np.ndarray:
        """Each B-spline summed over each cut's history, by source, (K, D * M)."""
        return self._sums(windows, cuts, cuts.upto, np.zeros(len(cuts)), False)

    def _spent(self, windows: Windows, groups: Groups) -> tuple[np.ndarray, np.ndarray, Tensor]:
        """Each B-spline's integral, for every pair of a risk set and a group that occurs."""
        spans, sets = spans_of(windows, groups), len(windows.risk_sets[0])
        each = self._sums(windows, spans.cuts, spans.stop, spans.end - spans.cuts.time, True)
        cells, index = np.unique(spans.group * sets + spans.risk, return_inverse=True)
        spent = np.zeros((len(cells), each.shape[1]))
        np.add.at(spent, index, each)
        return spent, cells % sets, torch.tensor(cells // sets)


class BasisTrail(RecentEvents):
    """Sums each B-spline first, which serves all the draws that share their waits."""

    excitation: Piecewise

    def terms(self, scale: float) -> Terms:
        each, K = self.excitation, self.ages.shape[1]
        (knots, table), S, D = each.pieces, each.S, each.D
        table = table * scale ** np.arange(1.0, table.shape[1] + 1)[:, None]
        table = np.einsum("pkm,ndsm->nspkd", table, each.alpha.numpy(force=True)).copy()
        nothing = DecayingTerms(np.zeros((S, K, D, 0)), np.zeros((S, D, 0)), np.zeros((S, D, D, 0)))
        events = (self.ages[0] / scale).numpy(), self.sources[0].numpy()
        return nothing, PolynomialTerms(knots / scale, table, *events)

    def _sum(self, wait: Tensor, area: bool) -> Tensor:
        each, (_, K, H) = self.excitation, self.ages.shape
        S, Q = max(len(wait), len(self.ages)), wait.shape[-1]
        ages, sources, waits = (
            x.expand(S, K, n).reshape(S * K, n).contiguous().numpy(force=True)
            for x, n in ((self.ages, H), (self.sources, H), (wait, Q))
        )
        sums = torch.from_numpy(basis_sums(each.pieces, each.D, ages, sources, waits, area))
        return (sums.reshape(S, K * Q, -1) @ each.alpha.flatten(2).mT).unflatten(1, (K, Q))
