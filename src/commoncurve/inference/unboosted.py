"""Each site's coefficients with a curve of its own: what pooling the curve improves on."""

from dataclasses import replace

import numpy as np

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError
from commoncurve.inference.coefficients import Reported, reported, undetermined
from commoncurve.inference.site_scores import check_by_site, summaries_of
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import batches, generalised_inverse
from commoncurve.linalg.packed import Layout
from commoncurve.linalg.penalties import Penalties
from commoncurve.model.design import width


def unboosted(estimate: Estimate) -> Reported:
    """Refit every site alone, with the penalty per row that was chosen for all (Cheng, 2015).

    A site refits the shared terms too, but their rows keep the pooled values. Only the values,
    the variances and the marks describe the refit: `own_map` and `loading` stay as pooled.
    """
    check_by_site(estimate, "boosted=False")
    if estimate.random:
        raise CommonCurveError("boosted=False fits each site alone, which random effects do not.")
    summaries, model = summaries_of(estimate, "boosted=False"), estimate.model
    design, transform = model.design, summaries.transform
    pooled, own, size = reported(estimate), design.own_names, transform.shape[1]
    values, covariance = pooled.values.copy(), pooled.covariance.copy()
    lost = pooled.undetermined.copy()
    covariance[:, own, design.shared_names] = covariance[:, design.shared_names, own] = np.nan
    shares = summaries.rows.sum(axis=1) / summaries.rows.sum()
    penalty = Penalties(summaries.penalties, size + width(design.own)).total(summaries.lambdas)
    for part in batches(len(shares), design.size**2):
        prior = shares[part, None, None] * penalty
        gram = _joint(design.layout, summaries.gram[part].sum(axis=1), transform)
        meat = _joint(summaries.meat_layout, summaries.meat[part].sum(axis=1), transform)
        rhs = summaries.rhs[part].sum(axis=1)
        rhs = np.hstack([rhs[:, : design.common] @ transform, rhs[:, design.common :]])
        inverse, null, _ = generalised_inverse(gram + prior)
        theta = np.einsum("jik,jk->ji", inverse[:, :size], rhs) @ transform.T
        loading, own_map = pooled.loading[part, own], pooled.own_map[part, own]
        values[part, own] += np.einsum("jnk,jk->jn", loading, theta - summaries.theta)
        direct = (loading + own_map @ estimate.sites.z_on_x[part]) @ transform
        contrasts = np.concatenate([direct, own_map], axis=2)
        lost[part, own] |= undetermined(contrasts, null)
        influence = contrasts @ inverse
        # The curve is as rough as the whole penalty says, and a site applies only its share.
        bias = estimate.noise * shares[part, None, None] * prior
        found = influence @ (meat + bias) @ influence.swapaxes(1, 2)
        covariance[part, own, own] = found
    return replace(pooled, values=values, covariance=covariance, undetermined=lost)


def _joint(layout: Layout, packed: Floats, transform: Floats) -> Floats:
    """Each site's dense [ZT X]' D [ZT X]."""
    mixed, square = layout.trailing(packed, len(transform))
    mixed = mixed @ transform
    leading = transform.T @ layout.leading(packed, len(transform)) @ transform
    return np.block([[leading, mixed.swapaxes(1, 2)], [mixed, square]])
