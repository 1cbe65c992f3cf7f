"""A model at given parameter values."""

from collections.abc import Callable, Mapping
from math import inf, log, prod
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from bayestpp.data.events import EventDataset, Events
from bayestpp.data.windows import Cuts, Windows
from bayestpp.errors import DataError
from bayestpp.process import past
from bayestpp.process.draws import Draws, Parameters
from bayestpp.process.law import Law
from bayestpp.process.numerics import normalised, safe_log
from bayestpp.process.sample import MAX_EVENTS, sample

if TYPE_CHECKING:
    from bayestpp.models.base import Model

QUADRATURE = 16  # evaluations of the law that an integral holds at a time


class Process:
    """A model at given parameter values; `model.at(...)` makes one.

    Results are float64 tensors, differentiable in the parameters, and any leading draw dimensions
    of the parameters lead them too. `ts` is one sequence, a list or a data set, of B sequences.
    A time `t` is on each sequence's own clock: a scalar, (B,), (B, Q), or (1, Q) for a shared
    grid; with one sequence, a 1-D `t` is a grid.

    Next-event methods start at the forecast origin, `T_obs`, and those with a `log` argument
    return logarithms unless it is false. Parameters are attributes, as in `process.mu`.

    Examples
    --------
    >>> import bayestpp as tpp
    >>> process = tpp.Poisson().at(mu=[2.0])
    >>> process.survival_time(4.0, tpp.MVEventData([1.0, 3.0])).item()
    -2.0
    """

    def __init__(self, model: "Model", draws: Parameters, batch_shape: tuple[int, ...]) -> None:
        self.model, self.batch_shape, self.flat = model, tuple(batch_shape), draws

    @property
    def parameters(self) -> Mapping[str, Tensor]:
        return {name: self.shaped(value) for name, value in self.flat.items()}

    def __getattr__(self, name: str) -> Tensor:
        if name not in self.__dict__.get("flat", ()):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return self.shaped(self.flat[name])

    def __repr__(self) -> str:
        shown = [f"{prod(self.batch_shape):,} draws"]
        if not self.batch_shape:
            arrays = {name: x.numpy(force=True) for name, x in self.parameters.items()}
            shown = [
                f"{k}={np.array2string(x, precision=4, threshold=25)}" for k, x in arrays.items()
            ]
        return f"{type(self.model).__name__} process({', '.join(shown)})"

    def on(self, ts: Events) -> Draws:
        """These parameters, as one flat list of draws, bound to data."""
        return Draws(self.model, self.flat, self.model.windows(ts))

    def shaped(self, values: Tensor) -> Tensor:
        """Give a result whose first dimension is the flat list of draws their own dimensions."""
        return values.reshape(self.batch_shape + values.shape[1:])

    def likelihood(self, ts: Events) -> Tensor:
        """The log-likelihood of each sequence's scored events and silences, (B,)."""
        windows = self.model.windows(ts)
        return self.shaped(self.model.score(self.flat, windows, windows.by_sequence))

    def loss(self, ts: Events) -> Tensor:
        """Minus `likelihood`, (B,)."""
        return -self.likelihood(ts)

    def num_scored_events(self, ts: Events) -> Tensor:
        """(B,)."""
        return self.model.num_scored_events(ts)

    def intensity(self, t: Any, ts: Events) -> Tensor:
        """Each type's intensity, given the events strictly before `t`, (B, [Q,] D)."""
        draws = self.on(ts)
        grid, gridded = _grid(t, len(draws.windows), "t", finite=True)
        return self._typed(self._answer(self._intensity(draws, grid.numpy(force=True)), gridded))

    def cumulative_intensity(self, T: Any, ts: Events, T_low: Any = None) -> Tensor:
        """The integral of `intensity` from `T_low`, or the window's start, to `T`, (B, [Q,] D)."""
        draws = self.on(ts)
        B = len(draws.windows)
        high, gridded = _grid(T, B, "T")
        if T_low is None:
            low = torch.tensor(self._start(draws.windows))[:, None]
            high = torch.maximum(high, low)
        else:
            low, low_gridded = _grid(T_low, B, "T_low", finite=True)
            gridded |= low_gridded
            if len({low.shape[1], high.shape[1]} - {1}) > 1 or (high < low).any():
                raise DataError("T_low must match T in shape, and may not lie after it.")
        values = self._cumulative(draws, low.numpy(force=True), high.numpy(force=True))
        return self._typed(self._answer(values, gridded))

    def survival_time(self, t: Any, ts: Events, log: bool = True) -> Tensor:
        """The chance of no event from the forecast origin to `t`, (B, [Q])."""
        return _unlog(self._next(lambda law, wait: -law.total(wait), t, ts), log)

    def cdf_time(self, t: Any, ts: Events, log: bool = True) -> Tensor:
        """The chance of an event by `t`, accurate when tiny, (B, [Q])."""
        log_survival = self.survival_time(t, ts)
        return _log1mexp(log_survival) if log else 0.0 - torch.expm1(log_survival)

    def density_joint(self, t: Any, ts: Events, log: bool = True) -> Tensor:
        """The density of the next event's time and type, (B, [Q,] D)."""
        values = self._next(lambda law, wait: law.log_density(wait, True), t, ts, finite=True)
        return self._typed(_unlog(values, log))

    def density_time(self, t: Any, ts: Events, log: bool = True) -> Tensor:
        """The density of the next event's time, (B, [Q])."""
        return _unlog(self._next(lambda law, wait: law.log_density(wait), t, ts, finite=True), log)

    def prob_mark_given_time(self, t: Any, ts: Events, log: bool = True) -> Tensor:
        """The chance of each type if the next event comes at `t`, (B, [Q,] D)."""
        hazard = self._typed(self._next(lambda law, wait: law.hazard(wait), t, ts, finite=True))
        return _unlog(safe_log(normalised(hazard)), log)

    def prob_mark(self, ts: Events, log: bool = True) -> Tensor:
        """The chance that the next event comes and has each type, (B, D)."""
        probs = self._next(lambda law, wait: law.mark_cdf(wait), inf, ts, cost=QUADRATURE)
        return self._typed(safe_log(probs) if log else probs)

    def density_time_given_mark(self, t: Any, ts: Events, log: bool = True) -> Tensor:
        """The density of the next event's time, given its type, (B, [Q,] D)."""
        joint, mark = self.density_joint(t, ts), self.prob_mark(ts)
        mark = mark if mark.ndim == joint.ndim else mark.unsqueeze(len(self.batch_shape) + 1)
        return _unlog(joint - mark.masked_fill(mark == -inf, 0.0), log)

    def time_quantile(self, u: Any, ts: Events) -> Tensor:
        """The time by which the next event has come with chance `u`; inf if never, (B, [Q])."""
        draws = self.on(ts)
        grid, gridded = _grid(u, len(draws.windows), "u")
        check_levels(grid)
        waits = draws.map(lambda law, at: law.quantile(at), draws.windows.present, grid)
        return self._answer(waits + torch.tensor(draws.windows.end)[:, None], gridded)

    def time_mean(self, ts: Events) -> Tensor:
        """The expected time of the next event; inf if it may never come, (B,)."""
        waits = self._next(lambda law, _: law.mean()[..., None], inf, ts, cost=QUADRATURE)
        return waits + torch.tensor(self.model.windows(ts).end)

    def sample(
        self,
        ts: Events | None = None,
        *,
        num_steps: int | None = None,
        until: Any = None,
        seed: Any = None,
        max_events: int = MAX_EVENTS,
    ) -> EventDataset:
        """Continue each history from its forecast origin, or start one sequence at 0.

        Parameters
        ----------
        num_steps, until
            Stop after this many new events, or at this time, whichever comes first.
        seed
            An integer or a NumPy generator.
        max_events
            Without `num_steps`, a path that passes this many new events is cut at its last one,
            marked in the result's `capped`, and reported by a `SimulationWarning`.

        Returns
        -------
        EventDataset
            The histories with their new events; with draws, all B sequences for each in turn.
        """
        draws = self.on(self.model.empty_history() if ts is None else ts)
        return sample(draws, num_steps, until, max_events, seed)

    def _next(
        self,
        question: Callable[[Law, Tensor], Tensor],
        t: Any,
        ts: Events,
        *,
        finite: bool = False,
        cost: int = 1,
    ) -> Tensor:
        """Ask about the wait from each forecast origin to `t`."""
        draws = self.on(ts)
        cuts: Cuts = draws.windows.present
        grid, gridded = _grid(t, len(cuts), "t", finite=finite)
        wait = grid - torch.tensor(cuts.time)[:, None]
        for b, q in (wait < 0).nonzero()[:1].tolist():
            raise DataError(
                f"t={float(grid[b, q])} lies before sequence {draws.windows.data.ids[b]}'s "
                f"forecast origin, {cuts.time[b]}. Give times on the sequence's clock, not waits."
            )
        return self._answer(draws.map(question, cuts, wait, cost=cost), gridded)

    def _answer(self, values: Tensor, gridded: bool) -> Tensor:
        return self.shaped(values if gridded else values[:, :, 0])

    # What differs in discrete time

    _intensity = staticmethod(past.intensity)
    _cumulative = staticmethod(past.cumulative_intensity)

    def _start(self, windows: Windows) -> np.ndarray:
        return windows.start

    def _typed(self, values: Tensor) -> Tensor:
        """A result whose last dimension is the type, as users get it."""
        return values


