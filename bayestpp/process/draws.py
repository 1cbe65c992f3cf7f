"""Parameter draws bound to data, worked through in blocks so that memory stays flat."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from bayestpp import limits
from bayestpp.data.windows import Cuts, Windows
from bayestpp.process.law import Law
from bayestpp.process.paths import Paths, Plan

if TYPE_CHECKING:
    from bayestpp.models.base import Model

Parameters = dict[str, Tensor]
"""Site name to value, each with one leading dimension of S draws."""

BLOCK = 2**20
"""Numbers in the largest temporary array that a block should need."""


def num_draws(parameters: Mapping[str, Tensor]) -> int:
    return next(iter(parameters.values())).shape[0]


def blocks(count: int, cost: int, least: int = 1) -> Iterator[slice]:
    """Cover `count` items with slices of about `BLOCK` numbers, at `cost` numbers an item."""
    size = max(BLOCK // max(cost, 1), least, 1)
    return (slice(start, start + size) for start in range(0, max(count, 1), size))


@dataclass(frozen=True)
class Draws:
    """A model, S values of its parameters, and the data they apply to."""

    model: "Model"
    parameters: Parameters
    windows: Windows

    def __len__(self) -> int:
        return num_draws(self.parameters)

    def __getitem__(self, draws: Any) -> "Draws":
        if isinstance(draws, slice) and draws.indices(len(self)) == (0, len(self), 1):
            return self
        return replace(self, parameters={name: x[draws] for name, x in self.parameters.items()})

    def law(self, cuts: Cuts) -> Law:
        return self.model.law(self.parameters, self.windows, cuts)

    def map(
        self,
        question: Callable[[Law, Tensor], Tensor],
        cuts: Cuts,
        query: Tensor,
        *,
        cost: int = 1,
        keeps: int = 1,
    ) -> Tensor:
        """Ask `question(law, query)` after every cut, under every draw.

        `query` is (K, Q), and is passed on as (1, K, Q). The answers are (S, K, ...). A question
        needs about `cost` evaluations of the law at a time, and answers `keeps` numbers a query.
        """
        remedy = "Ask about fewer draws, sequences or times at once."
        limits.check(len(self) * query.numel() * keeps, "MAX_VALUES", "values", remedy)
        each = self.model.law_size * query.shape[1] * cost
        # Reaching a cut means scanning the events before it, so take many cuts and few draws.
        least = len(self.windows.times) // (8 * len(self.windows))
        columns = []
        for k in blocks(len(cuts), each, least):
            some = cuts[k]
            parts = blocks(len(self), each * len(some))
            columns.append(torch.cat([question(self[s].law(some), query[None, k]) for s in parts]))
        return torch.cat(columns, 1)

    def simulate(self, cuts: Cuts, horizon: Any, most: int, rng: np.random.Generator) -> Paths:
        """Continue each cut under each draw, for a wait of `horizon` or for `most` events."""
        windows = self.windows
        at_risk, horizon = windows.at_risk(cuts).copy(), np.full(len(cuts), horizon, dtype=float)
        most, room = (int(min(x, 2**60)) for x in (most, limits.MAX_SIMULATED_EVENTS))
        plan = Plan(horizon, most, at_risk, windows.schema.terminating, windows.absorbing, room)
        with torch.no_grad():
            parts = blocks(len(self), self.model.law_size * len(cuts))
            return Paths.join([self[s].law(cuts).simulate(plan, rng) for s in parts])
