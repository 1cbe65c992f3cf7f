"""The gated hidden Markov model."""

from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any, ClassVar, cast

import numpy as np
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from bayestpp.data.events import EventDataset
from bayestpp.data.roles import TokenRoles
from bayestpp.data.steps import StepData, as_steps, type_names_of
from bayestpp.data.windows import Cuts, Windows
from bayestpp.errors import ModelError
from bayestpp.models.hidden import transitions
from bayestpp.models.hidden.emissions import EMISSIONS, Categorical, starting_level
from bayestpp.models.hidden.gate import Gate
from bayestpp.models.hidden.starts import place_states, sticky_starts
from bayestpp.models.hidden.states import HiddenStates, flat_simplex
from bayestpp.models.hidden.step_law import StepLaw
from bayestpp.models.hidden.step_process import StepProcess
from bayestpp.models.hidden.track import Track
from bayestpp.models.priors import number
from bayestpp.models.sites import Site
from bayestpp.process.draws import Parameters
from bayestpp.process.law import Law
from bayestpp.process.numerics import safe_log
from bayestpp.process.process import Process
from bayestpp.scans.markov_chain import HISTORY, STAY, STEP

_DEFAULT_GATE = Gate()
_CLEARLY = 3.0  # standard errors


@dataclass(frozen=True, eq=False, repr=False)
class GatedHMM(HiddenStates):
    """A hidden Markov model of `StepData` whose last state is the outcome.

    After Safinianaini, Boström and Kaldo (2019), doi:10.1007/978-3-030-21642-9_22. Training sums
    over the hidden paths that agree with each labelled sequence's label and `Gate`. Likelihoods
    and forecasts use neither. Missing items are summed out.

    The sites are `initial` (S,), `transition` (S, S), [from, to], `emission` (items, S, symbols)
    and `attendance`, the chance that a step is observed at all. If `at` is given no `attendance`,
    the likelihood is of the scores alone, and every later step is observed.

    Parameters
    ----------
    num_symbols
        How many values a score can take; by default as many as the training data have.
    state_labels
        Each hidden state's outcome, so (0, 0, 1, 1) is four states. In a fit, those with one
        label are ordered by rising score.
    gate
        None gives the plain supervised HMM.
    informative_missing, attendance_by_step
        Whether `attendance` has a dimension of states and, before it, one of steps. The last
        step's attendance holds for later ones.
    emission
        "categorical"; "ordinal", for wide scales or small trials; or "relative", which is ordinal
        about each sequence's own starting level.
    mask
        (S, S) booleans, [from, to]; where false, `transition` is exactly 0.
    item_names, num_steps
        The items, and the steps that have an attendance of their own. `bind` sets them.

    Examples
    --------
    >>> process = GatedHMM().at(
    ...     initial=[0, 1], transition=[[1, 0], [0.2, 0.8]], emission=[[0.9, 0.1], [0.1, 0.9]]
    ... )
    >>> process.state_probs(StepData([[1, 0]])).numpy().round(2)
    array([[0.69, 0.31]])
    """

    num_symbols: int | None = None
    _: KW_ONLY
    D: int | None = field(default=None, repr=False)
    state_labels: tuple[Any, ...] = (0, 1)
    gate: Gate | None = _DEFAULT_GATE
    informative_missing: bool = False
    attendance_by_step: bool = False
    emission: str = "categorical"
    mask: Any = None
    item_names: tuple[str, ...] | None = None
    num_steps: int | None = None
    type_names: tuple[str, ...] | None = field(default=None, repr=False)

    process_type: ClassVar[type[Process]] = StepProcess
    rounded_times: ClassVar[str] = "ignore"

    def __post_init__(self) -> None:
        for name in ("num_symbols", "num_steps"):
            if (x := getattr(self, name)) is not None and (not isinstance(x, Integral) or x < 1):
                raise ModelError(f"{name} must be a whole number, 1 or more, not {x!r}.")
        if self.emission not in list(EMISSIONS):
            raise ModelError(f"emission must be one of {list(EMISSIONS)}, not {self.emission!r}.")
        if self.state_labels is None:
            raise ModelError("state_labels must give each state's outcome, such as (0, 1).")
        if self.item_names is not None:
            self._set(item_names=tuple(map(str, self.item_names)))
            if self.num_symbols is not None:
                names = type_names_of(self.items, self.num_symbols)
                self._set(type_names=names, D=len(names))
        super().__post_init__()
        if self.terminating or self.token_roles.context_types or self.token_roles.absorbing_types:
            raise ModelError(
                "GatedHMM scores every observed step, so it has no terminating mode and no context "
                "or absorbing types. For those, use MarkovModulated."
            )
        self._set(token_roles=TokenRoles(has_origin=True), time_scale=1.0)
        if self.mask is not None:
            self._set(mask=transitions.as_mask(self.mask, self.num_states))

    @property
    def num_states(self) -> int:
        return np.size(self.state_labels)

    @property
    def items(self) -> tuple[str, ...]:
        return self.item_names or ("0",)

    @property
    def emitter(self) -> Categorical:
        return EMISSIONS[self.emission]

    @property
    def law_size(self) -> int:
        by_level = self.num_states if self.emission == "relative" else 1
        return self.num_types * by_level + 4 * self.num_states

    def sites(self) -> dict[str, Site]:
        S = self.num_states
        dims = {"step": self.num_steps or 1} if self.attendance_by_step else {}
        dims |= {"state": S} if self.informative_missing else {}
        flat = dist.Beta(number(1.0), number(1.0))
        return {
            "initial": flat_simplex({"state": S}),
            "transition": flat_simplex({"from_state": S, "to_state": S}),
            **self.emitter.sites(self.items, S, self.num_symbols or 2),
            "attendance": Site(dims, flat, constraints.unit_interval, optional=True),
        }

    @cached_property
    def parameter_sites(self) -> dict[str, Site]:
        sites = super().parameter_sites
        if self.mask is None:
            return sites
        return sites | {"transition": transitions.masked(sites["transition"], self.mask)}

    def at(self, **values: Any) -> StepProcess:
        model = vars(self).get("_first_call", (None, self))[1]
        values = model._with_item_axis(values)
        if unset := model._sizes_from(values):
            model = replace(model, **unset)
        if model.mask is not None and "transition" in values:
            site = replace(model.parameter_sites["transition"], mask=None)
            transitions.check_allowed(site.accept("transition", values["transition"]), model.mask)
        return cast(StepProcess, HiddenStates.at(model, **values))

    def latent(self, values: Mapping[str, Any]) -> dict[str, Tensor]:
        latent = super().latent(self._with_item_axis(values))
        if self.mask is not None and "transition" in values:
            site = self.parameter_sites["transition"]
            given = replace(site, mask=None).accept("transition", values["transition"])
            latent |= transitions.rows_of(given, site, self.mask)
        return latent

    def _with_item_axis(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """One item's `emission` may be given as (S, symbols)."""
        if _shape(values.get("emission"), 2) and not _shape(values["emission"], 3):
            return {**values, "emission": number(values["emission"])[None]}
        return dict(values)

    def _sizes_from(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The sizes that are unset, from the shapes of parameter values."""
        emission = _shape(values.get("emission"), 3)
        by_item = emission or _shape(values.get("emission_scale"), 2) or (1,)
        steps = _shape(values.get("attendance"), 1 + self.informative_missing)
        sizes = {"item_names": tuple(map(str, range(by_item[0])))}
        sizes |= {"num_symbols": emission[-1]} if emission else {}  # type: ignore[dict-item]
        sizes |= {"num_steps": steps[0]} if steps and self.attendance_by_step else {}  # type: ignore[dict-item]
        if self.num_symbols is None and not emission:
            raise ModelError("The scale is unknown: give emission or num_symbols, or call bind.")
        return {name: size for name, size in sizes.items() if getattr(self, name) is None}

    def as_dataset(self, data: Any) -> StepData:
        return as_steps(data).conform(self.num_symbols, self.item_names)

    def windows(self, data: Any) -> Windows:
        windows = super().windows(data)
        if "num_scored" not in vars(windows):  # an event is an observed step, not one of its items
            steps = cast(StepData, windows.data).step_of_event
            leads = windows.scored & (np.diff(steps, prepend=-1) > 0)
            windows.num_scored = np.bincount(windows.data.sequence_index[leads], None, len(windows))
        return windows

    def learn(self, windows: Windows) -> dict[str, Any]:
        data = cast(StepData, windows.data)
        steps = self.num_steps or (int(data.lengths.max()) if self.attendance_by_step else None)
        sizes = {"num_symbols": data.num_symbols, "item_names": data.item_names, "num_steps": steps}
        gate = {"gate": self._facing_response(windows)} if self.gate is _DEFAULT_GATE else {}
        return super().learn(windows) | sizes | gate

    def _facing_response(self, windows: Windows) -> Gate:
        """The default gate, moved to another label if that one's scores clearly fall more often.

        Tables code a response as 1 as often as 0, and a gate on the wrong label ruins the fit.
        """
        index, own = self.label_index(windows), self.labels.index(_DEFAULT_GATE.label)
        fell = ~_DEFAULT_GATE.closed(windows.data)
        groups = [fell[index == k] for k in range(len(self.labels))]
        best = int(np.argmax([group.mean() if len(group) else 0 for group in groups]))
        if len(groups[own]) and len(groups[best]):
            both = np.concatenate([groups[own], groups[best]])
            error = both.std() * np.sqrt(1 / len(groups[own]) + 1 / len(groups[best]))
            if groups[best].mean() - groups[own].mean() > _CLEARLY * error:
                return Gate(label=self.labels[best])
        return Gate()

    def empty_history(self) -> EventDataset:
        """One sequence that stands before step 0."""
        names = type_names_of(self.items, self.num_types // len(self.items))
        return StepData.from_arrays([], [], [0, 0], T_obs=-1, T_start=-1, type_names=names)

    @property
    def layout_key(self) -> Hashable:
        return super().layout_key, self.emission, self.attendance_steps

    @property
    def attendance_steps(self) -> int:
        return (self.num_steps or 1) if self.attendance_by_step else 1

    def lay_out(self, windows: Windows) -> Track:
        """A row for each step. The table holds the scores, then absence and presence by step."""
        data = cast(StepData, windows.data)
        offsets, (codes, count, key) = data.step_offsets, self.emitter.codes(data)
        sequence, rows = np.repeat(np.arange(len(data)), data.lengths), np.arange(offsets[-1])
        step = rows - offsets[sequence]
        scores = np.bincount(data.step_of_event, minlength=len(rows))
        attended = count + 2 * np.minimum(step, self.attendance_steps - 1) + (scores > 0)
        history = step <= data.T_start[sequence]
        closes = (scores > 0) & ~history  # these end an interval, as does each final silence
        return Track(
            offsets=offsets,
            move=np.where(step == 0, STAY, STEP).astype(np.int32),
            factors=((rows, attended), (data.step_of_event, codes)),
            codes=count + 2 * self.attendance_steps,
            time=step.astype(float),
            upto=np.cumsum(scores),
            interval=np.where(history, HISTORY, np.cumsum(closes) - closes + sequence),
            inner=(step > 0) & (step < data.T_obs[sequence]),
            anchor=np.full(len(data), -1.0),
            context=key,
        )

    def arrays(self, parameters: Parameters, track: Track) -> tuple[Tensor, Tensor, Tensor]:
        present = self._attendance(parameters)
        absent = 1 - present if "attendance" in parameters else present
        attended = safe_log(torch.stack([absent, present], 2).flatten(1, 2))
        table = torch.cat([self.emitter.table(parameters, track.context), attended], 1)
        return parameters["initial"], parameters["transition"], table

    def _attendance(self, parameters: Parameters) -> Tensor:
        """(P, steps, S)."""
        P, T = len(parameters["initial"]), self.attendance_steps
        if "attendance" not in parameters:
            return torch.ones(P, T, self.num_states, dtype=torch.float64)
        return parameters["attendance"].reshape(P, T, -1).expand(P, T, self.num_states)

    def forgetting(self, parameters: Parameters) -> Tensor:
        least, most = parameters["transition"].aminmax(dim=1)
        return 2 * (least / most).nan_to_num(0.0).amin(1).clamp(max=0.999).atanh()

    def law_from(
        self, parameters: Parameters, windows: Windows, cuts: Cuts, state: Tensor, since: np.ndarray
    ) -> Law:
        """Each cut has seen the steps up to its time."""
        step, transition = since, parameters["transition"]
        coming = torch.where(torch.tensor(step < 0)[:, None], state, state @ transition)
        levels = windows.cached("levels", lambda: starting_level(cast(StepData, windows.data)))
        seen = cuts.upto > windows.offsets[cuts.sequence]
        make = partial(
            StepLaw,
            transition=transition,
            attendance=self._attendance(parameters),
            level=np.where(seen, levels[cuts.sequence], np.nan),
            emit=partial(self.emitter.probabilities, parameters, symbols=self.num_symbols or 1),
        )
        law = make(coming, step=step.astype(np.int64))
        beyond = np.where(step == windows.end[cuts.sequence], np.floor(cuts.time) - step, 0)
        if beyond.any():
            coming = law.walk(torch.tensor(beyond)[None, :, None]).coming[:, :, 0]
            law = make(coming, step=(step + beyond).astype(np.int64))
        return law

    def evolve(self, parameters: Parameters, state: Tensor, wait: Tensor) -> Tensor:
        nowhere = torch.zeros(self.num_states, dtype=torch.bool)
        return self.passage(parameters, state, nowhere).walk(wait[None, :, None]).coming[:, :, 0]

    def passage(self, parameters: Parameters, state: Tensor, goal: Tensor) -> StepLaw:
        stops = goal.double().expand(len(state), 1, -1)
        return StepLaw(
            state, parameters["transition"], stops, np.zeros(state.shape[1], int), first=0
        )

    def rank(self, values: Parameters) -> Tensor:
        return self.emitter.rank(values)

    def starts(self, windows: Windows, rng: np.random.Generator) -> list[dict[str, Tensor]]:
        """Sticky states at spread scores, with each label where its sequences' last scores lie."""
        data = cast(StepData, windows.data)
        ladder = place_states(data, self.label_index(windows), self.membership)
        starts = [
            self.latent({k: x for k, x in values.items() if k in self.all_sites})
            for values in sticky_starts(windows, self.emitter, ladder, self.mask, rng)
        ]
        if self.mask is not None or len(self.labels) == 1:
            fixed = {k: x for k, x in self.at_start(starts[0]).items() if k in self.parameter_sites}
            self.check_paths(windows, fixed)
        return starts

    def at_start(self, start: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """One draw of every site, from a start; latent sites that it lacks take the prior mean."""
        lacking = {k: x for k, x in self.all_sites.items() if x.derive is None and k not in start}
        latent = {**start, **{name: site.prior.mean for name, site in lacking.items()}}
        return self.complete({name: x[None] for name, x in latent.items()})


def _shape(value: Any, rank: int) -> tuple[int, ...]:
    """The last `rank` sizes of an array that has as many dimensions, and otherwise none."""
    try:
        shape = tuple(number(value).shape)
    except (TypeError, ValueError, RuntimeError):
        return ()  # the site itself says what is wrong
    return shape[-rank:] if len(shape) >= rank else ()
