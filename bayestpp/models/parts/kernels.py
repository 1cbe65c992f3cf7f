"""How one event changes the rate of later ones."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from math import inf
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import torch
from pyro.distributions import constraints
from torch import Tensor

from bayestpp.errors import ModelError
from bayestpp.models.base import Model
from bayestpp.models.excitation.base import Excitation
from bayestpp.models.excitation.decays import Decays, Power
from bayestpp.models.excitation.pieces import Piecewise, spline_basis
from bayestpp.models.parts.strengths import strength_site
from bayestpp.models.priors import around, number
from bayestpp.models.sites import Site, Values
from bayestpp.process.draws import Parameters

_DECAY_DIMS = {
    "shared": (),
    "source": ("source",),
    "target": ("target",),
    "pair": ("target", "source"),
}


@dataclass(frozen=True, repr=False)
class Kernel(ABC):
    """What an event adds to each type's intensity, as a function of the lag since it.

    For a kernel of your own, write `sites`, `height` and `area` in torch; fitting, forecasts and
    simulation follow. It is summed over pairs of events, so the cost is linear in the events if
    `reach` is finite, and quadratic otherwise.

    Parameters
    ----------
    mask
        (D, D) booleans, [target, source]; where false, `alpha` is exactly 0.
    sparse
        Give `alpha` a regularised horseshoe prior, for networks in which few links are real.
    """

    mask: Any = field(default=None, kw_only=True)
    sparse: bool = field(default=False, kw_only=True)

    @abstractmethod
    def sites(self, model: Model) -> dict[str, Site]:
        """The parameters. A site's dimensions may begin with "target", "source" or both."""

    def height(self, values: Values, lag: Tensor) -> Tensor:
        """The kernel at `lag`, element by element.

        `values` holds the parameters of each element's draw, target and source, which broadcast
        against `lag`; a site's further dimensions come last.
        """
        raise ModelError(f"{type(self).__name__} must define height(values, lag).")

    def area(self, values: Values, lag: Tensor) -> Tensor:
        """The integral of `height` from 0 to `lag`."""
        raise ModelError(f"{type(self).__name__} must define area(values, lag).")

    def reach(self, model: Model) -> float:
        """The lag beyond which the kernel is cut to 0."""
        return inf

    def strength(self, model: Model, **extra: Any) -> Site:
        """The usual site `alpha`, [target, source, *extra]. It is signed under a link."""
        signed = getattr(model, "link", None) is not None
        return strength_site(self.links(model), extra, signed=signed, sparse=self.sparse)

    def links(self, model: Model) -> np.ndarray:
        """Which sources can affect which targets, (D, D)."""
        D = model.num_types
        if self.mask is not None and len(self.mask) != D:
            raise ModelError(f"mask is for {len(self.mask)} types, but there are {D}.")
        return model.target_mask()[:, None] & np.asarray(self.mask or np.ones((D, D)), dtype=bool)

    def excitation(self, model: Model, parameters: Parameters) -> Excitation:
        """The kernel at draws of its parameters."""
        return Excitation(self, model, parameters)

    def starts(self, model: Model, gap: float) -> list[dict[str, Tensor]]:
        """Values of sites other than `alpha` to search from, for a mean `gap` between events."""
        return [{}]

    def size(self, D: int) -> int:
        """About how many numbers its sum needs for one draw, history and wait."""
        return 32 * D

    def __post_init__(self) -> None:
        if self.mask is not None:
            mask = np.asarray(self.mask)
            if mask.ndim != 2 or len(mask) != mask.shape[1] or not np.isin(mask, (0, 1)).all():
                raise ModelError("mask must be a square matrix of booleans, [target, source].")
            object.__setattr__(self, "mask", tuple(map(tuple, mask.astype(bool).tolist())))

    def __repr__(self) -> str:
        given = [f.name for f in fields(self) if getattr(self, f.name) != f.default]
        return f"{type(self).__name__}({', '.join(f'{k}={getattr(self, k)!r}' for k in given)})"


