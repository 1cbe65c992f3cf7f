"""What a fitting method is given, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from torch import Tensor

from bayestpp.errors import ModelError
from bayestpp.inference.engine import Target
from bayestpp.models.base import Model

_LEAST = {"draws": 1, "chains": 1, "warmup": 1, "cores": 1, "steps": 1}


@dataclass(frozen=True)
class Options:
    """The keywords of `fit`, checked. None leaves a choice to the method.

    `rng` is the one source of randomness. A method that uses torch's generator seeds it from
    `rng`, inside `torch.random.fork_rng`. `target` stands in for the model's own posterior, and
    `starts` for its starting values.
    """

    draws: int = 1000
    warmup: int | None = None
    chains: int = 4
    cores: int | None = None
    target_accept: float | None = None
    init: Mapping[str, Any] | None = None
    steps: int | None = None
    validation: Any = None
    progress: bool = True
    target: Target | None = None
    starts: list[dict[str, Tensor]] | None = None
    rng: np.random.Generator = field(default_factory=np.random.default_rng)

    def __post_init__(self) -> None:
        for name, least in _LEAST.items():
            value = getattr(self, name)
            if value is None and name not in ("draws", "chains"):
                continue
            if not isinstance(value, Integral) or value < least:
                raise ModelError(f"{name} must be a whole number, {least} or more, not {value!r}.")
        if self.target_accept is not None and not 0 < self.target_accept < 1:
            raise ModelError(f"target_accept must lie between 0 and 1, not {self.target_accept}.")
        if self.init is not None and not isinstance(self.init, Mapping):
            raise ModelError(f"init must map site names to values; got {self.init!r}.")

    def latent_init(self, model: Model) -> dict[str, Tensor]:
        """`init` as values of latent sites; it may name no others."""
        init = self.init or {}
        if unused := [name for name, x in init.items() if not model.latent({name: x})]:
            latent = [name for name, site in model.all_sites.items() if site.derive is None]
            raise ModelError(f"init gives {unused}, which are fixed or derived; give {latent}.")
        return model.latent(init)

    def seed(self) -> int:
        """A fresh seed from `rng`."""
        return int(self.rng.integers(2**63))


@dataclass(frozen=True)
class Result:
    """The outcome of a fitting method.

    Parameters
    ----------
    latent
        Values of the latent sites, (chains, draws, ...) each. `model.latent(values)` gives them
        from parameter values. A point estimate is one chain of one draw.
    model
        Replaces the model, when fitting changed it (a trained network's weights).
    stats
        The sampler's record, (chains, draws) each. With "diverging" among them the draws count as
        Markov chains, and are checked as such.
    notes
        Sentences for `summary()`.
    problems
        Sentences with a remedy; they are raised as a `ConvergenceWarning`.
    trace
        The optimiser's record, such as "loss" by step.
    aligned
        Whether to keep hidden states in the order that they have, and skip `model.align`.
    """

    latent: Mapping[str, Tensor]
    model: Model | None = None
    stats: Mapping[str, np.ndarray] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    trace: Mapping[str, np.ndarray] = field(default_factory=dict)
    aligned: bool = False
