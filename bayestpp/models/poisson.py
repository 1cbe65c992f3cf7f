"""The Poisson process."""

from dataclasses import KW_ONLY, dataclass, field

import numpy as np
import torch
from torch import Tensor

from bayestpp.data.windows import Cuts, Groups, Windows
from bayestpp.models.base import Model
from bayestpp.models.laws import DecayLaw
from bayestpp.models.parts.baselines import Constant
from bayestpp.models.sites import Site
from bayestpp.process.draws import Parameters
from bayestpp.process.law import Law


@dataclass(frozen=True, eq=False, repr=False)
class Poisson(Model):
    """Events that do not influence each other: the intensity is the baseline alone.

    Parameters
    ----------
    baseline
        By default a constant rate `mu` (D,). See `Model` for the other keywords.

    Examples
    --------
    >>> from bayestpp import MVEventData
    >>> Poisson().at(mu=[2.0]).likelihood(MVEventData([], T_start=0, T_obs=10)).item()
    -20.0
    """

    _: KW_ONLY
    baseline: Constant = field(default_factory=Constant)

    def sites(self) -> dict[str, Site]:
        return self.baseline.sites(self)

    def law(self, parameters: Parameters, windows: Windows, cuts: Cuts) -> Law:
        return DecayLaw.constant(parameters["mu"][:, None] * torch.tensor(windows.at_risk(cuts)))

    def log_likelihood(self, parameters: Parameters, windows: Windows, groups: Groups) -> Tensor:
        counts, exposure = windows.cached(("counts", groups), lambda: _counts(windows, groups))
        mu = parameters["mu"]
        if len(mu) == 1:
            return (torch.where(counts > 0, mu, 1.0).log() * counts - exposure * mu).sum(-1)[None]
        impossible = (mu == 0).double() @ counts.T > 0
        values = torch.where(mu == 0, 1.0, mu).log() @ counts.T - mu @ exposure.T
        return values.masked_fill(impossible, -np.inf)


def _counts(windows: Windows, groups: Groups) -> tuple[Tensor, Tensor]:
    """Scored events and time at risk, (groups, D) each."""
    from scipy.sparse import coo_array

    intervals, (sets, risk) = windows.intervals, windows.risk_sets
    events = np.flatnonzero(windows.scored)
    cells = groups.index[intervals.of(events)] * windows.D + windows.types[events]
    counts = np.bincount(cells, minlength=groups.count * windows.D).reshape(-1, windows.D)
    spent = coo_array((intervals.length, (groups.index, risk)), (groups.count, len(sets)))
    return torch.tensor(counts).double(), torch.tensor(spent.tocsr() @ sets.astype(float))
