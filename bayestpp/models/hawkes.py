"""The Hawkes process."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, InitVar, dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayestpp.data.windows import Cuts, Groups, Windows
from bayestpp.errors import ModelError
from bayestpp.models.excitation import linked
from bayestpp.models.excitation.added_law import AddedLaw
from bayestpp.models.excitation.base import Excitation
from bayestpp.models.excitation.decay_law import DecayLaw
from bayestpp.models.excitation.linked_law import LinkedLaw
from bayestpp.models.excitation.start import newton_start
from bayestpp.models.parts import excited
from bayestpp.models.parts.background import WithBaseline
from bayestpp.models.parts.kernels import Exponential, Kernel
from bayestpp.models.parts.links import LINKS, Link
from bayestpp.models.priors import number
from bayestpp.models.sites import Site, expand
from bayestpp.process.draws import Parameters, blocks, num_draws
from bayestpp.process.law import Law
from bayestpp.scans.bridge import fused
from bayestpp.scans.exponential import exponential_scan
from bayestpp.scans.rows import rows_of


@dataclass(frozen=True, eq=False, repr=False)
class Hawkes(WithBaseline):
    """A self-exciting process: the baseline, plus a kernel for each earlier event (Hawkes 1971).

    By default, intensity_d(t) = `mu`[d] + the sum over earlier events, of type s at time t_j, of
    `alpha`[d, s] `beta` exp(-`beta` (t - t_j)). Covariates and a frailty multiply the baseline.

    Parameters
    ----------
    baseline, kernel
        By default `Constant()` and `Exponential()`. See `Model` for the other keywords.
    link
        "softplus", "relu" or "exp" lets `alpha` be negative, so that events can inhibit. With f
        the link and T the `time_scale`, the intensity is f(f^-1(T baseline) + T kernels) / T.
    frailty
        Whether each sequence has its own unobserved gamma multiplier; not with a link.
    decay, mask, sparse
        Short for the kernel's options of those names.

    Examples
    --------
    >>> process = Hawkes().at(mu=[0.5], alpha=[[0.5]], beta=2.0)
    >>> len(process.sample(num_steps=100, seed=0)[0])
    100
    """

    _: KW_ONLY
    kernel: Kernel = field(default_factory=Exponential)
    link: str | None = None
    decay: InitVar[str | None] = None
    mask: InitVar[Any] = None
    sparse: InitVar[bool | None] = None

    def __post_init__(self, decay: str | None, mask: Any, sparse: bool | None) -> None:  # type: ignore[override]
        if not isinstance(self.kernel, Kernel):
            raise ModelError(f"kernel must be a Kernel, such as PowerLaw(), not {self.kernel!r}.")
        if self.link not in (None, *LINKS):
            raise ModelError(f"link must be None or one of {list(LINKS)}, not {self.link!r}.")
        if self.link and self.frailty:
            raise ModelError("A frailty cannot be combined with a link. Leave out one of them.")
        if decay is not None and not isinstance(self.kernel, Exponential):
            raise ModelError(f"decay is an option of Exponential, not of {self.kernel!r}.")
        given = {"decay": decay, "mask": mask, "sparse": sparse}
        if options := {name: x for name, x in given.items() if x is not None}:
            self._set(kernel=replace(self.kernel, **options))
        if self.D is None and self.kernel.mask is not None:
            self._set(D=len(self.kernel.mask))
        super().__post_init__()

    def sites(self) -> dict[str, Site]:
        background, kernel = super().sites(), self.kernel.sites(self)
        if both := dict(expand(background)).keys() & dict(expand(kernel)).keys():
            raise ModelError(f"The baseline and the kernel both have a site {both.pop()!r}.")
        return background | kernel

    def excitation(self, parameters: Parameters) -> Excitation:
        """The kernel at these draws."""
        return self.kernel.excitation(self, parameters)

    @property
    def _is_plain(self) -> bool:
        """Whether one fused scan gives the likelihood, and compiled code simulates."""
        return self.has_plain_background and type(self.kernel) is Exponential and not self.link

    @property
    def law_size(self) -> int:
        size = self.kernel.size(self.num_types) + self.frailty * excited.NODES
        return size * (16 if self.link else 1)

    def law(self, parameters: Parameters, windows: Windows, cuts: Cuts) -> Law:
        if self._is_plain:
            return self._plain_law(parameters, windows, cuts)
        excitation, at_risk = self.excitation(parameters), torch.tensor(windows.at_risk(cuts))
        background, trail = self.background(windows), excitation.trail(windows, cuts)
        if self.frailty:
            felt = self._felt(excitation, windows, cuts)
            return AddedLaw(
                excited.law(background, parameters, cuts, felt), excitation, trail, at_risk
            )
        base = background.law(parameters, cuts)
        if self.link:
            link = Link(self.link, self.time_scale)
            return LinkedLaw(base, excitation, trail, at_risk, link)
        return AddedLaw(base, excitation, trail, at_risk)

    def _plain_law(self, parameters: Parameters, windows: Windows, cuts: Cuts) -> DecayLaw:
        kernel: Any = self.kernel
        mu, beta = parameters["mu"][:, None], kernel.rates(parameters["beta"])
        if len(windows.times) or torch.is_grad_enabled():
            pending = kernel.excitation(self, parameters).pending(windows, cuts)[0]
        else:  # a simulation from scratch, where each torch call shows
            pending = mu.new_zeros(len(mu), len(cuts), windows.D, beta.shape[2])
        if not (at_risk := windows.at_risk(cuts)).all():
            mu, pending = mu * torch.tensor(at_risk), pending * torch.tensor(at_risk)[..., None]
        return DecayLaw(mu.expand(-1, len(cuts), -1), pending, parameters["alpha"], beta)

    def log_likelihood(self, parameters: Parameters, windows: Windows, groups: Groups) -> Tensor:
        if self._is_plain and isinstance(self.kernel, Exponential):
            mu, alpha, beta = parameters["mu"], parameters["alpha"], parameters["beta"]
            shared = self.kernel.decay == "shared"
            beta = beta if shared else self.kernel.rates(beta).expand_as(alpha)
            scan = exponential_scan(rows_of(windows, groups), shared=shared)
            return fused(scan, groups.count, mu, alpha, beta)
        parts = [
            self._log_likelihood(some, windows, groups)
            for some in self._blocks(parameters, windows)
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def _blocks(self, parameters: Parameters, windows: Windows) -> Iterator[Parameters]:
        simple = not self.link and type(self.excitation(parameters)) is not Excitation
        cost = len(windows.intervals) * (windows.D if simple else self.law_size)
        for some in blocks(num_draws(parameters), cost):
            yield {name: x[some] for name, x in parameters.items()}

    def _log_likelihood(self, parameters: Parameters, windows: Windows, groups: Groups) -> Tensor:
        background, excitation = self.background(windows), self.excitation(parameters)
        at_events, spent = excitation.terms(windows, groups)
        if self.frailty:
            if windows.from_beginning is not windows:
                at_events = self._felt(excitation, windows)
            return excited.log_likelihood(background, parameters, groups, at_events) - spent
        if self.link:
            link = Link(self.link, self.time_scale)
            logs = link.log_rate(background.rates(parameters), at_events)
            silence = linked.integrals(link, excitation, background, parameters, groups)
        else:
            logs = (background.rates(parameters) + at_events).log()
            silence = background.integrals(parameters, groups) + spent
        if groups.count == 1:
            return logs.sum(1, keepdim=True) - silence
        group = groups.index[windows.intervals.of(background.scored)]
        return (-silence).index_add(1, torch.tensor(group), logs)

    def _felt(self, excitation: Excitation, windows: Windows, cuts: Cuts | None = None) -> Tensor:
        """The excitation at the events that tell of the frailty, history included."""
        count = len(excited.events_for(windows, cuts))
        if cuts is not None and np.ptp(cuts.sequence) + 1 < len(windows):
            windows = windows.take(slice(cuts.sequence[0], cuts.sequence[-1] + 1))
        whole = windows.from_beginning
        return excitation.terms(whole, whole.whole)[0][:, :count]

    def kernel_curve(self, parameters: Parameters, lag: Tensor) -> Tensor:
        """This and the next four methods are those of `forecast.structure.Triggering`."""
        each = self.excitation(parameters)
        draw, _, target, source = np.ogrid[: each.S, :1, : each.D, : each.D]
        heights = each.height(lag[None, :, None, None], draw, target, source)
        return heights.expand(each.S, -1, each.D, each.D) * self.predictable_mask[:, None]

    def branching(self, parameters: Parameters) -> Tensor:
        return self.excitation(parameters).matrix() * self.predictable_mask[:, None]

    def causes(self, parameters: Parameters, windows: Windows) -> tuple[Tensor, Tensor]:
        if self.link:
            raise ModelError("Under a link, causes do not add up, so an event has no one parent.")
        background, excitation = self.background(windows), self.excitation(parameters)
        if self.frailty:
            inverse = excited.inverse_rates(
                background, parameters, felt := self._felt(excitation, windows)
            )
            scored = np.searchsorted(excited.events_for(windows), background.scored)
            return (1 - felt * inverse).clamp(min=0.0)[:, scored], 1 / inverse[:, scored]
        rates = background.rates(parameters)
        total = rates + excitation.terms(windows, windows.whole)[0]
        return rates / total, total

    def rivals(self, windows: Windows, parameters: Parameters) -> Iterator[tuple[np.ndarray, ...]]:
        return self.excitation(parameters).rivals(windows)

    def influence(
        self, parameters: Parameters, windows: Windows, child: np.ndarray, parent: np.ndarray
    ) -> Tensor:
        each, lag = self.excitation(parameters), windows.times[child] - windows.times[parent]
        draw = np.arange(each.S)[:, None]
        return each.height(torch.tensor(lag), draw, windows.types[child], windows.types[parent])

    def starts(self, windows: Windows, rng: np.random.Generator) -> list[dict[str, Tensor]]:
        """Half the events as background, at the kernel's speeds; under a link, all of them."""
        if self.link and "mu" in self.all_sites:
            form = {k: torch.ones(1, *x.shape).double() for k, x in self.parameter_sites.items()}
            link = Link(self.link, self.time_scale)
            if (found := newton_start(link, self.excitation(form), windows)) is not None:
                return [self.latent(found)]
        counts = np.bincount(windows.types[windows.scored], minlength=self.num_types) + 0.5
        share, children = number(counts / counts.sum()), 1e-3 if self.link else 0.5
        values, sites = {}, self.parameter_sites
        if self.baseline.level == "mu":
            values["mu"] = (1 - children) * share / windows.mean_gap
        if "alpha" in sites and list(sites["alpha"].dims)[:2] == ["target", "source"]:
            ones = torch.ones(sites["alpha"].shape, dtype=torch.float64)
            values["alpha"] = (ones.movedim(0, -1) * children * share).movedim(-1, 0) / ones[
                0, 0
            ].sum()
        return [self.latent(values | x) for x in self.kernel.starts(self, windows.mean_gap)]
