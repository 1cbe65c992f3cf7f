"""Fast inference for any Pyro model with continuous latent sites.

The model is traced once and replayed without Pyro (`Target`). The optimiser (`maximise`,
`laplace`) and the sampler (`sample_nuts`) work on that replay. Nothing here knows of events.
"""

from bayestpp.inference.engine.mixing import ess_and_rhat
from bayestpp.inference.engine.mode import Laplace, Mode, laplace, maximise
from bayestpp.inference.engine.nuts import Chains, sample_nuts
from bayestpp.inference.engine.scope import PYRO_LOCK, seeded
from bayestpp.inference.engine.target import Target

__all__ = [
    "PYRO_LOCK",
    "Chains",
    "Laplace",
    "Mode",
    "Target",
    "ess_and_rhat",
    "laplace",
    "maximise",
    "sample_nuts",
    "seeded",
]
