"""Data that a process could have made in place of the observed."""

import warnings
from typing import Any

import numpy as np

from bayestpp import limits
from bayestpp.checks.fitted import in_steps, interval_cuts
from bayestpp.data.events import EventDataset
from bayestpp.data.windows import Windows
from bayestpp.errors import SimulationWarning
from bayestpp.process.process import Process


class Design:
    """All of a data set that a model does not generate: windows, history, covariates and context.

    Parameters
    ----------
    process
        Any process of the model.
    """

    def __init__(self, process: Process, data: Any) -> None:
        draws = process.on(data)
        self.windows = windows = draws.windows
        data, owner = windows.data, windows.data.sequence_index
        early = np.arange(len(owner)) < windows.first[owner]
        start = interval_cuts(draws).time[windows.intervals.offsets[:-1]]
        opened = {"T_start": start} if in_steps(process.model) else {}
        self.history = data.only(early, T_obs=start, labels=None, **opened)
        # Round j of a simulation runs to each sequence's j-th time of context events.
        self.context = np.flatnonzero(~early & ~windows.scored)
        interval = windows.intervals.of(self.context)
        moments = np.unique(interval)
        before = np.searchsorted(moments, windows.intervals.offsets[owner[self.context]])
        self.round = np.searchsorted(moments, interval) - before
        self.rounds = int(self.round.max(initial=-1)) + 1
        self.cap = 1_000 + 20 * int(windows.num_scored.max())

    def check_size(self, replicates: int) -> None:
        remedy = "Ask for fewer replicates, or check a shorter window of the data."
        limits.check(replicates * self.rounds, "MAX_CONTEXT_STOPS", "context stops", remedy)

    def simulate(self, process: Process, rng: np.random.Generator) -> EventDataset:
        """One replicate under one draw; `capped` marks the sequences that exploded."""
        source, data = self.windows.data, self.history
        end, capped = _planned_ends(self.windows, rng), np.zeros(len(source), dtype=bool)
        for j in range(self.rounds + 1):
            events, until = self.context[self.round == j], end.copy()
            until[source.sequence_index[events]] = source.times[events]
            with warnings.catch_warnings(action="ignore", category=SimulationWarning):
                until = np.where(capped, data.T_obs, until)
                data = process.sample(data, until=until, seed=rng, max_events=self.cap)
            capped |= data.capped
            dead = np.bincount(data.sequence_index, self.windows.absorbing[data.types], len(data))
            events = events[~(capped | (dead > 0))[source.sequence_index[events]]]
            data = _with_events(data, source, events) if len(events) else data
        return data.replace(capped=capped)


def absorbed(windows: Windows) -> np.ndarray:
    """The sequences whose window closes with an absorbing event, (B,)."""
    owner = windows.data.sequence_index
    last = windows.absorbing[windows.types] & (windows.times == windows.end[owner])
    return np.bincount(owner[last], minlength=len(windows)) > 0


def _planned_ends(windows: Windows, rng: np.random.Generator) -> np.ndarray:
    """When observation would have ended, had no absorbing event closed a window.

    Such a sequence draws a later end from the Kaplan-Meier estimate of the others' follow-up.
    """
    closed, length = absorbed(windows), windows.end - windows.start
    if not closed.any():
        return windows.end
    order = np.lexsort((~closed, length))
    with np.errstate(divide="ignore"):
        hazard = -np.log1p(-1.0 * ~closed[order] / np.arange(len(order), 0, -1)).cumsum()
    level = hazard[np.argsort(order)] + rng.standard_exponential(len(order))
    later = length[order][np.searchsorted(hazard, level).clip(max=len(order) - 1)]
    return np.where(closed, np.maximum(windows.start + later, windows.end), windows.end)


def _with_events(data: EventDataset, source: EventDataset, events: np.ndarray) -> EventDataset:
    """`data` with some events of `source` at the ends of their sequences."""
    owner = source.sequence_index[events]
    fields = {
        name: np.insert(own, data.offsets[owner + 1], getattr(source, name)[events])
        for name in ("times", "types", "magnitudes")
        if (own := getattr(data, name)) is not None
    }
    added = np.searchsorted(owner, np.arange(len(data) + 1))
    return data.replace(**fields, offsets=data.offsets + added)
