"""From sums by cluster to a covariance, at a site or, if clusters span sites, at the centre."""

from dataclasses import dataclass

import numpy as np
from msgspec import structs
from scipy.sparse import csc_array

from commoncurve.arrays import Floats, Ints
from commoncurve.protocol.messages import Residuals, ResidualsRequest
from commoncurve.protocol.stacks import Directory


@dataclass(frozen=True)
class CellScores:
    """Each cell's site and cluster, and its corrected scores for X and for R = Z - X z_on_x."""

    site: Ints
    cluster: Ints
    own: Floats
    common: Floats


def reduce_cells(request: ResidualsRequest, reply: Residuals) -> tuple[Residuals, CellScores]:
    """Replace a reply's cells by each site's dense meat and the sums for degrees of freedom.

    A cluster's residuals are too small, most of all in their mean, where its correlation lies.
    So the score is split in two. The part from the mean residual is inflated by the leverage of
    the cluster's mean row, which is the CR2 correction in that direction. The rest is inflated
    by the cluster's share of the information. A cluster that spans sites is counted at the first.
    """
    cells, design, sites = reply.cells, request.model.design, request.sites
    assert cells is not None
    common, site = design.common, Directory(reply.names).places(cells.sites)
    _, first, cluster = np.unique(cells.labels, return_index=True, return_inverse=True)
    members = np.split(np.argsort(site, kind="stable"), np.cumsum(np.bincount(site))[:-1])
    weight = cells.totals @ design.constant
    mean = _ratio(cells.scores @ design.constant, weight)[:, None]
    scores, totals, leverage = cells.scores.copy(), cells.totals.copy(), np.zeros(len(site))
    for j, at in enumerate(members):
        own = totals[at, common:]
        leverage[at] = _ratio(((own @ sites.inverse[j]) * own).sum(axis=1), weight[at])
        scores[at, :common] -= scores[at, common:] @ sites.z_on_x[j]
        totals[at, :common] -= own @ sites.z_on_x[j]
    size, mean_rows = group_sums(cluster, weight), group_sums(cluster, totals[:, :common])
    curve_leverage = _ratio(((mean_rows @ request.inverse) * mean_rows).sum(axis=1), size)
    if not request.uncorrected:
        between = mean * totals
        scores -= between
        scores[:, :common] *= _inflation(size[cluster] / request.information)
        scores[:, common:] *= _inflation(weight / np.bincount(site, weight)[site])
        inflation = _inflation(leverage + curve_leverage[cluster])
        share = _ratio(cells.moderated, weight)
        sums = (mean * inflation)[:, 0] * weight, cells.variance * (inflation[:, 0] > 0)
        scores += between * inflation * _restored(cluster, *sums, share)
    counts = np.bincount(site)
    if request.model.options.mixed:  # Its random coefficients have taken a lone cluster's score.
        scores[counts[site] == 1] = 0.0

    meat = design.layout.leading(reply.local.meat, design.size)
    for j, at in enumerate(members):
        plain = scores[at]
        plain[:, :common] += plain[:, common:] @ sites.z_on_x[j]
        meat[j, 0] = np.tril(meat[j, 0] + plain.T @ plain)
    numerator, denominator = np.zeros((2, *reply.local.df_numerator.shape))
    shared, own_terms = np.s_[:, : design.shared], np.s_[:, design.shared :]
    for part, values, where in (
        (shared, group_sums(cluster, cells.df_numerator[shared]), site[first]),
        (own_terms, cells.df_numerator[own_terms], site),
    ):
        np.add.at(numerator[part], where, values)
        np.add.at(denominator[part], where, values**2)
    local = structs.replace(
        reply.local,
        meat=meat.reshape(len(meat), 1, -1),
        clusters=counts,
        df_numerator=numerator,
        df_denominator=denominator,
        excess=-2 * group_sums(site, cells.variance**2),
    )
    total = structs.replace(
        reply.total,
        clusters=len(first),
        cluster_sizes=float(size.sum()),
        cluster_squared_sizes=float(size @ size),
        cluster_leverage=float(curve_leverage.sum()),
    )
    found = CellScores(site, cluster, scores[:, common:], scores[:, :common])
    return Residuals(names=reply.names, total=total, local=local), found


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
