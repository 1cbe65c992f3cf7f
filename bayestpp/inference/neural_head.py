"""The posterior of the head's last layer on trained networks: by SVI, or made easy for NUTS."""

from collections.abc import Callable, Iterator
from itertools import islice
from math import ceil
from operator import methodcaller

import numpy as np
import pyro
import torch
from torch import Tensor

from bayestpp.data.windows import Windows
from bayestpp.inference.neural_guides import HeadSpace, adam_svi
from bayestpp.models.neural.curves import TINY
from bayestpp.models.neural.law import HeadLaw, score
from bayestpp.models.neural.layers import Noise, unpack
from bayestpp.models.neural.model import Neural
from bayestpp.models.neural.reading import Reading
from bayestpp.models.neural.tokens import beside
from bayestpp.process.draws import Parameters

STEPS = 200
_BATCH, _PROBES = 4096, 32
_RATE = 0.05
_DENSE = 256  # outputs of all types, past which `colouring` treats each type alone


class HeadFit:
    """SVI for the head of each of a model's trained networks, on minibatches of intervals.

    The guide is normal, and independent along the principal axes of the last layer's inputs. It
    starts at the trained head, with the widths that the Fisher information suggests, and moves in
    units of those widths. The mean of `weight` stays where early stopping left it: the network
    was fitted to these same data, so moving it would overfit. Use it inside a scope of Pyro's
    parameter store.
    """

    def __init__(self, model: Neural, windows: Windows, rng: np.random.Generator) -> None:
        self.model, self.space, self.rng = model, HeadSpace(model), rng
        self.tokens = model.tokens(windows)
        assert model.weights is not None
        network, flats = model.network, model.weights.to(model.usable_device)
        self.readings = [Reading(network, unpack(network.layout, x), self.tokens) for x in flats]
        self.useful = self.tokens.informative[self.tokens.informative >= 0]
        self.size = int(np.clip(2**21 // model.law_size, 256, _BATCH))
        self.turn = self._principal_axes(torch.ones(()))
        self.biases = [name.startswith("bias") for name in self.space.sites]
        self.free = torch.tensor(np.repeat(self.biases, self.space.sizes))

    def run(self, heads: Tensor, steps: int, counts: list[int]) -> list[Tensor]:
        """`counts` draws around each of `heads`, from the guide's mean over the later `steps`."""
        start, batches = heads.double(), self._batches(self.size)
        self._centre(start)
        width = (self._information(start) + self.space.prior_moments()[1] ** -2).rsqrt()
        moves = pyro.param("moves", start.new_zeros(2, *start.shape)).unconstrained()  # type: ignore[attr-defined]

        def model(batch: np.ndarray, noise: Tensor) -> None:
            value = self._score(self.space.sample_priors(len(start)), batch)
            pyro.factor("events", value * (len(self.useful) / len(batch)))

        def guide(batch: np.ndarray, noise: Tensor) -> None:
            shift, stretch = pyro.param("moves")
            move = width * (shift * self.free + stretch.exp() * noise)
            self.space.propose(start + self.turn(move), -stretch.sum())

        svi = adam_svi(model, guide, moves, 100.0 * self.space.size, lr=_RATE, weight_decay=0.0)
        average, noise = torch.zeros_like(moves), torch.empty(0)
        for step in range(steps):
            noise = -noise if step % 2 else torch.tensor(self.rng.standard_normal(start.shape))
            svi.step(next(batches), noise)
            average.lerp_(moves.detach(), 1 / max(step + 1 - steps // 2, 1))
        mean, spread = start + self.turn(width * average[0]), width * average[1].exp()
        noises = (self._paired(count)[:, None] for count in counts)
        return [(mean + self.turn(spread * x))[:, m] for m, x in enumerate(noises)]

    def colouring(self, head: Tensor) -> Callable[[Tensor], Tensor]:
        """For one network, a linear map that takes a standard normal to roughly the posterior.

        Along each principal axis, it allows for the correlations between outputs.
        """
        self._centre(head[None])
        places = torch.arange(self.space.size).split(self.space.sizes)
        inputs = [1 if bias else self.model.head.features for bias in self.biases]
        outputs = len(places[0]) // inputs[0]
        outputs = outputs if outputs <= _DENSE else self.model.head.outputs
        by_site = (x.view(-1, outputs, n).mT for x, n in zip(places, inputs, strict=True))
        groups = torch.cat([x.flatten(0, 1) for x in by_site])
        precision = torch.diag_embed(prior := self.space.prior_moments()[1][groups] ** -2)
        for pull in self._pulls(head[None], _PROBES + 8 * outputs):
            precision += pull[0, groups, None] * pull[0, groups][:, None]
        (stiffness, axes), order = torch.linalg.eigh(precision), groups.flatten().argsort()
        factor = axes * stiffness.clamp(min=prior.min()).rsqrt()[:, None]

        def colour(z: Tensor) -> Tensor:
            moves = torch.einsum("gij,sgj->sgi", factor, z.reshape(-1, *groups.shape))
            return head + self.turn(moves.flatten(1)[:, None, order]).view_as(z)

        return colour

    def _paired(self, count: int) -> Tensor:
        """Standard normal vectors in opposite pairs, which steadies the averages over them."""
        half = self.rng.standard_normal((ceil(count / 2), self.space.size))
        return torch.tensor(self.rng.permutation(np.vstack([half, -half])[:count]))

    def _principal_axes(self, centring: Tensor) -> Callable[[Tensor], Tensor]:
        """The map, of unit volume, from weights on centred, uncorrelated inputs to the head's."""
        sizes = self.space.sizes
        if len(sizes) != 2 or sizes[0] != sizes[1] * self.model.head.features:
            return lambda vector: vector  # a prior has fixed one of the sites
        batch = next(self._batches(_BATCH))
        targets, summary = self.tokens.targets(batch), self._summary(batch)
        time = beside(summary, np.nan_to_num(targets.elapsed) + targets.length)[:, None]
        units = self.model.head.units(summary, time).cpu().double()
        mean = units.mean(1, keepdim=True)
        left = units - mean * (1 - (1 - centring.mean()).sqrt())
        axes = torch.linalg.eigh(left.mT @ left)[1]

        def turn(vectors: Tensor) -> Tensor:
            weight, bias = vectors.split(sizes, -1)
            weight = weight.unflatten(-1, (sizes[1], -1)) @ axes.mT
            bias = bias - centring * (weight @ mean.mT)[..., 0]
            return torch.cat([weight.flatten(-2), bias], -1)

        return turn

    def _centre(self, heads: Tensor) -> None:
        """Under a user's prior, `bias` offsets the weights only as far as the data outweigh it."""
        if "bias" in self.model.priors:
            data, spread = self._information(heads), self.space.prior_moments()[1]
            self.turn = self._principal_axes((data / (data + spread**-2))[:, self.free])

    def _information(self, heads: Tensor) -> Tensor:
        return sum((pull**2 for pull in self._pulls(heads, _PROBES)), torch.zeros_like(heads))

    def _pulls(self, head: Tensor, count: int) -> Iterator[Tensor]:
        """Vectors along the principal axes, whose outer products add up to the Fisher information.

        Each is the gradient of a batch of the events' log hazards, summed with random signs.
        """
        move = torch.zeros_like(head, requires_grad=True)
        for batch in islice(self._batches(self.size // 2), count):
            targets, summary = self.tokens.targets(batch), self._summary(batch)
            values = self.space.parameters(head + self.turn(move))
            law = HeadLaw(self.model.head, values, summary, targets.elapsed, targets.at_risk)
            length = beside(summary, targets.length[None, :, None])
            rates = law.ask(methodcaller("hazard", length))[:, :, 0].cpu()
            logs = (rates[:, targets.slots, targets.types] + TINY).log()
            signs = beside(logs, self.rng.choice([-1.0, 1.0], logs.shape[1]))
            pull = torch.autograd.grad(logs.sum(0) @ signs, move)[0].nan_to_num()
            yield pull * (len(self.useful) / len(batch) / count) ** 0.5

    def _score(self, head: Parameters, batch: np.ndarray) -> Tensor:
        targets, noise = self.tokens.targets(batch), Noise(self.rng, 0.0)
        return score(self.model.head, head, self._summary(batch), targets, noise).sum().cpu()

    def _summary(self, batch: np.ndarray) -> Tensor:
        return torch.stack([x.summaries(self.tokens.interval_steps[batch]) for x in self.readings])

    def _batches(self, size: int) -> Iterator[np.ndarray]:
        count = ceil(len(self.useful) / size)
        while True:
            yield from np.array_split(self.rng.permutation(self.useful), count)
