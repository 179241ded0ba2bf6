"""Expand the loss where small sites share their slopes, so that sites can be compared.

A small site's estimate and its information move together. So weighting its Wald estimate biases a
mean over sites towards zero, and flattens their spread. Scores at a common value have no such
bias, while large sites that truly differ must be expanded at their own values. A normal penalty on
each site's deviations from a common mean gives both.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from commoncurve.engine.fitting.solution import Solution
from commoncurve.engine.fitting.steps import step_to
from commoncurve.engine.messages.rounds import Linearisation
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import eliminate, generalised_inverse

# A site with this many events' worth of information is expanded halfway to its own estimate.
POOLING_EVENTS = 50.0
# A mean over sites counts as unbiased within this many of its standard errors.
NEGLIGIBLE_BIAS = 1 / 3


def needs_pooling(solution: Solution) -> bool:
    """Whether expansions at the sites' own estimates could bias a sum over them.

    With q coefficients and I events of information, a site's predictor has a mean squared error of
    q / I. Its score is then off by at most half of that times I, beside an SD of sqrt(I). The
    coefficients of `ns()` are not compared, so they are neither counted nor pooled.
    """
    working, model = solution.working, solution.plan.model
    if model.extra or len(solution.plan.names) < 2:
        return False
    slopes = (model.design.constant[model.design.common :] == 0).any()
    if not slopes and model.options.robust:  # The same sums would come again.
        return False
    events = working.information * working.discount / solution.site_noise.noise
    events *= model.family.unit**2
    compared = (working.newton.schur.sites.rank - model.design.splined.sum()).clip(0)
    return bool(np.sqrt((compared**2 / events).sum()) / 2 > NEGLIGIBLE_BIAS)


def pooled_steps(solution: Solution) -> Callable[[Solution], Linearisation]:
    """What proposes each step towards the pooled point."""
    plan, working = solution.plan, solution.working
    design = plan.model.design
    own = np.s_[:, design.own_names, design.own_names]
    slopes = (design.constant[design.common :] == 0) & ~design.splined
    maps = design.uncentre(plan.setup.shifts)[own][:, slopes]
    squares = np.einsum("jii->i", working.newton.gram.blocks[1]) / working.information.sum()
    precision = POOLING_EVENTS * design.leverage_arms(squares)[slopes] ** 2
    precision = precision * solution.site_noise.noise[:, None] / plan.model.family.unit**2
    return partial(_pooled_step, maps, precision)


def _pooled_step(maps: Floats, precision: Floats, solution: Solution) -> Linearisation:
    """Penalise (T beta - centre)' P (T beta - centre) at each site, for the best centre.

    T is `maps` (m, slopes, q), and P the diagonal `precision` (m, slopes).
    """
    equations, common = solution.working.newton, len(solution.working.point.theta)
    pull = maps.swapaxes(1, 2) * precision[:, None]
    penalty = pull @ maps
    sites = eliminate(equations.gram, equations.rhs, penalty).sites
    # The centre is one more common block, from which the sites' coefficients are eliminated.
    matrix = np.diag(precision.sum(axis=0)) - (pull.swapaxes(1, 2) @ sites.inverse @ pull).sum(0)
    vector = np.einsum("jqk,jq->k", pull, sites.coefficients(solution.working.point.theta))
    rhs = equations.rhs.copy()
    rhs[:, common:] += pull @ (generalised_inverse(matrix)[0] @ vector)
    point = solution.newton_point(eliminate(equations.gram, rhs, penalty))
    return step_to(point, solution, sites)
