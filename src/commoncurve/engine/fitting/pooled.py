"""The default estimator: exactly the penalised fit to all rows at once."""

from dataclasses import replace

from msgspec import structs

from commoncurve.engine.fitting.assembly import assemble
from commoncurve.engine.fitting.census import Census
from commoncurve.engine.fitting.estimate import Comparison, Estimate
from commoncurve.engine.fitting.limits import check_clusters, check_shrinkage, check_site_sizes
from commoncurve.engine.fitting.newton import minimise
from commoncurve.engine.fitting.noise import MAX_RETUNINGS, NOISE_TOLERANCE, may_retune
from commoncurve.engine.fitting.plan import Plan, make_plan
from commoncurve.engine.fitting.pooling import needs_pooling, pool
from commoncurve.engine.fitting.sandwich import ask_meat, excess_noise, sandwich, site_excess
from commoncurve.engine.fitting.solution import Solution, Solved, solve
from commoncurve.engine.fitting.summed import conclude_totals, fit_totals
from commoncurve.engine.fitting.survival import ask_survival
from commoncurve.engine.fitting.variance_errors import with_variance_errors
from commoncurve.engine.fitting.working import expand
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
    if plan.census.few_rounds:
        return (yield from fit_totals(plan))
    return (yield from minimise(solve((yield from expand(plan)))))


def conclude(solution: Solved) -> Exchange[Estimate]:
    """Measure the scores' noise, smooth again if it is not what REML assumed, and estimate."""
    if not isinstance(solution, Solution):
        return (yield from conclude_totals(solution))
    options, meat = solution.plan.model.options, (yield from ask_meat(solution))
    check_clusters(options, meat.reply.total.clusters)
    rough = options.mixed and solution.plan.model.likelihood.roughness
    for _ in range(MAX_RETUNINGS if may_retune(solution.plan.model) or rough else 0):
        working, excess = solution.working, excess_noise(solution, meat.common)
        if 1 / NOISE_TOLERANCE < excess < NOISE_TOLERANCE:
            if not options.mixed:
                break
            excess = 1.0
        if options.mixed:
            if rough:  # The variances are fitted to the scores as they are before sharpening.
                meat = yield from ask_meat(solution, comparing=True)
            working = replace(working, excess=site_excess(solution, meat, solution.noise * excess))
        solution = yield from minimise(solve(working, solution.noise_factor * excess))
        meat = yield from ask_meat(solution)
    check_site_sizes(solution)
    estimate = assemble(solution, meat, *sandwich(solution, meat))
    if solution.plan.model.likelihood.whole_site:
        estimate = structs.replace(estimate, survival=(yield from ask_survival(solution)))
    if options.mixed:
        check_shrinkage(solution)
        return with_variance_errors(solution, estimate)
    if not needs_pooling(solution):
        return estimate
    solution = yield from pool(solution)
    meat = yield from ask_meat(solution, comparing=True)
    other = assemble(solution, meat, *sandwich(solution, meat))
    assert other.summaries is not None
    comparison = Comparison(other.theta, other.covariance, other.sites, other.summaries)
    return structs.replace(estimate, comparison=comparison)
