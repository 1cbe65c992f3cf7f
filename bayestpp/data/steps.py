"""Scores at regular steps, such as weekly questionnaires, held as events."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd

from bayestpp import limits
from bayestpp.data.events import EventDataset, as_dataset
from bayestpp.data.roles import TokenRoles
from bayestpp.errors import DataError


class StepData(EventDataset):
    """Sequences of scores at steps 0, 1, 2 and so on, many of which may be missing.

    It is an `EventDataset` in which step k is time k, and each observed score is an event of type
    `item * num_symbols + symbol`. Any index gives a `StepData`. `read_scores` reads tables.

    Parameters
    ----------
    scores
        For each sequence an array (steps,) or (steps, items) of integers from 0, with -1 or NaN
        for missing. Lengths may differ.
    labels
        Each sequence's outcome at its last step; None, NaN or -1 where it is unknown.
    num_symbols
        How many values a score can take; by default the largest seen, plus one.
    ids, item_names
        What results and messages call the sequences and the items.

    Examples
    --------
    >>> StepData([[4, 3, -1, 1], [5, 5]], labels=[0, None])
    StepData(2 sequences, 6 steps of which 5 observed, 1 items scored 0 to 5)
    """

    default_token_roles: ClassVar[TokenRoles] = TokenRoles(has_origin=True)

    def __init__(
        self,
        scores: Iterable[Any],
        labels: Any = None,
        *,
        num_symbols: int | None = None,
        ids: Any = None,
        item_names: Sequence[str] | None = None,
    ) -> None:
        cells, lengths = _stack(scores)
        self._fill(**packed_fields(cells, lengths, labels, num_symbols, ids, item_names))

    @cached_property
    def item_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name.rpartition("=")[0] for name in self.type_names or "="))

    @property
    def num_items(self) -> int:
        return len(self.item_names)

    @property
    def num_symbols(self) -> int:
        return self.D // self.num_items

    @cached_property
    def lengths(self) -> np.ndarray:
        """The steps of each sequence, missing ones included, (B,)."""
        return np.floor(self.T_obs).astype(np.int64) + 1

    @cached_property
    def step_offsets(self) -> np.ndarray:
        """With all steps packed end to end, sequence b holds `step_offsets[b]` up to the next."""
        return np.append(0, np.cumsum(self.lengths))

    @cached_property
    def step_of_event(self) -> np.ndarray:
        """The packed step of each observed score, (N,)."""
        return self.step_offsets[self.sequence_index] + self.times.astype(np.int64)

    @cached_property
    def symbols(self) -> np.ndarray:
        """The value of each observed score, (N,)."""
        return self.types % self.num_symbols if self.num_items > 1 else self.types

    @property
    def scores(self) -> list[np.ndarray]:
        """Each sequence as (steps, items), or (steps,) with one item; -1 where missing."""
        cells = self._cells()
        return np.split(cells if self.num_items > 1 else cells[:, 0], self.step_offsets[1:-1])

    def first(self, steps: int) -> Self:
        """What was known after the first `steps` steps. A sequence that is cut loses its label."""
        if not isinstance(steps, Integral) or steps < 1:
            raise DataError(f"steps must be a whole number, 1 or more, not {steps!r}.")
        return self.window(end=steps - 1)

    def window(self, start: Any = None, end: Any = None) -> Self:
        """The steps in (start, end], with earlier ones as history; see `EventDataset.window`."""
        part = super().window(start, None if end is None else np.floor(end))
        if self.labels is not None and (cut := part.T_obs < self.T_obs).any():
            part = part.replace(labels=np.where(cut, np.array(None), self.labels))
        return cast(Self, part)

    def totals(self) -> Self:
        """The sum of the items as one score, which is missing if any item is."""
        cells = self._cells()
        total = np.where((cells < 0).any(1), -1, cells.sum(1))[:, None]
        return self._with_cells(total, self.num_items * (self.num_symbols - 1) + 1, ["total"])

    def conform(self, num_symbols: int | None, item_names: Sequence[str] | None) -> Self:
        """The same scores on a model's scale, with the items in its order."""
        symbols, names = num_symbols or self.num_symbols, tuple(item_names or self.item_names)
        if (symbols, names) == (self.num_symbols, self.item_names):
            return self
        if (symbols, names) not in self.cache:
            cells = self._cells()
            if set(names) == set(self.item_names):
                cells = cells[:, [self.item_names.index(name) for name in names]]
            elif len(names) != self.num_items or not (_plain(names) or _plain(self.item_names)):
                raise DataError(
                    f"The data have the items {list(self.item_names)}, but the model has "
                    f"{list(names)}. Give the same items."
                )
            self.cache[symbols, names] = self._with_cells(cells, symbols, names)
        return self.cache[symbols, names]

    def __getitem__(self, index: Any) -> Self:  # type: ignore[override]
        whole = isinstance(index, Integral)
        return cast(Self, super().__getitem__([range(len(self))[index]] if whole else index))

    def __repr__(self) -> str:
        return (
            f"StepData({len(self):,} sequences, {self.lengths.sum():,} steps of which "
            f"{len(np.unique(self.step_of_event)):,} observed, {self.num_items} items scored 0 to "
            f"{self.num_symbols - 1})"
        )

    def _cells(self) -> np.ndarray:
        cells = np.full((self.step_offsets[-1], self.num_items), -1)
        cells[self.step_of_event, self.types // self.num_symbols] = self.symbols
        return cells

    def _with_cells(self, cells: np.ndarray, symbols: int, names: Sequence[str]) -> Self:
        fields = packed_fields(cells, self.lengths, self.labels, symbols, self.ids, names)
        return cast(Self, self.replace(**fields))


def as_steps(data: Any) -> StepData:
    """A `StepData`, or a list of them, as one."""
    if isinstance(data, StepData):
        return data
    if isinstance(data, list | tuple) and data and all(isinstance(x, StepData) for x in data):
        symbols, names = max(x.num_symbols for x in data), data[0].item_names
        first, *others = (x.conform(symbols, names) for x in data)
        return cast(StepData, first.joined(others))
    raise DataError(
        f"Expected a StepData, not {type(data).__name__}. Wrap arrays in StepData([...]), or read "
        "a table with read_scores. For events at irregular times use MarkovModulated."
    )


def as_steps_or_events(data: Any) -> EventDataset:
    first = data[0] if isinstance(data, list | tuple) and data else data
    return as_steps(data) if isinstance(first, StepData) else as_dataset(data)


def type_names_of(items: Sequence[str], symbols: int) -> tuple[str, ...]:
    return tuple(f"{item}={symbol}" for item in items for symbol in range(symbols))


def packed_fields(
    cells: np.ndarray, lengths: np.ndarray, labels: Any, symbols: Any, ids: Any, names: Any
) -> dict[str, Any]:
    """The arguments of `from_arrays`, from all steps end to end, (steps, items)."""
    B, items = len(lengths), cells.shape[1]
    ids = np.arange(B) if ids is None else np.asarray(ids)
    names = [str(name) for name in (range(items) if names is None else names)]
    if ids.shape != (B,):
        raise DataError(f"There are {B} sequences but {ids.size} ids.")
    if not len(set(names)) == len(names) == items:
        raise DataError(f"item_names must be {items} different names; got {names}.")
    if symbols is not None and not (isinstance(symbols, Integral) and int(symbols) > 0):
        raise DataError(f"num_symbols must be a whole number, 1 or more, not {symbols!r}.")
    limits.check(items * (symbols or 1), "MAX_TYPES", "pairs of item and score", "Sum the items.")
    starts = np.append(0, np.cumsum(lengths))
    seen = np.flatnonzero((cells != -1) & (cells == cells))
    step, item = np.divmod(seen, items)
    values, top = cells.ravel()[seen], symbols or limits.MAX_TYPES // items
    for n in np.flatnonzero((values < 0) | (values >= top) | (values != np.floor(values)))[:1]:
        b = np.searchsorted(starts, step[n], "right") - 1
        where = f"Sequence {ids[b]}, step {step[n] - starts[b]}"
        raise DataError(
            f"{where}{f', item {names[item[n]]}' * (items > 1)}: the score {values[n]:g} is out of "
            f"range. Scores are whole numbers from 0 to {top - 1}, with -1 or NaN for missing; "
            "correct it, or give the scale's size as num_symbols."
        )
    symbols = symbols or int(values.max(initial=0)) + 1
    offsets = np.searchsorted(step, starts)
    return {
        "times": step - np.repeat(starts[:-1], np.diff(offsets)),
        "types": item * symbols + values.astype(np.int64),
        "offsets": offsets,
        "T_obs": lengths - 1,
        "labels": None if labels is None else as_labels(labels, B),
        "ids": ids,
        "D": items * symbols,
        "type_names": type_names_of(names, symbols),
    }


def as_labels(labels: Any, count: int) -> np.ndarray:
    """Labels as integers or text, with None for unknown."""
    given = np.asarray(labels.tolist() if hasattr(labels, "tolist") else labels, dtype=object)
    if given.shape != (count,):
        raise DataError(f"There are {count} sequences, but labels has shape {given.shape}.")
    index, distinct = pd.factorize(given)
    plain = [as_label(label) for label in distinct]
    known = (index >= 0).all() and all(isinstance(label, int) for label in plain)
    return np.array(plain if known else [*plain, None], dtype=np.int64 if known else object)[index]


def as_label(label: Any) -> int | str | None:
    """A label as an integer or text; None for unknown."""
    label = label.item() if hasattr(label, "item") else label
    if isinstance(label, Real) and float(label).is_integer():
        return None if label == -1 else int(float(label))
    return None if pd.isna(label) or str(label).strip() in ("", "-1") else str(label)


def _plain(names: Sequence[str]) -> bool:
    """Whether the items are only numbered, and so are matched by position."""
    return list(names) == [str(k) for k in range(len(names))]


def _stack(scores: Any) -> tuple[np.ndarray, np.ndarray]:
    """All steps end to end, (steps, items), and each sequence's length."""
    if isinstance(scores, pd.DataFrame):
        raise DataError("StepData takes one array per sequence; read a table with read_scores.")
    if isinstance(scores, StepData):
        scores = scores.scores
    arrays = []
    for b, sequence in enumerate(scores if isinstance(scores, Iterable) else [scores]):
        try:
            masked = isinstance(sequence, np.ma.MaskedArray)
            array = np.asarray(sequence.tolist() if masked else sequence)
            if array.dtype.kind not in "iuf":
                array = np.where(pd.isna(array), np.nan, array.astype(object)).astype(float)
        except (TypeError, ValueError) as error:
            raise DataError(f"Sequence {b} is not a regular array of numbers: {error}.") from error
        if array.ndim not in (1, 2) or not array.size:
            raise DataError(
                f"Sequence {b} has shape {array.shape}; it must be (steps,) or (steps, items), "
                "with at least one step. One sequence alone is written StepData([scores])."
            )
        arrays.append(array.reshape(len(array), -1))
        if (items := arrays[b].shape[1]) != arrays[0].shape[1]:
            raise DataError(
                f"Sequence {b} has {items} items, but the first has {arrays[0].shape[1]}."
            )
    if not arrays:
        raise DataError("A data set needs at least one sequence.")
    cells = np.concatenate(arrays)
    return cells.astype(np.result_type(cells, np.int64)), np.array([len(x) for x in arrays])
