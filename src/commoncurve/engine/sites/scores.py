"""The sums over rows that the sandwich needs, where a row's score is a number times its u."""

from dataclasses import dataclass

import numpy as np

from commoncurve.engine.sites.rows import Rows
from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.linalg.packed import Layout
from commoncurve.linalg.sparse_rows import Influence


@dataclass(frozen=True)
class Variances:
    """Arrays by row. `score` and `information` are s r and s w at the fit, which predicts `eta`.

    The score holds any `sharpening`, which a site's own coefficients do without.

    `variance` is the estimate for the score: the share `moderation` of the `modelled` variance,
    and the rest from the row's own squared score times its `inflation`. `own_moderation` is that
    share for the site's own coefficients. `noisiness` is one over the degrees of freedom that the
    estimate is worth. `excess` is as in `SiteResiduals`.
    """

    y: Floats
    eta: Floats
    score: Floats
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


@dataclass(frozen=True)
class RowScores:
    """Matrices by site are packed by `layout`, and those of own columns are (m, q, q)."""

    rows: Rows
    layout: Layout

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
        score = found.score if found.sharpening is None else found.score - found.sharpening
        squared = score**2 * found.inflation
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
