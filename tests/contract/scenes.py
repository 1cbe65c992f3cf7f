"""A case in each role and mode, with data that hold every awkward feature."""

from dataclasses import dataclass

import numpy as np
import pytest

import bayestpp as tpp
from tests.contract.case import Case

MODES = {
    "plain": {},
    "origin": {"has_origin": True},
    "context": {"context_types": (1,), "ignored_types": (0,)},
    "terminating": {"has_origin": True, "context_types": (1,)},
    "absorbing": {"has_origin": True, "absorbing_types": (2,)},
}

# Times, types, T_obs and T_start. Ties come first, in the middle, at T_start and at T_obs.
RECURRENT = [
    ([0.3, 0.3, 0.9, 1.4, 1.4, 1.4, 2.6, 3.1], [0, 1, 2, 0, 0, 1, 2, 1], 4.0, None),
    ([0.2, 1.0, 1.0, 1.7, 2.5, 2.5], [1, 2, 0, 0, 1, 2], 2.5, 1.0),
    ([0.6], [2], 1.5, None),
    ([], [], 2.0, 0.5),
]
ONCE = [
    ([0.3, 0.3, 0.9, 1.4], [0, 1, 1, 1], 3.0, None),
    ([0.2, 1.0, 1.7, 2.1], [1, 0, 1, 2], 2.5, 1.0),
    ([0.5, 1.1, 1.1], [1, 2, 0], 1.5, None),
    ([], [], 2.0, None),
]


@dataclass
class Scene:
    case: Case
    roles: tpp.TokenRoles
    terminating: bool
    data: tpp.EventDataset
    model: tpp.Model
    values: dict
    process: tpp.Process


def scene(case, mode):
    if case.D < 3 and mode in ("context", "absorbing"):
        pytest.skip("needs three types")
    rng, terminating = np.random.default_rng(0), mode == "terminating"
    roles = tpp.TokenRoles(**(MODES[mode] if case.D >= 3 else {"has_origin": mode != "plain"}))
    sequences = []
    for times, types, end, start in ONCE if mode in ("terminating", "absorbing") else RECURRENT:
        keep = slice(1 if terminating and case.D < 3 else None)
        times, types = times[keep], np.array(types[keep], dtype=int) % case.D
        extras = case.decorate(times, rng) if case.decorate else {}
        sequences.append(tpp.MVEventData(times, types, T_obs=end, T_start=start, **extras))
    data = tpp.EventDataset(sequences, D=case.D, token_roles=roles)
    model = case.model(case.D, terminating=terminating).bind(data)
    values = {name: np.asarray(x) for name, x in case.values(model, rng).items()}
    return Scene(case, roles, terminating, data, model, values, model.at(**values))
