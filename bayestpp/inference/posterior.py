"""What `fit` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from bayestpp.inference import diagnostics
from bayestpp.models.base import Model
from bayestpp.process.draws import num_draws
from bayestpp.process.process import Process

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from bayestpp.forecast.forecast import Forecast


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """A fitted model: draws of its parameters, and all that follows from them.

    Attributes
    ----------
    model
        Bound to the training data.
    samples
        Site name to tensor; draws come first, one chain after another. A MAP fit has one draw.
    data
        The training data.
    method
        "nuts", "svi" or "map".
    chains
        How many chains of equal length the draws make up.
    stats
        The sampler's record, (chains, draws) each; empty unless the draws are Markov chains.
    notes
        Sentences that `summary()` shows.
    fit_problems
        What the method itself reported; `problems` adds what the chains show.
    trace
        The optimiser's record, such as "loss" by step.
    resolution
        The step to which the training times were rounded, or 0 if they count as exact.
    metadata
        Plain values that are saved with the fit; the command line keeps its columns in "reading".
    """

    model: Model
    samples: Mapping[str, Tensor]
    data: Any
    method: str = "nuts"
    chains: int = 1
    stats: Mapping[str, np.ndarray] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    fit_problems: tuple[str, ...] = ()
    trace: Mapping[str, np.ndarray] = field(default_factory=dict)
    resolution: float = 0.0
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return num_draws(self.samples)

    def __getstate__(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self)}  # without what is cached

    def __repr__(self) -> str:
        chains, draws = self.shape
        size = f"{chains} chains of {draws:,} draws" if chains > 1 else f"{draws:,} draws"
        events = int(self.model.num_scored_events(self.data).sum())
        return (
            f"Posterior({type(self.model).__name__} by {self.method.upper()} on {events:,} events; "
            f"{size if len(self) > 1 else 'one point'} of {', '.join(self.samples)}"
            f"{'; NOT CONVERGED, see summary()' if self.problems else ''})"
        )

    @property
    def shape(self) -> tuple[int, int]:
        """Chains, and draws in each."""
        return self.chains, len(self) // self.chains

    def by_chain(self) -> dict[str, np.ndarray]:
        """`samples` as (chains, draws, ...) arrays."""
        return {k: x.unflatten(0, self.shape).numpy(force=True) for k, x in self.samples.items()}

    @cached_property
    def process(self) -> Process:
        """The model at all the draws, which lead each of its results."""
        return self.model.at(**{name: self.samples[name] for name in self.model.parameter_sites})

    @cached_property
    def idata(self) -> Any:
        """For ArviZ: `posterior`, `sample_stats`, `log_likelihood` and `observed_data`."""
        from bayestpp.inference.arviz import container
        from bayestpp.inference.idata import groups

        return container(groups(self))

    @cached_property
    def mixing(self) -> diagnostics.Mixing:
        """Each site's bulk ESS and R-hat; empty unless the draws are Markov chains."""
        return diagnostics.mixing(self.by_chain()) if "diverging" in self.stats else {}

    @cached_property
    def problems(self) -> tuple[str, ...]:
        """Reasons to doubt the draws, each with a remedy."""
        if "diverging" not in self.stats:
            return self.fit_problems
        return self.fit_problems + diagnostics.problems(self.mixing, self.stats["diverging"])

    @property
    def converged(self) -> bool:
        return not self.problems

    @property
    def verdict(self) -> str:
        """Whether the fit converged, in words."""
        if self.problems:
            return " ".join(["Not converged.", *self.problems])
        if self.mixing:
            return (
                f"Converged: no divergences, R-hat at most {diagnostics.MAX_RHAT}, and at least "
                f"{diagnostics.MIN_ESS_PER_CHAIN} effective draws a chain."
            )
        return "No problem with convergence was found."

    def summary(self, prob: float = 0.9) -> "pd.DataFrame":
        """A row for each parameter, less structural zeros; it prints with `notes` and `verdict`.

        The columns are `mean`, `sd`, `lower` and `upper` (equal-tailed, holding `prob`),
        `ess_bulk` and `r_hat` (for Markov chains), and `unit`.
        """
        from bayestpp.inference.summary import summarise

        return summarise(self, prob)

    def forecast(self, ts: Any = None, prob: float = 0.9) -> "Forecast":
        """What comes after each sequence of `ts`, or of the training data, with `prob` bands."""
        from bayestpp.forecast.registry import forecast_for

        return forecast_for(self.process, self.data if ts is None else ts, prob)

    def baseline(self, t: Any, prob: float = 0.9) -> "xr.Dataset":
        """The background rate at times `t`, with a band, by `time` and `type`."""
        return _structure().baseline(self.process, t, prob)

    def kernel(self, lag: Any, prob: float = 0.9) -> "xr.Dataset":
        """What an event adds to the intensity later, with a band, by `lag`, `target`, `source`."""
        return _structure().kernel(self.process, lag, prob)

    def branching_matrix(self, prob: float = 0.9) -> "xr.Dataset":
        """The mean number of direct children, with a band, by `target` and `source`."""
        return _structure().branching_matrix(self.process, prob)

    def spectral_radius(self, prob: float = 0.9) -> "xr.Dataset":
        """Its spectral radius, with a band; `prob_unstable` is the chance of 1 or more."""
        return _structure().spectral_radius(self.process, prob)

    def parents(self, data: Any = None, prob: float = 0.9) -> "xr.Dataset":
        """Each event's chance of being background, with a band, and its likeliest `parent`.

        By default for the training data; see `bayestpp.forecast.structure.parents`.
        """
        return _structure().parents(self.process, self.data if data is None else data, prob)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one netCDF file, training data included, which `load` and ArviZ open.

        An existing file is replaced only once the new one is whole.
        """
        from bayestpp.inference.storage import save

        save(self, path)


def _structure() -> Any:
    from bayestpp.forecast import structure  # late, as it imports xarray

    return structure


def shown_sites(model: Model) -> list[str]:
    """Every site but the `<name>_free` ones, which repeat the entries of masked sites."""
    helpers = {f"{name}_free" for name in model.all_sites}
    return [name for name in model.all_sites if name not in helpers]
