"""The commands `forecast` and `simulate`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import bayestpp as tpp
from bayestpp.cli import inputs, output
from bayestpp.cli.options import (
    Csv,
    Force,
    Json,
    Magnitudes,
    NewSource,
    Prob,
    Reading,
    Saved,
    Seed,
    Settings,
    Waits,
)
from bayestpp.errors import DataError, ModelError
from bayestpp.report import files

if TYPE_CHECKING:
    import pandas as pd


def forecast(
    fit: Saved,
    reading: Reading,
    table: NewSource = None,
    within: Waits = None,
    by_type: Annotated[
        bool, Option("--by-type", help="Add each type's chance of coming first.")
    ] = False,
    counts: Annotated[
        bool, Option("--counts", help="Add the number of events, by simulation.")
    ] = False,
    min_magnitude: Magnitudes = None,
    quantile: Annotated[
        list[float] | None,
        Option(metavar="U", help="The wait that holds an event with this chance. Repeatable."),
    ] = None,
    at_step: Annotated[
        str | None,
        Option(
            metavar="STEP", help="The outcome's step, as your table counts; its time; or 'now'."
        ),
    ] = None,
    max_events: Annotated[
        int, Option(min=1, metavar="N", help="Cut a simulated path here.")
    ] = 100_000,
    prob: Prob = 0.9,
    seed: Seed = 0,
    out: Csv = None,
    as_json: Json = False,
    force: Force = False,
) -> None:
    """Forecast what follows each sequence, with bands.

    With no question asked, it gives the chance of each outcome if the model has outcomes, and
    otherwise quantiles of the wait for the next event.
    """
    output.claim(force, {".csv": out}, [fit, table, reading.subjects])
    from bayestpp.report import tables

    posterior = tpp.load(fit)
    data = inputs.data_for(posterior, table, reading, scoring=False)
    outcome_at = False if at_step is None else inputs.number_or_text(at_step)
    first = inputs.first_step(posterior, reading)
    if at_step is not None and not isinstance(outcome_at, str):
        outcome_at -= first
    if not (within or quantile or at_step):
        if getattr(posterior.model, "labels", ()):
            outcome_at = None
        else:
            quantile = [0.1, 0.5, 0.9]
    ahead = posterior.forecast(data, prob)
    rows = tables.forecast_table(
        ahead,
        [inputs.number_or_text(wait) for wait in within or ()],
        by_type=by_type,
        counts=counts,
        min_magnitudes=min_magnitude or (),
        levels=quantile or (),
        outcome_at=outcome_at,
        max_events=max_events,
        seed=seed,
    )
    for name in {"origin", "step"} & set(rows) if first else ():
        rows[name] += first
    output.warn_if_unconverged(posterior, fit)
    output.save_csv(rows, out, force)
    unit = ahead.windows.data.clock.unit
    if as_json:
        output.show_json(prob=prob, time_unit=unit, forecasts=rows)
    else:
        output.show_forecast(rows, unit, prob if len(posterior) > 1 else None)


def simulate(
    source: Annotated[
        str, Argument(metavar="FIT|MODEL", help="A saved fit, or a model's name with --at.")
    ],
    reading: Reading,
    table: Annotated[
        Path | None,
        Argument(metavar="[TABLE]", help="Sequences to continue; by default new ones from time 0."),
    ] = None,
    within: Annotated[str | None, Option(metavar="WAIT", help="How long to simulate for.")] = None,
    events: Annotated[
        int | None, Option(min=0, metavar="N", help="Stop after this many events.")
    ] = None,
    paths: Annotated[int, Option(min=1, metavar="N", help="Paths, each from its own draw.")] = 1,
    at: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="A parameter, such as mu=0.5. Repeatable."),
    ] = None,
    settings: Settings = None,
    max_events: Annotated[
        int, Option(min=1, metavar="N", help="Cut a path that explodes here.")
    ] = 1_000_000,
    seed: Seed = None,
    out: Csv = None,
    as_json: Json = False,
    force: Force = False,
) -> None:
    """Simulate events or scores, and write the new ones as CSV."""
    output.claim(force, {".csv": out}, [source, table, reading.subjects])
    if within is None and events is None:
        raise DataError("Say when to stop: give --within, --events, or both.")
    import numpy as np

    rng = np.random.default_rng(seed)
    posterior = None
    if at:
        if table is None:
            inputs.check_no_table(reading, "unit")
        process = inputs.model_for(source, settings, reading).at(**inputs.keywords(at))
        past = None if table is None else inputs.read(table, reading)
    else:
        if settings or not Path(source).expanduser().exists():
            raise ModelError(f"{source} must be a saved fit, with no --set, or a model with --at.")
        posterior = tpp.load(source)
        process, past = posterior.process, inputs.data_for(posterior, table, reading, scoring=False)
    model = process.model
    past = model.empty_history() if table is None else model.windows(past).data
    if at and reading.unit:
        past = past.replace(clock=replace(past.clock, unit=reading.unit))
    tpp.limits.check(paths * len(past), "MAX_SIMULATED_EVENTS", "paths", "Ask for fewer.")
    chosen = rng.integers(int(np.prod(process.batch_shape)), size=paths)
    process = type(process)(model, {k: x[chosen] for k, x in process.flat.items()}, (paths,))
    until = None
    if within is not None:
        if not (wait := float(past.clock.durations(within))) >= 0:
            raise DataError(f"--within must be 0 or more, not {within}.")
        until = past.T_obs + wait
    sample = process.sample(past, until=until, num_steps=events, seed=rng, max_events=max_events)
    rows = _new_rows(sample, past)
    if "step" in rows:
        rows["step"] += inputs.first_step(posterior, reading)
    output.save_csv(rows, out, force)
    if as_json:
        output.show_json(sequences=len(sample), capped=sample.capped.sum(), rows=rows)
    elif out is None:
        files.write_csv(rows, sys.stdout)


def _new_rows(sample: Any, past: Any) -> "pd.DataFrame":
    """The events of `sample`, which continues `past` once for each path, that are not in `past`."""
    import numpy as np
    import pandas as pd

    from bayestpp.report.tables import stamps

    path, b = np.divmod(np.arange(len(sample)), len(past))
    new = sample.times > past.T_obs[b][sample.sequence_index]
    if empty := len(sample) - len(np.unique(sample.sequence_index[new])):
        output.note(f"{empty:,} of {len(sample):,} sequences had no new event, so have no row.")
    owner, types = sample.sequence_index[new], sample.types[new]
    rows = {"sequence": owner}
    if len(past) > 1:
        rows |= {"continues": past.ids[b][owner], "path": path[owner]}
    if isinstance(sample, tpp.StepData):
        item, score = np.divmod(types, sample.num_symbols)
        rows |= {"step": sample.times[new].astype(int), "item": np.array(sample.item_names)[item]}
        rows["score"] = score
    else:
        rows["time"] = stamps(sample, sample.times[new], owner)
        rows["type"] = np.array(sample.type_names or range(sample.D))[types]
        if sample.magnitudes is not None:
            rows["magnitude"] = sample.magnitudes[new]
        for name, times in {"start": past.T_obs[b], "end": sample.T_obs}.items():
            rows[name] = stamps(sample, times, slice(None))[owner]
    if sample.labels is not None:
        rows["label"] = sample.labels[owner]
    if sample.capped.any():
        rows["capped"] = sample.capped[owner]
    return pd.DataFrame(rows)
