"""The self-correcting process."""

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from math import inf
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from bayestpp.data.windows import Cuts, Groups, Windows
from bayestpp.errors import ModelError
from bayestpp.models.parts.background import WithBackground
from bayestpp.models.parts.baseline import Baseline
from bayestpp.models.parts.baselines import Constant, growth, per_type
from bayestpp.models.priors import HalfStudentT, number
from bayestpp.models.sites import Site
from bayestpp.process.draws import Parameters
from bayestpp.process.law import Law
from bayestpp.process.paths import Paths, Plan, compiled
from bayestpp.scans.bridge import fused
from bayestpp.scans.correcting import correcting_scan, simulate_correcting


@dataclass(frozen=True, eq=False, repr=False)
class SelfCorrecting(WithBackground):
    """A rate that climbs with time and drops at each event (Isham and Westcott 1979).

    intensity_d(t) = `mu`[d] exp(`growth`[d] t - the sum over s of `alpha`[d, s] N_s(t)), where t
    counts from the origin, or else the first event, and N_s(t) counts earlier events of type s.
    Events come more regularly than at random, at a long-run rate of `growth` / `alpha` if there
    is one type. Covariates x multiply `mu`[d] by exp(x . `coef`[d]).

    Parameters
    ----------
    mean_rates, span
        Each type's rate and the longest history, which `bind` reads from the training data. The
        default prior of `growth` is on `drift` = `growth` - `alpha` @ `mean_rates`, over that
        span. See `Model` for the other keywords.

    Examples
    --------
    >>> process = SelfCorrecting().at(mu=[1.0], growth=[2.0], alpha=[[0.5]])
    >>> round(len(process.sample(until=1000.0, seed=0)[0]), -2)
    4000
    """

    _: KW_ONLY
    mean_rates: tuple[float, ...] | None = field(default=None, repr=False)
    span: float | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.frailty:
            raise ModelError(
                "SelfCorrecting takes no frailty: a multiplier would only change its first few "
                "gaps. For regular events whose rate differs by sequence, use Renewal."
            )
        super().__post_init__()

    @property
    def shape_in_time(self) -> Baseline:
        return Constant()

    def learn(self, windows: Windows) -> dict[str, Any]:
        spans = windows.end - windows.beginning.time
        rates = np.bincount(windows.types, minlength=windows.D) / (spans.sum() or self.time_scale)
        own = {"mean_rates": tuple(rates.tolist()), "span": float(spans.max()) or self.time_scale}
        return super().learn(windows) | {k: getattr(self, k) or x for k, x in own.items()}

    def sites(self) -> dict[str, Site]:
        D, targets = self.num_types, self.target_mask()[:, None]
        rates = number(self.mean_rates or (1 / (D * self.time_scale),) * D)
        prior = dist.StudentT(number(4.0), number(0.0), number(3 / (self.span or self.time_scale)))
        drift = per_type(self, prior, -1, constraints.real)
        drop = HalfStudentT(3, number(1 / D))
        return super().sites() | {
            "alpha": Site({"target": D, "source": D}, drop, mask=targets, near_zero=True),
            "growth": replace(
                drift,
                prior=None,
                parents={"drift": drift},
                derive=lambda values: values["drift"] + values["alpha"] @ rates,
            ),
        }

    def _levels(self, parameters: Parameters, windows: Windows, rows: Any) -> Tensor:
        """The log rates at the start for some rows of the design, (S, rows, D)."""
        mu, design = parameters["mu"][:, None], self.background(windows).design[rows]
        level = torch.where(mu > 0, mu, 1.0).log().masked_fill(mu == 0, -inf)
        if design.size:
            return level + torch.tensor(design) @ parameters["coef"].mT
        return level.expand(-1, len(design), -1)

    def law(self, parameters: Parameters, windows: Windows, cuts: Cuts) -> Law:
        N, slope, alpha = len(windows.times), parameters["growth"], parameters["alpha"]
        keys = windows.cached("by_type", lambda: np.sort(windows.types * N + np.arange(N)))
        ends = np.stack([windows.offsets[cuts.sequence], cuts.upto])[..., None]
        before, seen = np.searchsorted(keys, ends + N * np.arange(windows.D))
        age = torch.tensor(np.maximum(cuts.time - windows.beginning.time[cuts.sequence], 0.0))
        level = self._levels(parameters, windows, self.background(windows).row[cuts.sequence])
        level = level + slope[:, None] * age[:, None] - number(seen - before) @ alpha.mT
        return CorrectingLaw(
            level.masked_fill(torch.tensor(~windows.at_risk(cuts)), -inf), slope, alpha
        )

    def log_likelihood(self, parameters: Parameters, windows: Windows, groups: Groups) -> Tensor:
        def build() -> Any:
            intervals, (sets, risk) = windows.intervals, windows.risk_sets
            age = intervals.cuts.time - windows.beginning.time[intervals.cuts.sequence]
            events = windows.types, windows.scored, windows.offsets, background.row
            spans = intervals.offsets, intervals.cuts.upto, age, intervals.length, groups.index
            return partial(correcting_scan, *(np.array(x) for x in (*events, *spans, risk, sets)))

        background = self.background(windows)
        level = self._levels(parameters, windows, slice(None))
        scan = background.cached(("correcting", groups), build)
        return fused(scan, groups.count, level, parameters["growth"], parameters["alpha"])

    def starts(self, windows: Windows, rng: np.random.Generator) -> list[dict[str, Tensor]]:
        """Nearly a Poisson process: stronger correction can overflow on data that lack it."""
        weak = self.time_scale / (self.span or self.time_scale)
        values = {"alpha": torch.full((windows.D, windows.D), weak), "drift": np.zeros(windows.D)}
        return [self.latent({k: x for k, x in values.items() if k in self.all_sites})]


class CorrectingLaw(Law):
    """hazard[d](w) = exp(`level`[d] + `slope`[d] w), with `level` (S, K, D) and `slope` (S, D)."""

    def __init__(self, level: Tensor, slope: Tensor, alpha: Tensor) -> None:
        self.level, self.slope, self.alpha = level, slope, alpha
        self.shape = (level.shape[0], level.shape[1])

    def hazard(self, wait: Tensor) -> Tensor:
        rise = (self.slope[:, None, None] * wait[..., None]).clamp(max=1e300)
        return (self.level[:, :, None] + rise).clamp(max=700.0).exp()

    def cumulative(self, wait: Tensor) -> Tensor:
        slope, wait = self.slope[:, None, None], wait[..., None]
        forever = wait.isinf() & (slope >= 0) & (self.level[:, :, None] > -inf)
        wait = torch.where(forever, 0.0, wait.clamp(max=1e300))
        # Integrate down from the higher end, so that a rate that starts below range is not lost.
        top = self.level[:, :, None] + (slope * wait).clamp(0.0, 1e300)
        values = top.clamp(max=600.0).exp() * growth(torch.where(slope > 0, -slope, slope), wait)
        return values.masked_fill(forever, inf)

    def simulate(self, plan: Plan, rng: np.random.Generator) -> Paths:
        return compiled(simulate_correcting, self.level, self.slope, self.alpha, plan, rng)
