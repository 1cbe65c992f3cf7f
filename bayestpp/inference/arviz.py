"""The little that differs between ArviZ's versions and between users' machines."""

import os
import sys
import warnings
from collections.abc import Mapping
from importlib import import_module
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any
from unittest.mock import patch

_IMPORTING = Lock()


def import_arviz() -> Any:
    """ArviZ. Version 0.23 warns on import, and fails if it cannot note that in the user's cache."""
    with _IMPORTING:
        if "arviz" in sys.modules:
            return import_module("arviz")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
            try:
                return import_module("arviz")
            except OSError:
                with TemporaryDirectory() as cache, patch.dict(os.environ, XDG_CACHE_HOME=cache):
                    return import_module("arviz")


def container(groups: Mapping[str, Any]) -> Any:
    """Labelled data sets as an `InferenceData` on ArviZ 0.23, and as a `DataTree` on 1.x."""
    result = import_arviz().from_dict({})
    for name, dataset in groups.items():
        result[name] = dataset
    return result
