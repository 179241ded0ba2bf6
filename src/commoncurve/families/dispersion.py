"""How the scale of the scores is known or estimated: Var(r) = dispersion * w.

An estimate is a ratio of sums, sum(s r**2) / sum(s w (1 - h)). Unlike Pearson's mean of ratios it
weights rows by their information w, so tiny means do not rule it. For counts of trials both terms
are divided by 1 + w, which is Pearson's in all rows but those.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from commoncurve.linalg.arrays import Floats

if TYPE_CHECKING:
    from commoncurve.engine.fitting.estimate import Estimate
    from commoncurve.engine.fitting.noise import SiteNoise
    from commoncurve.engine.fitting.solution import Solved
    from commoncurve.engine.fitting.working import Working
    from commoncurve.engine.messages.residuals import SiteFit, SiteResiduals
    from commoncurve.engine.messages.totals import ErrorTotals, WorkingTotals
    from commoncurve.engine.sites.rows import Rows

# The fields of `SiteMoments` that every estimate needs.
MOMENTS = (
    "observed",
    "expected",
    "weighted_observed",
    "weighted_expected",
    "information",
    "recalibrated_score",
    "recalibrated_information",
)


class Dispersion:
    """Estimated from the scores."""

    def moments(self, weighted: bool) -> tuple[str, ...]:
        """The fields of `SiteMoments` that the sites are to sum."""
        return MOMENTS

    def at_point(self, totals: WorkingTotals) -> float:
        """At the point of expansion, before any allowance for the common columns."""
        return float(np.divide(totals.observed, totals.discounted_expected))

    def overall(self, solved: Solved) -> float:
        return self.at_point(solved.totals) / solved.spare

    def misfit(self, totals: WorkingTotals, effect: float) -> tuple[float, float | None]:
        """REML's sum of squares c, and its scale where weights and clusters add this `effect`."""
        return 0.0, self.at_point(totals) * effect

    def unexplained(self, totals: WorkingTotals) -> tuple[float, float]:
        """The first sum of squared scores, and what the sites' own columns leave of it."""
        return totals.observed, totals.observed

    def site_sums(
        self, working: Working, theta: Floats, degrees: Floats, spare: float
    ) -> tuple[Floats, Floats]:
        """The two sums whose ratio is each site's own dispersion."""
        moments = working.sums.moments
        assert moments is not None
        return moments.observed, moments.expected * working.discount * spare

    def assumed(self, measured: Floats, degrees: Floats, overall: float) -> Floats:
        """The dispersion to assume at each site. The other sites lend one row's worth."""
        return (np.nan_to_num(measured) * degrees + overall) / (degrees + 1)

    def of_rows(self, noise: SiteNoise, overall: float | None) -> Floats:
        """What the model multiplies a row's size by, for its variance: `overall`, if given."""
        return noise.row_dispersion if overall is None else np.full(len(noise.degrees), overall)

    def of_residuals(self, overall: float) -> float:
        """The variance of the family's `residual`."""
        return overall

    def trust(self, sites: SiteFit, rows: Rows, left: Floats) -> Floats | float:
        """How far the model's part of a row's variance counts as known, where 1 - h is `left`.

        No other row vouches for the dispersion of one that stands nearly alone.
        """
        return np.maximum(2 * left - 1, 0)

    def checked(self, ratios: Floats) -> Floats:
        """What to multiply variances by, which the residuals show to be too small by `ratios`."""
        return ratios

    def degrees(self, residual: float) -> float:
        """Its degrees of freedom, given the residuals'."""
        return residual

    def departure(self, dispersion: float) -> float:
        """How far this value lies, in logarithms, from any for which the loss is a likelihood."""
        return 0.0

    def effective_rows(self, rows: int, local: SiteResiduals | ErrorTotals) -> float:
        """How many equal rows would measure the variance of a sum of scores as well as these."""
        return rows

    def site_scales(self, estimate: Estimate) -> Floats:
        """What each site's squared scores are divided by, so that none drowns the others."""
        return np.fmax(estimate.sites.dispersion, 1e-6 * estimate.dispersion)

    def steady_scales(self, estimate: Estimate) -> Floats:
        """What multiplies each site's model variances, in the weights of a mean over sites."""
        return np.ones(len(estimate.names))

    def tail_degrees(self, degrees: Floats, skewness: Floats, ratios: Floats) -> Floats:
        """Those of robust variances, for a test over many sites. See `Squares`."""
        return degrees


class OfCounts(Dispersion):
    """The same, with the sums that bound the size of an event in bias reduction."""

    def moments(self, weighted: bool) -> tuple[str, ...]:
        return (*MOMENTS, "outcome", "positive_rows")

    def departure(self, dispersion: float) -> float:
        return float(abs(np.log(dispersion)))

    def effective_rows(self, rows: int, local: SiteResiduals | ErrorTotals) -> float:
        """A few large counts can hold most of the variance, and more so if they are overdispersed.

        For estimated variances v it is 3 sum(v)**2 / sum(v**2), which normal scores make `rows`.
        """
        squares = -float(local.excess.sum()) / 2
        return min(rows, 3 * float(local.variance.sum()) ** 2 / squares) if squares > 0 else rows


class Known(Dispersion):
    """A dispersion of 1."""

    def at_point(self, totals: WorkingTotals) -> float:
        return 1.0

    def overall(self, solved: Solved) -> float:
        return 1.0

    def assumed(self, measured: Floats, degrees: Floats, overall: float) -> Floats:
        return np.full(len(degrees), overall)

    def trust(self, sites: SiteFit, rows: Rows, left: Floats) -> Floats | float:
        """Fully, if weights ignore the outcome. Then a site's dispersion of rows is 1."""
        if rows.weights is None:
            return 1.0
        return rows.at_site(np.minimum(sites.dispersion, 1 / sites.dispersion))

    def degrees(self, residual: float) -> float:
        return np.inf

    def site_scales(self, estimate: Estimate) -> Floats:
        return np.ones(len(estimate.names))
