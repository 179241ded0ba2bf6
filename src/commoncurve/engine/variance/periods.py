"""The variance of series in time, whose clusters are periods that all sites share.

An exposure's extremes fall in few periods, and the fit follows their noise. So theta's error is the
jackknife's, to first order: with a period's score b and information A in R = Z - X z_on_x, leaving
it out moves theta by (H - A)^-1 b. The sites' own coefficients keep the errors of any clusters.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from msgspec import structs
from scipy.sparse import csr_array

from commoncurve.engine.messages.residuals import PeriodTotals, Residuals, ResidualsRequest
from commoncurve.engine.messages.rounds import Point
from commoncurve.engine.messages.totals import Errors, ErrorsRequest
from commoncurve.engine.variance.base import Meat, Variance
from commoncurve.engine.variance.cells import CellSums
from commoncurve.engine.variance.clustered import Clustered
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.arrow import covariance_roots
from commoncurve.linalg.groups import members
from commoncurve.model.names import MAX_PERIODS

if TYPE_CHECKING:
    from commoncurve.engine.sites.residuals import ResidualSums
    from commoncurve.engine.sites.rows import Rows
    from commoncurve.engine.sites.scores import RowScores, Variances


class PeriodSums(CellSums):
    """Gathers each period's A and b too."""

    def __init__(self, request: ResidualsRequest) -> None:
        super().__init__(request)
        common = request.model.design.common
        self._z_on_x = request.sites.z_on_x
        self._periods = PeriodTotals(
            information=np.zeros((MAX_PERIODS, common, common)),
            scores=np.zeros((MAX_PERIODS, common)),
        )

    def add(self, sums: ResidualSums, scores: RowScores, found: Variances) -> tuple[Ints, Floats]:
        """Add R'WR and R'(s r) to each row's period, and then the cells of any cluster."""
        cluster, left = scores.rows.chunk.cluster, self._left(scores.rows)
        assert cluster is not None
        score, root = found.score, np.sqrt(found.information)
        for code, at in members(cluster.codes):
            period = int(cluster.labels[code])
            self._periods.scores[period] += score[at] @ (rows := left[at])
            rows *= root[at, None]
            self._periods.information[period] += rows.T @ rows
        return super().add(sums, scores, found)

    def periods(self) -> PeriodTotals:
        return self._periods

    def _left(self, rows: Rows) -> Floats:
        """R, (rows, K)."""
        (sites, own, common), count = self._z_on_x.shape, len(rows.site)
        columns = rows.index[rows.own :] + (rows.site * own - common)
        starts = np.arange(count + 1) * len(columns)
        x = csr_array(
            (-rows.value[rows.own :].T.ravel(), columns.T.ravel(), starts), (count, sites * own)
        )
        left = np.asarray(x @ self._z_on_x.reshape(sites * own, common))
        rows.design.part(slice(rows.own)).add_each(left)
        return left


class Periods(Clustered):
    """Without corrections, the periods are plain clusters. A period has events enough."""

    def __init__(self, rows: Variance) -> None:
        super().__init__(rows)
        self.prior_events = 0.0

    def sums(self, request: ResidualsRequest) -> PeriodSums:
        return PeriodSums(request)

    def meat(self, request: ResidualsRequest, reply: Residuals, point: Point, units: Ints) -> Meat:
        found = super().meat(request, reply, point, units)
        assert reply.periods is not None
        return replace(found, common=self._common(reply.periods, request.inverse))

    def from_totals(self, request: ErrorsRequest, reply: Errors) -> Errors:
        """Each site took its periods for clusters of its own. Here they are those of all sites."""
        assert reply.periods is not None
        design, periods = request.model.design, reply.periods
        sizes = np.einsum("gii->gi", periods.information)
        of_curves = np.array([sizes[:, columns].sum(axis=1) for columns in design.smooths])
        of_curves, whole = of_curves.reshape(-1, len(sizes)), sizes[:, design.penalised].sum(axis=1)
        shares = np.einsum("gii->gi", request.inverse @ periods.information @ request.inverse)
        errors = structs.replace(
            reply.errors,
            meat=self._common(periods, request.inverse),
            df_numerator=shares[:, design.shared].sum(axis=0),
            df_denominator=np.square(shares[:, design.shared]).sum(axis=0),
            curve_clusters=np.array([[(of_curves**k).sum(axis=1) for k in (1, 2)]]),
        )
        residuals = structs.replace(
            reply.residuals,
            clusters=int(sizes.any(axis=1).sum()) or reply.residuals.clusters // len(reply.names),
            cluster_sizes=float(whole.sum()),
            cluster_squared_sizes=float(whole @ whole),
        )
        return structs.replace(reply, errors=errors, residuals=residuals)

    def _common(self, periods: PeriodTotals, inverse: Floats) -> Floats:
        """V = sum(c c'), where c = b + A (H - A)^- b, so that H^-1 c is the jackknife's move."""
        scores = periods.scores.copy()
        if self.corrected:
            root = covariance_roots(inverse)
            for score, arms in zip(scores, periods.information @ root, strict=True):
                kept, axes = np.linalg.eigh(np.eye(root.shape[1]) - root.T @ arms)
                known = kept > 1e-6  # The rest only this period determines, so its score has none.
                score += arms @ axes[:, known] @ (score @ root @ axes[:, known] / kept[known])
        return scores.T @ scores


def period_shares(periods: PeriodTotals | None, inverse: Floats) -> Floats | None:
    """What each period with rows adds to the model's covariance of theta: H^-1 A H^-1."""
    if periods is None:
        return None
    return np.asarray(inverse @ periods.information[periods.information.any(axis=(1, 2))] @ inverse)
