"""Each site's deviation from the other sites, or from a given value, and the law of them all.

A coefficient's error is its site's own part xi, plus `loading` @ delta from the common curve.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.inference.coefficients import Reported
from commoncurve.inference.hypotheses import Hypothesis
from commoncurve.inference.quadratic import BlockPlusLowRank
from commoncurve.inference.quantiles import square_root
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.linalg.arrow import BATCH_NUMBERS


@dataclass(frozen=True)
class Deviations:
    """Arrays by site and term, zero where not `used`.

    `weights` sum to one over sites and give the `pooled` estimate. `centring` is the same, or
    zero where deviations are from given values. `own` (sites, terms, terms) is Cov(xi) and
    `cross` is Cov(xi, delta). With clusters that span sites, `effects` holds for each term a
    matrix by site and cluster, whose rows add up to xi.
    """

    used: Bools
    values: Floats
    variances: Floats
    degrees: Floats
    weights: Floats
    centring: Floats
    pooled: Floats
    pooled_variances: Floats
    own: Floats
    cross: Floats
    loading: Floats
    curve: Floats
    effects: list[csr_array] | None

    def covariance(self, t: int) -> BlockPlusLowRank:
        """The covariance of one term's deviations, where sites are independent."""
        own, cross, w = self.own[:, t, t], self.cross[:, t], self.centring[:, t]
        shared = np.block([[w**2 @ own, w @ cross], [(w @ cross)[:, None], self.curve]])
        loading = np.column_stack([self.used[:, t], -self.loading[:, t]])
        crossed = np.column_stack([w * own, cross])
        return BlockPlusLowRank(own[:, None, None], crossed[:, None], loading[:, None], shared)

    def draws(self, count: int, seed: int) -> Iterator[Floats]:
        """Standardised deviations under the null, in batches of shape (sites, terms, draws).

        They leave out `cross`, which is zero under equal noise and moves only the correlations.
        """
        generator, (m, n), w = np.random.default_rng(seed), self.used.shape, self.centring
        loading = self.loading.reshape(m * n, -1)
        if m * n < len(self.curve):  # Draw in whichever has fewer dimensions.
            sizes = np.sqrt(np.maximum(np.einsum("jii->ji", self.own), 1e-300)).reshape(-1, 1)
            factor = sizes * square_root(loading / sizes @ self.curve @ (loading / sizes).T)
        else:
            factor = loading @ square_root(self.curve)
        variances = _own_variances(self.own, w, self.effects) + (factor**2).sum(axis=1).reshape(
            m, n
        )
        scale = (self.used / np.sqrt(np.where(self.used, variances, 1.0)))[:, :, None]
        errors = np.sqrt(np.maximum(np.einsum("jii->ji", self.own), 1e-300))[:, :, None]
        root = errors * square_root(self.own / errors / errors.swapaxes(1, 2))
        clusters = self.effects[0].shape[1] if self.effects else 0
        step = max(16, BATCH_NUMBERS // max(m * n, clusters))
        for start in range(0, count, step):
            size = min(step, count - start)
            if self.effects:
                shocks = generator.standard_normal((clusters, size))
                draws = np.stack([effects @ shocks for effects in self.effects], axis=1)
            else:
                draws = root @ generator.standard_normal((m, n, size))
            draws -= np.einsum("jt,jtb->tb", w, draws)
            draws += (factor @ generator.standard_normal((factor.shape[1], size))).reshape(m, n, -1)
            draws *= scale
            yield draws


def deviations(estimate: Estimate, found: Reported, asked: Hypothesis, used: Bools) -> Deviations:
    """Each site's d_j = b_j - sum(w_k b_k), or b_j less its given value, with its variance.

    `used` (sites, terms) marks the coefficients that take part, and w are their inverse model
    variances, scaled to a sum of one. With bars for means by w, the error of d_j is

        (xi_j - xi_bar) + (L_j - L_bar) delta,

    where L is the `loading`. Its variance has a part from the sites, one from the curve and twice
    their covariance. Against given values, the bars are left out. Robust errors take
    Satterthwaite's degrees of freedom for the sum of the first two.
    """
    sites, cells = estimate.sites, np.ix_(asked.sites, asked.terms)
    own_map = found.own_map[cells] * used[:, :, None]
    loading = found.loading[cells] * used[:, :, None]
    own = own_map @ sites.covariance[asked.sites] @ own_map.swapaxes(1, 2)
    cross = own_map @ sites.cross[asked.sites]
    effects = _effects(estimate, asked, own_map)
    weights = _weights(estimate, asked, own_map, used)
    estimates = np.where(used, found.values[cells], 0.0)
    pooled = (weights * estimates).sum(axis=0)

    mean_loading, mean_cross = (np.einsum("jt,jtk->tk", weights, a) for a in (loading, cross))
    pooled_variances = ((mean_loading @ estimate.covariance + 2 * mean_cross) * mean_loading).sum(1)
    pooled_variances += _mean_variances(own, weights, effects)
    if estimate.sparse and (error := estimate.sparse.common_error) is not None:
        # The sites' covariances hold it, but it does not shrink in a mean over them.
        shares = (own_map * weights[:, :, None]).sum(axis=0), own_map * weights[:, :, None]
        whole, apart = (np.vecdot(share @ error, share) for share in shares)
        pooled_variances += whole - apart.sum(axis=0)

    centring = weights * (asked.values is None)
    if asked.values is None:
        loading = (loading - mean_loading) * used[:, :, None]
    from_curve = ((loading @ estimate.covariance) * loading).sum(axis=2)
    crossed = ((cross - mean_cross * (asked.values is None)) * loading).sum(axis=2)
    from_sites = _own_variances(own, centring, effects)
    variances = np.maximum(from_sites + from_curve + 2 * crossed, 1e-6 * from_sites)

    degrees = np.where(used, found.degrees[cells], 1.0)
    options, alone = estimate.model.options, np.einsum("jii->ji", own)
    if options.robust and not options.cluster:
        noise = (sites.dispersion * sites.typical_weight)[asked.sites, None]
        equal = np.vecdot(own_map @ sites.inverse[asked.sites], own_map) * noise
        ratios = np.divide(alone, equal, out=np.zeros_like(alone), where=used & (equal > 0))
        known = estimate.summaries.skewness if estimate.summaries else None
        skewness = np.ones(used.shape) if known is None else known[cells]
        typical = ratios.sum(axis=0) / np.maximum(used.sum(0), 1)
        degrees = estimate.model.family.dispersion.tail_degrees(degrees, skewness, typical)
    # Satterthwaite's degrees of freedom, but never more than the site's own: they would rise just
    # when its variance is too low by chance.
    parts, mine = centring**2 * alone, (1 - centring) ** 2 * alone
    total = mine + parts.sum(axis=0) - parts + from_curve
    spread = (mine**2 - parts**2) / degrees + (parts**2 / degrees).sum(axis=0)
    spread += from_curve**2 / estimate.theta_degrees
    combined = np.divide(total**2, spread, out=np.ones_like(total), where=used)
    return Deviations(
        used=used,
        values=np.where(used, estimates - (pooled if asked.values is None else asked.values), 0.0),
        variances=variances * used,
        degrees=np.minimum(combined, degrees) if options.robust else degrees,
        weights=weights,
        centring=centring,
        pooled=pooled,
        pooled_variances=pooled_variances,
        own=own,
        cross=cross,
        loading=loading,
        curve=estimate.covariance,
        effects=effects,
    )


def _weights(estimate: Estimate, asked: Hypothesis, own_map: Floats, used: Bools) -> Floats:
    """Inverse model variances. Robust ones are too noisy to weight small sites by."""
    sites, model = estimate.sites, estimate.model
    variances = ((own_map @ sites.inverse[asked.sites]) * own_map).sum(axis=2)
    variances *= sites.typical_weight[asked.sites, None]
    if model.options.robust:
        variances *= model.family.dispersion.steady_scales(estimate)[asked.sites, None]
    weights = np.divide(1, variances, out=np.zeros_like(variances), where=used)
    return weights / np.where(used.any(axis=0), weights.sum(axis=0), 1.0)


def _effects(estimate: Estimate, asked: Hypothesis, own_map: Floats) -> list[csr_array] | None:
    """For each term, a matrix E (sites, clusters) of each cluster's part in the site's error xi.

    Clusters are independent, so EE' estimates the covariance of xi between sites. `own_map` (sites,
    terms, q) turns a site's coefficients into the terms. It is None if no cluster spans sites.
    """
    spanning = estimate.summaries.spanning if estimate.summaries else None
    if spanning is None:
        return None
    place = np.full(len(estimate.names), -1)
    place[asked.sites] = np.arange(len(asked.sites))
    kept = place[spanning.site] >= 0
    site, cluster, effects = (
        place[spanning.site][kept],
        spanning.cluster[kept],
        spanning.effects[kept],
    )
    shape = (len(asked.sites), spanning.cluster.max() + 1)
    return [
        csr_array(((maps[site] * effects).sum(axis=1), (site, cluster)), shape)
        for maps in own_map.swapaxes(0, 1)
    ]


def _mean_variances(own: Floats, weights: Floats, effects: list[csr_array] | None) -> Floats:
    """The variance of each term's weighted mean of xi."""
    if effects is None:
        return (weights**2 * np.einsum("jii->ji", own)).sum(axis=0)
    return np.array([((e.T @ w) ** 2).sum() for e, w in zip(effects, weights.T, strict=True)])


def _own_variances(own: Floats, weights: Floats, effects: list[csr_array] | None) -> Floats:
    """The variance of each xi less its term's weighted mean."""
    alone = np.einsum("jii->ji", own)
    if effects is None:
        with_mean = weights * alone
    else:
        pairs = list(zip(effects, weights.T, strict=True))
        with_mean = np.column_stack([e @ (e.T @ w) for e, w in pairs])
    return np.maximum(alone - 2 * with_mean + _mean_variances(own, weights, effects), 1e-12 * alone)
