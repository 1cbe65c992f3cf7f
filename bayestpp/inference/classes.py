"""The classes that a saved file may name. Nothing is ever imported on a file's say-so."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import is_dataclass
from importlib import import_module
from pkgutil import walk_packages

import pyro.distributions as dist
from torch.distributions import Distribution, Transform

from bayestpp.data.events import EventDataset

_PACKAGES = ("bayestpp.data", "bayestpp.models")


def is_ours(cls: type) -> bool:
    return cls.__module__.startswith("bayestpp.")


def identify(cls: type) -> dict[str, str]:
    """How a file names a class: by its own name and its kind, never by its module."""
    if issubclass(cls, Distribution | Transform):
        kind = "Distribution" if issubclass(cls, Distribution) else "Transform"
    else:
        kind = [cls, *filter(is_ours, cls.__mro__)][-1].__name__
    foreign = cls.__module__.partition(".")[0] not in ("bayestpp", "pyro", "torch")
    return {"name": cls.__name__, "kind": kind, "from": "user" if foreign else "library"}


def find(identity: dict[str, str], arguments: Iterable[str]) -> type:
    """The allowed class that `identify` described, and that was saved with these arguments."""
    found = _candidates(identity)
    if not any(identify(cls) == identity for cls in found):
        for package in map(import_module, _PACKAGES):
            for module in walk_packages(package.__path__, f"{package.__name__}."):
                import_module(module.name)
        found = _candidates(identity)
    if not found:
        remedy = "define or import it first" if identity["from"] == "user" else "upgrade bayestpp"
        raise LookupError(f"it needs a class {identity['name']!r}, which is unknown here; {remedy}")

    def fit(cls: type) -> tuple[bool, ...]:  # among namesakes
        fields = set(getattr(cls, "__dataclass_fields__", ()))
        current = getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls
        pyros = getattr(dist, cls.__name__, None) is cls
        return (
            identify(cls) == identity,
            set(arguments) <= fields,
            set(arguments) == fields,
            pyros,
            current,
        )

    return max(reversed(found), key=fit)


def _candidates(identity: dict[str, str]) -> list[type]:
    if identity["kind"] in ("Distribution", "Transform"):
        allowed = list(
            _descendants([Distribution if identity["kind"] == "Distribution" else Transform])
        )
    else:
        ours = [
            cls
            for name, module in list(sys.modules.items())
            if name.startswith(_PACKAGES)
            for cls in list(vars(module).values())
            if isinstance(cls, type) and cls.__module__ == name
        ]
        allowed = [
            cls for cls in _descendants(ours) if is_plain(cls) or issubclass(cls, EventDataset)
        ]
    return [
        cls
        for cls in allowed
        if cls.__name__ == identity["name"] and identify(cls)["from"] == identity["from"]
    ]


def is_plain(cls: type) -> bool:
    """Whether its instances are made from their dataclass fields alone, or from nothing."""
    maker = next(base for base in cls.__mro__ if "__init__" in vars(base))
    return maker is object or (is_dataclass(cls) and "__dataclass_fields__" in vars(maker))


def _descendants(classes: Iterable[type]) -> Iterator[type]:
    for cls in classes:
        yield cls
        yield from _descendants(type.__subclasses__(cls))
