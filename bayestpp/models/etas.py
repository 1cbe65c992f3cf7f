"""The epidemic-type aftershock sequence (ETAS) model."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from math import inf, isfinite, log
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from bayestpp.data.windows import Cuts, Groups, Windows
from bayestpp.errors import DataError, ModelError
from bayestpp.models.base import Model
from bayestpp.models.etas_law import AftershockLaw, beta_of, gain_of
from bayestpp.models.magnitudes import SLACK, MagnitudeRange, on_grid, productivity, read_bin
from bayestpp.models.priors import HalfStudentT, around, number
from bayestpp.models.sites import Site, Values
from bayestpp.process.draws import Parameters
from bayestpp.process.numerics import times_wait
from bayestpp.scans.bridge import fused
from bayestpp.scans.etas import EtasScan
from bayestpp.scans.power_cuts import excitation_at, power_integral, seen_by
from bayestpp.scans.power_law import power_terms
from bayestpp.scans.records import previous_larger

_TYPICAL = {"alpha": 1.5, "p": 1.1, "b_value": 1.0, "productivity": 0.02}
_POSITIVE = constraints.positive


@dataclass(frozen=True, eq=False, repr=False)
class ETAS(Model):
    """Earthquakes that trigger aftershocks, which trigger their own (Ogata 1988).

    intensity(t) = `mu` + the sum over earlier events i of
    `K` exp(`alpha` (M_i - reference)) (t - t_i + `c`)^-`p`.

    All are scalars: `mu` is a rate, `c` a time, `alpha` per unit of magnitude, and `K` has the
    unit time^(p - 1). Any `p` > 0 will do. Magnitudes follow the Gutenberg-Richter law with
    `b_value`, in the Pyro factor "magnitudes"; `likelihood` covers times only, and `at` takes
    `b_value` as 1 if it is left out.

    Events of every type trigger alike, so a context type serves for earthquakes outside the study
    region. Several predictable types share the intensity in the proportions `type_probs`.

    Parameters
    ----------
    completeness_magnitude
        The catalogue holds every event from this magnitude up, and a smaller one is an error. By
        default the smallest in the training data.
    reference_magnitude
        The magnitude whose productivity is `K`; by default the completeness magnitude.
    magnitude_bin
        The step to which magnitudes were rounded, or 0; by default read from the training data.
    max_magnitude
        The largest magnitude in simulations and forecasts.
    lowest_magnitude
        The first value from completeness up that the rounding allows. `bind` sets it.

    Examples
    --------
    >>> process = ETAS(completeness_magnitude=3).at(mu=0.5, K=0.02, alpha=1.0, c=0.01, p=1.2)
    >>> bool(process.sample(until=100.0, seed=0).magnitudes.min() >= 3)
    True
    """

    _: KW_ONLY
    completeness_magnitude: float | None = None
    reference_magnitude: float | None = None
    magnitude_bin: float | None = None
    max_magnitude: float = 9.5
    lowest_magnitude: float | None = field(default=None, repr=False)

    target_accept: ClassVar[float | None] = 0.95

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_magnitude is None:
            self._set(max_magnitude=ETAS.max_magnitude)
        for name in ("completeness_magnitude", "reference_magnitude", "magnitude_bin"):
            if (value := getattr(self, name)) is not None:
                if not (isinstance(value, Real) and isfinite(value)):
                    raise ModelError(f"{name} must be a finite number, not {value!r}.")
                self._set(**{name: float(value)})
        if (self.magnitude_bin or 0) < 0:
            raise ModelError(f"magnitude_bin must be 0 or more, not {self.magnitude_bin}.")
        floors = [x for x in (self.completeness_magnitude, self.lowest_magnitude) if x is not None]
        if not (isinstance(self.max_magnitude, Real) and self.max_magnitude > max([-inf, *floors])):
            raise ModelError(
                f"max_magnitude is {self.max_magnitude!r}, but must be a number above the "
                f"completeness magnitude, {self.completeness_magnitude}."
            )
        self._set(max_magnitude=float(self.max_magnitude))

    @property
    def magnitudes(self) -> MagnitudeRange:
        """The magnitudes that new events can have."""
        if self.completeness_magnitude is None:
            raise ModelError(
                "The completeness magnitude is unknown: give completeness_magnitude, or call "
                "bind(data)."
            )
        lowest = self.lowest_magnitude
        lowest = self.completeness_magnitude if lowest is None else lowest
        return MagnitudeRange(lowest, self.magnitude_bin or 0.0, self.max_magnitude)

    @property
    def reference(self) -> float:
        """The magnitude whose productivity is `K`."""
        given = (self.reference_magnitude, self.completeness_magnitude)
        return next((x for x in given if x is not None), 0.0)

    def learn(self, windows: Windows) -> dict[str, Any]:
        sizes, completeness = magnitudes_of(windows), self.completeness_magnitude
        if completeness is None:
            if not len(sizes):
                raise DataError("The data hold no events, so give completeness_magnitude.")
            completeness = float(sizes.min())
        step = read_bin(sizes) if self.magnitude_bin is None else self.magnitude_bin
        lowest = completeness
        if step and on_grid(sizes, step):  # a threshold may lie between two values
            lowest = round(step * float(np.ceil((completeness - SLACK) / step)), 10)
        return {
            "completeness_magnitude": completeness,
            "reference_magnitude": replace(self, completeness_magnitude=completeness).reference,
            "magnitude_bin": step,
            "lowest_magnitude": lowest,
        }

    def check(self, windows: Windows) -> None:
        super().check(windows)
        sizes = magnitudes_of(windows)
        least = windows.cached("least magnitude", lambda: sizes.min(initial=inf))
        threshold = self.completeness_magnitude
        threshold = self.magnitudes.lowest if threshold is None else threshold
        if least < threshold - SLACK:
            small = np.flatnonzero(sizes < threshold - SLACK)
            raise DataError(
                f"{len(small):,} of {len(sizes):,} events lie below the completeness magnitude, "
                f"{threshold:g}: {windows.describe(small[0])}, of magnitude {sizes[small[0]]:g}. "
                "Drop them before reading the catalogue, or lower completeness_magnitude."
            )

    def sites(self) -> dict[str, Site]:
        scale = self.time_scale
        unitless = {"productivity": Site({}, around(0.004, 1.4))}
        return {
            "mu": Site({}, HalfStudentT(3, number(0.5 / scale)), unit=-1, near_zero=True),
            "alpha": Site({}, dist.Gamma(number(2.0), number(2.0)), constraints.real),
            "c": Site({}, around(0.03 * scale, 2.5), _POSITIVE, unit=1),
            "p": Site({}, around(1.1, 0.25), _POSITIVE),
            "K": Site({}, unit=None, parents=unitless, derive=self._K),
            "b_value": Site({}, around(1.0, 0.25), _POSITIVE, optional=True),
        } | self._type_sites()

    def _K(self, values: Values) -> Tensor:
        return values["productivity"] * self.K_per_productivity(values)

    def K_per_productivity(self, values: Values) -> Tensor:
        """`productivity` is K time_scale^(1 - p), for an event of the completeness magnitude."""
        above = self.reference - (self.completeness_magnitude or 0.0)
        return torch.exp((values["p"] - 1) * log(self.time_scale) + values["alpha"] * above)

    def _type_sites(self) -> dict[str, Site]:
        mask = self.target_mask()
        if (count := int(mask.sum())) < 2:
            return {}
        prior = dist.Dirichlet(torch.ones(count, dtype=torch.float64))
        site = Site({"type": len(mask)}, prior, constraints.simplex, optional=True)
        if mask.all():
            return {"type_probs": site}
        free = {"type_probs_free": Site({"type_probs_entry": count}, prior, constraints.simplex)}
        spread = torch.eye(len(mask), dtype=torch.float64)[mask]
        site = replace(site, prior=None, mask=mask, parents=free)
        return {"type_probs": replace(site, derive=lambda x: x["type_probs_free"] @ spread)}

    def latent(self, values: Mapping[str, Any]) -> dict[str, Tensor]:
        latent = super().latent(values)
        if "K" in values and "productivity" in self.all_sites:
            known = {name: number(x) for name, x in _TYPICAL.items()} | latent
            for name in ("alpha", "p"):
                if (fixed := self.all_sites[name].derive) is not None:
                    known[name] = fixed({})
            unit = self.K_per_productivity(known)
            latent["productivity"] = self.all_sites["K"].accept("K", values["K"]) / unit
        return latent

    def starts(self, windows: Windows, rng: np.random.Generator) -> list[dict[str, Tensor]]:
        """Typical values, with a short, a middling and a long `c`."""
        gap, starts = windows.mean_gap, []
        for c in (1e-3, 0.03, 1.0):
            values = {name: number(x) for name, x in _TYPICAL.items()}
            values |= {"mu": number(0.3 / gap), "c": number(c * gap)}
            values["K"] = self._K(values)
            latent = [k for k, site in self.all_sites.items() if site.derive is None]
            starts.append({name: values[name] for name in latent if name in values})
        return starts

    @property
    def law_size(self) -> int:
        return 100 + self.num_types

    def law(
        self, parameters: Parameters, windows: Windows, cuts: Cuts, reach: float = 0.0
    ) -> AftershockLaw:
        """The law after each cut; its history's exponentials cover waits up to `reach`."""
        c, p = parameters["c"][:, None], parameters["p"][:, None]
        sizes = magnitudes_of(windows)[seen_by(windows, cuts)] - self.reference
        weight, mix = productivity(parameters["alpha"], sizes)
        history = excitation_at(c, p, weight, windows, cuts, pooled=True, mix=mix, reach=reach)
        shares = _shares(parameters, windows.predictable)[:, None] * torch.tensor(
            windows.at_risk(cuts)
        )
        shares = shares.expand(len(c), -1, -1)
        return AftershockLaw(parameters, shares, history, self.magnitudes, self.reference)

    def log_likelihood(self, parameters: Parameters, windows: Windows, groups: Groups) -> Tensor:
        """That of the pooled events, plus each scored event's log share."""
        sizes = magnitudes_of(windows) - self.reference
        key = ("etas", groups, self.reference)
        scan = windows.cached(key, lambda: EtasScan(windows, groups, sizes))
        shares = _shares(parameters, windows.predictable)
        live = (shares @ torch.tensor(scan.risk_sets.T)).expand(len(parameters["mu"]), -1)
        kernel = (gain_of(parameters), parameters["alpha"], parameters["c"], parameters["p"])
        pooled = fused(scan, groups.count, parameters["mu"], *kernel, live)
        if windows.D == 1:
            return pooled
        group, kind, count = windows.cached(("etas tally", groups), lambda: _tally(windows, groups))
        terms = (count * shares.index_select(1, kind).log()).expand(len(pooled), -1)
        if groups.count == 1:
            return pooled + terms.sum(1, keepdim=True)
        return pooled.index_add(1, group, terms)

    def factors(self, parameters: Parameters, windows: Windows) -> dict[str, Tensor]:
        excess = magnitudes_of(windows)[windows.scored] - self.magnitudes.edge
        beta = beta_of(parameters)
        magnitudes = len(excess) * beta.log() - float(excess.sum()) * beta
        return super().factors(parameters, windows) | {"magnitudes": magnitudes}

    # What `forecast.structure` asks. Types' shares cancel out of who triggered whom.

    def baseline_curve(self, parameters: Parameters, t: Tensor) -> Tensor:
        """The background rate, (S, Q, D)."""
        rates = parameters["mu"][:, None] * _shares(parameters, self.predictable_mask.numpy())
        return rates[:, None].expand(-1, len(t), -1)

    def kernel_curve(self, parameters: Parameters, lag: Tensor) -> Tensor:
        """The kernel of an event of the reference magnitude, (S, Q, D, D)."""
        return self._by_pair(parameters, _omori(parameters, lag))

    def branching(self, parameters: Parameters) -> Tensor:
        """The mean number of direct aftershocks, (S, D, D); infinite if `p` is 1 or less."""
        alpha, sizes = parameters["alpha"], self.magnitudes
        mean = sizes.mean_productivity(alpha, beta_of(parameters))
        gain = gain_of(parameters) * mean * torch.exp(alpha * (sizes.lowest - self.reference))
        area = power_integral(number(0.0), number(inf), parameters["c"], parameters["p"])
        return self._by_pair(parameters, times_wait(gain, area)[:, None])[:, 0]

    def _by_pair(self, parameters: Parameters, values: Tensor) -> Tensor:
        """Share `values` (S, Q) out over targets, and repeat them over sources."""
        shares = _shares(parameters, self.predictable_mask.numpy())[:, None]
        return times_wait(shares, values[..., None])[..., None].expand(-1, -1, -1, self.num_types)

    def causes(self, parameters: Parameters, windows: Windows) -> tuple[Tensor, Tensor]:
        """Each scored event's chance of being background, and its pooled intensity, (S, E)."""
        weight = self._weight(parameters, magnitudes_of(windows))
        gain = gain_of(parameters)[:, None, None].expand(-1, windows.D, 1)
        mu, c, p = parameters["mu"][:, None], parameters["c"], parameters["p"]
        rate = mu + power_terms(gain, c, p, weight, windows, windows.whole)[0]
        return mu / rate, rate

    def rivals(self, windows: Windows, parameters: Parameters) -> Iterator[tuple[np.ndarray, ...]]:
        """An event loses to any later one that is as productive, so only records compete."""
        events = np.flatnonzero(windows.scored)
        owner = windows.data.sequence_index[events]
        latest = windows.locate(owner, windows.times[events], inclusive=False) - 1
        for sign in (1, -1) if (parameters["alpha"] < 0).any() else (1,):
            previous = previous_larger(sign * magnitudes_of(windows))
            rows, rival = np.arange(len(events)), latest
            while (own := rival >= windows.offsets[owner[rows]]).any():
                yield rows[own], rival[own]
                rows, rival = rows[own], previous[rival[own]]

    def influence(
        self, parameters: Parameters, windows: Windows, child: np.ndarray, parent: np.ndarray
    ) -> Tensor:
        """What each `parent` adds to the pooled intensity of its `child`, (S, n)."""
        lag = torch.tensor(windows.times[child] - windows.times[parent])
        return self._weight(parameters, magnitudes_of(windows)[parent]) * _omori(parameters, lag)

    def _weight(self, parameters: Parameters, magnitudes: np.ndarray) -> Tensor:
        return torch.exp(parameters["alpha"][:, None] * torch.tensor(magnitudes - self.reference))


