"""A hidden-state model at given parameter values."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayestpp import limits
from bayestpp.data.events import EventDataset
from bayestpp.data.steps import as_labels
from bayestpp.models.hidden.states import HiddenStates
from bayestpp.models.hidden.track import Track
from bayestpp.process.draws import Draws, blocks
from bayestpp.process.process import Process
from bayestpp.process.sample import MAX_EVENTS


class StatePath(NamedTuple):
    """One sequence's `times` (T,), and the `values` of its hidden state at each."""

    times: np.ndarray
    values: Tensor


class HiddenProcess(Process):
    """A `Process` that also tells of its hidden states. It never uses labels or the gate.

    Along a sequence, states are given at every step, missing ones too; or, in continuous time, at
    each distinct event time after the chain starts, and at `T_obs`.
    """

    model: HiddenStates

    def state_probs(self, ts: Any) -> Tensor:
        """The filtered state probabilities at each sequence's end, (B, S)."""
        windows = self.model.windows(ts)
        return self.shaped(self.model.filtered(self.flat, windows, windows.present)[0])

    def filtered(self, ts: Any) -> list[StatePath]:
        """State probabilities along each sequence, given the data up to then; (T, S) each."""
        draws, track = self._along(ts)
        chain = self.model.chain(draws.windows)
        arrays = self.model.arrays(draws.parameters, track)
        return self._split(track, chain.filter(chain.each_row(), *arrays))

    def smoothed(self, ts: Any) -> list[StatePath]:
        """The same given the whole sequence; (T, S) each, with no gradient."""
        draws, track = self._along(ts)
        chain = self.model.chain(draws.windows)
        spans = chain.each_row()
        return self._split(track, each_draw(draws, lambda *x: chain.smooth(spans, *x)))

    def most_likely_path(self, ts: Any) -> list[StatePath]:
        """The jointly most likely states along each sequence (Viterbi); integers, (T,) each."""
        draws, track = self._along(ts)
        return self._split(track, each_draw(draws, self.model.chain(draws.windows).decode))

    def sample(
        self,
        ts: Any = None,
        *,
        num_steps: int | None = None,
        until: Any = None,
        seed: Any = None,
        max_events: int = MAX_EVENTS,
    ) -> EventDataset:
        """As `Process.sample`. With `state_labels`, each path has the label of its last state."""
        rng = np.random.default_rng(seed)
        paths = super().sample(
            ts, num_steps=num_steps, until=until, seed=rng, max_events=max_events
        )
        if self.model.state_labels is None:
            return paths
        draws, last = self.on(paths), []
        present, B = draws.windows.present, len(paths) // len(draws)
        for p in range(len(draws)):  # given a whole path, its last state has the filtered law
            cuts = present[p * B : (p + 1) * B]
            state = self.model.filtered(draws[p : p + 1].parameters, draws.windows, cuts)[0]
            last.append(rng.multinomial(1, state[0].numpy(force=True).clip(0, 1)).argmax(-1))
        labels = np.array(self.model.state_labels, dtype=object)[np.concatenate(last)]
        return paths.replace(labels=as_labels(labels, len(paths)))

    def _along(self, ts: Any) -> tuple[Draws, Track]:
        draws = self.on(ts)
        track = self.model.track(draws.windows)
        size = float(len(draws)) * len(track.time) * self.model.num_states
        limits.check(size, "MAX_VALUES", "state probabilities", "Ask about fewer sequences.")
        return draws, track

    def _split(self, track: Track, values: Tensor) -> list[StatePath]:
        return [
            StatePath(track.time[rows], self.shaped(values[:, rows])) for rows in track.shown_rows()
        ]


@torch.no_grad()
def each_draw(draws: Draws, function: Any) -> Tensor:
    """Stack `function(initial, dynamics, table)`, of NumPy arrays, over the draws."""
    model: Any = draws.model
    track, results = model.track(draws.windows), []
    for some in blocks(len(draws), track.codes * model.num_states):
        arrays = (
            x.contiguous().numpy(force=True) for x in model.arrays(draws[some].parameters, track)
        )
        results += [function(*x) for x in zip(*arrays, strict=True)]
    return torch.from_numpy(np.stack(results))
