"""The law of the next event under a neural model, and the likelihood that follows from it."""

from collections.abc import Callable
from math import inf

import numpy as np
import torch
from torch import Tensor

from bayestpp.data.windows import Cuts
from bayestpp.models.neural.curves import Curve, KnotCurve, kept
from bayestpp.models.neural.heads import Given, Head
from bayestpp.models.neural.layers import Noise
from bayestpp.models.neural.reading import Reading
from bayestpp.models.neural.tokens import Targets, as_array, beside
from bayestpp.process.draws import Parameters
from bayestpp.process.law import Law
from bayestpp.process.numerics import constant
from bayestpp.process.paths import Births, Paths, Plan, check_room
from bayestpp.scans import neural_paths

_LONGEST = 1e200  # stands in for an endless wait


class HeadLaw:
    """A head's curve after K histories, `elapsed` (K,) after their last steps.

    A history with neither an event nor an origin has no clock to read, and its `elapsed` is NaN.
    Its hazards stay at their values after one mean gap.
    """

    def __init__(
        self,
        head: Head,
        parameters: Parameters,
        summary: Tensor,
        elapsed: np.ndarray,
        at_risk: np.ndarray,
        noise: Noise | None = None,
        member: Tensor | None = None,
    ) -> None:
        weight, bias = (beside(summary, parameters[name]) for name in ("weight", "bias"))
        since = beside(summary, np.nan_to_num(elapsed))[None, :, None]
        risk = None if at_risk.all() else beside(summary, at_risk)[None]
        self.curve = head.curve(Given(summary, weight, bias, since, risk, noise, member))
        self.like, timeless = since, np.isnan(elapsed)
        self.timeless = beside(summary, timeless) if timeless.any() else None

    @kept
    def _constant(self) -> Curve:
        rates = self.curve.hazard(torch.ones_like(self.like)).permute(0, 3, 2, 1)
        return KnotCurve(rates, self.like, None, rates.new_zeros(1), joined=False)

    def ask(self, question: Callable[[Curve], Tensor]) -> Tensor:
        """An answer, (S, K, ...), from the curve that applies to each history."""
        answer = question(self.curve)
        if self.timeless is None:
            return answer
        timeless = self.timeless.reshape(-1, *[1] * (answer.ndim - 2))
        return torch.where(timeless, question(self._constant), answer)


def score(
    head: Head,
    parameters: Parameters,
    summary: Tensor,
    targets: Targets,
    noise: Noise | None = None,
    member: Tensor | None = None,
) -> Tensor:
    """The log-likelihood of each target, (S, K), with `time_scale` as the unit of time."""
    law = HeadLaw(head, parameters, summary, targets.elapsed, targets.at_risk, noise, member)
    arrays = targets.length[None, :, None], targets.slots, targets.types
    length, slots, types = (beside(summary, x) for x in arrays)
    return law.ask(lambda curve: curve.score(length, slots, types))


def summaries(
    readings: list[Reading], member: np.ndarray, steps: np.ndarray
) -> tuple[Tensor, Tensor | None]:
    """The `summary` and `member` of a `Given`, for these steps."""
    used, index = np.unique(member, return_inverse=True)
    summary = torch.stack([readings[m].summaries(steps) for m in used])
    return summary, None if len(used) == 1 else beside(summary, index)


class NeuralLaw(Law):
    """A `HeadLaw` in the data's unit, whose answers come back from its device.

    `readings` has one entry for each network, and `member` (S,) says which is each draw's.
    """

    def __init__(
        self, readings: list[Reading], member: np.ndarray, parameters: Parameters, cuts: Cuts
    ) -> None:
        self.readings, self.member, self.parameters = readings, member, parameters
        self.head, self.tokens = readings[0].network.head, readings[0].tokens
        self.steps, self.elapsed = self.tokens.locate(cuts)
        self.at_risk = torch.tensor(self.tokens.windows.at_risk(cuts))[None, :, None]
        self.shape, self.time_scale = (len(member), len(cuts)), self.tokens.time_scale

    @kept
    def inner(self) -> HeadLaw:
        summary, member = summaries(self.readings, self.member, self.steps)
        given = self.elapsed, self.at_risk.numpy()[0, :, 0]
        return HeadLaw(self.head, self.parameters, summary, *given, member=member)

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

    def simulate(self, plan: Plan, rng: np.random.Generator) -> Paths:
        """Path by path in compiled code, on the CPU."""
        (S, K), head, held = self.shape, self.head, 0
        shape = neural_paths.Shape(head.form, np.array(head.edges), np.array(head.constants))
        weight, bias = head.last_layer(self.parameters["weight"], self.parameters["bias"])
        clockless = np.broadcast_to(0.0, (S, K, 1))
        if np.isnan(self.elapsed).any():
            clockless = self.hazard(constant(0.0))[:, :, 0].numpy() * self.time_scale
        parts = []
        for m in np.unique(self.member):
            reading, own = self.readings[m], np.flatnonzero(self.member == m)
            last = as_array(weight[own].flatten(1, 2).mT), as_array(bias[own].flatten(1))
            for k, summary, state in reading.resume(self.steps):
                covariates = self.tokens.covariates[self.tokens.sequence[self.steps[k]]]
                net, states, added = reading.network.compiled(reading.weights, state, covariates)
                some = plan._replace(at_risk=plan.at_risk[k], horizon=plan.horizon[k])
                starts = neural_paths.Starts(as_array(summary), states, added, self.elapsed[k])
                rates = np.ascontiguousarray(clockless[own[:, None], k])
                lengths, waits, types = neural_paths.simulate(
                    net, shape, *last, rates, starts, self.time_scale, some, rng
                )
                parts.append(Births((own[:, None] * K + k).repeat(lengths.ravel()), waits, types))
                check_room(held := held + len(waits))
        return Paths.of(parts, self.shape, plan.most)

    def _ask(self, name: str, wait: Tensor) -> Tensor:
        wait = beside(self.inner.like, (wait / self.time_scale).clamp(max=_LONGEST))
        wait = wait.expand(-1, self.shape[1], -1)
        return self.inner.ask(lambda curve: getattr(curve, name)(wait)).cpu()
