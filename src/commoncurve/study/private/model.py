"""A model in a private study, at the coordinator and at a site, and those that it cannot fit."""

import numpy as np
from msgspec import structs

from commoncurve.data.chunk import Chunk
from commoncurve.engine.fitting.driver import minimise
from commoncurve.engine.fitting.two_stage import as_fixed, with_random_effects
from commoncurve.engine.messages.exchange import Exchange
from commoncurve.engine.messages.stacks import Message
from commoncurve.errors import CommonCurveError
from commoncurve.families import BOUNDED
from commoncurve.model.coding import random_terms
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.formula.syntax import SITE_MEAN
from commoncurve.study.margins import margins_table, named
from commoncurve.study.models import check_model
from commoncurve.study.plans.plan import Plan
from commoncurve.study.plans.variables import counting, model_rows, model_schema
from commoncurve.study.private.histograms import BINS
from commoncurve.study.private.margins import (
    Standardise,
    answer_margins,
    heard_margins,
    standardise,
)
from commoncurve.study.private.noise import Purse
from commoncurve.study.private.requests import SURVEY, Step
from commoncurve.study.private.site import answer_step
from commoncurve.study.private.start import first_step
from commoncurve.study.private.steps import Noised
from commoncurve.study.private.survey import answer_survey, stand_ins
from commoncurve.study.protocol.checks import Checker
from commoncurve.study.rounds import Answer, Count, Job, Results, Sums


def check_private(plan: Plan, name: str) -> None:
    """Refuse, by name, whatever has not been calibrated with noise."""
    options, margins = plan.models[name].options, plan.margins_of(name).values()
    formula, law = parse_formula(options.formula), BOUNDED.get(options.family)
    mixed = (v for v in formula.predictors if len(v.columns) > 1)
    asked = {
        f"family={options.family!r}": law is None,
        "competing=": formula.competing,
        "weights=": options.weights,
        "sparse=": options.sparse,
        f"vcov={options.vcov!r}": options.vcov != "robust",
        "time= or ns()": options.time or any(v.df for v in formula.predictors),
        "te()": formula.joints,
        "knots=": any(s.knots for s in formula.smooths),
        "basis= or penalty=": any(
            s.basis != "bspline" or s.penalty is not None for s in formula.smooths
        ),
        "a random curve": random_terms(options)[1],
        "site_mean()": any(v.label.startswith(SITE_MEAN) for v in formula.predictors),
        "margins other than risks and survival": margins and not (law and law.gives_risks()),
        "rmst=": any(each.rmst for each in margins),
        "margins with cluster=": margins and options.cluster,
        "margins of a column within an expression": any(
            {*v.columns} & {*each.values} for v in mixed for each in margins
        ),
    }
    if refused := next((feature for feature, wanted in asked.items() if wanted), None):
        raise CommonCurveError(
            f"A private study cannot have {refused}. Ask for exact totals, with exact=True "
            "(--exact), if every site allows them."
        )


def lead(plan: Plan, name: str, sites: list[str], purses: dict[str, Purse]) -> Exchange[Results]:
    """The survey, the steps, and one round for any margins."""
    options, purse, margins = (
        as_fixed(plan.models[name].options),
        purses[name],
        plan.margins_of(name),
    )
    count = counting(plan, options.variables, model_schema(plan, options).factors, BINS)
    seen = yield count
    assert isinstance(seen, Sums) and plan.epsilon is not None
    cloud = stand_ins(count, options, seen, _most_rows(plan), purse)
    purse.spent += SURVEY * purse.budget
    times = sorted({time for each in margins.values() for time in each.times or ()})
    noised = Noised(cloud, *first_step(cloud, times, purse), purse)
    estimate = yield from noised.errors(
        (yield from minimise(noised, (yield from noised.start(cloud.plan))))
    )
    assert estimate.tables is not None
    note = (
        f"The study was private, with epsilon = {plan.epsilon:g} for its whole plan. Every number "
        "has noise, the counts of rows too, and the intervals allow for it."
    )
    tables = structs.replace(estimate.tables, epsilon=plan.epsilon)
    estimate = structs.replace(estimate, tables=tables, notes=[*estimate.notes, note])
    mixed = plan.models[name].options
    results: Results = {name: with_random_effects(estimate, mixed) if mixed.mixed else estimate}
    if margins:
        try:
            ask = standardise(noised.ask, cloud, margins)
        except CommonCurveError as error:  # Such as a level that was left out.
            return results | dict.fromkeys(margins, error)
        seen = yield ask
        assert isinstance(seen, Sums)
        for key, asked in margins.items():
            sign = -1.0 if asked.times and not asked.risk else 1.0
            found = heard_margins(ask, key, named(seen.total, key), purses[key], estimate, sign)
            results[key] = margins_table(estimate, asked, *found)
    return results


def answer(ask: Message, job: Job) -> Answer:
    """The survey, a step or the margins. Random terms are fixed until the coordinator has them."""
    options, purse = as_fixed(job.plan.models[job.name].options), job.purses[job.name]
    chunk = model_rows(job.plan, options, job.extract)
    if isinstance(ask, Count):
        return answer_survey(ask, options, chunk, _most_rows(job.plan), purse)
    Checker("The request").require(isinstance(ask, Step), "a private study does not answer it")
    assert isinstance(ask, Step)
    check_model(ask, options)
    chunk = _in_levels(chunk, ask.model.levels)
    if not isinstance(ask, Standardise):
        return answer_step(ask, chunk, purse, job.kept, job.table)
    masked: dict[str, np.ndarray] = {}
    for key, asked in job.plan.margins_of(job.name).items():
        found = answer_margins(ask, key, asked, chunk, job.purses[key], job.kept)
        masked |= {f"{key}.{part}": values for part, values in found.items()}
    return Answer(masked)


def _most_rows(plan: Plan) -> int:
    return (plan.codebook[plan.cluster].rows or 1) if plan.cluster else 1


def _in_levels(chunk: Chunk, levels: dict[str, list[str]]) -> Chunk:
    """Without the rows of any level that the survey left out."""
    kept = np.ones(len(chunk), bool)
    for label, factor in chunk.factors.items():
        kept &= np.isin(factor.labels, levels[label])[factor.codes]
    return chunk.take(np.flatnonzero(kept))
