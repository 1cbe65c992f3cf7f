"""Models and data as JSON, with their arrays in one run of bytes beside it.

Numbers, text, booleans, None and lists stand for themselves. Anything else is an object whose
one key says what it is.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from datetime import date, datetime, timedelta
from inspect import signature
from math import isfinite, prod
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.distributions import Distribution, Transform

from bayestpp.data.events import EventDataset
from bayestpp.errors import ModelError
from bayestpp.inference import classes
from bayestpp.models.base import Model
from bayestpp.models.frozen import FrozenDict

_ATTRIBUTES = {"base_distribution": "base_dist", "transform": "_inv", "mask": "_mask"}
_ALTERNATIVES = {"probs", "logits", "covariance_matrix", "precision_matrix", "scale_tril"}
_ARRAY_KINDS = "biufUMm"


class Encoder:
    """Call it on a value to get plain JSON; the value's arrays collect in `buffer`."""

    def __init__(self) -> None:
        self.buffer = bytearray()

    def __call__(self, value: Any) -> Any:
        match value:
            case np.datetime64() | np.timedelta64():
                return {"scalar": self(np.asarray(value))}
            case np.generic():
                return self(value.item())
            case None | bool() | int() | str():
                return value
            case float():
                return float(value) if isfinite(value) else {"float": repr(float(value))}
            case list():
                return [self(item) for item in value]
            case tuple():
                return {"tuple": self(list(value))}
            case slice():
                return {"slice": self([value.start, value.stop, value.step])}
            case Mapping():
                pairs = [[self(key), self(item)] for key, item in value.items()]
                return {"frozen" if isinstance(value, FrozenDict) else "dict": pairs}
            case np.ndarray():
                return self._array(value)
            case torch.Tensor():
                return {"tensor": self._array(value.numpy(force=True))}
            case torch.device():
                return {"device": str(value)}
            case pd.DataFrame():
                columns = [[self(name), self._column(x)] for name, x in value.items()]
                return {"frame": {"rows": len(value), "columns": columns}}
            case _ if value is pd.NA or value is pd.NaT:
                return None
            case date():
                return {"datetime" if isinstance(value, datetime) else "date": value.isoformat()}
            case timedelta():
                return {"timedelta": pd.Timedelta(value).isoformat()}
        return self._instance(value)

    def _array(self, array: np.ndarray) -> dict[str, Any]:
        if array.dtype.kind not in _ARRAY_KINDS:
            return {"objects": {"shape": list(array.shape), "items": self(array.ravel().tolist())}}
        place = {"dtype": array.dtype.str, "shape": list(array.shape), "offset": len(self.buffer)}
        self.buffer += array.tobytes()
        return {"array": place}

    def _column(self, column: pd.Series) -> Any:
        if not isinstance(column.dtype, pd.CategoricalDtype):
            return self(column.to_numpy())
        parts = [column.cat.codes.to_numpy(), column.cat.categories.to_numpy(), column.cat.ordered]
        return {"categorical": self(parts)}

    def _instance(self, value: Any) -> dict[str, Any]:
        cls = type(value)
        if isinstance(value, EventDataset):  # a user's subclass only supplies default roles
            cls, arguments = next(filter(classes.is_ours, cls.__mro__)), value.fields()
        elif isinstance(value, Distribution | Transform):
            arguments = _constructor_arguments(value)
        elif any(map(classes.is_ours, cls.__mro__)) and classes.is_plain(cls):
            names = [f.name for f in fields(value)] if is_dataclass(value) else []
            arguments = {name: getattr(value, name) for name in names}
        else:
            raise ModelError(
                f"A {cls.__name__} cannot be saved, because saved files hold no code. Write a part "
                "or model of your own as a frozen dataclass that subclasses one of bayestpp's."
            )
        encoded = {name: self(x) for name, x in arguments.items()}
        given = {"given": self(value._given)} if isinstance(value, Model) else {}
        return {"instance": classes.identify(cls) | {"arguments": encoded} | given}


def _constructor_arguments(value: Distribution | Transform) -> dict[str, Any]:
    """What a distribution or transform was made from, by the names in its signature."""
    names = set(signature(type(value).__init__).parameters) - {"self", "validate_args"}
    given = [name for name in vars(value) if name in names & _ALTERNATIVES]
    if given:  # the others are derived from it
        names -= _ALTERNATIVES - {given[0]}
    attributes = {name: _ATTRIBUTES.get(name, name) for name in sorted(names)}
    return {name: getattr(value, key) for name, key in attributes.items() if hasattr(value, key)}


def decode(node: Any, buffer: Any) -> Any:
    """The value that an `Encoder` turned into `node` and `buffer`."""
    if isinstance(node, list):
        return [decode(item, buffer) for item in node]
    if not isinstance(node, dict):
        return node
    ((tag, body),) = node.items()
    match tag:
        case "array":
            return _array(buffer, **body)
        case "objects":
            items = np.fromiter(decode(body["items"], buffer), dtype=object)
            return items.reshape(body["shape"])
        case "frame":
            return pd.DataFrame(dict(decode(body["columns"], buffer)), range(body["rows"]))
        case "instance":
            arguments = {name: decode(x, buffer) for name, x in body["arguments"].items()}
            identity = {key: body[key] for key in ("name", "kind", "from")}
            value = _build(classes.find(identity, arguments), arguments)
            if body.get("given") is not None:
                value._set(_given=dict(decode(body["given"], buffer)))
            return value
    return _SIMPLE[tag](decode(body, buffer))


_SIMPLE: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "tuple": tuple,
    "dict": dict,
    "frozen": lambda pairs: FrozenDict(dict(pairs)),
    "slice": lambda parts: slice(*parts),
    "scalar": lambda array: array[()],
    "tensor": torch.from_numpy,
    "device": torch.device,
    "date": date.fromisoformat,
    "datetime": pd.Timestamp,
    "timedelta": pd.Timedelta,
    "categorical": lambda parts: pd.Categorical.from_codes(*parts),
}


def _array(buffer: Any, dtype: str, shape: list[int], offset: int) -> np.ndarray:
    kind = np.dtype(dtype)
    if kind.kind not in _ARRAY_KINDS or min(shape, default=0) < 0:
        raise ValueError(f"an array has type {dtype} and shape {shape}")
    flat = np.frombuffer(buffer, kind, prod(shape), offset)
    return flat.reshape(shape).astype(kind.newbyteorder("="))


def _build(cls: Any, arguments: dict[str, Any]) -> Any:
    if issubclass(cls, EventDataset):
        return cls.from_arrays(**arguments)
    derived = {f.name for f in fields(cls) if not f.init} if is_dataclass(cls) else set()
    value = cls(**{name: x for name, x in arguments.items() if name not in derived})
    for name in derived & set(arguments):
        object.__setattr__(value, name, arguments[name])
    return value
