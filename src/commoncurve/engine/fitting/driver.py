"""Newton's method on the penalised loss. Least squares is its one-step case.

The driver moves theta, the smoothness and the family's shape. The sites' own coefficients are
solved behind `Sites`: at the coordinator from each site's sums, or at a study's sites themselves.
"""

from typing import Protocol, TypeVar

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.noise import is_off
from commoncurve.engine.fitting.plan import Plan, Reshaping
from commoncurve.engine.fitting.solution import Solved
from commoncurve.engine.messages.exchange import Exchange
from commoncurve.errors import CommonCurveError
from commoncurve.model.design import Model

Fit = TypeVar("Fit", bound=Solved)
Sums = TypeVar("Sums")


class Sites(Protocol[Fit, Sums]):
    """One run of steps over some sites. It may remember its last step.

    Attributes:
        most_steps: How many steps the run may take.
    """

    most_steps: int

    def start(self, plan: Plan) -> Exchange[Fit]:
        """The solution of the first working model."""

    def totals(self, solved: Fit, reshaping: Reshaping | None) -> Exchange[Sums]:
        """The working model, in any new shape, at the end of a step to `solved` or short of it."""

    def moved_far(self) -> bool:
        """Whether that step was long enough to change what REML would choose."""

    def solve(self, sums: Sums, last: Fit, tune: bool, hold: bool) -> Fit:
        """Its solution, at the `last` smoothness unless `tune`. With `hold`, variances stay."""

    def settled(self, solved: Fit, late: bool) -> bool:
        """Whether the step to `solved` is the last that matters."""

    def unsettled(self, plan: Plan) -> str:
        """Words that say where the fit was still moving, if anywhere."""

    def errors(self, solved: Fit) -> Exchange[Estimate]:
        """The last rounds, and the estimate with its errors."""


def solved_at_once(model: Model) -> bool:
    """Whether the working model is the loss itself, so that one step leaves nothing."""
    return model.family.left_after() == 0 and not model.family.shape_sums


def minimise(sites: Sites[Fit, Sums], solved: Fit, tune: bool = True) -> Exchange[Fit]:
    """Step from a solution until the next step is negligible.

    With `tune`, the smoothness and the shape are chosen anew at each step, which could go round in
    circles. So each stands once it has stopped mattering, or half the steps are spent, and the loss
    is then convex. A misfit passes for noise, and makes steps seem short. So the smoothness is also
    chosen again if the noise is no longer that for which it was chosen.
    """
    reshaping, smoothing, tuned_for = solved.reshaping if tune else None, tune, solved.noise
    if solved_at_once(solved.plan.model):
        return solved
    for count in range(sites.most_steps):
        sums, late = (yield from sites.totals(solved, reshaping)), 2 * count >= sites.most_steps
        smoothing = smoothing and not late and (count == 0 or sites.moved_far())
        last, choosing = solved, smoothing or reshaping is not None
        solved = sites.solve(sums, last, choosing, late)
        if tune and not (choosing or late) and is_off(solved.noise / tuned_for):
            solved, choosing = sites.solve(sums, last, True, late), True
        tuned_for = solved.noise if choosing else tuned_for
        reshaping = solved.reshaping if tune and not late else None
        del last  # Its sums would be a third set, while the next are made.
        if sites.settled(solved, late) and reshaping is None:
            return solved
    raise CommonCurveError(
        f"The fit did not settle in {sites.most_steps} steps{sites.unsettled(solved.plan)}. "
        + solved.plan.model.family.outcome.advice
    )
