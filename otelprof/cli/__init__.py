"""The `otelprof` command. Each module here without a leading underscore is a subcommand, with a function `command`."""

import importlib
import pkgutil
import sys
from typing import Annotated

import typer

from otelprof._errors import OtelprofError
from otelprof._version import VERSION
from otelprof.cli._help import Command


def main() -> None:
    """Runs the command line. An error of ours, or of the system, is one line and exit status 2."""
    app = typer.Typer(
        help="Record, convert and inspect region profiles.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        callback=_options,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for found in pkgutil.iter_modules(__path__):
        if not found.name.startswith("_"):
            module = importlib.import_module(f"{__name__}.{found.name}")
            settings = getattr(module, "CONTEXT_SETTINGS", None)
            # Click would cut the line in the list of commands short.
            summary = (module.command.__doc__ or "").partition("\n")[0]
            app.command(found.name, cls=Command, short_help=summary, context_settings=settings)(module.command)
    try:
        app(prog_name="otelprof")
    except (OtelprofError, OSError) as error:
        print(f"otelprof: {error}", file=sys.stderr)
        sys.exit(2)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"otelprof {VERSION}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass
