"""A model in an exact study, at the coordinator and at a site.

Most need only masked totals. Those whose estimator weighs the sites against one another run the
very rounds of `cc.fit`, on each site's own sums, which a site sends only if it allows scores.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np
from msgspec import structs

from commoncurve.data.chunk import Chunk
from commoncurve.data.schema import sparse_columns
from commoncurve.data.sources import Apart, open_source
from commoncurve.engine.fitting.census import ONLY_EVENTS
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.messages.exchange import Exchange, relayed
from commoncurve.engine.messages.rounds import ModelRequest
from commoncurve.engine.messages.stacks import Message, for_sites
from commoncurve.engine.messages.survey import SurveyRequest
from commoncurve.engine.messages.totals import ErrorsRequest, TotalsRequest
from commoncurve.errors import CommonCurveError
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.formula.syntax import SITE_MEAN
from commoncurve.model.options import Options
from commoncurve.run.carriers.carrier import Carrier
from commoncurve.run.carriers.local import ThreadRunner
from commoncurve.run.dispatch.answers import merge
from commoncurve.run.dispatch.methods import estimator
from commoncurve.study.exact import survey
from commoncurve.study.exact.margins import Average, answer_margins, heard_margins, own_estimate
from commoncurve.study.exact.totals import answer_totals, heard_totals
from commoncurve.study.margins import named
from commoncurve.study.models import check_model, most_columns
from commoncurve.study.plans.extract import Extract
from commoncurve.study.plans.plan import Plan
from commoncurve.study.plans.variables import counting, model_rows, model_schema, site_schema
from commoncurve.study.protocol.checks import Checker
from commoncurve.study.rounds import Answer, Count, Job, Results, Sums


def beyond_totals(options: Options) -> str:
    """What in a model needs each site's own sums, if anything does."""
    averaged = any(v.label.startswith(SITE_MEAN) for v in options.variables)
    needs = {"sparse=": options.sparse, "random effects": options.mixed, "site_mean()": averaged}
    return next(
        (name for name, given in needs.items() if given), options.outcome_family.beyond_totals()
    )


def request(plan: Plan, options: Options) -> Count:
    """The survey's. Of the numbers, it asks only for those that have knots."""
    factors = model_schema(plan, structs.replace(options, sparse=())).factors
    knotted = {smooth.variable.label for smooth in parse_formula(options.formula).smoothed}
    knotted |= {variable.label for variable in options.variables if variable.df}
    return counting(
        plan, [v for v in options.variables if v.label in factors | knotted], factors, survey.BINS
    )


def lead(plan: Plan, name: str, sites: list[str], purses: object) -> Exchange[Results]:
    """The survey, the engine's own rounds, and one more for any margins."""
    options, margins, last = plan.models[name].options, plan.margins_of(name), {}
    if beyond_totals(options):
        return {name: (yield from relayed(estimator(options), _own_sums))}

    def round_of(asked: Message) -> Exchange[Message]:
        if isinstance(asked, SurveyRequest):
            return survey.heard_survey(
                count := request(plan, options), options, (yield from _sums(count))
            )
        assert isinstance(asked, TotalsRequest)
        if asked.model.design.common > (most := most_columns(options)):
            raise CommonCurveError(
                f"The curves and shared terms have {asked.model.design.common:,} columns, and a "
                f"study's limit is {most:,}. Use a lower k=, or fewer shared terms."
            )
        last[asked.model.formula.response.label] = asked
        return heard_totals(asked, (yield from _sums(asked)))

    estimate: Estimate = yield from relayed(estimator(options, few_rounds=True), round_of)
    results: Results = {name: estimate}
    if margins:
        causes = [_at_fit(last[c.model.formula.response.label], c) for c in estimate.causes]
        totals = (yield from _sums(Average(names=estimate.names, causes=causes))).total
        idle = [
            (n, cause == ONLY_EVENTS)
            for _, cause, n in estimate.accounts.dropped
            if "events" in cause
        ]
        for key, asked in margins.items():
            found = named(
                totals, key
            )  # A site whose outcome never varies counts with that outcome.
            found["weight"] = found["weight"] + [sum(n for n, _ in idle), 0]
            found["values"] = found["values"] + sum(n * limit for n, limit in idle)
            results[key] = heard_margins(estimate, asked, found)
    return results


def _sums(ask: Message) -> Exchange[Sums]:
    seen = yield ask
    assert isinstance(seen, Sums)
    return seen


def _own_sums(ask: Message) -> Exchange[Message]:
    return reduce(merge, (yield from _sums(ask)).messages)


def _at_fit(request: TotalsRequest, estimate: Estimate) -> ErrorsRequest:
    assert isinstance(request, ErrorsRequest)
    design = request.model.design
    level = request.setup.base[0] * design.constant[: design.common]
    return structs.replace(request, theta=estimate.theta - level, dispersion=estimate.dispersion)


def answer(ask: Message, job: Job) -> Answer:
    """A site that takes no part in a model masks nothing, as do the others for it."""
    options, check, site = (
        job.plan.models[job.name].options,
        Checker("The request"),
        job.extract.site,
    )
    for each in ask.causes if isinstance(ask, Average) else [ask]:
        if isinstance(each, ModelRequest):
            check_model(each, options)
        if isinstance(each, TotalsRequest) and each.theta is not None:
            check.shapes(each, theta=(common := each.model.design.common,))
            if isinstance(each, ErrorsRequest):
                check.shapes(each, inverse=(common, common))
    if beyond_totals(options):
        return Answer(
            message=own_carrier(job.plan, options, job.extract)(
                for_sites(ask, [site]) if ask.names else ask
            )
        )
    chunk = own_rows(job.plan, options, job.extract)
    if isinstance(ask, Count):
        return survey.answer_survey(ask, options, chunk)
    check.require(
        isinstance(ask, TotalsRequest | Average) and len(chunk), "the site has no such sums"
    )
    if isinstance(ask, TotalsRequest):
        return answer_totals(ask, chunk, job.table)
    assert isinstance(ask, Average)
    estimate, masked = own_estimate(ask, chunk), dict[str, np.ndarray]()
    for key, asked in job.plan.margins_of(job.name).items():
        found = answer_margins(estimate, asked, job, len(ask.names))
        masked |= {f"{key}.{part}": values for part, values in found.items()}
    return Answer(masked)


def own_rows(plan: Plan, options: Options, extract: Extract) -> Chunk:
    levels = survey.all_levels(request(plan, options), options)
    return survey.taking_part(options, model_rows(plan, options, extract), levels)


def own_carrier(plan: Plan, options: Options, extract: Extract) -> Callable[[Message], Message]:
    """What answers for this site in `cc.fit`. It has no rows if the model has too few people."""
    plain, frame = structs.replace(options, sparse=()), extract.frame
    enough = survey.people(options, model_rows(plan, plain, extract)) >= survey.MIN_PEOPLE
    source = open_source({extract.site: frame if enough else frame.where(frame != frame)})
    schema = site_schema(plan, plain, source)
    if names := sparse_columns(options.sparse, extract.source, (*frame.columns, *extract.read)):
        source = replace(source, apart=Apart(extract.source.parts, names, ()))
    carrier = Carrier(source, replace(schema, sparse=names), ThreadRunner(1))
    carrier(SurveyRequest(names=[], options=options))
    return carrier
