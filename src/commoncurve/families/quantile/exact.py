"""From the smoothed fit to the minimum of the check loss itself, which `quantreg::rq` gives."""

from __future__ import annotations

from typing import TYPE_CHECKING

from commoncurve.engine.fitting.plan import Reshaping
from commoncurve.engine.fitting.solution import solve
from commoncurve.engine.fitting.steps import line_search, newton_step, squared_lengths
from commoncurve.engine.messages.rounds import Point, SiteValues
from commoncurve.families.quantile.kernel import NARROWING

if TYPE_CHECKING:
    from commoncurve.engine.fitting.solution import Solution
    from commoncurve.engine.messages.exchange import Exchange


def narrowed(smooth: Solution, *, most_rounds: int = 5, most_steps: int = 10) -> Exchange[Point]:
    """Narrow every kernel again and again, until that moves nothing by 0.15 standard errors."""
    solution, shape = smooth, smooth.plan.model.shape[:5]
    step, bandwidth = shape[:2]
    for count in range(1, most_rounds + 1):
        reshaping: Reshaping | None = Reshaping((*shape, NARROWING**-count))
        before = solution.point.stacked()
        for _ in range(most_steps):
            working = yield from line_search(solution, newton_step(solution), reshaping)
            solution, reshaping = solve(working, like=solution), None
            if _longest(solution, solution.point) < 0.05 / NARROWING**count:
                break
        # The smooth fit's information is the one that measures standard errors.
        moved = smooth.working.point.stacked() + solution.working.point.stacked() - before
        common = len(smooth.theta)
        length = _longest(smooth, Point(moved[0, :common], SiteValues(values=moved[:, common:])))
        # A fit midway between two values of a rounded outcome stays there until the kernel is thin.
        if length < 0.02 and step * NARROWING**-count < bandwidth / 100:
            break
    return solution.working.point


def _longest(solution: Solution, point: Point) -> float:
    common, own = squared_lengths(solution, point)
    return max(common, float(own.max()))
