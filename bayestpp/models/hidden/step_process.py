"""A gated HMM at given parameter values: the methods of `Process`, in whole steps."""

from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayestpp import limits
from bayestpp.data.events import EventDataset
from bayestpp.data.windows import Cuts, Windows
from bayestpp.errors import DataError
from bayestpp.models.hidden.process import HiddenProcess
from bayestpp.process.draws import Draws
from bayestpp.process.sample import MAX_EVENTS


class StepProcess(HiddenProcess):
    """The next event is the next observed step.

    Probabilities stand in for densities, and are 0 between steps. The two dimensions (items,
    symbols) stand in for D, and each item's scores share out the whole probability. `intensity` is
    the chance that a step is observed with each score, and `cumulative_intensity` sums it.
    """

    model: Any

    def sample(
        self,
        ts: Any = None,
        *,
        num_steps: int | None = None,
        until: Any = None,
        seed: Any = None,
        max_events: int = MAX_EVENTS,
    ) -> EventDataset:
        """Continue each sequence, or start one, through step `until` or `num_steps` observed steps.

        The result is a `StepData` in which each sequence has the label of its last state.
        """
        items = len(self.model.items)
        if num_steps is not None and num_steps >= 0 and num_steps == int(num_steps):
            num_steps *= items
        paths = super().sample(
            ts,
            num_steps=num_steps,
            until=None if until is None else np.floor(until),
            seed=seed,
            max_events=(max_events + 1) * items - 1,
        )
        begun = (paths.T_start < 0) & (paths.T_obs >= 0)
        return paths.replace(T_start=np.where(begun, np.nan, paths.T_start))

    @staticmethod
    def _intensity(draws: Draws, times: np.ndarray) -> Tensor:
        order = np.argsort(times, axis=1, kind="stable")
        time = np.take_along_axis(times, order, axis=1).ravel()
        sequence = np.repeat(np.arange(len(times)), times.shape[1])
        before = np.maximum(np.ceil(time) - 1, -1)
        cuts = Cuts(sequence, draws.windows.locate(sequence, before, inclusive=True), before)
        wait, D = torch.tensor(time - before)[:, None], draws.windows.D
        values = draws.map(lambda law, at: law.hazard(at)[:, :, 0], cuts, wait, keeps=D)
        return values[:, order.argsort(1) + times.shape[1] * np.arange(len(times))[:, None]]

    @staticmethod
    def _cumulative(draws: Draws, low: np.ndarray, high: np.ndarray) -> Tensor:
        B, last = len(draws.windows), max(high.max(), -1.0)
        if last == inf:
            raise DataError("T must be finite.")
        limits.check(B * last, "MAX_STEPS", "steps", "Ask about a nearer step.")
        steps, rows = np.tile(np.arange(-1.0, last + 1), (B, 1)), np.arange(B)[:, None]
        sums = StepProcess._intensity(draws, steps).cumsum(2)
        above, below = (sums[:, rows, (x + 1).clip(0).astype(int)] for x in (high, low))
        return above - below

    def _start(self, windows: Windows) -> np.ndarray:
        return np.nan_to_num(windows.data.T_start, nan=-1.0)

    def _typed(self, values: Tensor) -> Tensor:
        return values.unflatten(-1, (len(self.model.items), -1))
