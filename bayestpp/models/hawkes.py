"""The Hawkes process."""

from dataclasses import KW_ONLY, InitVar, dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayestpp.data.windows import Cuts, Groups, Windows
from bayestpp.models.base import Model
from bayestpp.models.laws import DecayLaw
from bayestpp.models.parts.baselines import Constant
from bayestpp.models.parts.kernels import Exponential
from bayestpp.models.priors import number
from bayestpp.models.sites import Site
from bayestpp.process.draws import Parameters
from bayestpp.process.law import Law
from bayestpp.scans.bridge import fused
from bayestpp.scans.decayed import decayed_counts
from bayestpp.scans.exponential import exponential_scan
from bayestpp.scans.rows import rows_of


@dataclass(frozen=True, eq=False, repr=False)
class Hawkes(Model):
    """A self-exciting process: the baseline, plus a kernel for each earlier event (Hawkes 1971).

    By default, intensity_d(t) = `mu`[d] + the sum over earlier events, of type s at time t_j, of
    `alpha`[d, s] `beta` exp(-`beta` (t - t_j)).

    Parameters
    ----------
    baseline, kernel
        By default `Constant()` and `Exponential()`. See `Model` for the other keywords.
    decay, mask
        Short for the kernel's options of those names.

    Examples
    --------
    >>> process = Hawkes().at(mu=[0.5], alpha=[[0.5]], beta=2.0)
    >>> len(process.sample(num_steps=100, seed=0)[0])
    100
    """

    _: KW_ONLY
    baseline: Constant = field(default_factory=Constant)
    kernel: Exponential = field(default_factory=Exponential)
    decay: InitVar[str | None] = None
    mask: InitVar[Any] = None

    def __post_init__(self, decay: str | None, mask: Any) -> None:  # type: ignore[override]
        options = {k: x for k, x in {"decay": decay, "mask": mask}.items() if x is not None}
        self._set(kernel=replace(self.kernel, **options))
        if self.D is None and self.kernel.mask is not None:
            self._set(D=len(self.kernel.mask))
        super().__post_init__()

    def sites(self) -> dict[str, Site]:
        return self.baseline.sites(self) | self.kernel.sites(self)

    @property
    def law_size(self) -> int:
        return self.num_types ** (1 if self.kernel.decay == "shared" else 2)

    def law(self, parameters: Parameters, windows: Windows, cuts: Cuts) -> Law:
        alpha, beta = parameters["alpha"], self.kernel.rates(parameters["beta"])
        (S, targets, sources), D = beta.shape, self.num_types
        rates = beta.expand(S, targets, D).permute(2, 0, 1).reshape(D, -1)
        counts = decayed_counts(rates, windows, cuts).unflatten(2, (S, targets)).permute(2, 0, 3, 1)
        alpha = alpha * (beta > 0)  # a kernel that never decays has no height
        if sources == targets == 1:
            mass = (counts[:, :, 0] @ alpha.mT)[..., None]
        else:
            mass = counts * alpha[:, None]
            mass = mass if sources > 1 else mass.sum(-1, keepdim=True)
        at_risk = torch.tensor(windows.at_risk(cuts))
        return DecayLaw(parameters["mu"][:, None] * at_risk, mass * at_risk[..., None], alpha, beta)

    def log_likelihood(self, parameters: Parameters, windows: Windows, groups: Groups) -> Tensor:
        mu, alpha, beta = parameters["mu"], parameters["alpha"], parameters["beta"]
        shared = self.kernel.decay == "shared"
        beta = beta if shared else self.kernel.rates(beta).expand_as(alpha)
        scan = exponential_scan(rows_of(windows, groups), shared=shared)
        return fused(scan, groups.count, mu, alpha, beta)

    def starts(self, windows: Windows, rng: np.random.Generator) -> list[dict[str, Tensor]]:
        """Half the events as background, with a slow, a middling and a fast decay."""
        D, sites = self.num_types, self.parameter_sites
        counts = np.bincount(windows.types[windows.scored], minlength=D) + 0.5
        share = number(counts / counts.sum())
        values = {"mu": 0.5 * share / windows.mean_gap, "alpha": 0.5 * share[:, None].expand(D, D)}
        speeds = number([0.05, 1.0, 30.0]) / windows.mean_gap
        return [self.latent(values | {"beta": x.expand(sites["beta"].shape)}) for x in speeds]
