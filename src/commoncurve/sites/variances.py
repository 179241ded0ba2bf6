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
    and the rest from the row's own residual. `noisiness` is one over the degrees of freedom that
    the estimate is worth. `excess` is as in `SiteResiduals`.
    """

    y: Floats
    eta: Floats
    score: Floats
    information: Floats
    modelled: Floats
    moderation: Floats
    variance: Floats
    noisiness: Floats
    excess: Floats
    exact: Bools


class RowVariances:
    """A row's own estimate is its squared score over 1 - h, for its leverage h (HC2).

    That says nothing where a row is fitted exactly, and little where few events lie near it: with
    none, every residual is tiny. So it is averaged with the model's variance, in the ratio of the
    events behind the row's fitted value, 1 / Var(eta), to `PRIOR_EVENTS`. The average is unbiased
    where the model's variance holds, and tends to the row's own estimate as events accrue.
    """

    def __init__(self, request: ResidualsRequest) -> None:
        self._request, sites, layout = request, request.sites, request.model.design.layout
        self._expand, self._step = Expander(request.model, request.at), request.step.stacked()
        arms = sites.z_on_x @ request.inverse
        through_theta = arms @ sites.z_on_x.swapaxes(1, 2)
        # Each site's block of the inverse of the whole penalised system, and theta's part in it.
        self._hat = layout.pack(request.inverse, -arms, through_theta + sites.inverse)
        if request.model.options.cluster and not request.model.likelihood.quadratic:
            self._theta_hat = layout.pack(request.inverse, -arms, through_theta)

    def leverages(self, rows: Rows, hat: Floats | None = None) -> Floats:
        """Each row's u'H^-1 u, which is its leverage for each unit of information."""
        offsets, hat = self._request.model.design.layout.offsets, self._hat if hat is None else hat
        return quadratic(hat, offsets, rows.site, rows.index, rows.value)

    def __call__(self, rows: Rows) -> Variances:
        request, site = self._request, rows.site
        sites, here, moved = request.sites, self._expand(rows), rows.times(self._step)
        information, eta = here.information, here.eta + moved
        score = here.score - information * moved
        if request.at is not None:
            information, eta = information * sites.discount[site], eta + sites.recalibration[site]
        modelled = rows.weighted(information) * sites.dispersion[site]
        forms = self.leverages(rows)
        left = 1 - information * forms
        exact = left < EXACT
        if rows.weights is not None:  # The fit's own noise is that of rows of the typical weight.
            left *= left + (1 - left) * sites.typical_weight[site] / rows.weights
        noisiness = 1 / np.maximum(left, EXACT)
        own = score**2 * noisiness
        moderation = self._moderation(rows, forms, exact)
        variance = own
        if moderation.any():
            variance = own + moderation * (modelled - own)
            noisiness *= (1 - moderation) ** 2
            noisiness[exact], own[exact] = 1 / sites.degrees[site[exact]], variance[exact]
        if rows.weights is not None:
            # A heavy row's residual moves with the estimate, which keeps their ratio from growing.
            light = sites.noise[site] / sites.dispersion[site] / rows.weights
            noisiness *= np.where(exact, 1.0, np.maximum(light * (2 - light), 0))
        excess = own * (own - 2 * variance) - variance**2
        return Variances(
            here.y,
            eta,
            score,
            information,
            modelled,
            moderation,
            variance,
            noisiness,
            excess,
            exact,
        )

    def _moderation(self, rows: Rows, forms: Floats, exact: Bools) -> Floats:
        model = self._request.model
        if self._request.modelled:
            return np.ones(len(forms))
        if model.likelihood.quadratic:
            return exact.astype(float)
        if model.options.cluster:
            # The model knows nothing of clusters, so a site's own few events do not call for it.
            forms = self.leverages(rows, self._theta_hat)
        doubt = PRIOR_EVENTS * np.maximum(forms, 0) * self._request.sites.noise[rows.site]
        return np.where(exact, 1.0, doubt / (1 + doubt))
