"""Neural and intensity-free point processes."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from math import inf, log, prod
from numbers import Real
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary
from zlib import crc32

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from bayestpp.data.windows import Cuts, Groups, Windows
from bayestpp.errors import ModelError
from bayestpp.models.base import Model
from bayestpp.models.neural.encoders import ENCODERS, Encoder
from bayestpp.models.neural.fused import sparing
from bayestpp.models.neural.gaps import Gaps
from bayestpp.models.neural.heads import HEADS, CellHead, Head
from bayestpp.models.neural.law import NeuralLaw, score, summaries
from bayestpp.models.neural.layers import check_counts, initial, unpack
from bayestpp.models.neural.mixture import MixtureHead
from bayestpp.models.neural.network import Network
from bayestpp.models.neural.reading import Reading
from bayestpp.models.neural.tokens import Tokens
from bayestpp.models.parts import covariates as covariate_tools
from bayestpp.models.priors import number
from bayestpp.models.sites import Site
from bayestpp.process.draws import Parameters, blocks
from bayestpp.process.law import Law

_MOST_GAPS = 200_000  # that `bind` looks at


@dataclass(frozen=True, eq=False, repr=False)
class Neural(Model):
    """An encoder reads the history, and a head turns that into each type's hazard.

    The head's last layer, `weight` and `bias`, has priors and a posterior. The network before it
    is trained to a point, `members` times over, and the site `member` says to which of those a
    draw belongs.

    Parameters
    ----------
    encoder
        "gru", "transformer", "continuous", or an encoder object such as `GRUEncoder(hidden=64)`.
    head
        With exact integrals: "constant", "log_linear", "steps" or "spline". By quadrature:
        "softplus_linear", "softplus_decay", "mlp" or "cell". Or a head object.
    members
        How many networks `fit` trains and pools.
    dropout, weight_decay, learning_rate, batch_size
        For training. A batch holds `batch_size` rows of at most 64 event times, or more rows
        if they are short and very many.
    device
        Where training and forecasts run, such as "cuda". Results are on the CPU.
    weights
        The trained networks, one a row; `fit` sets them. See `Model` for the other keywords.

    Examples
    --------
    >>> import bayestpp as tpp
    >>> data = tpp.Poisson().at(mu=[1.0, 3.0]).sample(num_steps=200, seed=0)
    >>> Neural(head="log_linear").bind(data).parameter_sites["weight"].shape
    (2, 2, 32)
    """

    _: KW_ONLY
    encoder: Any = "gru"
    head: Any = "spline"
    members: int = 5
    dropout: float = field(default=0.3, repr=False)
    weight_decay: float = field(default=0.1, repr=False)
    learning_rate: float = field(default=0.005, repr=False)
    batch_size: int = field(default=32, repr=False)
    device: str | torch.device = field(default="cpu", repr=False)
    scaling: tuple[float, float, float] = field(default=(0.01, -0.5, 1.2), repr=False)
    covariates: covariate_tools.Covariates = ()
    weights: Tensor | None = field(default=None, repr=False)

    default_method: ClassVar[str] = "svi"
    rounded_times: ClassVar[str] = "spread"

    def __post_init__(self) -> None:
        super().__post_init__()
        encoder = _part("encoder", self.encoder, Encoder, ENCODERS)
        head = _part("head", self.head, Head, HEADS)
        if isinstance(head, CellHead):
            head = replace(head, features=encoder.hidden)
        head.layout(encoder)  # refuses a pair that does not fit
        self._set(encoder=encoder, head=head, device=_device(self.device))
        check_counts(self, "members", "batch_size")
        for name in ("dropout", "weight_decay", "learning_rate"):
            if not (isinstance(value := getattr(self, name), Real) and abs(float(value)) < inf):
                raise ModelError(f"{name} must be a finite number, not {value!r}.")
        if not (0 <= self.dropout < 1 and self.weight_decay >= 0 and self.learning_rate > 0):
            raise ModelError(
                "dropout must lie in [0, 1), weight_decay may not be negative, and learning_rate "
                f"must be positive; got {self.dropout}, {self.weight_decay}, {self.learning_rate}."
            )

    def sites(self) -> dict[str, Site]:
        dims, zero = {"type": self.num_types, "output": self.head.outputs}, number(0.0)
        features, mask = self.head.features, self.target_mask()[:, None]
        weight, bias = (
            dist.Normal(zero, number(1.5 * features**-0.5)),
            dist.Normal(zero, number(2.0)),
        )
        members = constraints.integer_interval(
            0, 0 if self.weights is None else len(self.weights) - 1
        )
        return {
            "weight": Site(
                dims | {"feature": features}, weight, constraints.real, mask=mask[..., None]
            ),
            "bias": Site(dims, bias, constraints.real, mask=mask),
            "member": Site({}, dist.Delta(zero), members, derive=lambda _: zero),
        }

    def learn(self, windows: Windows) -> dict[str, Any]:
        scale = windows.mean_gap if self.is_unset("time_scale") else self.time_scale
        tokens, count = Tokens(windows, scale, np.empty((len(windows), 0))), len(windows.intervals)
        chosen = np.random.default_rng(0).permutation(count)[:_MOST_GAPS]
        gaps = Gaps(tokens.targets(np.sort(chosen)))
        floor = gaps.quantile(0.01) / 2
        logs = np.log(gaps.positive + floor)
        scaling = (floor, float(logs.mean()), max(float(logs.std()), 0.1))
        covariates = self.covariates or covariate_tools.learn(windows.data)
        return {"head": self.head.learn(gaps), "scaling": scaling, "covariates": covariates}

    def check(self, windows: Windows) -> None:
        if self.is_bound:
            self.tokens(windows)  # matches the covariates

    @property
    def law_size(self) -> int:
        return self.head.cost(self.num_types)

    def law(self, parameters: Parameters, windows: Windows, cuts: Cuts) -> Law:
        return NeuralLaw(self.readings(windows), self._member(parameters), parameters, cuts)

    def log_likelihood(self, parameters: Parameters, windows: Windows, groups: Groups) -> Tensor:
        tokens, S = self.tokens(windows), len(parameters["member"])
        head = {name: parameters[name] for name in ("weight", "bias")}
        numbers = S * self.law_size * len(tokens) * (8 if "network" in parameters else 1)
        total = torch.zeros(S, groups.count, dtype=torch.float64)
        for intervals, summary, member in self._summaries(parameters, windows):
            scored = partial(score, self.head, targets=tokens.targets(intervals), member=member)
            values = sparing(numbers, scored, head, summary=summary).cpu()
            total.index_add_(1, torch.tensor(groups.index[intervals]), values)
        events = np.bincount(groups.index, tokens.counts, groups.count)
        return total - torch.tensor(events * log(self.time_scale))

    def factors(self, parameters: Parameters, windows: Windows) -> dict[str, Tensor]:
        """Untrained, the network is a `pyro.param`; trained, it is the first member's."""
        if self.weights is None:
            return super().factors(parameters | {"network": self._param()}, windows)
        first = self if len(self.weights) == 1 else self._first
        return Model.factors(first, parameters, windows)

    def complete(self, latent: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return super().complete(latent) | {k: number(x) for k, x in latent.items() if k == "member"}

    def with_stored_params(self) -> Self:
        if self.weights is not None:
            return self
        if self._start[0] not in pyro.get_param_store():
            raise ModelError(
                "Pyro's parameter store does not hold this model's network, so the draws would be "
                "paired with an untrained one. Call from_pyro before the store is cleared, with "
                "the model and data that you trained on."
            )
        return replace(self, weights=self._current()[None])

    @cached_property
    def network(self) -> Network:
        columns = sum(len(x.mean) for x in self.covariates)
        network = Network(self.encoder, self.head, self.num_types, columns, self.scaling)
        size = sum(prod(shape) for shape, _ in network.layout.values())
        if self.weights is not None and self.weights.shape[1:] != (size,):
            raise ModelError(
                f"weights has shape {tuple(self.weights.shape)}, but this encoder, head and data "
                f"need (members, {size}). Leave weights out, and fit sets them."
            )
        return network

    @cached_property
    def usable_device(self) -> torch.device:
        """`device`, or the CPU on a machine that lacks it, so that any saved fit can be used."""
        device, found = torch.device(self.device), torch.accelerator.current_accelerator(True)
        present = found is not None and found.type == device.type
        if present and (device.index or 0) < torch.accelerator.device_count():
            return device
        return torch.device("cpu")

    def tokens(self, windows: Windows) -> Tokens:
        """`windows` as the network reads them."""

        def build() -> Tokens:
            design, row = covariate_tools.design(self.covariates, windows.data)
            mean = [m for x in self.covariates for m in x.mean]
            spread = [x.spread for x in self.covariates for _ in x.mean]
            return Tokens(windows, self.time_scale, ((design - mean) / spread)[row])

        return windows.cached(("tokens", self.time_scale, self.covariates), build)

    def readings(self, windows: Windows) -> list[Reading]:
        """Each network's reading of `windows`, in float64. They are kept as long as both last."""
        if self.weights is None:
            if not torch.equal(self._current(), self._snapshot.weights[0]):
                del vars(self)["_snapshot"]
            return self._snapshot.readings(windows)
        known: Any = windows.cached("readings", WeakKeyDictionary)
        if self not in known:
            network, tokens = self.network, self.tokens(windows)
            flats = self.weights.detach().to(self.usable_device, torch.float64)
            known[self] = [Reading(network, unpack(network.layout, x), tokens) for x in flats]
        return known[self]

    def _member(self, parameters: Parameters) -> np.ndarray:
        """Each draw's network. With only one, a sampler's trace need not look at the site."""
        if self.weights is None or len(self.weights) == 1:
            return np.zeros(len(parameters["member"]), dtype=int)
        return parameters["member"].numpy(force=True).astype(int)

    def _summaries(
        self, parameters: Parameters, windows: Windows
    ) -> Iterator[tuple[np.ndarray, Tensor, Tensor | None]]:
        """Blocks of informative intervals, with the `summary` and `member` of a `Given`."""
        tokens, member = self.tokens(windows), self._member(parameters)
        size = len(member) * self.law_size
        if "network" in parameters:  # the weights that the user's own SVI is training
            weights = unpack(self.network.layout, parameters["network"].to(self.usable_device))
            starts, counts = tokens.offsets[:-1], np.diff(tokens.offsets)
            for piece in self.network.sweep(weights, tokens, starts, counts):
                intervals, summary = piece.scored(tokens)
                for part in blocks(len(intervals), 2 * size) if len(intervals) else ():
                    yield intervals[part], summary[:, part], None
        elif len(useful := tokens.informative[tokens.informative >= 0]):
            readings = self.readings(windows)
            for part in blocks(len(useful), size):
                yield (
                    useful[part],
                    *summaries(readings, member, tokens.interval_steps[useful[part]]),
                )

    @cached_property
    def _first(self) -> Self:
        assert self.weights is not None
        return replace(self, weights=self.weights[:1])

    @cached_property
    def _snapshot(self) -> Any:
        return replace(self, weights=self._current()[None])

    @cached_property
    def _start(self) -> tuple[str, Tensor]:
        """The untrained network's name in Pyro's store, which tells it from others, and weights."""
        shapes = self.network.layout
        identity = repr((shapes, self.encoder, self.head, self.scaling, self.time_scale))
        return f"network_{crc32(identity.encode()):08x}", initial(shapes, np.random.default_rng(0))

    def _param(self) -> Tensor:
        return pyro.param(self._start[0], self._start[1].clone).double()

    def _current(self) -> Tensor:
        """The untrained network's weights, as far as the user's own SVI has brought them."""
        (name, start), store = self._start, pyro.get_param_store()
        return store[name].detach().clone() if name in store else start


@dataclass(frozen=True, eq=False, repr=False)
class IntensityFree(Neural):
    """An encoder reads the history, and gives p(d) and a log-normal mixture for p(t | d).

    This is the model of Shchur et al. (2020), with a mixture for each type. Types that are not at
    risk are dropped by renormalising p(d). `head=MixtureHead(components=...)` sets the mixtures'
    size; see `Neural` for the other keywords.
    """

    _: KW_ONLY
    head: Any = field(default_factory=MixtureHead)

    def __post_init__(self) -> None:
        if not isinstance(self.head, MixtureHead):
            raise ModelError(
                f"head must be a MixtureHead, not {self.head!r}. Use Neural for others."
            )
        super().__post_init__()


def _part(name: str, given: Any, kind: type, table: Mapping[str, Any]) -> Any:
    if isinstance(given, kind):
        return given
    key = given.strip().lower().replace("-", "_") if isinstance(given, str) else None
    if key not in table:
        raise ModelError(f"{name} must be one of {list(table)} or such an object, not {given!r}.")
    return table[str(key)]()


def _device(given: Any) -> str:
    try:
        return str(torch.device(given))
    except (RuntimeError, TypeError) as error:
        raise ModelError(f'device must be like "cpu" or "cuda:0", not {given!r}.') from error
