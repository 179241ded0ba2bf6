"""From sums by cluster to a covariance, at a site or, if clusters span sites, at the centre."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from msgspec import structs
from scipy.sparse import csr_array

from commoncurve.engine.messages.residuals import (
    Residuals,
    ResidualsRequest,
    ResidualTotals,
    SiteResiduals,
)
from commoncurve.engine.messages.rounds import Point
from commoncurve.engine.messages.stacks import Directory
from commoncurve.engine.variance.base import LOCAL_ROWS, CellScores, Meat, Support, Variance
from commoncurve.engine.variance.cells import CellSums
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.arrow import BATCH_NUMBERS, each_times
from commoncurve.linalg.groups import Groups, group_sums
from commoncurve.linalg.packed import Layout

if TYPE_CHECKING:
    from commoncurve.engine.fitting.solution import Solved
    from commoncurve.engine.messages.totals import ErrorTotals


@dataclass(frozen=True)
class Reduction:
    """Whether cells are to be `corrected`. Cells that are contrasts between clusters have more.

    Fitting takes from a contrast only as far as its clusters' totals differ, by `leaning` (cells,
    P). `counts` has the number of clusters at each site.
    """

    corrected: bool
    leaning: csr_array | None = None
    counts: Ints | None = None


class Clustered(Variance):
    """V = sum(g g') over the clusters' total scores g, corrected if the estimator of `rows` is."""

    own_prior = False

    def __init__(self, rows: Variance) -> None:
        self.prior_events, self.corrected = rows.prior_events, rows.corrected

    def sums(self, request: ResidualsRequest) -> CellSums:
        return CellSums(request)

    def finished(self, request: ResidualsRequest, reply: Residuals) -> Residuals:
        if request.model.spanning:
            return reply
        return reduce_cells(request, reply, Reduction(self.corrected))[0]

    def meat(self, request: ResidualsRequest, reply: Residuals, point: Point, units: Ints) -> Meat:
        if not request.model.spanning:
            return self.of_reduced(request, reply, reply, None, point)
        reduced = reduce_cells(request, reply, Reduction(self.corrected))
        return self.of_reduced(request, reply, *reduced, point)

    def of_reduced(
        self,
        request: ResidualsRequest,
        whole: Residuals,
        reply: Residuals,
        cells: CellScores | None,
        point: Point,
    ) -> Meat:
        """Where clusters span sites, a cluster's part of b comes from every site that it spans."""
        design = request.model.design
        if cells is None:
            return self.independent(request, reply, point, Layout(design.size))
        by_row = self.independent(request, whole, point, design.layout)
        scores, crossed = group_sums(cells.cluster, cells.common), by_row.crossed
        for k in range(crossed.shape[1]):
            crossed[:, k] += group_sums(cells.site, cells.own[:, [k]] * scores[cells.cluster])
        layout, common = Layout(design.size), by_row.common + scores.T @ scores
        own = layout.trailing(reply.local.meat[:, 0], design.common)[1]
        return replace(by_row, reply=reply, layout=layout, common=common, own=own, cells=cells)

    def degrees(self, numerator: Floats, denominator: Floats, most: float) -> Floats:
        """The clusters that bear on a coefficient, less one."""
        return np.maximum(numerator**2 / np.where(denominator > 0, denominator, np.inf) - 1, 0.0)

    def units(self, solved: Solved, local: SiteResiduals | ErrorTotals) -> Floats:
        """A small level may lie in few clusters, or be spread over them all."""
        assert local.curve_clusters is not None
        sizes, squares = local.curve_clusters.sum(axis=0)
        return ratio(sizes**2, squares)

    def curve_degrees(self, solved: Solved, total: ResidualTotals, support: Support) -> float:
        """Where the variable is constant within clusters, their leverages add up to the edf."""
        share = support.share
        clusters = (
            support.units or share * total.cluster_sizes**2 / total.cluster_squared_sizes
        ) - 1
        own = total.cluster_leverage * (support.edf / sum(solved.edfs) if share < 1 else 1.0)
        local = super().curve_degrees(solved, total, replace(support, units=None))
        return max(min(local, clusters / max(own / LOCAL_ROWS, 1.0)), 1.0)


def reduce_cells(
    request: ResidualsRequest, reply: Residuals, how: Reduction
) -> tuple[Residuals, CellScores | None]:
    """Replace a reply's cells by each site's dense meat and the sums for degrees of freedom.

    A cluster's residuals are too small, most of all in their mean, where its correlation lies.
    So the score is split in two. The part from the mean residual is inflated by the leverage of
    the cluster's mean row, which is the CR2 correction in that direction. The rest is inflated
    by the cluster's share of the information. A cluster that spans sites is counted at one of
    them, and only then are the cells' scores returned.
    """
    cells, design, sites = reply.cells, request.model.design, request.sites
    assert cells is not None
    common, count = design.common, len(reply.names)
    site = Directory(reply.names).places(cells.names)[cells.site]
    _, first, cluster = np.unique(cells.cluster, return_index=True, return_inverse=True)
    scores, totals = (cells.matrix(each, design.size) for each in (cells.scores, cells.totals))
    weight = totals @ design.constant
    size, mean = group_sums(cluster, weight), ratio(scores @ design.constant, weight)

    own_leverage, curve_leverage = np.zeros(len(site)), np.zeros(len(size))
    for at, edges in _batches(cluster, design.size, whole=True):
        rows = (totals if how.leaning is None else how.leaning)[at].toarray()
        own, low = rows[:, common:], cluster[at[0]]
        own_leverage[at] = np.vecdot(each_times(sites.inverse, site[at], own), own)
        left = rows[:, :common] - each_times(sites.z_on_x, site[at], own)
        if len(edges) <= len(at):
            left = group_sums(cluster[at] - low, left)
        curve_leverage[low : low + len(left)] = np.vecdot(left @ request.inverse, left)
    curve_leverage = ratio(curve_leverage, size)

    of_common = of_own = of_mean = np.ones((len(site), 1))
    if how.corrected and how.leaning is None:
        of_common = _inflation(size[cluster] / request.information)
        of_own = _inflation(weight / np.bincount(site, weight)[site])
    if how.corrected:
        of_mean = _inflation(ratio(own_leverage, weight) + curve_leverage[cluster])
        sums = mean * of_mean[:, 0] * weight, cells.variance * (of_mean[:, 0] > 0)
        of_mean = of_mean * _restored(cluster, *sums, ratio(cells.moderated, weight))
    counts = np.bincount(site, minlength=count) if how.counts is None else how.counts
    if request.model.options.mixed:  # Its random coefficients have taken a lone cluster's score.
        several = (counts[site] > 1)[:, None]
        of_common, of_own, of_mean = of_common * several, of_own * several, of_mean * several

    meat = design.layout.leading(reply.local.meat, design.size)[:, 0]
    kept = np.empty((len(site) * request.model.spanning, design.size))
    for at, edges in _batches(site, design.size, whole=False):
        between = totals[at].toarray() * mean[at, None]
        within = scores[at].toarray() - between
        # Each part has its own inflation, and so its own part in what X explains of Z.
        own = within[:, common:] * (of_own[at] - of_common[at])
        plain = within * of_common[at] + between * of_mean[at]
        plain[:, :common] += each_times(sites.z_on_x, site[at], own)
        plain[:, common:] += own
        for left, right in pairwise(edges.tolist()):
            meat[site[at[left]]] += plain[left:right].T @ plain[left:right]
        if len(kept):
            plain[:, :common] -= each_times(sites.z_on_x, site[at], plain[:, common:])
            kept[at] = plain
    meat *= np.tri(design.size)

    numerator, denominator = np.zeros((2, *reply.local.df_numerator.shape))
    shared, own_terms = np.s_[:, design.shared_names], np.s_[:, design.own_names]
    for part, values, where in (
        (shared, group_sums(cluster, cells.df_numerator[shared]), site[first]),
        (own_terms, cells.df_numerator[own_terms], site),
    ):
        numerator[part], denominator[part] = (group_sums(where, values**k, count) for k in (1, 2))
    curve_clusters = np.zeros((count, 2, len(design.smooths)))
    for s, (curve, columns) in enumerate(zip(request.model.smooths, design.smooths, strict=True)):
        own = group_sums(cluster, totals[:, columns].sum(axis=1)) if curve.levels else size
        curve_clusters[..., s] = group_sums(site[first], np.column_stack([own, own**2]), count)
    local = structs.replace(
        reply.local,
        curve_clusters=curve_clusters,
        meat=meat.reshape(count, 1, -1),
        clusters=counts,
        df_numerator=numerator,
        df_denominator=denominator,
        excess=-2 * np.bincount(site, cells.variance**2, count),
    )
    total = structs.replace(
        reply.total,
        clusters=len(first),
        cluster_sizes=float(size.sum()),
        cluster_squared_sizes=float(size @ size),
        cluster_leverage=float(curve_leverage.sum()),
    )
    found = CellScores(site, cluster, kept[:, common:], kept[:, :common]) if len(kept) else None
    return structs.replace(reply, total=total, local=local, cells=None), found


def _batches(group: Ints, width: int, whole: bool) -> Iterator[tuple[Ints, Ints]]:
    """Cells in order of their group, few enough to be dense, with the edges of each group.

    Groups that must stay `whole` may make a batch longer.
    """
    order = np.argsort(group, kind="stable")
    ordered, cuts = group[order], np.arange(0, len(group), max(BATCH_NUMBERS // 8 // width, 1))
    if whole:
        cuts = np.unique(np.searchsorted(ordered, ordered[cuts]))
    for left, right in pairwise([*cuts.tolist(), len(group)]):
        yield order[left:right], Groups(ordered[left:right]).edges


def _restored(cluster: Ints, residuals: Floats, variances: Floats, share: Floats) -> Floats:
    """A column that gives back to each cell's mean residual the correlation that moderation took.

    The model supplies the `share` of a variance as if rows were independent. So the part of that
    share which is covariance is still to come from the residuals, in the ratio that they show.
    """
    found, independent = np.square(np.bincount(cluster, residuals)).sum(), (1 - share) @ variances
    covariance = 1 - independent / found if found > independent else 0.0
    return np.sqrt(1 + covariance * ratio(share, 1 - share))[:, None]


def ratio(sums: Floats, information: Floats) -> Floats:
    """Zero where there is nothing to divide by, as in a cluster never at risk at an event."""
    return np.divide(sums, information, out=np.zeros_like(sums), where=information > 0)


def _inflation(leverage: Floats) -> Floats:
    """(1 - leverage)**-0.5 as a column, and 0 where nothing is left to inflate."""
    left = 1 - leverage
    return np.where(left > 1e-6, np.maximum(left, 0.01) ** -0.5, 0.0)[:, None]
