"""`Sites` whose sums all reach the coordinator, which steps their coefficients with theta."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.assembly import assemble
from commoncurve.engine.fitting.driver import minimise
from commoncurve.engine.fitting.estimate import Comparison, Estimate
from commoncurve.engine.fitting.limits import check_clusters, check_likelihood, check_site_sizes
from commoncurve.engine.fitting.noise import MAX_RETUNINGS, is_off, pseudo_events
from commoncurve.engine.fitting.plan import Plan, Reshaping
from commoncurve.engine.fitting.pooling import needs_pooling, pooled_steps
from commoncurve.engine.fitting.quadrature import moved
from commoncurve.engine.fitting.sandwich import ask_meat, excess_noise, sandwich, site_excess
from commoncurve.engine.fitting.solution import Solution, solve
from commoncurve.engine.fitting.steps import (
    MAX_STEPS,
    SITE_TOLERANCE,
    line_search,
    newton_step,
    recalibrated,
    squared_lengths,
)
from commoncurve.engine.fitting.variance_errors import with_variance_errors
from commoncurve.engine.fitting.working import Working, expand
from commoncurve.engine.messages.exchange import Exchange
from commoncurve.engine.messages.rounds import Linearisation
from commoncurve.engine.reml.mixed import RUNAWAY
from commoncurve.engine.variance.base import Meat
from commoncurve.errors import CommonCurveError, listing
from commoncurve.linalg.arrays import Floats

# A squared step, in standard errors, below which theta has converged.
THETA_TOLERANCE = SITE_TOLERANCE / 10


@dataclass(frozen=True)
class Step:
    """Where a step ends, and its squared lengths in standard errors: for `theta`, and by site."""

    to: Linearisation
    theta: float
    sites: Floats

    @property
    def length(self) -> float:
        return self.theta + float(self.sites.mean())


class Stacked:
    """`propose` gives the step from a solution.

    The leverages that reduce bias are those of the point before. They stand once theta and the
    average site have converged, which leaves only nearly separated sites.
    """

    most_steps = MAX_STEPS

    def __init__(self, propose: Callable[[Solution], Linearisation] = newton_step) -> None:
        self._propose, self._leverages_stand = propose, False
        self._next: Step | None = None
        self._left, self._variances = np.zeros(0), 0.0

    def start(self, plan: Plan) -> Exchange[Solution]:
        return solve((yield from expand(plan)))

    def totals(self, solved: Solution, reshaping: Reshaping | None) -> Exchange[Working]:
        self._next = self._next or self._step(solved)
        return line_search(solved, self._next.to, reshaping)

    def moved_far(self) -> bool:
        return self._next is None or self._next.length > SITE_TOLERANCE

    def solve(self, sums: Working, last: Solution, tune: bool, hold: bool) -> Solution:
        solved = solve(sums, last.noise_factor, None if tune else last, hold)
        if sums.shape is not None and last.working.prior is not None:
            if hold and self._variances > 1:
                raise CommonCurveError(RUNAWAY)
            self._variances = moved(solved.working, solved.noise, last.working.prior, last.noise)
        return solved

    def settled(self, solved: Solution, late: bool) -> bool:
        """The last step is always taken, so only what it would leave counts."""
        last, step = self._next, self._step(solved)
        assert last is not None
        # Leverages lag one step behind, so a share of the last step is still to be answered.
        lag = _lag(solved) * (last.to.bias_reduction is not None and not self._leverages_stand)
        pending = np.average(lag, weights=solved.working.information) ** 2 * last.theta
        beyond = solved.plan.model.family.left_after(step.theta, last.theta)
        self._left = np.maximum(step.sites, lag**2 * last.sites)
        converged = max(beyond, pending, self._variances) < THETA_TOLERANCE
        self._next = self._held(step, last) if self._leverages_stand else step
        self._leverages_stand |= late or (converged and self._left.mean() < SITE_TOLERANCE)
        # Users check a plain fit against other software, so it goes on while digits come cheaply.
        polishing = solved.plan.plain and 1e-14 < step.length < last.length / 4
        return bool(converged and self._left.max() < SITE_TOLERANCE and not polishing)

    def unsettled(self, plan: Plan) -> str:
        slow = listing(plan.names[j] for j in np.flatnonzero(self._left >= SITE_TOLERANCE))
        return f", at the sites {slow}" if slow else ""

    def errors(self, solved: Solution) -> Exchange[Estimate]:
        """Measure the scores' noise, smooth again if it is not what REML assumed, and estimate."""
        solved, meat = yield from retuned(solved)
        check_site_sizes(solved)
        exact = yield from solved.plan.model.family.exact_point(solved)
        estimate = assemble(solved, meat, *sandwich(solved, meat), exact)
        extras = yield from solved.plan.model.family.finish(solved)
        estimate = structs.replace(estimate, extras=extras)
        if solved.working.prior is not None:
            if solved.working.shape is not None:
                check_likelihood(solved, len(solved.plan.names))
            return with_variance_errors(solved, estimate, meat.reply.local)
        if needs_pooling(solved):
            return structs.replace(estimate, comparison=(yield from _compared(solved)))
        return estimate

    def _step(self, solved: Solution) -> Step:
        to = self._propose(solved)
        return Step(to, *squared_lengths(solved, to.point))

    @staticmethod
    def _held(step: Step, last: Step) -> Step:
        """The same step, with the leverages of the last."""
        if step.to.bias_reduction is None or last.to.bias_reduction is None:
            return step
        held = recalibrated(last.to, step.to.bias_reduction.recalibration)
        return replace(step, to=structs.replace(held, point=step.to.point))


def _lag(solution: Solution) -> Floats:
    """The share of each site's information that is in its pseudo-rows, at half an event each."""
    working = solution.working
    events = pseudo_events(working, solution.site_noise) * working.newton.schur.sites.edf / 2
    return np.minimum(events / working.information, 1.0)


def retuned(solution: Solution) -> Exchange[tuple[Solution, Meat]]:
    """A solution whose REML assumed about the noise that its scores show, with their meat."""
    model, meat = solution.plan.model, (yield from ask_meat(solution))
    check_clusters(model.options, meat.reply.total.clusters)
    mixed = model.options.mixed
    retunes = model.family.retunes_variances if mixed else model.family.retunes
    for _ in range(MAX_RETUNINGS * retunes(model)):
        working, excess = solution.working, excess_noise(solution, meat.common)
        if not (is_off(excess) or mixed):
            break
        excess = excess if is_off(excess) else 1.0
        if mixed:
            if meat.reply.local.sharpening is not None:  # Variances are of the plain scores.
                meat = yield from ask_meat(solution, comparing=True)
            working = replace(working, excess=site_excess(solution, meat, solution.noise * excess))
        solution = yield from minimise(Stacked(), solve(working, solution.noise_factor * excess))
        meat = yield from ask_meat(solution)
    return solution, meat


def _compared(solution: Solution) -> Exchange[Comparison]:
    """The estimate that is one Newton step from pooled slopes. See `pooling`.

    Where events can be separated it starts afresh, since a site's own estimate is then no guide.
    """
    sites = Stacked(pooled_steps(solution))
    if solution.plan.events is not None:
        solution = solve((yield from expand(solution.plan)), solution.noise_factor, like=solution)
    solution = yield from minimise(sites, solution, tune=False)
    meat = yield from ask_meat(solution, comparing=True)
    other = assemble(solution, meat, *sandwich(solution, meat))
    assert other.summaries is not None
    return Comparison(other.theta, other.covariance, other.sites, other.summaries)