def _omori(parameters: Parameters, lag: Tensor) -> Tensor:
    """K (lag + c)^-p, (S, Q)."""
    K, c, p = (parameters[name][:, None] for name in ("K", "c", "p"))
    return K * torch.exp(-p * torch.log(lag + c))


def magnitudes_of(windows: Windows) -> np.ndarray:
    """Every event's magnitude, (N,)."""
    if windows.data.magnitudes is not None:
        return windows.data.magnitudes
    if len(windows.times):
        raise DataError(
            "ETAS needs each event's magnitude, and these data have none. Give magnitude= to "
            "read_events, or magnitudes= to MVEventData."
        )
    return np.empty(0)


def _shares(parameters: Parameters, predictable: np.ndarray) -> Tensor:
    """Each type's share of the intensity, (S or 1, D); equal unless `type_probs` is given."""
    equal = predictable / max(predictable.sum(), 1)
    return parameters.get("type_probs", torch.tensor(equal)[None])


def _tally(windows: Windows, groups: Groups) -> list[Tensor]:
    """Each pair of a group and a type that has scored events, and how many."""
    events = np.flatnonzero(windows.scored)
    cells = groups.index[windows.intervals.of(events)] * windows.D + windows.types[events]
    cells, counts = np.unique(cells, return_counts=True)
    return [torch.tensor(x) for x in (*divmod(cells, windows.D), counts.astype(float))]
