"""A variational posterior of the head's last layer, on a trained network."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np
import pyro
import torch
from torch import Tensor

from bayestpp.data.windows import Windows
from bayestpp.inference.neural_guides import HeadSpace, adam_svi
from bayestpp.models.neural.law import score
from bayestpp.models.neural.layers import Noise
from bayestpp.models.neural.model import Neural
from bayestpp.models.neural.tokens import beside
from bayestpp.process.draws import Parameters

STEPS = 300
_BATCH, _PROBES = 4096, 48
_RATE = 0.05


@dataclass(frozen=True)
class Gaussian:
    """Independent normal laws for the entries of a `HeadSpace`'s vector."""

    mean: Tensor
    spread: Tensor

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        """Draws in opposite pairs, which steadies the averages over them."""
        half = rng.standard_normal((ceil(count / 2), len(self.mean)))
        return self.mean + self.spread * torch.tensor(
            rng.permutation(np.vstack([half, -half])[:count])
        )


class HeadFit:
    """SVI for the head of a model with one trained network, on minibatches of intervals.

    The guide starts at the trained head, with the widths that the Fisher information suggests,
    and moves in units of those widths. Use it inside a scope of Pyro's parameter store.
    """

    def __init__(self, model: Neural, windows: Windows, rng: np.random.Generator) -> None:
        self.model, self.space, self.rng = model, HeadSpace(model), rng
        self.tokens = model.tokens(windows)
        self.summaries = model.encode(windows, 0).summaries.float()
        self.useful = self.tokens.informative[self.tokens.informative >= 0]
        self.size = int(np.clip(2**21 // model.law_size, 256, _BATCH))

    def run(self, head: Tensor, steps: int) -> Gaussian:
        """The guide, averaged over the second half of `steps`."""
        start, batches = head.double(), self._batches(self.size)
        width = (self._information(start) + self.space.prior_moments()[1] ** -2).rsqrt()
        moves = pyro.param("moves", torch.zeros(2, len(start), dtype=torch.float64)).unconstrained()

        def model(batch: np.ndarray, noise: Tensor) -> None:
            value = self._scores(self.space.sample_priors(), batch).sum()
            pyro.factor("events", value * (len(self.useful) / len(batch)))

        def guide(batch: np.ndarray, noise: Tensor) -> None:
            shift, stretch = pyro.param("moves")
            self.space.propose(start + width * (shift + stretch.exp() * noise), -stretch.sum())

        svi = adam_svi(model, guide, 100.0 * len(start), lr=_RATE, weight_decay=0.0)
        average, noise = torch.zeros_like(moves), torch.empty(0)
        for step in range(steps):
            noise = -noise if step % 2 else torch.tensor(self.rng.standard_normal(len(start)))
            svi.step(next(batches), noise)
            average.lerp_(moves.detach(), 1 / max(step + 1 - steps // 2, 1))
        return Gaussian(start + width * average[0], width * average[1].exp())

    def _information(self, head: Tensor) -> Tensor:
        """The diagonal of the Fisher information, from gradients of sums with random signs."""
        head, total = head.clone().requires_grad_(), torch.zeros_like(head)
        batches = self._batches(self.size)
        for _ in range(_PROBES):
            scores = self._scores(self.space.parameters(head), batch := next(batches))
            signs = beside(scores, self.rng.choice([-1.0, 1.0], len(batch)))
            total += torch.autograd.grad(scores @ signs, head)[0] ** 2 / len(batch)
        return total * len(self.useful) / _PROBES

    def _scores(self, head: Parameters, batch: np.ndarray) -> Tensor:
        summary = self.summaries[beside(self.summaries, self.tokens.interval_steps[batch])]
        targets, noise = self.tokens.targets(batch), Noise(self.rng, 0.0)
        return score(self.model.head, summary[None], head, targets, noise)[0].cpu()

    def _batches(self, size: int) -> Iterator[np.ndarray]:
        while True:
            yield from np.array_split(
                self.rng.permutation(self.useful), ceil(len(self.useful) / size)
            )
