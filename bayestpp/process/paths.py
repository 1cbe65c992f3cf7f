"""Simulated continuations of histories."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from bayestpp import limits
from bayestpp.data.ranges import ranges
from bayestpp.scans.plans import Plan

if TYPE_CHECKING:
    from bayestpp.process.law import Law


class Births(NamedTuple):
    """Simulated events: each one's path (draw * K + cut), wait from the cut, and type."""

    path: np.ndarray
    wait: np.ndarray
    type: np.ndarray

    def where(self, index: np.ndarray) -> "Births":
        return Births(*(x[index] for x in self))

    def in_order(self) -> "Births":
        """By path and then by wait, as NumPy sorts complex numbers. Sorted runs merge quickly."""
        keys = np.stack([self.path, self.wait], 1).view(np.complex128)[:, 0]
        return self.where(np.argsort(keys, kind="stable"))

    @staticmethod
    def join(parts: Sequence["Births"]) -> "Births":
        none = Births(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64))
        return Births(*map(np.concatenate, zip(none, *parts, strict=True)))


@dataclass(frozen=True)
class Paths:
    """Paths packed end to end: `lengths` (S, K), then each event's wait from its path's cut."""

    lengths: np.ndarray
    waits: np.ndarray
    types: np.ndarray
    magnitudes: np.ndarray | None = None

    def __post_init__(self) -> None:
        check_room(len(self.waits))

    @staticmethod
    def of(parts: Sequence[Births], shape: tuple[int, int], most: int) -> "Paths":
        """The first `most` events of each path, from events in any order."""
        events = Births.join(parts).in_order()
        lengths = np.bincount(events.path, minlength=shape[0] * shape[1])
        if lengths.max() > most:
            events, lengths = events.where(ranges(0, lengths) < most), np.minimum(lengths, most)
        return Paths(lengths.reshape(shape), events.wait, events.type)

    @staticmethod
    def join(blocks: Sequence["Paths"]) -> "Paths":
        """Stack blocks of draws."""
        if len(blocks) == 1:
            return blocks[0]
        columns = zip(*(vars(block).values() for block in blocks), strict=True)
        return Paths(*(None if x[0] is None else np.concatenate(x) for x in columns))  # type: ignore[arg-type]


def compiled(simulator: Callable[..., Any], *arguments: Any) -> Paths:
    """The paths from one of the simulators in `scans`, which takes tensors as arrays."""
    return Paths(*simulator(*map(as_argument, arguments)))


def as_argument(x: Any) -> Any:
    return np.ascontiguousarray(x.numpy(force=True)) if isinstance(x, torch.Tensor) else x


def check_room(events: int) -> None:
    """Refuse a simulation that holds too many events."""
    remedy = "Shorten the horizon, or lower max_events."
    limits.check(events, "MAX_SIMULATED_EVENTS", "simulated events", remedy)


def random_marks(hazard: torch.Tensor, rng: np.random.Generator) -> np.ndarray:
    """A type for each path, (S, K), in proportion to its `hazard`, (S, K, 1, D)."""
    ladder = hazard[:, :, 0].numpy().cumsum(-1)
    return (ladder[..., :-1] <= rng.random((*ladder.shape[:2], 1)) * ladder[..., -1:]).sum(-1)


@torch.no_grad()
def step_by_step(law: "Law", plan: Plan, rng: np.random.Generator) -> Paths:
    """Simulate any law by inversion, with all paths taking each step together."""
    at_risk = np.broadcast_to(plan.at_risk, (*law.shape, len(plan.absorbing))).copy()
    now, running = np.zeros(law.shape), at_risk.any(-1)
    steps, held = [], 0
    for _ in range(plan.most):
        level = torch.from_numpy(rng.standard_exponential((*law.shape, 1)))
        wait = law.invert(level)[..., 0].numpy()
        running &= np.isfinite(wait) & (now + wait <= plan.horizon)
        if not running.any():
            break
        step = torch.from_numpy(np.where(running, wait, 0.0))
        mark = random_marks(law.hazard(step[..., None]), rng)
        now += step.numpy()
        steps.append(Births(np.flatnonzero(running), now[running], mark[running]))
        check_room(held := held + int(running.sum()))
        if plan.terminating:
            np.put_along_axis(at_risk, mark[..., None], False, axis=-1)
        at_risk &= ~plan.absorbing[mark, None]
        running &= at_risk.any(-1)
        law = law.after(step, torch.from_numpy(mark), torch.tensor(at_risk), rng)
    return Paths.of(steps, law.shape, plan.most)
