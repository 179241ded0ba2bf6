"""The dispersion, and what sampling weights add to it, overall and at each site.

The dispersion of a row's score r is a ratio of sums, sum(s r**2) / sum(s w (1 - h)). Unlike
Pearson's mean of ratios it weights rows by their information w, so tiny means do not rule it. For
counts of trials both terms are divided by 1 + w, which is Pearson's in all rows but those.

Weights multiply the variance of a sum of scores by sum(s**2 r**2) / sum(s r**2), the typical weight
where the noise lies. That is Kish's design effect if weights are unrelated to the outcome, and far
less in a case-control sample.
"""

from dataclasses import dataclass

import numpy as np

from commoncurve.engine.fitting.working import Working, whole
from commoncurve.engine.messages.totals import WorkingTotals
from commoncurve.linalg.arrays import Floats
from commoncurve.model.design import Model

# An assumed noise stands unless the scores show that it is off by more than this factor.
NOISE_TOLERANCE = 1.75
# The smoothness is chosen again, at most this often, if REML's noise was off.
MAX_RETUNINGS = 2


@dataclass(frozen=True)
class SiteNoise:
    """Arrays by site. `measured` is its own dispersion, NaN where it has no `degrees` for one.

    `dispersion` is the one to assume there. A sum of its scores has `noise` times its information
    as variance. Row by row, a score has `row_dispersion` * s**2 w, which adds up to the same.
    """

    measured: Floats
    degrees: Floats
    dispersion: Floats
    typical_weight: Floats
    row_dispersion: Floats

    @property
    def noise(self) -> Floats:
        return self.dispersion * self.typical_weight


def may_retune(model: Model) -> bool:
    """Whether the scores may be noisier than the dispersion says. Trials often are."""
    return bool(model.options.cluster or model.options.weights or model.formula.non_events)


def design_effect(model: Model, totals: WorkingTotals) -> float:
    if not (model.options.weights and totals.observed):
        return 1.0
    return totals.weighted_observed / totals.observed


def weights_follow_outcome(model: Model, totals: WorkingTotals) -> bool:
    """Whether the scores refute the model's variance s**2 w, as in a case-control sample."""
    if not model.options.weights:
        return False
    kish = totals.weighted_expected / totals.expected
    return not 1 / NOISE_TOLERANCE < design_effect(model, totals) / kish < NOISE_TOLERANCE


def score_dispersion(model: Model, totals: WorkingTotals) -> float:
    """The dispersion at the point of expansion, before any allowance for the common columns."""
    known = model.likelihood.dispersion
    return known or float(np.divide(totals.observed, totals.discounted_expected))


def site_noise(working: Working, theta: Floats, dispersion: float, spare: float) -> SiteNoise:
    """`dispersion` is that of all rows, and `spare` the share of them that theta leaves."""
    plan, moments, equations = working.plan, working.sums.moments, working.newton
    likelihood, sites = plan.model.likelihood, equations.schur.sites
    degrees = (plan.rows - sites.edf) * spare
    if likelihood.quadratic:
        fitted = np.hstack([np.tile(theta, (len(degrees), 1)), sites.coefficients(theta)])
        explained = np.vecdot(fitted, 2 * equations.rhs - equations.gram.times(fitted))
        observed = np.maximum(2 * whole(working.sums.loss) - explained, 0)
        expected = degrees * working.information / plan.rows
    else:
        assert moments is not None
        observed, expected = moments.observed, moments.expected * working.discount * spare
    measured = observed / np.where((degrees > 0) & (expected > 0), expected, np.nan)
    if likelihood.dispersion:
        assumed = np.full(len(degrees), dispersion)
    elif likelihood.quadratic:  # It serves only for rows fitted exactly, whose noise is unknown.
        assumed = np.fmax(measured, dispersion)
    else:  # The other sites lend one row's worth.
        assumed = (np.nan_to_num(measured) * degrees + dispersion) / (degrees + 1)
    typical = unrelated = np.ones(len(degrees))
    if moments is not None and plan.model.options.weights:
        typical = plan.survey.counts.weights / plan.rows / plan.model.mean_weight
        typical, unrelated = (
            np.divide(weighted, plain, out=typical.copy(), where=(plain > 0) & (weighted > 0))
            for weighted, plain in (
                (moments.weighted_observed, moments.observed),
                (moments.weighted_expected, moments.expected),
            )
        )
    return SiteNoise(measured, degrees, assumed, typical, assumed * typical / unrelated)


def pseudo_events(working: Working, noise: SiteNoise) -> Floats:
    """The size of an event in each site's pseudo-rows.

    Bias is in proportion to the dispersion. But where a few huge counts make that large, events of
    that size would swamp the other rows, and their misfit would raise it further. So an event is
    never larger than the site's mean positive outcome.
    """
    moments = working.sums.moments
    assert moments is not None
    positive = moments.positive_rows > 0
    size = np.divide(
        moments.outcome, moments.positive_rows, out=noise.dispersion + 0, where=positive
    )
    return np.minimum(noise.dispersion, size) * noise.typical_weight
