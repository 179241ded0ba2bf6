"""From sums by cluster to a covariance, at a site or, if clusters span sites, at the centre."""

from dataclasses import dataclass

import numpy as np
from msgspec import structs

from commoncurve.arrays import Floats, Ints
from commoncurve.linalg.packed import Layout
from commoncurve.protocol.messages import Errors, ErrorsRequest
from commoncurve.protocol.stacks import Directory


@dataclass(frozen=True)
class Scores:
    """Corrected scores: each cell's X'We, with its site and cluster, and each cluster's (MZ)'We."""

    site: Ints
    cluster: Ints
    own: Floats
    common: Floats


def reduce_cells(request: ErrorsRequest, errors: Errors) -> tuple[Errors, Scores]:
    """Replace a reply's cells by each site's dense meat and the sums for degrees of freedom.

    A cluster's residuals are too small, most of all in their mean, where its correlation lies.
    So the score is split in two. The part from the mean residual is inflated by the leverage of
    the cluster's mean row, which is the CR2 correction in that direction. The rest is inflated
    by the cluster's share of the weight.

    `cluster_sums` holds each site's clusters, their weights, the squares of those, and the
    curve's leverages. A cluster that spans sites is counted at the first.
    """
    cells, design, gain = errors.cells, request.model.design, request.leverage.gain
    assert cells is not None
    assert gain is not None
    common, spline, count = design.common, design.smooths[0], len(errors.names)
    site = Directory(errors.names).places(cells.sites)
    _, first, cluster = np.unique(cells.labels, return_index=True, return_inverse=True)
    members = np.split(np.argsort(site, kind="stable"), np.cumsum(np.bincount(site))[:-1])

    def by_cluster(values: Floats) -> Floats:
        sums = np.zeros((len(first), *values.shape[1:]))
        np.add.at(sums, cluster, values)
        return sums

    # B-splines sum to one, so their columns add up to the plain sums.
    weight = cells.totals[:, spline].sum(axis=1)
    mean = (cells.scores[:, spline].sum(axis=1) / weight)[:, None]
    scores, totals, leverage = cells.scores.copy(), cells.totals.copy(), np.zeros(len(site))
    for j, at in enumerate(members):
        own = totals[at, common:]
        leverage[at] = ((own @ request.leverage.inverse[j]) * own).sum(axis=1) / weight[at]
        scores[at, :common] -= scores[at, common:] @ gain[j]
        totals[at, :common] -= own @ gain[j]
    size, mean_rows = by_cluster(weight), by_cluster(totals[:, :common])
    curve_leverage = ((mean_rows @ request.inverse) * mean_rows).sum(axis=1) / size
    between = mean * totals
    scores -= between
    scores[:, :common] *= _inflation(size[cluster] / request.total_weight)
    scores[:, common:] *= _inflation(weight / np.bincount(site, weight)[site])
    scores += between * _inflation(leverage + curve_leverage[cluster])

    dense = Layout(design.size)
    meat = np.zeros((count, 1, dense.length))
    squares, fourths = np.zeros_like(errors.sums.squares), np.zeros_like(errors.sums.squares)
    for j, at in enumerate(members):
        plain = scores[at]
        plain[:, :common] += plain[:, common:] @ gain[j]
        meat[j, 0] = np.tril(plain.T @ plain).ravel()
    shares = by_cluster(cells.squares[:, : design.shared]), cells.squares[:, design.shared :]
    for part, values, where in zip(
        (slice(design.shared), slice(design.shared, None)), shares, (site[first], site), strict=True
    ):
        np.add.at(squares[:, part], where, values)
        np.add.at(fourths[:, part], where, values**2)
    tallies = np.zeros((count, 4))
    np.add.at(tallies, site[first], np.column_stack([size**0, size, size**2, curve_leverage]))
    sums = structs.replace(
        errors.sums, meat=meat, squares=squares, fourths=fourths, cluster_sums=tallies
    )
    reduced = Errors(names=errors.names, sums=sums)
    return reduced, Scores(site, cluster, scores[:, common:], by_cluster(scores[:, :common]))


def _inflation(leverage: Floats) -> Floats:
    """(1 - leverage)**-0.5 as a column, and 0 where nothing is left to inflate."""
    left = 1 - leverage
    return np.where(left > 1e-6, np.maximum(left, 0.01) ** -0.5, 0.0)[:, None]
