"""Simulated data sets."""

import warnings
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from bayestpp.data.events import EventDataset
from bayestpp.errors import DataError, SimulationWarning
from bayestpp.process.draws import Draws
from bayestpp.process.paths import Paths, check_room

MAX_EVENTS = 10_000_000
"""The default cap on new events in one sampled path."""


def sample(
    draws: Draws, num_steps: int | None, until: Any, max_events: int, seed: Any
) -> EventDataset:
    """Every sequence of `draws.windows`, continued under every draw."""
    windows = draws.windows
    if num_steps is None and until is None:
        raise DataError("Say when to stop: give num_steps, until, or both.")
    if num_steps is not None and not (0 <= num_steps == int(num_steps)):
        raise DataError(f"num_steps must be a whole number from 0, not {num_steps}.")
    if np.ndim(until) > 1 or np.size(until) not in (1, len(windows)):
        raise DataError(f"until must be one time, or one for each of {len(windows)} sequences.")
    end = np.full(len(windows), inf if until is None else until, dtype=float)
    if not (end >= windows.end).all():
        b = np.argmin(end >= windows.end)
        raise DataError(
            f"until={end[b]:g} lies before sequence {windows.data.ids[b]}'s forecast origin, "
            f"{windows.end[b]:g}. It is a time on the sequence's clock, not a wait."
        )
    check_room(len(draws) * len(windows.times))
    # One event past the cap tells a path that was cut from one that just reached it.
    most = max_events + 1 if num_steps is None else int(num_steps)
    paths = draws.simulate(windows.present, end - windows.end, most, np.random.default_rng(seed))
    stopped = paths.lengths.ravel() == most
    capped = stopped & (num_steps is None)
    if capped.any():
        warnings.warn(
            f"{capped.sum()} of {capped.size} paths passed the cap of {max_events:,} events and "
            "end early, at their last event; `.capped` marks them. The process may be explosive. "
            "Raise max_events to go on.",
            SimulationWarning,
            stacklevel=3,
        )
    past = windows.data
    if len(draws) > 1:
        past = past[np.tile(np.arange(len(past)), len(draws))].replace(ids=None)
        end = np.tile(end, len(draws))
    end[stopped] = inf
    roles, names = windows.schema.roles, windows.schema.type_names or past.type_names
    if past.token_roles.has_origin and not roles.has_origin:
        roles = replace(roles, has_origin=True)
    fields = _continued(past, paths, end)
    return past.unchecked(**fields, capped=capped, token_roles=roles, type_names=names)


def _continued(past: EventDataset, paths: Paths, end: np.ndarray) -> dict[str, Any]:
    """Append `paths` to `past`. A window with an infinite `end` closes at its last event."""
    lengths = paths.lengths.ravel()
    offsets = np.concatenate([[0], lengths.cumsum()])
    times = paths.waits
    if past.T_obs.any():  # rounding must not put an event outside its window
        origin = np.repeat(past.T_obs, lengths)
        times = np.clip(origin + times, np.nextafter(origin, inf), np.repeat(end, lengths))
    last, filled = past.T_obs.copy(), lengths > 0
    last[filled] = times[offsets[1:][filled] - 1]
    fields = {"times": times, "types": paths.types, "magnitudes": paths.magnitudes}
    if len(past.times):
        slots = offsets[past.sequence_index]
        for name, new in fields.items():
            fields[name] = None if new is None else np.insert(new, slots, getattr(past, name))
    return fields | {"offsets": offsets + past.offsets, "T_obs": np.where(end < inf, end, last)}
