"""A baseline times covariate effects: the part of a model that a frailty multiplies."""

from collections.abc import Callable, Hashable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from bayestpp.data.windows import Cuts, Groups, Windows
from bayestpp.errors import DataError, ModelError
from bayestpp.models.base import Model
from bayestpp.models.parts import covariates as effects
from bayestpp.models.parts.arrivals import BaselineLaw
from bayestpp.models.parts.baseline import Baseline, Evaluator
from bayestpp.models.parts.baselines import Constant
from bayestpp.models.parts.stretches import past_ties, segments, split
from bayestpp.models.priors import HalfStudentT, number
from bayestpp.models.sites import Site
from bayestpp.process.draws import Parameters, num_draws
from bayestpp.process.process import Process
from bayestpp.scans.linear import Sums, distinct

T = TypeVar("T")


class Background:
    """A baseline times exp(x . `coef`[d]), on one data set. Get it from `model.background`.

    The methods that take `parameters` work out what depends on the data once. Those that return
    an `Evaluator` leave it to the caller to keep it, with `cached`.
    """

    law_type: type[BaselineLaw] = BaselineLaw

    def __init__(self, model: "WithBackground", windows: Windows) -> None:
        self.windows, self.baseline = windows, self._place(model.shape_in_time, windows)
        self.design, self.row = effects.design(model.covariates or (), windows.data)
        sites = model.shape_in_time.sites(replace(model, D=windows.D))
        self._by_type = {name: next(iter(x.dims), None) == "type" for name, x in sites.items()}
        self._cache: dict[Hashable, Any] = {}

    def cached(self, key: Hashable, build: Callable[[], T]) -> T:
        if key not in self._cache:
            self._cache[key] = build()
        return self._cache[key]

    # The clock that the baseline reads

    def _place(self, baseline: Baseline, windows: Windows) -> Baseline:
        placed = baseline.on(windows)
        self._zero = -placed.offsets(windows)
        return placed

    def clock(self, cuts: Cuts) -> np.ndarray:
        """The time on the baseline's axis at each cut, (K,)."""
        return cuts.time - self._zero[cuts.sequence]

    def event_clock(self, events: np.ndarray) -> np.ndarray:
        """The same just before some events, by packed index."""
        return self.windows.times[events] - self._zero[self.windows.data.sequence_index[events]]

    @cached_property
    def changes(self) -> np.ndarray:
        """The values of `Cuts.upto` at which the clock jumps or types stop being at risk."""
        windows = self.windows
        return past_ties(windows, windows.schema.terminating | windows.absorbing[windows.types])

    # Likelihood terms and the next event

    @cached_property
    def scored(self) -> np.ndarray:
        """The scored events, by packed index."""
        return np.flatnonzero(self.windows.scored)

    def rates(self, parameters: Parameters) -> Tensor:
        """The rate of each scored event's own type, (S, scored events)."""
        return self.cached("rates", lambda: self.at_events(self.scored))(parameters)

    def log_rates(self, parameters: Parameters, groups: Groups) -> Tensor:
        """The sum of the logarithms of `rates` in each group, (S, groups)."""
        return self.cached(("log_rates", groups), lambda: self._log_rates(groups))(parameters)

    def integrals(self, parameters: Parameters, groups: Groups) -> Tensor:
        """The integral over each group of the rates of the types at risk, (S, groups)."""

        def build() -> Evaluator:
            return self.between(*segments(self.windows, groups), groups.count)

        return self.cached(("integrals", groups), build)(parameters)

    def log_likelihood(self, parameters: Parameters, groups: Groups) -> Tensor:
        """That of the background alone, (S, groups)."""
        return self.log_rates(parameters, groups) - self.integrals(parameters, groups)

    def law(self, parameters: Parameters, cuts: Cuts) -> BaselineLaw:
        """The law of the next background event after each cut, for a frailty of 1."""
        p = self.shaped(parameters)
        factor = torch.tensor(self.windows.at_risk(cuts), dtype=torch.float64)
        if self.design.size:
            factor = factor * self._effect(self.row[cuts.sequence])(parameters)
        factor = factor.expand(num_draws(p), -1, -1)
        time = torch.tensor(self.clock(cuts))[None]
        return self.law_type(self.baseline, self.baseline.prepare(p), time, factor)

    def at_events(self, events: np.ndarray) -> Evaluator:
        """The rate of each of these events' own type, (S, events)."""
        kind, D = self.windows.types[events], self.windows.D
        rate = self.baseline.at_events(self.event_clock(events), kind, D, log=False)
        if not self.design.size:
            return lambda parameters: rate(self.shaped(parameters))
        rows, row = np.unique(
            self.row[self.windows.data.sequence_index[events]], return_inverse=True
        )
        pick = Sums(np.arange(len(events)), row * D + kind, 1.0, (len(events), len(rows) * D))
        effect = self._effect(rows)
        return lambda parameters: (
            rate(self.shaped(parameters)) * pick(effect(parameters).flatten(1))
        )

    def between(self, low: Cuts, high: Cuts, group: np.ndarray, count: int) -> Evaluator:
        """The integrals of the rates at risk from `low` to `high`, summed by group, (S, count)."""
        owner, cuts, length = split(self.windows, low, high, self.changes)
        at_risk = self.windows.at_risk(cuts)
        risk = list(np.packbits(at_risk, axis=1).T) if at_risk.strides[0] else []
        t, row, weight = self.clock(cuts), self.row[cuts.sequence], (length > 0).astype(float)
        if isinstance(self.baseline, Constant):  # only the time at risk matters
            t, length, weight = np.zeros_like(t), np.ones_like(t), length
        used = np.flatnonzero(weight)
        chosen, code = distinct(*(x[used] for x in (length, t, row, *risk)))
        chosen = used[chosen]
        add = Sums(group[owner[used]], code, weight[used], (count, len(chosen)))
        integral = self.baseline.over_spans(t[chosen], length[chosen])
        x = torch.tensor(self.design[row[chosen]].T.copy())
        stopped = None if at_risk[chosen].all() else torch.tensor(~at_risk[chosen].T.copy())

        def evaluate(parameters: Parameters) -> Tensor:
            values = integral(self.shaped(parameters)).expand(-1, len(chosen), self.windows.D).mT
            values = values * (parameters["coef"] @ x).exp() if len(x) else values
            return add((values if stopped is None else values.masked_fill(stopped, 0.0)).sum(1))

        return evaluate

    def shaped(self, parameters: Parameters) -> Parameters:
        """The parameters as a `Baseline` takes them.

        Context types, whose entries are 0, take those of a predictable type and are never used.
        """
        predictable, p = self.windows.predictable, {}
        stand_in = np.where(predictable, np.arange(len(predictable)), predictable.argmax())
        for name, by_type in self._by_type.items():
            x = parameters[name]
            if by_type and not predictable.all():
                x = x[:, torch.tensor(stand_in)]
            p[name] = x[:, None, None] if x.ndim > 1 else x[:, None, None, None]
        return p

    def _effect(self, rows: np.ndarray) -> Evaluator:
        """exp(x . coef) for some rows of the design, (S, rows, D)."""
        x = torch.tensor(self.design[rows])
        return lambda parameters: (x @ parameters["coef"].mT).exp()

    def _log_rates(self, groups: Groups) -> Evaluator:
        from scipy.sparse import csr_array

        windows, events, D = self.windows, self.scored, self.windows.D
        cell = groups.index[windows.intervals.of(events)] * D + windows.types[events]
        t, cells, counts = self.baseline.condense(self.event_clock(events), cell)
        log_rate = self.baseline.at_events(t, cells % D, D, log=True)
        add = Sums(cells // D, np.arange(len(t)), counts, (groups.count, len(t)))
        if not self.design.size:
            return lambda parameters: add(log_rate(self.shaped(parameters)))
        row, shape = (
            self.row[windows.data.sequence_index[events]],
            (groups.count * D, len(self.design)),
        )
        totals = csr_array((np.ones(len(row)), (cell, row)), shape) @ self.design
        x = torch.tensor(totals).reshape(groups.count, -1).T
        return lambda p: add(log_rate(self.shaped(p))) + p["coef"].flatten(1) @ x


@dataclass(frozen=True, eq=False, repr=False)
class WithBackground(Model):
    """A model with sequence covariates and, optionally, a frailty. They scale `shape_in_time`.

    Parameters
    ----------
    frailty
        Whether each sequence has its own unobserved gamma multiplier, with mean 1 and variance
        `frailty_variance`.
    covariates
        Their names, levels and scales, which `bind` reads from the training data.
    """

    _: KW_ONLY
    frailty: bool = False
    covariates: effects.Covariates | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.frailty, bool | np.bool_):
            raise ModelError(f"frailty must be True or False, not {self.frailty!r}.")
        if not all(isinstance(x, effects.Covariate) for x in self.covariates or ()):
            raise ModelError(
                "A model takes every covariate that its data carry. Choose them when reading the "
                "data, with covariates= in read_events or MVEventData."
            )
        self._set(frailty=bool(self.frailty))
        super().__post_init__()

    @property
    def shape_in_time(self) -> Baseline:
        """The baseline, or what stands in its place."""
        raise NotImplementedError

    def sites(self) -> dict[str, Site]:
        """Those of the baseline, the covariates and the frailty."""
        baseline = self.shape_in_time
        sites = effects.with_effects(baseline.sites(self), self.covariates or (), baseline, self)
        if self.frailty:
            sites["frailty_variance"] = Site({}, HalfStudentT(4, number(1.0)))
        return sites

    def learn(self, windows: Windows) -> dict[str, Any]:
        known = self.covariates and self.covariates[0].name is not None
        return {} if known else {"covariates": effects.learn(windows.data) or None}

    def check(self, windows: Windows) -> None:
        self.background(windows)

    def notes(self, windows: Windows) -> list[str]:
        """Sentences for `summary()`."""
        return [
            f"{x.name} lies far from 0, so it counts from {x.zero:.15g}: the baseline is for that."
            for x in self.covariates or ()
            if x.zero
        ]

    def background(self, windows: Windows) -> Background:
        """The baseline and covariates on these data; built once."""
        key: Any = self.shape_in_time
        try:
            hash(key)
        except TypeError:  # a baseline that holds arrays
            key = id(key)
        key = (self._background_type, key, self.covariates)
        return windows.cached(key, lambda: self._background_type(self, windows))

    @property
    def _background_type(self) -> type[Background]:
        return Background

    @property
    def has_plain_background(self) -> bool:
        """Whether the background is the constant `mu`, the same for all sequences."""
        return type(self.shape_in_time) is Constant and not (self.covariates or self.frailty)

    def factors(self, parameters: Parameters, windows: Windows) -> dict[str, Tensor]:
        background = self.background(windows)
        if background.baseline.singular:
            background.cached("fits", lambda: _refuse_time_zero(background))
        return super().factors(parameters, windows)

    def at(self, **values: Any) -> Process:
        """The process at these parameter values, which may have leading draw dimensions.

        Until the model is bound, `coef` (D, P) applies to P numeric covariates by position.
        """
        unseen = not (self.is_bound or self.covariates or "_first_call" in vars(self))
        if unseen and "coef" in values:
            width = number(values["coef"]).shape[-1:].numel()
            return replace(self, covariates=(effects.Covariate(),) * width).at(**values)
        return super().at(**values)


