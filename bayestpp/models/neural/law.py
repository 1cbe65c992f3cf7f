"""The law of the next event under a neural model, and how a simulated event joins its history."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

import numpy as np
import torch
from torch import Tensor

from bayestpp.models.neural.curves import Curve, KnotCurve
from bayestpp.models.neural.heads import Given, Head
from bayestpp.models.neural.layers import Noise, Weights
from bayestpp.models.neural.network import Network
from bayestpp.models.neural.tokens import Steps, Targets, beside
from bayestpp.process.law import Law

_LONGEST = 1e200  # stands in for an endless wait


class HeadLaw:
    """A head's curve after K histories, `elapsed` (S or 1, K) after their last steps.

    A history with neither an event nor an origin has no clock to read, and its `elapsed` is NaN.
    Its hazards stay at their values after one mean gap.
    """

    def __init__(
        self,
        head: Head,
        summary: Tensor,
        parameters: dict[str, Tensor],
        elapsed: np.ndarray,
        at_risk: np.ndarray,
        noise: Noise | None = None,
    ) -> None:
        weight, bias = (beside(summary, parameters[name]) for name in ("weight", "bias"))
        since = beside(summary, np.nan_to_num(elapsed))[..., None]
        risk = None if at_risk.all() else beside(summary, at_risk)
        self.curve = head.curve(Given(summary, weight, bias, since, risk, noise))
        self.like, timeless = since, np.isnan(elapsed)
        self.timeless = beside(summary, timeless) if timeless.any() else None

    @cached_property
    def _constant(self) -> Curve:
        rates = self.curve.hazard(torch.ones_like(self.like)).mT
        return KnotCurve(rates, self.like, None, rates.new_zeros(1), joined=False)

    def ask(self, question: Callable[[Curve], Tensor]) -> Tensor:
        """An answer, (S, K, ...), from the curve that applies to each history."""
        answer = question(self.curve)
        if self.timeless is None:
            return answer
        timeless = self.timeless.reshape(self.timeless.shape + (1,) * (answer.ndim - 2))
        return torch.where(timeless, question(self._constant), answer)


def score(
    head: Head,
    summary: Tensor,
    parameters: dict[str, Tensor],
    targets: Targets,
    noise: Noise | None = None,
) -> Tensor:
    """The log-likelihood of each target, (S, K), with `time_scale` as the unit of time."""
    law = HeadLaw(head, summary, parameters, targets.elapsed[None], targets.at_risk[None], noise)
    arrays = targets.length[None, :, None], targets.slots, targets.types
    length, slots, types = (beside(summary, x) for x in arrays)
    return law.ask(lambda curve: curve.score(length, slots, types))


@dataclass(frozen=True)
class Histories:
    """K histories as S draws' networks have read them.

    `networks` holds the weights of each network in use, with the draws that belong to it.
    `states` gives, for each of those, the states of its draws' histories, draw after draw.
    """

    network: Network
    networks: list[tuple[Weights, np.ndarray]]
    states: Callable[[], list[Tensor]]
    summary: Tensor
    elapsed: np.ndarray
    covariates: np.ndarray

    def after(self, wait: np.ndarray, mark: np.ndarray) -> "Histories":
        """These histories with one more event each; `wait` and `mark` are (S, K)."""
        gaps, states = self.elapsed + wait, []
        summary = self.summary.new_empty(*wait.shape, self.summary.shape[-1])
        for (weights, draws), state in zip(self.networks, self.states(), strict=True):
            types, covariates = mark[draws].ravel(), np.tile(self.covariates, (len(draws), 1))
            steps = Steps(gaps[draws].reshape(1, -1), types, np.arange(len(types) + 1), covariates)
            new, state = self.network.run(weights, steps, state, np.ones_like(types))
            summary[beside(summary, draws)] = new[0].unflatten(0, (len(draws), -1))
            states.append(state)
        return replace(self, states=lambda: states, summary=summary, elapsed=np.zeros(wait.shape))


class NeuralLaw(Law):
    """A `HeadLaw` in the data's unit, whose answers come back from its device."""

    def __init__(
        self,
        histories: Histories,
        parameters: dict[str, Tensor],
        at_risk: np.ndarray,
        time_scale: float,
    ) -> None:
        self.histories, self.parameters, self.time_scale = histories, parameters, time_scale
        head = histories.network.head
        self.inner = HeadLaw(head, histories.summary, parameters, histories.elapsed, at_risk)
        self.shape, self.at_risk = self.inner.curve.shape, torch.tensor(at_risk)[:, :, None]

    def hazard(self, wait: Tensor) -> Tensor:
        return self._ask("hazard", wait) / self.time_scale

    def total_hazard(self, wait: Tensor) -> Tensor:
        return self._ask("total_hazard", wait) / self.time_scale

    def cumulative(self, wait: Tensor) -> Tensor:
        endless = wait.isinf()
        values = self._ask("cumulative", wait.masked_fill(endless, 0.0))
        return values.masked_fill(endless[..., None] & self.at_risk, inf)

    def total(self, wait: Tensor) -> Tensor:
        endless = wait.isinf()
        values = self._ask("total", wait.masked_fill(endless, 0.0))
        return values.masked_fill(endless & self.at_risk.any(-1), inf)

    def mark_cdf(self, wait: Tensor) -> Tensor:
        return self._ask("mark_cdf", wait)

    def mean(self) -> Tensor:
        return self.inner.ask(lambda curve: curve.mean()).cpu() * self.time_scale

    def after(self, wait: Tensor, mark: Tensor, at_risk: Tensor, rng: np.random.Generator) -> Law:
        histories = self.histories.after(wait.numpy() / self.time_scale, mark.numpy())
        return NeuralLaw(histories, self.parameters, at_risk.numpy(), self.time_scale)

    def _ask(self, name: str, wait: Tensor) -> Tensor:
        wait = beside(self.inner.like, (wait / self.time_scale).clamp(max=_LONGEST))
        wait = wait.expand(-1, self.shape[1], -1)
        return self.inner.ask(lambda curve: getattr(curve, name)(wait)).cpu()
