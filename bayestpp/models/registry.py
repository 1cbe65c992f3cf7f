"""Models by name."""

from collections.abc import Callable
from difflib import get_close_matches
from typing import Any

from bayestpp.errors import ModelError
from bayestpp.models.base import Model
from bayestpp.models.hawkes import Hawkes
from bayestpp.models.poisson import Poisson

MODELS: dict[str, tuple[Callable[..., Model], str]] = {
    "poisson": (Poisson, "a constant rate for each type"),
    "hawkes": (Hawkes, "self-exciting, with exponential kernels"),
}
"""Each name's constructor and a one-line description."""


def create_model(name: str, *, data: Any = None, **options: Any) -> Model:
    """The model of that name, with `options` as its keywords, bound to `data` if given."""
    key = name.strip().lower().replace("-", "_")
    if key not in MODELS:
        hint = "".join(f" Did you mean {near!r}?" for near in get_close_matches(key, MODELS, 1))
        raise ModelError(f"There is no model {name!r}.{hint} The models are {', '.join(MODELS)}.")
    model = MODELS[key][0](**options)
    return model if data is None else model.bind(data)
