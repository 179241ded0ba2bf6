"""A private model's first round, and the stand-in rows that the coordinator makes of it.

Each variable's noised histogram gives a law. Rows drawn from those laws, each apart from the
others, serve wherever a fit would look at its covariates: for the knots, the centring and the
whitening.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from commoncurve.data.chunk import Chunk, Factor
from commoncurve.engine.fitting.census import Census
from commoncurve.engine.fitting.estimate import Accounts
from commoncurve.engine.fitting.levels import agreed_levels
from commoncurve.engine.fitting.plan import Plan, default_basis, make_plan
from commoncurve.errors import CommonCurveError, listing
from commoncurve.families import BOUNDED
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.model.events import event_levels
from commoncurve.model.formula.expression import evaluate, used_as_numbers
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.options import Options
from commoncurve.model.smooths.histogram import histogram
from commoncurve.study.models import survey_of
from commoncurve.study.plans.variables import places
from commoncurve.study.private.histograms import Law
from commoncurve.study.private.noise import UNIT, Purse, indicators, noise_sd, summed
from commoncurve.study.private.requests import SURVEY
from commoncurve.study.private.site import added
from commoncurve.study.rounds import Answer, Count, Sums

STAND_INS = 8192
# Before a variable's label, it names the values that the family counts a second time.
AGAIN = " "


def _again(options: Options, ask: Count, chunk: Chunk) -> dict[str, Floats]:
    formula, numbers = parse_formula(options.formula), dict(chunk.numbers)
    if (found := chunk.factors.get(label := formula.response.label)) is not None:
        event = event_levels(formula, ask.levels[label])[1]
        numbers[label] = 1.0 * np.array([x == event for x in found.labels], bool)[found.codes]
    return BOUNDED[options.family].tallied(formula, numbers)


def _costs(ask: Count, again: int, purse: Purse) -> tuple[float, float]:
    """That of each histogram, and that of each of a site's two counts."""
    cost = SURVEY * purse.budget
    return 0.8 * cost / (len(ask.levels) + len(ask.edges) + again), 0.1 * cost


def answer_survey(
    ask: Count, options: Options, chunk: Chunk, most_rows: int, purse: Purse
) -> Answer:
    """A person's rows share one count in each histogram. The site's own counts go in the clear."""

    def sums(rows: Chunk, person: Ints) -> Iterator[tuple[str, Ints]]:
        again = {AGAIN + label: values for label, values in _again(options, ask, rows).items()}
        for name, values in (rows.numbers | rows.factors | again).items():
            yield name, summed(indicators(*places(ask, name.lstrip(AGAIN), values)), person)
        for name, size in ("", 1), (AGAIN, most_rows):
            yield name, summed(np.full((len(rows), 1), 1 / size), person)

    found = added(chunk, sums)
    each, own = _costs(ask, len(_again(options, ask, chunk.take(slice(0)))), purse)
    people, rows = (purse.own(found.pop(name), own) for name in ("", AGAIN))
    masked = {name: purse.pooled(total, each) for name, total in sorted(found.items())}
    return Answer(masked, {"people": people, "rows": rows * most_rows})


@dataclass(frozen=True)
class StandIns:
    """Rows like the study's, in the `plan`'s coding, and draws of the values counted `again`.

    `people` counts each site's, and `repeated` those whose values were counted again.
    """

    plan: Plan
    chunk: Chunk
    again: dict[str, Floats]
    people: Floats
    repeated: float


