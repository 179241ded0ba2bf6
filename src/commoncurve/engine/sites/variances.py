"""Estimate the variance of each row's score, which is all that the sandwich needs of a family."""

import numpy as np

from commoncurve.engine.messages.rounds import PRIOR_EVENTS, ResidualsRequest
from commoncurve.engine.sites.expansion import Expander, Expansion
from commoncurve.engine.sites.risk_scores import RiskScores
from commoncurve.engine.sites.rows import Rows
from commoncurve.engine.sites.scores import RowScores, Variances
from commoncurve.engine.sites.sweep_kernels import Fit
from commoncurve.linalg.arrays import Bools, Floats

# A row with less than this left of its leverage is fitted exactly.
EXACT = 1e-7


class RowVariances:
    """A row's own estimate is its squared score over 1 - h, for its leverage h (HC2).

    That says nothing where a row is fitted exactly, and little where few events lie near it: with
    none, every residual is tiny. So it is averaged with the model's variance, in the ratio of the
    events behind the row's fitted value, 1 / Var(eta), to `PRIOR_EVENTS`. The average is unbiased
    where the model's variance holds, and tends to the row's own estimate as events accrue.

    For sums over sites, such as theta's score, only theta's part of Var(eta) counts. The model
    knows nothing of clusters, so with those that serves the site's own coefficients too.

    A quantile's score is a sign. The fit does not shrink that, so it needs no correction.
    """

    def __init__(self, request: ResidualsRequest) -> None:
        self._request, sites, design = request, request.sites, request.model.design
        self._expand, self._step = Expander(request.model, request.at), request.step.stacked()
        model = request.model
        self._moderates = not (
            model.likelihood.quadratic or request.modelled or request.uncorrected
        )
        self.moderates_own = self._moderates and not model.options.cluster
        arms = sites.z_on_x @ request.inverse
        square = arms @ sites.z_on_x.swapaxes(1, 2) + sites.inverse
        # Each site's block of the inverse of the whole penalised system.
        self._hat = design.layout.pack(request.inverse, -arms, square)

    def __call__(self, rows: Rows) -> tuple[Expansion, RowScores, Variances]:
        request, here = self._request, self._expand(rows)
        information, layout = here.information, request.model.design.layout
        if request.at is not None:
            information = information * rows.at_site(request.sites.discount)
        scores = RowScores(rows, layout)
        if here.hazards is not None:
            scores = RiskScores(rows, layout, here.hazards, information, not request.uncorrected)
        return here, scores, self._variances(here, scores, information)

    def for_sweeps(self) -> Fit:
        """What `sweep_residuals` needs to find the same variances, in unweighted least squares."""
        request, bins = self._request, self._request.model.smooth_terms[0].bin_edges
        by_site = request.sites.dispersion.copy(), request.sites.degrees.copy()
        return Fit(
            self._step, self._hat, *by_site, request.modelled, EXACT, (bins.ends, bins.lookup)
        )

    def _variances(self, here: Expansion, scores: RowScores, information: Floats) -> Variances:
        request, rows, moved = self._request, scores.rows, scores.times(self._step)
        sites, likelihood, eta = request.sites, request.model.likelihood, here.eta + moved
        score = here.score if likelihood.even_scores else here.score - here.information * moved
        sharpening = None
        if request.sharpened:
            sharpening = rows.weighted(likelihood.for_rows(rows.leverage).sharpening(here.y, eta))
            score = score + sharpening
        if request.at is not None:
            eta += rows.at_site(sites.recalibration)
        sizes = rows.weighted(np.ones(len(eta))) if likelihood.even_scores else information
        modelled = rows.weighted(sizes) * rows.at_site(sites.dispersion)
        # Each row's u'H^-1 u, which is its leverage for each unit of information.
        forms = 0 * eta if request.uncorrected else scores.forms(self._hat)
        left = 1 - information * forms
        kept = np.ones(len(eta)) if likelihood.even_scores else self._kept(rows, left)
        exact, inflation = left < EXACT, 1 / np.maximum(kept, EXACT)
        variance = squared = score**2 * inflation
        moderation = share = (exact | request.modelled).astype(float)
        noisiness = inflation.copy()
        if self._moderates:
            odds = PRIOR_EVENTS * rows.at_site(sites.noise) / likelihood.unit**2
            moderation = _share(odds * (forms - scores.own_forms(sites.inverse)), exact)
            if self.moderates_own:
                share = _share(odds * forms, exact)
                noisiness *= 1 - share * (2 - share) * self._trust(rows, left)
        if request.sharpened:  # An error goes as one over the information, so has its noise.
            own = rows.at_site((1 - sites.borrowed) * sites.typical_weight) / sizes
            noisiness += 2 * likelihood.roughness * own**2
        if moderation.any():
            variance = squared + moderation * (modelled - squared)
            noisiness[exact], squared[exact] = 1 / sites.degrees[rows.site[exact]], variance[exact]
        return Variances(
            y=here.y,
            eta=eta,
            score=score,
            sharpening=sharpening,
            information=information,
            modelled=modelled,
            inflation=inflation,
            moderation=moderation,
            own_moderation=share,
            variance=variance,
            noisiness=noisiness,
            excess=squared * (squared - 2 * variance) - variance**2,
            exact=exact,
        )

    def _kept(self, rows: Rows, left: Floats) -> Floats:
        """The share of its variance that a row's residual keeps, where `left` is 1 - h.

        That is (1 - h)**2 of its own, and h (1 - h) from the other rows, or less if they are light.
        """
        if rows.weights is None:
            return left
        lighter = np.minimum(rows.at_site(self._request.sites.typical_weight) / rows.weights, 1)
        return left * (left + (1 - left) * lighter)

    def _trust(self, rows: Rows, left: Floats) -> Floats | float:
        """How far the model's part of a row's variance counts as known, in degrees of freedom."""
        known = self._request.model.likelihood.dispersion
        if self._request.model.likelihood.even_scores:
            return 1.0
        if not known:  # No other row vouches for the dispersion of one that stands nearly alone.
            return np.maximum(2 * left - 1, 0)
        if rows.weights is None:
            return 1.0
        ratio = self._request.sites.dispersion / known  # It is 1 if weights ignore the outcome.
        return rows.at_site(np.minimum(ratio, 1 / ratio))


def _share(odds: Floats, exact: Bools) -> Floats:
    """The model's share in a row's variance, from its odds."""
    return np.where(exact, 1.0, 1 - 1 / (1 + np.maximum(odds, 0)))
