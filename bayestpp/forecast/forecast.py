"""Posterior-predictive answers about what comes next."""

import warnings
from collections.abc import Callable
from math import ceil
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from bayestpp import limits
from bayestpp.data.events import Events
from bayestpp.errors import DataError, SimulationWarning
from bayestpp.forecast import counts as counting
from bayestpp.forecast.bands import BAND, band, check_prob, labelled
from bayestpp.process.draws import blocks
from bayestpp.process.law import Law, Mixture
from bayestpp.process.paths import Paths
from bayestpp.process.process import QUADRATURE, Process, check_levels

Question = Callable[[Law, Tensor], Tensor]


class Forecast:
    """What comes after each sequence, averaged over a process's draws.

    `posterior.forecast(ts)` makes one. Waits count from each sequence's forecast origin, `T_obs`.
    They are numbers in the model's unit or, if it has one, durations such as "7D".

    Each answer is an `xarray.Dataset` of `estimate`, `lower` and `upper`, with the dimensions
    `sequence`, then the query's (unless it is a scalar), then `type` where it applies. The band
    is equal-tailed, holds `prob` of the draws, and shows doubt about the parameters.

    Examples
    --------
    >>> import bayestpp as tpp
    >>> process = tpp.Poisson().at(mu=[[1.0], [2.0], [3.0]])
    >>> Forecast(process, tpp.MVEventData([0.0, 1.0])).mean()["estimate"].values.round(3)
    array([0.611])
    """

    mixture: type[Mixture] = Mixture

    def __init__(self, process: Process, ts: Events, prob: float = 0.9) -> None:
        check_prob(prob)
        self.process, self.prob = process, prob
        self.draws = process.on(ts)
        self.windows = self.draws.windows

    def __repr__(self) -> str:
        size = f"{len(self.windows):,} sequences, {len(self.draws):,} draws"
        return f"{type(self).__name__}({size}, {self.prob:.0%} bands)"

    def survival(self, wait: Any) -> xr.Dataset:
        """The chance of no event within `wait`."""
        return self.ask(lambda law, at: torch.exp(-law.total(at)), wait=self.waits(wait))

    def cdf(self, wait: Any, by_type: bool = False) -> xr.Dataset:
        """The chance of an event within `wait`; `by_type`, that the next one also has each type."""
        if by_type:
            return self.ask(
                lambda law, at: law.mark_cdf(at), True, QUADRATURE, wait=self.waits(wait)
            )
        return self.ask(lambda law, at: 0.0 - torch.expm1(-law.total(at)), wait=self.waits(wait))

    def density(self, wait: Any) -> xr.Dataset:
        """The density of the wait for the next event; in whole steps, its probability."""
        waits = self.waits(wait, finite=True)
        return self.ask(lambda law, at: law.log_density(at).exp(), wait=waits)

    def mark_probs(self) -> xr.Dataset:
        """The chance that the next event comes and has each type."""
        return self.ask(lambda law, _: law.mark_probs()[:, :, None], True, QUADRATURE)

    def mean(self) -> xr.Dataset:
        """The expected wait; inf if the next event may never come."""
        return self.ask(lambda law, _: law.mean()[..., None], cost=QUADRATURE)

    def quantile(self, u: Any) -> xr.Dataset:
        """The wait within which the next event comes with chance `u`; inf if it never does.

        The estimate is the quantile of the draw-averaged CDF, and the band is that of the draws'
        own quantiles.
        """
        levels = _flat(np.asarray(u, dtype=float), "u")
        check_levels(torch.tensor(levels))

        def summary(law: Law, at: Tensor) -> np.ndarray:
            values = band(law.quantile(at), self.prob)
            values[0] = self.mixture(law, torch.tensor(values[:1])).quantile(at)[0].numpy()
            return values

        return self._collect(summary, False, 4, {"u": levels})

    def counts(
        self, wait: Any, *, seed: Any = 0, max_events: int = counting.MAX_EVENTS
    ) -> xr.Dataset:
        """The number of events of each type within `wait`, by simulation.

        There is one path per draw, and at least 2,000. `estimate` is the mean count, and the band
        is the predictive interval of the count itself. `capped_fraction` is the share of paths
        that passed `max_events` and were cut short; where it is not 0, the mean is too low.
        """
        return self._counts(wait, seed, max_events, None)

    def waits(self, wait: Any, *, finite: bool = False) -> np.ndarray:
        """A user's waits as numbers in the model's unit."""
        waits = _flat(self.windows.data.clock.durations(wait), "wait")
        if not (waits >= 0).all() or (finite and np.isinf(waits).any()):
            kind = "finite and 0 or more" if finite else "0 or more"
            raise DataError(f"Waits count from the forecast origin and must be {kind}; got {wait}.")
        return waits

    def ask(
        self, question: Question, by_type: bool = False, cost: int = 1, **query: np.ndarray
    ) -> xr.Dataset:
        """The mean and band of `question(law, query)`, (S, K, Q[, D]), for one named query."""
        return self._collect(
            lambda law, at: band(question(law, at), self.prob), by_type, cost, query
        )

    @torch.no_grad()
    def _collect(
        self,
        summary: Callable[[Law, Tensor], np.ndarray],
        by_type: bool,
        cost: int,
        query: dict[str, np.ndarray],
    ) -> xr.Dataset:
        """Work through sequences and queries in blocks that each hold all the draws."""
        grid = torch.tensor(next(iter(query.values()), 0.0), dtype=torch.float64).reshape(1, 1, -1)
        Q, each = grid.shape[-1], len(self.draws) * self.process.model.law_size * cost
        values = self._allocate(len(BAND), Q, by_type)
        for k in blocks(len(self.windows), each * Q):
            law = self.draws.law(self.windows.present[k])
            for q in blocks(Q, each * law.shape[1]):
                values[:, k, q] = summary(law, grid[..., q])
        return self._label(values, query, BAND)

    def _counts(
        self, wait: Any, seed: Any, max_events: int, keep: Callable[[Paths], np.ndarray] | None
    ) -> xr.Dataset:
        waits, rng = self.waits(wait, finite=True), np.random.default_rng(seed)
        S = len(self.draws)
        draws = self.draws[np.tile(np.arange(S), ceil(counting.MIN_PATHS / S))]
        each = len(draws) * waits.size * self.windows.D
        limits.check(each, "MAX_VALUES", "counts", "Ask about fewer waits at once.")
        values = self._allocate(len(counting.SUMMARY), waits.size, True)
        for k in blocks(len(self.windows), each):
            cuts = self.windows.present[k]
            counts = counting.simulate_counts(draws, cuts, waits.ravel(), max_events, rng, keep)
            values[:, k] = counting.summarise_counts(*counts, self.prob)
        if (worst := values[-1].max()) > 0:
            warnings.warn(
                f"Up to {worst:.1%} of the paths passed the cap of {max_events:,} events, so the "
                "mean count is too low; see capped_fraction. Raise max_events, or use the median.",
                SimulationWarning,
                stacklevel=3,
            )
        return self._label(values, {"wait": waits}, counting.SUMMARY)

    def _allocate(self, variables: int, Q: int, by_type: bool) -> np.ndarray:
        shape = (variables, len(self.windows), Q, *([self.windows.D] if by_type else []))
        remedy = "Ask about fewer sequences or waits at once."
        limits.check(np.prod(shape, dtype=float), "MAX_VALUES", "values", remedy)
        return np.empty(shape)

    def _label(
        self, values: np.ndarray, query: dict[str, np.ndarray], names: tuple[str, ...]
    ) -> xr.Dataset:
        name, asked = next(iter(query.items()), ("query", np.array(0.0)))
        coords = {"sequence": self.windows.data.ids, name: asked.ravel()}
        if values.ndim > 3:
            coords["type"] = np.asarray(self.windows.schema.type_names or range(self.windows.D))
        result = labelled(values, coords, self.prob, names)
        if unit := self.windows.data.clock.unit:
            result.attrs["time_unit"] = unit
        return result if asked.ndim else result.isel({name: 0}, drop=not query)


def _flat(query: np.ndarray, name: str) -> np.ndarray:
    if query.ndim > 1 or query.size == 0:
        raise DataError(f"{name} must be one value or a flat list; its shape is {query.shape}.")
    return query
