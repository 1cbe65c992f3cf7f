"""The steps of a fit that need all of the data."""

from typing import Any, TypeVar

import numpy as np

from bayestpp.data.grid import gaps_of
from bayestpp.data.windows import Windows
from bayestpp.inference.methods import Method, method_for
from bayestpp.inference.options import Options, Result
from bayestpp.models.base import Model

T = TypeVar("T")


class Team:
    """The processes that hold the data: here only this one, and several in `distributed.Ranks`."""

    def bind(self, model: Model, data: Any) -> Model:
        return model.bind(data)

    def method(self, model: Model, name: str) -> Method:
        return method_for(model, name)

    def run(self, method: Method, model: Model, data: Any, options: Options) -> Result:
        return method(model, data, options)

    def gaps(self, windows: Windows) -> np.ndarray:
        """The gaps between events, from which rounding is judged."""
        return gaps_of(windows)

    def agreed(self, value: T) -> T:
        """The leading process's `value`."""
        return value
