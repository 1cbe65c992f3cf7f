"""The ETAS model's law of the next event."""

from dataclasses import dataclass
from math import log

import numpy as np
import torch
from torch import Tensor

from bayestpp.models.magnitudes import MagnitudeRange
from bayestpp.process.draws import Parameters
from bayestpp.process.law import Law
from bayestpp.process.numerics import normalised, times_wait
from bayestpp.process.paths import Paths, Plan, compiled
from bayestpp.scans.aftershocks import simulate_etas
from bayestpp.scans.power_cuts import Excitation


def gain_of(parameters: Parameters) -> Tensor:
    """The rate just after an event of the reference magnitude, K c^-p, (S,)."""
    return parameters["K"] * torch.exp(-parameters["p"] * parameters["c"].log())


def beta_of(parameters: Parameters) -> Tensor:
    """The magnitudes' rate of decay, b ln 10, with b = 1 if it was not given, (S,)."""
    return log(10) * parameters.get("b_value", torch.ones_like(parameters["p"]))


@dataclass(eq=False)
class AftershockLaw(Law):
    """hazard[d](w) = `shares`[d] (mu + gain `history`(w)).

    `shares` (S, K, D) is 0 for types that are not at risk. `magnitudes` and `reference` say which
    magnitudes new events have, and against which their productivity is stated.
    """

    parameters: Parameters
    shares: Tensor
    history: Excitation
    magnitudes: MagnitudeRange
    reference: float

    def __post_init__(self) -> None:
        self.shape = (self.shares.shape[0], self.shares.shape[1])
        self._mu = self.parameters["mu"][:, None, None, None]
        self._gain = gain_of(self.parameters)[:, None, None, None]

    def hazard(self, wait: Tensor) -> Tensor:
        return self.shares[:, :, None] * (self._mu + self._gain * self.history.value(wait))

    def cumulative(self, wait: Tensor) -> Tensor:
        triggered = times_wait(self._gain, self.history.integral(wait))
        return times_wait(
            self.shares[:, :, None], times_wait(self._mu, wait[..., None]) + triggered
        )

    def mark_cdf(self, wait: Tensor) -> Tensor:
        return self.mark_shares[:, :, None] * -torch.expm1(-self.total(wait))[..., None]

    @property
    def mark_shares(self) -> Tensor:
        """The chance of each type, which does not change with time, (S, K, D)."""
        return normalised(self.shares)

    def simulate(self, plan: Plan, rng: np.random.Generator) -> Paths:
        values, past, sizes = self.parameters, self.history, self.magnitudes
        columns = (values["mu"], gain_of(values), values["c"], values["p"], values["alpha"])
        history = past.rates, *(x[:, :, 0] for x in (past.mass, past.total, past.age)), past.far
        law = torch.stack([*columns, beta_of(values)], 1), self.shares, *history
        bounds = (sizes.lowest, sizes.step, sizes.width, self.reference)
        paths = compiled(simulate_etas, *law, bounds, plan, rng)
        if sizes.step and paths.magnitudes is not None:
            paths.magnitudes.round(10, out=paths.magnitudes)
        return paths
