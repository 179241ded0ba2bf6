"""The rounds of cross-products: one for a Gaussian outcome, else until the fit settles."""

from dataclasses import replace

import numpy as np

from commoncurve.arrays import Bools, Floats
from commoncurve.errors import CommonCurveError, listing
from commoncurve.fitting.plan import Plan
from commoncurve.fitting.working import Solution, combine, whole
from commoncurve.protocol.exchange import Exchange, ask, check_rows
from commoncurve.protocol.messages import (
    OwnCoefficients,
    OwnInverse,
    Point,
    Products,
    ProductsRequest,
)

MAX_STEPS = 60
# Choosing the smoothness anew can go round in circles. So it stands once the curve has moved by
# under a standard error after the first number of steps, and in any case after the second.
FREE_STEPS = (7, 30)
# A basis taken while the curve's squared step was larger than this is chosen afresh.
FAR = 100.0
# Squared steps, in standard errors, below which the curve and a site's coefficients have settled.
CURVE_TOLERANCE = 1e-3
SITE_TOLERANCE = 1e-2
# No coefficient moves a typical row's linear predictor by more than this in one step.
MAX_MOVE = 4.0
MIN_SHARE = 0.25
# The most bias from small sites to accept, in standard errors of the curve.
MAX_BIAS = 0.5
# A separated coefficient's variance grows by a factor of e at each step.
RUNAWAY_GROWTH = 1.8


def least_squares(plan: Plan) -> Exchange[Solution]:
    """Fit the plan's model, by iteratively reweighted least squares where its family needs."""
    point: Point | None = None
    previous: Point | None = None
    solution: Solution | None = None
    curve, hold, brakes = np.inf, False, _Brakes(plan)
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
        hold = hold or step >= FREE_STEPS[bool(curve > 1)]
        earlier = solution
        solution = combine(plan, products, earlier if hold or curve < FAR else None, hold)
        if plan.model.family.linear:
            return solution
        previous, point = point, solution.point()
        if previous is not None:
            curve, sites = _squared_steps(plan, solution, previous)
            if earlier and curve < CURVE_TOLERANCE and sites.max() < SITE_TOLERANCE:
                _check_site_sizes(plan, solution)
                return replace(solution, runaway=_runaway(plan, earlier, solution))
            point = brakes(solution, previous, point)
    slow = listing(plan.names[j] for j in np.flatnonzero(sites >= SITE_TOLERANCE))
    raise CommonCurveError(
        f"The fit did not settle in {MAX_STEPS} steps{f', at the sites {slow}' if slow else ''}. "
        "The curve or a shared term may separate the outcome: set penalty=, or drop the term."
    )


def _runaway(plan: Plan, before: Solution, after: Solution) -> Bools | None:
    """Find what a separating shared term drives to infinity, since no bias reduction holds it.

    Its rows lose weight at every step, so its variance goes on growing when all else has settled.
    """
    design = plan.model.design
    if not design.shared:
        return None
    maps, variances = design.uncentre(plan.setup.shifts), []
    own_map = maps[:, :, design.shared :]
    for solution in (before, after):
        loading = design.loading(maps, solution.own.gain)
        own = ((own_map @ solution.own.inverse) * own_map).sum(axis=2)
        variances.append(own + ((loading @ solution.inverse) * loading).sum(axis=2))
    growing = variances[1] > RUNAWAY_GROWTH * variances[0]
    return growing if growing[0, : design.shared].any() else None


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


class _Brakes:
    """Shortens the step of any site where Newton's method overshoots."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._shares = plan, np.ones(len(plan.names))
        self._last: Floats | None = None

    def __call__(self, solution: Solution, before: Point, after: Point) -> Point:
        design = self._plan.model.design
        diagonal = np.einsum("jii->ji", _own_square(self._plan, solution))
        sizes = np.sqrt(diagonal / site_weights(self._plan, solution)[:, None])
        for block in design.blocks:
            if block.start >= design.common and not block.numerics:
                sizes[:, block.start - design.common : block.columns.stop - design.common] = 1.0
        step = after.own.values - before.own.values
        move = step * sizes
        if self._last is not None:  # A site that undoes most of a long step is swinging.
            lengths = (self._last**2).sum(axis=1)
            self._shares[((move * self._last).sum(axis=1) < -lengths / 2) & (lengths > 0.1)] /= 2
        shares = self._shares * MAX_MOVE / np.abs(move).max(axis=1, initial=MAX_MOVE)
        self._last = move * shares[:, None]
        self._shares = np.maximum(self._shares, MIN_SHARE)
        values = before.own.values + step * shares[:, None]
        return Point(after.theta, OwnCoefficients(values=values))


def _check_site_sizes(plan: Plan, solution: Solution) -> None:
    """Refuse where sites are so small that even the reduced bias of odds ratios would show.

    In simulation, sites with q coefficients and n rows inflate the curve by about 1.3 (q / n)**2.
    """
    inflation = 1.3 * np.average((solution.own.rank / plan.rows) ** 2, weights=plan.rows)
    theta, system = solution.solved.theta, solution.system
    strength = np.sqrt(theta @ system.matrix @ theta / solution.solved.influence.sum())
    if plan.model.options.family == "binomial" and inflation * strength > MAX_BIAS:
        raise CommonCurveError(
            f"The sites have too few rows for coefficients of their own: log odds ratios would be "
            f"about {inflation:.0%} too large. Merge sites, or name the terms in shared=. For "
            "matched sets or repeated visits, pass that column as cluster=, not site=."
        )


def site_weights(plan: Plan, solution: Solution) -> Floats:
    """The sum of the working weights at each site: all of Z'WZ, since B-splines sum to one."""
    layout = plan.model.design.layout
    return layout.band_sums(whole(solution.products.gram))[:, : layout.banded].sum(axis=1)