def stand_ins(ask: Count, options: Options, seen: Sums, most_rows: int, purse: Purse) -> StandIns:
    """From the replies. A level with hardly more people than its count has noise is left out."""
    formula, random = parse_formula(options.formula), np.random.default_rng(0)
    extra = [name for name in seen.total if name.startswith(AGAIN)]
    noise = noise_sd(_costs(ask, len(extra), purse)[0], purse.sites)
    counts, shares = (
        {k: v / UNIT for k, v in seen.total.items()},
        (np.arange(STAND_INS) + 0.5) / STAND_INS,
    )
    people, rows = (np.array([seen.clear[s][k][0] for s in seen.names]) for k in ("people", "rows"))
    people = rows = np.maximum((people + rows) / 2, 1) if most_rows == 1 else np.maximum(people, 1)
    if most_rows > 1:  # The count of rows is far noisier, so sites share one ratio.
        total = sum(seen.clear[site]["rows"][0] for site in seen.names)
        rows = people * np.clip(total / people.sum(), 1, most_rows)
    laws = {
        k: Law.of(ask.edges[k.lstrip(AGAIN)], v, noise)
        for k, v in counts.items()
        if k not in ask.levels
    }
    kept = {k: counts[k] > 4 * noise for k in ask.levels}
    flat = [
        k.lstrip(AGAIN)
        for k, law in laws.items()
        if not law.people or law.quantiles(shares).std() == 0
    ]
    few = [k for k in kept if kept[k].sum() < 1 + (k == formula.response.label)]
    if flat or few:
        raise CommonCurveError(
            f"Too few people differ in {listing(dict.fromkeys(flat + few))} to show through the "
            "noise of a private study. Merge levels, narrow its range in the codebook, leave it "
            "out, put fewer analyses in the plan, or ask for exact totals."
        )
    outcomes, together = {v.label for v in formula.outcomes[1:]}, random.permutation(shares)
    draws = {
        v.label: together if v.label in outcomes else random.permutation(shares)
        for v in options.variables
    }
    numbers = {k: laws[k].quantiles(draws[k]) for k in ask.edges}
    for v in formula.predictors:  # Such as I(age^2), which is far from independent of age.
        if (
            v.label in numbers
            and {*v.columns} == {*used_as_numbers(v.expression)} <= numbers.keys()
        ):
            computed = evaluate(v.expression, numbers)
            numbers[v.label] = np.where(np.isfinite(computed), computed, numbers[v.label])
    factors = {}
    for label, mark in kept.items():
        below = np.cumsum(np.maximum(counts[label][mark], counts[label][mark].sum() / 1000))
        codes = np.searchsorted(below / below[-1], draws[label]).astype(np.int32)
        factors[label] = Factor(codes, np.array(ask.levels[label], object)[mark].tolist())
    site = Factor(np.zeros(STAND_INS, np.int32), seen.names[:1])
    chunk = Chunk(site, numbers, factors, np.arange(STAND_INS))
    plan = _plan(
        options,
        chunk,
        dict(zip(seen.names, rows.round().astype(int).tolist(), strict=True)),
        people.sum(),
    )
    notes = [
        f"Rows with {label} = {listing(np.array(ask.levels[label], object)[~mark])} were left out, "
        "since too few people have that to show through the noise."
        for label, mark in kept.items()
        if not mark.all()
    ]
    again = {name.lstrip(AGAIN): laws[name].quantiles(shares) for name in extra}
    repeated = sum(laws[name].people for name in extra)
    return StandIns(replace(plan, notes=(*plan.notes, *notes)), chunk, again, people, repeated)


def _plan(options: Options, chunk: Chunk, rows: dict[str, int], people: float) -> Plan:
    """Noise grows with the columns, so the curves share about people**(1/3) functions, up to 14."""
    formula, levels = (
        parse_formula(options.formula),
        {k: f.labels for k, f in chunk.factors.items()},
    )
    counts = [histogram(chunk.numbers[smooth.variable.label]) for smooth in formula.smooths]
    survey = survey_of(options, rows, levels, counts)
    census = Census(options, survey, agreed_levels(options, survey), Accounts(rows, []), True)
    curves = sum(len(levels.get(s.by.label, " ")) if s.by else 1 for s in formula.smooths)
    size = int(np.clip((people / max(curves, 1) ** 2) ** (1 / 3), 6, 14))
    plan = make_plan(census, lambda smooth, at: default_basis(smooth, replace(at, k=at.k or size)))
    means = [chunk.numbers[label].mean() for label in plan.model.design.shifted]
    shifts = np.tile(np.array(means, float), (len(rows), 1))
    return replace(plan, setup=structs.replace(plan.setup, shifts=shifts))
