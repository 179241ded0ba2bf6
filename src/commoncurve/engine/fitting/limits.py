"""Refuse a fit whose intervals would not hold."""

import numpy as np

from commoncurve.engine.fitting.plan import Plan
from commoncurve.engine.fitting.solution import Solved
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Bools
from commoncurve.model.options import Options

MIN_CLUSTERS = 4
# The most bias from small sites to accept, in standard errors of the curve.
MAX_BIAS = 0.5


def check_clusters(options: Options, clusters: int) -> None:
    if options.cluster and clusters < MIN_CLUSTERS:
        raise CommonCurveError(
            f"{options.cluster!r} has {clusters} cluster(s), and errors need at "
            f"least {MIN_CLUSTERS}. If they are places, pass the column as site= instead."
        )


def check_lone_sites(plan: Plan, lone: Bools) -> None:
    """`lone` marks the sites of a fit with random effects that lie in one cluster."""
    if 2 * plan.rows[lone].sum() > plan.rows.sum():
        raise CommonCurveError(
            f"Most rows are at sites that lie in one cluster of {plan.model.options.cluster!r}. "
            "Random effects already allow for what a site's rows share, so leave out cluster=. "
            "If it names a level above the sites, pass it as site=, and the sites as cluster=."
        )


def check_site_sizes(solution: Solved) -> None:
    """Refuse where sites are so small that even the reduced bias would show."""
    totals, fit = solution.totals, solution.fit
    inflation = solution.plan.model.family.small_site_bias * totals.crowding / totals.trials
    inflation *= solution.dispersion * totals.rows / totals.trials
    signal = fit.theta @ solution.chosen.problem.matrix @ fit.theta / solution.noise
    if inflation**2 * signal > MAX_BIAS**2 * fit.influence.sum():
        raise CommonCurveError(
            "The sites have too few rows for coefficients of their own: effects would be about "
            f"{inflation:.0%} too large. Let small sites borrow strength with intercept='random' "
            "and shared='*', or merge them. For matched sets, use family='conditional_logistic'."
        )


def check_likelihood(solution: Solved, sites: int) -> None:
    """A dispersion only scales a likelihood, and small sites' variances rest on its whole form.

    In simulations of overdispersed counts at m sites, an SD was off by about 0.08 sqrt(m) times the
    logarithm of the dispersion, in standard errors.
    """
    family = solution.plan.model.family
    if family.dispersion.departure(solution.dispersion) * np.sqrt(sites) > 10:
        advice = family.overdispersed if solution.dispersion > 1 else ""
        raise CommonCurveError(
            f"The outcome's dispersion is {solution.dispersion:.2g}, and not 1. At {sites:,} small "
            f"sites that would bias the variances of random effects.{advice} For effects on the "
            "mean over all sites, pass that column as cluster=, not site=."
        )
