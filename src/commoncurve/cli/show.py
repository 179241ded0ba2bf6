"""`commoncurve show`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from commoncurve.cli import options as o
from commoncurve.cli.output import check_out, deliver


def show(
    saved: Annotated[Path, Argument(help="A saved fit, such as a study's fit.json.")],
    out: o.Out = None,
    reference: o.Reference = None,
    level: o.Level = 0.95,
) -> None:
    """Print a saved fit's summary, or write its tables and report."""
    from commoncurve.result import load_one

    fit = load_one(saved)
    if out is not None:
        check_out(out, [saved])
    deliver(fit, out, level, o.references(reference))
