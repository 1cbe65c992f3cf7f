"""The Markov-modulated Poisson process."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bayestpp.data.windows import Cuts, Windows
from bayestpp.errors import ModelError
from bayestpp.models.hidden.gate import number_visits
from bayestpp.models.hidden.modulated_law import ModulatedLaw, Passage, generator
from bayestpp.models.hidden.process import HiddenProcess
from bayestpp.models.hidden.states import HiddenStates, flat_simplex
from bayestpp.models.hidden.track import Track
from bayestpp.models.priors import around, number
from bayestpp.models.sites import Site
from bayestpp.process.draws import Parameters
from bayestpp.process.law import Law
from bayestpp.process.numerics import safe_log
from bayestpp.process.process import Process
from bayestpp.scans.markov_chain import HISTORY
from bayestpp.scans.markov_expm import propagate


@dataclass(frozen=True, eq=False, repr=False)
class MarkovModulated(HiddenStates):
    """Events whose `rates` (S, D) depend on the state of a hidden continuous-time Markov chain.

    The chain moves at the rates `switching` (S, S), [from, to], whose diagonal is ignored.
    `initial` (S,) holds at the origin; without one, at the first event, whose type does not update
    it, or at `T_start` if that is earlier. Tied events are scored jointly, given the state. In a
    fit, states that no label tells apart are ordered by rising total rate.

    Parameters
    ----------
    states
        How many; 2 by default, or one for each of `state_labels`.
    state_labels, gate
        A sequence's label holds at `T_obs`. The gate reads event types as scores, and when closed
        excludes its states at every event time but the first and the last.

    Examples
    --------
    >>> process = MarkovModulated().at(
    ...     rates=[[0.2], [5.0]], switching=[[0, 0.1], [0.3, 0]], initial=[1, 0]
    ... )
    >>> process.state_probs(process.sample(num_steps=50, seed=0)).shape
    torch.Size([1, 2])
    """

    _: KW_ONLY
    states: int | None = None

    process_type: ClassVar[type[Process]] = HiddenProcess

    def __post_init__(self) -> None:
        labelled = None if self.state_labels is None else np.size(self.state_labels)
        states = (labelled or 2) if self.states is None else self.states
        if not isinstance(states, Integral) or states < 1 or labelled not in (None, states):
            raise ModelError(
                f"states must be a whole number from 1, and the length of any state_labels; got "
                f"states={states!r} and state_labels={self.state_labels!r}."
            )
        self._set(states=int(states))
        super().__post_init__()

    @property
    def num_states(self) -> int:
        return self.states or 2

    @property
    def rounded_times(self) -> str:  # type: ignore[override]
        """One fit, so one order of states. A gate reads a tied group as one visit, kept whole."""
        return "spread" if self.gate is None else "ignore"

    @property
    def law_size(self) -> int:
        return self.num_types + 4 * self.num_states**2

    def sites(self) -> dict[str, Site]:
        S, D = self.num_states, self.num_types
        rate = around(1 / (D * self.time_scale), 1.5)
        move = around(0.05 / (max(S - 1, 1) * self.time_scale), 1.5)
        between = {"from_state": S, "to_state": S}
        return {
            "rates": Site({"state": S, "type": D}, rate, unit=-1, mask=self.target_mask()),
            "switching": Site(between, move, unit=-1, mask=~np.eye(S, dtype=bool)),
            "initial": flat_simplex({"state": S}),
        }

    def at(self, **values: Any) -> HiddenProcess:
        return super().at(**self._without_diagonal(values))  # type: ignore[return-value]

    def latent(self, values: Mapping[str, Any]) -> dict[str, Tensor]:
        return super().latent(self._without_diagonal(values))

    def _without_diagonal(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """So that a whole generator, with its negative diagonal, is accepted."""
        try:
            diagonal = torch.eye(self.num_states, dtype=torch.bool)
            if (switching := number(values["switching"])).shape[-2:] == diagonal.shape:
                return {**values, "switching": switching.masked_fill(diagonal, 0.0)}
        except (KeyError, TypeError, ValueError, RuntimeError):
            pass  # the site itself says what is wrong
        return dict(values)

    def lay_out(self, windows: Windows) -> Track:
        """A row for each interval, those of the history before the window included."""
        anchor, first = windows.beginning.time, windows.beginning.upto
        own, early = windows.intervals, windows.intervals_from(anchor, first)
        start, opening = windows.start[early.cuts.sequence], windows.first[early.cuts.sequence]
        early = replace(
            early, end=np.minimum(early.end, start), stop=np.minimum(early.stop, opening)
        )
        kept = (early.cuts.upto <= opening) & ((early.length > 0) | (early.stop > early.cuts.upto))
        order = np.argsort(np.append(early.cuts.sequence[kept], own.cuts.sequence), kind="stable")

        def both(history: np.ndarray, window: np.ndarray) -> np.ndarray:
            return np.append(history[kept], window)[order]

        cuts = Cuts(*map(both, vars(early.cuts).values(), vars(own.cuts).values()))
        time, upto = both(early.end, own.end), both(early.stop, own.stop)
        if windows.schema.terminating or windows.absorbing.any():
            sets, risk = np.unique(windows.at_risk(cuts), axis=0, return_inverse=True)
        else:
            sets, risk = windows.predictable[None], np.zeros(len(cuts), dtype=np.int64)
        move, which, waits = _distinct_moves(risk.ravel(), time - cuts.time)
        events = np.flatnonzero(np.arange(len(windows.times)) >= first[windows.data.sequence_index])
        rows, types = np.searchsorted(upto, events, "right"), windows.types[events]
        informs = sets[risk.ravel()[rows], types]
        return Track(
            offsets=np.searchsorted(cuts.sequence, np.arange(len(windows) + 1)),
            move=move,
            factors=((rows[informs], types[informs]),),
            codes=windows.D,
            time=time,
            upto=upto,
            interval=both(np.full(len(early), HISTORY), np.arange(len(own))),
            inner=np.bincount(rows[_inner_events(windows)[events]], minlength=len(time)) > 0,
            anchor=anchor,
            context=torch.tensor(sets, dtype=torch.float64),
            which=which,
            waits=waits,
        )

    def arrays(self, parameters: Parameters, track: Track) -> tuple[Tensor, Tensor, Tensor]:
        rates = parameters["rates"].mT
        dynamics = generator(parameters["switching"][:, None], track.context @ rates)
        return parameters["initial"], dynamics, safe_log(rates)

    def forgetting(self, parameters: Parameters) -> Tensor:
        both_ways = parameters["switching"] * parameters["switching"].mT
        itself = torch.eye(self.num_states, dtype=torch.bool)
        return 2 * both_ways.masked_fill(itself, torch.inf).amin((1, 2)).sqrt()

    def law_from(
        self, parameters: Parameters, windows: Windows, cuts: Cuts, state: Tensor, since: np.ndarray
    ) -> Law:
        sets = windows.at_risk(cuts)
        at_risk = torch.tensor(sets[:1] if (sets == sets[:1]).all() else sets, dtype=torch.float64)
        law = ModulatedLaw(state, parameters["rates"], parameters["switching"], at_risk)
        if (cuts.time > since).any():
            state = law.silent(torch.tensor(cuts.time - since).clamp(min=0)[None, :, None])[:, :, 0]
            law = ModulatedLaw(state, law.rates, law.switching, at_risk)
        return law

    def evolve(self, parameters: Parameters, state: Tensor, wait: Tensor) -> Tensor:
        rates = generator(parameters["switching"])[:, None]
        return propagate(state, rates, wait[:, None])[0][:, :, 0]

    def passage(self, parameters: Parameters, state: Tensor, goal: Tensor) -> Law:
        return Passage(state, parameters["switching"], goal)

    def rank(self, values: Parameters) -> Tensor:
        return values["rates"].sum(-1)

    def starts(self, windows: Windows, rng: np.random.Generator) -> list[dict[str, Tensor]]:
        """States that differ in their rate or in their types, and switch slowly or fast."""
        S, D = self.num_states, self.num_types
        counts = np.bincount(windows.types[windows.scored], minlength=D) + 0.5
        mean = counts / counts.sum() / windows.mean_gap
        ladder, tilt = np.linspace(-1, 1, S)[:, None], np.linspace(-1, 1, D)
        shapes = [(0.5 * ladder, 0.02), (1.5 * ladder, 0.2), (ladder, 0.002)]
        if self.label_times:
            shapes += [(-ladder, 0.02)]
        if D > 1:
            shapes += [(x, 0.05) for x in (ladder * tilt, -ladder * tilt, rng.normal(size=(S, D)))]
        return [
            self.latent(
                {
                    "rates": mean * np.exp(shape + 0.05 * rng.normal(size=(S, D))),
                    "switching": np.full((S, S), speed / windows.mean_gap),
                    "initial": np.full(S, 1 / S),
                }
            )
            for shape, speed in shapes
        ]


def _distinct_moves(risk: np.ndarray, wait: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each row's move; then the moves' sets at risk and waits, by set and then by first use."""
    order, move = np.argsort(risk, kind="stable"), np.empty(len(risk), dtype=np.int32)
    move[order], moves = pd.factorize((risk + 1j * wait)[order])
    return move, moves.real.astype(np.int64), moves.imag.copy()


def _inner_events(windows: Windows) -> np.ndarray:
    """The predictable events at neither their sequence's first such time nor its last, (N,)."""
    inner = windows.predictable[windows.types]
    visit, visits = number_visits(windows.data, inner)
    inner[inner.copy()] = (visit > 0) & (visit < visits[windows.data.sequence_index[inner]] - 1)
    return inner
