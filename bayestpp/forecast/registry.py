"""Which kind of forecast each family makes."""

from typing import Any

from bayestpp.forecast.forecast import Forecast
from bayestpp.forecast.hidden import HiddenForecast, StepForecast
from bayestpp.forecast.magnitudes import MagnitudeForecast
from bayestpp.models.base import Model
from bayestpp.models.etas import ETAS
from bayestpp.models.hidden.gated import GatedHMM
from bayestpp.models.hidden.states import HiddenStates
from bayestpp.process.process import Process

FORECASTS: dict[type, type[Forecast]] = {
    Model: Forecast,
    HiddenStates: HiddenForecast,
    GatedHMM: StepForecast,
    ETAS: MagnitudeForecast,
}


def forecast_for(process: Process, ts: Any, prob: float = 0.9) -> Forecast:
    """The forecast of `process` after `ts`, with its family's extra methods."""
    family = next(kind for kind in type(process.model).__mro__ if kind in FORECASTS)
    return FORECASTS[family](process, ts, prob)