@dataclass(frozen=True, repr=False)
class Exponential(Kernel):
    """The kernel `alpha[d, s] * beta * exp(-beta * lag)`, for target d and source s.

    `alpha` (D, D) is the branching matrix: the mean number of direct children of type d that one
    event of type s has. `beta` is a rate; a child follows its parent by 1 / `beta` on average.

    Parameters
    ----------
    decay
        Whether `beta` is one number ("shared"), or one per "source", "target" or "pair". See
        `Kernel` for the other keywords.
    """

    decay: str = "shared"

    def __post_init__(self) -> None:
        if self.decay not in _DECAY_DIMS:
            raise ModelError(f"decay must be one of {list(_DECAY_DIMS)}, not {self.decay!r}.")
        super().__post_init__()

    def sites(self, model: Model) -> dict[str, Site]:
        links, dims = self.links(model), dict.fromkeys(_DECAY_DIMS[self.decay], model.num_types)
        used = {"source": links.any(0), "target": links.any(1), "pair": links}.get(self.decay)
        beta = Site(
            dims,
            around(1 / model.time_scale, 2.0),
            unit=-1,
            mask=None if used is None else np.asarray(used),
        )
        return {"alpha": self.strength(model), "beta": beta}

    def height(self, values: Values, lag: Tensor) -> Tensor:
        return values["alpha"] * values["beta"] * torch.exp(-values["beta"] * lag)

    def area(self, values: Values, lag: Tensor) -> Tensor:
        return -values["alpha"] * torch.expm1(-values["beta"] * lag)

    def excitation(self, model: Model, parameters: Parameters) -> Excitation:
        mass, rate = parameters["alpha"][..., None], self.rates(parameters["beta"])[..., None]
        return Decays(self, model, parameters, mass=mass, rate=rate)

    def starts(self, model: Model, gap: float) -> list[dict[str, Tensor]]:
        shape = model.parameter_sites["beta"].shape
        return [{"beta": number(speed / gap).expand(shape)} for speed in (0.05, 1.0, 30.0)]

    def size(self, D: int) -> int:
        return D if self.decay == "shared" else D * D

    def rates(self, beta: Tensor) -> Tensor:
        """Draws of `beta` as (S, D or 1, D or 1), [target, source]."""
        dims = _DECAY_DIMS[self.decay]
        beta = beta if "source" in dims else beta[..., None]
        return beta if "target" in dims else beta[:, None]


@dataclass(frozen=True, repr=False)
class SumOfExponentials(Kernel):
    """The sum over m of `alpha[d, s, m] * beta[m] * exp(-beta[m] * lag)`.

    The default prior keeps the rates `beta` in rising order; `priors={"beta": [...]}` fixes them.

    Parameters
    ----------
    components
        How many time scales there are. See `Kernel` for the other keywords.
    """

    components: int = 2

    def __post_init__(self) -> None:
        if not isinstance(self.components, Integral) or self.components < 2:
            raise ModelError(
                f"components must be a whole number from 2, not {self.components!r}. For one, use "
                "Exponential; to fix the rates, give the model priors={'beta': [...]}."
            )
        super().__post_init__()

    def sites(self, model: Model) -> dict[str, Site]:
        M = self.components
        ratio = min(10.0, 1e3 ** (1 / (M - 1)))
        slowest = around(ratio ** (-(M - 1) / 2) / model.time_scale, 1.5)
        parents = {
            "beta_slowest": Site({}, slowest, unit=-1),
            "beta_growth": Site({"component_step": M - 1}, around(ratio - 1, 1.0)),
        }
        beta = Site({"component": M}, unit=-1, parents=parents, derive=_rising_rates)
        return {"alpha": self.strength(model, component=M), "beta": beta}

    def height(self, values: Values, lag: Tensor) -> Tensor:
        return Exponential().height(values, lag[..., None]).sum(-1)

    def area(self, values: Values, lag: Tensor) -> Tensor:
        return Exponential().area(values, lag[..., None]).sum(-1)

    def excitation(self, model: Model, parameters: Parameters) -> Excitation:
        rate = parameters["beta"][:, None, None]
        return Decays(self, model, parameters, mass=parameters["alpha"], rate=rate)

    def starts(self, model: Model, gap: float) -> list[dict[str, Tensor]]:
        if "beta_slowest" not in model.all_sites:
            return [{}]
        return [{"beta_slowest": number(speed / gap)} for speed in (0.02, 0.3, 3.0)]

    def size(self, D: int) -> int:
        return D * self.components


def _rising_rates(values: Values) -> Tensor:
    steps = torch.nn.functional.pad(values["beta_growth"].log1p().cumsum(-1), (1, 0))
    return values["beta_slowest"][..., None] * steps.exp()


