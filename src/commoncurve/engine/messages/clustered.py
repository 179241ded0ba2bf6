"""From sums by cluster to a covariance, at a site or, if clusters span sites, at the centre."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from msgspec import structs
from scipy.sparse import csc_array

from commoncurve.engine.messages.rounds import Residuals, ResidualsRequest
from commoncurve.engine.messages.stacks import Directory
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.arrow import BATCH_NUMBERS, each_times
from commoncurve.linalg.groups import Groups


@dataclass(frozen=True)
class CellScores:
    """Each cell's site and cluster, and its corrected scores for X and for R = Z - X z_on_x."""

    site: Ints
    cluster: Ints
    own: Floats
    common: Floats


def reduce_cells(
    request: ResidualsRequest, reply: Residuals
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
    size, mean = group_sums(cluster, weight), _ratio(scores @ design.constant, weight)

    own_leverage, curve_leverage = np.zeros(len(site)), np.zeros(len(size))
    for at, edges in _batches(cluster, design.size, whole=True):
        rows = totals[at].toarray()
        own, low = rows[:, common:], cluster[at[0]]
        own_leverage[at] = np.vecdot(each_times(sites.inverse, site[at], own), own)
        left = rows[:, :common] - each_times(sites.z_on_x, site[at], own)
        if len(edges) <= len(at):
            left = group_sums(cluster[at] - low, left)
        curve_leverage[low : low + len(left)] = np.vecdot(left @ request.inverse, left)
    curve_leverage = _ratio(curve_leverage, size)

    of_common = of_own = of_mean = np.ones((len(site), 1))
    if not request.uncorrected:
        of_common = _inflation(size[cluster] / request.information)
        of_own = _inflation(weight / np.bincount(site, weight)[site])
        of_mean = _inflation(_ratio(own_leverage, weight) + curve_leverage[cluster])
        sums = mean * of_mean[:, 0] * weight, cells.variance * (of_mean[:, 0] > 0)
        of_mean = of_mean * _restored(cluster, *sums, _ratio(cells.moderated, weight))
    counts = np.bincount(site, minlength=count)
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
    shared, own_terms = np.s_[:, : design.shared], np.s_[:, design.shared :]
    for part, values, where in (
        (shared, group_sums(cluster, cells.df_numerator[shared]), site[first]),
        (own_terms, cells.df_numerator[own_terms], site),
    ):
        numerator[part], denominator[part] = (group_sums(where, values**k, count) for k in (1, 2))
    local = structs.replace(
        reply.local,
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
    return Residuals(names=reply.names, total=total, local=local), found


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


def group_sums(
    group: Ints, values: Floats, count: int = 0, weights: Floats | None = None
) -> Floats:
    """Sum the rows of `values`, times any `weights`, in each of `count` groups numbered from 0."""
    weights = np.ones(len(group)) if weights is None else weights
    shape = (count or group.max() + 1, len(group))
    return np.asarray(csc_array((weights, group, np.arange(len(group) + 1)), shape) @ values)


def _restored(cluster: Ints, residuals: Floats, variances: Floats, share: Floats) -> Floats:
    """A column that gives back to each cell's mean residual the correlation that moderation took.

    The model supplies the `share` of a variance as if rows were independent. So the part of that
    share which is covariance is still to come from the residuals, in the ratio that they show.
    """
    found, independent = np.square(np.bincount(cluster, residuals)).sum(), (1 - share) @ variances
    covariance = 1 - independent / found if found > independent else 0.0
    return np.sqrt(1 + covariance * _ratio(share, 1 - share))[:, None]


def _ratio(sums: Floats, information: Floats) -> Floats:
    """Zero where there is nothing to divide by, as in a cluster never at risk at an event."""
    return np.divide(sums, information, out=np.zeros_like(sums), where=information > 0)


def _inflation(leverage: Floats) -> Floats:
    """(1 - leverage)**-0.5 as a column, and 0 where nothing is left to inflate."""
    left = 1 - leverage
    return np.where(left > 1e-6, np.maximum(left, 0.01) ** -0.5, 0.0)[:, None]
