"""What a study says, in words that a privacy officer can check against the numbers."""

from pathlib import Path

import numpy as np

from commoncurve.engine.messages.survey import Survey
from commoncurve.engine.messages.totals import SiteTables
from commoncurve.errors import listing
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.options import Options
from commoncurve.study.classes import ANY
from commoncurve.study.letters import Agreement, Masked, Opening, Reply, Request, key_fingerprint
from commoncurve.study.packing import length
from commoncurve.study.record import Drawer
from commoncurve.study.rules import BRACKET_ROWS, MIN_PEOPLE, OPEN_SITES, rounds

NEEDS_SCORES = (
    "This study has sparse=, so the site would send scores for every sparse column. Someone who "
    "knows the values of those columns, such as people's genotypes, could work out outcomes from "
    "them. Nothing was written. To take part, pass allow_scores=True (--allow-scores)."
)
DONE = "The study is done."
DROPPED = "The site was dropped from this study, and must send no further reply."
ANOTHER_STUDY = (
    "The folder now holds another study than the one that was approved. Nothing was written. "
    "To approve it, run respond once without --watch."
)
UNMASKED = ["These are the site's own sums, before masking. Keep them, and never send them."]


def model(options: Options) -> str:
    plain = Options(formula=options.formula)
    given = [
        f"{name}={value!r}"
        for name in Options.__struct_fields__
        if (value := getattr(options, name)) != getattr(plain, name)
    ]
    return f"The model is {options.formula!r}" + (f", with {', '.join(given)}." if given else ".")


def expected(options: Options) -> str:
    fewest, most = rounds(options)
    count = fewest if fewest == most else f"{fewest} to {most}"
    return f"Expect {count} rounds, unless a site drops out."


def about_request(options: Options, request: Request) -> list[str]:
    return [
        f"This is the request to the site {request.site!r} in round {request.round} of a study.",
        model(options),
        expected(options),
        "Answer it with 'commoncurve study respond', which says what the reply releases.",
    ]


def about_reply(options: Options, request: Request, reply: Reply) -> list[str]:
    """The lines that head a reply: what it releases in the clear, and what under a mask.

    A first reply also says what the later ones will hold, since the site consents on reading it.
    """
    lines = [
        f"This is the reply of the site {reply.site!r} in round {reply.round} of a study.",
        model(options),
    ]
    if reply.data is None:
        return [*lines, "The site does not take part, and releases nothing."]
    clear = []
    if isinstance(reply.message, Survey) and reply.opening is not None:
        clear = _surveyed(options, reply.message, reply.opening)
    elif reply.message is not None:
        clear = [
            "Scores or descriptions of the sparse columns, which reveal more than the other "
            "rounds to anyone who knows those columns' values"
        ]
    elif reply.table is not None:
        clear = _tabled(options, reply.table)
    clear.append("A fingerprint of the data, which means nothing without the site's secret")
    lines += ["It holds no rows. In the clear, it releases:", *(f"- {line}." for line in clear)]
    if request.agreement is None:
        lines.append(
            f"Later replies hold sums that are masked, so that only their total over the sites can "
            f"be read. {request.invited:,} site(s) were asked. The last also holds the site's own "
            "coefficients in the clear, unless the site withholds them (--no-table)."
        )
        return lines + _unhidden(options, request.invited)
    return lines + _masked(options, reply.masked, request.agreement)


def _masked(options: Options, masked: Masked | None, agreement: Agreement) -> list[str]:
    """Say how many sums are masked, among which sites, and the fingerprint of their keys."""
    keys = agreement.keys
    lines = [
        f"The sites are {listing(keys, len(keys))}. Their keys have the fingerprint "
        f"{key_fingerprint(keys)}, which should be the same at every site."
    ]
    if masked is None:
        return lines
    errors = ", and for standard errors" * any(name.startswith("errors") for name in masked.shapes)
    curves = "the curve and " if parse_formula(options.formula).smooths else ""
    sums = (
        f"It also holds {length(masked.shapes):,} masked sums, for {curves}the shared terms"
        f"{errors}. Only their total over the {len(keys):,} site(s) can be read."
    )
    further = options.outcome_family.disclosure.sums({name.split(".")[0] for name in masked.shapes})
    return [sums, *further, *lines, *_unhidden(options, len(keys))]


