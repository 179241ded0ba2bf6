"""What a finished fit asks of its family: its predictions, its margins and which tests apply."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Bools, Floats

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from commoncurve.data.sources import Source
    from commoncurve.engine.fitting.estimate import Estimate
    from commoncurve.engine.messages.rounds import Posterior
    from commoncurve.families.cox.followed import Followed
    from commoncurve.families.outcomes import Outcome
    from commoncurve.inference.margins.measures import Mean
    from commoncurve.inference.outcome import TestResult
    from commoncurve.inference.prediction.means import Asked, Predictor
    from commoncurve.model.design import Model


class Questions:
    """The part of `Family` that answers these. The defaults suit an outcome with one mean."""

    outcome: Outcome

    def figures(self, estimate: Estimate) -> dict[str, float]:
        """What the family adds to a fit's statistics."""
        return {}

    def likelihood_kind(self, estimate: Estimate) -> object:
        """Two fits' likelihoods can be compared only if this is equal."""
        return type(self.outcome)

    @property
    def scoring(self) -> tuple[str, dict[str, float]]:
        """The function of `sklearn.metrics` that scores its predictions, and its arguments."""
        return "r2_score", {}

    def uninformed(self, estimate: Estimate) -> Bools:
        """Marks the sites that can estimate nothing, for want of events."""
        return np.zeros(len(estimate.names), bool)

    def predictor(self, estimate: Estimate, source: Source, asked: Asked) -> Predictor:
        """What answers `Fit.predict`."""
        from commoncurve.inference.prediction.means import Predictor

        return Predictor(estimate, source, asked)

    def check_times(self, timed: bool, risk: bool, spelt: tuple[str, str]) -> None:
        """Refuse margins with the wrong options, which the user knows by these two names."""
        if timed or risk:
            raise CommonCurveError(
                f"{spelt[0]} and {spelt[1]} are for a Cox model, as in Surv(time, event) ~ ..."
            )

    def measure(self, estimate: Estimate, times: ArrayLike | None, risk: bool, rmst: bool) -> Mean:
        """What margins average."""
        from commoncurve.inference.margins.measures import Mean

        return Mean(estimate)

    def margins_posterior(self, posterior: Posterior | None) -> Posterior | None:
        """That of the sites' random coefficients, if margins are to be averaged over it."""
        return posterior

    def measure_of_totals(
        self, estimate: Estimate, times: ArrayLike | None, risk: bool, rmst: bool
    ) -> Mean:
        """The same, as far as is needed to report the averages that a study's sites have made."""
        return self.measure(estimate, times, risk, rmst)

    def test_proportional(self, estimate: Estimate) -> TestResult:
        raise CommonCurveError(
            "test_proportional is for Cox models, as in Surv(time, event) ~ ..., and ordinal ones."
        )

    def followed(self, estimate: Estimate, source: Source, what: str) -> Followed:
        """Some rows with their follow-up, for `what` needs it."""
        raise CommonCurveError(f"{what} is for Cox models, as in Surv(time, event) ~ ...")

    def without_baselines(self, estimate: Estimate) -> Estimate:
        """The fit with no time of any event."""
        return estimate

    def check_attributable(self) -> None:
        raise CommonCurveError("attributable() needs a family with a log link, such as 'poisson'.")

    def check_totals(self) -> None:
        """Refuse to compare each site's total outcome with that expected."""

    def check_separate_fits(self) -> None:
        """Refuse a test that rests on a fit to each site alone."""

    def check_site_curves(self, model: Model) -> None:
        """Refuse a test of whether the sites' curves differ."""

    def weighing(self, information: Floats, sizes: Floats) -> Floats:
        """What each site's scores are weighed against in a sum of their squares, (m, d, d).

        It is given their own `information`, and the sites' `sizes` in events or rows.
        """
        return information

    def weighing_alone(self, information: Floats) -> Floats:
        """The same at one site of a study, which does not know the others' information."""
        return information
