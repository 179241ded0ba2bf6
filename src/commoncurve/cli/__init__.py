"""The command line. Commands import the numerical libraries only when they run."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Annotated

import typer

from commoncurve import __version__
from commoncurve.cli import study
from commoncurve.cli.compare import compare
from commoncurve.cli.demo import demo
from commoncurve.cli.describe import describe
from commoncurve.cli.fit import fit
from commoncurve.cli.many import fit_many
from commoncurve.cli.predict import predict
from commoncurve.cli.show import show
from commoncurve.cli.terminal import complain, say
from commoncurve.errors import CommonCurveError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(fit)
app.command()(fit_many)
app.command()(predict)
app.command()(describe)
app.command()(compare)
app.command()(show)
app.command()(demo)
app.add_typer(study.app, name="study")


def _version(wanted: bool) -> None:
    if wanted:
        say(f"commoncurve {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    """Fit one smooth curve common to many sites, with linear effects that differ by site."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. Bad input and warnings become plain lines on standard error."""
    # The libraries' many objects live to the end, so searching them for garbage is wasted time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    once = cache(complain)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: once(f"Warning: {message}")
        try:
            # On Windows, Typer would match a pattern for columns against the folder's files.
            app(arguments, prog_name="commoncurve", windows_expand_args=False)
        except CommonCurveError as error:
            complain(f"Error: {error}")
            sys.exit(1)
        except MemoryError:
            complain("Error: There is not enough memory. Try fewer --threads.")
            sys.exit(1)
        except OSError as error:
            if error.filename is not None:
                complain(f"Error: {error}.")
            else:
                complain(f"Error: Cannot write the output: {error.strerror or error}.")
                with suppress(OSError):  # Python would try what is left again as it exits.
                    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(1)
