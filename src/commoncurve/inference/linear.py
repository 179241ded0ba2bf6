"""The standard error of a predicted mean."""

import numpy as np

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.linalg.arrays import Floats
from commoncurve.model.design import width


def mean_errors(
    estimate: Estimate, site: int, common: Floats, own: Floats
) -> tuple[Floats, Floats]:
    """Standard errors and degrees of freedom for rows of one site, given their dense Z and X."""
    sites, shared = estimate.sites, width(estimate.model.design.shared)
    loading = common - own @ sites.z_on_x[site]
    from_site = np.maximum(((own @ sites.covariance[site]) * own).sum(axis=1), 0)
    from_curve = np.maximum(((loading @ estimate.covariance) * loading).sum(axis=1), 0)
    variance = from_site + from_curve + 2 * ((own @ sites.cross[site]) * loading).sum(axis=1)
    # A row leans on the least certain of the site's coefficients that it involves.
    named = sites.degrees[site, shared:]
    involved = (own[:, : len(named)] != 0) & (named > 0)
    site_degrees = np.where(involved, named, np.inf).min(axis=1, initial=estimate.residual_degrees)
    spread = from_site**2 / site_degrees + from_curve**2 / estimate.theta_degrees
    degrees = (from_site + from_curve) ** 2 / np.maximum(spread, 1e-300)  # Satterthwaite
    if estimate.clusters and len(named) and named.max() < 1:
        variance = np.full(len(own), np.nan)
    return np.sqrt(np.maximum(variance, 0)), degrees
