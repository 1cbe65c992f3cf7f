"""Links, which turn a signed sum of kernels into a rate.

With f the link and everything in units of the time scale, the intensity is
f(f^-1(baseline) + sum of kernels). So it is the baseline whenever no earlier event matters.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from bayestpp.scans.quadrature import LINKS

__all__ = ["LINKS", "Link"]

_LINEAR = 40.0  # beyond this, softplus is its argument, or its exponential, to rounding


@dataclass(frozen=True)
class Link:
    """The link of that `name`, one of `LINKS`, for the time `scale`."""

    name: str
    scale: float

    @property
    def code(self) -> int:
        return LINKS.index(self.name)

    def argument(self, baseline: Tensor) -> Tensor:
        """The unitless argument at which the intensity is `baseline`."""
        if self.name == "relu":
            return (baseline * self.scale).clamp(max=1e100)
        y = (baseline * self.scale).clamp(1e-300, 1e100)
        return y.log() if self.name == "exp" else y + torch.log(-torch.expm1(-y))

    def rate(self, baseline: Tensor, excitation: Tensor) -> Tensor:
        """The intensity."""
        if self.name == "relu":
            return (baseline + excitation).clamp(min=0.0)
        if self.name == "exp":
            return baseline * (self.scale * excitation).clamp(max=600.0).exp()
        x = self.argument(baseline) + self.scale * excitation
        return softplus(x, threshold=_LINEAR) * (baseline > 0) / self.scale

    def log_rate(self, baseline: Tensor, excitation: Tensor) -> Tensor:
        """The logarithm of `rate`, which does not underflow."""
        if self.name == "relu":
            return self.rate(baseline, excitation).log()
        if self.name == "exp":
            return baseline.log() + self.scale * excitation
        x = self.argument(baseline) + self.scale * excitation
        rate = softplus(x.clamp(min=-_LINEAR), threshold=_LINEAR) / self.scale
        return rate.log() + (x + _LINEAR).clamp(max=0.0)
