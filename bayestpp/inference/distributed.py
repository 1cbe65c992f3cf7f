"""One fit across the ranks of a `torchrun` job, each holding a share of the sequences.

Every rank compiles the model on its own share, with the likelihood multiplied by the number of
ranks, so that the mean of their log densities is the whole posterior's. Rank 0 runs the sampler
or optimiser; for each gradient it sends the point to the others and sums their answers.
"""

import atexit
from collections.abc import Callable
from dataclasses import fields, replace
from datetime import timedelta
from functools import cache
from pickle import dumps
from threading import Lock
from typing import Any, TypeVar

import numpy as np
import pyro
import torch
import torch.distributed as ranks

from bayestpp.data.grid import spread
from bayestpp.data.schema import Schema
from bayestpp.errors import DataError, ModelError
from bayestpp.inference import engine
from bayestpp.inference.methods import METHODS, starts_for
from bayestpp.inference.options import Options, Result
from bayestpp.inference.rounding import SPREAD, note_on
from bayestpp.models.base import Model

T = TypeVar("T")
PATIENCE = timedelta(minutes=10)
"""How long a rank waits for one that is alive but silent. A dead one is noticed at once."""
_STOP = -1.0


@cache
def _group() -> Any:
    if not ranks.is_initialized():
        try:
            ranks.init_process_group("gloo", timeout=PATIENCE)
        except ValueError as error:
            raise ModelError(
                f"distributed=True needs a job launched by torchrun: {error}"
            ) from error
        atexit.register(ranks.destroy_process_group)
    return ranks.new_group(backend="gloo", timeout=PATIENCE)


def _everywhere(task: Callable[[], T]) -> list[T]:
    """Each rank's result of `task`. An error on one rank is raised on all."""
    group, own, result = _group(), None, None
    try:
        result = task()
    except (Exception, KeyboardInterrupt) as error:
        own = error
    outcomes: list[Any] = [None] * ranks.get_world_size()
    ranks.all_gather_object(outcomes, (result, own and repr(own)), group)
    if own is not None:
        raise own
    for rank, (_, failure) in enumerate(outcomes):
        if failure:
            raise RuntimeError(f"Rank {rank} failed: {failure}")
    return [result for result, _ in outcomes]


def bind_together(model: Model, data: Any) -> Model:
    """On every rank, the model that binding to all the shares at once would give."""
    if model.default_method != "nuts":
        raise ModelError("Neural models cannot be fitted with distributed=True.")

    def bind() -> tuple[Model, bool]:
        """Also whether the family read anything of its own, such as knots, from the data."""
        own, common = model.bind(data), {field.name for field in fields(Model)}
        names = {field.name for field in fields(model)} - common
        return own, any(dumps(getattr(own, name)) != dumps(getattr(model, name)) for name in names)

    models, learnt = zip(*_everywhere(bind), strict=True)
    if len({(own.type_names, own.token_roles) for own in models}) > 1:
        raise DataError(
            "The ranks' shares differ in their type names or roles. Give every rank the same "
            "type_names (for scores, num_symbols) and roles when it reads its share."
        )
    bound = models[0]
    if not model.is_bound:
        earliest = min(models, key=lambda own: own.clock.origin or 0.0)
        bound = replace(earliest, D=max(own.num_types for own in models))
        if any(learnt):
            bound = _bind_to_all(model, bound, data)
        elif model.is_unset("time_scale"):
            bound = replace(bound, time_scale=_mean_gap(bound, data))
    _everywhere(lambda: len(bound.windows(data)))  # every share must suit it
    return bound.bound_from(model)


def _mean_gap(model: Model, data: Any) -> float:
    def totals() -> tuple[float, int]:
        windows = model.windows(data)
        return (windows.end - windows.start).sum(), windows.scored.sum()

    exposure, count = np.sum(_everywhere(totals), 0)
    return float(exposure / max(count, 1)) or 1.0


def _bind_to_all(model: Model, like: Model, data: Any) -> Model:
    """Knots, covariate levels and such depend on every event, so rank 0 briefly holds them all."""
    schema = Schema(like.num_types, like.token_roles, False, like.type_names, like.clock)
    shares: Any = None if ranks.get_rank() else [None] * ranks.get_world_size()
    ranks.gather_object(model.as_dataset(data), shares, 0, _group())

    def bind() -> Model:
        first, *others = map(schema.match, shares)
        return model.bind(first.joined(others).unchecked(clock=like.clock))

    return _everywhere(lambda: shares and bind())[0]


def fit_together(
    model: Model, data: Any, method: str, step: float, options: Options
) -> tuple[Result, float]:
    """The same result on every rank, and the step to which times were rounded."""
    step = max(_everywhere(lambda: step))
    notes = [f"The sequences lay on {ranks.get_world_size()} ranks; this is one rank's share."]
    if step and model.rounded_times != "ignore":
        data = spread(model.windows(data), step)
        notes.append(note_on(model.windows(data), step, SPREAD))
    targets: list[_Share] = []
    _everywhere(lambda: targets.append(_Share(model, data, options)))

    def work() -> Result | None:
        if ranks.get_rank():
            return targets[0].serve()
        targets[0].leading = True
        try:
            return METHODS[Model, method](model, data, replace(options, target=targets[0]))
        finally:
            targets[0].dismiss()

    result = _everywhere(work)[0]
    assert result is not None
    return replace(result, notes=(*notes, *result.notes)), step


class _Share(engine.Target):
    """One rank's part of the posterior; on the leading rank, its density is that of the whole."""

    leading = False

    def __init__(self, model: Model, data: Any, options: Options) -> None:
        self._count, self._turn = ranks.get_world_size(), Lock()

        def weighted() -> None:
            with pyro.poutine.block(hide_fn=lambda site: site.get("is_observed", False)):
                nodes: Any = pyro.poutine.trace(model).get_trace(data).nodes
            for name, site in nodes.items():
                if isinstance(site.get("fn"), pyro.distributions.Unit):
                    pyro.factor(name, self._count * site["fn"].log_factor)

        super().__init__(weighted, starts=starts_for(model, data, options), seed=options.seed())

    def density(self, widths: np.ndarray | None = None, *, jacobian: bool = True) -> Any:
        widths = self.log_widths if widths is None else widths
        own = super().density(widths, jacobian=jacobian)
        if not self.leading:
            return own

        def whole(u: np.ndarray) -> tuple[float, np.ndarray]:
            with self._turn:
                self._send(np.concatenate([[jacobian], u, widths]))
                total = self._sum(*own(u)) / self._count
            return float(total[0]), total[1:]

        return whole

    @np.errstate(all="ignore")
    def serve(self) -> None:
        """Answer the leading rank until it is done."""
        message, setting = np.empty(1 + 2 * self.size), None
        while self._send(message)[0] != _STOP:
            point, widths = message[1:].reshape(2, -1)
            if setting != (setting := (message[0], widths.tobytes())):
                own = self.density(widths.copy(), jacobian=bool(message[0]))
            self._sum(*own(point))

    def dismiss(self) -> None:
        with self._turn:
            self._send(np.full(1 + 2 * self.size, _STOP))

    def _send(self, message: np.ndarray) -> np.ndarray:
        ranks.broadcast(torch.from_numpy(message), 0, _group())
        return message

    def _sum(self, value: float, gradient: np.ndarray) -> np.ndarray:
        total = np.append(value, gradient)
        ranks.reduce(torch.from_numpy(total), 0, group=_group())
        return total
