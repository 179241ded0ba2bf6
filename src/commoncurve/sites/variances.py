"""Estimate the variance of each row's score, which is all that the sandwich needs of a family."""

from dataclasses import dataclass

import numpy as np

from commoncurve.arrays import Bools, Floats
from commoncurve.linalg.sparse_rows import quadratic
from commoncurve.protocol.messages import ResidualsRequest
from commoncurve.sites.expansion import Expander
from commoncurve.sites.rows import Rows

# A row with less than this left of its leverage is fitted exactly.
EXACT = 1e-7
# The model's variance counts for as much as the residuals of this many events.
PRIOR_EVENTS = 10.0


@dataclass(frozen=True)
class Variances:
    """Arrays by row. `score` and `information` are s r and s w at the fit, which predicts `eta`.

    `variance` is the estimate for the score: the share `moderation` of the `modelled` variance,
    and the rest from the row's own residual. `own_variance` is the same for the site's own
    coefficients, if it `moderates_own`. `noisiness` is one over the degrees of freedom that it is
    worth. `excess` is as in `SiteResiduals`.
    """

    y: Floats
    eta: Floats
    score: Floats
    information: Floats
    modelled: Floats
    moderation: Floats
    variance: Floats
    own_variance: Floats
    noisiness: Floats
    excess: Floats
    exact: Bools


class RowVariances:
    """A row's own estimate is its squared score over 1 - h, for its leverage h (HC2).

    That says nothing where a row is fitted exactly, and little where few events lie near it: with
    none, every residual is tiny. So it is averaged with the model's variance, in the ratio of the
    events behind the row's fitted value, 1 / Var(eta), to `PRIOR_EVENTS`. The average is unbiased
    where the model's variance holds, and tends to the row's own estimate as events accrue.

    For sums over sites, such as theta's score, only theta's part of Var(eta) counts. The model
    knows nothing of clusters, so with those that serves the site's own coefficients too.
    """

    def __init__(self, request: ResidualsRequest) -> None:
        self._request, sites, design = request, request.sites, request.model.design
        self._expand, self._step = Expander(request.model, request.at), request.step.stacked()
        model = request.model
        self._moderates = not (model.likelihood.quadratic or request.modelled)
        self.moderates_own = self._moderates and not model.options.cluster
        arms = sites.z_on_x @ request.inverse
        square = arms @ sites.z_on_x.swapaxes(1, 2) + sites.inverse
        # Each site's block of the inverse of the whole penalised system.
        self._hat = design.layout.pack(request.inverse, -arms, square)

    def leverages(self, rows: Rows) -> Floats:
        """Each row's u'H^-1 u, which is its leverage for each unit of information."""
        offsets = self._request.model.design.layout.offsets
        return quadratic(self._hat, offsets, rows.site, rows.index, rows.value)

    def __call__(self, rows: Rows) -> Variances:
        request, sites = self._request, self._request.sites
        here, moved = self._expand(rows), rows.times(self._step)
        information, eta = here.information, here.eta + moved
        score = here.score - information * moved
        if request.at is not None:
            information = information * rows.at_site(sites.discount)
            eta += rows.at_site(sites.recalibration)
        modelled = rows.weighted(information) * rows.at_site(sites.dispersion)
        forms = self.leverages(rows)
        left = 1 - information * forms
        exact, noisiness = left < EXACT, 1 / np.maximum(self._kept(rows, left), EXACT)
        variance = own_variance = squared = score**2 * noisiness
        moderation = (exact | request.modelled).astype(float)
        if self._moderates:
            odds = PRIOR_EVENTS * rows.at_site(sites.noise)
            moderation = _share(odds * (forms - rows.own_forms(sites.inverse)), exact)
            if self.moderates_own:
                share = _share(odds * forms, exact)
                own_variance = squared + share * (modelled - squared)
                noisiness *= 1 - share * (2 - share) * self._trust(rows, left)
        if moderation.any():
            variance = squared + moderation * (modelled - squared)
            noisiness[exact], squared[exact] = 1 / sites.degrees[rows.site[exact]], variance[exact]
        return Variances(
            y=here.y,
            eta=eta,
            score=score,
            information=information,
            modelled=modelled,
            moderation=moderation,
            variance=variance,
            own_variance=own_variance,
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
        if not known:  # No other row vouches for the dispersion of one that stands nearly alone.
            return np.maximum(2 * left - 1, 0)
        if rows.weights is None:
            return 1.0
        ratio = self._request.sites.dispersion / known  # It is 1 if weights ignore the outcome.
        return rows.at_site(np.minimum(ratio, 1 / ratio))


def _share(odds: Floats, exact: Bools) -> Floats:
    """The model's share in a row's variance, from its odds."""
    return np.where(exact, 1.0, 1 - 1 / (1 + np.maximum(odds, 0)))
