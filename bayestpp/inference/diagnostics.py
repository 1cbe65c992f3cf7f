"""Whether Markov chains can be trusted."""

from collections.abc import Mapping

import numpy as np

from bayestpp.inference.engine import ess_and_rhat

MAX_RHAT = 1.01
MIN_ESS_PER_CHAIN = 100

Mixing = dict[str, tuple[np.ndarray, np.ndarray]]
"""Each site's bulk effective sample size and R-hat, in the site's shape."""


def mixing(chains: Mapping[str, np.ndarray]) -> Mixing:
    """Rank-normalised split ESS and R-hat of (chains, draws, ...) arrays; NaN for constants."""
    return {name: ess_and_rhat(values) for name, values in chains.items()}


def problems(mixed: Mixing, diverging: np.ndarray) -> tuple[str, ...]:
    """What is wrong with these chains, each with its remedy. `diverging` is (chains, draws)."""
    found, chains = [], len(diverging)
    if count := int(diverging.sum()):
        found.append(
            f"{count:,} of {diverging.size:,} draws diverged, so part of the posterior may be "
            "missed. Set target_accept nearer 1, or use tighter priors or a simpler model."
        )
    rhat, name = _largest({name: rhat for name, (_, rhat) in mixed.items()})
    if rhat > MAX_RHAT:
        found.append(
            f"The chains disagree: R-hat is {rhat:.3f} for {name}, over {MAX_RHAT}. Raise draws "
            "and warmup; if it stays high, look for several modes with az.plot_trace."
        )
    ess, name = _largest({name: -ess for name, (ess, _) in mixed.items()})
    if not name and mixed:
        found.append("The chains are too short to check, or never moved. Raise draws and warmup.")
    elif -ess < MIN_ESS_PER_CHAIN * chains:
        found.append(
            f"There are only {-ess:.0f} effective draws of {name}, under {MIN_ESS_PER_CHAIN} a "
            "chain. Raise draws."
        )
    return tuple(found)


def _largest(arrays: Mapping[str, np.ndarray]) -> tuple[float, str]:
    """The largest number that is not NaN, and its site."""
    tops = [(np.nanmax(x), name) for name, x in arrays.items() if not np.isnan(x).all()]
    return max(tops, default=(-np.inf, ""))
