"""The pooled fit from totals alone, where each site solves for its own coefficients.

Newton's method then moves theta only, on the loss with the sites' coefficients profiled out.
"""

from dataclasses import replace

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.census import no_events
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.limits import check_clusters, check_site_sizes
from commoncurve.engine.fitting.newton import unsettled_advice
from commoncurve.engine.fitting.noise import MAX_RETUNINGS, NOISE_TOLERANCE, may_retune
from commoncurve.engine.fitting.plan import Plan, check_heaping
from commoncurve.engine.fitting.sandwich import excess_noise
from commoncurve.engine.fitting.solution import Solved, solve_totals
from commoncurve.engine.fitting.tabled import assemble_tables
from commoncurve.engine.messages.exchange import Exchange, ask
from commoncurve.engine.messages.totals import (
    Errors,
    ErrorsRequest,
    Totals,
    TotalsRequest,
    WorkingTotals,
)
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats

MAX_STEPS = 18
# The last round comes once a step moves no coefficient by this many standard errors.
SETTLED = 0.5
# Sums of squares about zero keep 10 digits of a variance if they are within this multiple of it.
CANCELLATION = 1e6


def fit_totals(plan: Plan) -> Exchange[Solved]:
    totals = yield from _ask_totals(plan)
    plan, model = _with_level(plan, totals), plan.model
    if model.likelihood.quadratic and model.options.intercept == "common":
        about_level = 2 * totals.loss - totals.rows * plan.model.level**2
        # Weights act through the residuals about the level, which the sites did not yet know.
        if model.options.weights or 2 * totals.loss > CANCELLATION * about_level:
            base = np.full(len(plan.names), plan.model.level)
            plan = replace(plan, setup=structs.replace(plan.setup, base=base))
            totals = yield from _ask_totals(plan)
    solved = solve_totals(plan, totals, None)
    if model.likelihood.quadratic:
        return solved
    origin, theta, shift, count = None, solved.theta, 0.0, 0
    constant = model.design.constant[: model.design.common]
    reshaping = solved.reshaping
    for _ in range(MAX_STEPS):
        if reshaping is not None:
            plan, theta = (
                plan.with_shape(reshaping.shape, solved.totals),
                theta + reshaping.shift * constant,
            )
        reshaping, totals = None, (yield from _ask_totals(plan, theta, solved.dispersion, shift))
        if origin is not None and _overshoots(solved, origin, plan, totals, theta):
            theta = (origin + theta) / 2
            continue
        # Choosing the smoothness anew could go round in circles, so in the end it stands.
        solved = solve_totals(plan, totals, theta, like=None if count < MAX_STEPS // 2 else solved)
        count += 1
        origin, theta, shift = theta, solved.theta, _recalibrated(plan, totals, shift)
        reshaping = solved.reshaping if count < MAX_STEPS // 2 else None
        if _distance(solved, origin) < SETTLED and reshaping is None:
            return replace(solved, recalibration=shift)
    raise CommonCurveError(
        f"The fit did not settle in {MAX_STEPS} steps. {unsettled_advice(model)}"
    )


def conclude_totals(solved: Solved) -> Exchange[Estimate]:
    """Ask for the errors and the tables, and take the last step.

    They are asked for again only if the noise is not what REML assumed, or that step was long.
    """
    plan, options, shift = solved.plan, solved.plan.model.options, solved.recalibration
    check_site_sizes(solved)
    for left in reversed(range(MAX_RETUNINGS + 2)):
        request = ErrorsRequest(
            names=plan.names,
            model=plan.model,
            setup=plan.setup,
            theta=solved.theta,
            dispersion=solved.dispersion,
            recalibration=shift,
            inverse=solved.inverse,
            noise=solved.noise,
            spare=solved.spare,
            information=solved.totals.information,
            sharpness=solved.totals.sharpness,
            modelled=solved.modelled,
            level_shares=plan.level_shares(solved.totals.columns),
        )
        reply = yield from ask(request, Errors)
        check_clusters(options, reply.residuals.clusters)
        if reply.working is not None:
            solved = solve_totals(
                plan, reply.working, request.theta, solved.noise_factor, like=solved
            )
            shift = _recalibrated(plan, reply.working, shift)
        retunable = left > 1 and may_retune(plan.model)
        excess = excess_noise(solved, reply.errors.meat) if retunable else 1.0
        if not 1 / NOISE_TOLERANCE < excess < NOISE_TOLERANCE:
            solved = solve_totals(plan, solved.totals, request.theta, solved.noise_factor * excess)
        elif _distance(solved, request.theta) < SETTLED:
            return assemble_tables(solved, request, reply, shift)
    raise CommonCurveError(
        f"The fit still moved in its last rounds. {unsettled_advice(plan.model)}"
    )


def _ask_totals(
    plan: Plan, theta: Floats | None = None, dispersion: float | None = None, shift: float = 0.0
) -> Exchange[WorkingTotals]:
    request = TotalsRequest(
        names=plan.names,
        model=plan.model,
        setup=plan.setup,
        theta=theta,
        dispersion=dispersion,
        recalibration=shift,
    )
    return (yield from ask(request, Totals)).working


def _with_level(plan: Plan, totals: WorkingTotals) -> Plan:
    """Add to the model what a survey with sums would have told."""
    likelihood, response = plan.model.likelihood, plan.model.formula.response.label
    if likelihood.whole_site:
        if totals.outcome < 0.5:
            raise no_events(response, plan.model.levels)
        return plan
    with np.errstate(divide="ignore"):
        level = float(likelihood.link(np.array(totals.outcome / totals.trials)))
    if np.isinf(level) or not totals.information:
        raise CommonCurveError(f"The outcome {response!r} never varies at a site.")
    check_heaping(plan.model.options, totals.heaped / totals.rows)
    shape = (totals.steps / totals.rows,) if likelihood.even_scores else ()
    model = structs.replace(plan.model, level=level - totals.offset / totals.rows, shape=shape)
    return replace(plan, model=model)


def _recalibrated(plan: Plan, totals: WorkingTotals, shift: float) -> float:
    """One Newton step for the recalibration of a common intercept. A site finds its own alone."""
    if plan.model.options.intercept == "site":
        return 0.0
    return shift + float(np.clip(totals.surplus / totals.information, -1, 1))


def _distance(solved: Solved, theta: Floats) -> float:
    """The most that any coefficient lies from the solution's, in standard errors."""
    errors = np.sqrt(solved.noise * np.maximum(np.diag(solved.inverse), 0))
    return float((np.abs(solved.theta - theta)[errors > 0] / errors[errors > 0]).max(initial=0))


def _overshoots(
    solved: Solved, origin: Floats, plan: Plan, trial: WorkingTotals, theta: Floats
) -> bool:
    """The test of `newton`, for all sites at once. `solved` was expanded at `origin`."""
    start, move = solved.totals, theta - origin
    gradient = start.vector - start.matrix @ origin
    bend = trial.loss - start.loss + gradient @ move
    if plan.model.shape != solved.plan.model.shape:
        bend = (gradient - trial.vector + trial.matrix @ theta) @ move / 2
    return not bend <= move @ start.matrix @ move + solved.noise * max(start.rank, 1)
