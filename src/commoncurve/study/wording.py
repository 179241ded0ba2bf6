"""What a study says, in words that a privacy officer can check against the numbers."""

from pathlib import Path

from commoncurve.errors import listing
from commoncurve.formula.parser import parse_formula
from commoncurve.model.options import Options
from commoncurve.protocol.messages import Products, Residuals, Survey
from commoncurve.study.checks import numbers
from commoncurve.study.letters import Reply, Request
from commoncurve.study.noise import BLURRED, EXACT, MODEL, POOLED
from commoncurve.study.rules import MIN_PEOPLE, POOL_ROWS, rounds

NEEDS_SCORES = (
    "This study has sparse=, so the site would send scores for every sparse column. Someone who "
    "knows the values of those columns, such as people's genotypes, could work out outcomes from "
    "them. Nothing was written. To take part, pass allow_scores=True (--allow-scores)."
)
_NOISE = {
    EXACT: "squared residuals, summed for each pair of columns. No sum, or combination of sums, "
    f"rests on fewer than {MIN_PEOPLE} rows",
    POOLED: "the cross-products again, weighted by residual variances that are each pooled over "
    f"at least {POOL_ROWS} rows",
    BLURRED: "a covariance of sums over clusters, blurred with secret random numbers",
    MODEL: "the cross-products again, weighted by the variance that the model assumes",
}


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


def about_reply(options: Options, reply: Reply) -> list[str]:
    lines = [
        f"This is the reply of the site {reply.site!r} in round {reply.round} of a study.",
        model(options),
    ]
    if reply.message is None:
        return [*lines, "The site does not take part, and releases nothing."]
    count = sum(values.size for _, values in numbers(reply.message))
    return [
        *lines,
        f"It holds no rows. It releases about {count:,} numbers:",
        *(f"- {line}." for line in _released(options, reply)),
        "- How far grouping moved values on average, and a fingerprint of the data that means "
        "nothing without the site's secret.",
    ]


def _released(options: Options, reply: Reply) -> list[str]:
    message = reply.message
    if isinstance(message, Survey):
        return _surveyed(options, message)
    if isinstance(message, Products):
        return [
            f"Sums over {message.local.rows.sum():,} rows of the product of each pair of the "
            "model's columns (gram), of each column and the residual (gradient), of each column "
            "(columns), and of the misfit (loss) and the weights (moments)"
        ]
    if isinstance(message, Residuals):
        lines = [
            f"For standard errors (meat): {_NOISE[reply.noise or MODEL]}",
            "Three sums for each coefficient that set its degrees of freedom (df_numerator, "
            "df_denominator, df_cubes)",
            "The deviance, and two sums that say how uneven the noise is (variance, excess)",
        ]
        if filled := int((message.total.bins[..., 0] > 0).sum()):
            lines.append(
                f"The count, sum and sum of squares of residuals in {filled} bins of at least "
                f"{POOL_ROWS} rows (bins)"
            )
        if message.local.separation is not None:
            lines.append("Which terms split events from other rows completely (separation)")
        return lines
    return [
        "Scores or descriptions of the sparse columns, which reveal more than the other rounds "
        "to anyone who knows those columns' values"
    ]


def _surveyed(options: Options, survey: Survey) -> list[str]:
    lines = [
        f"The number of rows used, {survey.counts.rows[0]:,}, and their sums of "
        f"{listing(survey.variables, 50)}"
    ]
    for smooth, found in zip(
        parse_formula(options.formula).smooths, survey.histograms, strict=True
    ):
        lines.append(
            f"The value and size of {len(found.values):,} groups of {smooth.variable.label!r}, "
            f"each of at least {found.counts.min():,} rows. 'low' and 'high' are the values of the "
            "first and last group"
        )
    lines += [
        f"The levels of {label!r}, each held by {MIN_PEOPLE} or more rows: {listing(levels, 50)}"
        for label, levels in survey.levels.items()
    ]
    if survey.outcomes:
        lines.append("The number of rows with each outcome")
    if options.weights:
        lines.append("The sum of the weights")
    if survey.sparse:
        lines.append(f"The names of {len(survey.sparse):,} sparse columns")
    if survey.dropped:
        lines.append(f"The rows left out by cause, where they number {MIN_PEOPLE} or more")
    return lines


def responded(
    options: Options, reply: Reply, withheld: dict[str, int], path: Path, record: Path
) -> str:
    lines = about_reply(options, reply)
    if withheld:
        lines += ["Rows left out, for your eyes:"]
        lines += [f"- {count:,} {cause}" for cause, count in withheld.items()]
    lines += [f"Read, then send: {path}", f"Keep, and never send: {record}"]
    return "\n".join(lines)


def declined(site: str, reason: str, path: Path) -> str:
    return (
        f"The site {site!r} releases nothing, because {reason}.\n"
        f"Its reply says only that it does not take part. Send: {path}"
    )
