"""The default estimator: exactly the penalised fit to all rows at once."""

from commoncurve.estimators.exchange import Exchange
from commoncurve.estimators.iteration import least_squares
from commoncurve.estimators.plan import Plan, make_plan
from commoncurve.estimators.sandwich import conclude
from commoncurve.estimators.selection_fit import pooled_sparse
from commoncurve.estimators.system import Solution
from commoncurve.model.estimate import Estimate
from commoncurve.model.messages import Survey
from commoncurve.model.options import Options


def pooled(options: Options, survey: Survey) -> Exchange[Estimate]:
    if survey.sparse:
        return (yield from pooled_sparse(options, survey))
    plan, solution = yield from plan_and_solve(options, survey)
    return (yield from conclude(plan, solution))


def plan_and_solve(options: Options, survey: Survey) -> Exchange[tuple[Plan, Solution]]:
    """Fit the formula. If knots were spared to keep summaries small and are missed, fit again."""
    plan = make_plan(options, survey)
    solution = yield from least_squares(plan)
    pairs = zip(plan.candidates, solution.used_up, strict=True)
    if any(candidates.refinable and used_up for candidates, used_up in pairs):
        plan = make_plan(options, survey, thrifty=False)
        solution = yield from least_squares(plan)
    return plan, solution
