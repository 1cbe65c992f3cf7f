"""The Poisson process."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from bayestpp.data.windows import Cuts, Groups, Windows
from bayestpp.models.parts import frailty
from bayestpp.models.parts.background import WithBackground, WithBaseline
from bayestpp.process.draws import Parameters, blocks, num_draws
from bayestpp.process.law import Law


class BackgroundOnly(WithBackground):
    """A family whose whole intensity is its background."""

    def law(self, parameters: Parameters, windows: Windows, cuts: Cuts) -> Law:
        background = self.background(windows)
        if self.frailty:
            return frailty.law(background, parameters, cuts)
        return background.law(parameters, cuts)

    def log_likelihood(self, parameters: Parameters, windows: Windows, groups: Groups) -> Tensor:
        background, draws = self.background(windows), num_draws(parameters)
        steps = groups.count if self.has_plain_background else len(windows.intervals)
        parts = []
        for s in blocks(draws, steps * windows.D):
            some = {name: x[s] for name, x in parameters.items()}
            if self.frailty:
                silence = frailty.marginal(background, some, groups)
                parts.append(background.log_rates(some, groups) + silence)
            else:
                parts.append(background.log_likelihood(some, groups))
        return parts[0] if len(parts) == 1 else torch.cat(parts)


@dataclass(frozen=True, eq=False, repr=False)
class Poisson(BackgroundOnly, WithBaseline):
    """Events that do not influence each other: the intensity is the baseline alone.

    Any covariates x that the data carry multiply type d's rate by exp(x . `coef`[d]).

    Parameters
    ----------
    baseline
        By default a constant rate `mu` (D,).
    frailty
        Whether each sequence has its own unobserved gamma multiplier, with mean 1 and variance
        `frailty_variance`. See `Model` for the other keywords.

    Examples
    --------
    >>> from bayestpp import MVEventData
    >>> Poisson().at(mu=[2.0]).likelihood(MVEventData([], T_start=0, T_obs=10)).item()
    -20.0
    """

    rounded_times: ClassVar[str] = "ignore"
