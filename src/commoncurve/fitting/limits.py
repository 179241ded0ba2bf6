"""Refuse a fit whose intervals would not hold."""

import numpy as np

from commoncurve.errors import CommonCurveError
from commoncurve.fitting.solution import Solved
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


def check_site_sizes(solution: Solved) -> None:
    """Refuse where sites are so small that even the reduced bias would show."""
    totals, fit = solution.totals, solution.fit
    inflation = solution.plan.model.likelihood.small_site_bias * totals.crowding / totals.rows
    signal = fit.theta @ solution.problem.matrix @ fit.theta / solution.noise
    if inflation * np.sqrt(signal / fit.influence.sum()) > MAX_BIAS:
        raise CommonCurveError(
            "The sites have too few rows for coefficients of their own: effects would be about "
            f"{inflation:.0%} too large. Merge sites, or name the terms in shared=. For matched "
            "sets or repeated visits, pass that column as cluster=, not site=."
        )
