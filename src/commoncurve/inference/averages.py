"""The standard error of a quantity that depends on the coefficients of many sites.

Let it have the gradient g in theta and h_j in site j's own coefficients. In the terms of
`SiteEstimates`, its error is

    a'delta + sum h_j'xi_j,   a = g - sum z_on_x_j' h_j.

Every sum is over sites or cells, so no matrix is ever sites by sites.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.inference.coefficients import MAX_ASSUMED
from commoncurve.inference.contrast import ONE_CLUSTER
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import covariance_roots
from commoncurve.model.levels import blocks_of


@dataclass(frozen=True)
class Linearised:
    """G `values`, with their gradients in theta, `common` (G, K), and at sites, `own` (G, m, q).

    `further` has the gradients in any other errors, which are independent and of variance 1. Those
    in the coefficients of a `competing` cause are independent of all these.

    Where the rows were sampled, `sampled` (G, 2, U) has each independent unit's a and c, as in
    `margins.sampled`, on so many `unit_degrees` of freedom.
    """

    values: Floats
    common: Floats
    own: Floats
    further: Floats
    competing: "Linearised | None" = None
    sampled: Floats | None = None
    unit_degrees: float = np.inf

    def mapped(self, linear: Callable[[Floats], Floats]) -> "Linearised":
        """After a linear map along the values."""
        values, common, own, further = map(
            linear, (self.values, self.common, self.own, self.further)
        )
        competing = self.competing and self.competing.mapped(linear)
        sampled = None if self.sampled is None else linear(self.sampled)
        return Linearised(values, common, own, further, competing, sampled, self.unit_degrees)


def errors_of(estimate: Estimate, found: Linearised) -> tuple[Floats, Floats]:
    """The standard errors (G,) and Satterthwaite's degrees of freedom."""
    errors, degrees = _of_one_cause(estimate, found)
    if estimate.competing is not None and found.competing is not None:
        others, theirs = _of_one_cause(estimate.competing, found.competing)
        spread = errors**4 / degrees + others**4 / theirs
        errors, degrees = np.hypot(errors, others), _satterthwaite(errors**2 + others**2, spread)
    if found.sampled is None:
        return errors, degrees
    # The squares of c are another estimate of the variance so far, and may not exceed it.
    (of_rows, scored), crossed = np.square(found.sampled).sum(axis=2).T, found.sampled.prod(axis=1)
    crossed = crossed.sum(axis=1) * np.minimum(errors / np.sqrt(np.maximum(scored, 1e-300)), 1)
    both = np.column_stack([degrees, np.full(len(degrees), max(found.unit_degrees, 1))])
    degrees = _harmonic(both, np.column_stack([errors**2, of_rows]), 1.0)
    return np.sqrt(np.maximum(errors**2 + of_rows + 2 * crossed, 0)), degrees


def _of_one_cause(estimate: Estimate, found: Linearised) -> tuple[Floats, Floats]:
    """The same, from one estimate's coefficients.

    A site that lies in one cluster has no residuals to show its noise, which is then the model's.
    A value that leans on such sites has no standard error.
    """
    sites, own = estimate.sites, found.own.swapaxes(0, 1)
    loading = found.common - np.tensordot(found.own, sites.z_on_x, 2)
    from_theta = np.maximum(np.vecdot(loading @ estimate.covariance, loading), 0)
    crossed = 2 * np.vecdot(np.tensordot(found.own, sites.cross, 2), loading)
    by_site = np.maximum(np.vecdot(own @ sites.covariance, own), 0).T
    site_degrees = _site_degrees(estimate, found.own)
    assumed = np.zeros(len(loading))
    if estimate.clusters and (lone := site_degrees < ONE_CLUSTER).any():
        modelled = (
            estimate.dispersion * sites.typical_weight * np.vecdot(own @ sites.inverse, own).T
        )
        by_site = np.where(lone, modelled, by_site)
        assumed = (by_site * lone).sum(axis=1)
    from_sites = by_site.sum(axis=1) + np.square(found.further).sum(axis=1)
    spread = (by_site**2 / np.maximum(site_degrees, 1)).sum(axis=1)
    own_degrees = _satterthwaite(from_sites, spread)
    from_sites = np.maximum(from_sites + between_sites(estimate, found.own), 0)
    variance = np.maximum(from_theta + from_sites + crossed, 0)

    spread = from_sites**2 / own_degrees + from_theta**2 / _theta_degrees(estimate, loading)
    degrees = _satterthwaite(from_sites + from_theta, spread)
    most = estimate.most_degrees
    errors = np.where(assumed > MAX_ASSUMED * variance, np.nan, np.sqrt(variance))
    return errors, np.clip(degrees, 1, max(most, 1))


