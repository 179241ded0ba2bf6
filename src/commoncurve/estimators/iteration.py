"""The rounds of cross-products: one for a Gaussian outcome, else until the fit settles."""

import numpy as np

from commoncurve.arrays import Floats
from commoncurve.errors import CommonCurveError, listing
from commoncurve.estimators.exchange import Exchange, ask, check_rows
from commoncurve.estimators.plan import Plan
from commoncurve.estimators.system import Solution, combine, whole
from commoncurve.model.messages import OwnCoefficients, OwnInverse, Point, Products, ProductsRequest

MAX_STEPS = 60
# After this many steps the smoothness stands, since choosing it anew can go round in circles.
FREE_STEPS = 7
# Squared steps, in standard errors, below which the curve and a site's coefficients have settled.
CURVE_TOLERANCE = 1e-3
SITE_TOLERANCE = 1e-2
# No coefficient moves a typical row's linear predictor by more than this in one step.
MAX_MOVE = 4.0


def least_squares(plan: Plan, start: Point | None = None) -> Exchange[Solution]:
    """Fit the plan's model, by iteratively reweighted least squares where its family needs."""
    point, previous, solution = start, None, None
    for step in range(MAX_STEPS):
        request = ProductsRequest(
            names=plan.names,
            model=plan.model,
            setup=plan.setup,
            point=point,
            previous=previous,
            leverage=OwnInverse(inverse=solution.own.inverse) if solution else None,
        )
        products = (yield from ask(request, Products)).sums
        check_rows(plan.names, products.rows.sum(axis=1), plan.rows)
        solution = combine(plan, products, solution, hold=step >= FREE_STEPS)
        if plan.model.family.linear:
            return solution
        previous, point = point, solution.point()
        if previous is not None:
            curve, sites = _squared_steps(plan, solution, previous)
            if step > 0 and curve < CURVE_TOLERANCE and sites.max() < SITE_TOLERANCE:
                return solution
            point = _restrained(plan, solution, previous, point)
    slow = listing(plan.names[j] for j in np.flatnonzero(sites >= SITE_TOLERANCE))
    raise CommonCurveError(
        f"The fit did not settle in {MAX_STEPS} steps{f', at the sites {slow}' if slow else ''}. "
        "The curve or a shared term may separate the outcome: set penalty=, or drop the term."
    )


def _own_square(plan: Plan, solution: Solution) -> Floats:
    design = plan.model.design
    return design.layout.trailing(whole(solution.products.gram), design.common)[1]


def _squared_steps(plan: Plan, solution: Solution, before: Point) -> tuple[float, Floats]:
    """How far the curve, and each site's coefficients, moved from the point of linearisation."""
    scale = plan.model.family.scale or max(
        solution.solved.residual_squares / solution.residual_degrees, 1.0
    )
    curve = solution.solved.theta - np.linalg.lstsq(solution.frame.transform, before.theta)[0]
    hessian = solution.system.matrix + np.diag(solution.penalty)
    own = solution.point(before.theta).own.values - before.own.values
    sites = np.einsum("ji,jik,jk->j", own, _own_square(plan, solution), own)
    return float(curve @ hessian @ curve) / scale, sites / scale


def _restrained(plan: Plan, solution: Solution, before: Point, after: Point) -> Point:
    """Shorten the step of any site where Newton's method would overshoot."""
    design = plan.model.design
    diagonal = np.einsum("jii->ji", _own_square(plan, solution))
    sizes = np.sqrt(diagonal / site_weights(plan, solution)[:, None])
    for block in design.blocks:
        if block.start >= design.common and not block.numerics:
            sizes[:, block.start - design.common : block.columns.stop - design.common] = 1.0
    step = after.own.values - before.own.values
    move = np.abs(step * sizes).max(axis=1, initial=MAX_MOVE)
    values = before.own.values + step * (MAX_MOVE / move)[:, None]
    return Point(after.theta, OwnCoefficients(values=values))


def site_weights(plan: Plan, solution: Solution) -> Floats:
    """The sum of the working weights at each site: all of Z'WZ, since B-splines sum to one."""
    layout = plan.model.design.layout
    return layout.band_sums(whole(solution.products.gram))[:, : layout.banded].sum(axis=1)
