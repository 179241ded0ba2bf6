"""`commoncurve describe`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from commoncurve.cli import options as o
from commoncurve.cli.terminal import say
from commoncurve.errors import CommonCurveError

if TYPE_CHECKING:
    from commoncurve.data.read_options import ReadOptions

Columns = Annotated[
    list[str], Option("--columns", metavar="NAMES", help="The columns, such as age,sex.")
]
By = Annotated[str | None, Option("--by", metavar="COLUMN", help="Describe each of its groups.")]
OutFile = Annotated[Path | None, Option("--out", metavar="FILE", help="Write a new CSV file too.")]


@o.reading
def describe(
    data: o.Data,
    columns: Columns,
    by: By = None,
    weights: o.Weights = None,
    strata: o.Strata = None,
    cluster: o.Cluster = None,
    subset: o.Subset = None,
    imputation: o.Imputation = None,
    out: OutFile = None,
    *,
    read: "ReadOptions",
) -> None:
    """Print a paper's first table: means, quartiles and counts."""
    from commoncurve import api
    from commoncurve.report.first_table import as_text
    from commoncurve.report.sheets import to_csv
    from commoncurve.storage.atomic import write_atomically

    if out is not None and out.exists():
        raise CommonCurveError(f"--out would replace {str(out)!r}. Name a new file.")
    table = api.describe(
        data,
        o.split(columns),
        by,
        weights=weights,
        strata=strata,
        cluster=cluster,
        subset=subset,
        imputation=imputation,
        read=read,
    )
    say(as_text(table).to_string(index=False))
    if out is not None:
        write_atomically(out, to_csv(table))
