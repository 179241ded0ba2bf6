"""A plan's analyses, which share their rounds: what each needs, asks and answers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType

import numpy as np
from msgspec import structs
from threadpoolctl import threadpool_limits

from commoncurve.engine.messages.exchange import Exchange, replayed
from commoncurve.engine.messages.stacks import Message
from commoncurve.errors import CommonCurveError
from commoncurve.model.design import Model
from commoncurve.model.formula.parser import parse_formula
from commoncurve.run.dispatch.methods import check_supported
from commoncurve.study import tables
from commoncurve.study.exact import model as exact
from commoncurve.study.exact.survey import all_levels
from commoncurve.study.margins import settings
from commoncurve.study.plans.extract import Extract
from commoncurve.study.plans.plan import Plan, check_names
from commoncurve.study.plans.variables import model_rows, places
from commoncurve.study.private import model as private
from commoncurve.study.private.noise import MAX_PEOPLE, Purse, cost_of
from commoncurve.study.rounds import Answer, Job, Results, Sums


def exchanges(plan: Plan) -> list[str]:
    """The analyses that have rounds of their own. Margins take one more of their model's."""
    return [*plan.tables, *plan.models]


def unmasked(plan: Plan) -> dict[str, str]:
    """The models that need each site's own sums, and what in them does."""
    causes = {name: exact.beyond_totals(model.options) for name, model in plan.models.items()}
    return {name: cause for name, cause in causes.items() if cause and plan.epsilon is None}


def purses(plan: Plan, name: str, sites: int, spent: Mapping[str, float]) -> dict[str, Purse]:
    """Those of an analysis and its margins. An exact study has none."""
    if plan.epsilon is None:
        return {}
    budgets = {
        key: cost_of(plan.epsilon) * plan.shares[key] for key in (name, *plan.margins_of(name))
    }
    return {key: Purse(budget, sites, spent.get(key, 0.0)) for key, budget in budgets.items()}


def _kind(plan: Plan, name: str) -> ModuleType:
    """The module with this analysis's `lead` and `answer`."""
    if name in plan.tables:
        return tables
    return exact if plan.epsilon is None else private


def lead(plan: Plan, name: str, sites: list[str]) -> Exchange[Results]:
    paying = purses(plan, name, len(sites), {})
    exchange: Exchange[Results] = _kind(plan, name).lead(plan, name, sites, paying)
    return exchange


def next_step(plan: Plan, name: str, sites: list[str], heard: list[Sums]) -> Message | Results:
    """An analysis's next request, or its results. One that fails does not stop the others."""
    with threadpool_limits(1), np.errstate(all="ignore"):
        try:
            return replayed(lead(plan, name, sites), heard)
        except CommonCurveError as error:
            failure = error
        except (ValueError, ArithmeticError, LookupError) as error:
            failure = CommonCurveError(f"The replies cannot be solved together: {error!r}.")
    return dict.fromkeys([name, *plan.margins_of(name)], failure)


def answer(ask: Message, job: Job) -> Answer:
    with threadpool_limits(1), np.errstate(all="ignore"):
        given: Answer = _kind(job.plan, job.name).answer(ask, job)
    return given


@contextmanager
def _within(plan: Plan, name: str) -> Iterator[None]:
    """An error names its analysis, if the plan has several."""
    try:
        yield
    except CommonCurveError as error:
        raise CommonCurveError(f"In {name!r}: " * (len(plan.shares) > 1) + str(error)) from None


def check_plan(plan: Plan) -> None:
    """Refuse, from the plan alone, what its study could not do. Each site checks this again."""
    check_names(plan)
    for name in plan.tables:
        with _within(plan, name):
            tables.request(plan, name, [])
    for name in plan.models:
        with _within(plan, name):
            _check_model(plan, name)


def _check_model(plan: Plan, name: str) -> None:
    """Refuse, before any site is asked, what a study cannot fit or the codebook cannot code."""
    options, margins = plan.models[name].options, plan.margins_of(name)
    formula, family = parse_formula(options.formula), options.outcome_family
    causes = [c for c in family.cause_columns(formula) if len(plan.codebook[c].levels or ()) > 2]
    refusals = {
        "A study has no site column: each site answers from its own data, under its name in "
        f"sites=. Leave out site={options.site!r}.": options.site and not family.site_is_set(),
        f"A study cannot use method={options.method!r}. Use 'pooled'.": options.method != "pooled",
        "A study takes no frailty and no terms such as (1 | g), whose labels would have to travel. "
        "For random effects of its sites, give intercept='random' or random=; for people's rows, "
        "cluster=.": formula.groups,
        "A study's formula needs a term. For survival curves, ask for a model's "
        "margins.": not formula.predictors,
        "A study gives no margins with time=.": margins and options.time,
        f"time={options.time!r} needs a range in the codebook, from the first time to the last.": (
            options.time and not plan.codebook[options.time].range
        ),
        "A study takes no cut() or scale(), whose values its plan must state. Write arithmetic or "
        "conditions, such as I(age / 10) or I(bmi > 25).": any(
            v.derived and not v.df for v in options.variables
        ),
        "A study takes the order of levels from its codebook. Leave out levels=.": any(
            v.levels for v in options.variables
        ),
        "A study takes no strata= and no imputation=.": options.strata or options.imputation,
        "Its person is not the plan's.": options.cluster_column != plan.cluster,
        f"A study gives no margins for {unmasked(plan).get(name, 'matched sets')}. Ask for those "
        "of a model that is fitted from totals.": margins
        and (options.site or name in unmasked(plan)),
        f"Risks must allow for the other values of {[*causes, ''][0]!r}. Name any competing event "
        "in Surv(..., competing=), or write competing=False.": margins and causes,
    }
    if refused := next((text for text, holds in refusals.items() if holds), None):
        raise CommonCurveError(refused)
    check_supported(options)
    if plan.epsilon is not None:
        private.check_private(plan, name)
    levels = all_levels(exact.request(plan, options), options)
    for asked in margins.values():
        grid = settings(Model(options=options, formula=formula, levels=levels, terms=[]), asked)[0]
        if len(grid.settings) * len(asked.times or " ") > 100 or min(asked.times or [1]) <= 0:
            raise CommonCurveError(
                "Margins may have up to 100 values, and their times must be over 0."
            )


def check_rows(plan: Plan, extract: Extract) -> dict[str, int]:
    """Refuse now whatever a later round would, and count each model's complete rows."""
    if extract.people(plan) > MAX_PEOPLE:
        raise CommonCurveError(f"A site of a study has at most {MAX_PEOPLE:,} people.")
    for name in plan.tables:
        with _within(plan, name):
            tables.answer(
                tables.request(plan, name, []), Job(plan, name, extract, 1, {}, {}, False)
            )
    counts = {}
    for name, model in plan.models.items():
        with _within(plan, name):
            chunk = model_rows(plan, structs.replace(model.options, sparse=()), extract)
            count = exact.request(plan, model.options)
            for label, factor in chunk.factors.items():
                places(count, label, factor)
            if name in unmasked(plan):
                exact.own_carrier(plan, model.options, extract)
            counts[name] = len(chunk)
    return counts
