"""How well a model predicts each next event."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import ceil, inf, log, nan
from typing import Any

import numpy as np
import torch

from bayestpp.checks import scores, waits
from bayestpp.checks.fitted import (
    Fitted,
    cut_blocks,
    evenly,
    in_steps,
    interval_cuts,
    num_items,
    process_of,
)
from bayestpp.data.roles import TokenRoles
from bayestpp.data.windows import Cuts, Windows
from bayestpp.errors import ModelError
from bayestpp.models.hidden.step_law import StepMixture
from bayestpp.process.draws import Draws, blocks
from bayestpp.process.law import Mixture
from bayestpp.process.numerics import normalised

AT_THE_EVENT = ("time_ll", "mark_ll", "accuracy_given_time", "coverage")
OF_THE_LAW = ("accuracy", "time_mae", "time_rmse", "crps")
KEYS = ("ll_per_event", *AT_THE_EVENT, *OF_THE_LAW)
COUNTS = ("num_scored_events", "num_targets", "num_draws")
_ALL_DRAWS = 4e6  # about draws x targets x model size, up to which `OF_THE_LAW` take every draw
_SPREAD = 2e-3  # past that: the likelihoods' relative variance that their mean may keep

_PILOT_TARGETS, _PILOT_DRAWS = 256, 32
_CLOSE = 2e-4  # above the error in a type's chance from the shared quadrature


@dataclass(frozen=True)
class Targets:
    """The K waits that end in events to predict, and those N events.

    `interval`, `cuts` and `wait` are (K,). `owner` (N,) is each event's wait, and `types` its type.
    """

    interval: np.ndarray
    cuts: Cuts
    wait: np.ndarray
    owner: np.ndarray
    types: np.ndarray

    def __len__(self) -> int:
        return len(self.wait)

    def __getitem__(self, k: slice) -> "Targets":
        own = slice(*np.searchsorted(self.owner, [k.start, k.stop]))
        events = self.owner[own] - k.start, self.types[own]
        return Targets(self.interval[k], self.cuts[k], self.wait[k], *events)


@torch.no_grad()
def evaluate_tpp(
    model: Fitted,
    sequences: Any,
    roles: TokenRoles | None = None,
    *,
    keys: Iterable[str] | None = None,
    thin: bool = True,
) -> dict[str, float]:
    """Score the prediction of each scored event from the events strictly before it.

    The targets are the scored events less the ignored types. With several draws, the predictive
    law of each wait is their mean, taken before any logarithm.

    Parameters
    ----------
    model
        A Process or a Posterior.
    roles
        Other `ignored_types`, as in `TokenRoles(ignored_types=[0])`. No other role may change.
    keys
        The metrics to compute; all by default. The counts always come.
    thin
        On large data, use only as many draws as keep the log scores within about 0.0002 of the
        result from all, and the others within about 0.2%. `num_draws` is the log scores' number.

    Returns
    -------
    dict
        `ll_per_event` is log L, final silences included, over `num_scored_events`. The rest are
        means over `num_targets`: `time_ll` and `mark_ll`, of log p(t) and log p(d | t); `accuracy`
        and `accuracy_given_time`, of the likeliest type; `time_mae` and `time_rmse`, of the
        predictive median and mean; `crps`; and `coverage` of the central 90% interval. If an event
        might never have come, `time_rmse` and `crps` are inf. With no target, a mean is NaN.

    Examples
    --------
    >>> import bayestpp as tpp
    >>> evaluate_tpp(tpp.Poisson().at(mu=[1.0]), tpp.MVEventData([0.0, 2.0]))["time_ll"]
    -2.0
    """
    asked = list(KEYS if keys is None else [keys] if isinstance(keys, str) else keys)
    if unknown := set(asked) - {*KEYS, *COUNTS}:
        raise ModelError(f"There is no metric {unknown.pop()!r}; the keys are {list(KEYS)}.")
    draws = evenly(process_of(model).on(sequences))
    windows = draws.windows
    targets, scored = _targets(draws, _ignored(windows, roles)), int(windows.num_scored.sum())
    score = scores.log_score(draws, scores.each_interval(windows), thin)
    # In discrete time a step is one target, however many items it scores.
    count = len(targets) if in_steps(draws.model) else len(targets.owner)
    counts = dict(zip(COUNTS, (scored, count, score.draws), strict=True))
    values = {"ll_per_event": float(score.values.sum()) / scored if scored else nan}
    if count and set(asked) & set(AT_THE_EVENT):
        values |= _at_the_events(draws[: score.draws], targets, score.values)
    if count and (wanted := set(asked) & set(OF_THE_LAW)):
        size = _draws_for_laws(draws, targets, score.spread) if thin else len(draws)
        values |= _of_the_laws(draws, size, targets, wanted)
    return {key: values.get(key, nan) for key in KEYS if key in asked} | counts


def _ignored(windows: Windows, roles: TokenRoles | None) -> np.ndarray:
    own = windows.schema.roles
    if roles is not None:
        if not isinstance(roles, TokenRoles):
            raise ModelError(f"roles must be a TokenRoles, not {roles!r}.")
        if roles.leaves_origin_open and roles.ignored_types:  # silence on the rest is no change
            roles = roles.over(own)
        roles = roles.resolve(windows.D, windows.schema.type_names)
        if replace(roles, ignored_types=own.ignored_types) != own:
            raise ModelError(
                f"roles may change ignored_types only, but the model has {own} and got {roles}. "
                "Use TokenRoles(ignored_types=...)."
            )
    return (roles or own).mask("ignored", windows.D)


def _targets(draws: Draws, ignored: np.ndarray) -> Targets:
    windows = draws.windows
    events = np.flatnonzero(windows.scored & ~ignored[windows.types])
    interval, owner = np.unique(windows.intervals.of(events), return_inverse=True)
    cuts = interval_cuts(draws)[interval]
    wait = windows.intervals.end[interval] - cuts.time
    return Targets(interval, cuts, wait, owner, windows.types[events])


class _Means:
    """Running means of named arrays."""

    def __init__(self) -> None:
        self.sums: dict[str, np.ndarray] = {}

    def add(self, **arrays: Any) -> None:
        for name, x in arrays.items():
            self.sums[name] = self.sums.get(name, 0.0) + np.array([x.sum(), len(x)], dtype=float)

    def result(self) -> dict[str, float]:
        return {name: float(total / count) for name, (total, count) in self.sums.items()}


def _at_the_events(draws: Draws, targets: Targets, whole: np.ndarray) -> dict[str, float]:
    """The metrics that need each law at the observed wait alone; `whole` is by interval."""
    means, stepped = _Means(), in_steps(draws.model)
    for k in cut_blocks(draws.windows, len(targets), 16 * draws.model.law_size):
        some = targets[k]
        joint, time, survival = _densities(draws, some)
        each: Any = slice(None) if stepped else some.owner
        before = survival + time.exp() if stepped else survival  # the chance of this wait or more
        if stepped:  # a step's scores count jointly
            timed = "attendance" in draws.parameters
            marks = torch.tensor(whole[some.interval]) - (time if timed else 0.0)
        else:
            marks = joint[some.owner, some.types] - time[some.owner]
        means.add(
            time_ll=time[each],
            mark_ll=marks.nan_to_num(-inf, neginf=-inf),
            accuracy_given_time=_hits(draws, joint, some),
            coverage=((survival <= 0.95) & (before > 0.05))[each],
        )
    return means.result()


def _densities(draws: Draws, targets: Targets) -> tuple[torch.Tensor, ...]:
    """The log density by type (K, D), the log density of the time (K,) and survival (K,)."""
    wait, stepped = torch.tensor(targets.wait)[None, :, None], in_steps(draws.model)
    joint = time = torch.tensor(-inf, dtype=torch.float64)
    survival = torch.zeros(len(targets), dtype=torch.float64)
    for s in blocks(len(draws), len(targets) * draws.model.law_size):
        law = draws[s].law(targets.cuts)
        hazard, total = law.hazard(wait)[:, :, 0], law.total(wait)
        silent = law.total(wait - 1) if stepped else total
        least = silent.amin(0).clamp(max=1e300)
        density = (hazard * torch.exp(least - silent)).sum(0)
        items = num_items(draws.model)  # each item's scores add up to the whole
        joint = torch.logaddexp(joint, density.log() - least)
        time = torch.logaddexp(time, (density.sum(1) / items).log() - least[:, 0])
        survival += torch.exp(-total).sum(0)[:, 0]
    return joint - log(len(draws)), time - log(len(draws)), survival / len(draws)


def _draws_for_laws(draws: Draws, targets: Targets, spread: float) -> int:
    """How many draws a law needs, given the likelihoods' relative variance `spread`.

    A few surprising events can make up most of that, yet hardly move a median or a likeliest type.
    So a sample of the laws is also asked how much their chances vary between draws.
    """
    least = _ALL_DRAWS / (len(targets) * (8 + draws.model.law_size))
    least = max(least, min(20 * spread / _SPREAD, 4), 1)
    if least < min(spread / _SPREAD, len(draws)) and not in_steps(draws.model):
        some = np.linspace(0, len(targets) - 1, min(len(targets), _PILOT_TARGETS)).astype(int)
        law = draws[:_PILOT_DRAWS].law(targets.cuts[some])
        wait = torch.tensor(targets.wait[some])[None, :, None]
        shares = normalised(law.hazard(wait))
        of_time = 13.5 * torch.exp(-law.total(wait)).var(0).mean()  # that of a constant log rate
        spread = min(spread, float(torch.maximum(of_time, shares.var(0).sum(-1).mean())))
    return ceil(min(max(least, spread / _SPREAD), len(draws)))


def _of_the_laws(draws: Draws, size: int, targets: Targets, keys: set[str]) -> dict[str, float]:
    """The metrics that need whole laws. Each block of targets takes the next `size` draws."""
    means, model, stepped = _Means(), draws.model, in_steps(draws.model)
    mix, summarise = (StepMixture, waits.StepSummary) if stepped else (Mixture, waits.Summary)
    cost = max(size * (model.law_size + waits.NODES * min(model.law_size, 16)), 256)
    for turn, k in enumerate(cut_blocks(draws.windows, len(targets), cost)):
        some = targets[k]
        law = draws[(turn * size + np.arange(size)) % len(draws)].law(some.cuts)
        wait, each = torch.tensor(some.wait), slice(None) if stepped else some.owner
        summary = summarise(
            mix(law) if size > 1 else law, wait, model.time_scale, size < len(draws)
        )
        means.add(time_mae=(summary.median - wait).abs()[each])
        if "time_rmse" in keys:
            means.add(time_rmse=((summary.mean() - wait) ** 2)[each])
        if "crps" in keys:
            means.add(crps=summary.crps()[each])
        if "accuracy" in keys:
            probs = summary.mark_probs() if draws.windows.D > 1 else wait[:, None]
            if draws.windows.D > 1 and size == len(draws) and not stepped:
                probs = _settle_close_calls(draws, some.cuts, probs)
            means.add(accuracy=_hits(draws, probs, some))
    return {key: x**0.5 if key == "time_rmse" else x for key, x in means.result().items()}


def _settle_close_calls(draws: Draws, cuts: Cuts, probs: torch.Tensor) -> torch.Tensor:
    """`probs` (K, D), by the laws' own finer integrals where the two likeliest types nearly tie."""
    first, second = probs.topk(2).values.T
    close = np.flatnonzero(((first - second < _CLOSE) & (first > second)).numpy())
    if len(close):
        probs[close] = draws.law(cuts[close]).mark_probs().mean(0)
    return probs


def _hits(draws: Draws, chances: torch.Tensor, targets: Targets) -> np.ndarray:
    """Whether each event has the likeliest type, or each score is its item's likeliest, (N,)."""
    best = chances.unflatten(1, (num_items(draws.model), -1))
    item, kind = np.divmod(targets.types, best.shape[-1])
    return best.argmax(-1).numpy()[targets.owner, item] == kind