def check_levels(u: Tensor) -> None:
    """Refuse quantile levels outside [0, 1]."""
    if not ((u >= 0) & (u <= 1)).all():
        raise DataError("Quantile levels must lie between 0 and 1, such as 0.5 for the median.")


def _grid(t: Any, B: int, name: str, *, finite: bool = False) -> tuple[Tensor, bool]:
    """A query as (B, Q), and whether the answer keeps the dimension Q."""
    try:
        grid = t.double() if isinstance(t, Tensor) else torch.tensor(np.asarray(t, dtype=float))
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must be numbers: {error}.") from error
    if grid.isnan().any() or (finite and grid.isinf().any()):
        raise DataError(f"{name} must be {'finite' if finite else 'a number, not NaN'}.")
    if grid.ndim == 0 or (B > 1 and grid.shape == (B,)):
        return grid.reshape(-1, 1).expand(B, 1), False
    if (grid.ndim == 1 and B == 1) or (grid.ndim == 2 and len(grid) in (1, B)):
        return grid.expand(B, -1), True
    raise DataError(
        f"{name} has shape {tuple(grid.shape)}, but with {B} sequences it must be a scalar, "
        f"({B},), ({B}, Q), or (1, Q) for one grid shared by all."
    )


def _unlog(values: Tensor, log: bool) -> Tensor:
    return values if log else values.exp()


def _log1mexp(x: Tensor) -> Tensor:
    """log(1 - exp(x)), accurate at both ends."""
    near = x > -log(2)
    far = torch.log1p(-torch.exp(x.masked_fill(near, -1.0)))
    return torch.where(near, safe_log(0.0 - torch.expm1(x)), far)
