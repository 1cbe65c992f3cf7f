"""A gamma frailty z on the background of an intensity z b + e, where e is excitation.

The family gives e at the events of `events_for`, each for that event's own type, and deals with
the integral of e itself. The frailty is integrated out by quadrature, for each sequence.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from bayestpp.data.windows import Cuts, Groups, Windows
from bayestpp.models.parts import frailty
from bayestpp.models.parts.background import Background
from bayestpp.process.draws import Parameters
from bayestpp.scans import frailty as scans
from bayestpp.scans.bridge import call, differentiable

NODES = scans.NODES


def events_for(windows: Windows, cuts: Cuts | None = None) -> np.ndarray:
    """The events, by packed index, at which `log_likelihood`, or `law` after `cuts`, needs e."""
    events = frailty.informative(windows)
    if cuts is None:
        return events
    first, last = frailty.seen(windows, cuts)
    return events[first.min() : last.max()]


def log_likelihood(
    background: Background, parameters: Parameters, groups: Groups, excitation: Tensor
) -> Tensor:
    """The log-likelihood but for minus the integral of the excitation, (S, groups).

    `excitation` is (S, events), at `events_for(windows)`.
    """

    def build() -> tuple:
        windows = background.windows
        cuts, differences = frailty.boundaries(windows, groups)
        rates = background.at_events(events_for(windows))
        scan = partial(scans.evidence, *frailty.seen(windows, cuts))
        back = partial(scans.evidence_gradient, *frailty.seen(windows, cuts))
        return rates, frailty.accrued(background, cuts), differences, scan, back

    rates, integral, differences, scan, back = background.cached(("excited", groups), build)
    inputs = rates(parameters), excitation, integral(parameters), frailty.variance(parameters)
    return differences(differentiable(scan, back, *inputs))


def inverse_rates(background: Background, parameters: Parameters, excitation: Tensor) -> Tensor:
    """The mean of 1 / (z b + e) given whole sequences, at `events_for(windows)`, (S, events)."""
    windows = background.windows
    rates = background.at_events(events_for(windows))(parameters)
    exposure = frailty.accrued(background, windows.present)(parameters)
    scan = partial(scans.evidence, *frailty.seen(windows, windows.present))
    return call(scan, rates, excitation, exposure, frailty.variance(parameters))[2][1]


def law(
    background: Background, parameters: Parameters, cuts: Cuts, excitation: Tensor
) -> "QuadratureLaw":
    """The law of the next background event after each cut; add the excitation's hazard to it.

    `excitation` is (S, events), at `events_for(windows, cuts)`.
    """
    first, last = frailty.seen(background.windows, cuts)
    first, last = first - first.min(), last - first.min()
    rates = background.at_events(events_for(background.windows, cuts))(parameters)
    exposure, v = frailty.accrued(background, cuts)(parameters), frailty.variance(parameters)
    place = partial(scans.posterior, first, last)
    log_nodes, log_weights = call(place, rates, excitation, exposure, v)
    nodes = log_nodes.exp()
    if torch.is_grad_enabled() and any(x.requires_grad for x in (rates, excitation, exposure, v)):
        # The nodes stay where they are, and the weights follow the parameters.
        moved = (log_nodes - torch.expm1(log_nodes)) / v[..., None] - exposure[..., None] * nodes
        back = partial(scans.weight_gradient, first, last, nodes.numpy())
        events = differentiable(lambda *_: [np.zeros(nodes.shape)], back, rates, excitation)
        log_weights = torch.log_softmax(log_weights + (moved - moved.detach()) + events, -1)
    history = (
        first,
        last,
        *(x.contiguous().numpy(force=True) for x in (rates, excitation, exposure, v)),
    )
    return QuadratureLaw(background.law(parameters, cuts), nodes, log_weights, history)


@dataclass(frozen=True, eq=False)
class QuadratureLaw(frailty.FrailLaw):
    """The multiplier takes the values `nodes` with the chances exp(`log_weights`), (S, K, G)."""

    nodes: Tensor
    log_weights: Tensor
    history: tuple[np.ndarray, ...]

    def _silence(self, exposure: Tensor) -> Tensor:
        logs, spent = self.log_weights[:, :, None], self.nodes[:, :, None] * exposure[..., None]
        cdf = -(logs.exp() * torch.expm1(-spent)).sum(-1)
        near = -torch.log1p(-cdf.clamp(max=0.5))
        return torch.where(cdf < 0.5, near, -torch.logsumexp(logs - spent, -1))

    def multiplier(self, exposure: Tensor) -> Tensor:
        spent = self.nodes[:, :, None] * exposure.clamp(max=1e300)[..., None]
        return (
            torch.softmax(self.log_weights[:, :, None] - spent, -1) * self.nodes[:, :, None]
        ).sum(-1)

    def _draw(self, rng: np.random.Generator) -> np.ndarray:
        chances = self.log_weights.exp().numpy(force=True)
        return scans.draw(*self.history, self.nodes.numpy(), chances, rng)
