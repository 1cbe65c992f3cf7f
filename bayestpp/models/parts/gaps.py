"""Laws of the gap between events, as hazards in the time since the last one."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from math import inf, pi
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayestpp.models.base import Model
from bayestpp.models.parts.baseline import Baseline, column
from bayestpp.models.parts.baselines import Weibull, finite_exp, per_type, power_at_zero
from bayestpp.models.priors import around
from bayestpp.models.sites import Site
from bayestpp.process.draws import Parameters
from bayestpp.scans import survival
from bayestpp.scans.bridge import differentiable


class GapMeans(NamedTuple):
    """The means of some gaps, their reciprocals, their logarithms and those logarithms' squares."""

    gap: Tensor
    inverse: Tensor
    log: Tensor
    log_squared: Tensor

    @staticmethod
    def by_group(gaps: np.ndarray, group: np.ndarray, count: int) -> tuple[Tensor, "GapMeans"]:
        """How many gaps each of `count` groups has, and their means."""
        sizes, terms = np.bincount(group, minlength=count), (gaps, 1 / gaps, np.log(gaps))
        sums = (np.bincount(group, x, count) for x in (*terms, terms[-1] ** 2))
        return torch.tensor(sizes).double(), GapMeans(*(column(x / sizes.clip(1)) for x in sums))


class Gaps(Baseline):
    """A law with a `shape` and a `scale` (D,)."""

    singular = True

    @abstractmethod
    def draw(self, shape: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Gaps for a scale of 1."""

    def remaining(self, p: Parameters, t: Tensor) -> Tensor:
        return t.new_full((), inf)


@dataclass(frozen=True)
class WeibullGaps(Weibull, Gaps):
    """Survival exp(-(t / `scale`) ** `shape`)."""

    def draw(self, shape: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.weibull(shape)


class Special(Gaps):
    """A law whose hazard needs special functions, which `standard` gives for a scale of 1."""

    spread = 1.5  # of the log shape, in the default prior

    @abstractmethod
    def standard(self, shape: np.ndarray, x: np.ndarray) -> survival.Hazards:
        """One of the functions of `scans.survival`."""

    @abstractmethod
    def mean_log_density(self, shape: Tensor, scale: Tensor, means: GapMeans) -> Tensor:
        """Of gaps with these means."""

    def sites(self, model: Model) -> dict[str, Site]:
        return {
            "shape": per_type(model, around(1.0, self.spread), 0),
            "scale": per_type(model, around(model.num_types * model.time_scale, 3.0), 1),
        }

    def log_rate(self, p: Parameters, t: Tensor) -> Tensor:
        values = self._evaluate(True, p, t) - p["scale"].log()
        return power_at_zero(values, t, self._power(p))

    def rate(self, p: Parameters, t: Tensor) -> Tensor:
        return finite_exp(self.log_rate(p, t))

    def cumulative(self, p: Parameters, t: Tensor) -> Tensor:
        values = self._evaluate(False, p, t)
        return values if (t > 0).all() else values * (t > 0)

    def _power(self, p: Parameters) -> Tensor:
        """The hazard starts as t to this power less 1."""
        return torch.full_like(p["shape"], inf)

    def _evaluate(self, log_hazard: bool, p: Parameters, t: Tensor) -> Tensor:
        x = torch.where(t > 0, t, 1.0) / p["scale"]
        return differentiable(partial(self._forward, log_hazard), _backward, p["shape"], x)

    def _forward(self, log_hazard: bool, shape: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
        flat = (np.array(np.moveaxis(y, -1, 0), order="C") for y in np.broadcast_arrays(shape, x))
        shapes, times = flat
        with np.errstate(all="ignore"):
            found = self.standard(shapes.ravel(), times.ravel().clip(1e-300, 1e300))
            total, log_rate, total_slope, log_slope, in_time = found
            kept = (log_rate, log_slope, in_time)
            kept = kept if log_hazard else (total, total_slope, np.exp(log_rate))
        return [np.array(np.moveaxis(y.reshape(times.shape), 0, -1), order="C") for y in kept]


@dataclass(frozen=True)
class GammaGaps(Special):
    """The gamma law, with mean `shape` * `scale`."""

    def standard(self, shape: np.ndarray, x: np.ndarray) -> survival.Hazards:
        return survival.gamma(shape, x)

    def mean_log_density(self, shape: Tensor, scale: Tensor, means: GapMeans) -> Tensor:
        return (shape - 1) * means.log - means.gap / scale - shape * scale.log() - shape.lgamma()

    def draw(self, shape: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_gamma(shape)

    def _power(self, p: Parameters) -> Tensor:
        return p["shape"]


@dataclass(frozen=True)
class LogNormalGaps(Special):
    """The log-normal law with median `scale`; `shape` is the standard deviation of the log gap."""

    spread = 1.0

    def standard(self, shape: np.ndarray, x: np.ndarray) -> survival.Hazards:
        return survival.lognormal(shape, x)

    def mean_log_density(self, shape: Tensor, scale: Tensor, means: GapMeans) -> Tensor:
        square = (means.log_squared - means.log**2) + (means.log - scale.log()) ** 2
        return -means.log - torch.log(2 * pi * shape**2) / 2 - square / (2 * shape**2)

    def draw(self, shape: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.lognormal(0.0, shape)


@dataclass(frozen=True)
class InverseGaussianGaps(Special):
    """The inverse Gaussian law with mean `scale` and variance `scale`² / `shape`."""

    def standard(self, shape: np.ndarray, x: np.ndarray) -> survival.Hazards:
        return survival.inverse_gaussian(shape, x)

    def mean_log_density(self, shape: Tensor, scale: Tensor, means: GapMeans) -> Tensor:
        spread = means.gap / scale - 2 + scale * means.inverse
        return (torch.log(shape * scale / (2 * pi)) - 3 * means.log - shape * spread) / 2

    def draw(self, shape: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.wald(1.0, shape)


LAWS: dict[str, Gaps] = {
    "weibull": WeibullGaps(),
    "gamma": GammaGaps(),
    "lognormal": LogNormalGaps(),
    "inverse_gaussian": InverseGaussianGaps(),
}


def _backward(
    upstream: np.ndarray, shape: np.ndarray, x: np.ndarray, in_shape: np.ndarray, in_x: np.ndarray
) -> list[np.ndarray]:
    with np.errstate(invalid="ignore"):
        slopes = [np.where(upstream == 0, 0.0, upstream * slope) for slope in (in_shape, in_x)]
    return [slopes[0].sum((1, 2), keepdims=True), slopes[1]]
