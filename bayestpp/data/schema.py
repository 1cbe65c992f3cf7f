"""What a model remembers about its training data, and how new data are matched to it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayestpp.data.clock import Clock
from bayestpp.data.events import EventDataset
from bayestpp.data.roles import TokenRoles, type_index
from bayestpp.errors import DataError


@dataclass(frozen=True)
class Schema:
    """Types, roles (as indices), mode and clock: all that decides what is scored."""

    D: int
    roles: TokenRoles
    terminating: bool = False
    type_names: tuple[str, ...] | None = None
    clock: Clock | None = None

    def match(self, data: EventDataset) -> EventDataset:
        """`data` with this schema's type indices and unit. Each sequence keeps its own zero."""
        changes = self._match_types(data) | self._match_unit(data)
        if not changes:
            return data
        roles = replace(self.roles, has_origin=data.token_roles.has_origin)
        return data.replace(**changes, D=self.D, type_names=self.type_names, token_roles=roles)

    def shift(self, data: EventDataset) -> np.ndarray:
        """Where each matched sequence's time 0 lies on the training data's time axis, (B,)."""
        ours, theirs = self.clock, data.clock
        if ours is None or ours.origin is None or theirs.origin is None:
            return np.zeros(len(data))
        if ours.dated and theirs.dated:
            return (data.origins - ours.origin) / ours.seconds
        if not ours.dated and not theirs.dated and data.origins.any():
            return data.origins - ours.origin
        return np.zeros(len(data))

    def _match_types(self, data: EventDataset) -> dict[str, Any]:
        ours, theirs = self.type_names, data.type_names
        if data.table == "unmarked" and theirs is None and self.D > 1 and len(data.times):
            raise DataError(f"The model has {self.D} types, so read these events with mark=.")
        if data.table and all(name.isdigit() for name in ours or theirs or ["unnamed"]):
            # A table's numbers are codes, even those that it could have meant as indices.
            ours = ours or tuple(map(str, range(self.D)))
            theirs = theirs or tuple(map(str, range(data.D)))
        if ours is None or theirs in (None, ours):
            if (largest := data.types.max(initial=0)) >= self.D:
                raise DataError(f"An event has type {largest}, but the model has D={self.D} types.")
            return {} if data.D == self.D else {"types": data.types}
        assert theirs is not None
        index = np.zeros(data.D, dtype=np.int64)
        for kind in np.flatnonzero(np.bincount(data.types)):
            index[kind] = type_index(theirs[kind], self.D, ours)
        return {"types": index[data.types]}

    def _match_unit(self, data: EventDataset) -> dict[str, Any]:
        if self.clock is None or self.clock.unit in (None, data.clock.unit):
            return {}
        clock = replace(data.clock, unit=self.clock.unit)
        if data.clock.unit is None:
            return {"clock": clock}
        names = ["times", "T_obs", "T_start", "T_entry", *([] if clock.dated else ["origins"])]
        ratio = data.clock.seconds / clock.seconds
        return {name: getattr(data, name) * ratio for name in names} | {"clock": clock}


def names_for(seen: tuple[str, ...], D: int) -> tuple[str, ...]:
    """Names for a model of D types whose training data name the types `seen`."""
    indices = tuple(map(str, range(D)))
    if len(seen) > D:
        raise DataError(f"The data have {len(seen)} types, {list(seen)}, but the model has D={D}.")
    if set(seen) < set(indices):  # codes that are indices already
        return indices
    return (*seen, *(f"unseen {k}" for k in range(len(seen), D)))
