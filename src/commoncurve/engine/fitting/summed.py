"""`Sites` that each solve for their own coefficients, and send only totals.

Newton's method then moves theta only, on the loss with the sites' coefficients profiled out.
"""

from dataclasses import replace

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.driver import solved_at_once
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.limits import check_clusters, check_site_sizes
from commoncurve.engine.fitting.noise import MAX_RETUNINGS, is_off
from commoncurve.engine.fitting.plan import Plan, Reshaping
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
from commoncurve.engine.variance import variance_of
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats

# The last round comes once a step moves no coefficient by this many standard errors.
SETTLED = 0.2
# Sums of squares about zero keep 10 digits of a variance if they are within this multiple of it.
CANCELLATION = 1e6


class Summed:
    """Each step is a round of a study, so they are few."""

    most_steps = 18

    def __init__(self) -> None:
        self._origin: Floats | None = None

    def start(self, plan: Plan) -> Exchange[Solved]:
        """The first totals also give what a survey with sums would have told."""
        totals, model = (yield from _ask_totals(plan)), plan.model
        level = model.family.level_from_totals(model, totals)
        plan = replace(plan, model=structs.replace(model, level=level))
        if model.options.intercept == "common" and solved_at_once(model):
            about_level = 2 * totals.loss - totals.rows * level**2
            # Weights act through the residuals about the level, which the sites did not yet know.
            if model.options.weights or 2 * totals.loss > CANCELLATION * about_level:
                base = np.full(len(plan.names), level)
                plan = replace(plan, setup=structs.replace(plan.setup, base=base))
                totals = yield from _ask_totals(plan)
        return solve_totals(plan, totals, None)

    def totals(
        self, solved: Solved, reshaping: Reshaping | None
    ) -> Exchange[tuple[Plan, WorkingTotals]]:
        """A step that overshoots is halved, at the cost of a round."""
        plan, theta, model = solved.plan, solved.theta, solved.plan.model
        if reshaping is not None:
            plan = model.family.replanned(plan, reshaping.shape, solved.totals)
            theta = theta + reshaping.shift * model.design.constant[: model.design.common]
        for _ in range(self.most_steps):
            totals = yield from _ask_totals(plan, theta, solved)
            if self._origin is None or not _overshoots(solved, self._origin, plan, totals, theta):
                self._origin = theta
                return plan, totals
            theta = (self._origin + theta) / 2
        raise CommonCurveError(f"No step lowers the loss. {model.family.outcome.advice}")

    def moved_far(self) -> bool:
        """A study ends before its steps are short."""
        return True

    def solve(
        self, sums: tuple[Plan, WorkingTotals], last: Solved, tune: bool, hold: bool
    ) -> Solved:
        solved = solve_totals(*sums, self._origin, like=None if tune else last)
        return replace(solved, recalibration=_recalibrated(*sums, last.recalibration))

    def settled(self, solved: Solved, late: bool) -> bool:
        assert self._origin is not None
        return _distance(solved, self._origin) < SETTLED

    def unsettled(self, plan: Plan) -> str:
        return ""

    def errors(self, solved: Solved) -> Exchange[Estimate]:
        return _conclude(solved)


def _conclude(solved: Solved) -> Exchange[Estimate]:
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
            modelled=solved.modelled,
        )
        reply = variance_of(options).from_totals(request, (yield from ask(request, Errors)))
        check_clusters(options, reply.residuals.clusters)
        if reply.working is not None:
            solved = solve_totals(plan, reply.working, request.theta, solved.noise_factor)
            shift = _recalibrated(plan, reply.working, shift)
        retunable = left > 1 and plan.model.family.retunes(plan.model)
        excess = excess_noise(solved, reply.errors.meat) if retunable else 1.0
        if is_off(excess):
            solved = solve_totals(plan, solved.totals, request.theta, solved.noise_factor * excess)
        elif _distance(solved, request.theta) < SETTLED:
            return assemble_tables(solved, request, reply, shift)
    raise CommonCurveError(
        f"The fit still moved in its last rounds. {plan.model.family.outcome.advice}"
    )


def _ask_totals(
    plan: Plan, theta: Floats | None = None, last: Solved | None = None
) -> Exchange[WorkingTotals]:
    """One round, at each site's own rough fit or, after the `last` solution, at `theta`."""
    request = TotalsRequest(names=plan.names, model=plan.model, setup=plan.setup, theta=theta)
    if last is not None:
        request = structs.replace(
            request, dispersion=last.dispersion, spare=last.spare, recalibration=last.recalibration
        )
    return (yield from ask(request, Totals)).working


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
    """The test of `steps`, for all sites at once. `solved` was expanded at `origin`."""
    start, move = solved.totals, theta - origin
    gradient = start.vector - start.matrix @ origin
    bend = trial.loss - start.loss + gradient @ move
    if plan.model.shape != solved.plan.model.shape:
        bend = (gradient - trial.vector + trial.matrix @ theta) @ move / 2
    return not bend <= move @ start.matrix @ move + solved.noise * max(start.rank, 1)
