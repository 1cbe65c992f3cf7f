"""The program: its commands, and how it reports trouble."""

import os
import re
import sys
import warnings
from collections.abc import Sequence
from dataclasses import fields
from typing import Annotated, Any

import typer

from bayestpp import __version__
from bayestpp.cli import demo, options, output

app = typer.Typer(
    name="bayestpp",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)
COMMANDS = (demo.demo,)
for command in COMMANDS:
    app.command()(options.flattened(command))

_FLAGS = {f.name: f"--{f.name.replace('_', '-')}" for f in fields(options.Reading)}
_FLAGS |= {f.name: f"--{f.name.replace('_', '-')}" for f in fields(options.Fitting)}
_FLAGS |= {
    name: f"--{name.replace('_', '-')}"
    for name in ("within", "min_magnitude", "at_step", "max_events")
}
_FLAGS |= {"D": "--num-types"}


def _version(asked: bool) -> None:
    if asked:
        print(f"bayestpp {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Bayesian temporal point processes: fit a table of events, check the fit, and forecast."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 1 for an error, 2 for misuse, 130 for Ctrl-C."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            status = app(arguments, prog_name="bayestpp", standalone_mode=False)
        except (KeyboardInterrupt, typer.Abort):
            status = 130
        except (ValueError, OSError, MemoryError) as error:
            output.note(f"error: {as_options(_explain(error))}")
            status = 1
        except typer.TyperException as error:
            output.note(f"error: {error.format_message()}")
            status = 2
    if status == 130:
        output.note("Interrupted.")
    return status or 0


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    output.note(f"warning: {as_options(str(message))}")


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{os.fsdecode(error.filename)}: {error.strerror}."
    return str(error) or "Out of memory."


def as_options(message: str) -> str:
    return message
