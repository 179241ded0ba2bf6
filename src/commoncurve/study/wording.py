"""What a study says, in words that a privacy officer can check against the numbers."""

from collections.abc import Iterator, Mapping
from math import prod

from commoncurve.errors import listing
from commoncurve.model.names import EACH_PERIOD
from commoncurve.model.options import Options
from commoncurve.study.analyses import unmasked as unmasked_models
from commoncurve.study.plans.plan import Plan, columns_used
from commoncurve.study.private.noise import DELTA
from commoncurve.study.protocol.letters import Part, Reply, Request, Terms, key_fingerprint

DONE = "The study is over, and no more is asked."
DROPPED = "The site was dropped from this study, and must send no further reply."
EXACT = (
    "This study asks for exact totals, with no noise. People's values can sometimes be worked out "
    "from such totals, above all where few sites join or a study is run again."
)
UNAPPROVED = (
    "The folder now holds another study, or a new start, that the site has not approved. Nothing "
    "was written. To approve it, run respond once without --watch."
)


def unmasked(models: Mapping[str, str]) -> str:
    return (
        f"For {' and '.join(dict.fromkeys(models.values()))}, {listing(models)} needs the site's "
        "own sums, with no mask. They show the values of each curve's variable, and can show "
        "outcomes."
    )


def model(options: Options) -> str:
    plain = Options(formula=options.formula)
    given = [
        f"{name}={value!r}"
        for name in Options.__struct_fields__
        if (value := getattr(options, name)) not in (getattr(plain, name), EACH_PERIOD)
    ]
    return f"the model {options.formula!r}" + (f", with {', '.join(given)}" if given else "")


def analyses(plan: Plan) -> Iterator[str]:
    for name, table in plan.tables.items():
        limits = f" by {table.by}" * bool(table.by) + f", where {table.subset}" * bool(table.subset)
        yield f"{name!r} is a table of {listing(table.columns, 50)}{limits}."
    for name, fitted in plan.models.items():
        yield f"{name!r} is {model(fitted.options)}."
    for name, asked in plan.margins.items():
        times = f", at the times {listing(asked.times, 50)}" if asked.times else ""
        yield f"{name!r} is the mean prediction of {asked.model!r} with {asked.values}{times}."


def expected(plan: Plan) -> str:
    """The rounds, of which the first is for joining."""
    fewest, most = (5, 9) if plan.epsilon else (4, 40 if unmasked_models(plan) else 12)
    count = f"{fewest + bool(plan.margins)} to {most + bool(plan.margins)}" if plan.models else "2"
    kind = f"private, with epsilon = {plan.epsilon:g}" if plan.epsilon else "of exact totals"
    return f"The study is {kind}, and takes about {count} rounds."


def terms(given: Terms) -> list[str]:
    """All that a site approves."""
    plan, own = given.plan, unmasked_models(given.plan)
    again = " It starts again, since a site left." * (given.run > 1)
    lines = [
        f"{given.coordinator!r} asks these sites to join a study: "
        f"{listing(given.sites, 1000)}.{again}"
    ]
    lines += [
        *analyses(plan),
        *(f"It reads {c!r}: {plan.codebook[c]}." for c in columns_used(plan)),
    ]
    person = f"all the rows of one {plan.cluster!r}" if plan.cluster else "one row"
    private = (
        f"Every number about the rows has noise, for epsilon = {plan.epsilon or 0:g} at delta = "
        f"{DELTA:g} over the whole plan. A person is {person}."
    )
    lines += [expected(plan), private if plan.epsilon else EXACT, *[unmasked(own)] * bool(own)]
    tables = (
        "Sums are masked, so that only their total over the sites can be read. Each model's number "
        "of rows goes in the clear, as do the site's own coefficients, unless it withholds them."
    )
    return [*lines, tables]


def running_total(epsilon: float) -> str:
    return f"With it, the private studies in the site's records come to epsilon = {epsilon:.1f}."


def about_request(request: Request) -> list[str]:
    first = f"This is the request to the site {request.site!r} in round {request.round} of a study."
    return [first, *terms(request.terms), "Answer it with 'commoncurve study respond'."]


def about_reply(request: Request, reply: Reply, coordinator: str) -> list[str]:
    """The lines that head a reply: what it holds in the clear, and what under a mask."""
    lines = [f"This is the reply of the site {reply.site!r} in round {reply.round} of a study."]
    if request.roster is None:
        joins = [
            *terms(request.terms),
            "The site joins. The reply holds its public keys, and nothing of its rows.",
        ]
        return lines + (
            joins if reply.member else ["The site does not join, and releases nothing."]
        )
    noised = "noised " if request.terms.plan.epsilon else "exact "
    for name, part in reply.parts.items():
        among = len(request.asks[name].names or request.roster)
        lines.append(f"For {name!r} it holds {' and '.join(_held(part, noised, among))}.")
    fingerprint = key_fingerprint(coordinator, request.roster)
    return [
        *lines,
        f"The sites are {listing(request.roster, 1000)}. Their keys have the fingerprint "
        f"{fingerprint}, which should be the same at every site.",
    ]


def _held(part: Part, noised: str, among: int) -> Iterator[str]:
    if part.message is not None:
        yield "the site's own exact sums, with no mask"
    if part.shapes:
        hidden = "" if among > 2 else ", which with so few sites hides little"
        count = sum(map(prod, part.shapes.values()))
        yield f"{count:,} {noised}sums, masked among {among} site(s){hidden}"
    if "rows" in part.clear:
        yield f"in the clear its {noised}number of rows, {part.clear['rows'][0]:,.0f}"
    if shown := int((part.clear["withheld"] == 0).sum()) if "withheld" in part.clear else 0:
        yield f"in the clear {shown:,} {noised}coefficient(s) of its own, with their covariance"


def failures(failed: Mapping[str, str], named: bool) -> str:
    return "\n".join(f"{name!r} has no result. " * named + why for name, why in failed.items())
