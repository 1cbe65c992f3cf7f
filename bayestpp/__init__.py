"""Bayesian temporal point processes on Pyro.

Names are imported on first use, so that the command line starts without torch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_EXPORTS = {
    "errors": "ConvergenceWarning DataError LimitError ModelError SimulationWarning",
    "data.events": "EventDataset",
    "data.sequence": "MVEventData",
    "data.read.events": "read_events",
    "data.read.layouts": "read_easytpp read_tick",
    "data.read.scores": "read_scores",
    "data.read.table": "read_table",
    "data.roles": "TokenRoles",
    "data.steps": "StepData",
    "process.process": "Process",
    "models.base": "Model",
    "models.etas": "ETAS",
    "models.hawkes": "Hawkes",
    "models.hidden.gate": "Gate",
    "models.hidden.gated": "GatedHMM",
    "models.hidden.modulated": "MarkovModulated",
    "models.neural.model": "IntensityFree Neural",
    "models.neural.encoders": "ContinuousEncoder GRUEncoder TransformerEncoder",
    "models.neural.heads": "CellHead ConstantHead LogLinearHead MLPHead SoftplusDecayHead "
    "SoftplusLinearHead SplineHead StepsHead",
    "models.neural.mixture": "MixtureHead",
    "models.poisson": "Poisson",
    "models.renewal": "Renewal",
    "models.self_correcting": "SelfCorrecting",
    "models.parts.periodic": "Periodic",
    "models.parts.piecewise": "Spline Steps",
    "models.parts.baseline": "Baseline",
    "models.parts.baselines": "Constant Omori Trend Weibull",
    "models.parts.kernels": "Exponential Kernel PowerLaw SplineKernel StepKernel SumOfExponentials",
    "models.sites": "Site",
    "models.registry": "create_model",
    "forecast.forecast": "Forecast",
    "inference.fit": "fit",
    "inference.interop": "from_pyro nuts",
    "inference.posterior": "Posterior",
    "inference.storage": "load",
    "report.page": "write_report",
    "checks.backtest": "Backtest backtest",
    "checks.calibrate": "Calibration calibrate",
    "checks.compare": "compare",
    "checks.evaluate": "evaluate_tpp",
    "checks.many": "fit_each",
    "checks.predictive": "PredictiveCheck posterior_check prior_check",
    "checks.residuals": "Residuals residuals",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name in ("datasets", "limits", "plots"):
        return import_module(f"bayestpp.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'bayestpp' has no attribute {name!r}")
    return getattr(import_module(f"bayestpp.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
