"""How one event raises the rate of later ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from bayestpp.errors import ModelError
from bayestpp.models.base import Model
from bayestpp.models.priors import HalfStudentT, around, number
from bayestpp.models.sites import Site

_DECAY_DIMS = {
    "shared": (),
    "source": ("source",),
    "target": ("target",),
    "pair": ("target", "source"),
}


@dataclass(frozen=True)
class Exponential:
    """The kernel `alpha[d, s] * beta * exp(-beta * lag)`, for target d and source s.

    `alpha` (D, D) is the branching matrix: the mean number of direct children of type d that one
    event of type s has. `beta` is a rate; a child follows its parent by 1 / `beta` on average.

    Parameters
    ----------
    decay
        Whether `beta` is one number ("shared"), or one per "source", "target" or "pair".
    mask
        (D, D) booleans, [target, source]; where false, `alpha` is exactly 0.
    """

    decay: str = "shared"
    mask: Any = None

    def __post_init__(self) -> None:
        if self.decay not in _DECAY_DIMS:
            raise ModelError(f"decay must be one of {list(_DECAY_DIMS)}, not {self.decay!r}.")
        if self.mask is not None:
            mask = np.asarray(self.mask)
            if mask.ndim != 2 or len(mask) != mask.shape[1] or not np.isin(mask, (0, 1)).all():
                raise ModelError("mask must be a square matrix of booleans, [target, source].")
            object.__setattr__(self, "mask", tuple(map(tuple, mask.astype(bool).tolist())))

    def sites(self, model: Model) -> dict[str, Site]:
        D = model.num_types
        if self.mask is not None and len(self.mask) != D:
            raise ModelError(f"mask is for {len(self.mask)} types, but there are {D}.")
        links = model.target_mask()[:, None] & np.asarray(self.mask or np.ones((D, D)), dtype=bool)
        used = {"source": links.any(0), "target": links.any(1), "pair": links}.get(self.decay)
        weight = HalfStudentT(3, number(0.3 / max(links.sum(1).max(), 1)))
        rate = around(1 / model.time_scale, 2.0)
        return {
            "alpha": Site({"target": D, "source": D}, weight, mask=links, near_zero=True),
            "beta": Site(dict.fromkeys(_DECAY_DIMS[self.decay], D), rate, unit=-1, mask=used),
        }

    def rates(self, beta: Tensor) -> Tensor:
        """Draws of `beta` as (S, D or 1, D or 1), [target, source]."""
        dims = _DECAY_DIMS[self.decay]
        beta = beta if "source" in dims else beta[..., None]
        return beta if "target" in dims else beta[:, None]
