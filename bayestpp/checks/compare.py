"""Which of several fits predicts unseen data best."""

from collections.abc import Hashable, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayestpp.checks import holdout, many
from bayestpp.checks.fitted import (
    Fitted,
    check_count,
    data_of,
    in_steps,
    is_training_data,
    process_of,
    resolution_for,
)
from bayestpp.data.windows import Windows
from bayestpp.errors import DataError, ModelError
from bayestpp.inference.posterior import Posterior

_RUN, _MOST_SEEN = 8, 0.05  # events in a row that identify data, and the share that may recur


def compare(
    fits: Mapping[Hashable, Fitted],
    test: Any = None,
    *,
    folds: int = 5,
    executor: Executor | None = None,
    seed: Any = 0,
    progress: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Rank fits by their log predictive score on data that they have not seen.

    With `test`, that is the score of `evaluate_tpp`. Otherwise each training sequence is left out
    in turn, by importance sampling; those for which that is unreliable, and all of a MAP or neural
    fit, are split into `folds` sets, each scored by a refit without it. One sequence is cut into
    `folds` stretches, and each but the first is scored by a refit on the ones before it.
    Rounded times are scored once spread over their step, as exact ties would mislead.

    Parameters
    ----------
    fits
        Name to Posterior; with `test`, a Process will do. All must score the same events in the
        same windows, roles and unit.
    test
        Data that no fit has seen. The training data themselves are cross-validated instead, and
        data that overlap them are refused.
    executor, seed, options
        For the refits, which take the method, chains and resolution of the fit. `options` are
        passed to `fit`.

    Returns
    -------
    DataFrame
        Indexed by name, best first. `elpd` is the total score and `se` its standard error;
        `elpd_diff` is the shortfall from the best and `dse` its standard error; then come
        `ll_per_event`, `num_scored_events`, `refits` and `method`.

    Examples
    --------
    >>> import bayestpp as tpp
    >>> fits = {rate: tpp.Poisson().at(mu=[rate]) for rate in (1.0, 3.0)}
    >>> compare(fits, test=fits[3.0].sample(until=100.0, seed=0)).index[0].item()
    3.0
    """
    if not isinstance(fits, Mapping) or not fits:
        raise ModelError('Give the fits by name, as in compare({"hawkes": a, "poisson": b}).')
    check_count("folds", folds, 2)
    if test is None and not all(isinstance(x, Posterior) for x in fits.values()):
        raise ModelError("Without test data, every fit must be a Posterior: what fit returns.")
    _check_comparable(fits, test)
    if test is not None and any(is_training_data(x, test) for x in fits.values()):
        return compare(
            fits, folds=folds, executor=executor, seed=seed, progress=progress, **options
        )
    if test is not None:
        _check_unseen(fits, test)
    step = max(resolution_for(x, data_of(x, test)) for x in fits.values())
    plans = {name: holdout.plan(x, test, folds, step, options) for name, x in fits.items()}
    root = many.root_seed(seed)
    jobs = {
        f"refit {k + 1} of {name!r}": partial(refit, many.seed_for(root, str(k)))
        for name, plan in plans.items()
        for k, refit in enumerate(plan.refits)
    }
    results = many.run(jobs, executor, progress)
    many.warn_unconverged([name for name, x in zip(jobs, results, strict=True) if not x.converged])
    rest = iter(results)
    scores = [plan.join([next(rest).values for _ in plan.refits]) for plan in plans.values()]
    return _table(plans, np.array(scores))


def _table(plans: Mapping[Hashable, holdout.Plan], scores: np.ndarray) -> pd.DataFrame:
    """`scores` is (fits, units), where the units are about independent."""
    totals, first = scores.sum(1), next(iter(plans.values()))
    with np.errstate(invalid="ignore"):  # a fit that rules out the data scores -inf
        behind = scores[np.nan_to_num(totals, nan=-np.inf).argmax()] - scores
        columns = {"elpd": totals, "se": _error(scores), "elpd_diff": behind.sum(1)}
        columns |= {"dse": _error(behind), "ll_per_event": totals / (first.events or np.nan)}
    table = pd.DataFrame(columns, pd.Index(list(plans), name="model", tupleize_cols=False))
    refits = [len(plan.refits) for plan in plans.values()]
    table = table.assign(num_scored_events=first.events, refits=refits, method=first.method)
    return table.sort_values("elpd", ascending=False, kind="stable")


def _error(scores: np.ndarray) -> np.ndarray:
    units = scores.shape[1]
    return np.sqrt(units * scores.var(1, ddof=1)) if units > 1 else np.full(len(scores), np.nan)


def _check_comparable(fits: Mapping[Hashable, Fitted], test: Any) -> None:
    facts = {}
    for name, fitted in fits.items():
        model = process_of(fitted).model
        facts[name] = _facts(model.windows(data_of(fitted, test)), in_steps(model))
    first, *others = facts
    for name in others:
        for what, value in facts[first].items():
            if not np.array_equal(value, facts[name][what]):
                raise DataError(
                    f"{first!r} and {name!r} differ in their {what}, so their likelihoods are not "
                    "comparable. Fit both to the same data, with the same windows and roles."
                )


def _check_unseen(fits: Mapping[Hashable, Fitted], test: Any) -> None:
    for name, fitted in fits.items():
        if not isinstance(fitted, Posterior):
            continue
        own, given = fitted.model.windows(fitted.data), fitted.model.windows(test)
        if in_steps(fitted.model) or resolution_for(fitted, data_of(fitted, None)):
            continue  # on a coarse grid, different sequences can agree by chance
        known, counts = np.unique(_runs(own), return_counts=True)
        seen = np.isin(runs := _runs(given), known[counts == 1])  # what recurs is a timetable
        if len(runs) and seen.mean() > _MOST_SEEN:
            raise DataError(
                f"{name!r} was fitted to {seen.mean():.0%} of the test events, which would favour "
                "the most flexible model. Split the data, as in data.window(end=t) and "
                "data.window(start=t), or leave out test to cross-validate."
            )


def _runs(windows: Windows) -> np.ndarray:
    """A hash of each `_RUN` scored events in a row, where no two of their gaps are alike."""
    times, owner = windows.times[windows.scored], windows.data.sequence_index[windows.scored]
    starts = np.flatnonzero(owner[: 1 - _RUN] == owner[_RUN - 1 :])
    runs = times[starts[:, None] + np.arange(_RUN)]
    irregular = (np.diff(np.sort(np.diff(runs))) > 1e-9 * np.ptp(runs, axis=1)[:, None]).all(1)
    return pd.util.hash_pandas_object(pd.DataFrame(runs[irregular]), index=False).to_numpy()


def _facts(windows: Windows, stepped: bool) -> dict[str, Any]:
    """All that decides what a likelihood is of, whatever order the types are in."""
    schema, roles = windows.schema, windows.schema.roles
    names = np.array(schema.type_names or range(windows.D)).astype(str)
    kinds = (roles.context_types, roles.ignored_types, roles.absorbing_types)
    seen = np.bincount(windows.types, minlength=windows.D) > 0
    rank = np.searchsorted(np.sort(names[seen]), names)
    return {
        "kind of time (steps or continuous)": stepped,
        "unit of time": windows.data.clock.unit,
        "roles": repr([roles.has_origin, *(sorted(names[np.array(x, dtype=int)]) for x in kinds)]),
        "terminating mode": schema.terminating,
        "number of sequences": len(windows),
        "windows": [windows.start, windows.end],
        "events per sequence": windows.offsets,
        "event times": windows.times,
        "type names": np.sort(names[seen]),
        "event types": rank[windows.types],
    }
