"""Losses that add over sites but not over rows, because they condition each site's level away.

Cox's partial likelihood is one, and so is the conditional likelihood of matched sets. Each is a
Poisson likelihood with free levels profiled out, and speaks as that does.

Such a loss knows nothing of a site's intercept, but the design has one. So the information gives
that column the site's own sum of weights, and leaves it unrelated to the other columns once they
are centred. Eliminating it then changes nothing.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from commoncurve.engine.messages.rounds import Posterior
from commoncurve.engine.sites.averaged import Spread
from commoncurve.engine.sites.expansion import Expansion, Predictors
from commoncurve.engine.sites.rows import Rows
from commoncurve.errors import CommonCurveError
from commoncurve.families.dispersion import Known
from commoncurve.families.observed import ObservedInformation
from commoncurve.families.poisson import Poisson
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.model.design import Design, Model
from commoncurve.model.placing import with_frailties
from commoncurve.model.terms import AnyTerm
from commoncurve.model.terms.linear import INTERCEPT

if TYPE_CHECKING:
    from commoncurve.engine.fitting.census import Census
    from commoncurve.engine.fitting.estimate import Estimate
    from commoncurve.engine.messages.totals import WorkingTotals
    from commoncurve.model.options import Options


class Stratified(ObservedInformation, Poisson):
    """A new one gives `expand`, which is handed whole sites and returns a `SiteExpansion`.

    It can take frailties once that gives `beyond_rows`.
    """

    dispersion = Known()
    halvings = 2  # Its design is dense.
    quadrature_columns = 0
    unreported = (INTERCEPT,)

    def check_options(self, options: Options) -> None:
        if options.intercept == "common":
            raise CommonCurveError(
                f"A {self.wording.model} model cannot have intercept={options.intercept!r}: each "
                "site's baseline hazard holds its level already. Leave out intercept=, or leave "
                "out site= for one baseline."
            )

    def placed(self, options: Options, named_sites: bool) -> Options:
        return with_frailties(options, named_sites)

    def idle_sites(self, census: Census) -> dict[str, str]:
        """None: a site with no events has no intercept to fit, and counts in any average risk."""
        response = census.formula.response.label
        _check_events(census.sums(response).sum(), response, census.levels)
        return {}

    def expand_spread(
        self, rows: Rows, at: Predictors, spread: Spread, fixed: Floats | None
    ) -> Expansion:
        """Each row's relative risk is its posterior mean. No bias is reduced."""
        shift = np.log(spread.mean(np.exp(spread.moves)))
        return self.expand(
            rows, Predictors(at.model, at.y, at.eta + shift, at.previous + shift, None)
        )

    def margins_posterior(self, posterior: Posterior | None) -> None:
        """A site's baseline is fitted at the posterior mean of its slopes, so is used there."""

    def design(self, terms: list[AnyTerm]) -> Design:
        return Design(terms, dense=True)

    def start(self, census: Census) -> tuple[Floats, float]:
        return np.zeros(len(census.survey.names)), 0.0

    def level_from_totals(self, model: Model, totals: WorkingTotals) -> float:
        _check_events(totals.outcome, model.formula.response.label, model.levels)
        return 0.0

    def likelihood_kind(self, estimate: Estimate) -> object:
        """It is conditional on what each site holds."""
        return type(self), estimate.names

    def uninformed(self, estimate: Estimate) -> Bools:
        if estimate.site_events is None:  # A study does not know them.
            return super().uninformed(estimate)
        return np.asarray(estimate.site_events == 0)


@dataclass(frozen=True)
class SiteExpansion(Expansion):
    """The `loss` is by row, though only its sum over a site means anything."""

    def recalibrated(self) -> tuple[Floats, Floats]:
        return self.plain_score, self.plain_information

    def bend(self) -> Floats:
        at = self.at
        before = at.model.family.expand(self.rows, replace(at, eta=at.previous))
        return self.loss - before.loss + before.plain_score * (at.eta - at.previous)

    def residuals(self, eta: Floats) -> Floats:
        """Each row's outcome less what was expected of it."""
        return self.plain_score / self.rows.weighted(np.ones(len(eta)))

    def totals(self, eta: Floats) -> dict[str, float]:
        return {"deviance": 2 * float(self.loss.sum())}


def _check_events(events: float, response: str, levels: dict[str, list[str]]) -> None:
    if events < 0.5:
        censored = levels.get(response, ["false"])[0]
        raise CommonCurveError(
            f"There are no events: {response!r} is {censored} in every row used."
        )
