"""Maps from unconstrained coordinates to the supports of sites."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Transform, biject_to, constraints
from torch.nn.functional import pad, softplus

LOGARITHMIC = 1e100
"""A width so far above any value that `Softplus` is the exponential."""


def _softplus(x: Tensor) -> Tensor:
    return softplus(x, threshold=40)  # the default leaves a step of 2e-9


class Softplus(Transform):
    """x = w log(1 + exp(u) / w): exp(u) well below the width w, and linear in u well above it.

    A posterior that leans on zero has a long tail and a cliff in log x. With w near the
    posterior's width it is nearly symmetric in u.
    """

    domain = constraints.real
    codomain = constraints.positive
    bijective = True
    sign = +1

    def __init__(self, width: Tensor) -> None:
        super().__init__()
        self.width, self.log_width = width, width.log()

    def _call(self, u: Tensor) -> Tensor:
        return self.width * _softplus(u - self.log_width)

    def _inverse(self, x: Tensor) -> Tensor:
        ratio = x / self.width
        return self.log_width + ratio + torch.log(-torch.expm1(-ratio))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x - y / self.width


class StickBreaking(Transform):
    """Logits of the share of the remainder that each element of a simplex takes.

    They are independent under a Dirichlet. Unlike torch's, this map works in logarithms and
    clips nothing, so tiny probabilities keep their precision and their gradient.
    """

    domain = constraints.real_vector
    codomain = constraints.simplex
    bijective = True

    def _call(self, u: Tensor) -> Tensor:
        return self._log(u).exp()

    def _log(self, u: Tensor) -> Tensor:
        return -pad(_softplus(-u), (0, 1)) - pad(_softplus(u).cumsum(-1), (1, 0))

    def _inverse(self, x: Tensor) -> Tensor:
        return x[..., :-1].log() - x.flip(-1).cumsum(-1).flip(-1)[..., 1:].log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._log(x).sum(-1)

    def forward_shape(self, shape: Any) -> Any:
        return (*shape[:-1], shape[-1] + 1)

    def inverse_shape(self, shape: Any) -> Any:
        return (*shape[:-1], shape[-1] - 1)


def _elementwise(support: Any) -> Any:
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support


def is_positive(support: Any) -> bool:
    """Whether each element ranges over the numbers above zero."""
    support = _elementwise(support)
    bounded = isinstance(support, constraints.greater_than | constraints.greater_than_eq)
    return bounded and isinstance(support.lower_bound, int | float) and support.lower_bound == 0


def transform_to(support: Any, width: Tensor) -> Transform:
    """The map onto `support`; `width` matters for positive sites alone."""
    if is_positive(support):
        return Softplus(width)
    return StickBreaking() if _elementwise(support) is constraints.simplex else biject_to(support)


def positive_coordinate(x: np.ndarray, width: np.ndarray | float) -> np.ndarray:
    """The inverse of `Softplus`, for arrays."""
    return np.log(width) + x / width + np.log(-np.expm1(-x / width))
