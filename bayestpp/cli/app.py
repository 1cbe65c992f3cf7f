"""The program: its commands, and how it reports trouble."""

import os
import sys
import warnings
from collections.abc import Sequence
from io import TextIOWrapper
from typing import Annotated, Any

import typer

from bayestpp import __version__
from bayestpp.cli import checking, demo, fitting, forecasting, options, output
from bayestpp.cli.spelling import as_options

app = typer.Typer(
    name="bayestpp",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)
COMMANDS = (
    fitting.fit,
    forecasting.forecast,
    checking.evaluate,
    checking.compare,
    checking.backtest,
    forecasting.simulate,
    checking.report,
    fitting.models,
    demo.demo,
)
for command in COMMANDS:
    app.command()(options.flattened(command))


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
    if isinstance(sys.stdout, TextIOWrapper):  # a console may lack the letters of a user's names
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            status = app(arguments, prog_name="bayestpp", standalone_mode=False)
        except (KeyboardInterrupt, typer.Abort):
            status = 130
        except typer.TyperException as error:
            output.note(f"error: {error.format_message()}")
            status = 2
        except Exception as error:
            if os.environ.get("BAYESTPP_TRACEBACK"):
                raise
            output.note(f"error: {as_options(_explain(error))}")
            status = 1
    if status == 130:
        output.note("Interrupted.")
    return status or 0


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    output.note(f"warning: {as_options(str(message))}")


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{os.fsdecode(error.filename)}: {error.strerror}."
    if isinstance(error, ValueError | OSError):
        return str(error)
    return f"{type(error).__name__}: {error} (set BAYESTPP_TRACEBACK=1 to see where)"
