"""The variance under a survey's design, whose sampling units are the clusters.

Each contrast between a stratum's units takes the place of a cluster: see `linalg.strata`. Without
corrections that is the linearisation of Binder (1983), on units - strata degrees of freedom. As in
R's `degf`, those count the units and strata that kept a row.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from msgspec import structs
from scipy.sparse import csr_array

from commoncurve.engine.messages.residuals import (
    Cells,
    Residuals,
    ResidualsRequest,
    ResidualTotals,
)
from commoncurve.engine.messages.rounds import Point
from commoncurve.engine.messages.stacks import Directory
from commoncurve.engine.variance.base import LOCAL_ROWS, Meat, Support, Variance
from commoncurve.engine.variance.clustered import Clustered, Reduction, ratio, reduce_cells
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.groups import group_sums
from commoncurve.linalg.strata import Strata

if TYPE_CHECKING:
    from commoncurve.engine.fitting.solution import Solved


class Surveyed(Clustered):
    def finished(self, request: ResidualsRequest, reply: Residuals) -> Residuals:
        """Only the coordinator knows the units that kept no row."""
        return reply

    def meat(self, request: ResidualsRequest, reply: Residuals, point: Point, units: Ints) -> Meat:
        """V = sum(g g') over the contrasts g between the scores of each stratum's units."""
        cells, strata = reply.cells, Strata(units)
        assert cells is not None
        site = Directory(reply.names).places(cells.names)[cells.site]
        contrasts, leaning = _contrasts(cells, strata, request.model.design.size)
        counts = np.bincount(site, minlength=len(reply.names))
        reduction = Reduction(self.corrected, leaning, counts)
        reduced, scores = reduce_cells(request, structs.replace(reply, cells=contrasts), reduction)
        reduced = _with_degrees(request, reduced, structs.replace(cells, site=site), strata)
        return self.of_reduced(request, reply, reduced, scores, point)

    def most_degrees(self, solved: Solved, total: ResidualTotals) -> float:
        return float(total.clusters - total.strata)

    def degrees(self, numerator: Floats, denominator: Floats, most: float) -> Floats:
        """Satterthwaite's, which are fewer than the design's where few units decide an estimate."""
        found = ratio(numerator**2, denominator)
        return np.minimum(found, most) if self.corrected else np.where(found > 0, most, 0.0)

    def curve_degrees(self, solved: Solved, total: ResidualTotals, support: Support) -> float:
        most = self.most_degrees(solved, total)
        if not self.corrected:
            return most
        units = support.units or total.cluster_sizes**2 / total.cluster_squared_sizes
        own = total.cluster_leverage * (support.edf / sum(solved.edfs) if support.share < 1 else 1)
        local = Variance.curve_degrees(self, solved, total, replace(support, units=None))
        return max(min(local, most, units / max(own / LOCAL_ROWS, 1.0)), 1.0)


def _contrasts(cells: Cells, strata: Strata, size: int) -> tuple[Cells, csr_array]:
    """The cells of each contrast at each site, and the contrasts of the cells' `totals`.

    Scores are contrasted, and all that measures a size is averaged with the squared coefficients.
    """
    numbers, places, values = strata.contrasts(cells.cluster)
    cell, pairs = pd.factorize(numbers * len(cells.names) + cells.site[places])
    shape, factors = (len(pairs), len(cells.site)), strata.factors(cells.cluster)[places]

    def mapping(entries: Floats) -> csr_array:
        return csr_array((entries, (cell, places)), shape)

    scores, totals = cells.matrix(cells.scores, size), cells.matrix(cells.totals, size)
    sized, varied = mapping(values**2), mapping(values**2 * factors)
    # As complex numbers, the two sums keep one pattern of non-zeros.
    joined = csr_array(mapping(values * np.sqrt(factors)) @ scores + 1j * (sized @ totals))
    found = Cells(
        names=cells.names,
        site=pairs % len(cells.names),
        cluster=pairs // len(cells.names),
        starts=joined.indptr,
        columns=joined.indices,
        scores=joined.data.real.copy(),
        totals=joined.data.imag.copy(),
        df_numerator=varied @ cells.df_numerator,
        variance=varied @ cells.variance,
        moderated=sized @ cells.moderated,
    )
    return found, csr_array(mapping(values) @ totals)


def _with_degrees(
    request: ResidualsRequest, reply: Residuals, cells: Cells, strata: Strata
) -> Residuals:
    """Take the sums for degrees of freedom from the units, since contrasts share their noise.

    Those of what sites share are all put at the first. A site's own coefficients have at most one
    less than the units that bear on them.
    """
    design, count = request.model.design, len(reply.names)
    units, unit = np.unique(cells.cluster, return_inverse=True)
    numerator, denominator = np.zeros((2, *reply.local.df_numerator.shape))

    def overall(values: Floats) -> Floats:
        sums = group_sums(unit, values)
        return np.array([sums.sum(axis=0), strata.spread(units, sums, 0 * units, 1)[0]])

    shared, own = np.s_[:, design.shared_names], np.s_[:, design.own_names]
    numerator[shared][0], denominator[shared][0] = overall(cells.df_numerator[shared])
    sums, squares = (group_sums(cells.site, cells.df_numerator[own] ** k, count) for k in (1, 2))
    spread = strata.spread(cells.cluster, cells.df_numerator[own], cells.site, count)
    degrees = np.minimum(ratio(sums**2, spread), ratio(sums**2, squares) - 1)
    numerator[own], denominator[own] = sums, ratio(sums**2, degrees * (degrees > 1e-9))

    totals = cells.matrix(cells.totals, design.size)
    weight = totals @ design.constant
    pairs = zip(request.model.smooths, design.smooths, strict=True)
    by_curve = [totals[:, at].sum(axis=1) if curve.levels else weight for curve, at in pairs]
    sizes, curves = (
        overall(np.column_stack([weight, *by_curve])),
        np.zeros((count, 2, len(by_curve))),
    )
    curves[0] = sizes[:, 1:]
    local = structs.replace(
        reply.local, df_numerator=numerator, df_denominator=denominator, curve_clusters=curves
    )
    total = structs.replace(
        reply.total,
        clusters=len(units),
        strata=len(np.unique(strata.of(units))),
        cluster_sizes=float(sizes[0, 0]),
        cluster_squared_sizes=float(sizes[1, 0]),
    )
    return structs.replace(reply, total=total, local=local)
