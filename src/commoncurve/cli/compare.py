"""`commoncurve compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from commoncurve.cli import options as o
from commoncurve.cli.terminal import say
from commoncurve.errors import CommonCurveError

Saved = Annotated[list[Path], Argument(help="Saved fits, or the folders that --out wrote.")]
Rank = Annotated[bool, Option(help="Rank them by AIC, which needs the same rows in each.")]
Plot = Annotated[Path | None, Option("--plot", metavar="FILE", help="Overlay the curves, as SVG.")]
Smooth = Annotated[str | None, Option("--smooth", metavar="NAME", help="The curve to overlay.")]


def compare(
    saved: Saved,
    rank: Rank = True,
    plot: Plot = None,
    smooth: Smooth = None,
    reference: o.Reference = None,
) -> None:
    """Print saved fits side by side."""
    from io import BytesIO

    from commoncurve import api
    from commoncurve.result import load_one
    from commoncurve.storage.atomic import write_atomically

    if plot is not None and plot.exists():
        raise CommonCurveError(f"--plot would replace {str(plot)!r}. Name a new file.")
    fits = {str(path): load_one(path / "fit.json" if path.is_dir() else path) for path in saved}
    found = api.compare(fits, rank=rank)
    say(repr(found))
    if plot is not None:
        from matplotlib.figure import Figure

        (name, anchor), *_ = o.references(reference).items() or [(None, None)]
        figure, drawn = Figure(layout="constrained"), BytesIO()
        found.plot(smooth or name, anchor, ax=figure.subplots())
        figure.savefig(drawn, format="svg")
        write_atomically(plot, drawn.getvalue())
