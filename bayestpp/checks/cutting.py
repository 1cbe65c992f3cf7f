"""Cutting data at a time, so that nothing from after it reaches the part before."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayestpp.checks.fitted import in_steps, untrained
from bayestpp.data.events import EventDataset
from bayestpp.data.grid import Cells
from bayestpp.data.roles import TokenRoles
from bayestpp.data.windows import Windows
from bayestpp.errors import ModelError
from bayestpp.models.base import Model


def afresh(model: Model, data: Any, *kept: str) -> tuple[Model, EventDataset]:
    """`model` without what it read from data, bar its roles and `kept`; and `data` in its terms."""
    if not model.is_bound:
        return untrained(model), model.as_dataset(data)
    data, ours = model.windows(data).data, model.clock
    if ours and ours.dated == data.clock.dated and None not in (ours.origin, data.clock.origin):
        data = data.replace(clock=ours)  # the axis on which the user's own knots lie
    return untrained(model.as_given("token_roles", *kept)), data


def until(data: EventDataset, end: Any, closing: Any = None) -> EventDataset:
    """What was known at `end`: a sequence that is cut short loses its label.

    With rounded times, those recorded up to `end` cover the time up to `closing`.
    """
    past = data.window(end=end)
    cut = past.T_obs < data.T_obs
    if closing is not None:
        closing = np.fmax(np.minimum(closing, data.T_obs), past.T_start)
        np.maximum.at(closing, past.sequence_index, past.times)  # a stray time may be off the grid
        past = past.replace(T_obs=np.where(cut, closing, past.T_obs))
    if data.labels is None:
        return past
    return past.replace(labels=np.where(cut, np.array(None), data.labels))


def step_end(windows: Windows, step: float, time: Any) -> np.ndarray:
    """The end of the last rounding step that is recorded at or before `time`, (B,).

    A cut inside a step would crowd all of that step's events into a part of it.
    """
    data, filled = windows.data, np.diff(windows.offsets) > 0
    after = 1.0 if data.clock.dated else 0.5
    if filled.any():  # numbers may have been rounded down or up
        after = round(2 * np.median(Cells.of(windows, step).high - data.times) / step) / 2
    anchor = windows.start.copy()
    anchor[filled] = data.times[windows.offsets[1:][filled] - 1]
    return anchor + step * (np.floor((time - anchor) / step + 1e-6) + after)


def known_types(
    model: Model, data: EventDataset, now: np.ndarray, roles: TokenRoles
) -> tuple[Model, EventDataset]:
    """The model and data without the types that first occur after `now`, (B,).

    Types stay if the model fixes them or they have a role. Numbered ones stay up to the largest.
    """
    if model.D is not None or model.type_names is not None or in_steps(model):
        return model, data
    names = data.type_names
    known = np.bincount(data.types[data.times <= now[data.sequence_index]], minlength=data.D) > 0
    context = roles.mask("context", data.D)
    known |= context | roles.mask("ignored", data.D) | roles.mask("absorbing", data.D)
    if names is None:
        known = np.logical_or.accumulate(known[::-1])[::-1]
    if known.all() or not (known & ~context).any():
        return model, data
    kept, roles = known[data.types], roles.named(names) if names else roles
    fewer = data.only(
        kept,
        types=(np.cumsum(known) - 1)[data.types[kept]],
        D=int(known.sum()),
        type_names=names and tuple(np.array(names)[known]),
        token_roles=roles,
    )
    try:
        smaller = replace(model, token_roles=roles)
        smaller.bind(until(fewer, now))
    except ModelError:  # the shape of a prior or a kernel fixes the number of types
        return model, data
    return smaller, fewer
