"""The default estimator: exactly the penalised fit to all rows at once."""

from typing import Any

from commoncurve.engine.fitting.census import Census
from commoncurve.engine.fitting.driver import Sites, minimise
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.grouped.sites import Grouped
from commoncurve.engine.fitting.plan import Plan, make_plan
from commoncurve.engine.fitting.solution import Solved
from commoncurve.engine.fitting.stacked import Stacked
from commoncurve.engine.fitting.summed import Summed
from commoncurve.engine.messages.exchange import Exchange


def pooled(census: Census) -> Exchange[Estimate]:
    return (yield from conclude((yield from fit_formula(census))))


def fit_formula(census: Census) -> Exchange[Solved]:
    """If knots were spared to keep summaries small and are missed, fit again with all that fit."""
    solution = yield from fit_plan(make_plan(census))
    pairs = zip(solution.plan.candidates, solution.used_up, strict=True)
    if any(candidates.refinable and used_up for candidates, used_up in pairs):
        finer = make_plan(census, all_knots=True)
        if finer.model.design.size > solution.plan.model.design.size:
            del solution  # Its sums would double the memory.
            solution = yield from fit_plan(finer)
    return solution


def fit_plan(plan: Plan) -> Exchange[Solved]:
    sites = _sites(plan)
    solved: Solved = yield from minimise(sites, (yield from sites.start(plan)))
    return solved


def conclude(solved: Solved) -> Exchange[Estimate]:
    return _sites(solved.plan).errors(solved)


def _sites(plan: Plan) -> Sites[Any, Any]:
    if plan.model.groups:
        return Grouped()
    return Summed() if plan.census.few_rounds else Stacked()
