"""`commoncurve study`: a fit across sites that exchange only files."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer, confirm

from commoncurve.cli import options as o
from commoncurve.cli.terminal import say

app = Typer(
    help="Fit across sites that share no rows, by exchanging files.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Study = Annotated[Path, Argument(help="The study's folder.")]
Sites = Annotated[
    list[str], Option("--sites", metavar="NAMES", help="The sites, such as north,south.")
]
Site = Annotated[str, Option("--site", metavar="NAME", help="This site's name in the study.")]
AllowScores = Annotated[
    bool, Option("--allow-scores", help="Send scores for sparse columns, which reveal more.")
]
Records = Annotated[
    Path | None,
    Option(
        "--records",
        metavar="FOLDER",
        help="Where the site keeps its private records. By default, $COMMONCURVE_RECORDS or "
        "~/.commoncurve/records.",
    ),
]
Keys = Annotated[
    str | None,
    Option("--keys", metavar="FINGERPRINT", help="Refuse a request whose keys have any other."),
]
NoTable = Annotated[bool, Option("--no-table", help="Withhold this site's own coefficients.")]
Watch = Annotated[bool, Option("--watch", help="Keep going, round by round, until the study ends.")]
Drop = Annotated[
    list[str] | None,
    Option("--drop", metavar="NAME", help="Go on without this site. May be repeated."),
]


@app.command()
def init(
    study: Study,
    formula: o.Formula,
    sites: Sites,
    splits: o.Splits = 1,
    sparse: o.Sparse = None,
    shared: o.Shared = None,
    random: o.Random = None,
    intercept: o.Intercept = "site",
    method: o.Method = "pooled",
    vcov: o.Vcov = "robust",
    cluster: o.Cluster = None,
    family: o.Family = "gaussian",
    quantile: o.Quantile = None,
    weights: o.Weights = None,
    seed: o.Seed = 0,
) -> None:
    """Start a study, and write each site's first request."""
    from commoncurve.study import init

    started = init(
        study,
        formula,
        sites=[name for names in sites for name in names.split(",")],
        splits=splits,
        sparse=sparse,
        shared=shared,
        random=random,
        intercept=intercept,
        method=method,
        vcov=vcov,
        cluster=cluster,
        family=family,
        quantile=quantile,
        weights=weights,
        seed=seed,
    )
    say(str(started))


@app.command()
def respond(
    study: Study,
    data: o.Data,
    site: Site,
    watch: Watch = False,
    keys: Keys = None,
    no_table: NoTable = False,
    allow_scores: AllowScores = False,
    records: Records = None,
    encoding: o.Encoding = None,
    delimiter: o.Delimiter = None,
    decimal: o.Decimal = None,
    skip: o.Skip = None,
    skip_after_header: o.SkipAfterHeader = 0,
    sheet: o.Sheet = None,
    missing: o.Missing = None,
    missing_in: o.MissingIn = None,
    storage_option: o.StorageOption = None,
) -> None:
    """At a site, answer the latest request and say what the reply releases."""
    from commoncurve.study import respond, watch_requests

    read = o.read_options(
        encoding,
        delimiter,
        decimal,
        skip,
        skip_after_header,
        sheet,
        missing,
        missing_in,
        storage_option,
    )
    given: dict[str, Any] = {"site": site, "records": records, "read": read}
    given |= {"allow_scores": allow_scores, "keys": keys, "table": not no_table}
    if watch:
        attended = sys.stdin is not None and sys.stdin.isatty()
        watch_requests(study, data, approve=_approve if attended else None, say=say, **given)
    else:
        say(str(respond(study, data, **given)))


def _approve(text: str) -> bool:
    say(text)
    return confirm("Send this reply, and then answer this study's later rounds unattended?")


@app.command()
def advance(study: Study, drop: Drop = None, watch: Watch = False) -> None:
    """Write the next requests or, at the end, fit.json."""
    from commoncurve.study import advance, watch_replies

    if drop or not watch:
        say(str(advance(study, drop=drop or ())))
    if watch:
        watch_replies(study, say=say)


@app.command()
def status(study: Study) -> None:
    """Say who has answered, and what to do next."""
    from commoncurve.study import status

    say(str(status(study)))
