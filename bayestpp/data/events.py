"""Many sequences of events, packed end to end."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, overload

import numpy as np

from bayestpp import limits
from bayestpp.data.clock import Clock
from bayestpp.data.ranges import ranges
from bayestpp.data.roles import TokenRoles, TypeList
from bayestpp.data.sequence import SHARED, MVEventData, pack
from bayestpp.data.validate import as_floats, as_times, as_types, check_packed, frozen
from bayestpp.errors import DataError

if TYPE_CHECKING:
    import pandas as pd


class EventDataset:
    """B sequences of any lengths, packed end to end.

    An integer index gives an `MVEventData`; a slice, index array or mask gives a dataset.

    Parameters
    ----------
    sequences
        `MVEventData` objects.
    D
        The number of types; by default the number of names, or the largest type plus one.
    token_roles
        By default the class's `default_token_roles`.
    type_names
        One name per type. Models match data to their own types by name.
    context_types, ignored_types
        Replace those lists in the roles.

    Attributes
    ----------
    times, types, magnitudes : ndarray
        Of all events, (N,); `magnitudes` may be None.
    offsets : ndarray
        Sequence b holds events `offsets[b]:offsets[b + 1]`.
    T_obs, T_start : ndarray
        (B,); `T_start` is NaN where there is none.
    T_entry : ndarray
        The `T_start` that `window` replaced, or NaN, (B,). Silence since then is history too.
    covariates : DataFrame or None
        One row per sequence.
    labels, ids, origins : ndarray
        Each sequence's outcome (the whole may be None), name, and time 0 on `clock`.
    table : str
        Empty unless the events were read from a table; then "marked" or "unmarked".
    capped : ndarray
        Which sequences are simulated paths that were cut short.
    """

    default_token_roles: ClassVar[TokenRoles] = TokenRoles()
    _PER_EVENT = ("times", "types", "magnitudes")
    _PER_SEQUENCE = ("T_obs", "T_start", "T_entry", "labels", "ids", "origins", "capped")

    def __init__(
        self,
        sequences: Iterable[MVEventData],
        *,
        D: int | None = None,
        token_roles: TokenRoles | None = None,
        type_names: Sequence[str] | None = None,
        context_types: TypeList | None = None,
        ignored_types: TypeList | None = None,
    ) -> None:
        if isinstance(sequences, EventDataset):
            fields = sequences.fields()
        else:
            fields = pack([sequences] if isinstance(sequences, MVEventData) else list(sequences))
        if type_names is not None:
            fields.update(type_names=type_names, D=None)
        if D is not None:
            fields["D"] = D
        roles = token_roles or self.default_token_roles.over(fields.get("token_roles"))
        if context_types is not None:
            roles = replace(roles, context_types=context_types)
        if ignored_types is not None:
            roles = replace(roles, ignored_types=ignored_types)
        self._fill(**{**fields, "token_roles": roles})

    @classmethod
    def from_arrays(cls, times: Any, types: Any, offsets: Any, **fields: Any) -> "EventDataset":
        """Build from arrays that are already packed; `fields` are named as the attributes are."""
        dataset = cls.__new__(cls)
        dataset._fill(times=times, types=types, offsets=offsets, **fields)
        return dataset

    def _fill(
        self,
        *,
        times: Any,
        types: Any,
        offsets: Any,
        T_obs: Any,
        T_start: Any = np.nan,
        T_entry: Any = np.nan,
        magnitudes: Any = None,
        covariates: "pd.DataFrame | None" = None,
        labels: Any = None,
        ids: Any = None,
        origins: Any = None,
        capped: Any = False,
        D: int | None = None,
        token_roles: TokenRoles | None = None,
        type_names: Sequence[str] | None = None,
        clock: Clock | None = None,
        table: str = "",
    ) -> None:
        self.offsets = frozen(np.array(offsets, dtype=np.int64))
        B = len(self.offsets) - 1
        if B < 1:
            raise DataError("A data set needs at least one sequence.")
        self.clock, self.table = clock or Clock(), table
        self.times = frozen(as_times(times))
        self.types = frozen(as_types(types, len(self.times)))
        if magnitudes is not None:
            magnitudes = as_floats(magnitudes, "magnitudes", len(self.times))
        self.magnitudes = frozen(magnitudes)
        self.T_obs = frozen(np.full(B, T_obs, dtype=np.float64))
        self.T_start = frozen(np.full(B, T_start, dtype=np.float64))
        self.T_entry = frozen(np.full(B, T_entry, dtype=np.float64))
        origins = self.clock.origin or 0.0 if origins is None else origins
        self.origins = frozen(np.full(B, origins, dtype=np.float64))
        self.capped = frozen(np.full(B, capped, dtype=bool))
        self.ids = np.arange(B) if ids is None else np.asarray(ids)
        self.labels = None if labels is None else np.asarray(labels)
        self.covariates = None if covariates is None else covariates.reset_index(drop=True)
        check_packed(self.times, self.offsets, self.T_obs, self.T_start, self.ids)
        self.type_names = None if type_names is None else tuple(map(str, type_names))
        self.D = _count_types(self.types, D, self.type_names)
        roles = token_roles or self.default_token_roles
        if D is None and type_names is None:  # a role may name a type that never occurs
            listed = (*roles.context_types, *roles.ignored_types, *roles.absorbing_types)
            self.D = max([self.D, *(k + 1 for k in listed if isinstance(k, int))])
        self.token_roles = roles.resolve(self.D, self.type_names)
        self.cache: dict[Any, Any] = {}

    def fields(self) -> dict[str, Any]:
        """The arguments from which `from_arrays` makes this data set."""
        names = (*self._PER_EVENT, *self._PER_SEQUENCE, *SHARED, "offsets", "covariates")
        return {name: getattr(self, name) for name in names}

    def replace(self, **changes: Any) -> "EventDataset":
        """A copy with some attributes changed, checked anew."""
        return self.from_arrays(**{**self.fields(), **changes})

    def unchecked(self, **changes: Any) -> "EventDataset":
        """`replace` for attributes that are valid and in their final form; it takes them over."""
        dataset = self.__new__(type(self))
        for array in changes.values():
            frozen(array if isinstance(array, np.ndarray) else None)
        vars(dataset).update(self.fields() | changes, cache={})
        return dataset

    def window(self, start: Any = None, end: Any = None) -> "EventDataset":
        """The same sequences, scored on (start, end].

        Events up to `start` stay as history and events after `end` are dropped. Each bound is
        a time or one time per sequence; neither extends a window that has such a bound.
        """
        T_obs = self.T_obs if end is None else np.minimum(self.T_obs, end)
        T_start = self.T_start if start is None else np.fmax(self.T_start, start)
        if self.token_roles.has_origin:
            T_start = np.where(np.isnan(self.T_start) & (T_start < 0), np.nan, T_start)
        T_start = np.minimum(T_start, T_obs)
        T_entry = self.T_entry if start is None else np.fmin(self.T_entry, self.T_start)
        kept = self.times <= T_obs[self.sequence_index]
        return self.only(kept, T_obs=T_obs, T_start=T_start, T_entry=T_entry)

    def only(self, kept: np.ndarray, **changes: Any) -> "EventDataset":
        """The events that the mask `kept` (N,) selects, with some attributes changed."""
        offsets = np.append(0, np.cumsum(kept))[self.offsets]
        return self.replace(**self._events(kept) | changes, offsets=offsets)

    def joined(self, others: Sequence["EventDataset"]) -> "EventDataset":
        """These sequences, then those of `others`, which have the same types and unit."""
        parts, changes = [self, *others], dict[str, Any]()
        for name in (*self._PER_EVENT, *self._PER_SEQUENCE):
            arrays = [getattr(part, name) for part in parts]
            if any(x is not None for x in arrays):
                sizes = [len(part.times if name in self._PER_EVENT else part) for part in parts]
                pairs = zip(arrays, sizes, strict=True)
                changes[name] = np.concatenate([[None] * n if x is None else x for x, n in pairs])
        if len(set(changes["ids"])) < len(changes["ids"]):
            changes["ids"] = None
        if self.covariates is not None:
            import pandas as pd

            kinds = dict.fromkeys(self.covariates.select_dtypes("category"), "category")
            changes["covariates"] = pd.concat([part.covariates for part in parts]).astype(kinds)
        lengths = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
        return self.replace(**changes, offsets=lengths.cumsum())

    @cached_property
    def sequence_index(self) -> np.ndarray:
        """The sequence of each event, (N,)."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    @property
    def sequences(self) -> list[MVEventData]:
        return list(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": {}}

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[MVEventData]:
        return (self[b] for b in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> MVEventData: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> "EventDataset": ...
    def __getitem__(self, index: Any) -> "MVEventData | EventDataset":
        if isinstance(index, slice):
            return self._take(np.arange(*index.indices(len(self))))
        index = np.asarray(index)
        if index.ndim == 0:
            return self._sequence(range(len(self))[int(index)])
        return self._take(np.arange(len(self))[index] if index.dtype == bool else index)

    def __repr__(self) -> str:
        unit = f", in {self.clock.unit}" if self.clock.unit else ""
        return (
            f"EventDataset({len(self):,} sequences, {len(self.times):,} events, D={self.D}{unit})"
        )

    def _events(self, index: Any) -> dict[str, Any]:
        return {name: _pick(getattr(self, name), index) for name in self._PER_EVENT}

    def _take(self, index: np.ndarray) -> "EventDataset":
        index = index.astype(np.int64)
        first = self.offsets[:-1][index]
        lengths = self.offsets[1:][index] - first
        return self.replace(
            **self._events(ranges(first, lengths)),
            **{name: _pick(getattr(self, name), index) for name in self._PER_SEQUENCE},
            offsets=np.append(0, np.cumsum(lengths)),
            covariates=None if self.covariates is None else self.covariates.iloc[index],
        )

    def _sequence(self, b: int) -> MVEventData:
        events = self._events(slice(self.offsets[b], self.offsets[b + 1]))
        covariates: Any = None
        if self.covariates is not None:
            row = self.covariates.iloc[b]
            covariates = row.to_dict() if isinstance(row.index[0], str) else row.to_numpy()
        sequence = MVEventData(
            events["times"],
            events["types"],
            T_obs=self.T_obs[b],
            T_start=None if np.isnan(self.T_start[b]) else self.T_start[b],
            magnitudes=events["magnitudes"],
            covariates=covariates,
            label=_pick(self.labels, b),
        )
        sequence._source = (self, b)  # so that names, unit and roles follow it
        return sequence


Events: TypeAlias = EventDataset | MVEventData | Sequence[MVEventData]


def as_dataset(data: Events) -> EventDataset:
    """One sequence, a list of sequences or a data set, as a data set."""
    if isinstance(data, EventDataset):
        return data
    if isinstance(data, MVEventData):
        return data.alone
    if isinstance(data, list | tuple):
        return EventDataset(data)
    raise DataError(
        f"Expected an EventDataset, an MVEventData or a list of them, not {type(data).__name__}. "
        "Read a table with read_events, or wrap an array of times in MVEventData."
    )


def _count_types(types: np.ndarray, D: int | None, names: tuple[str, ...] | None) -> int:
    seen = int(types.max(initial=0)) + 1
    if D is None:
        D = seen if names is None else len(names)
    limits.check(D, "MAX_TYPES", "event types", "Is the mark an identifier rather than a type?")
    if names is not None and not len(set(names)) == len(names) == D:
        raise DataError(f"type_names must be {D} different names; got {list(names)}.")
    if seen > D:
        raise DataError(f"An event has type {seen - 1}, but with D={D} types run up to {D - 1}.")
    return int(D)


def _pick(array: np.ndarray | None, index: Any) -> Any:
    return None if array is None else array[index]
