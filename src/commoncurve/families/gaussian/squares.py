"""The variance of a measurement, which the cross-products give with no further sums."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from commoncurve.families.dispersion import MOMENTS, Dispersion
from commoncurve.linalg.arrays import Floats

if TYPE_CHECKING:
    from commoncurve.engine.fitting.estimate import Estimate
    from commoncurve.engine.fitting.noise import SiteNoise
    from commoncurve.engine.fitting.solution import Solved
    from commoncurve.engine.fitting.working import Working
    from commoncurve.engine.messages.totals import WorkingTotals

# In the weights, a site's variance leans on the pooled one as if that gave it this many rows.
PRIOR_ROWS = 10
# Of its degrees of freedom, a rare level that holds all the noise keeps about this share.
LEAST_SHARE = 0.6


class Squares(Dispersion):
    """The residual sum of squares over its degrees of freedom. REML profiles it out."""

    def moments(self, weighted: bool) -> tuple[str, ...]:
        return MOMENTS if weighted else ()

    def overall(self, solved: Solved) -> float:
        return solved.fit.residual_squares / solved.residual_degrees

    def misfit(self, totals: WorkingTotals, effect: float) -> tuple[float, None]:
        return self.unexplained(totals)[1], None

    def unexplained(self, totals: WorkingTotals) -> tuple[float, float]:
        return 2 * totals.loss, 2 * totals.loss - totals.explained

    def site_sums(
        self, working: Working, theta: Floats, degrees: Floats, spare: float
    ) -> tuple[Floats, Floats]:
        equations, fitted = working.newton, working.with_theta(theta).stacked()
        explained = np.vecdot(fitted, 2 * equations.rhs - equations.gram.times(fitted))
        observed = np.maximum(2 * working.sums.loss.sum(axis=1) - explained, 0)
        return observed, degrees * working.information / working.plan.rows

    def assumed(self, measured: Floats, degrees: Floats, overall: float) -> Floats:
        """It serves only for rows fitted exactly, whose noise is unknown."""
        return np.fmax(measured, overall)

    def of_rows(self, noise: SiteNoise, overall: float | None) -> Floats:
        return noise.dispersion if overall is None else np.full(len(noise.degrees), overall)

    def steady_scales(self, estimate: Estimate) -> Floats:
        degrees = np.maximum(estimate.sites.residual_degrees, 0)
        squares = degrees * np.nan_to_num(estimate.sites.dispersion)
        return (squares + PRIOR_ROWS * estimate.dispersion) / (degrees + PRIOR_ROWS)

    def tail_degrees(self, degrees: Floats, skewness: Floats, ratios: Floats) -> Floats:
        """A test over many sites turns on a variance's lower tail.

        Where rows have unequal influence, a robust variance is c times as skewed as a chi-square,
        and so less often small. Matching the mean of its inverse adds 4 (c - 1) degrees.

        Both assume equal noise. If a term's robust variances are on average `ratios` times those
        for equal noise, the noise lies in the rows that decide it, and fewer of them count.
        """
        return (degrees + 4 * (skewness - 1)) / np.clip(ratios, 1, 1 / LEAST_SHARE)
