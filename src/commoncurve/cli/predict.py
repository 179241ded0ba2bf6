"""`commoncurve predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from commoncurve.cli import options as o
from commoncurve.cli.terminal import say

if TYPE_CHECKING:
    from commoncurve.data.read_options import ReadOptions

Saved = Annotated[Path, Argument(help="A saved fit, or the folder of `fit --out`.")]
File = Annotated[
    Path, Option("--out", metavar="FILE", help="The .parquet, .csv or .csv.gz file to write.")
]
Keep = Annotated[
    list[str] | None, Option("--keep", metavar="NAMES", help="Columns to copy, such as id,site.")
]
Interval = Annotated[bool, Option("--interval", help="Add standard errors and limits.")]
Scale = Annotated[str, Option("--scale", metavar="KIND", help="response or link.")]
Times = Annotated[
    list[float] | None,
    Option("--at-time", metavar="T", help="For a Cox model, survival at this time. Repeat it."),
]
Risk = Annotated[bool, Option("--risk", help="Give the risk by those times, or 1 - survival.")]
Unseen = Annotated[
    str, Option("--unseen", metavar="ACTION", help="error, or nan, for a new site or level.")
]


@o.reading
def predict(
    saved: Saved,
    data: o.Data,
    out: File,
    keep: Keep = None,
    interval: Interval = False,
    level: o.Level = 0.95,
    scale: Scale = "response",
    at_time: Times = None,
    risk: Risk = False,
    unseen: Unseen = "error",
    site_per_file: o.SitePerFile = False,
    sparse: o.SparseOrFile = None,
    id: o.Id = None,
    scheduler: o.Scheduler = None,
    *,
    read: "ReadOptions",
) -> None:
    """Write a saved fit's predictions for the rows of files, which may exceed memory.

    \b
    commoncurve predict results new.csv --out predictions.csv --keep id --interval
    """
    from commoncurve.cli.fit import by_name, connected, find_files, sparse_files
    from commoncurve.result import load_one

    fit = load_one(saved / "fit.json" if saved.is_dir() else saved)
    by_site, paths = sparse_files(sparse or [], read)
    with connected(scheduler) as executor:
        fit.predict(
            by_name(find_files(data, read)) if site_per_file else data,
            interval,
            scale,
            level=level,
            read=read,
            sparse=by_site or paths or sparse,
            id=id,
            unseen=unseen,
            times=at_time,
            risk=risk,
            out=out,
            keep=o.split(keep or []),
            executor=executor,
        )
    say(f"Wrote {out}")
