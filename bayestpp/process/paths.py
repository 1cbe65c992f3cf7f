"""Simulated continuations of histories."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from bayestpp import limits
from bayestpp.scans.plans import Plan

if TYPE_CHECKING:
    from bayestpp.process.law import Law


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


@torch.no_grad()
def step_by_step(law: "Law", plan: Plan, rng: np.random.Generator) -> Paths:
    """Simulate any law by inversion, with all paths taking each step together."""
    at_risk = np.broadcast_to(plan.at_risk, (*law.shape, len(plan.absorbing))).copy()
    now, running = np.zeros(law.shape), at_risk.any(-1)
    empty = np.empty(0, dtype=np.int64)
    steps, held = [(empty, np.empty(0), empty)], 0
    for _ in range(plan.most):
        level = torch.from_numpy(rng.standard_exponential((*law.shape, 1)))
        wait = law.invert(level)[..., 0].numpy()
        running &= np.isfinite(wait) & (now + wait <= plan.horizon)
        if not running.any():
            break
        step = torch.from_numpy(np.where(running, wait, 0.0))
        shares = law.hazard(step[..., None])[:, :, 0].numpy().cumsum(-1)
        mark = (shares[..., :-1] <= rng.random((*law.shape, 1)) * shares[..., -1:]).sum(-1)
        now += step.numpy()
        steps.append((np.flatnonzero(running), now[running], mark[running]))
        check_room(held := held + int(running.sum()))
        if plan.terminating:
            np.put_along_axis(at_risk, mark[..., None], False, axis=-1)
        at_risk &= ~plan.absorbing[mark, None]
        running &= at_risk.any(-1)
        law = law.after(step, torch.from_numpy(mark), torch.tensor(at_risk), rng)
    path, waits, types = map(np.concatenate, zip(*steps, strict=True))
    order = np.argsort(path, kind="stable")
    lengths = np.bincount(path, minlength=now.size).reshape(now.shape)
    return Paths(lengths, waits[order], types[order])
