"""Sequence covariates, as the columns of a proportional-hazards design."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyro.distributions as dist
from pyro.distributions import constraints
from torch import Tensor

from bayestpp import limits
from bayestpp.data.events import EventDataset
from bayestpp.errors import DataError
from bayestpp.models.base import Model
from bayestpp.models.parts.baseline import Baseline
from bayestpp.models.priors import number
from bayestpp.models.sites import Site
from bayestpp.scans.linear import distinct

_FAR = 50.0  # standard deviations from 0, beyond which exp(x * coef) could overflow


@dataclass(frozen=True)
class Covariate:
    """One column of the training data's covariates.

    Attributes
    ----------
    name
        None if the column is known by its position alone.
    levels
        A category's values; the first is the reference. None for a number.
    mean, spread
        The mean of each column of the design, and the change in it that the prior refers to.
    zero
        The value at which a number has no effect. It is 0, unless the values lie so far from 0,
        as calendar years do, that the baseline there would leave floating-point range.
    """

    name: str | None = None
    levels: tuple[str, ...] | None = None
    mean: tuple[float, ...] = (0.0,)
    spread: float = 1.0
    zero: float = 0.0

    def __repr__(self) -> str:
        if self.levels is not None:
            return f"{self.name} (against {self.levels[0]})"
        return f"{self.name or 'x'}" + (f" (from {self.zero:.15g})" if self.zero else "")

    @property
    def labels(self) -> list[str | None]:
        if self.levels is None:
            return [self.name]
        return [f"{self.name}[{level}]" for level in self.levels[1:]]


Covariates = tuple[Covariate, ...]


def learn(data: EventDataset) -> Covariates:
    """The names, levels and scales of a data set's covariates."""
    if data.covariates is None:
        return ()
    learnt = []
    for name, values in data.covariates.items():
        _refuse_missing(data, name, values)
        if _is_number(values):
            x = _numbers(data, name, values)
            spread = float(x.std()) if len(np.unique(x)) > 2 else float(np.ptp(x))
            spread = spread or abs(float(x[0])) or 1.0
            zero = float(np.sort(x)[len(x) // 2]) if abs(x.mean()) > _FAR * spread else 0.0
            learnt.append(Covariate(str(name), None, (float(x.mean()) - zero,), spread, zero))
            continue
        shares = values.value_counts(normalize=True, sort=False)
        shares = shares[shares > 0]
        shares.index = shares.index.map(str)
        shares = shares if values.dtype == "category" else shares.sort_index()
        remedy = f"Is {name!r} an identifier rather than a category?"
        limits.check(len(shares), "MAX_COVARIATES", "levels of a covariate", remedy)
        learnt.append(Covariate(str(name), tuple(shares.index), tuple(map(float, shares.iloc[1:]))))
    width = sum(len(x.mean) for x in learnt)
    limits.check(width, "MAX_COVARIATES", "covariate columns", "Use fewer covariates.")
    return tuple(learnt)


def design(covariates: Covariates, data: EventDataset) -> tuple[np.ndarray, np.ndarray]:
    """The R distinct rows of the design, (R, P), and each sequence's row, (B,)."""
    if not covariates and data.covariates is None:
        return np.zeros((1, 0)), np.zeros(len(data), dtype=np.int64)
    pairs = list(zip(covariates, _matched(covariates, data), strict=True))
    codes = [_encode(covariate, data, values) for covariate, values in pairs]
    chosen, row = distinct(np.zeros(len(data)), *codes)
    size = len(chosen) * sum(len(x.mean) for x in covariates)
    limits.check(size, "MAX_VALUES", "covariate values", "Merge rare categories.")
    columns = [
        x[chosen, None] == np.arange(1, len(c.levels)) if c.levels else x[chosen, None]
        for c, x in zip(covariates, codes, strict=True)
    ]
    return np.hstack([np.zeros((len(chosen), 0)), *columns]), row


def with_effects(
    sites: dict[str, Site], covariates: Covariates, baseline: Baseline, model: Model
) -> dict[str, Site]:
    """A baseline's sites, and `coef`. The priors apply to standardised covariates."""
    labels = [label for covariate in covariates for label in covariate.labels]
    if not labels:
        return sites
    spread = number([x.spread for x in covariates for _ in x.mean])
    mean = number([m for x in covariates for m in x.mean])
    dims = {"type": model.num_types, "covariate": len(labels) if None in labels else tuple(labels)}
    prior = dist.Normal(number(0.0), number(1.5))
    standard = Site(dims, prior, constraints.real, mask=model.target_mask()[:, None])
    coef = replace(
        standard,
        prior=None,
        parents={"coef_standardised": standard},
        derive=lambda values: values["coef_standardised"] / spread,
    )
    sites = {"coef": coef} | sites
    if (name := baseline.level) is not None:
        sites[name] = _at_zero(name, sites[name], lambda values: -values["coef"] @ mean, baseline)
    return sites


def _at_zero(
    name: str, site: Site, log_factor: Callable[[Mapping[str, Tensor]], Tensor], baseline: Baseline
) -> Site:
    """The site for covariates of 0, derived from its value for the average sequence."""
    centred = f"{name}_centred"
    average = site.derive or (lambda values: values[centred])
    return replace(
        site,
        prior=None,
        parents=site.parents if site.derive else {centred: site},
        derive=lambda values: baseline.rescaled(average(values), log_factor(values), values),
    )


def _matched(covariates: Covariates, data: EventDataset) -> list[Any]:
    """The data's columns in the model's order."""
    given = {} if data.covariates is None else {str(k): x for k, x in data.covariates.items()}
    names = [covariate.name for covariate in covariates]
    if None in names and len(names) == len(given):
        return list(given.values())
    if set(names) == set(given):
        return [given[str(name)] for name in names]
    if not covariates:
        raise DataError(
            f"The data carry the covariates {list(given)}, which this model would ignore. Read "
            "them without covariates, or bind the model to data that have them."
        )
    wanted = f"{len(names)} covariates" if None in names else f"the covariates {names}"
    raise DataError(
        f"This model uses {wanted}, but the data have {list(given) or 'none'}. Give each sequence "
        "exactly those: covariates= in read_events or MVEventData."
    )


def _encode(covariate: Covariate, data: EventDataset, values: Any) -> np.ndarray:
    """Numbers, or the index of each level."""
    import pandas as pd

    _refuse_missing(data, values.name, values)
    if covariate.levels is None:
        return _numbers(data, values.name, values) - covariate.zero
    codes, seen = pd.factorize(values)
    index = {level: k for k, level in enumerate(covariate.levels)}
    found = [index.get(str(x), index.get(str(x).removesuffix(".0"), -1)) for x in seen]
    levels = np.array(found)[codes]
    for b in np.flatnonzero(levels < 0)[:1]:
        raise DataError(
            f"Sequence {data.ids[b]} has {covariate.name}={str(values.iloc[b])!r}, which was not "
            f"in the training data; the levels are {list(covariate.levels)}."
        )
    return levels


def _is_number(values: Any) -> bool:
    return values.dtype != "category" and values.infer_objects().dtype.kind in "biuf"


def _numbers(data: EventDataset, name: Any, values: Any) -> np.ndarray:
    import pandas as pd

    x = np.asarray(pd.to_numeric(values, errors="coerce"), dtype=np.float64)
    for b in np.flatnonzero(~np.isfinite(x))[:1]:
        raise DataError(
            f"Sequence {data.ids[b]} has {name}={str(values.iloc[b])!r}, where the model needs a "
            "finite number. For a category, bind the model to data that hold its levels."
        )
    return x


def _refuse_missing(data: EventDataset, name: Any, values: Any) -> None:
    for b in np.flatnonzero(values.isna())[:1]:
        raise DataError(
            f"Sequence {data.ids[b]} has no value for the covariate {name!r}. Fill it in, or "
            "remove the sequence."
        )
