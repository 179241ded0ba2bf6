"""The dispersion, and what sampling weights add to it, overall and at each site.

The family says how the dispersion is found: see `families.dispersion`.

Weights multiply the variance of a sum of scores by sum(s**2 r**2) / sum(s r**2), the typical weight
where the noise lies. That is Kish's design effect if weights are unrelated to the outcome, and far
less in a case-control sample.
"""

from dataclasses import dataclass

import numpy as np

from commoncurve.engine.fitting.working import Working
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


def is_off(ratio: float) -> bool:
    """Whether a ratio of the noise found to that assumed refutes the assumption."""
    return not 1 / NOISE_TOLERANCE < ratio < NOISE_TOLERANCE


def design_effect(model: Model, totals: WorkingTotals) -> float:
    if not (model.options.weights and totals.observed):
        return 1.0
    return totals.weighted_observed / totals.observed


def weights_follow_outcome(model: Model, totals: WorkingTotals) -> bool:
    """Whether the scores refute the model's variance s**2 w, as in a case-control sample."""
    if not model.options.weights:
        return False
    kish = totals.weighted_expected / totals.expected
    return is_off(design_effect(model, totals) / kish)


def site_noise(working: Working, theta: Floats, dispersion: float, spare: float) -> SiteNoise:
    """`dispersion` is that of all rows, and `spare` the share of them that theta leaves."""
    plan, moments, rule = working.plan, working.sums.moments, working.plan.model.family.dispersion
    degrees = (plan.rows - working.newton.schur.sites.edf) * spare
    observed, expected = rule.site_sums(working, theta, degrees, spare)
    measured = observed / np.where((degrees > 0) & (expected > 0), expected, np.nan)
    assumed = rule.assumed(measured, degrees, dispersion)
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
    """The size of an event in each site's pseudo-rows, of which the plain estimator has none.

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
    return np.minimum(noise.dispersion, size) * noise.typical_weight * (not working.plan.undivided)
