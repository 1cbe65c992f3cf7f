"""What commands print: results on standard output, and all else on standard error."""

import json
import sys
from collections.abc import Mapping
from math import isfinite, isnan
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any

from bayestpp.cli.spelling import as_options
from bayestpp.report import files

if TYPE_CHECKING:
    import pandas as pd

MOST_ROWS = 60
_FORMATS = {".csv", ".tsv", ".xls", ".xlsx", ".json", ".jsonl", ".parquet", ".nc", ".html"}
_FORMATS |= {".pdf", ".png", ".docx"}


def printable(text: Any) -> str:
    """One line, with no control character that a terminal would act on."""
    return "".join(x if x.isprintable() else " " if x.isspace() else "?" for x in str(text))


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def say(*sentences: str) -> None:
    for sentence in sentences:
        print(fill(printable(sentence), 100, break_long_words=False, break_on_hyphens=False))


def show_facts(facts: Mapping[str, Any]) -> None:
    from bayestpp.report.tables import figure

    width = max(map(len, facts))
    for name, value in facts.items():
        print(f"{name:<{width}}  {printable(figure(value))}")


def show_table(table: "pd.DataFrame", title: str = "") -> None:
    """Print the first rows of `table`, with names to the left and figures to the right."""
    from bayestpp.report.tables import cells

    print(f"\n{printable(title)}" if title else "")
    header, rows, numeric = cells(table.head(MOST_ROWS))
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = zip(line, widths, numeric, strict=True)
        print("  ".join(x.rjust(n) if right else x.ljust(n) for x, n, right in padded).rstrip())
    if len(table) > MOST_ROWS:
        print(f"... and {len(table) - MOST_ROWS:,} more rows; --json or a CSV file has them all.")


def show_forecast(table: "pd.DataFrame", unit: str | None, prob: float | None) -> None:
    """`prob` is None for a fit of one point, which has no bands."""
    from bayestpp.report.tables import sections

    for title, rows in sections(table, unit, prob is not None).items():
        show_table(rows, title)
    point = "The fit is one point, so this shows no doubt about the parameters."
    say("", point if prob is None else f"lower and upper hold {100 * prob:g}%.")


def warn_if_unconverged(posterior: Any, name: Any) -> None:
    if not posterior.converged:
        note(f"warning: {name}: {as_options(posterior.verdict)}")


def show_json(**result: Any) -> None:
    print(json.dumps(_plain(result), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    """Strict JSON has no NaN or infinity: they become null and the text "Infinity"."""
    if type(value) in (str, int) or (type(value) is float and isfinite(value)):
        return value
    if hasattr(value, "columns"):
        return _plain(value.to_dict("records"))
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not isfinite(value):
        return None if isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value if value is None or isinstance(value, str | int | float) else str(value)


def claim(force: bool, outputs: Mapping[str, Path | None], inputs: list[Any]) -> None:
    """Refuse, before any work, to write over a file unasked, or over an input at all.

    `outputs` holds each file under the suffix of the format that it will be written in.
    """
    taken = [Path(path).expanduser().resolve() for path in inputs if path is not None]
    for suffix, path in outputs.items():
        if path is None:
            continue
        target = path.expanduser().resolve()
        if any(_same_file(target, other) for other in taken):
            raise ValueError(f"{path} is named twice. Give each output a file of its own.")
        if str(path) == "-" or path.suffix.lower() in _FORMATS - {suffix}:
            raise ValueError(f"{path}: This output is a {suffix} file, so name it as one.")
        files.writable(path, force)
        taken.append(target)


def _same_file(one: Path, other: Path) -> bool:
    """Two names can be one file, as on a disk that ignores case."""
    return one == other or (one.exists() and other.exists() and one.samefile(other))


def save_csv(table: "pd.DataFrame", path: Path | None, force: bool) -> None:
    if path is not None:
        files.write(path, lambda partial: files.write_csv(table, partial), force)
        note(f"Wrote {path}")
