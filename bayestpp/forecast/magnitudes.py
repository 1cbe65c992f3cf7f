"""Forecasts of the earthquakes from some magnitude up."""

from collections.abc import Callable, Iterator
from math import isfinite
from numbers import Real
from typing import Any, cast

import numpy as np
import torch
import xarray as xr

from bayestpp.errors import DataError, ModelError
from bayestpp.forecast import counts as counting
from bayestpp.forecast.bands import BAND, band
from bayestpp.forecast.forecast import Forecast
from bayestpp.models.etas import ETAS
from bayestpp.models.etas_law import AftershockLaw, beta_of, gain_of
from bayestpp.models.magnitudes import SLACK
from bayestpp.process.draws import BLOCK, blocks
from bayestpp.process.paths import Paths
from bayestpp.scans.cascade import convolutions


class MagnitudeForecast(Forecast):
    """An ETAS forecast, whose `survival`, `cdf` and `counts` take `min_magnitude`.

    They then speak of the events recorded at that magnitude or more. Smaller events still occur
    and trigger, through cascades of any depth.

    Examples
    --------
    >>> import bayestpp as tpp
    >>> process = tpp.ETAS(completeness_magnitude=3).at(mu=1, K=0.02, alpha=1, c=0.01, p=1.2)
    >>> forecast = MagnitudeForecast(process, tpp.MVEventData([0.0], magnitudes=[6.0]))
    >>> forecast.cdf(7.0, min_magnitude=5)["estimate"].values.round(2)
    array([0.14])
    """

    @property
    def _model(self) -> ETAS:
        return cast(ETAS, self.process.model)

    def survival(self, wait: Any, *, min_magnitude: float | None = None) -> xr.Dataset:
        """The chance of no event, or of none from `min_magnitude` up, within `wait`."""
        if not self._selects(min_magnitude):
            return _tagged(super().survival(wait), min_magnitude)
        return self._large(wait, min_magnitude, lambda total: np.exp(-total), False)

    def cdf(
        self, wait: Any, by_type: bool = False, *, min_magnitude: float | None = None
    ) -> xr.Dataset:
        """The chance of an event, or of one from `min_magnitude` up, within `wait`.

        Each draw's chance solves the branching process's integral equation, so a rare event's is
        as precise as a common one's, and the band holds no simulation noise.
        """
        if not self._selects(min_magnitude):
            return _tagged(super().cdf(wait, by_type), min_magnitude)
        return self._large(wait, min_magnitude, lambda total: 0.0 - np.expm1(-total), by_type)

    def counts(
        self,
        wait: Any,
        *,
        min_magnitude: float | None = None,
        seed: Any = 0,
        max_events: int = counting.MAX_EVENTS,
    ) -> xr.Dataset:
        """The number of events from `min_magnitude` up within `wait`; see `Forecast.counts`.

        `max_events` caps a path's events of all magnitudes.
        """

        def keep(paths: Paths) -> np.ndarray:
            return np.asarray(paths.magnitudes) >= cast(float, min_magnitude) - SLACK

        counts = self._counts(
            wait, seed, max_events, keep if self._selects(min_magnitude) else None
        )
        return _tagged(counts, min_magnitude)

    def _selects(self, magnitude: Any) -> bool:
        """Whether a user's `min_magnitude` leaves any event out."""
        if magnitude is None:
            return False
        if not (isinstance(magnitude, Real) and isfinite(magnitude)):
            raise DataError(f"min_magnitude must be one finite number, not {magnitude!r}.")
        model, least = self._model, float(magnitude)
        if least < min(model.magnitudes.edge, cast(float, model.completeness_magnitude)) - SLACK:
            raise DataError(
                f"min_magnitude={least:g} lies below the completeness magnitude, "
                f"{model.completeness_magnitude:g}, and the model knows nothing of smaller events."
            )
        return least > model.magnitudes.lowest + SLACK

    @torch.no_grad()
    def _large(
        self, wait: Any, magnitude: Any, answer: Callable[[np.ndarray], np.ndarray], by_type: bool
    ) -> xr.Dataset:
        """The band of `answer(minus the log of the chance of no large event)`."""
        windows, model = self.windows, self._model
        if windows.schema.terminating or windows.absorbing.any():
            raise ModelError(
                "Where types terminate or absorb, aftershock cascades are not independent, and "
                "only counts takes min_magnitude."
            )
        waits = self.waits(wait, finite=True)
        ordered, back = np.unique(waits, return_inverse=True)
        values = self._allocate(len(BAND), len(ordered), by_type)
        each = len(self.draws) * model.law_size
        for k in blocks(len(windows), each, 16 * BLOCK // each + 1):
            law = model.law(self.draws.parameters, windows, windows.present[k], float(ordered[-1]))
            for q, total in enumerate(_large_totals(law, ordered, float(magnitude))):
                each_draw = answer(total)
                if by_type:
                    each_draw = each_draw[..., None] * law.mark_shares.numpy()
                values[:, k, q] = band(each_draw, self.prob)
        return _tagged(self._label(values[:, :, back.ravel()], {"wait": waits}, BAND), magnitude)


def _large_totals(law: AftershockLaw, waits: np.ndarray, magnitude: float) -> Iterator[np.ndarray]:
    """Minus the log of the chance of nothing from `magnitude` up, (S, K), for each wait in turn."""
    values, history, sizes = law.parameters, law.history, law.magnitudes
    mu, alpha, gain, beta, share = (
        x.numpy(force=True)
        for x in (
            values["mu"],
            values["alpha"],
            gain_of(values),
            beta_of(values),
            law.shares.sum(-1),
        )
    )
    excess = sizes.excess(magnitude)
    small, chances = sizes.below(excess, beta)
    gains = (gain * share[:, 0])[:, None] * np.exp(alpha[:, None] * (small - law.reference))
    kernel, mass = history.kernel[:, 0, 0].numpy(), history.mass[:, :, 0].numpy()
    cascade = (float(values["c"].min()), sizes.share_above(excess, beta), chances, gains)
    for state in convolutions(waits, history.rates.numpy(), kernel, *cascade):
        triggered = gain[:, None] * np.einsum("skm,sm->sk", mass, state[:, 1:])
        yield share * (mu[:, None] * state[:, :1] + triggered)


def _tagged(answer: xr.Dataset, magnitude: float | None) -> xr.Dataset:
    return answer if magnitude is None else answer.assign_attrs(min_magnitude=float(magnitude))
