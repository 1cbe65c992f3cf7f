"""Background rates."""

from dataclasses import dataclass

from bayestpp.models.base import Model
from bayestpp.models.priors import around
from bayestpp.models.sites import Site


@dataclass(frozen=True)
class Constant:
    """A rate `mu` (D,) that does not change."""

    def sites(self, model: Model) -> dict[str, Site]:
        D = model.num_types
        prior = around(0.5 / (D * model.time_scale), 2.0)
        return {"mu": Site({"type": D}, prior, unit=-1, mask=model.target_mask())}
