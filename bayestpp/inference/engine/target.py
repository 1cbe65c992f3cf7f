"""A model's posterior density, compiled where that gives Pyro's own answers."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Transform

from bayestpp.errors import ModelError
from bayestpp.inference.engine.coordinates import LOGARITHMIC
from bayestpp.inference.engine.differences import STEP, Density, mended, misses
from bayestpp.inference.engine.interpreter import OffTrace
from bayestpp.inference.engine.joint import Joint
from bayestpp.inference.engine.lower import lower
from bayestpp.inference.engine.program import Program
from bayestpp.inference.engine.scope import seeded
from bayestpp.inference.engine.trace import Graph, Untraceable, trace

_CHECKS = 3
_START_ATTEMPTS = 50


class Target:
    """The posterior of a Pyro model, as a fast function of one unconstrained vector.

    Parameters
    ----------
    model
        A Pyro model that takes no arguments. Its latent sites must be continuous.
    starts
        Candidate starting values by site name. Sites left out start near their prior medians.
    seed
        For those medians, and for the points at which the replay is checked against Pyro.

    Attributes
    ----------
    sites
        The shape of each latent site.
    compiled
        False if every gradient has to run the model in Pyro; `notes` then says why.
    starts, spread
        Coordinates of the starts, and the priors' rough width in each. Here, and wherever
        `widths` is left out, a positive site's coordinates are its logarithms.
    positive, near_zero
        Which coordinates belong to positive sites, and to those marked as near zero.
    """

    def __init__(
        self, model: Callable[[], Any], *, starts: Sequence[Mapping[str, Any]] = (), seed: int
    ) -> None:
        self.seed = seed
        self.notes: list[str] = []
        self._joint = Joint(model)
        with seeded(seed):
            points = [self._joint.start(given) for given in starts or [{}]]
        self.layout = self._joint.sites
        self.sites = {name: site.shape for name, site in self.layout.items()}
        self.starts = [u.numpy() for u, _ in points]
        self.spread = points[0][1].numpy()
        self.size = len(self.spread)
        self.log_widths = np.full(self.size, LOGARITHMIC)
        sizes = [math.prod(site.free_shape) for site in self.layout.values()]
        self.positive = np.repeat([site.positive for site in self.layout.values()], sizes)
        self.near_zero = np.repeat([site.near_zero for site in self.layout.values()], sizes)

        rng = np.random.default_rng(seed)
        self._graph: Graph | None = None
        self._program: Program | None = None
        self._steps = np.zeros(self.size)
        with np.errstate(all="ignore"):
            if obstacle := self._compile(rng):
                self._graph = self._program = None
                self.notes.append(
                    f"The model could not be compiled: {obstacle}. Pyro runs it for every "
                    "gradient, one chain at a time, which is many times slower."
                )
            self.starts = self._usable_starts(rng)
            self.compiled = self._program is not None
            if not self.compiled:
                self._mend_gradient(rng)

    def density(self, widths: np.ndarray | None = None, *, jacobian: bool = True) -> Density:
        """A new function for one thread. `widths` are those of `coordinates.Softplus`."""
        widths = self.log_widths if widths is None else widths

        def in_pyro(u: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient, *_ = self._in_pyro(u, widths, jacobian)
            return float(value), gradient

        if self._program is None:
            return mended(in_pyro, self._steps)
        (point, held_widths, weight), run = self._program.instance()
        held_widths[...], weight[...] = widths, jacobian

        def replayed(u: np.ndarray) -> tuple[float, np.ndarray]:
            point[...] = u
            try:
                value, gradient = run()
            except (OffTrace, torch.linalg.LinAlgError):
                return in_pyro(u)
            return float(value), gradient

        return replayed

    def values(self, u: np.ndarray, widths: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """The constrained values of the sites at coordinates (..., size)."""
        widths = self.log_widths if widths is None else widths
        points = u.reshape(-1, self.size)
        results = [np.empty((len(points), *shape)) for shape in self.sites.values()]
        constrain = self._constrainer(widths)
        with np.errstate(all="ignore"):
            for i, point in enumerate(points):
                for result, value in zip(results, constrain(point), strict=True):
                    result[i] = value
        return {
            name: result.reshape(u.shape[:-1] + result.shape[1:])
            for name, result in zip(self.sites, results, strict=True)
        }

    def transforms(self, u: np.ndarray, widths: np.ndarray) -> dict[str, Transform]:
        """Each site's map from its coordinates to its value, with the supports that hold at `u`."""
        return self._joint.transforms(torch.tensor(u), torch.tensor(widths))

    @cached_property
    def _values_program(self) -> Program | None:
        if self._graph is None:
            return None
        return lower(self._graph.only(*range(2, 2 + len(self.sites))))

    def _constrainer(self, widths: np.ndarray) -> Callable[[np.ndarray], Sequence[Any]]:
        if self._values_program is None:
            return lambda u: self._in_pyro(u, widths, True)[2:]
        (point, held_widths, _), run = self._values_program.instance()
        held_widths[...] = widths

        def constrain(u: np.ndarray) -> Sequence[Any]:
            point[...] = u
            try:
                return run()
            except OffTrace:
                return self._in_pyro(u, widths, True)[2:]

        return constrain

    def _in_pyro(self, u: np.ndarray, widths: np.ndarray, jacobian: bool) -> list[Any]:
        """Values that the model itself refuses have no density."""
        try:
            return [y.numpy() for y in self._joint.evaluate(*_tensors(u, widths, jacobian))]
        except (ValueError, torch.linalg.LinAlgError):
            return [-math.inf, np.full(self.size, math.nan), *[math.nan] * len(self.sites)]

    def _compile(self, rng: np.random.Generator) -> str:
        """Trace and check the model. Returns what stood in the way, if anything did."""
        inputs = _tensors(self.starts[0], self.log_widths, True)
        with seeded(self.seed):
            try:
                self._graph = trace(self._joint.evaluate, *inputs)
                self._program = lower(self._graph.only(0, 1))
                return self._check(self._graph, self._program, rng)
            except Exception as error:
                self._joint.evaluate(*inputs)  # an error of the model's own is raised here
                return str(error) if isinstance(error, Untraceable) else repr(error)

    def _check(self, graph: Graph, program: Program, rng: np.random.Generator) -> str:
        single = any(y.dtype == torch.float32 for step in graph.steps for y in step.outputs)
        (point, widths, weight), run = program.instance()
        widths[...], weight[...] = self.log_widths, 1.0
        on_trace = 0
        for _ in range(_CHECKS):
            point[...], expected = self._finite_point_near(self.starts[0], rng)
            try:
                agrees = _agree(run(), expected, self.spread, 1e-3 if single else 1e-8)
            except (OffTrace, torch.linalg.LinAlgError):
                continue
            if not agrees:
                return (
                    "its replay differs from Pyro's result, as when a latent value passes "
                    "through NumPy or the model draws random numbers"
                )
            on_trace += 1
        return "" if on_trace else "it turns latent values into Python numbers or branches on them"

    def _mend_gradient(self, rng: np.random.Generator) -> None:
        density, steps, lost = self.density(), STEP * np.minimum(self.spread, 1), []
        points = [self._finite_point_near(self.starts[0], rng)[0] for _ in range(_CHECKS)]
        for name, site in self.layout.items():
            own = np.zeros(self.size)
            own[site.span] = steps[site.span]
            if any(misses(density, u, own * rng.choice([-1, 1], self.size)) for u in points):
                lost.append(name)
                self._steps = self._steps + own
        if lost:
            self.notes.append(
                f"The gradient in {lost} is lost, as in torch.tensor([a]), .item() or NumPy, so it "
                "is found by finite differences, which is slower still. Use torch.stack instead."
            )

    def _finite_point_near(self, u: np.ndarray, rng: np.random.Generator) -> tuple[Any, Any]:
        for radius in 4.0 ** -np.arange(8):
            point = u + radius * np.minimum(self.spread, 1) * rng.standard_normal(self.size)
            result = self._in_pyro(point, self.log_widths, True)
            if _is_finite(*result[:2]):
                break
        return point, result

    def _usable_starts(self, rng: np.random.Generator) -> list[np.ndarray]:
        density = self.density()
        if usable := [u for u in self.starts if _is_finite(*density(u))]:
            return usable
        for attempt in range(_START_ATTEMPTS):
            noise = rng.uniform(-2, 2, self.size)
            u = noise if attempt % 2 else self.starts[0] + self.spread * noise
            if _is_finite(*density(u)):
                return [u]
        raise ModelError(
            f"The log density or its gradient is not finite at the start, nor at {_START_ATTEMPTS} "
            "other points. Check that the model can produce these data, or give starting values."
        )


def _tensors(u: np.ndarray, widths: np.ndarray, jacobian: bool) -> list[Tensor]:
    return [torch.tensor(x, dtype=torch.float64) for x in (u, widths, jacobian)]


def _is_finite(value: float, gradient: np.ndarray) -> bool:
    return math.isfinite(value) and bool(np.isfinite(gradient).all())


def _agree(got: Sequence[Any], expected: Sequence[Any], spread: np.ndarray, rtol: float) -> bool:
    if not _is_finite(*expected[:2]):
        return not _is_finite(*got)
    scale = np.minimum(spread, 1)
    slope = 1 + np.abs(expected[1] * scale).max()
    return bool(
        abs(got[0] - expected[0]) <= rtol * (slope + abs(expected[0]))
        and (np.abs(got[1] - expected[1]) * scale <= 100 * rtol * slope).all()
    )
