"""What the engine asks of an estimator of V = Cov(U's r), the meat of the sandwich.

The defaults suit independent rows: V = sum(v u u'), with an estimate v of each score's variance.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from commoncurve.engine.messages.residuals import (
    Cells,
    PeriodTotals,
    Residuals,
    ResidualsRequest,
    ResidualTotals,
    SiteResiduals,
)
from commoncurve.engine.messages.rounds import Point, whole
from commoncurve.engine.reml.doubt import smoothness_covariance
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.arrow import Arrow
from commoncurve.linalg.packed import Layout

if TYPE_CHECKING:
    from commoncurve.engine.fitting.solution import Solved
    from commoncurve.engine.messages.totals import Errors, ErrorsRequest, ErrorTotals
    from commoncurve.engine.sites.residuals import ResidualSums
    from commoncurve.engine.sites.scores import RowScores, Variances

# A robust error at one point rests on about this multiple of rows / edf residuals.
LOCAL_ROWS = 1.5


@dataclass(frozen=True)
class CellScores:
    """Each cell's site and cluster, and its corrected scores for X and for R = Z - X z_on_x."""

    site: Ints
    cluster: Ints
    own: Floats
    common: Floats


@dataclass(frozen=True)
class Meat:
    """The covariance of the scores at the fit `point`, with the reply that it came from.

    `common` is V (K, K). `own` (m, q, q) is each site's Cov(X's r), and `crossed` (m, q, K) the
    covariance of that with b. `cells` is there where clusters span sites. `variance` made it.
    """

    point: Point
    reply: Residuals
    layout: Layout
    common: Floats
    own: Floats
    crossed: Floats
    cells: CellScores | None
    variance: Variance

    def sharpening(self, z_on_x: Floats) -> Floats | None:
        """What each site's b gains, (m, K), if the scores were sharpened."""
        if (gained := self.reply.local.sharpening) is None:
            return None
        common = z_on_x.shape[2]
        return gained[:, :common] - np.einsum("jq,jqk->jk", gained[:, common:], z_on_x)


@dataclass(frozen=True)
class Support:
    """What a curve's errors rest on: its `share` of the rows and, where known, its `units`.

    They are spread over its `edf`, and its information has the family's `roughness`.
    """

    edf: float
    share: float = 1.0
    units: float | None = None
    roughness: float = 0.0


class MeatSums:
    """Gathers one part's sums for V."""

    def add(self, sums: ResidualSums, scores: RowScores, found: Variances) -> tuple[Ints, Floats]:
        """Add a block. Return each row's independent unit, and those units' `df_numerator`."""
        scores.rows.sites.add(sums.excess, found.excess)
        scores.add_meat(sums.meat, found)
        return scores.rows.site, sums.influences[0].numerators

    def periods(self) -> PeriodTotals | None:
        """Any sums by period of time, over all sites."""
        return None

    def cells(self) -> Cells | None:
        """Any sums that must wait until their sites are whole."""
        return None


class Variance:
    """A new one overrides what differs, and enters `VARIANCES`.

    Attributes:
        model_share: The share of every row's variance that is the model's.
        prior_events: Where few events lie behind a row's fit, the model's variance counts for as
            much as the residuals of this many. See `rows`.
        own_prior: Whether a site's own coefficients lean on the model more than theta does.
        corrected: Whether residuals are corrected for having been fitted.
    """

    model_share = 0.0
    prior_events = 0.0
    own_prior = True
    corrected = True

    def clustered(self) -> Variance:
        """The same for rows that are correlated within clusters."""
        raise CommonCurveError(
            "cluster= needs vcov='robust' or 'hc0', as does strata=: others ignore them."
        )

    def modelled(self, solved: Solved) -> bool:
        """Whether this fit's errors are to rest on the model alone."""
        return False

    def empirical(self) -> Variance:
        """The nearest estimator that rests on residuals."""
        return self

    # At the sites.

    def kept(self, scores: RowScores, left: Floats, typical_weight: Floats) -> Floats:
        """The share of its variance that each row's residual keeps, where `left` is 1 - h."""
        return scores.kept(left, typical_weight)

    def sums(self, request: ResidualsRequest) -> MeatSums:
        return MeatSums()

    def finished(self, request: ResidualsRequest, reply: Residuals) -> Residuals:
        """The reply for some whole sites, without what describes smaller units."""
        return reply

    # At the coordinator.

    def meat(self, request: ResidualsRequest, reply: Residuals, point: Point, units: Ints) -> Meat:
        """`units` is any survey's design, as in `Survey`."""
        return self.independent(request, reply, point, request.model.design.layout)

    def independent(
        self, request: ResidualsRequest, reply: Residuals, point: Point, layout: Layout
    ) -> Meat:
        """The meat of independent sites, from each one's matrix packed by `layout`."""
        z_on_x = request.sites.z_on_x
        each = Arrow(layout, whole(reply.local.meat), request.model.design.common)
        blocks = each.total(z_on_x), each.blocks[1], each.crossed(z_on_x)
        return Meat(point, reply, layout, *blocks, None, self)

    def from_totals(self, request: ErrorsRequest, reply: Errors) -> Errors:
        """The sum of sites' replies, as it would be if they had been one."""
        return reply

    def allowance(self, solved: Solved) -> Floats | float:
        """What to add to the covariance of theta for each lambda that REML chose."""
        basis = solved.basis
        doubt = smoothness_covariance(solved.chosen, basis.fixed, basis.breaks, solved.noise)
        transform = basis.transform / solved.gains
        return transform @ doubt @ transform.T

    def most_degrees(self, solved: Solved, total: ResidualTotals) -> float:
        return solved.residual_degrees

    def degrees(self, numerator: Floats, denominator: Floats, most: float) -> Floats:
        """Coefficients' degrees of freedom, from the sums in `SiteResiduals`."""
        return np.clip(numerator**2 / np.where(denominator > 0, denominator, np.inf), 1.0, most)

    def units(self, solved: Solved, local: SiteResiduals | ErrorTotals) -> Floats:
        """For each curve, how many equal and independent units its scores are worth."""
        model, rows = solved.plan.model, solved.totals.rows
        return np.full(len(model.smooths), model.family.dispersion.effective_rows(rows, local))

    def curve_degrees(self, solved: Solved, total: ResidualTotals, support: Support) -> float:
        """Those of the error at one point."""
        degrees, rows = solved.residual_degrees, solved.totals.rows
        effect = max(solved.design_effect, rows / support.units if support.units else 0.0)
        share = support.share / effect / (1 + 2 * support.roughness)
        return float(local_degrees(degrees, share, support.edf))


def local_degrees(residual: Any, share: Any, edf: Any) -> Floats:
    """Those of a curve's error at one point, where a `share` of the `residual` ones bear on it."""
    local = LOCAL_ROWS * residual * share / np.maximum(edf, 1.0)
    return np.asarray(np.maximum(np.minimum(residual, local), 1.0))