@dataclass(frozen=True, eq=False, repr=False)
class WithBaseline(WithBackground):
    """A model with any `baseline`, by default `Constant()`."""

    _: KW_ONLY
    baseline: Baseline = field(default_factory=Constant)

    def __post_init__(self) -> None:
        if not isinstance(self.baseline, Baseline):
            raise ModelError(
                f"baseline must be a Baseline, such as Spline(), not {self.baseline!r}."
            )
        super().__post_init__()

    @property
    def shape_in_time(self) -> Baseline:
        return self.baseline

    def learn(self, windows: Windows) -> dict[str, Any]:
        return super().learn(windows) | {"baseline": self.baseline.learn(self, windows)}

    def baseline_curve(self, parameters: Parameters, t: Tensor) -> Tensor:
        """The baseline at times (Q,) on the training data's axis, without covariates, (S, Q, D)."""
        model = replace(self, covariates=None)
        windows = model.windows(model.empty_history())
        return (
            model.background(windows).law(parameters, windows.present).hazard(t[None, None])[:, 0]
        )


def _refuse_time_zero(background: Background) -> None:
    events = background.scored
    for event in events[background.event_clock(events) <= 0][:1]:
        raise DataError(
            f"The {type(background.baseline).__name__} hazard is 0 or infinite when its clock "
            f"starts, but {background.windows.describe(event)}, just then. If times were rounded, "
            "move it to half a rounding step; if it marks the start, give T_start to leave it "
            "unscored."
        )
