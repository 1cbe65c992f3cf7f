"""The maximum of a gated HMM's posterior by expectation-maximisation."""

from dataclasses import dataclass, field
from math import inf
from typing import Any

import numpy as np
import torch

from bayestpp.data.windows import Windows
from bayestpp.errors import ModelError
from bayestpp.inference.options import Options, Result
from bayestpp.models.hidden.gated import GatedHMM
from bayestpp.models.hidden.transitions import concentration

TOLERANCE = 1e-6
"""The rise in the log posterior that may be left, as the recent rate of convergence foretells."""

FLOOR = 1e-12
"""The least chance that the estimate gives a score, a visit or an absence that it never saw."""

_STEPS = 5_000
_TRIAL = 25  # steps from each default start, after which the best one goes on

Values = dict[str, np.ndarray]


@dataclass
class _Climb:
    """Parameter values, and the objective before each step so far."""

    values: Values
    objective: list[float] = field(default_factory=list)

    @property
    def converged(self) -> bool:
        """Aitken's test: rises that shrink by a ratio r have rise / (1 - r) left in all."""
        if len(self.objective) < 3:
            return False
        before, rise = np.diff(self.objective[-3:])
        if rise <= 1e-14 * abs(self.objective[-1]):
            return True
        return bool(rise < before and rise / (1 - rise / before) < TOLERANCE)


class BaumWelch:
    """One step maps parameters to their expected counts, plus concentration - 1, normalised.

    Every site is handled as a simplex along its last axis, `attendance` as (absent, present).
    """

    def __init__(self, model: GatedHMM, windows: Windows, pseudo_counts: Values) -> None:
        self.model, self.pseudo_counts = model, pseudo_counts
        self.likelihood = model.training_likelihood(windows)

    def step(self, values: Values) -> tuple[float, Values]:
        """The log posterior at `values`, up to a constant, and the values after one step."""
        model, S = self.model, self.model.num_states
        initial, transition, emission = (values[k] for k in ("initial", "transition", "emission"))
        attendance = values["attendance"].reshape(model.attendance_steps, -1, 2)
        parts = (emission, np.broadcast_to(attendance, (len(attendance), S, 2)))
        with np.errstate(divide="ignore"):
            table = np.log(np.concatenate([x.swapaxes(1, 2).reshape(-1, S) for x in parts]))
        value, d_initial, d_transition, seen = self.likelihood.scan(
            np.ones(1), initial, transition, table
        )
        visits = seen[model.num_types :].reshape(-1, 2, S).swapaxes(1, 2)
        visits = visits if model.informative_missing else visits.sum(1)
        counts = {
            "initial": initial * d_initial,
            "transition": transition * d_transition,
            "emission": seen[: model.num_types].reshape(len(emission), -1, S).swapaxes(1, 2),
            "attendance": visits.reshape(values["attendance"].shape),
        }
        objective, updated = float(value[0]), dict(values)
        for name, pseudo in self.pseudo_counts.items():
            with np.errstate(divide="ignore"):
                objective += float((pseudo * np.log(np.where(pseudo > 0, values[name], 1))).sum())
            weights = counts[name] + pseudo
            # Counts that have died away would go on shrinking into slow, subnormal numbers.
            weights[weights < 1e-30] = 0.0
            total = weights.sum(-1, keepdims=True)  # a state that is never visited stays as it was
            updated[name] = np.divide(weights, total, out=values[name].copy(), where=total > 0)
        return objective, updated

    def climb(self, climb: _Climb, steps: int) -> _Climb:
        """Go on until convergence, or until `steps` have been taken in all."""
        while len(climb.objective) < steps and not climb.converged:
            objective, climb.values = self.step(climb.values)
            if not climb.objective and not objective > -inf and not self._can_recover(climb.values):
                raise ModelError(
                    "At the starting values some sequence is impossible. Give init and fixed sites "
                    "no zeros where the data, their labels or their gates need a chance."
                )
            climb.objective.append(objective)
        return climb

    def _can_recover(self, values: Values) -> bool:
        """Whether pseudo-counts have filled in the zeros of a start."""
        return self.step(values)[0] > -inf


def pseudo_counts(model: GatedHMM) -> Values | None:
    """Concentration - 1 for each site that is not fixed; None if a prior is not conjugate."""
    if model.emission != "categorical":
        return None
    result = {}
    for name, site in model.parameter_sites.items():
        if site.derive is not None and not site.parents:
            continue
        if (weights := concentration(site.prior)) is None:
            return None
        pseudo = (weights.numpy(force=True) - 1) * (1 if site.mask is None else site.mask)
        if (pseudo < 0).any():
            raise ModelError(
                f"The prior of {name!r} has a concentration below 1, so the posterior has no "
                'maximum. Use concentrations of 1 or more, or method="nuts".'
            )
        result[name] = pseudo
    return result


def fit_baum_welch(model: GatedHMM, data: Any, options: Options, pseudo: Values) -> Result:
    """Climb from `init`, or from the best of the default starts after a few steps from each."""
    windows, steps = model.windows(data), options.steps or _STEPS
    starts = model.starts(windows, options.rng)
    if options.init is not None:
        starts = [starts[0] | model.latent(options.init)]
    method = BaumWelch(model, windows, pseudo)
    trial = min(_TRIAL, max(steps // len(starts) // 2, 1))
    climbs = [method.climb(_Climb(_as_simplexes(model, start)), trial) for start in starts]
    best = method.climb(max(climbs, key=lambda climb: climb.objective[-1]), steps)
    values = dict(best.values)
    for name in pseudo.keys() & {"emission", "attendance"}:
        floored = np.maximum(values[name], FLOOR)
        values[name] = floored / floored.sum(-1, keepdims=True)
    values["attendance"] = values["attendance"][..., 1]
    problem = (
        f"Baum-Welch was still rising after {steps} steps. Raise steps; if it goes on, the model "
        "may have more states than the data can tell apart."
    )
    return Result(
        {name: x[None, None] for name, x in model.latent(values).items()},
        notes=(f"Baum-Welch took {len(best.objective)} steps.",),
        problems=() if best.converged else (problem,),
        trace={"loss": -np.array(best.objective)},
        aligned=options.init is not None,
    )


def _as_simplexes(model: GatedHMM, start: dict[str, torch.Tensor]) -> Values:
    whole = model.at_start(start)
    values = {name: whole[name][0].numpy(force=True).copy() for name in model.parameter_sites}
    return values | {"attendance": np.stack([1 - values["attendance"], values["attendance"]], -1)}
