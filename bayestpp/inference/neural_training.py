"""Training one network, with its head at a point, until a held-out score stops improving."""

from dataclasses import dataclass, field
from math import inf, log
from typing import Any

import numpy as np
import pyro
import torch
from torch import Tensor

from bayestpp.data.windows import Windows
from bayestpp.inference.neural_batches import Feed
from bayestpp.inference.neural_guides import HeadSpace, adam_svi
from bayestpp.models.neural.layers import Noise, initial, unpack
from bayestpp.models.neural.model import Neural

MAX_STEPS = 20_000
"""The default bound on one network's steps."""
_FEWEST_ROWS = 50  # so that little data can still be split and batched
_PATIENCE = 6  # checks without a gain
_GAIN = 2e-4  # per event
_MEMORY = 150  # steps that the average of the weights spans, once there have been many


@dataclass
class Trained:
    """The best weights seen, and how training went. Losses are per event, in the data's unit."""

    network: Tensor
    head: Tensor
    best: float = inf
    stopped: bool = False
    losses: list[float] = field(default_factory=list)
    checks: list[float] = field(default_factory=list)


class Trainer:
    """SVI on one vector that holds a network's weights and then its head's.

    Use it inside a scope of Pyro's parameter store. What is scored and kept is a running average
    of the weights, which is steadier than the last step's.
    """

    def __init__(
        self,
        model: Neural,
        windows: Windows,
        validation: Windows | None,
        head: Tensor,
        rng: np.random.Generator,
    ) -> None:
        self.model, self.space, self.rng = model, HeadSpace(model), rng
        network = initial(model.network.layout, rng)
        self.sizes = [len(network), len(head)]
        self.average = torch.cat([network, head.float()]).to(model.usable_device)
        self.live = pyro.param("weights", self.average.clone()).unconstrained()  # type: ignore[attr-defined]
        self.train = Feed.of(model.network, model.tokens(windows), self.average, _FEWEST_ROWS)
        if validation is None:
            self.train, self.held = self.train.split(rng)
        else:
            self.held = Feed.of(model.network, model.tokens(validation), self.average)
        self.noise, self.taken = Noise(rng, model.dropout), 0
        self.events, self.held_events = self.train.num_events, self.held.num_events
        self.batches = self.train.endless(model.batch_size, rng)
        self.epoch = len(self.train.batches(model.batch_size, rng))
        options = {"lr": model.learning_rate, "weight_decay": model.weight_decay}
        self.svi = adam_svi(
            self._model, self._guide, self.live, self.events, betas=(0.9, 0.99), **options
        )

    def step(self) -> float:
        """One minibatch; returns its estimate of the loss, which includes the head's prior."""
        loss = self.svi.step(next(self.batches))
        self.taken += 1
        self.average.lerp_(self.live.detach(), 1 / min(1 + self.taken / 5, _MEMORY))
        return loss / self.events + log(self.model.time_scale)

    def run(self, steps: int, bar: Any) -> Trained:
        """Train for at most `steps`, and return the weights that scored best when held out."""
        result = Trained(*self.average.cpu().clone().split(self.sizes))
        between, idle = int(np.clip(self.epoch, 10, 200)), 0
        while not result.stopped and self.taken < steps:
            count = min(between, steps - self.taken)
            result.losses += [self.step() for _ in range(count)]
            result.checks.append(loss := self._held_out_loss())
            idle = 0 if loss < result.best - _GAIN else idle + 1
            if loss < result.best:
                result.network, result.head = self.average.cpu().clone().split(self.sizes)
                result.best = loss
            result.stopped = idle >= _PATIENCE
            bar.set_postfix_str(f"held-out loss {result.best:.4f}", refresh=False)
            bar.update(count)
        return result

    def _held_out_loss(self) -> float:
        network, head = self.average.split(self.sizes)
        weights = unpack(self.model.network.layout, network)
        total = self.held.total(weights, self.space.parameters(head[None]))
        return -total / self.held_events + log(self.model.time_scale)

    def _model(self, batch: np.ndarray) -> None:
        weights = unpack(self.model.network.layout, pyro.param("weights")[: self.sizes[0]])
        value = self.train.log_likelihood(weights, self.space.sample_priors(1), batch, self.noise)
        pyro.factor("events", value.cpu() * (len(self.train.chosen) / len(batch)))

    def _guide(self, batch: np.ndarray) -> None:
        self.space.propose(pyro.param("weights")[None, self.sizes[0] :])
