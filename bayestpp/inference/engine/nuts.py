"""NUTS in coordinates whitened by the curvature at the mode."""

import os
from dataclasses import dataclass, replace

import numpy as np

from bayestpp.inference.engine.mixing import ess_and_rhat
from bayestpp.inference.engine.mode import DENSE, Laplace, laplace
from bayestpp.inference.engine.sampler import Settings, run_chains
from bayestpp.inference.engine.target import Target

_SHORT_WARMUP, _WARMUP, _RETRY_WARMUP = 150, 400, 600


@dataclass(frozen=True)
class Chains:
    """Constrained `samples` by site, (chain, draw, ...), and the sampler's `stats`, (chain, draw).

    The statistics are diverging, energy, lp, n_steps, tree_depth and step_size.
    """

    samples: dict[str, np.ndarray]
    stats: dict[str, np.ndarray]


def sample_nuts(
    target: Target,
    *,
    draws: int,
    warmup: int | None = None,
    chains: int,
    cores: int | None = None,
    target_accept: float | None = None,
    seed: int,
    progress: bool = True,
) -> Chains:
    """Sample the posterior. The result depends on `seed` and not on `cores`.

    After divergences or poor mixing the chains are run once more, with smaller steps. After poor
    mixing nutpie also learns correlations of its own, since those at the mode did not serve.

    Parameters
    ----------
    warmup
        By default, as long as the posterior's distance from a Gaussian calls for.
    cores
        Chains that run at once; by default as many as this process has cores.
    target_accept
        0.8 by default.
    progress
        Whether to show a bar, on a terminal or in a notebook.
    """
    gaussian = laplace(target)
    easy = gaussian.nearly_gaussian
    settings = Settings(
        draws=draws,
        warmup=(_SHORT_WARMUP if easy else _WARMUP) if warmup is None else warmup,
        chains=chains,
        cores=min(chains, cores or _available_cores()) if target.compiled else 1,
        target_accept=target_accept or 0.8,
        seed=seed,
        progress=progress,
        gentle=easy,
    )
    z, stats = _run(gaussian, settings)
    mixed = _mixed(z)
    if stats["diverging"].any() or not mixed:
        settings = replace(
            settings,
            warmup=warmup or _RETRY_WARMUP,
            target_accept=max(0.95, (1 + settings.target_accept) / 2),
            gentle=False,
            low_rank=not mixed and target.size <= DENSE,
        )
        z, stats = _run(gaussian, settings)
    return Chains(target.values(gaussian.colour(z), gaussian.widths), stats)


def _available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _run(gaussian: Laplace, settings: Settings) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Chains start wider than the Gaussian, and at rival modes too, so that R-hat can object."""
    size = gaussian.target.size
    centres = [np.zeros(size), *map(gaussian.whiten, gaussian.rivals)]

    def start(rng: np.random.Generator) -> np.ndarray:
        return centres[rng.integers(len(centres))] + rng.uniform(-2.5, 2.5, size)

    return run_chains(gaussian.whitened_density, start, size, settings)


def _mixed(z: np.ndarray) -> bool:
    """False for failures too large to be chance; a short run cannot show one."""
    chains, draws, _ = z.shape
    if draws < 200:
        return True
    ess, rhat = ess_and_rhat(z[:, :: np.clip(draws // 250, 1, 4)])  # thinning keeps such failures
    return bool(rhat.max() < 1.05 and ess.min() > 0.03 * chains * draws)
