"""Renewal processes."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, reduce
from math import inf
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from bayestpp.data.windows import Cuts, Groups, Windows
from bayestpp.errors import ModelError
from bayestpp.models.parts.arrivals import BaselineLaw
from bayestpp.models.parts.background import Background
from bayestpp.models.parts.baseline import Baseline, Evaluator, column, picked
from bayestpp.models.parts.gaps import LAWS, GapMeans, Gaps, Special
from bayestpp.models.parts.stretches import past_ties, segments, split
from bayestpp.models.poisson import BackgroundOnly
from bayestpp.process.draws import BLOCK, Parameters
from bayestpp.process.paths import Births, Paths, Plan, check_room, step_by_step
from bayestpp.scans.linear import Sums, distinct


@dataclass(frozen=True, eq=False)
class RenewalLaw(BaselineLaw):
    """`time` is the age of the current gap, and any event sets it back to 0."""

    baseline: Gaps

    def after(self, wait: Tensor, mark: Tensor, at_risk: Tensor, rng: np.random.Generator) -> Self:
        return replace(self, time=torch.zeros_like(self.time), factor=self.factor * at_risk)

    @torch.no_grad()
    def simulate(self, plan: Plan, rng: np.random.Generator) -> Paths:
        """Gaps after the first are independent, so they are drawn many at a time."""
        if plan.terminating:
            return step_by_step(self, plan, rng)
        horizon, now = np.tile(plan.horizon, self.shape[0]), np.zeros(np.prod(self.shape))
        law, running, parts = self, np.arange(len(now)), []
        done, size, held = 0, min(plan.most, 1), 0
        while len(running):
            gaps = law._gaps(running, size, rng)
            kind, wait = gaps.argmin(-1), now[running, None] + gaps.min(-1).cumsum(1)
            fatal = plan.absorbing[kind]
            came = (wait <= horizon[running, None]) & (wait < inf) & (fatal.cumsum(1) == fatal)
            parts.append(Births(running.repeat(came.sum(1)), wait[came], kind[came]))
            check_room(held := held + len(parts[-1][0]))
            if (done := done + size) >= plan.most:
                break
            now[running] = wait[:, -1]
            running = running[came[:, -1] & ~fatal[:, -1]]
            room = BLOCK // max(len(running) * gaps.shape[-1], 1)
            size = min(plan.most - done, max(min(2 * size, room), 1))
            law = replace(self, time=torch.zeros_like(self.time))
        return Paths.of(parts, self.shape, plan.most)

    def _gaps(self, paths: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
        """`size` waits for each type of some flat paths, (paths, size, D)."""
        factor = self.factor.numpy().reshape(-1, self.factor.shape[-1])[paths]
        gaps = np.full((len(paths), size, factor.shape[1]), inf)
        fresh = self.time.expand(self.shape).numpy().ravel()[paths, None] == 0
        plain = fresh & (factor == 1)
        row, kind = np.nonzero(plain)
        draw = paths[row] // self.shape[1]
        shape, scale = (picked(self.p[name], draw, kind)[:, None] for name in ("shape", "scale"))
        gaps[row, :, kind] = scale * self.baseline.draw(shape.repeat(size, 1), rng)
        row, kind = np.nonzero(~plain & (factor > 0))
        levels = rng.standard_exponential(len(row) * size)
        if len(levels):
            waits = self.waits(paths[row].repeat(size), kind.repeat(size), levels)
            gaps[row, :, kind] = waits.reshape(-1, size)
        return gaps


class Ages(Background):
    """A background whose clock restarts at every predictable event."""

    law_type = RenewalLaw

    def _place(self, baseline: Baseline, windows: Windows) -> Baseline:
        return baseline

    @cached_property
    def changes(self) -> np.ndarray:
        return past_ties(self.windows, self.windows.predictable[self.windows.types])

    def clock(self, cuts: Cuts) -> np.ndarray:
        windows = self.windows
        past = np.append(0, self.changes)[np.searchsorted(self.changes, cuts.upto, "right")]
        zero, reset = windows.beginning.time[cuts.sequence], past > windows.offsets[cuts.sequence]
        zero[reset] = windows.times[past[reset] - 1]
        return np.maximum(cuts.time - zero, 0.0)

    def event_clock(self, events: np.ndarray) -> np.ndarray:
        sequence = self.windows.data.sequence_index[events]
        return self.clock(Cuts(sequence, events, self.windows.times[events]))

    def log_likelihood(self, parameters: Parameters, groups: Groups) -> Tensor:
        shortcut = self.cached(("densities", groups), lambda: self._by_densities(groups))
        return shortcut(parameters) if shortcut else super().log_likelihood(parameters, groups)

    def _by_densities(self, groups: Groups) -> Evaluator | None:
        """Without covariates, the gaps that a type wins enter through a few of their means.

        A log hazard is a log density plus a cumulative hazard, which cancels that gap's survival.
        """
        windows, law, ages = self.windows, self.baseline, self.event_clock(self.scored)
        if self.design.size or not isinstance(law, Special) or not ages.all():
            return None
        low, high, segment_group = segments(windows, groups)
        owner, cuts, length = split(windows, low, high, self.changes)
        group, start = groups.index[windows.intervals.of(self.scored)], self.clock(cuts)
        times = np.concatenate([ages, start, start + length])
        where = np.concatenate([group, segment_group[owner], segment_group[owner]])
        chosen, code = distinct(times, where)
        times, where, at_risk = times[chosen], where[chosen], windows.at_risk(cuts)

        def of_type(d: int) -> Evaluator:
            won, risk = windows.types[self.scored] == d, at_risk[:, d].astype(float)
            counts, means = GapMeans.by_group(ages[won], group[won], groups.count)
            net = np.bincount(code, np.concatenate([won, risk, -risk]))
            left = (net != 0) & (times > 0)
            ends, each = np.unique(np.append(times[left], 1.0), return_inverse=True)
            add = Sums(where[left], each[:-1], net[left], (groups.count, len(ends)))
            at = column(ends)

            def term(shaped: Parameters) -> Tensor:
                p = {name: x[..., d, None] for name, x in shaped.items()}
                whole = law.mean_log_density(p["shape"], p["scale"], means)[:, :, 0, 0]
                return counts * whole + add(law.cumulative(p, at)[:, :, 0, 0])

            return term

        terms = [of_type(d) for d in np.flatnonzero(windows.predictable).tolist()]

        def evaluate(parameters: Parameters) -> Tensor:
            shaped = self.shaped(parameters)
            return reduce(torch.add, (term(shaped) for term in terms))

        return evaluate


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Renewal(BackgroundOnly):
    """Each type's hazard depends on the time since the last predictable event, or the origin.

    With one type, the gaps are independent draws from one law. With several, the types race from
    each event, and any of them restarts all. Tied events share the gap since the last earlier
    time. Covariates x multiply type d's hazard by exp(x . `coef`[d]).

    Parameters
    ----------
    law
        "weibull", "gamma", "lognormal" or "inverse_gaussian", kept as `gaps`. Each has a `shape`
        and a `scale` (D,).
    frailty
        Whether each sequence has its own unobserved gamma multiplier, with mean 1 and variance
        `frailty_variance`. See `Model` for the other keywords.

    Examples
    --------
    >>> from bayestpp import MVEventData
    >>> process = Renewal(law="weibull").at(shape=[2.0], scale=[1.0])
    >>> round(process.survival_time(6.0, MVEventData([1.0, 3.0], T_obs=4.0)).item(), 9)
    -8.0
    """

    _: KW_ONLY
    gaps: str = "weibull"

    def __init__(self, D: int | None = None, *, law: str | None = None, **options: Any) -> None:
        # `law` is also the method that every family gives, so it cannot be a field.
        kept = options.pop("gaps", "weibull")
        name = str(kept if law is None else law)
        gaps = name.strip().lower().replace("-", "_").replace(" ", "_").replace("log_", "log")
        if gaps not in LAWS:
            raise ModelError(f"law must be one of {list(LAWS)}, not {name!r}.")
        self._set(gaps=gaps)
        super().__init__(D, **options)

    def __repr__(self) -> str:
        return super().__repr__().replace("gaps=", "law=", 1)

    @property
    def law_size(self) -> int:
        return super().law_size * (16 if isinstance(self.shape_in_time, Special) else 1)

    @property
    def shape_in_time(self) -> Baseline:
        return LAWS[self.gaps]

    @property
    def _background_type(self) -> type[Background]:
        return Ages
