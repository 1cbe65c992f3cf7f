"""A compiled graph, and running it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np


class Block(NamedTuple):
    """Consecutive cells seen as an array; with no shape, all the cells."""

    start: int
    shape: tuple[int, ...] | None

    def of(self, cells: np.ndarray) -> np.ndarray:
        if self.shape is None:
            return cells
        return np.ndarray(self.shape, float, cells, self.start * cells.itemsize)


class Call(NamedTuple):
    """`slots[result] = function(*slots[arguments])`."""

    function: Callable[..., Any]
    arguments: tuple[int, ...]
    result: int


@dataclass(frozen=True)
class Program:
    """Python calls on numbered slots, which start as constants, blocks of cells or None."""

    cells: np.ndarray
    slots: list[Any]
    calls: list[Call]
    inputs: list[int]
    outputs: list[int]

    def instance(self) -> tuple[list[np.ndarray], Callable[[], Sequence[Any]]]:
        """Memory for one thread: the input arrays, and a function that returns the outputs.

        Fill the inputs, then call. The outputs are valid until the next call.
        """
        cells = self.cells.copy()
        slots = [x.of(cells) if isinstance(x, Block) else x for x in self.slots]
        plan = [
            (call.function, _getter(call.arguments), call.result, dead)
            for call, dead in zip(self.calls, self._last_uses(), strict=True)
        ]
        outputs = _getter(self.outputs)

        def run() -> Sequence[Any]:
            for function, arguments, result, dead in plan:
                slots[result] = function(*arguments(slots))
                for slot in dead:
                    slots[slot] = None
            return outputs(slots)

        return [slots[i] for i in self.inputs], run

    def _last_uses(self) -> list[list[int]]:
        """For each call, the results that nothing later reads, so that memory is reused."""
        last = {slot: i for i, call in enumerate(self.calls) for slot in call.arguments}
        dead: list[list[int]] = [[] for _ in self.calls]
        for call in self.calls:
            if call.result in last and call.result not in self.outputs:
                dead[last[call.result]].append(call.result)
        return dead


def _getter(slots: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    return itemgetter(*slots) if len(slots) > 1 else itemgetter(slice(slots[0], slots[0] + 1))
