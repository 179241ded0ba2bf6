"""Every argument and option, declared once. A command gives each its default."""

import inspect
import math
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from commoncurve.errors import CommonCurveError

if TYPE_CHECKING:
    from commoncurve.data.read_options import ReadOptions


def _between_0_and_1(level: float) -> float:
    if not 0 < level < 1:
        raise CommonCurveError(f"--level must lie between 0 and 1, such as 0.95, not {level:g}.")
    return level


# The model
Formula = Annotated[str, Argument(help='The model, such as "sbp ~ s(age) + sex".')]
Data = Annotated[list[str], Argument(help="Files, folders, globs or URLs.")]
Site = Annotated[
    str | None, Option("--site", metavar="COLUMN", help="The column that names each row's site.")
]
SitePerFile = Annotated[
    bool, Option("--site-per-file", help="Make each file a site, named after the file.")
]
Splits = Annotated[
    int,
    Option("--splits", metavar="N", help="Random pieces of each site, for averaging methods."),
]
Sparse = Annotated[
    list[str] | None,
    Option(
        "--sparse",
        metavar="PATTERN",
        help='Many numeric columns to select from, such as "snp_*". May be repeated.',
    ),
]
SparseOrFile = Annotated[
    list[str] | None,
    Option(
        "--sparse",
        metavar="PATTERN|FILE",
        help='Many numeric columns to select from: a pattern such as "snp_*", a table, a PLINK '
        ".bed, or SITE=FILE. May be repeated.",
    ),
]
Id = Annotated[
    list[str] | None,
    Option(
        "--id",
        metavar="COLUMN",
        help="Names the person, in split follow-up or in the file of --sparse. Repeat it for FID "
        "and IID.",
    ),
]
Exclude = Annotated[
    list[str] | None,
    Option(
        "--exclude",
        metavar="PATTERN|WINDOW",
        help="Sparse columns to leave out: a name, a pattern, or a window of a .bim such as "
        "4:84-87Mb or rs123+-500kb. May be repeated.",
    ),
]
Shared = Annotated[
    list[str] | None,
    Option(
        "--shared",
        metavar="TERM",
        help="A term with one coefficient for all sites, or '*' for all. May be repeated.",
    ),
]
Intercept = Annotated[
    str,
    Option(
        "--intercept",
        metavar="KIND",
        help="site, for one at each site; random, to draw those about a mean; or common.",
    ),
]
Random = Annotated[
    list[str] | None,
    Option(
        "--random",
        metavar="TERM",
        help='A term, or a curve such as "s(age)", that varies between sites about a mean. May be '
        "repeated.",
    ),
]
Method = Annotated[
    str, Option("--method", metavar="NAME", help="pooled, average, projected, plugin or naive.")
]
Vcov = Annotated[
    str,
    Option(
        "--vcov",
        metavar="KIND",
        help="robust; model, to assume equal noise in every row; or hc0, for no corrections.",
    ),
]
Cluster = Annotated[
    str | None,
    Option("--cluster", metavar="COLUMN", help="Equal labels mark rows that may be correlated."),
]
Family = Annotated[
    str,
    Option(
        "--family",
        metavar="NAME",
        help="gaussian, binomial, poisson, negative_binomial, gamma, quantile, ordinal, fine_gray "
        "or conditional_logistic. Surv(time, event) or cbind(events, non_events) needs none.",
    ),
]
Quantile = Annotated[
    float | None,
    Option(
        "--quantile",
        metavar="P",
        help="With --family quantile, which one, such as 0.9. By default, the median.",
    ),
]
Weights = Annotated[str | None, Option("--weights", metavar="COLUMN", help="Sampling weights.")]
Strata = Annotated[
    str | None,
    Option("--strata", metavar="COLUMN", help="A survey's strata. --cluster names their units."),
]
Time = Annotated[
    str | None, Option("--time", metavar="COLUMN", help="The dates or steps that lags follow.")
]
Imputation = Annotated[
    str | None,
    Option("--imputation", metavar="COLUMN", help="Numbers stacked imputations, to pool them."),
]
Subset = Annotated[
    str | None,
    Option("--subset", metavar="CONDITION", help='Use only the rows that meet it: "age >= 20".'),
]
Seed = Annotated[
    int, Option("--seed", metavar="N", help="Decides splits, folds and simulated critical values.")
]

# Running
Threads = Annotated[
    int | None, Option("--threads", metavar="N", help="The cores to use. By default, all.")
]
Scheduler = Annotated[
    str | None,
    Option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address."),
]
Progress = Annotated[
    bool | None,
    Option("--progress/--no-progress", help="Show progress. By default, only on a terminal."),
]

# Reading
Encoding = Annotated[
    str | None, Option("--encoding", metavar="NAME", help="Of text files, such as cp1252.")
]
Delimiter = Annotated[
    str | None, Option("--delimiter", metavar="MARK", help='Between fields, such as ";" or tab.')
]
Decimal = Annotated[
    str | None, Option("--decimal", metavar="MARK", help='The decimal mark, "." or ",".')
]
Skip = Annotated[
    int | None, Option("--skip", metavar="N", help="Lines or sheet rows above the header.")
]
SkipAfterHeader = Annotated[
    int,
    Option("--skip-after-header", metavar="N", help="Rows of wording or units under the header."),
]
Sheet = Annotated[str | None, Option("--sheet", metavar="NAME", help="The sheet of a workbook.")]
Missing = Annotated[
    list[str] | None,
    Option("--missing", metavar="CODE", help="A further code for missing. May be repeated."),
]
MissingIn = Annotated[
    list[str] | None,
    Option(
        "--missing-in",
        metavar="COLUMN=CODE",
        help="A code for missing in one column, or with no code, keep the column as it is. May be "
        "repeated.",
    ),
]
StorageOption = Annotated[
    list[str] | None,
    Option(
        "--storage-option",
        metavar="KEY=VALUE",
        help="A setting for the file system of a URL, such as anon=true. May be repeated.",
    ),
]

