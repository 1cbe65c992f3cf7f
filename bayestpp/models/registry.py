"""Models by name."""

from collections.abc import Callable
from difflib import get_close_matches
from functools import partial
from typing import Any

from bayestpp.errors import ModelError
from bayestpp.models.base import Model
from bayestpp.models.etas import ETAS
from bayestpp.models.hawkes import Hawkes
from bayestpp.models.hidden.gated import GatedHMM
from bayestpp.models.hidden.modulated import MarkovModulated
from bayestpp.models.neural import presets
from bayestpp.models.neural.model import IntensityFree, Neural
from bayestpp.models.parts.baselines import Omori, Trend, Weibull
from bayestpp.models.parts.kernels import PowerLaw, SplineKernel, StepKernel, SumOfExponentials
from bayestpp.models.parts.periodic import Periodic
from bayestpp.models.parts.piecewise import Spline, Steps
from bayestpp.models.poisson import Poisson
from bayestpp.models.renewal import Renewal
from bayestpp.models.self_correcting import SelfCorrecting

MODELS: dict[str, tuple[Callable[..., Model], str]] = {
    "poisson": (Poisson, "a constant rate for each type"),
    "poisson_trend": (partial(Poisson, baseline=Trend()), "a rate with a log-linear trend"),
    "poisson_steps": (partial(Poisson, baseline=Steps()), "a rate that changes in steps"),
    "poisson_spline": (partial(Poisson, baseline=Spline()), "a rate that changes smoothly"),
    "poisson_periodic": (partial(Poisson, baseline=Periodic()), "daily and weekly cycles"),
    "poisson_weibull": (partial(Poisson, baseline=Weibull()), "a rate that is a power of time"),
    "omori": (partial(Poisson, baseline=Omori()), "a rate that decays after a mainshock"),
    "renewal": (Renewal, "independent Weibull gaps"),
    "renewal_gamma": (partial(Renewal, law="gamma"), "independent gamma gaps"),
    "renewal_lognormal": (partial(Renewal, law="lognormal"), "independent log-normal gaps"),
    "renewal_inverse_gaussian": (
        partial(Renewal, law="inverse_gaussian"),
        "independent inverse Gaussian gaps",
    ),
    "self_correcting": (SelfCorrecting, "a rate that climbs with time and drops at each event"),
    "hawkes": (Hawkes, "self-exciting, with exponential kernels"),
    "hawkes_sum": (
        partial(Hawkes, kernel=SumOfExponentials()),
        "self-exciting, on two time scales",
    ),
    "hawkes_power_law": (partial(Hawkes, kernel=PowerLaw()), "self-exciting, with long memory"),
    "hawkes_steps": (
        partial(Hawkes, kernel=StepKernel()),
        "self-exciting, with a histogram of lags",
    ),
    "hawkes_spline": (partial(Hawkes, kernel=SplineKernel()), "self-exciting, with smooth kernels"),
    "hawkes_sparse": (partial(Hawkes, sparse=True), "self-exciting, on a network with few links"),
    "hawkes_inhibitive": (partial(Hawkes, link="softplus"), "events excite or inhibit each other"),
    "hawkes_inhibitive_spline": (
        partial(Hawkes, kernel=SplineKernel(), link="softplus"),
        "events excite or inhibit, with smooth kernels",
    ),
    "etas": (ETAS, "earthquakes and their aftershocks, with magnitudes"),
    "markov_modulated": (MarkovModulated, "rates that follow a hidden Markov chain"),
    "gated_hmm": (GatedHMM, "scores at regular steps, whose last hidden state is an outcome"),
    "neural": (Neural, "a recurrent network with a spline hazard"),
    "intensity_free": (IntensityFree, "a recurrent network with log-normal mixtures for waits"),
    "rmtpp": (presets.RMTPP, "a recurrent network with a log-linear hazard"),
    "thp": (presets.THP, "a Transformer with a softplus-linear hazard"),
    "sahp": (presets.SAHP, "a Transformer with a softplus-decay hazard"),
    "nhp": (presets.NHP, "the neural Hawkes process, a continuous-time LSTM"),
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
