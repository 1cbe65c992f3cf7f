from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from scipy.linalg import expm
from scipy.special import expit

import bayestpp as tpp
from tests.contract.case import Case, past_before, window_start


def modulated_values(model, rng):
    S = model.num_states
    return {
        "rates": rng.uniform(0.05, 0.4, (S, model.D)) * np.geomspace(1, 4, S)[:, None],
        "switching": rng.uniform(0.2, 1.0, (S, S)),
        "initial": rng.dirichlet(np.full(S, 3.0)),
    }


def modulated_forward(values, sequence, roles, terminating, until, inclusive, allowed=None):
    """The joint density of the events up to `until` and of the state then, by SciPy's expm."""
    times, types, rates = sequence.time_points, sequence.event_types, values["rates"]
    switching = values["switching"] * (1 - np.eye(len(rates)))
    now = 0.0 if roles.has_origin else min([*times[:1], window_start(sequence, roles)])
    seen = [t for t in np.unique(times) if (t > now or roles.has_origin) and t <= until]
    vector = values["initial"]
    for k, t in enumerate([*seen, until]):
        at_risk = past_before(t, sequence, roles, terminating, rates.shape[1]).at_risk
        leaving = switching.sum(1) + rates @ at_risk
        vector, now = vector @ expm((switching - np.diag(leaving)) * (t - now)), t
        if k < len(seen) and (inclusive or t < until):
            vector = vector * rates[:, [d for d in types[times == t] if at_risk[d]]].prod(1)
            vector = vector * (1 if allowed is None else allowed(t))
    return vector


def modulated_likelihood(values, sequence, roles, terminating):
    forward = partial(modulated_forward, values, sequence, roles, terminating, inclusive=True)
    history = 1.0 if sequence.T_start is None else forward(sequence.T_start).sum()
    return np.log(forward(sequence.T_obs).sum() / history)


CASES = [
    Case(
        f"modulated-{states}-{D}",
        partial(tpp.MarkovModulated, states=states),
        modulated_values,
        likelihood=modulated_likelihood,
        D=D,
    )
    for states, D in [(2, 3), (3, 1)]
]


@dataclass(frozen=True)
class StepCase:
    """A model in discrete time, held to `test_step_contract.py`, and its brute-force answers."""

    name: str
    options: dict

    def values(self, model, rng):
        values = {}
        for name, site in model.parameter_sites.items():
            if site.support.event_dim:
                weights = rng.uniform(0.2, 1, site.shape) * (1 if site.mask is None else site.mask)
                values[name] = weights / weights.sum(-1, keepdims=True)
            else:
                values[name] = np.asarray(rng.uniform(0.3, 0.9, site.shape))
        return values

    def chance(self, values, scores, k, state):
        """Of what step k shows, given the state and the earlier steps."""
        attendance = values["attendance"]
        if self.options.get("attendance_by_step"):
            attendance = attendance[min(k, len(attendance) - 1)]
        attendance = attendance[state] if attendance.ndim else attendance
        items = np.flatnonzero(scores[k] >= 0)
        if not len(items):
            return 1 - attendance
        if "emission" in values:
            return attendance * values["emission"][items, state, scores[k, items]].prod()
        location, scale = values["first_location"], values["first_scale"]
        if len(earlier := scores[:k][(scores[:k] >= 0).any(1)]):
            level = earlier[0][earlier[0] >= 0].mean()
            location = (values["emission_offset"] + values["emission_slope"] * level)[:, state]
            scale = values["emission_scale"][:, state]
        edges = np.array([-np.inf, 0.5, 1.5, np.inf])
        table = np.diff(expit((edges - location[:, None]) / scale[:, None]))
        return attendance * table[items, scores[k, items]].prod()

    def paths(self, values, scores):
        """Every hidden path, (paths, steps), and its joint probability with the scores."""
        S, steps = len(values["initial"]), np.arange(len(scores))
        seen = np.array([[self.chance(values, scores, k, s) for s in range(S)] for k in steps])
        paths = np.array(list(product(range(S), repeat=len(steps))))
        moves = values["transition"][paths[:, :-1], paths[:, 1:]].prod(1)
        return paths, values["initial"][paths[:, 0]] * moves * seen[steps, paths].prod(1)

    def probability(self, values, scores):
        return self.paths(values, np.asarray(scores))[1].sum() if len(scores) else 1.0


STEP_CASES = [
    StepCase("gated", {}),
    StepCase(
        "gated-masked-informative",
        {
            "state_labels": (0, 1, 1),
            "mask": [[1, 0, 0], [1, 1, 1], [0, 1, 1]],
            "informative_missing": True,
            "attendance_by_step": True,
        },
    ),
    StepCase("gated-relative", {"emission": "relative", "informative_missing": True}),
]
