"""The part that each event type plays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from bayestpp.errors import DataError

TypeList = Sequence[int | str]
ROLE_LISTS = ("context_types", "ignored_types", "absorbing_types")
_UNSTATED: Any = type("Unstated", (int,), {"__repr__": lambda _: "False"})()


@dataclass(frozen=True)
class TokenRoles:
    """Where observation starts, and which types are special. Give types by index or by name.

    Parameters
    ----------
    has_origin
        Whether observation starts at time 0. If not, it starts at the first event, which is
        then history only.
    context_types
        History only: never scored, integrated or sampled.
    ignored_types
        Part of the likelihood, but not targets of next-event metrics.
    absorbing_types
        Once one fires, every intensity is 0.
    """

    has_origin: bool = _UNSTATED
    context_types: TypeList = ()
    ignored_types: TypeList = ()
    absorbing_types: TypeList = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "_states_origin", self.has_origin is not _UNSTATED)
        object.__setattr__(self, "has_origin", bool(self.has_origin))
        for name in ROLE_LISTS:
            given = getattr(self, name)
            given = given.tolist() if hasattr(given, "tolist") else given
            kinds = [given] if isinstance(given, str | Integral) else list(given)
            if not all(isinstance(kind, str | Integral) for kind in kinds):
                raise DataError(f"{name} must hold type indices or type names, not {given!r}.")
            kinds = [str(kind) if isinstance(kind, str) else int(kind) for kind in kinds]
            object.__setattr__(self, name, tuple(dict.fromkeys(kinds)))

    @property
    def leaves_origin_open(self) -> bool:
        """Whether these roles were made to name some types, with no word on the origin."""
        return not vars(self)["_states_origin"] and self != TokenRoles()

    def over(self, other: "TokenRoles | None") -> "TokenRoles":
        """These roles, with `other`'s wherever these have the default."""
        names = ("has_origin", *ROLE_LISTS) if other else ()
        return replace(self, **{k: getattr(self, k) or getattr(other, k) for k in names})

    def resolve(self, D: int, type_names: Sequence[str] | None) -> "TokenRoles":
        """The same roles as sorted indices, checked against the types that exist."""
        context, ignored, absorbing = (
            sorted({type_index(kind, D, type_names) for kind in getattr(self, name)})
            for name in ROLE_LISTS
        )
        if both := set(context) & set(absorbing):
            raise DataError(f"Type {both.pop()} is both context and absorbing; give it one role.")
        if len(context) == D:
            raise DataError("Every type is a context type, so there is nothing to predict.")
        return TokenRoles(self.has_origin, context, ignored, absorbing)

    def named(self, type_names: Sequence[str]) -> "TokenRoles":
        """The same roles with each index replaced by its name."""
        lists = {
            name: [k if isinstance(k, str) else type_names[k] for k in getattr(self, name)]
            for name in ROLE_LISTS
        }
        return replace(self, **lists)  # type: ignore[arg-type]

    def mask(self, role: str, D: int) -> np.ndarray:
        """Which types have `role` ("context", "ignored" or "absorbing"), (D,). Needs indices."""
        return np.isin(np.arange(D), getattr(self, f"{role}_types"))


def type_index(kind: int | str, D: int, type_names: Sequence[str] | None) -> int:
    """The index of a type given by index or by name."""
    if isinstance(kind, str):
        if type_names is None:
            raise DataError(f"Type {kind!r} is given by name, but the types have no names.")
        if kind not in type_names:
            raise DataError(f"Unknown event type {kind!r}; the types are {list(type_names)}.")
        return list(type_names).index(kind)
    if not 0 <= kind < D:
        raise DataError(f"Type {kind} does not exist: types run from 0 to {D - 1}.")
    return kind
