"""`commoncurve study`: analyses across sites that exchange only files."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option, Typer, confirm

from commoncurve.cli import options as o
from commoncurve.cli.terminal import say
from commoncurve.errors import CommonCurveError

if TYPE_CHECKING:
    from commoncurve.data.read_options import ReadOptions

app = Typer(
    help="Analyse across sites that share no rows, by exchanging files.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


def _flag(name: str, text: str) -> Any:
    return Option(name, help=text)


def _value(name: str, metavar: str, text: str) -> Any:
    return Option(name, metavar=metavar, help=text)


Study = Annotated[Path, Argument(help="The study's folder.")]
Plan = Annotated[str | None, Argument(help='A model, such as "sbp ~ s(age)", or a TOML plan.')]
Sites = Annotated[list[str] | None, _value("--sites", "NAMES", "The sites, such as north,south.")]
Codebook = Annotated[Path | None, _value("--codebook", "FILE", "Each column's range or levels.")]
Epsilon = Annotated[float | None, _value("--epsilon", "E", "The privacy budget. By default, 8.")]
Exact = Annotated[bool, _flag("--exact", "Ask for totals with no noise.")]
Coordinator = Annotated[str, _value("--coordinator", "NAME", "How sites remember this key.")]
Earlier = Annotated[Path | None, _value("--from", "FOLDER", "Start this study again.")]
Sets = Annotated[str | None, _value("--site", "COLUMN", "The column that names matched sets.")]
Site = Annotated[str, _value("--site", "NAME", "This site's name in the study.")]
Columns = Annotated[Path | None, _value("--columns", "FILE", "The site's names, units and codes.")]
AllowExact = Annotated[bool, _flag("--allow-exact", "Join a study of totals with no noise.")]
AllowScores = Annotated[bool, _flag("--allow-scores", "Send the site's own sums, with no mask.")]
Decline = Annotated[bool, _flag("--decline", "Say that this site does not join.")]
Limit = Annotated[float | None, _value("--limit", "E", "The most epsilon in all. By default, 16.")]
Records = Annotated[
    Path | None,
    _value(
        "--records",
        "FOLDER",
        "Where keys and records are kept. By default, $COMMONCURVE_RECORDS or "
        "~/.commoncurve/records.",
    ),
]
Keys = Annotated[str | None, _value("--keys", "FINGERPRINT", "Refuse keys that have any other.")]
NoTable = Annotated[bool, _flag("--no-table", "Withhold this site's own coefficients.")]
Watch = Annotated[bool, _flag("--watch", "Keep going, round by round, until the study ends.")]
Drop = Annotated[list[str] | None, _value("--drop", "NAME", "Go on without it. May be repeated.")]


@app.command()
@o.reading
def codebook(
    data: o.Data,
    out: Annotated[Path, _value("--out", "FILE", "The new TOML file.")],
    columns: Annotated[list[str] | None, _value("--columns", "NAMES", "By default, all.")] = None,
    cluster: o.Cluster = None,
    *,
    read: "ReadOptions",
) -> None:
    """Draft a codebook from a table, for a person to check."""
    from msgspec import toml

    from commoncurve.storage.atomic import write_atomically
    from commoncurve.study import draft_codebook

    if out.exists():
        raise CommonCurveError(f"--out would replace {str(out)!r}. Name a new file.")
    drafted = draft_codebook(data, o.split(columns or []), cluster=cluster, read=read)
    write_atomically(out, toml.encode({"codebook": drafted}))
    say(
        f"{out} has {len(drafted)} columns. Every site will see it, so check its levels and ranges."
    )


@app.command()
def init(
    context: Context,
    study: Study,
    plan: Plan = None,
    sites: Sites = None,
    codebook: Codebook = None,
    epsilon: Epsilon = None,
    exact: Exact = False,
    coordinator: Coordinator = "coordinator",
    earlier: Earlier = None,
    records: Records = None,
    subset: o.Subset = None,
    sparse: o.Sparse = None,
    shared: o.Shared = None,
    random: o.Random = None,
    intercept: o.Intercept = "site",
    vcov: o.Vcov = "robust",
    cluster: o.Cluster = None,
    family: o.Family = "gaussian",
    quantile: o.Quantile = None,
    weights: o.Weights = None,
    site: Sets = None,
    splits: o.Splits = 1,
    method: o.Method = "pooled",
    seed: o.Seed = 0,
) -> None:
    """Start a study, and write each site's first request."""
    from commoncurve.model.options import Options
    from commoncurve.study import init

    defaults = {each.name: each.default for each in context.command.params}
    options = {
        name: value
        for name, value in context.params.items()
        if name in Options.__struct_fields__ and value not in (defaults[name], ())
    }
    options |= {"codebook": codebook, "epsilon": epsilon, "exact": exact, "earlier": earlier}
    names = sites and o.split(sites)
    say(str(init(study, plan, sites=names, coordinator=coordinator, records=records, **options)))


@app.command()
@o.reading
def check(
    study: Annotated[Path, Argument(help="The study's folder, or its plan.")],
    data: o.Data,
    site: Site = "this site",
    columns: Columns = None,
    *,
    read: "ReadOptions",
) -> None:
    """At a site, try its rows against the plan. Nothing is written."""
    from commoncurve.study import check

    say(check(study, data, site=site, columns=columns, read=read))


@app.command()
@o.reading
def respond(
    study: Study,
    data: o.Data,
    site: Site,
    columns: Columns = None,
    watch: Watch = False,
    keys: Keys = None,
    no_table: NoTable = False,
    allow_exact: AllowExact = False,
    allow_scores: AllowScores = False,
    decline: Decline = False,
    limit: Limit = None,
    records: Records = None,
    *,
    read: "ReadOptions",
) -> None:
    """At a site, answer the latest request and say what the reply releases."""
    from commoncurve.study import respond, watch_requests

    given: dict[str, Any] = {"site": site, "columns": columns, "records": records, "read": read}
    given |= {"allow_exact": allow_exact, "allow_scores": allow_scores, "decline": decline}
    given |= {"keys": keys, "table": not no_table} | ({} if limit is None else {"limit": limit})
    given["approve"] = _approve if sys.stdin is not None and sys.stdin.isatty() else None
    if watch:
        watch_requests(study, data, say=say, **given)
    else:
        say(str(respond(study, data, **given)))


def _approve(text: str) -> bool:
    say(text)
    return confirm("Join this study, and answer all its rounds?")


@app.command()
def advance(study: Study, drop: Drop = None, watch: Watch = False, records: Records = None) -> None:
    """Write the next requests or, at the end, the results."""
    from commoncurve.study import advance, watch_replies

    if drop or not watch:
        say(str(advance(study, drop=drop or (), records=records)))
    if watch:
        watch_replies(study, records=records, say=say)


@app.command()
def status(study: Study) -> None:
    """Say who has answered, and what to do next."""
    from commoncurve.study import status

    say(str(status(study)))


@app.command()
def forget(
    name: Annotated[str, Argument(help="A site or a coordinator.")], records: Records = None
) -> None:
    """Forget a key that its owner has confirmed to be changed."""
    from commoncurve.study import forget

    forget(name, records=records)
    say(f"The next key that is seen for {name!r} will be taken for theirs.")
