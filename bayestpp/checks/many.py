"""Many fits, one after another or on any executor, with the same results."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from hashlib import sha256
from typing import Any, TypeVar

import numpy as np
from tqdm.auto import tqdm

from bayestpp.errors import ConvergenceWarning, DataError, ModelError
from bayestpp.inference.fit import fit, warn_of
from bayestpp.inference.posterior import Posterior
from bayestpp.models.base import Model

T = TypeVar("T")


def fit_each(
    model: Model,
    groups: Mapping[Hashable, Any],
    *,
    executor: Executor | None = None,
    seed: Any = None,
    progress: bool = True,
    **options: Any,
) -> dict[Hashable, Posterior]:
    """Fit `model` to each group's data on its own.

    Parameters
    ----------
    groups
        Name to data. A group's seed follows from `seed` and its name, not from the other groups.
    executor
        Any `concurrent.futures.Executor`, such as a Dask client's `get_executor()`.
    options
        Passed to `fit`.

    Examples
    --------
    >>> import bayestpp as tpp
    >>> groups = {"north": tpp.MVEventData([0, 1, 3]), "south": tpp.MVEventData([0, 5, 9])}
    >>> list(fit_each(tpp.Poisson(), groups, method="map"))
    ['north', 'south']
    """
    if not isinstance(groups, Mapping):
        raise DataError(f"groups must map names to data, not be a {type(groups).__name__}.")
    root = root_seed(seed)
    jobs = {
        f"group {name!r}": partial(fit_quietly, model, data, seed_for(root, str(name)), options)
        for name, data in groups.items()
    }
    fits = dict(zip(groups, run(jobs, executor, progress), strict=True))
    warn_unconverged([name for name, x in zip(jobs, fits.values(), strict=True) if x.problems])
    return fits


def root_seed(seed: Any) -> int:
    return int(np.random.default_rng(seed).integers(2**63))


def seed_for(root: int, name: str) -> int:
    """A seed that depends on `root` and `name` alone."""
    return int.from_bytes(sha256(f"{root} {name}".encode()).digest()[:8])


def fit_quietly(model: Model, data: Any, seed: Any, options: Mapping[str, Any]) -> Posterior:
    """One of many fits, whose problems the caller reports together."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return fit(model, data, seed=seed, progress=False, **options)


def run(jobs: Mapping[str, Callable[[], T]], executor: Executor | None, progress: bool) -> list[T]:
    """The results of named jobs, in order. The first failure names its job and cancels the rest."""
    if executor is not None and not hasattr(executor, "submit"):
        raise ModelError(f"executor must be a concurrent.futures.Executor, not {executor!r}.")
    results = []
    # Threads share the warning filters, so the jobs' own changes are undone here, last.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        futures = [executor.submit(job) for job in jobs.values()] if executor else []
        pending: Iterable[Callable[[], T]] = [x.result for x in futures] or jobs.values()
        shown = tqdm(jobs, unit="fit", leave=False, disable=None if progress else True)
        try:
            for name, result in zip(shown, pending, strict=True):
                try:
                    results.append(result())
                except (DataError, ModelError) as error:
                    raise type(error)(f"In {name}: {error}") from error
        finally:
            for future in futures[len(results) :]:
                future.cancel()
    return results


def warn_unconverged(names: Sequence[str]) -> None:
    if names:
        shown = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
        remedy = "Ask for more draws or a higher target_accept, or fit one alone to see why."
        warn_of([f"These fits did not converge: {shown}.", remedy], stacklevel=3)
