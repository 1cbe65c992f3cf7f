"""The commands `evaluate`, `compare`, `backtest` and `report`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import bayestpp as tpp
from bayestpp.cli import inputs, output
from bayestpp.cli.options import (
    Csv,
    Fitting,
    Force,
    Json,
    Magnitudes,
    ModelName,
    NewSource,
    Prob,
    Reading,
    Saved,
    Seed,
    Settings,
    Source,
    Waits,
)
from bayestpp.errors import DataError


def evaluate(
    fit: Saved,
    reading: Reading,
    table: NewSource = None,
    predictive: Annotated[
        bool, Option("--predictive", help="Add a posterior predictive check.")
    ] = False,
    seed: Seed = 0,
    out: Csv = None,
    as_json: Json = False,
    force: Force = False,
) -> None:
    """Score a fit's prediction of each next event, and test its residuals."""
    output.claim(force, {".csv": out}, [fit, table, reading.subjects])
    import pandas as pd

    from bayestpp.report import tables

    posterior, roles = tpp.load(fit), None
    data = inputs.data_for(posterior, table, replace(reading, ignored_types=None), scoring=True)
    if reading.ignored_types:
        ignored = inputs.types_of(posterior.model, reading.ignored_types)
        roles = replace(posterior.model.token_roles, ignored_types=ignored)
    metrics = tpp.evaluate_tpp(posterior, data, roles)
    test = tpp.residuals(posterior, data, seed=seed)
    metrics |= {"ks_statistic": test.ks_statistic, "ks_pvalue": test.ks_pvalue}
    checks: dict[str, tuple[pd.DataFrame, Any]] = {"residuals": (test.by_type.reset_index(), test)}
    if predictive:
        check = tpp.posterior_check(posterior, data, seed=seed)
        checks["predictive"] = (check.table.reset_index(), check)
    output.warn_if_unconverged(posterior, fit)
    if table is None:
        output.note("These are the training data, which flatter a fit; name a table of others.")
    output.save_csv(pd.DataFrame([metrics]), out, force)
    if as_json:
        parts = {
            name: {"passed": x.passed, "verdict": x.verdict, "table": rows}
            for name, (rows, x) in checks.items()
        }
        output.show_json(**metrics, **parts)
        return
    output.show_facts(tables.data_facts(posterior.model.windows(data)))
    print()
    output.show_facts(metrics)
    for name, (rows, result) in checks.items():
        output.show_table(rows, name.title())
        output.say(result.verdict)


def compare(
    fits: Annotated[list[Path], Argument(metavar="FIT...", help="Two or more saved fits.")],
    reading: Reading,
    test: Annotated[
        Path | None, Option(metavar="TABLE", help="Held-out data; by default, cross-validate.")
    ] = None,
    folds: Annotated[int, Option(min=2, metavar="N", help="Folds, where refits are needed.")] = 5,
    seed: Seed = 0,
    out: Csv = None,
    as_json: Json = False,
    force: Force = False,
) -> None:
    """Rank saved fits by how well they predict data that they have not seen."""
    output.claim(force, {".csv": out}, [*fits, test, reading.subjects])
    if len(set(fits)) < 2:
        raise DataError("Name two or more different saved fits to compare.")
    distinct = len({path.stem for path in fits}) == len(fits)
    loaded = {path.stem if distinct else str(path): tpp.load(path) for path in fits}
    fullest = max(loaded.values(), key=lambda x: len(x.metadata.get("reading", ())))
    data = inputs.data_for(fullest, test, reading, scoring=True)
    ranking = tpp.compare(loaded, test and data, folds=folds, seed=seed).reset_index()
    for name, posterior in loaded.items():
        output.warn_if_unconverged(posterior, name)
    output.save_csv(ranking, out, force)
    if as_json:
        output.show_json(ranking=ranking)
        return
    output.show_table(ranking.drop(columns="method"), f"Best first ({ranking['method'].iloc[0]})")
    output.say(
        "", "elpd_diff is the shortfall from the best; under twice its dse, it may be chance."
    )


def backtest(
    table: Source,
    reading: Reading,
    fitting: Fitting,
    within: Annotated[str, Option(metavar="WAIT", help="How far each forecast looks ahead.")],
    model: ModelName = None,
    settings: Settings = None,
    origins: Annotated[
        int | None,
        Option(min=1, metavar="N", help="How many origins, over the second half; 10 by default."),
    ] = None,
    origin: Annotated[
        list[str] | None,
        Option(metavar="TIME", help="An origin of your own: a date or a time. Repeatable."),
    ] = None,
    prob: Prob = 0.9,
    out: Csv = None,
    as_json: Json = False,
    force: Force = False,
) -> None:
    """Refit at past origins, and see whether the forecasts would have held."""
    output.claim(force, {".csv": out}, [table, reading.subjects])
    if origin and origins:
        raise DataError("Give --origins or --origin, not both.")
    data = inputs.read(table, reading)
    result = tpp.backtest(
        inputs.model_for(model, settings, reading),
        data,
        origins=[inputs.number_or_text(x) for x in origin] if origin else origins or 10,
        wait=within,
        prob=prob,
        **inputs.fit_options(fitting, data),
    )
    rows, summary = result.forecasts.reset_index(), result.summary().reset_index(names="forecast")
    plain = result.baseline[["log_score", "crps", "coverage"]].add_prefix("poisson_")
    full = result.forecasts.join(plain).reset_index()
    output.save_csv(full, out, force)
    if as_json:
        unit = data.clock.unit
        output.show_json(wait=result.wait, time_unit=unit, prob=prob, summary=summary, origins=full)
        return
    shown = ["origin", "observed", "median", "lower", "upper", "log_score", "crps"]
    output.show_table(rows[shown], f"Events within {within}, with {100 * prob:g}% intervals")
    output.show_table(summary, "Means (a higher log_score and a lower crps are better)")


def report(
    fit: Saved,
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="FILE", help="By default the fit's name, as .html."),
    ] = None,
    within: Waits = None,
    min_magnitude: Magnitudes = None,
    title: Annotated[str | None, Option(help="The page's heading.")] = None,
    prob: Prob = 0.9,
    seed: Seed = 0,
    force: Force = False,
) -> None:
    """Write one self-contained HTML page about a saved fit."""
    out = out or fit.with_suffix(".html")
    output.claim(force, {".html": out}, [fit])
    tpp.write_report(
        tpp.load(fit),
        out,
        within=[inputs.number_or_text(wait) for wait in within] if within else None,
        min_magnitude=min_magnitude or None,
        title=title,
        prob=prob,
        seed=seed,
        overwrite=force,
    )
    output.note(f"Wrote {out}")
