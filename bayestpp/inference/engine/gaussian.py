"""A Gaussian as a change of coordinates."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Gaussian:
    """`mean` + `factor` z for standard normal z; `factor` is lower triangular, or its diagonal."""

    mean: np.ndarray
    factor: np.ndarray

    @property
    def sd(self) -> np.ndarray:
        """The standard deviation of each coordinate, (size,)."""
        return self.factor if self.factor.ndim == 1 else np.linalg.norm(self.factor, axis=1)

    @property
    def log_volume(self) -> float:
        return np.log(self.factor if self.factor.ndim == 1 else self.factor.diagonal()).sum()

    def colour(self, z: np.ndarray) -> np.ndarray:
        """The coordinates of whitened points, (..., size)."""
        return self.mean + (z * self.factor if self.factor.ndim == 1 else z @ self.factor.T)

    def whiten(self, u: np.ndarray) -> np.ndarray:
        """The inverse of `colour` for one point."""
        if self.factor.ndim == 1:
            return (u - self.mean) / self.factor
        return np.linalg.solve(self.factor, u - self.mean)

    def then(self, inner: "Gaussian") -> "Gaussian":
        """The Gaussian whose z follows `inner`."""
        product = np.matmul if inner.factor.ndim == 2 else np.multiply
        return Gaussian(self.colour(inner.mean), product(self.factor, inner.factor))
