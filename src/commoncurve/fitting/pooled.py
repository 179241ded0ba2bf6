"""The default estimator: exactly the penalised fit to all rows at once."""

from commoncurve.fitting.estimate import Estimate
from commoncurve.fitting.newton import least_squares
from commoncurve.fitting.plan import Plan, make_plan
from commoncurve.fitting.sandwich import conclude
from commoncurve.fitting.working import Solution
from commoncurve.model.options import Options
from commoncurve.protocol.exchange import Exchange
from commoncurve.protocol.messages import Survey


def pooled(options: Options, survey: Survey) -> Exchange[Estimate]:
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
