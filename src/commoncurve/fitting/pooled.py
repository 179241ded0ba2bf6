"""The default estimator: exactly the penalised fit to all rows at once."""

import numpy as np
from msgspec import structs

from commoncurve.errors import CommonCurveError
from commoncurve.fitting.assembly import assemble
from commoncurve.fitting.census import Census
from commoncurve.fitting.estimate import Comparison, Estimate
from commoncurve.fitting.newton import minimise
from commoncurve.fitting.noise import NOISE_TOLERANCE
from commoncurve.fitting.plan import Plan, make_plan
from commoncurve.fitting.pooling import needs_pooling, pool
from commoncurve.fitting.sandwich import ask_meat, excess_noise, sandwich
from commoncurve.fitting.solution import Solution, solve
from commoncurve.fitting.working import expand
from commoncurve.protocol.exchange import Exchange

MIN_CLUSTERS = 4
# The smoothness is chosen again, at most this often, if REML's noise was off.
MAX_RETUNINGS = 2
# The most bias from small sites to accept, in standard errors of the curve.
MAX_BIAS = 0.5


def pooled(census: Census) -> Exchange[Estimate]:
    return (yield from conclude((yield from fit_formula(census))))


def fit_formula(census: Census) -> Exchange[Solution]:
    """If knots were spared to keep summaries small and are missed, fit again with them all."""
    solution = yield from fit_plan(make_plan(census))
    pairs = zip(solution.plan.candidates, solution.used_up, strict=True)
    if any(candidates.refinable and used_up for candidates, used_up in pairs):
        solution = yield from fit_plan(make_plan(census, all_knots=True))
    return solution


def fit_plan(plan: Plan) -> Exchange[Solution]:
    return (yield from minimise(solve((yield from expand(plan)))))


def conclude(solution: Solution) -> Exchange[Estimate]:
    """Measure the scores' noise, smooth again if it is not what REML assumed, and estimate."""
    options, meat = solution.plan.model.options, (yield from ask_meat(solution))
    if options.cluster and meat.reply.total.clusters < MIN_CLUSTERS:
        raise CommonCurveError(
            f"{options.cluster!r} has {meat.reply.total.clusters} cluster(s), and errors need at "
            f"least {MIN_CLUSTERS}. If they are places, pass the column as site= instead."
        )
    for _ in range(MAX_RETUNINGS if options.cluster or options.weights else 0):
        if 1 / NOISE_TOLERANCE < (excess := excess_noise(solution, meat)) < NOISE_TOLERANCE:
            break
        solution = yield from minimise(solve(solution.working, solution.noise_factor * excess))
        meat = yield from ask_meat(solution)
    _check_site_sizes(solution)
    estimate = assemble(solution, meat, *sandwich(solution, meat))
    if solution.plan.census.few_rounds or not needs_pooling(solution):
        return estimate
    solution = yield from pool(solution)
    meat = yield from ask_meat(solution, robust=True)
    other = assemble(solution, meat, *sandwich(solution, meat))
    assert other.summaries is not None
    comparison = Comparison(other.theta, other.covariance, other.sites, other.summaries)
    return structs.replace(estimate, comparison=comparison)


def _check_site_sizes(solution: Solution) -> None:
    """Refuse where sites are so small that even the reduced bias would show."""
    plan, fit = solution.plan, solution.fit
    share = solution.working.newton.schur.sites.rank / plan.rows
    inflation = plan.model.likelihood.small_site_bias * np.average(share**2, weights=plan.rows)
    signal = fit.theta @ solution.problem.matrix @ fit.theta / solution.noise
    if inflation * np.sqrt(signal / fit.influence.sum()) > MAX_BIAS:
        raise CommonCurveError(
            "The sites have too few rows for coefficients of their own: effects would be about "
            f"{inflation:.0%} too large. Merge sites, or name the terms in shared=. For matched "
            "sets or repeated visits, pass that column as cluster=, not site=."
        )
