"""Quadrature rules, and a smooth function's running integral as a table of polynomials."""

from collections.abc import Callable
from math import ceil

import numpy as np
import torch
from numpy.polynomial import legendre
from torch import Tensor

from bayestpp.models.neural.tokens import beside


def gauss(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights on (0, 1)."""
    nodes, weights = legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def running(nodes: np.ndarray) -> np.ndarray:
    """The matrix that takes a function's values at nodes in (0, 1) to its integrals up to each."""
    places, degree = 2 * nodes - 1, len(nodes) - 1
    series = np.linalg.inv(legendre.legvander(places, degree))
    return legendre.legvander(places, degree + 1) @ legendre.legint(series, lbnd=-1) / 2


_NODES, _WEIGHTS = gauss(14)
_MEANS = np.linalg.solve(np.vander(2 * _NODES - 1), running(_NODES) / _NODES[:, None])
"""Takes those values to the function's mean from 0 to x, as a polynomial in 2 x - 1."""
_LAST_TERMS = np.linalg.inv(legendre.legvander(2 * _NODES - 1, len(_NODES) - 1))[-2:]
_TOLERANCE = 1e-6  # of those terms; the integrals are about a hundred times closer
_WIDEST, _MOST_PANELS = 1.2, 32


class Table:
    """The integral of a positive `function`, (S or 1, K, Q) to (S, K, Q), from 0 up to `span`.

    Equal panels are halved until a polynomial fits each.
    """

    def __init__(self, function: Callable[[Tensor], Tensor], span: Tensor) -> None:
        nodes, weights, means, last = (
            beside(span, x) for x in (_NODES, _WEIGHTS, _MEANS, _LAST_TERMS)
        )
        count = max(ceil(float(span.max()) / _WIDEST), 1)
        while True:
            self.width = span.clamp(min=1e-30) / count
            values = torch.stack([function(self.width * (k + nodes)) for k in range(count)], 2)
            parts = values @ weights
            sums = parts.cumsum(2)
            rough = ((values @ last.T).abs() > _TOLERANCE * sums[..., None]).any()
            if not rough or (count := 2 * count) > _MOST_PANELS:
                break
        self.before = torch.nn.functional.pad(sums[..., :-1], (1, 0))
        self.terms = (means @ values.flatten(0, 2).T).unflatten(1, sums.shape).unbind()

    def integral(self, upto: Tensor) -> Tensor:
        """(S, K, Q). It keeps its relative accuracy near 0."""
        place = upto / self.width
        panel = place.detach().long().clamp(0, self.before.shape[2] - 1)
        part, panel = place - panel, panel.expand(len(self.before), -1, -1)
        mean, centred = self.terms[0].gather(2, panel), 2 * part - 1
        for term in self.terms[1:]:
            mean = torch.addcmul(term.gather(2, panel), mean, centred)
        return torch.addcmul(self.before.gather(2, panel), part, mean) * self.width
