"""NUTS in coordinates whitened by the curvature at the mode."""

import os
from dataclasses import dataclass, replace

import numpy as np
import torch
from pyro.ops.stats import effective_sample_size, split_gelman_rubin

from bayestpp.inference.engine.mode import Laplace, laplace
from bayestpp.inference.engine.sampler import Settings, run_chains
from bayestpp.inference.engine.target import Density, Target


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
    """Sample the posterior. The result depends on `seed` and not on `cores`."""
    guide = laplace(target)
    settings = Settings(
        draws=draws,
        warmup=(150 if guide.converged else 500) if warmup is None else warmup,
        chains=chains,
        cores=min(chains, cores or os.cpu_count() or 1) if target.compiled else 1,
        target_accept=target_accept or 0.8,
        seed=seed,
        progress=progress,
    )
    u, stats = _run(guide, settings)
    if stats["diverging"].any() or not _mixed(u):
        accept = max(0.95, (1 + settings.target_accept) / 2)
        u, stats = _run(guide, replace(settings, target_accept=accept, warmup=warmup or 500))
    return Chains(target.values(u, guide.widths), stats)


def _mixed(u: np.ndarray) -> bool:
    if u.shape[1] < 100:
        return True
    x = torch.from_numpy(u)
    return bool(split_gelman_rubin(x).max() < 1.05 and effective_sample_size(x).min() > 20 * len(u))


def _run(guide: Laplace, settings: Settings) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    mean, factor, size = guide.mean, guide.factor, guide.target.size
    apply = np.dot if factor.ndim == 2 else np.multiply

    def whitened() -> Density:
        density = guide.target.density(guide.widths)

        def function(z: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = density(mean + apply(factor, z))
            return value, apply(gradient, factor)

        return function

    z, stats = run_chains(whitened, lambda rng: rng.uniform(-2, 2, size), size, settings)
    return mean + apply(z, factor.T), stats
