"""One fit across the ranks of a `torchrun` job, each holding a share of the sequences.

Every rank compiles the model on its own share, with the likelihood multiplied by the number of
ranks, so that the mean of their log densities is the whole posterior's. Rank 0 runs the sampler
or optimiser; for each gradient it sends the point to the others and sums their answers.
"""

import atexit
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, replace
from datetime import timedelta
from functools import cache
from pickle import dumps
from threading import Lock
from typing import Any, cast

import numpy as np
import pyro
import torch
import torch.distributed as ranks

from bayestpp.data.events import EventDataset
from bayestpp.data.schema import Schema
from bayestpp.data.windows import Windows
from bayestpp.errors import DataError, ModelError
from bayestpp.inference import engine
from bayestpp.inference.methods import METHODS, Method, starts_for
from bayestpp.inference.options import Options, Result
from bayestpp.inference.team import T, Team
from bayestpp.models.base import Model
from bayestpp.models.parts.periodic import Periodic

PATIENCE = timedelta(minutes=10)
"""How long a rank waits for one that is alive but silent. A dead one is noticed at once."""
_STOP = -1.0
_MOST_GAPS = 10**6  # from which rounding is judged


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


class Ranks(Team):
    """Every rank calls each method in the same order, with its own share, and gets one answer."""

    def bind(self, model: Model, data: Any) -> Model:
        if model.default_method != "nuts":
            raise ModelError("Neural models cannot be fitted with distributed=True.")
        bound = self.agreed(model) if model.is_bound else _bind_together(model, data)
        _everywhere(lambda: len(bound.windows(data)))  # every share must suit it
        return bound.bound_from(model)

    def method(self, model: Model, name: str) -> Method:
        """A family's own methods read the data, and not only the density."""
        return METHODS.get((Model, name)) or super().method(model, name)

    def run(self, method: Method, model: Model, data: Any, options: Options) -> Result:
        targets: list[_Share] = []
        _everywhere(lambda: targets.append(_Share(model, data, options)))

        def work() -> Result | None:
            if ranks.get_rank():
                return targets[0].serve()
            targets[0].leading = True
            try:
                return method(model, data, replace(options, target=targets[0]))
            finally:
                targets[0].dismiss()

        result = _everywhere(work)[0]
        assert result is not None
        note = f"The sequences lay on {ranks.get_world_size()} ranks; this is one rank's share."
        return replace(result, notes=(note, *result.notes))

    def gaps(self, windows: Windows) -> np.ndarray:
        own = super().gaps(windows)
        stride = 1 + sum(_everywhere(lambda: len(own))) // _MOST_GAPS
        return np.concatenate(_everywhere(lambda: own[::stride]))

    def agreed(self, value: T) -> T:
        return _everywhere(lambda: value)[0]


def _bind_together(model: Model, data: Any) -> Model:
    """The model that binding to all the shares at once would give."""
    share = model.as_dataset(data)
    sizes, clocks = zip(*_everywhere(lambda: (share.D, share.clock)), strict=True)
    model = replace(model, D=model.D or max(sizes))
    schema, *others = set(_everywhere(lambda: model.schema_for(share)))
    if others:
        raise DataError(
            "The ranks' shares differ in their type names or roles. Give every rank the same "
            "type_names (for scores, num_symbols) and roles when it reads its share."
        )
    cycles, zones = getattr(model, "baseline", None), {clock.timezone for clock in clocks}
    if isinstance(cycles, Periodic) and not (cycles.period or cycles.timezone) and len(zones) > 1:
        raise DataError("The ranks' shares differ in time zone. Give Periodic(timezone=...).")
    clock = min(clocks, key=lambda own: own.origin or 0.0)
    plain = _everywhere(lambda: _bound_if_plain(model, share))
    if not all(plain):
        return _bind_to_all(model, replace(schema, clock=clock), share)
    bound = replace(cast(Model, plain[0]), clock=clock)
    if not model.is_unset("time_scale"):
        return bound
    exposure, count = np.sum(_everywhere(lambda: bound.windows(share).totals), 0)
    return replace(bound, time_scale=float(exposure / max(count, 1)) or 1.0)


def _bound_if_plain(model: Model, share: EventDataset) -> Model | None:
    """None if the family reads anything of its own from data, or one share is too little for it."""
    own = {field.name for field in fields(model)} - {field.name for field in fields(Model)}
    with suppress(ValueError):
        bound = model.bind(share)
        if all(dumps(getattr(bound, name)) == dumps(getattr(model, name)) for name in own):
            return bound
    return None


def _bind_to_all(model: Model, schema: Schema, share: EventDataset) -> Model:
    """Knots, covariate levels and such depend on every event, so rank 0 briefly holds them all."""
    shares: Any = None if ranks.get_rank() else [None] * ranks.get_world_size()
    ranks.gather_object(share, shares, 0, _group())

    def bind() -> Model:
        first, *others = map(schema.match, shares)
        return model.bind(first.joined(others).unchecked(clock=schema.clock))

    return _everywhere(lambda: shares and bind())[0]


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
