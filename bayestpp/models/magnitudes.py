"""Earthquake magnitudes: their rounding, their Gutenberg-Richter law, and their productivity."""

from dataclasses import dataclass
from math import ceil, factorial, floor, inf

import numpy as np
import torch
from torch import Tensor

SLACK = 1e-6
"""Magnitudes this close are equal: catalogues pass through text and float32."""

_BINS = (0.1, 0.05, 0.01, 0.001)
_MOST_BINS = 64
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)


def on_grid(magnitudes: np.ndarray, step: float) -> bool:
    """Whether all are multiples of `step`."""
    return bool((abs(magnitudes - step * np.round(magnitudes / step)) <= SLACK).all())


def read_bin(magnitudes: np.ndarray) -> float:
    """The step to which magnitudes were rounded; 0 if they were not."""
    return next((step for step in _BINS if len(magnitudes) and on_grid(magnitudes, step)), 0.0)


@dataclass(frozen=True)
class MagnitudeRange:
    """The magnitudes from `lowest` to `highest`, recorded in steps of `step` (0 for exactly).

    Behind a recorded magnitude is a true one within half a step. Its *excess* over `edge` is
    exponential with rate beta = b ln 10, cut off at `width`.
    """

    lowest: float
    step: float
    highest: float

    @property
    def edge(self) -> float:
        return self.lowest - self.step / 2

    @property
    def width(self) -> float:
        span = self.highest - self.lowest
        if not self.step or span == inf:
            return span
        return self.step * (floor((span + SLACK) / self.step) + 1)

    def excess(self, magnitude: float) -> float:
        """The least excess that is recorded as `magnitude` or more."""
        above = min(max(magnitude - self.lowest, 0.0), self.width)
        return self.step * ceil((above - SLACK) / self.step) if self.step else above

    def share_above(self, excess: float, beta: np.ndarray) -> np.ndarray:
        """The chance of at least that excess, (S,)."""
        inside = np.expm1(-beta * (self.width - excess)) / np.expm1(-beta * self.width)
        return np.exp(-beta * excess) * inside

    def below(self, excess: float, beta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A quadrature over the smaller events: magnitudes (G,) and their chances (S, G)."""
        if self.step and (count := round(excess / self.step)) <= _MOST_BINS:
            nodes, weights, base = self.step * np.arange(count), np.ones(count), self.lowest
        else:
            nodes, weights, base = excess * (_NODES + 1) / 2, _WEIGHTS, self.edge
        chances = weights * np.exp(-beta[:, None] * nodes)
        scale = (1 - self.share_above(excess, beta)) / chances.sum(1).clip(min=1e-300)
        return base + nodes, chances * scale[:, None]

    def mean_productivity(self, alpha: Tensor, beta: Tensor) -> Tensor:
        """The mean of exp(alpha (M - lowest)) over recorded magnitudes M, (S,)."""

        def integral(rate: Tensor, upto: float) -> Tensor:
            rate = rate.masked_fill(rate == 0, 1e-200)
            return -torch.expm1(-rate * upto) / rate

        mean = integral(beta - alpha, self.width) / integral(beta, self.width)
        if not self.step:
            return mean
        return mean * integral(beta, self.step) / integral(beta - alpha, self.step)


def productivity(alpha: Tensor, sizes: np.ndarray) -> tuple[Tensor, Tensor | None]:
    """exp(alpha size), (S, N), as a basis (R, N) and its mix (S, R); the mix is None if R is S.

    Draws of alpha lie close together, so a short Taylor series around their middle is exact to
    rounding, and a long catalogue is then read a few dozen times instead of once for every draw.
    """
    size = torch.tensor(sizes)
    if len(sizes):
        low, high = float(alpha.detach().min()), float(alpha.detach().max())
        middle, centre = (low + high) / 2, float(sizes.min() + sizes.max()) / 2
        spread = (high - middle) * (sizes.max() - centre)
        if spread < 7 and (terms := 18 + ceil(4 * spread)) < len(alpha):
            order = torch.arange(terms)
            scale = torch.tensor([1 / factorial(n) for n in range(terms)], dtype=torch.float64)
            basis = torch.exp(middle * size) * (size - centre) ** order[:, None]
            shift = (alpha - middle)[:, None]
            return basis, scale * torch.exp(shift * centre) * shift**order
    return torch.exp(alpha[:, None] * size), None
