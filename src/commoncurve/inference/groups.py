"""Curves by group: the difference of two, and the test that all have one shape."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError
from commoncurve.inference.averages import between_sites
from commoncurve.inference.coefficients import reported
from commoncurve.linalg.arrays import Floats


@dataclass(frozen=True)
class SplineEstimate:
    """A curve's B-spline coefficients. Their error is `loading` @ delta, plus the sites' part."""

    values: Floats
    covariance: Floats
    loading: Floats


def spline_estimate(
    estimate: Estimate, s: int, against: int | None = None, level_cancels: bool = False
) -> SplineEstimate:
    """Curve `s` as it is reported, less any curve that it is set `against`.

    A difference holds the effect of the factor, and a varying coefficient that of its number.
    B-splines add up to one, so such an effect adds to every coefficient.
    """
    model, identity = estimate.model, np.eye(estimate.model.design.common)
    curve, loading = model.smooths[s], identity[model.design.smooths[s]]
    if against is not None:
        if against == s or model.sources[against] != model.sources[s]:
            raise CommonCurveError("against= names another level of the factor that by= does.")
        loading = loading - identity[model.design.smooths[against]]
    values, extra = loading @ estimate.theta, np.zeros(len(loading))
    if not level_cancels and (curve.multiplier or against is not None):
        effect, slope, variance, crossed = _effect(estimate, s, against)
        values, loading = values + effect, loading + slope
        extra = loading @ crossed + variance / 2
    covariance = loading @ estimate.covariance @ loading.T + extra + extra[:, None]
    return SplineEstimate(values, covariance, loading)


def _effect(estimate: Estimate, s: int, against: int | None) -> tuple[float, Floats, float, Floats]:
    """The effect of a curve's `by`: the shared one, or else the sites' own averaged by rows.

    With it come its loading on delta, the variance of the rest, and that rest's covariance with
    delta.
    """
    model, found = estimate.model, reported(estimate)
    by, contrast = model.smooths[s].by or "", np.zeros(len(model.design.names))
    for sign, k in ((1, s), (-1, against)):
        if k is not None and (place := model.effect_places[k]) is not None:
            contrast[place] = sign
    if contrast[model.design.own_names].any() and (lost := found.missing @ (contrast != 0)).any():
        raise CommonCurveError(
            f"Each site has its own effect of {by!r}, and {lost.sum():,} cannot estimate it. "
            "Name it in shared= or random=, or give reference=."
        )
    rows = np.array([estimate.accounts.used[name] for name in estimate.names])
    shares = rows / rows.sum()
    own = shares[:, None] * (contrast @ found.own_map)
    variance = np.einsum("ji,jik,jk->", own, estimate.sites.covariance, own)
    variance += between_sites(estimate, own[None])[0]
    crossed = np.tensordot(own, estimate.sites.cross, 2)
    return shares @ found.values @ contrast, shares @ (contrast @ found.loading), variance, crossed


def level_contrasts(shares: Floats) -> Floats:
    """Columns (levels, levels - 1) with mean 0 and variance 1, where levels have these shares."""
    root = np.sqrt(shares / shares.sum())
    return np.asarray(null_space(root[None])) / root[:, None]
