"""The wait for the next event of a Markov-modulated process: a phase-type law."""

from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayestpp.models.hidden.step_law import times_matrix
from bayestpp.process import numerics
from bayestpp.process.law import Law
from bayestpp.process.paths import Paths, Plan, compiled
from bayestpp.scans.markov_expm import propagate, reachable
from bayestpp.scans.markov_paths import simulate_modulated

_SMALL = 1e-3  # below this, the chance of an event is found directly rather than as 1 - survival


def generator(switching: Tensor, exits: Tensor | float = 0.0) -> Tensor:
    """The rate matrix of a chain that is also stopped at the rates `exits` (..., S)."""
    return switching - torch.diag_embed(switching.sum(-1) + exits)


class _Fate(NamedTuple):
    spent: Tensor  # the mean time in each state from which an event can come, (P, K, S)
    never: Tensor  # the chance that none does, (P, K)
    settled: Tensor  # the wait by which survival is within exp(-40) of a positive `never`


class ModulatedLaw(Law):
    """survival(w) = `state` exp(A w) 1, where A is the generator less each state's total rate.

    Parameters
    ----------
    state
        The hidden state's probabilities at each cut, (P, K, S).
    rates, switching, at_risk
        (P, S, D); (P, S, S), with a zero diagonal; and (K, D), or (1, D) if it is the same for all.
    """

    def __init__(self, state: Tensor, rates: Tensor, switching: Tensor, at_risk: Tensor) -> None:
        self.state, self.rates, self.switching, self.at_risk = state, rates, switching, at_risk
        self.shape = (state.shape[0], state.shape[1])
        self.exits = at_risk @ rates.mT
        self.generator = generator(switching[:, None], self.exits)

    def silent(self, wait: Tensor) -> Tensor:
        """The state given no event during a finite `wait`, (P, K, Q, S)."""
        return propagate(self.state, self.generator, wait)[0]

    def hazard(self, wait: Tensor) -> Tensor:
        return self._by_type(self.silent(wait))

    def total_hazard(self, wait: Tensor) -> Tensor:
        return numerics.short_sum(self.silent(wait) * self.exits[:, :, None])

    def total(self, wait: Tensor) -> Tensor:
        finite = self._finite(wait)
        total = -propagate(self.state, self.generator, finite)[1]
        if (small := total < _SMALL).any():
            ended = numerics.short_sum(self._ended(finite * small, small))
            total = total.masked_scatter(small, -torch.log1p(-ended.clamp(max=0.5)))
        if not (never := self._fate.never[..., None]).any():
            return total.masked_fill(wait.isinf(), inf)
        most = torch.where(never > 0, -torch.where(never > 0, never, 1.0).log(), inf)
        return torch.where(wait.isinf() | (total > most), most, total)

    def cumulative(self, wait: Tensor) -> Tensor:
        """With two states whose total rates differ, `total` tells how long was spent in each."""
        first, last = self.exits[..., :1], self.exits[..., -1:]
        apart = ((last - first).abs() > _SMALL * (last + first)).all()
        if self.exits.shape[-1] != 2 or not apart or wait.isinf().any():
            return numerics.cumulative_by_type(self, wait)
        total = self.total(wait)
        spent = torch.stack([last * wait - total, total - first * wait], -1)
        return self._by_type((spent / (last - first)[..., None]).clamp(min=0))

    def mark_cdf(self, wait: Tensor) -> Tensor:
        ended = self._ended(self._finite(wait))
        spent = ended / torch.where(self.exits > 0, self.exits, 1.0)[:, :, None]
        in_all = self._fate.spent[:, :, None]
        return self._by_type(torch.where(wait.isinf()[..., None], in_all, spent))

    def mark_probs(self) -> Tensor:
        return self._by_type(self._fate.spent[:, :, None])[:, :, 0]

    def mean(self) -> Tensor:
        return torch.where(self._fate.never > 0, inf, self._fate.spent.sum(-1))

    def simulate(self, plan: Plan, rng: np.random.Generator) -> Paths:
        return compiled(simulate_modulated, self.state, self.rates, self.switching, plan, rng)

    def _by_type(self, weights: Tensor) -> Tensor:
        by_type = times_matrix(weights, self.rates[:, None])
        return by_type if self.at_risk.all() else by_type * self.at_risk[:, None]

    def _ended(self, wait: Tensor, where: Tensor | None = None) -> Tensor:
        """The chance that the event has come within `wait`, by the state that it came in."""
        S, pad = self.state.shape[-1], torch.nn.functional.pad
        stopping = pad(torch.cat([self.generator, torch.diag_embed(self.exits)], -1), (0, 0, 0, S))
        return propagate(pad(self.state, (0, S)), stopping, wait, where)[0][..., S:]

    def _finite(self, wait: Tensor) -> Tensor:
        """Waits, (P, K, Q), cut where survival has levelled off and only rounding would grow."""
        return torch.minimum(wait.masked_fill(wait.isinf(), 0.0), self._fate.settled[..., None])

    @cached_property
    def _fate(self) -> _Fate:
        links = self.switching[:, None]
        live, reached = reachable(self.exits > 0, links.mT), reachable(self.state > 0, links)
        eye = torch.eye(live.shape[-1], dtype=torch.float64)
        stay = torch.linalg.inv_ex(torch.where(live[..., None], -self.generator, eye)).inverse
        spent = numerics.short_sum(self.state[..., None] * stay, -2)
        # Rounding must not make a dead end that cannot be reached look possible, or the reverse.
        never = (spent * (reached & ~live)).sum(-1).clamp(0, 1)
        never = torch.where((reached & live).any(-1), never, 1.0)
        longest = (stay.detach() * live[..., None, :]).sum(-1).amax(-1)
        return _Fate(spent * live, never, torch.where(never > 0, 120 * longest, inf))


class Passage(Law):
    """The wait until a chain is first in some states: 0 if it is there, and otherwise `later`."""

    def __init__(self, state: Tensor, switching: Tensor, goal: Tensor) -> None:
        outside = state * ~goal
        away = outside.sum(-1, keepdim=True)
        inner = switching * (~goal[:, None] & ~goal)
        entering = (switching * goal).sum(-1, keepdim=True)
        outside = torch.where(away > 0, outside / away, 1 / len(goal))
        self.later = ModulatedLaw(outside, entering, inner, state.new_ones(1, 1))
        self.at_once, self.shape = -away.clamp(max=1.0).log(), self.later.shape

    def hazard(self, wait: Tensor) -> Tensor:
        return self.later.hazard(wait)

    def cumulative(self, wait: Tensor) -> Tensor:
        return (self.at_once + self.later.total(wait))[..., None]

    def invert(self, level: Tensor) -> Tensor:
        return self.later.invert(torch.where(level > self.at_once, level - self.at_once, 0.0))
