"""Options that several commands share."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, is_dataclass
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option


def _in(panel: str) -> Callable[..., Any]:
    def option(help: str, metavar: str | None = None, *names: str, **settings: Any) -> Any:
        return Option(*names, help=help, metavar=metavar, rich_help_panel=panel, **settings)

    return option


def _fraction(value: float) -> float:
    if not 0 < value < 1:
        raise BadParameter(f"{value:g} does not lie between 0 and 1; write 90% as 0.9.")
    return value


_events, _scores, _file = _in("Event tables"), _in("Score tables"), _in("How the file is written")
_fitting, _held_out = _in("Fitting"), _in("Validation")
Text = str | None
Texts = list[str] | None
Whole = int | None

Saved = Annotated[Path, Argument(metavar="FIT", help="A fit that `bayestpp fit --out` saved.")]
Source = Annotated[Path, Argument(metavar="TABLE", help="CSV, TSV, Excel, Parquet or JSON Lines.")]
NewSource = Annotated[
    Path | None,
    Argument(
        metavar="[TABLE]", help="Other data, read with the fit's columns unless you name others."
    ),
]
ModelName = Annotated[
    Text,
    Option(
        "--model",
        "-m",
        metavar="NAME",
        help="One of `bayestpp models`. By default hawkes; etas with --magnitude; "
        "gated_hmm with --scores.",
    ),
]
Settings = Annotated[
    Texts,
    Option(
        "--set",
        metavar="NAME=VALUE",
        help="A keyword of the model, such as states=3 or 'baseline=Spline()'. Repeatable.",
    ),
]
Csv = Annotated[Path | None, Option("--out", "-o", metavar="FILE", help="Write the table as CSV.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]
Force = Annotated[bool, Option("--force", help="Replace output files that exist.")]
Prob = Annotated[float, Option(callback=_fraction, help="The share that bands hold.")]
Seed = Annotated[Whole, Option(min=0, help="The same seed gives the same result.")]
Waits = Annotated[
    Texts,
    Option(
        "--within",
        metavar="WAIT",
        help="A wait, such as 12h, 7d or a number in the fit's unit. Repeatable.",
    ),
]
Magnitudes = Annotated[
    list[float] | None,
    Option(
        "--min-magnitude",
        metavar="M",
        help="For etas: only events from this magnitude up. Repeatable.",
    ),
]


class Group:
    """Options that reach a command as one argument."""

    def given(self) -> dict[str, Any]:
        return {name: x for name, x in asdict(self).items() if x not in (None, [])}  # type: ignore[call-overload]


@dataclass(frozen=True)
class Reading(Group):
    """The keywords of `read_events` and `read_scores`."""

    time: Annotated[Text, _events("The column of times or dates; by default 'time'.", "COLUMN")] = (
        None
    )
    mark: Annotated[Text, _events("The column of event types.", "COLUMN")] = None
    sequence: Annotated[
        Text, _events("The column that says whose row it is; in score tables too.", "COLUMN")
    ] = None
    magnitude: Annotated[Text, _events("The column of magnitudes.", "COLUMN")] = None
    covariates: Annotated[
        Texts,
        _events(
            "A column that is constant within a sequence. Repeatable.",
            "COLUMN",
            "--covariates",
            "--covariate",
        ),
    ] = None
    label: Annotated[Text, _events("The column of outcomes; in score tables too.", "COLUMN")] = None
    subjects: Annotated[
        Path | None,
        _events("A table with a row per sequence, which brings in those with no events.", "FILE"),
    ] = None
    start: Annotated[Text, _events("When observation began: a time or a column.", "TIME")] = None
    end: Annotated[
        Text, _events("When it ended: a time, a column, 'latest' or 'last_event'.", "TIME")
    ] = None
    score_from: Annotated[
        Text, _events("Events up to this time or column are history only.", "TIME")
    ] = None
    unit: Annotated[
        Text, _events("What dates become (days by default), or what numbers are.", "UNIT")
    ] = None
    D: Annotated[
        Whole, _events("The number of types, if some never occur.", "N", "--num-types")
    ] = None
    type_names: Annotated[Texts, _events("Each type's name, in order. Repeatable.", "NAME")] = None
    context_types: Annotated[Texts, _events("A type that is history only. Repeatable.", "NAME")] = (
        None
    )
    ignored_types: Annotated[
        Texts, _events("A type that next-event metrics leave out. Repeatable.", "NAME")
    ] = None
    absorbing_types: Annotated[
        Texts, _events("A type that ends its sequence. Repeatable.", "NAME")
    ] = None
    scores: Annotated[
        Texts,
        _scores(
            "Columns of scores, with commas or repeated: one per item with --step, "
            "and otherwise one per step.",
            "COLUMN",
        ),
    ] = None
    step: Annotated[Text, _scores("The column of step numbers, in a long table.", "COLUMN")] = None
    item: Annotated[
        Text, _scores("The column that names the item, if each row is one answer.", "COLUMN")
    ] = None
    first_step: Annotated[Whole, _scores("The number that becomes step 0.", "N")] = None
    last_step: Annotated[Text, _scores("The number at which labels hold, or 'own'.", "N")] = None
    num_symbols: Annotated[Whole, _scores("How many values a score can take.", "N")] = None
    dayfirst: Annotated[
        bool | None, _file("How to read 01/02/2024.", None, "--dayfirst/--monthfirst")
    ] = None
    timezone: Annotated[
        Text, _file("The zone of dates with no offset, such as Europe/Berlin.", "ZONE")
    ] = None
    time_format: Annotated[
        Text, _file("A strptime layout, unix, unix_ms, unix_us, unix_ns or number.", "LAYOUT")
    ] = None
    repeated_hour: Annotated[
        Text, _file("Which of autumn's repeated hours is meant.", "first|second")
    ] = None
    decimal: Annotated[Text, _file("The decimal mark: '.' or ','.", "MARK")] = None
    missing: Annotated[Texts, _file("A word that means no value. Repeatable.", "WORD")] = None
    separator: Annotated[Text, _file("The character between cells, or 'tab'.", "CHAR")] = None
    encoding: Annotated[Text, _file("The text encoding.", "NAME")] = None
    sheet: Annotated[Text, _file("A workbook's sheet.", "NAME")] = None
    subjects_sheet: Annotated[Text, _file("The sheet of the subjects table.", "NAME")] = None


@dataclass(frozen=True)
class Validation(Group):
    """A second table, which is read like the first but has its own window and subjects."""

    validation: Annotated[
        Path | None, _held_out("Held-out data, on which neural models stop.", "TABLE")
    ] = None
    validation_start: Annotated[Text, _held_out("Its --start.", "TIME")] = None
    validation_end: Annotated[Text, _held_out("Its --end.", "TIME")] = None
    validation_score_from: Annotated[Text, _held_out("Its --score-from.", "TIME")] = None
    validation_subjects: Annotated[Path | None, _held_out("Its --subjects.", "FILE")] = None


@dataclass(frozen=True)
class Fitting(Group):
    """The keywords of `fit`."""

    method: Annotated[
        Text, _fitting("By default nuts, or svi for neural models.", "nuts|svi|map")
    ] = None
    draws: Annotated[Whole, _fitting("Draws a chain; 1000 by default.", "N")] = None
    warmup: Annotated[Whole, _fitting("Tuning steps a chain.", "N")] = None
    chains: Annotated[Whole, _fitting("4 by default.", "N")] = None
    cores: Annotated[Whole, _fitting("Threads to use.", "N")] = None
    target_accept: Annotated[
        float | None, _fitting("Raise it towards 1 against divergences.", "P")
    ] = None
    steps: Annotated[Whole, _fitting("The most steps that svi or map may take.", "N")] = None
    resolution: Annotated[
        Text, _fitting("The step to which times were rounded; 0 takes ties as exact.", "WAIT")
    ] = None
    seed: Annotated[Whole, _fitting("The same seed gives the same result.", "N", min=0)] = None


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    """`command`, with each `Group` among its arguments spelt out as options."""
    own = signature(command).parameters
    groups: dict[str, Any] = {k: x.annotation for k, x in own.items() if is_dataclass(x.annotation)}

    @wraps(command)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{f.name: values.pop(f.name) for f in fields(group)})
        command(**values)

    flat = [x for name, x in own.items() if name not in groups]
    flat += [x for group in groups.values() for x in signature(group).parameters.values()]
    flat = [x.replace(kind=Parameter.KEYWORD_ONLY) for x in flat]
    run.__signature__ = signature(command).replace(parameters=flat)  # type: ignore[attr-defined]
    run.__annotations__ = {x.name: x.annotation for x in flat}
    return run