def with_groups(estimate: Estimate, found: Linearised, levels: Floats) -> Linearised:
    """The same values, given their gradients (G, N) in the coefficients of groups.

    Those errors are tied to the sites' own, so both are put among the `further` ones.
    """
    assert estimate.groups is not None
    for block in (block for block in blocks_of(estimate.model, len(estimate.names)) if block.own):
        levels[:, block.columns] = found.own.reshape(len(levels), -1)
    covariance = estimate.noise * levels @ estimate.groups.inverse.solve(levels.T)
    further = np.hstack([found.further, covariance_roots(covariance)])
    common = found.common - levels @ estimate.groups.loadings
    return Linearised(found.values, common, 0 * found.own, further)


def between_sites(estimate: Estimate, own: Floats) -> Floats:
    """The sum over j != k of Cov(h_j'xi_j, h_k'xi_k).

    Sites are tied by clusters that span them, and by the one error of a correction for sparse
    columns.
    """
    total = np.zeros(len(own))
    if cells := estimate.summaries.spanning if estimate.summaries else None:
        for g, gradients in enumerate(own):
            parts = np.vecdot(gradients[cells.site], cells.effects)
            total[g] = np.square(np.bincount(cells.cluster, parts)).sum() - parts @ parts
    if estimate.sparse and (error := estimate.sparse.common_error) is not None:
        whole = own.sum(axis=1)
        total += np.vecdot(whole @ error, whole) - np.vecdot(own @ error, own).sum(axis=1)
    return total


def _satterthwaite(variance: Floats, spread: Floats, floor: float = 1e-300) -> Floats:
    """The degrees of freedom of a `variance` sum(v), where `spread` is sum(v**2 / degrees).

    They are variance**2 / spread. The `floor` on both makes that 1 where there is no variance.
    """
    return np.maximum(variance**2, floor) / np.maximum(spread, floor)


def _site_degrees(estimate: Estimate, own: Floats) -> Floats:
    """Those of each h_j'xi_j, (G, m), from the coefficients that it involves."""
    sites = estimate.sites
    degrees = sites.degrees[:, estimate.model.design.own_names]
    count = degrees.shape[1]
    shares = own[:, :, :count] ** 2 * np.einsum("jii->ji", sites.inverse)[:, :count]
    return _harmonic(degrees, shares, estimate.residual_degrees)


def _theta_degrees(estimate: Estimate, loading: Floats) -> Floats:
    """Those of a'delta, (G,), from the curves and the shared coefficients that it involves."""
    design, covariance = estimate.model.design, estimate.covariance
    shares = [
        np.vecdot(loading[:, c] @ covariance[c, c], loading[:, c])
        for _, c in design.penalised_parts
    ]
    linear = (loading**2 * np.diag(covariance))[:, design.shared]
    degrees = np.r_[
        [c.degrees for c in estimate.penalised], estimate.sites.degrees[0, design.shared_names]
    ]
    return _harmonic(degrees, np.column_stack([*shares, linear]), estimate.residual_degrees)


def _harmonic(degrees: Floats, shares: Floats, default: float) -> Floats:
    """The harmonic mean along the last axis, weighted by each part's variance.

    The parts' variances come from the same residuals, so their degrees of freedom do not add.
    """
    shares = np.maximum(shares, 0)
    total, inverse = shares.sum(axis=-1), (shares / np.maximum(degrees, 1e-9)).sum(axis=-1)
    return np.divide(total, inverse, out=np.full(total.shape, default), where=inverse > 0)