@dataclass(frozen=True, repr=False)
class PowerLaw(Kernel):
    """The kernel `alpha[d, s] * (tail / delay) * (1 + lag / delay) ** -(1 + tail)`.

    `alpha` (D, D) is the branching matrix. The kernel is flat for about `delay`, a time, and the
    share of children later than a long lag falls like `lag ** -tail`. Both are positive scalars.
    In Omori's terms, c is `delay` and p is 1 + `tail`. See `Kernel` for the keywords.
    """

    def sites(self, model: Model) -> dict[str, Site]:
        positive = constraints.positive
        return {
            "alpha": self.strength(model),
            "delay": Site({}, around(0.3 * model.time_scale, 2.0), positive, unit=1),
            "tail": Site({}, around(0.7, 0.75), positive),
        }

    def height(self, values: Values, lag: Tensor) -> Tensor:
        delay, tail = values["delay"], values["tail"]
        return values["alpha"] * tail / delay * (1 + lag / delay) ** -(1 + tail)

    def area(self, values: Values, lag: Tensor) -> Tensor:
        return -values["alpha"] * torch.expm1(-values["tail"] * torch.log1p(lag / values["delay"]))

    def excitation(self, model: Model, parameters: Parameters) -> Excitation:
        return Power(self, model, parameters)

    def starts(self, model: Model, gap: float) -> list[dict[str, Tensor]]:
        return [{"delay": number(gaps * gap)} for gaps in (0.02, 1.0)]

    def size(self, D: int) -> int:
        return 128 * D


@dataclass(frozen=True, repr=False)
class _FixedBasis(Kernel):
    knots: int | Sequence[float] = 8
    support: float | None = None

    dimension: ClassVar[str]

    def __post_init__(self) -> None:
        support = self.support
        if support is not None and not (isinstance(support, Real) and 0 < support < inf):
            raise ModelError(
                f"support must be a positive time, in the data's unit; got {support!r}."
            )
        if isinstance(self.knots, Integral):
            if self.knots < 1:
                raise ModelError(f"knots, as a number of pieces, must be 1 or more: {self.knots}.")
        else:
            object.__setattr__(self, "knots", _rising_lags(self.knots, support))
        super().__post_init__()

    @property
    @abstractmethod
    def order(self) -> int:
        """The pieces' degree."""

    def lags(self, model: Model) -> tuple[float, ...]:
        """The ends of the pieces, from 0 to the support."""
        if isinstance(self.knots, Sequence):
            return tuple(self.knots)
        support, shortest = self.support or 16 * model.time_scale, 0.5 ** min(self.knots - 1, 9)
        return (0.0, *(support * np.geomspace(shortest, 1, self.knots)).tolist())

    def reach(self, model: Model) -> float:
        return self.lags(model)[-1]

    def sites(self, model: Model) -> dict[str, Site]:
        count = len(spline_basis(self.lags(model), self.order)[1])
        return {"alpha": self.strength(model, **{self.dimension: count})}

    def excitation(self, model: Model, parameters: Parameters) -> Excitation:
        return Piecewise(self, model, parameters, knots=self.lags(model), degree=self.order)

    def size(self, D: int) -> int:
        return D * (len(self.knots) if isinstance(self.knots, Sequence) else self.knots)


def _rising_lags(knots: Any, support: float | None) -> tuple[float, ...]:
    problem = f"knots must be a whole number, or a list of finite, rising lags; got {knots!r}."
    try:
        lags = [float(lag) for lag in knots]
    except (TypeError, ValueError) as error:
        raise ModelError(problem) from error
    lags = lags if lags[:1] == [0] else [0.0, *lags]
    lags = lags if support in (None, lags[-1]) else [*lags, float(support or 0)]
    if len(lags) < 2 or not (np.diff(lags) > 0).all() or lags[-1] == inf:
        raise ModelError(problem + " None may lie beyond the support.")
    return tuple(lags)


@dataclass(frozen=True, repr=False)
class StepKernel(_FixedBasis):
    """A histogram of lags: `alpha[d, s, m]` is the mean number of children in step m.

    Parameters
    ----------
    knots
        The lags at which steps end, or how many steps there are. They then double in width, down
        to a first step of at least 1/512 of the support.
    support
        The longest lag: the last knot, or by default 16 times the model's `time_scale`. See
        `Kernel` for the other keywords.
    """

    dimension: ClassVar[str] = "lag_step"

    @property
    def order(self) -> int:
        return 0


@dataclass(frozen=True, repr=False)
class SplineKernel(_FixedBasis):
    """A smooth kernel of any shape: the sum of `alpha[d, s, m]` times B-splines of area 1.

    It falls to 0 at the support. There are `degree - 1` more B-splines than pieces.

    Parameters
    ----------
    knots, support
        As for `StepKernel`.
    degree
        1, 2 or 3.
    """

    degree: int = 3

    dimension: ClassVar[str] = "lag_basis"

    def __post_init__(self) -> None:
        if self.degree not in (1, 2, 3):
            raise ModelError(f"degree must be 1, 2 or 3, not {self.degree!r}; 0 is StepKernel.")
        super().__post_init__()

    @property
    def order(self) -> int:
        return int(self.degree)
