"""Variational inference by `pyro.infer.SVI`, with a Gaussian guide started at the mode.

Pyro's cost is per step, so each step takes many particles, which the compiled density scores.
The guide is fitted in rounds. Each works in coordinates whitened by the guide so far, where one
learning rate suits every model, and has twice the particles of the last if noise calls for it.
"""

from collections.abc import Callable
from math import ceil, inf, sqrt
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.ops.stats import fit_generalized_pareto
from pyro.optim import PyroOptim
from torch import Tensor

from bayestpp.inference import engine
from bayestpp.inference.engine.gaussian import Gaussian
from bayestpp.inference.options import Options, Result

FULL_RANK = 64
"""Coordinates up to which SVI fits correlations; more keep those of the curvature at the mode."""
MAX_PARETO_K = 0.7
MAX_MISFIT = 1.0
"""Of a guide whose Pareto k is within bounds; half of it otherwise."""

_STEPS = 600
_ROUND = 12  # steps; the guide is averaged over all but the first third
_ADAM = {"lr": 0.5, "eps": 1.2, "betas": (0.3, 0.7)}  # small gradients take half a Newton step

Batch = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Points (K, size) to log densities (K,) and their gradients (K, size)."""


def fit_guide(target: engine.Target, options: Options, cost: float) -> Result:
    """Fit a guide to `target` and draw from it. `cost` is the rough size of one gradient."""
    from tqdm.auto import tqdm

    start = engine.laplace(target)
    density = _batched(target.density(start.widths))
    guide, size = Gaussian(start.mean, start.factor), target.size
    cheap = 0 if not target.compiled else int(min(2e6 / cost, 16))
    pairs = _first_pairs(start, cheap)
    most, tolerance = max(32 * pairs, 32 * cheap, 64), 0.03 if cheap else 0.06
    losses: list[float] = []
    steps, change = options.steps or _STEPS, inf
    hidden = None if options.progress else True
    with tqdm(desc="SVI", unit="step", disable=hidden, leave=False) as bar:
        while change > tolerance and len(losses) < steps:
            length = min(_ROUND, steps - len(losses))
            step, more = _round(_whitened(density, guide), size, pairs, length, options.seed(), bar)
            before, guide, losses = guide, guide.then(step), losses + more
            moves = _moves(before, guide)
            change = max(sqrt((moves**2).mean()), moves.max() / 10) if length == _ROUND else inf
            if moves.max() < 1:  # it is no longer travelling, so what remains may be noise
                pairs = min(2 * pairs, most)
    most_checks = 1000 if target.compiled and not start.nearly_gaussian else 200
    checks = int(np.clip(1e9 / cost, 100, most_checks))
    note, problems = _check(_whitened(density, guide), size, checks, options.rng)
    if change > tolerance:
        problems += (
            f'SVI had not settled after {steps} steps. Raise steps, or use method="nuts".',
        )
    points = guide.colour(options.rng.standard_normal((1, options.draws, size)))
    latent = {name: torch.from_numpy(x) for name, x in target.values(points, start.widths).items()}
    notes = (*target.notes, f"SVI took {len(losses)} steps. {note}")
    if start.rivals:
        notes += ("The posterior has another mode of similar weight, which the guide leaves out.",)
    if guide.factor.ndim == 1:
        notes += (f"With {size:,} parameters it ignores correlations, which narrows intervals.",)
    return Result(latent, notes=notes, problems=problems, trace={"loss": np.array(losses)})


def _first_pairs(start: engine.Laplace, cheap: int) -> int:
    """Gradients are noisy only as far as the posterior is not Gaussian, so few particles may do.

    With too few for a full-rank guide's coordinates, though, skew can make it run away.
    """
    misfit, size = start.misfit if start.misfit < 1 else 1.0, start.target.size
    for_rank = size // (8 if misfit < 0.005 else 2) if size <= FULL_RANK else 0
    return max(ceil(min(cheap, 500 * misfit)), for_rank, 1)


def _batched(density: Any) -> Batch:
    @np.errstate(all="ignore")
    def batch(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, slopes = np.empty(len(points)), np.empty(points.shape)
        for k, point in enumerate(points):
            values[k], slopes[k] = density(point)
        return values, slopes

    return batch


def _whitened(density: Batch, guide: Gaussian) -> Batch:
    """`density` as a function of the guide's z."""

    def whitened(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, slopes = density(guide.colour(z))
        slopes = slopes * guide.factor if guide.factor.ndim == 1 else slopes @ guide.factor
        return values + guide.log_volume, slopes

    return whitened


def _round(
    density: Batch, size: int, pairs: int, steps: int, seed: int, bar: Any
) -> tuple[Gaussian, list[float]]:
    """Some steps of SVI from a standard normal guide: the averaged guide, and the losses."""
    full, zeros = size <= FULL_RANK, torch.zeros(size, dtype=torch.float64)

    def parameters() -> tuple[Tensor, Tensor]:
        mean, scale = pyro.param("mean", zeros.clone), pyro.param("log_scale", zeros.clone).exp()
        if not full:
            return mean, scale
        return mean, scale.diag() + pyro.param("lower", zeros.diag).tril(-1)

    def guide() -> None:
        mean, factor = parameters()
        noise = torch.randn(pairs, size, dtype=torch.float64)
        noise = torch.cat([noise, -noise])
        z = mean + (noise @ factor.T if full else noise * factor)
        # The guide's density is held fixed, so gradients vanish as it nears the posterior.
        if full:
            held: Any = dist.MultivariateNormal(mean.detach(), scale_tril=factor.detach())
        else:
            held = dist.Normal(mean.detach(), factor.detach()).to_event(1)
        pyro.sample("z", dist.Delta(z, held.log_prob(z).mean(), event_dim=2))

    def model() -> None:
        z = pyro.sample("z", dist.ImproperUniform(dist.constraints.real, (), (2 * pairs, size)))
        values, slopes = map(torch.from_numpy, density(z.numpy(force=True)))
        parameters()  # running a model in Pyro unlinks these from the store; asking relinks them
        usable = (values + slopes.sum(1)).isfinite()[:, None]
        slopes = torch.where(usable, slopes, -10 * z.detach())  # retreat from where there is none
        linear = ((z - z.detach()) * slopes).sum(1).mean()
        pyro.factor("posterior", linear + values[usable[:, 0]].mean().nan_to_num())

    losses, visited = [], []
    with engine.seeded(seed), pyro.get_param_store().scope(), pyro.poutine.block():
        elbo = pyro.infer.Trace_ELBO(max_plate_nesting=0)
        svi = pyro.infer.SVI(model, guide, PyroOptim(torch.optim.Adam, _ADAM), elbo)
        for _ in range(steps):
            losses.append(svi.step())
            visited.append([x.numpy(force=True).copy() for x in parameters()])
            bar.update()
    means, factors = zip(*visited[steps // 3 :], strict=True)
    return Gaussian(np.mean(means, 0), np.mean(factors, 0)), losses


def _moves(old: Gaussian, new: Gaussian) -> np.ndarray:
    """How far means moved, in standard deviations, and how far those changed, as a fraction."""
    return np.abs([(new.mean - old.mean) / new.sd, np.log(new.sd / old.sd)])


def _check(
    density: Batch, size: int, count: int, rng: np.random.Generator
) -> tuple[str, tuple[str, ...]]:
    """Judge a standard normal as an approximation of `density`: a note, and any problem.

    Pareto k (Yao et al. 2018) judges all coordinates jointly, and grows with their number however
    well each is fitted. So it only tightens the bound on the misfit: the mean squared gap between
    the two log densities' slopes, along one of the worst coordinates.
    """
    z = rng.standard_normal((count, size))
    values, slopes = density(z)
    k = pareto_k(np.where(np.isfinite(values), values, -inf) + (z**2).sum(1) / 2)
    gaps = np.nan_to_num(slopes + z, nan=1e6).clip(-1e6, 1e6) ** 2
    misfit = np.quantile(gaps.mean(0), 0.95, method="higher")
    note = f"The guide's Pareto k is {k:.2f} and its misfit {misfit:.2f}."
    if misfit <= (MAX_MISFIT if k <= MAX_PARETO_K else MAX_MISFIT / 2):
        return note, ()
    return note, (
        f"The variational approximation is poor (Pareto k {k:.2f}, misfit {misfit:.2f}), so its "
        'intervals and bands may have the wrong width. Use method="nuts".',
    )


def pareto_k(log_weights: np.ndarray) -> float:
    """The shape of the generalised Pareto law that fits the largest importance weights."""
    count = len(log_weights)
    tail = np.sort(log_weights)[-ceil(min(count / 5, 3 * sqrt(count))) - 1 :]
    if not tail[-1] - tail[0] < 500:
        return inf
    excess = np.expm1(tail[1:] - tail[0])
    return float(fit_generalized_pareto(torch.from_numpy(excess))[0]) if excess.all() else -inf