# Results
Reference = Annotated[
    list[str] | None,
    Option(
        "--reference",
        metavar="VALUE",
        help="Show the curve relative to this value, or to its median or minimum. With several "
        "variables, as in a surface, repeat it as age=50.",
    ),
]
Margins = Annotated[
    list[str] | None,
    Option(
        "--margins",
        metavar="COLUMN=VALUES",
        help="Give the mean prediction over the rows at these values, such as sbp=100,160 or "
        "arm=placebo. May be repeated.",
    ),
]
MarginsReference = Annotated[
    list[str] | None,
    Option(
        "--margins-reference",
        metavar="COLUMN=VALUE",
        help="Also compare the margins with this value. May be repeated.",
    ),
]
MarginsScale = Annotated[
    str | None,
    Option("--margins-scale", metavar="KIND", help="Compare by difference, the default, or ratio."),
]
MarginsBy = Annotated[
    str | None,
    Option("--margins-by", metavar="COLUMN", help="Give the margins of each subgroup as well."),
]
MarginsRows = Annotated[
    str | None,
    Option(
        "--margins-rows",
        metavar="KIND",
        help="sampled, the default with weights or strata, to add the rows' own error; or fixed.",
    ),
]
Contrast = Annotated[
    list[str] | None,
    Option(
        "--contrast",
        metavar="COLUMN=VALUE[:REFERENCE]",
        help="Compare two settings, as in age=70:50. Repeat it for each column that they set.",
    ),
]
MarginsTimes = Annotated[
    list[str] | None,
    Option(
        "--margins-times",
        metavar="TIMES",
        help="For a Cox model, give the margins as survival at these times, such as 30,180.",
    ),
]
MarginsRisk = Annotated[
    bool, Option("--margins-risk", help="Give the risk by those times, which is 1 - survival.")
]
MarginsRmst = Annotated[
    bool, Option("--margins-rmst", help="Give the restricted mean survival up to those times.")
]
Baselines = Annotated[
    bool, Option(help="Keep a Cox model's baselines, which hold event times, in fit.json.")
]
Profile = Annotated[
    bool,
    Option("--profile", help="Write each site's observed and expected outcomes, and a funnel."),
]
Attributable = Annotated[
    bool,
    Option("--attributable", help="Give the events that are due to each exposure with lags."),
]
MarginsUndetermined = Annotated[
    str,
    Option(
        "--margins-undetermined",
        metavar="ACTION",
        help="error, or drop to leave out the rows that the fit cannot predict.",
    ),
]
Level = Annotated[
    float,
    Option("--level", metavar="P", callback=_between_0_and_1, help="The confidence level."),
]
Out = Annotated[
    Path | None,
    Option(
        "--out",
        metavar="FOLDER",
        help="Write the tables as CSV files here, with fit.json and report.html.",
    ),
]


def reading(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `read_options`, in place of its last argument, `read`."""
    options = inspect.signature(read_options).parameters

    @wraps(command)
    def gathered(**given: Any) -> None:
        read = read_options(**{name: given.pop(name) for name in options})
        command(**given, read=read)

    *own, _ = inspect.signature(command).parameters.values()
    gathered.__signature__ = inspect.Signature([*own, *options.values()])  # type: ignore[attr-defined]
    gathered.__annotations__ = {each.name: each.annotation for each in (*own, *options.values())}
    return gathered


def split(texts: list[str]) -> list[str]:
    """The names in an option that may be repeated, or hold several with commas between."""
    return [name for text in texts for name in text.split(",")]


def read_options(
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    skip: Skip = None,
    skip_after_header: SkipAfterHeader = 0,
    sheet: Sheet = None,
    missing: Missing = None,
    missing_in: MissingIn = None,
    storage_option: StorageOption = None,
) -> "ReadOptions":
    """Gather the options for reading. A storage setting of true or false becomes a boolean."""
    from commoncurve.data.read_options import ReadOptions

    settings = {}
    for text in storage_option or ():
        key, equals, value = text.partition("=")
        if not equals:
            raise CommonCurveError("--storage-option takes KEY=VALUE.")
        settings[key] = {"true": True, "false": False}.get(value.lower(), value)
    by_column = {"*": list(missing)} if missing else {}
    for text in missing_in or ():
        column, equals, code = text.partition("=")
        if not equals:
            raise CommonCurveError("--missing-in takes COLUMN=CODE.")
        by_column.setdefault(column, []).append(code)
    return ReadOptions(
        encoding=encoding,
        delimiter=delimiter,
        decimal=decimal,
        skip=skip,
        sheet=sheet,
        skip_after_header=skip_after_header,
        missing=by_column if missing_in else missing or None,
        storage_options=settings or None,
    )


def references(texts: list[str] | None) -> dict[str | None, float | str]:
    """Read `--reference` as a value for each curve, under None where it names no curve."""
    found: dict[str | None, float | str] = {}
    for text in texts or ():
        name, _, number = text.rpartition("=")
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        if not (math.isfinite(value) or number.strip() in ("median", "minimum")):
            raise CommonCurveError(
                f"--reference takes a number, median or minimum, as in 50 or age=50, not {text!r}."
            )
        if (key := name.strip() or None) in found:
            raise CommonCurveError("--reference is given twice for one curve.")
        found[key] = value if math.isfinite(value) else number.strip()
    return found
