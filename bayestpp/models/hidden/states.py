"""What the hidden-state families share: labels, the gate, filtering and the order of states."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from itertools import combinations
from math import inf
from typing import Any

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from bayestpp import limits
from bayestpp.data.steps import as_label, as_labels
from bayestpp.data.windows import Cuts, Groups, Windows
from bayestpp.errors import DataError, ModelError
from bayestpp.models.base import Model
from bayestpp.models.hidden.gate import Gate
from bayestpp.models.hidden.track import Track
from bayestpp.models.sites import Site
from bayestpp.process.draws import Parameters
from bayestpp.process.law import Law
from bayestpp.scans.markov_chain import HISTORY, Chain, Likelihood

STATE_DIMS = ("state", "from_state", "to_state")
UNKNOWN = -1
_FORGOTTEN = 40.0  # 4 exp(-40) is below the rounding of a float


def flat_simplex(dims: Mapping[str, Any]) -> Site:
    """Probabilities that sum to 1 along the last dimension, under a flat Dirichlet prior."""
    site = Site(dims, support=constraints.simplex)
    if site.shape[-1] == 1:
        return replace(site, derive=lambda _: torch.ones(site.shape, dtype=torch.float64))
    return replace(site, prior=dist.Dirichlet(torch.ones(site.shape[-1], dtype=torch.float64)))


@dataclass(frozen=True, eq=False, repr=False)
class HiddenStates(Model):
    """A model whose events depend on a hidden Markov chain, whose states may stand for outcomes.

    Parameters
    ----------
    state_labels
        Each state's outcome. A labelled training sequence ends in a state with its label.
    gate
        A `Gate`, or None. It shapes training alone: scores and forecasts never use it.
    label_times
        When the training labels were recorded: one time, or the earliest and the latest. `bind`
        sets it.
    """

    _: KW_ONLY
    state_labels: tuple[Any, ...] | None = None
    gate: Gate | None = None
    label_times: tuple[float, ...] = ()

    # What a family writes

    @property
    @abstractmethod
    def num_states(self) -> int: ...

    @abstractmethod
    def lay_out(self, windows: Windows) -> Track:
        """The rows of `windows`. Besides them it may depend on `layout_key` alone."""

    @abstractmethod
    def arrays(self, parameters: Parameters, track: Track) -> tuple[Tensor, Tensor, Tensor]:
        """The initial law, dynamics and table that `Chain` takes, with draws first."""

    @abstractmethod
    def forgetting(self, parameters: Parameters) -> Tensor:
        """A rate at which two filters draw together whatever is seen, (P,); it may be 0.

        After a time t, tanh(d / 4) is at most exp(-rate t), where d is the largest difference in
        the log odds that they give to two states (Birkhoff's contraction of Hilbert's metric).
        """

    @abstractmethod
    def law_from(
        self, parameters: Parameters, windows: Windows, cuts: Cuts, state: Tensor, since: np.ndarray
    ) -> Law:
        """`law`, given what `filtered` says of the cuts."""

    @abstractmethod
    def evolve(self, parameters: Parameters, state: Tensor, wait: Tensor) -> Tensor:
        """State probabilities (P, K, S) a `wait` (K,) later, with nothing more observed."""

    @abstractmethod
    def passage(self, parameters: Parameters, state: Tensor, goal: Tensor) -> Law:
        """The law of the wait from `state` (P, K, S) until the chain is in `goal` (S,)."""

    @abstractmethod
    def rank(self, values: Parameters) -> Tensor:
        """What interchangeable states are ordered by, (P, S)."""

    @property
    def layout_key(self) -> Hashable:
        return type(self), self.num_states

    # What both get

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.state_labels is not None:
            labels = tuple(map(as_label, np.atleast_1d(np.array(self.state_labels, dtype=object))))
            if np.ndim(self.state_labels) != 1 or not labels or None in labels:
                raise ModelError(
                    f"state_labels must give each state's outcome, such as (0, 0, 1, 1); got "
                    f"{self.state_labels!r}."
                )
            self._set(state_labels=labels)
        limits.check(self.num_states, "MAX_STATES", "hidden states", "Use fewer.")
        if self.gate is not None and not isinstance(self.gate, Gate):
            raise ModelError(f"gate must be a Gate or None, not {self.gate!r}.")
        if self.gate is not None and self.gate.label not in self.labels:
            raise ModelError(
                f"The gate's label, {self.gate.label!r}, is not in state_labels="
                f"{self.state_labels}. Give Gate(label=...) one of those, or use gate=None."
            )

    @property
    def labels(self) -> tuple[Any, ...]:
        """The distinct outcomes, sorted."""
        return tuple(sorted(set(self.state_labels or ()), key=lambda x: (isinstance(x, str), x)))

    @property
    def membership(self) -> np.ndarray:
        """Which states have each of `labels`, (labels, S)."""
        rows = [[own == label for own in self.state_labels or ()] for label in self.labels]
        return np.array(rows, dtype=bool).reshape(-1, self.num_states)

    def learn(self, windows: Windows) -> dict[str, Any]:
        ends = windows.end[self.label_index(windows) != UNKNOWN]
        return {"label_times": tuple(sorted({float(f(ends)) for f in (min, max) if len(ends)}))}

    def label_index(self, windows: Windows) -> np.ndarray:
        """Each sequence's position in `labels`, or `UNKNOWN`, (B,)."""
        given = windows.data.labels
        if given is None:
            return np.full(len(windows), UNKNOWN)
        index, distinct = pd.factorize(as_labels(given, len(windows)))
        known = [str(label) for label in self.labels]
        for k, label in enumerate(distinct):
            if str(label) not in known:
                raise DataError(
                    f"Sequence {windows.data.ids[np.argmax(index == k)]} has the label '{label}', "
                    f"which no state has: state_labels={self.state_labels}. Give a state that "
                    "label, or mark the outcome as unknown with None."
                )
        return np.array([*(known.index(str(label)) for label in distinct), UNKNOWN])[index]

    def closed_gates(self, windows: Windows) -> np.ndarray:
        """The labelled sequences whose gate is closed, (B,)."""
        labelled = self.label_index(windows) != UNKNOWN
        if self.gate is None or not labelled.any():
            return np.zeros(len(windows), dtype=bool)
        data = windows.data
        if data.token_roles != windows.schema.roles:
            data = data.replace(token_roles=windows.schema.roles)
        return labelled & self.gate.closed(data)

    def notes(self, windows: Windows) -> list[str]:
        """Sentences for `summary()`."""
        index = self.label_index(windows)
        if self.gate is None or (index == UNKNOWN).all():
            return []
        closed, own = self.closed_gates(windows), index == self.labels.index(self.gate.label)
        text = (
            f"The gate is closed for {closed.sum()} of {(index != UNKNOWN).sum()} labelled "
            f"sequences; {(closed & own).sum()} of them have the gate's label, {self.gate.label!r}."
        )
        doubt = " The fit has those reach it at their last step, whatever their scores show."
        return [text + doubt * bool((closed & own).any())]

    def track(self, windows: Windows) -> Track:
        return windows.cached(("track", self.layout_key), lambda: self.lay_out(windows))

    def chain(self, windows: Windows) -> Chain:
        """The chain with no constraint from labels or the gate."""
        return windows.cached(("chain", self.layout_key), lambda: self.track(windows).chain())

    def training_likelihood(self, windows: Windows) -> Likelihood:
        """The likelihood of all sequences together, over the paths that labels and gates allow."""

        def build() -> Likelihood:
            track, index = self.track(windows), self.label_index(windows)
            group = np.where(track.interval == HISTORY, HISTORY, 0)
            if not (known := index != UNKNOWN).any():
                return Likelihood.of(self.chain(windows), group, 1, self.num_states)
            allowed, masks = self.membership, [(track.offsets[1:][known] - 1, index[known])]
            if self.gate is not None:
                rows = np.flatnonzero(track.inner & self.closed_gates(windows)[track.sequence])
                masks.append((rows, np.full(len(rows), len(allowed))))
                allowed = np.vstack([allowed, ~allowed[self.labels.index(self.gate.label)]])
            return Likelihood.of(track.chain(allowed, *masks), group, 1, self.num_states)

        return windows.cached(("gated", self.layout_key, self.state_labels, self.gate), build)

    def log_likelihood(self, parameters: Parameters, windows: Windows, groups: Groups) -> Tensor:
        """The likelihood of the events alone: neither labels nor the gate enter."""
        track = self.track(windows)

        def build() -> Likelihood:
            group = np.where(track.interval == HISTORY, HISTORY, groups.index[track.interval])
            return Likelihood.of(self.chain(windows), group, groups.count, self.num_states)

        likelihood = windows.cached(("ungated", self.layout_key, groups), build)
        return likelihood(*self.arrays(parameters, track))

    def factors(self, parameters: Parameters, windows: Windows) -> dict[str, Tensor]:
        if len(windows.repeats):
            return super().factors(parameters, windows)
        arrays = self.arrays(parameters, self.track(windows))
        return {"events": self.training_likelihood(windows)(*arrays)[:, 0]}

    def check_paths(self, windows: Windows, parameters: Parameters) -> None:
        """Refuse a sequence with no path left, at parameters that allow all that the model does."""
        arrays = self.arrays(parameters, self.track(windows))
        values = self.training_likelihood(windows).by_sequence()(*arrays)[0]
        for b in np.flatnonzero(values == -np.inf)[:1]:
            raise DataError(
                f"No path of hidden states fits sequence {windows.data.ids[b]}: its label, its "
                "gate and the model's forbidden moves rule them all out. Allow more transitions, "
                "use gate=None, or drop its label."
            )

    def law(self, parameters: Parameters, windows: Windows, cuts: Cuts) -> Law:
        return self.law_from(parameters, windows, cuts, *self.filtered(parameters, windows, cuts))

    def filtered(
        self, parameters: Parameters, windows: Windows, cuts: Cuts
    ) -> tuple[Tensor, np.ndarray]:
        """The state after the last row that each cut has seen, (P, K, S), and that row's time."""
        chosen, index = np.unique(cuts.sequence, return_inverse=True)
        if len(chosen) < len(windows):  # so that the cost is that of these sequences alone
            seen = cuts.upto - windows.offsets[cuts.sequence]
            windows = windows.take(chosen)
            cuts = Cuts(index, windows.offsets[index] + seen, cuts.time)
        track, slowest = self.track(windows), self.forgetting(parameters).min().detach()
        chain, spans, since = track.leading_to(cuts, float((_FORGOTTEN / slowest).nan_to_num(inf)))
        return chain.filter(spans, *self.arrays(parameters, track)), since

    def align(self, values: dict[str, Tensor]) -> dict[str, Tensor]:
        """Sort by `rank` the states that neither labels nor priors tell apart."""
        rank = self.rank(values)
        order = torch.arange(self.num_states).expand_as(rank).clone()
        for states in self.interchangeable:
            order[:, states] = torch.tensor(states)[rank[:, states].argsort(dim=-1, stable=True)]
        if (order == torch.arange(self.num_states)).all():
            return values
        return self.complete(self.latent(self._reordered(values, order)))

    def _reordered(self, values: dict[str, Tensor], order: Tensor) -> dict[str, Tensor]:
        """Draws of the sites with their states in `order` (P, S), less those made of entries."""
        result = {}
        for name, site in self.all_sites.items():
            if not any(dim.endswith("_entry") for dim in site.dims):
                x = values[name]
                for axis, dim in enumerate(site.dims, 1):
                    if dim in STATE_DIMS:
                        index = order.reshape(len(x), *[1] * (x.ndim - 2), -1).movedim(-1, axis)
                        x = x.take_along_dim(index, axis)
                result[name] = x
        return result

    @cached_property
    def interchangeable(self) -> list[list[int]]:
        """The sets of states whose swap leaves the posterior as it is."""
        priors = {k: site.prior for k, site in self.all_sites.items() if site.derive is None}
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            probe = self.complete({name: prior.sample((1,)) for name, prior in priors.items()})

        def log_prior(values: dict[str, Tensor]) -> Tensor:
            return torch.stack([prior.log_prob(values[k]) for k, prior in priors.items()]).sum()

        first = list(range(self.num_states))
        labels = self.state_labels if self.label_times else None
        for i, j in combinations(range(self.num_states), 2):
            if first[i] != i or first[j] != j or (labels and labels[i] != labels[j]):
                continue
            order = torch.arange(self.num_states)
            order[i], order[j] = j, i
            swapped = self._reordered(probe, order[None])
            try:
                again = self.complete(self.latent(swapped))
            except ModelError:  # the swap breaks a mask
                continue
            kept = all(torch.allclose(again[name], x) for name, x in swapped.items())
            if kept and torch.isclose(log_prior(again), log_prior(probe), rtol=1e-10):
                first[j] = i
        return [[s for s, own in enumerate(first) if own == i] for i in set(first)]