def _unhidden(options: Options, sites: int) -> list[str]:
    """Say who can read this site's sums, and what they show, if the sites are too few to mask."""
    if sites > OPEN_SITES:
        return []
    reader = (
        "With one site, masks hide nothing: the coordinator reads this site's sums."
        if sites == 1
        else "With two sites, the other can take its own sums from the total, and read this one's."
    )
    smooths = parse_formula(options.formula).smooths
    outcome = options.outcome_family.disclosure.shown
    if not smooths:
        return [f"{reader} They give {outcome} and the count of rows, for each shared level."]
    by = list(dict.fromkeys(smooth.by.label for smooth in smooths if smooth.by))
    return [
        f"{reader} They give {outcome} and the count of each level in brackets of "
        f"{BRACKET_ROWS} or more of this site's rows."
        + (f" Curves by {listing(by)} give those for each of its groups apart." if by else "")
    ]


def _tabled(options: Options, table: SiteTables) -> list[str]:
    """List what the site's table releases, leaving out whatever it withheld."""
    shown, lines = int((table.withheld == 0).sum()), []
    if shown:
        lines.append(
            f"{shown:,} of the site's {table.withheld.size:,} own coefficients and their "
            "covariance, rounded, with the round numbers that its variables are centred on"
        )
    disclosure = options.outcome_family.disclosure
    if not table.withheld[:, :1].any():
        lines += disclosure.level
    if not np.isnan(table.dispersion).all():
        spread = disclosure.spread
        curves = ", and a p-value for each curve's fit to the site"
        lines.append(spread + (curves if table.curve_p_values.size else ""))
    return lines


def _surveyed(options: Options, survey: Survey, opening: Opening) -> list[str]:
    """List what a first reply releases: counts, groups, and the values that enough people have."""
    lines = [f"A new public key, and the number of rows used, {survey.counts.rows[0]:,}"]
    smooths = parse_formula(options.formula).smooths
    for smooth, found in zip(smooths, survey.histograms, strict=True):
        lines.append(
            f"The value and size of {len(found.values):,} groups of {smooth.variable.label!r}, "
            f"each of at least {found.counts.min():,} rows, and how far grouping moved values"
        )
    named = {label: [":".join(v) for v in found] for label, found in opening.classes.items()}
    lines += [
        f"The values of {label!r} that {MIN_PEOPLE} or more people have: {listing(values, 50)}"
        for label, values in (named | survey.levels).items()
        if values and values != [ANY]
    ]
    if options.weights:
        lines.append("The sum of the weights")
    if survey.sparse:
        lines.append(f"The names of {len(survey.sparse):,} sparse columns")
    if survey.dropped:
        lines.append(f"The rows left out by cause, where they number {MIN_PEOPLE} or more")
    return lines


def responded(
    options: Options,
    request: Request,
    reply: Reply,
    withheld: dict[str, int],
    path: Path,
    kept: Drawer,
) -> str:
    """What the site's staff see: the reply's own account, then what is for their eyes only."""
    lines = about_reply(options, request, reply)
    if withheld:
        lines += ["Rows left out, for your eyes:"]
        lines += [f"- {count:,} {cause}" for cause, count in withheld.items()]
    if reply.masked is not None:
        lines.append(f"The sums before masking, for your eyes: {kept.unmasked(reply.round)}")
    lines += [f"Read, then send: {path}", f"Keep, and never send: {kept.path}"]
    return "\n".join(lines)


def declined(site: str, reason: str, path: Path) -> str:
    return (
        f"The site {site!r} releases nothing, because {reason}.\n"
        f"Its reply says only that it does not take part. Send: {path}"
    )
