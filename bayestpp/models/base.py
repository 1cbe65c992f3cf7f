"""The contract between a family's mathematics and everything derived from it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property
from math import inf
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pyro
import torch
from torch import Tensor

from bayestpp import limits
from bayestpp.data.clock import Clock
from bayestpp.data.events import EventDataset, Events, as_dataset
from bayestpp.data.roles import TokenRoles
from bayestpp.data.schema import Schema, names_for
from bayestpp.data.windows import Cuts, Groups, Windows
from bayestpp.errors import DataError, ModelError
from bayestpp.models import sites as site_tools
from bayestpp.models.display import describe
from bayestpp.models.frozen import FrozenDict
from bayestpp.models.priors import as_prior, number
from bayestpp.models.sites import TYPE_DIMS, Site
from bayestpp.process import past
from bayestpp.process.draws import Draws, Parameters
from bayestpp.process.law import Law
from bayestpp.process.process import Process


class _UnsetScale(float):
    """The `time_scale` of 1 that stands until data are seen."""


@dataclass(frozen=True)
class _UnsetRoles(TokenRoles):
    """The default roles, which stand until data are seen."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _UnsetRoles) or other == TokenRoles()

    def __hash__(self) -> int:
        return hash(TokenRoles())


@dataclass(frozen=True, eq=False, repr=False)
class Model(ABC):
    """Structure and priors of a point process. Calling it on data runs it as a Pyro model.

    A family is a frozen dataclass that gives `sites` and `law`. For speed it may also give
    `log_likelihood`.

    Parameters
    ----------
    D
        The number of event types.
    token_roles
        They win over a data set's own.
    terminating
        Whether each predictable type fires at most once.
    time_scale
        The time against which default priors are stated: the training data's mean gap.
    priors
        Site name to Pyro distribution, broadcast to the site's shape, or to a fixed value.
    type_names, clock
        What new data are matched to. `bind` sets these, and all else that was left unset.
    """

    D: int | None = None
    _: KW_ONLY
    token_roles: TokenRoles = field(default_factory=_UnsetRoles)
    terminating: bool = False
    time_scale: float = _UnsetScale(1.0)
    priors: Mapping[str, Any] = field(default_factory=dict)
    type_names: tuple[str, ...] | None = None
    clock: Clock | None = None

    process_type: ClassVar[type[Process]] = Process
    default_method: ClassVar[str] = "nuts"
    target_accept: ClassVar[float | None] = None
    rounded_times: ClassVar[str] = "impute"
    """Whether `fit` should "ignore" rounding, "spread" the times evenly or "impute" them."""
    _given: ClassVar[dict[str, Any] | None] = None

    # What a family writes

    @abstractmethod
    def sites(self) -> dict[str, Site]:
        """The parameters that `at` takes, with their default priors."""

    @abstractmethod
    def law(self, parameters: Parameters, windows: Windows, cuts: Cuts) -> Law:
        """The law of the next event after each cut, with `windows.at_risk(cuts)` applied."""

    def log_likelihood(self, parameters: Parameters, windows: Windows, groups: Groups) -> Tensor:
        """The log-likelihood of each group of intervals, (S, groups); by default from `law`."""
        return past.log_likelihood(Draws(self, parameters, windows), groups)

    def factors(self, parameters: Parameters, windows: Windows) -> dict[str, Tensor]:
        """The Pyro factors, by name, (S,) each; sums over sequences."""
        return {"events": self.score(parameters, windows, windows.whole)[:, 0]}

    def learn(self, windows: Windows) -> dict[str, Any]:
        """The family's own fields, such as knots, that `bind` reads from training data."""
        return {}

    def check(self, windows: Windows) -> None:
        """Refuse data that this model cannot use."""
        if windows.data.covariates is not None:
            raise DataError(
                f"The data carry covariates, which this {type(self).__name__} model would "
                "ignore. Read them without covariates, or use a model that takes them."
            )

    def starts(self, windows: Windows, rng: np.random.Generator) -> list[dict[str, Tensor]]:
        """Values of latent sites from which to look for the mode; others start from the prior."""
        return []

    def with_stored_params(self) -> Self:
        """This model, holding any `pyro.param` values that the user's own SVI trained for it."""
        return self

    def align(self, values: dict[str, Tensor]) -> dict[str, Tensor]:
        """Draws of every site, with interchangeable parts, such as hidden states, in one order."""
        return values

    @property
    def law_size(self) -> int:
        """About how many numbers `law` needs for one draw, cut and wait."""
        return self.num_types

    # What every family gets

    def __post_init__(self) -> None:
        unset = {"token_roles": _UnsetRoles(), "time_scale": _UnsetScale(1.0), "priors": {}}
        self._set(**{name: x for name, x in unset.items() if getattr(self, name) is None})
        self._set(priors=FrozenDict({k: as_prior(k, prior) for k, prior in self.priors.items()}))
        if not isinstance(self.token_roles, TokenRoles):
            raise ModelError(f"token_roles must be a TokenRoles, not {self.token_roles!r}.")
        if not 0 < self.time_scale < inf:
            raise ModelError(f"time_scale must be a positive number, not {self.time_scale}.")
        if self.type_names is not None:
            self._set(type_names=tuple(self.type_names), D=self.D or len(self.type_names))
        if self.D is not None:
            if not isinstance(self.D, Integral) or self.D < 1:
                raise ModelError(f"D, the number of types, must be 1 or more, not {self.D!r}.")
            limits.check(self.D, "MAX_TYPES", "event types", "Merge rare types.")
            self._set(D=int(self.D))

    def _set(self, **values: Any) -> None:
        """Normalise fields during construction."""
        vars(self).update(values)

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached, and without defaults, which are told from choices by identity."""
        kept = {f.name: x for f in fields(self) if (x := getattr(self, f.name)) is not f.default}
        return kept | {"_given": self._given}

    def as_given(self, *kept: str) -> Self:
        """The model before `bind`, but for the fields in `kept`; itself if that is not known."""
        if self._given is None:
            return self
        own = {f.name: getattr(self, f.name) for f in fields(self) if f.name in kept}
        return type(self)(**self._given | own)

    def bound_from(self, other: "Model") -> Self:
        """This model, once it has noted which arguments `other` had before any `bind`."""
        chosen = other.__getstate__()
        names = [f.name for f in fields(other) if f.init and not other.is_unset(f.name)]
        given = {name: chosen[name] for name in names if name in chosen}
        self._set(_given=other._given if other.is_bound else given)
        return self

    def __repr__(self) -> str:
        return describe(self)

    @property
    def is_bound(self) -> bool:
        """Whether it has been through `bind`."""
        return self.clock is not None

    @property
    def num_types(self) -> int:
        if self.D is None:
            raise ModelError("The number of types is unknown: give D, or call bind(data).")
        return self.D

    @property
    def predictable_mask(self) -> Tensor:
        """Which types are not context, (D,)."""
        model = self._as_called()
        roles = model.token_roles.resolve(model.num_types, model.type_names)
        return torch.tensor(~roles.mask("context", model.num_types))

    @cached_property
    def parameter_sites(self) -> dict[str, Site]:
        """`sites`, under the user's priors."""
        sites = _with_priors(self.sites(), self.priors)
        if unknown := set(self.priors) - {name for name, _ in site_tools.expand(sites)}:
            raise ModelError(f"There is no site {unknown.pop()!r}; the sites are {list(sites)}.")
        return sites

    @cached_property
    def all_sites(self) -> dict[str, Site]:
        """Every Pyro site in sampling order; those without `derive` are latent."""
        return dict(site_tools.expand(self.parameter_sites))

    def bind(self, data: Events) -> Self:
        """A model with all that was left unset read from training data."""
        if self.is_bound:
            self.windows(data)
            return replace(self).bound_from(self)
        dataset = self.as_dataset(data)
        schema = replace(self.schema_for(dataset), clock=dataset.clock)
        windows = Windows(dataset, schema)
        model = replace(
            self,
            D=schema.D,
            token_roles=schema.roles,
            type_names=schema.type_names,
            clock=dataset.clock,
            time_scale=windows.mean_gap if self.is_unset("time_scale") else float(self.time_scale),
        )
        model = replace(model, **model.learn(windows)).bound_from(self)
        dataset.cache.setdefault(schema, windows)
        model.windows(dataset)
        _ = model.all_sites  # a bad prior is an error now, not in mid-fit
        return model

    def as_dataset(self, data: Any) -> EventDataset:
        """Whatever this family takes as data, as events."""
        return as_dataset(data)

    def windows(self, data: Events) -> Windows:
        """`data` as this model sees it; built once per data set."""
        dataset = self.as_dataset(data)
        schema = self.schema_for(dataset)
        if schema not in dataset.cache:
            dataset.cache[schema] = Windows(dataset, schema)
        self.check(dataset.cache[schema])
        return dataset.cache[schema]

    def num_scored_events(self, ts: Events) -> Tensor:
        """How many events of each sequence the likelihood scores, (B,)."""
        return torch.tensor(self.windows(ts).num_scored)

    def score(self, parameters: Parameters, windows: Windows, groups: Groups) -> Tensor:
        """`log_likelihood`, and -inf for groups that terminating mode rules out."""
        values = self.log_likelihood(parameters, windows, groups)
        if len(windows.repeats):
            spoilt = groups.index[windows.intervals.of(windows.repeats)]
            values = values.index_fill(1, torch.tensor(spoilt), -inf)
        return values

    def empty_history(self) -> EventDataset:
        """One sequence at time 0, before any event."""
        return self._empty_history

    @cached_property
    def _empty_history(self) -> EventDataset:
        roles = self.token_roles.resolve(self.num_types, self.type_names)
        clock = self.clock or Clock()
        return EventDataset.from_arrays(
            [],
            [],
            [0, 0],
            T_obs=0.0,
            T_start=np.nan if roles.has_origin or self.is_unset("token_roles") else 0.0,
            D=self.D,
            token_roles=replace(roles, has_origin=True),
            type_names=self.type_names,
            clock=clock if clock.origin is not None else Clock(clock.unit),
        )

    def at(self, **values: Any) -> Process:
        """The process at these parameter values, which may have leading draw dimensions."""
        model = self._as_called()
        if model.D is None:
            model = replace(model, D=model._infer_types(values))
        sites, given = model.parameter_sites, {}
        if unknown := set(values) - set(model.all_sites):
            raise ModelError(f"There is no parameter {unknown.pop()!r}; give {list(sites)}.")
        for name, site in model.all_sites.items():
            if name in values:
                given[name] = site.accept(name, values[name])
            elif site.derive is not None:
                with suppress(KeyError):  # what it is derived from was not given either
                    given[name] = site.derive(given)
        if missing := [k for k, site in sites.items() if k not in given and not site.optional]:
            raise ModelError(f"No value for {missing}; this model's parameters are {list(sites)}.")
        kept = {name: value for name, value in given.items() if name in sites}
        return model.process_type(model, *site_tools.flatten(sites, kept))

    def complete(self, latent: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Values of every site, from those of the latent ones with the same draw dimensions."""
        values: dict[str, Tensor] = {}
        for name, site in self.all_sites.items():
            values[name] = number(latent[name]) if site.derive is None else site.derive(values)
        flat, batch = site_tools.flatten(self.all_sites, values)
        return {name: x.reshape(batch + x.shape[1:]) for name, x in flat.items()}

    def latent(self, values: Mapping[str, Any]) -> dict[str, Tensor]:
        """The values of latent sites that `values` determine directly; the rest are left out."""
        latent = {}
        for name, value in values.items():
            if name not in self.all_sites:
                raise ModelError(
                    f"There is no site {name!r}; the sites are {list(self.all_sites)}."
                )
            site = self.all_sites[name]
            if site.derive is None:
                latent[name] = site.accept(name, value)
            elif f"{name}_free" in self.all_sites:
                latent[f"{name}_free"] = site.accept(name, value)[..., site.kept]
        return latent

    def __call__(self, data: Events, subsample_size: int | None = None) -> None:
        """Sample the priors, and add the log-likelihood as the Pyro factor "events".

        With `subsample_size`, each call scores that many random sequences, scaled to the whole.
        """
        model = self if self.is_bound else self._bound_by_first_call(data)
        windows = model.windows(data)
        values = site_tools.sample(model.all_sites)
        if pyro.poutine.get_mask() is False:  # Predictive wants the sites alone
            return
        scale = 1.0
        if subsample_size is not None and subsample_size < 1:
            raise ModelError(f"subsample_size must be 1 or more, not {subsample_size}.")
        if subsample_size is not None and subsample_size < len(windows):
            scale = len(windows) / subsample_size
            with pyro.plate("sequences", len(windows), subsample_size) as chosen:
                windows = windows.take(np.sort(np.asarray(chosen)))
        sites = model.parameter_sites
        parameters, batch = site_tools.flatten(sites, {name: values[name] for name in sites})
        for name, value in model.factors(parameters, windows).items():
            pyro.factor(name, (value if scale == 1 else scale * value).reshape(batch))

    def _as_called(self) -> Self:
        """The model that a first call bound, if there was one."""
        return vars(self).get("_first_call", (None, self))[1]

    def _bound_by_first_call(self, data: Events) -> Self:
        if "_first_call" not in vars(self):
            self._set(_first_call=(data, self.bind(data)))
        first, model = vars(self)["_first_call"]
        if data is not first:
            again = self.bind(data)
            if any(getattr(again, name) != getattr(model, name) for name in _READ_FROM_DATA):
                raise ModelError(
                    "This model took its types, roles and time scale from the data of its first "
                    "call, and these data differ. Fix them first: model = model.bind(train)."
                )
        return model

    def is_unset(self, name: str) -> bool:
        """Whether "token_roles" or "time_scale" still awaits data."""
        return isinstance(getattr(self, name), _UnsetRoles | _UnsetScale)

    def schema_for(self, data: EventDataset) -> Schema:
        """This model's own settings, with the data's standing in for those that are unset."""
        D, names = self.D or data.D, self.type_names
        if names is None and data.type_names is not None and not self.is_bound:
            names = names_for(data.type_names, D)
        roles = self.token_roles
        if self.is_unset("token_roles"):
            roles = data.token_roles.named(data.type_names) if data.type_names else data.token_roles
        elif data.table and roles.leaves_origin_open:  # a table's start is a fact about its data
            roles = replace(roles, has_origin=data.token_roles.has_origin)
        return Schema(D, roles.resolve(D, names), self.terminating, names, self.clock)

    def _infer_types(self, values: Mapping[str, Any]) -> int:
        """D, from the shapes of parameter values."""
        for name, site in self.sites_for_display().items():
            for axis, dim in enumerate(site.dims, -len(site.dims)):
                if dim in TYPE_DIMS and name in values:
                    shape = number(values[name]).shape
                    if len(shape) >= len(site.dims):
                        return shape[axis]
        return 1

    def sites_for_display(self) -> dict[str, Site]:
        """The default sites, with one type standing in while D is unknown."""
        if self.D is not None:
            return self.sites()
        return replace(self, D=1, token_roles=TokenRoles()).sites()

    def target_mask(self) -> np.ndarray:
        """Which types' own parameters, such as their base rates, matter to the likelihood, (D,)."""
        return self.predictable_mask.numpy() if self.is_bound else np.ones(self.num_types, bool)


_READ_FROM_DATA = ("D", "token_roles", "time_scale", "type_names", "clock")


def _with_priors(sites: Mapping[str, Site], priors: Mapping[str, Any]) -> dict[str, Site]:
    return {
        name: site.with_prior(name, priors[name])
        if name in priors
        else replace(site, parents=_with_priors(site.parents, priors))
        for name, site in sites.items()
    }
