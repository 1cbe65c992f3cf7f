"""A hidden-state model at given parameter values."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from bayestpp import limits
from bayestpp.data.events import EventDataset
from bayestpp.data.steps import as_labels
from bayestpp.models.hidden.states import HiddenStates
from bayestpp.process.draws import Draws, blocks
from bayestpp.process.process import Process
from bayestpp.process.sample import MAX_EVENTS
from bayestpp.scans.markov_chain import Chain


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
        return self._along(ts, filtered_rows)

    def smoothed(self, ts: Any) -> list[StatePath]:
        """The same given the whole sequence; (T, S) each, with no gradient."""
        return self._along(ts, smoothed_rows)

    def most_likely_path(self, ts: Any) -> list[StatePath]:
        """The jointly most likely states along each sequence (Viterbi); integers, (T,) each."""
        return self._along(ts, likeliest_rows)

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

    def _along(self, ts: Any, question: Callable[[Draws], Tensor]) -> list[StatePath]:
        draws = self.on(ts)
        track = self.model.track(draws.windows)
        size = float(len(draws)) * len(track.time) * self.model.num_states
        limits.check(size, "MAX_VALUES", "state probabilities", "Ask about fewer sequences.")
        values = question(draws)
        return [
            StatePath(track.time[rows], self.shaped(values[:, rows])) for rows in track.shown_rows()
        ]


def filtered_rows(draws: Draws) -> Tensor:
    """The state probabilities after each row of the model's track, (P, rows, S)."""
    chain, arrays = _chain_and_arrays(draws)
    return chain.filter(chain.each_row, *arrays)


def smoothed_rows(draws: Draws, rows: Any = slice(None)) -> Tensor:
    """Those at `rows`, given each row's whole sequence."""
    return _each_draw(draws, lambda chain, *arrays: chain.smooth(*arrays)[rows])


def likeliest_rows(draws: Draws) -> Tensor:
    """Each row's state on the most likely path, (P, rows)."""
    return _each_draw(draws, Chain.decode)


def _chain_and_arrays(draws: Draws) -> tuple[Chain, tuple[Tensor, Tensor, Tensor]]:
    model, windows = cast(HiddenStates, draws.model), draws.windows
    return model.chain(windows), model.arrays(draws.parameters, model.track(windows))


@torch.no_grad()
def _each_draw(draws: Draws, function: Callable[..., np.ndarray]) -> Tensor:
    """Stack `function(chain, initial, dynamics, table)`, of NumPy arrays, over the draws."""
    model, results = cast(HiddenStates, draws.model), []
    for some in blocks(len(draws), model.track(draws.windows).codes * model.num_states):
        chain, tensors = _chain_and_arrays(draws[some])
        arrays = (x.contiguous().numpy(force=True) for x in tensors)
        results += [function(chain, *x) for x in zip(*arrays, strict=True)]
    return torch.from_numpy(np.stack(results))
