"""The sums over rows that the sandwich needs, where a row's score is a number times its u."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.linalg.packed import Layout
from commoncurve.linalg.sparse_rows import Influence

if TYPE_CHECKING:
    from commoncurve.engine.messages.residuals import SiteFit
    from commoncurve.engine.sites.expansion import Expansion
    from commoncurve.engine.sites.rows import Rows


@dataclass(frozen=True)
class Variances:
    """Arrays by row. `score` and `information` are s r and s w at the fit, which predicts `eta`.

    The score holds any `sharpening`. `own_score` is that for the site's own coefficients.

    `variance` is the estimate for the score: the share `moderation` of the `modelled` variance,
    and the rest from the row's own squared score times its `inflation`. `own_moderation` is that
    share for the site's own coefficients. `noisiness` is one over the degrees of freedom that the
    estimate is worth. `excess` is as in `SiteResiduals`. `step` (m, P) leads to the fit.
    """

    eta: Floats
    score: Floats
    own_score: Floats
    sharpening: Floats | None
    information: Floats
    modelled: Floats
    inflation: Floats
    moderation: Floats
    own_moderation: Floats
    variance: Floats
    noisiness: Floats
    excess: Floats
    exact: Bools
    step: Floats


@dataclass(frozen=True)
class RowScores:
    """The scores of rows that were expanded `here`, and have this `information` at the fit.

    Matrices by site are packed by `layout`, and those of own columns are (m, q, q).
    """

    here: Expansion
    information: Floats

    @property
    def rows(self) -> Rows:
        return self.here.rows

    @property
    def layout(self) -> Layout:
        return self.here.at.model.design.layout

    @property
    def sizes(self) -> Floats:
        """What the model's variance of each score is in proportion to, beside the row's weight."""
        return self.information

    @property
    def relative_information(self) -> Floats:
        """What each row's mean information is in proportion to, where sites borrow theirs."""
        return self.sizes

    def at_fit(self, moved: Floats) -> Floats:
        """Each score, once the predictor has `moved` so far."""
        return self.here.score - self.here.information * moved

    def smoothing(self, eta: Floats, sites: SiteFit) -> tuple[Floats, Floats] | None:
        """If the loss is a smoothed one, what each score gains in a last step for theta.

        With it comes the squared coefficient of variation of the row's information.
        """
        return None

    def kept(self, left: Floats, typical_weight: Floats) -> Floats:
        """The share of its variance that a row's residual keeps, where `left` is 1 - h.

        That is (1 - h)**2 of its own, and h (1 - h) from the other rows, or less if they are light.
        """
        if self.rows.weights is None:
            return left
        lighter = np.minimum(self.rows.at_site(typical_weight) / self.rows.weights, 1)
        return left * (left + (1 - left) * lighter)

    def times(self, coefficients: Floats) -> Floats:
        return self.rows.times(coefficients)

    def forms(self, matrices: Floats) -> Floats:
        """Each row's u'Mu."""
        return self.rows.design.forms(matrices, self.layout.offsets)

    def own_forms(self, matrices: Floats) -> Floats:
        return self.rows.own_forms(matrices)

    def add_modelled(self, out: Floats, variances: Floats) -> None:
        """Add the covariance of scores that the model gives these variances."""
        self.rows.by_piece.add_outer(out, self.layout.offsets, variances)

    def add_meat(self, out: Floats, found: Variances) -> None:
        self.add_modelled(out, found.variance)

    def add_own_meat(self, out: Floats, found: Variances) -> None:
        squared = found.own_score**2 * found.inflation
        self.rows.add_own_products(out, squared + found.own_moderation * (found.modelled - squared))

    def add_cells(self, scores: Floats, totals: Floats, cell: Ints, found: Variances) -> None:
        """Add to each row's cell its u times its unmoderated score, and times its information."""
        by_cell = self.rows.design.by(cell)
        by_cell.add_to(scores, found.score * np.sqrt(1 - found.moderation))
        by_cell.add_to(totals, found.information)

    def add_influence(self, sums: Influence, group: Ints, found: Variances) -> None:
        """`group` is each row's place among the `numerators`."""
        design = self.rows.own_design if sums.first else self.rows.design
        self.rows.by(group, design).add_influence(
            sums, self.rows.site, found.modelled, found.noisiness
        )
