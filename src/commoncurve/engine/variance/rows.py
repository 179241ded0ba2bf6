"""Estimate the variance of each row's score, which is all that the sandwich needs of a family."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from commoncurve.engine.messages.residuals import ResidualsRequest
from commoncurve.engine.sites.scores import RowScores, Variances
from commoncurve.engine.variance import requested
from commoncurve.engine.variance.hc2 import EXACT, estimated
from commoncurve.linalg.arrays import Bools, Floats

if TYPE_CHECKING:
    from commoncurve.engine.sites.expansion import Expansion


class RowVariances:
    """A row's own estimate is its squared score over 1 - h, for its leverage h.

    That says little where few events lie near the row: with none, every residual is tiny. So it is
    averaged with the model's variance, in the ratio of the events behind the row's fitted value,
    1 / Var(eta), to the estimator's `prior_events`. The average is unbiased where the model's
    variance holds, and tends to the row's own estimate as events accrue.

    For sums over sites, such as theta's score, only theta's part of Var(eta) counts. The model
    knows nothing of clusters, so with those that serves the site's own coefficients too.

    Attributes:
        step: From the point of expansion to the fit, (m, P).
        hat: Each site's block of the inverse of the whole penalised system, packed.
    """

    def __init__(self, request: ResidualsRequest) -> None:
        sites, model = request.sites, request.model
        self.request, self.variance, self.step = request, requested(request), request.step.stacked()
        self._odds = self.variance.prior_events * sites.noise / model.family.unit**2
        self.moderates_own = self.variance.own_prior and bool(self._odds.any())
        arms = sites.z_on_x @ request.inverse
        square = arms @ sites.z_on_x.swapaxes(1, 2) + sites.inverse
        self.hat = model.design.layout.pack(request.inverse, -arms, square)

    def __call__(self, here: Expansion) -> tuple[RowScores, Variances]:
        """The scores at the fit, and their variances, for a block of rows as it was expanded."""
        request, sites, rows = self.request, self.request.sites, here.rows
        information = here.information
        if request.at is not None:
            information = information * rows.at_site(sites.discount)
        scores = here.scores(information, self.variance.corrected)
        moved = scores.times(self.step)
        eta, score = here.at.eta + moved, scores.at_fit(moved)
        smoothing = scores.smoothing(eta, sites) if request.final else None
        own_score = score
        if smoothing:  # A site that borrows allows for its own fit in its information instead.
            score = score + smoothing[0]
            own_score = np.where(rows.at_site(sites.borrowed) > 0, own_score, score)
        if request.at is not None:
            eta += rows.at_site(sites.recalibration)
        modelled = rows.weighted(scores.sizes) * rows.at_site(sites.dispersion)
        # Each row's u'H^-1 u, which is its leverage for each unit of information.
        forms = scores.forms(self.hat) if self.variance.corrected else 0 * eta
        left = 1 - information * forms
        exact, kept = left < EXACT, self.variance.kept(scores, left, sites.typical_weight)
        share, own_share = self._shares(scores, forms, exact)
        variance, inflation, noisiness, excess = estimated(
            score, kept, modelled, share, exact, rows.at_site(sites.degrees)
        )
        if self.moderates_own:
            trust = request.model.family.dispersion.trust(sites, rows, left)
            noisiness *= 1 - own_share * (2 - own_share) * trust * ~exact
        if smoothing:  # An error goes as one over the information, so has its noise.
            own = rows.at_site((1 - sites.borrowed) * sites.typical_weight) / scores.sizes
            noisiness += 2 * smoothing[1] * own**2 * ~exact
        return scores, Variances(
            eta=eta,
            score=score,
            own_score=own_score,
            sharpening=smoothing[0] if smoothing else None,
            information=information,
            modelled=modelled,
            inflation=inflation,
            moderation=share,
            own_moderation=own_share,
            variance=variance,
            noisiness=noisiness,
            excess=excess,
            exact=exact,
            step=self.step,
        )

    def _shares(self, scores: RowScores, forms: Floats, exact: Bools) -> tuple[Floats, Floats]:
        """The model's share in each row's variance: for theta, and for the site's coefficients."""
        if not self._odds.any():
            share = np.where(exact, 1.0, self.variance.model_share)
            return share, share
        odds = scores.rows.at_site(self._odds)
        share = _share(odds * (forms - scores.own_forms(self.request.sites.inverse)), exact)
        return share, _share(odds * forms, exact) if self.moderates_own else exact.astype(float)


def _share(odds: Floats, exact: Bools) -> Floats:
    return np.where(exact, 1.0, 1 - 1 / (1 + np.maximum(odds, 0)))
