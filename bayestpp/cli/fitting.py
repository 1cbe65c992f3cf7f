"""The commands `fit` and `models`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import bayestpp as tpp
from bayestpp.cli import inputs, output
from bayestpp.cli.options import (
    Fitting,
    Force,
    Json,
    ModelName,
    Prob,
    Reading,
    Settings,
    Source,
    Validation,
)
from bayestpp.cli.spelling import as_options
from bayestpp.report import files


def fit(
    table: Source,
    reading: Reading,
    fitting: Fitting,
    held_out: Validation,
    model: ModelName = None,
    settings: Settings = None,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="FILE", help="Save the fit, as netCDF.")
    ] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write the parameters as CSV.")] = None,
    prob: Prob = 0.9,
    as_json: Json = False,
    force: Force = False,
) -> None:
    """Fit a model to a table of events or scores, and print its parameters."""
    sources = [table, reading.subjects, held_out.validation, held_out.validation_subjects]
    output.claim(force, {".nc": out, ".csv": csv}, sources)
    data = inputs.read(table, reading)
    chosen, options = inputs.model_for(model, settings, reading), inputs.fit_options(fitting, data)
    if held_out.given():
        options["validation"] = inputs.read_validation(held_out, reading, data)
    posterior = tpp.fit(chosen, data, **options)
    if out is not None:
        metadata = {**posterior.metadata, "reading": inputs.remembered(reading)}
        files.write(out, replace(posterior, metadata=metadata).save, force)

    from bayestpp.report import tables

    parameters = tables.parameter_table(posterior.summary(prob))
    output.save_csv(parameters, csv, force)
    if as_json:
        windows = posterior.model.windows(data)
        output.show_json(
            model=type(posterior.model).__name__,
            method=posterior.method,
            sequences=len(windows),
            events=len(windows.times),
            num_scored_events=windows.num_scored.sum(),
            time_unit=data.clock.unit,
            converged=posterior.converged,
            problems=posterior.problems,
            notes=posterior.notes,
            prob=prob,
            parameters=parameters,
        )
    else:
        show_fit(posterior, prob)
    output.note(f"Wrote {out}" if out else "The fit was not saved; --out FILE saves it.")


def show_fit(posterior: Any, prob: float) -> None:
    """Print the data as read, the parameters and the verdict."""
    from bayestpp.report import tables

    output.show_facts(tables.data_facts(posterior.model.windows(posterior.data)))
    summary = posterior.summary(prob)
    title = f"{type(posterior.model).__name__}, fitted by {posterior.method.upper()}"
    output.show_table(tables.parameter_table(summary), title)
    output.say("", *map(as_options, summary.attrs["notes"]))


def models(
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="Show this one's keywords and priors.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the models, or describe one."""
    from inspect import getdoc

    from bayestpp.models.registry import MODELS

    if name is not None:
        model = tpp.create_model(name)
        manual = (getdoc(type(model)) or "").partition("\nExamples\n")[0].strip()
        if as_json:
            output.show_json(name=name, description=manual, priors=repr(model))
        else:
            print(f"{manual}\n\n{model!r}")
    elif as_json:
        output.show_json(models=[{"name": k, "description": x} for k, (_, x) in MODELS.items()])
    else:
        output.show_facts({name: text for name, (_, text) in MODELS.items()})
