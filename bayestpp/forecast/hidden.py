"""Forecasts of hidden states and of the outcomes that they stand for."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from bayestpp import limits
from bayestpp.data.steps import as_label
from bayestpp.data.windows import Cuts
from bayestpp.errors import DataError, ModelError
from bayestpp.forecast.bands import BAND, band, labelled
from bayestpp.forecast.forecast import Forecast
from bayestpp.models.hidden.process import (
    HiddenProcess,
    filtered_rows,
    likeliest_rows,
    smoothed_rows,
)
from bayestpp.models.hidden.step_law import StepMixture
from bayestpp.process.draws import BLOCK, Draws, blocks
from bayestpp.process.law import Law


class HiddenForecast(Forecast):
    """A `Forecast` that also answers for hidden states. It never looks at labels or the gate."""

    process: HiddenProcess
    clock_name = "time"

    def __init__(self, process: HiddenProcess, ts: Any, prob: float = 0.9) -> None:
        super().__init__(process, ts, prob)
        self.draws = _Present(process.model, process.flat, self.windows)

    @torch.no_grad()
    def outcome(self, at_step: Any = None) -> xr.Dataset:
        """The probability of each label; dimensions `sequence` and `label`.

        Parameters
        ----------
        at_step
            A step or time on the sequences' clock, or one for each. By default it is where the
            training labels were recorded. "now" is each sequence's end, which asks who has the
            outcome already, and is far lower than who will.
        """
        model, when = self.process.model, self._when(at_step)
        membership = self._membership()
        values = np.empty((len(BAND), len(when), len(membership)))
        for k in self._blocks(1):
            draws = self._part(k)
            wait = torch.tensor(when[k] - draws.windows.end)
            state = model.filtered(draws.parameters, draws.windows, draws.windows.present)[0]
            state = model.evolve(draws.parameters, state, wait.clamp(min=0))
            if (wait < 0).any():
                state = torch.where(wait[:, None] < 0, self._in_hindsight(draws, when[k]), state)
            values[:, k] = band(state @ membership.T, self.prob)
        coords = {"sequence": self.windows.data.ids, "label": model.labels}
        return labelled(values, coords, self.prob).assign_coords(
            {self.clock_name: ("sequence", when)}
        )

    @torch.no_grad()
    def outcome_path(self, at_step: Any = None) -> xr.Dataset:
        """What `outcome` would have said at each step, from the data up to then.

        The dimensions are `sequence`, `step` and `label`, with NaN past a sequence's end and past
        `at_step`. In continuous time `step` counts event times, which the coordinate `time` gives.
        """
        model, membership = self.process.model, self._membership()
        now = isinstance(at_step, str) and at_step == "now"
        when = self._when(at_step)

        def ahead(draws: Draws, k: slice) -> Tensor:
            track = model.track(draws.windows)
            wait = torch.tensor((when[k][track.sequence] - track.time) * (not now))
            state = model.evolve(draws.parameters, filtered_rows(draws), wait.clamp(min=0))
            return (state @ membership.T).masked_fill(wait[:, None] < 0, np.nan)

        return self._along(ahead, {"label": model.labels})

    @torch.no_grad()
    def states(self, smoothed: bool = False) -> xr.Dataset:
        """State probabilities along each sequence, given the data so far or, `smoothed`, all of it.

        The dimensions are `sequence`, `step` and `state`, laid out as in `outcome_path`.
        """
        question = smoothed_rows if smoothed else filtered_rows
        states = {"state": range(self.process.model.num_states)}
        return self._along(lambda draws, _: question(draws), states)

    @torch.no_grad()
    def most_likely_path(self) -> xr.Dataset:
        """The state that most draws' most likely paths take at each step, with a band of states.

        `agreement` is the share of draws that take it. The dimensions are `sequence` and `step`.
        """

        def summary(states: Tensor) -> np.ndarray:
            mode, levels = states.mode(0).values, [(1 - self.prob) / 2, (1 + self.prob) / 2]
            ends = np.quantile(states.numpy(), levels, 0, method="inverted_cdf")
            return np.stack([mode.numpy(), *ends, (states == mode).double().mean(0).numpy()])

        return self._along(
            lambda draws, _: likeliest_rows(draws), {}, summary, (*BAND, "agreement")
        )

    def time_to_label(self, label: Any) -> "TimeToLabel":
        """The wait until the hidden state first has `label`, which is 0 if it has it now."""
        labels, membership = self.process.model.labels, self._membership()
        if as_label(label) not in labels:
            raise DataError(f"No state has the label {label!r}; the labels are {list(labels)}.")
        return TimeToLabel(self, membership[labels.index(as_label(label))] > 0)

    def _membership(self) -> Tensor:
        if not self.process.model.labels:
            raise ModelError("The states stand for no outcome; give the model state_labels.")
        return torch.tensor(self.process.model.membership, dtype=torch.float64)

    def _when(self, at_step: Any) -> np.ndarray:
        """The time that each sequence is asked about, (B,)."""
        recorded, B = self.process.model.label_times, len(self.windows)
        if isinstance(at_step, str) and at_step == "now":
            return self.windows.end.copy()
        if at_step is None:
            if len(recorded) != 1:
                reason = "were recorded between {:g} and {:g}" if recorded else "are unknown"
                raise DataError(
                    f"The training labels {reason.format(*recorded)}, so say when the outcome "
                    'counts: give at_step, as a number or as "now".'
                )
            at_step = recorded[0]
        when = np.asarray(at_step)
        if when.dtype.kind not in "iuf" or when.shape not in ((), (B,)) or not self._valid(when):
            raise DataError(
                f'at_step must be "now", a {self.clock_name} on the sequences\' clock, or one for '
                f"each of the {B} sequences; got {at_step!r}."
            )
        return np.full(B, when, dtype=float)

    def _valid(self, when: np.ndarray) -> bool:
        return bool(np.isfinite(when).all())

    def _in_hindsight(self, draws: Draws, when: np.ndarray) -> Tensor:
        b = np.argmax(when < draws.windows.end)
        raise DataError(
            f"The outcome's time, {when[b]:g}, lies before the end of sequence "
            f"{draws.windows.data.ids[b]}. Give a later at_step, or cut it with window(end=...)."
        )

    def _blocks(self, rows: int) -> Any:
        """Slices of the sequences, when each needs `rows` states under every draw."""
        return blocks(len(self.windows), len(self.draws) * self.process.model.num_states * rows)

    def _part(self, k: slice) -> Draws:
        whole = k.start == 0 and k.stop >= len(self.windows)
        windows = self.windows if whole else self.windows.take(k)
        return Draws(self.draws.model, self.draws.parameters, windows)

    def _along(
        self,
        question: Callable[[Draws, slice], Tensor],
        coords: dict[str, Any],
        summary: Callable[[Tensor], np.ndarray] | None = None,
        names: tuple[str, ...] = BAND,
    ) -> xr.Dataset:
        """Summarise `question(draws, sequences)`, (P, rows, ...), and pad it to the longest."""
        model = self.process.model
        track = model.track(self.windows)
        shown = track.shown_rows()
        longest = max(map(len, shown))
        shape = (len(names), len(shown), longest, *map(len, coords.values()))
        size = max(np.prod(shape, dtype=float), float(len(self.draws)) * longest * model.num_states)
        limits.check(size, "MAX_VALUES", "values", "Ask about fewer sequences or draws at once.")
        values, times = np.full(shape, np.nan), np.full(shape[1:3], np.nan)
        for k in self._blocks(longest):
            answers = question(self._part(k), k)
            stacked = summary(answers) if summary else band(answers, self.prob)
            for b, rows in enumerate(shown[k], k.start):
                values[:, b, : len(rows)] = stacked[:, rows - track.offsets[k.start]]
                times[b, : len(rows)] = track.time[rows]
        dims = {"sequence": self.windows.data.ids, "step": range(longest), **coords}
        result = labelled(values, dims, self.prob, names)
        return result.assign_coords(time=(("sequence", "step"), times))


class StepForecast(HiddenForecast):
    """Waits are whole steps to the next observed one, and `item` and `symbol` replace `type`."""

    clock_name, mixture = "step", StepMixture

    def _valid(self, when: np.ndarray) -> bool:
        return bool(np.isfinite(when).all() and (when >= 0).all() and (when % 1 == 0).all())

    def _in_hindsight(self, draws: Draws, when: np.ndarray) -> Tensor:
        """The smoothed state at a step that has passed."""
        first = self.process.model.track(draws.windows).offsets[:-1]
        return smoothed_rows(draws, first + np.minimum(when, draws.windows.end).astype(np.int64))

    def _label(
        self, values: np.ndarray, query: dict[str, np.ndarray], names: tuple[str, ...]
    ) -> xr.Dataset:
        result = super()._label(values, query, names)
        if "type" not in result.dims:
            return result
        data: Any = self.windows.data
        grid = {"item": list(data.item_names), "symbol": np.arange(data.num_symbols)}
        split = result.drop_vars("type").coarsen(type=data.num_symbols).construct(type=tuple(grid))
        return split.assign_coords(grid)


class TimeToLabel:
    """The first passage into a label's states, as waits from each sequence's end."""

    def __init__(self, forecast: HiddenForecast, goal: Tensor) -> None:
        process, self._forecast = forecast.process, copy(forecast)
        self._forecast.draws = _Present(process.model, process.flat, forecast.windows, goal)

    def survival(self, wait: Any) -> xr.Dataset:
        """The chance that the label has not been reached within `wait`."""
        return self._forecast.survival(wait)

    def cdf(self, wait: Any) -> xr.Dataset:
        """The chance that it has; at a wait of 0, that the state has the label now."""
        return self._forecast.cdf(wait)

    def quantile(self, u: Any) -> xr.Dataset:
        """The wait within which it is reached with chance `u`; inf if it never is."""
        return self._forecast.quantile(u)


@dataclass(frozen=True)
class _Present(Draws):
    """Draws that filter ahead of the sequences asked about, since each pass loops over them all.

    With a `goal`, the law is that of the first passage into those states.
    """

    goal: Tensor | None = None
    held: list[Any] = field(default_factory=list, init=False)

    def law(self, cuts: Cuts) -> Law:
        model: Any = self.model
        state, since = self._filtered(cuts)
        if self.goal is not None:
            return model.passage(self.parameters, state, self.goal)
        return model.law_from(self.parameters, self.windows, cuts, state, since)

    def _filtered(self, cuts: Cuts) -> tuple[Tensor, np.ndarray]:
        model: Any = self.model
        present, (low, high) = self.windows.present, cuts.sequence[[0, -1]]
        if (cuts.time != present.time[cuts.sequence]).any() or (
            cuts.upto != present.upto[cuts.sequence]
        ).any():
            return model.filtered(self.parameters, self.windows, cuts)
        first, state, since = self.held or (0, torch.empty(0), np.empty(0))
        if not first <= low <= high < first + len(since):
            ahead = min(16 * len(since), 4 * BLOCK // (len(self) * model.num_states))
            first, some = low, present[low : max(high + 1, low + ahead)]
            state, since = model.filtered(self.parameters, self.windows, some)
            self.held[:] = first, state, since
        return state[:, cuts.sequence - first], since[cuts.sequence - first]
