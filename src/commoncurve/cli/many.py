"""`commoncurve fit-many`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from commoncurve.cli import options as o
from commoncurve.cli.output import check_out, write_files
from commoncurve.cli.terminal import say
from commoncurve.errors import plain

if TYPE_CHECKING:
    from commoncurve.data.read_options import ReadOptions

RightSide = Annotated[str, Argument(help='The model with no outcome, such as "~ s(age) + sex".')]
Outcomes = Annotated[
    list[str],
    Option(
        "--outcomes",
        metavar="PATTERN|FILE",
        help='The columns to fit: a pattern such as "gene_*", or a table. May be repeated.',
    ),
]
Term = Annotated[
    str | None, Option("--test", metavar="TERM", help="The term to test. By default, the curves.")
]
Harmonise = Annotated[
    bool, Option("--harmonise", help="Write the rows' harmonised values and z-scores too.")
]
Folder = Annotated[
    Path, Option("--out", metavar="FOLDER", help="Write the tables, a figure and fits.json here.")
]
FILES = "tests.csv curves.csv coefficients.csv strongest.svg harmonised.csv z_scores.csv fits.json"


@o.reading
def fit_many(
    formula: RightSide,
    data: o.Data,
    outcomes: Outcomes,
    out: Folder,
    site: o.Site = None,
    id: o.Id = None,
    shared: o.Shared = None,
    intercept: o.Intercept = "site",
    subset: o.Subset = None,
    test: Term = None,
    harmonise: Harmonise = False,
    level: o.Level = 0.95,
    progress: o.Progress = None,
    *,
    read: "ReadOptions",
) -> None:
    """Fit one model to each of many outcomes, and print the strongest.

    \b
    commoncurve fit-many "~ s(age) + sex" scans.csv --outcomes "*_thickness" --site site --out fits
    """
    import pandas as pd
    import pyarrow as pa

    from commoncurve import api
    from commoncurve.cli.fit import local_inputs
    from commoncurve.data.wide.apart import is_apart
    from commoncurve.report.plots import many, svg
    from commoncurve.storage.file import to_json
    from commoncurve.storage.streams import as_csv

    apart = outcomes if is_apart(outcomes, read) else None
    check_out(out, local_inputs([*data, *(apart or ())], read), FILES.split())
    given = {"site": site, "id": id, "shared": shared, "intercept": intercept, "subset": subset}
    fits = api.fit_many(formula, data, outcomes, progress=progress, read=read, **given)  # type: ignore[arg-type]
    tests = fits.tests(test)
    tables = {"tests.csv": tests, "coefficients.csv": fits.coefficients(level)}
    files = {"fits.json": to_json(fits.stacks)}
    if names := (first := next(iter(fits.values()))).smooths:
        each = {name: fits.curves(level=level, smooth=name) for name in names}
        each = {name: t.rename(columns={t.columns[1]: "at"}) for name, t in each.items()}
        tables["curves.csv"] = pd.concat(each, names=["smooth"]).reset_index(0)
        options = {"smooth": first.estimate.model.smooth_terms[0].name, "level": level}
        files["strongest.svg"] = svg.as_svg(many.strongest(fits, tests, 6, options))
    if harmonise:
        tables["harmonised.csv"] = fits.harmonise(data, outcomes=apart, read=read)
        tables["z_scores.csv"] = fits.z_scores(data, outcomes=apart, read=read)
    arrow = {name: pa.Table.from_pandas(t, preserve_index=False) for name, t in tables.items()}
    files = {name: as_csv(table) for name, table in arrow.items()} | files
    written = write_files(files, out, FILES.split())
    found = tests.loc[tests["q_value"] < 1 - level, "outcome"].nunique()
    say(f"{found:,} of {len(fits):,} outcomes have a q-value under {1 - level:g}. The strongest:\n")
    best = tests.sort_values("p_value", kind="stable").head(10).drop(columns="note")
    best[["outcome", "term"]] = best[["outcome", "term"]].map(plain)
    say(best.to_string(index=False, float_format="{:.3g}".format))
    say(f"\nWrote {', '.join(written)} in {out}")
