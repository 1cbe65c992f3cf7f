"""A gated HMM at given parameter values: the methods of `Process`, in whole steps."""

from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayestpp import limits
from bayestpp.data.events import EventDataset
from bayestpp.data.windows import Cuts
from bayestpp.errors import DataError
from bayestpp.models.hidden.process import HiddenProcess
from bayestpp.process.draws import Draws
from bayestpp.process.process import _grid, _unlog, safe_log
from bayestpp.process.sample import MAX_EVENTS


class StepProcess(HiddenProcess):
    """The next event is the next observed step.

    Probabilities stand in for densities, and are 0 between steps. The two dimensions (items,
    symbols) stand in for D, and each item's scores share out the whole probability.
    """

    model: Any

    def intensity(self, t: Any, ts: Any) -> Tensor:
        """The chance that step `t` is observed with each score, given the earlier steps."""
        draws = self.on(ts)
        grid, gridded = _grid(t, len(draws.windows), "t", finite=True)
        return self._scores(self._answer(_chances(draws, grid.numpy(force=True)), gridded))

    def cumulative_intensity(self, T: Any, ts: Any, T_low: Any = None) -> Tensor:
        """The sum of `intensity` over the steps after `T_low`, or all scored ones, up to `T`."""
        draws = self.on(ts)
        B = len(draws.windows)
        high, gridded = _grid(T, B, "T", finite=True)
        if T_low is None:
            low = torch.tensor(np.nan_to_num(draws.windows.data.T_start, nan=-1.0))[:, None]
            high = torch.maximum(high, low)
        else:
            low, low_gridded = _grid(T_low, B, "T_low", finite=True)
            gridded |= low_gridded
            if len({low.shape[1], high.shape[1]} - {1}) > 1 or (high < low).any():
                raise DataError("T_low must match T in shape, and may not lie after it.")
        last = max(float(high.max()), -1.0)
        limits.check(B * last, "MAX_STEPS", "steps", "Ask about a nearer step.")
        sums = _chances(draws, np.tile(np.arange(-1.0, last + 1), (B, 1))).cumsum(2)
        rows = torch.arange(B)[:, None]
        above, below = (sums[:, rows, (x + 1).clamp(min=0).long()] for x in (high, low))
        return self._scores(self._answer(above - below, gridded))

    def density_joint(self, t: Any, ts: Any, log: bool = True) -> Tensor:
        """The chance that the next observed step is `t`, with each score."""
        values = self._next(lambda law, wait: law.log_mass(wait, True), t, ts, finite=True)  # type: ignore[attr-defined]
        return _unlog(self._scores(values), log)

    def density_time(self, t: Any, ts: Any, log: bool = True) -> Tensor:
        """The chance that the next observed step is `t`, (B, [Q])."""
        return _unlog(self._next(lambda law, wait: law.log_mass(wait), t, ts, finite=True), log)  # type: ignore[attr-defined]

    def prob_mark_given_time(self, t: Any, ts: Any, log: bool = True) -> Tensor:
        """The chance of each score if the next observed step is `t`."""
        hazard = self._scores(self._next(lambda law, wait: law.hazard(wait), t, ts, finite=True))
        total = hazard.sum(-1, keepdim=True)
        return _unlog(safe_log(hazard / torch.where(total > 0, total, 1.0)), log)

    def prob_mark(self, ts: Any, log: bool = True) -> Tensor:
        """The chance that another step is observed, and has each score, (B, items, symbols)."""
        return self._scores(super().prob_mark(ts, log))

    def density_time_given_mark(self, t: Any, ts: Any, log: bool = True) -> Tensor:
        """The chance that the next observed step is `t`, given one of its scores."""
        joint, mark = self.density_joint(t, ts), self.prob_mark(ts)
        mark = mark.masked_fill(mark == -inf, 0.0)
        return _unlog(joint - (mark if mark.ndim == joint.ndim else mark.unsqueeze(-3)), log)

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

    def _scores(self, values: Tensor) -> Tensor:
        return values.unflatten(-1, (len(self.model.items), -1))


def _chances(draws: Draws, times: np.ndarray) -> Tensor:
    """`intensity` at `times` (B, Q), by type."""
    order = np.argsort(times, axis=1, kind="stable")
    time = np.take_along_axis(times, order, axis=1).ravel()
    sequence = np.repeat(np.arange(len(times)), times.shape[1])
    before = np.maximum(np.ceil(time) - 1, -1)
    cuts = Cuts(sequence, draws.windows.locate(sequence, before, inclusive=True), before)
    wait = torch.tensor(time - before)[:, None]
    values = draws.map(lambda law, at: law.hazard(at)[:, :, 0], cuts, wait, keeps=draws.windows.D)
    return values[:, np.argsort(order, axis=1) + times.shape[1] * np.arange(len(times))[:, None]]
