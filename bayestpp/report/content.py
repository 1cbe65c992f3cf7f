"""What a report says. Its work is bounded, whatever the size of the data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayestpp import plots
from bayestpp.checks.predictive import PredictiveCheck, posterior_check
from bayestpp.checks.residuals import Residuals, residuals
from bayestpp.data.events import EventDataset
from bayestpp.data.steps import StepData
from bayestpp.data.windows import Windows
from bayestpp.forecast import structure
from bayestpp.forecast.counts import MAX_EVENTS
from bayestpp.forecast.forecast import Forecast
from bayestpp.forecast.registry import forecast_for
from bayestpp.inference.posterior import Posterior
from bayestpp.models.hawkes import Hawkes
from bayestpp.models.hidden.gated import GatedHMM
from bayestpp.models.hidden.states import HiddenStates
from bayestpp.models.neural.model import Neural
from bayestpp.models.parts.baselines import Constant
from bayestpp.plots import future, subset
from bayestpp.report import tables

MOST_TESTED = 20_000
"""Events in the residual test."""
MOST_SIMULATED = 2_000
"""Events in each simulated data set."""
MOST_SEQUENCES = 5


@dataclass(frozen=True)
class Picture:
    """A plot that is drawn when the page asks for it. `height` is in inches."""

    caption: str
    draw: Callable[..., Any]
    height: float = 3.4


@dataclass(frozen=True)
class Content:
    """The parts of a report, each worked out on first use."""

    posterior: Posterior
    within: Any
    min_magnitude: Any
    prob: float
    seed: Any

    @cached_property
    def windows(self) -> Windows:
        return self.posterior.model.windows(self.posterior.data)

    @property
    def facts(self) -> dict[str, str]:
        return tables.data_facts(self.windows)

    @property
    def types(self) -> pd.DataFrame | None:
        data = self.windows.data
        if data.D == 1 or isinstance(data, StepData):
            return None
        scored = np.bincount(data.types[self.windows.scored], minlength=data.D)
        events = np.bincount(data.types, minlength=data.D)
        return pd.DataFrame({"type": subset.names_of(data), "events": events, "scored": scored})

    @property
    def parameters(self) -> pd.DataFrame:
        return tables.parameter_table(self.posterior.summary(self.prob))

    @property
    def stability(self) -> str:
        """For a linear Hawkes process, whether its cascades die out."""
        model = self.posterior.model
        if not isinstance(model, Hawkes) or model.link or model.terminating:
            return ""
        process = subset.process_of(self.posterior, np.clip(1e9 / model.num_types**3, 5, 4_000))
        radius = structure.spectral_radius(process, self.prob)
        mean, lower, upper, unstable = (float(x) for x in radius.values())
        text = "Cascades die out if the branching matrix's spectral radius is below 1. "
        text += f"It is {mean:.3g}"
        if len(self.posterior) > 1:
            text += f" ({lower:.3g} to {upper:.3g}), and 1 or more in {unstable:.1%} of the draws"
        return f"{text}."

    # Checks

    @cached_property
    def tested(self) -> EventDataset:
        return _part(self.windows, MOST_TESTED)

    @cached_property
    def simulated(self) -> EventDataset:
        return _part(self.windows, MOST_SIMULATED)

    @cached_property
    def residuals(self) -> Residuals:
        return residuals(self.posterior, self.tested, prob=self.prob, seed=self.seed)

    @cached_property
    def check(self) -> PredictiveCheck:
        return posterior_check(self.posterior, self.simulated, prob=self.prob, seed=self.seed)

    @property
    def verdicts(self) -> list[tuple[str, bool, str]]:
        """Each check's name, whether it found nothing wrong, and its own words."""
        found = [
            ("Convergence", self.posterior.converged, self.posterior.verdict),
            ("Residuals", self.residuals.passed, self.residuals.verdict),
        ]
        found.append(("Simulations", self.check.passed, self.check.verdict))
        return found

    def extent(self, part: EventDataset) -> str:
        """How much of the data a check saw, if not all."""
        used, whole = len(part.times), len(self.windows.times)
        return f"This used {used:,} of the {whole:,} events." if used < whole else ""

    # Forecasts

    @cached_property
    def forecast(self) -> Forecast:
        """For the few sequences with most events."""
        chosen = future.liveliest(self.posterior.forecast(), MOST_SEQUENCES)
        data = self.windows.data[chosen]
        draws = np.clip(1e8 / (len(data.times) + 2_000) / data.D, 20, 4_000)
        return forecast_for(subset.process_of(self.posterior, draws), data, self.prob)

    @cached_property
    def waits(self) -> list[Any]:
        if self.within is not None:
            return subset.listed(self.within)
        if isinstance(self.windows.data, StepData):
            return [1]
        return sorted({future.default_wait(self.forecast, events) for events in (0.3, 2, 15)})

    @property
    def has_outcome(self) -> bool:
        """Whether there is one step at which scores' labels were recorded."""
        model = self.posterior.model
        return isinstance(model, GatedHMM) and len(model.label_times) == 1

    @property
    def cap(self) -> int:
        """The events at which a simulated path is cut: far past any that is not exploding."""
        model = self.posterior.model
        usual = self.forecast.waits(self.waits).max() / model.time_scale
        least = 100 if isinstance(model, Neural) else 10_000  # a network's events cost far more
        return int(np.clip(5 * usual, least, MAX_EVENTS))

    @property
    def forecasts(self) -> dict[str, pd.DataFrame]:
        data = self.windows.data
        table = tables.forecast_table(
            self.forecast,
            self.waits,
            counts=self.windows.predictable.sum() <= 8 and not isinstance(data, StepData),
            min_magnitudes=() if self.min_magnitude is None else subset.listed(self.min_magnitude),
            outcome_at=None if self.has_outcome else False,
            seed=self.seed,
            max_events=self.cap,
        )
        return tables.sections(table, data.clock.unit, len(self.posterior) > 1)

    # Plots

    @property
    def data_picture(self) -> Picture:
        return Picture("The data as they were read.", partial(plots.events, self.windows.data))

    @property
    def check_pictures(self) -> list[Picture]:
        caption = "If the model is right, the points follow the diagonal, mostly in the grey band."
        draw: Callable[..., Any] = partial(plots.residuals, self.residuals)
        found = [Picture(f"{caption} {self.extent(self.tested)}", draw)]
        caption = "Statistics of the data beside those of simulations, with their values."
        draw = partial(plots.predictive, self.check)
        height = 1.3 + 0.24 * min(len(self.check.table), 16)
        found.append(Picture(f"{caption} {self.extent(self.simulated)}", draw, height))
        return found

    @property
    def forecast_pictures(self) -> list[Picture]:
        if self.has_outcome:
            caption = "What the fit would have said at each step, from the scores up to then."
            return [Picture(caption, partial(plots.outcome, self.forecast))]
        longest = None if self.within is None else self.forecast.waits(self.waits).max()
        options = {"min_magnitude": self.min_magnitude} if self.min_magnitude is not None else {}
        band, fans = "The band shows doubt about the parameters.", "that doubt and chance together"
        if len(self.posterior) == 1:
            band, fans = "The fit is one point, so there is no band.", "chance alone"
        return [
            Picture(band, partial(plots.cdf, self.forecast, longest, **options)),
            Picture(
                f"The fans show {fans}.",
                partial(plots.counts, self.forecast, longest, seed=self.seed, max_events=self.cap),
            ),
        ]

    @property
    def model_pictures(self) -> list[Picture]:
        fit, model, found = self.posterior, self.posterior.model, []

        def add(caption: str, plot: Callable[..., Any], height: float = 3.4) -> None:
            found.append(Picture(caption, partial(plot, fit, prob=self.prob), height))

        lasts = self.windows.end > self.windows.start
        if lasts[subset.position(self.windows.data, None)]:
            if not isinstance(self.windows.data, StepData):
                add("The rate of events that the fit expects, given the past.", plots.intensity)
            if isinstance(model, HiddenStates):
                found.append(Picture("Which state held when.", partial(plots.states, fit)))
        if not isinstance(getattr(model, "baseline", Constant()), Constant) and lasts.any():
            add("The rate of events that no other event triggered.", plots.baseline)
        if isinstance(model, structure.Triggering):
            add("How one event changes the rate afterwards.", plots.kernel)
            if model.num_types > 1:
                size = float(np.clip(0.15 * model.num_types, 4.2, 7))
                add("What each type (column) does to each type (row).", plots.branching, size)
        return found


def _part(windows: Windows, most: int) -> EventDataset:
    """About `most` scored events: evenly spaced sequences, or the start of a long one."""
    data, total = windows.data, int(windows.num_scored.sum())
    size = max(total, len(data))
    if size <= most:
        return data
    chosen = subset.spaced(len(data), max(len(data) * most // size, 1))
    if windows.num_scored[chosen].sum() < min(most, total) / 2:
        chosen = np.union1d(chosen, windows.num_scored.argmax())
    last = windows.first[chosen] + most
    long = last < windows.offsets[chosen + 1]
    ends = np.where(long, data.times[np.minimum(last, len(data.times) - 1)], np.inf)
    return data[chosen].window(end=ends)
