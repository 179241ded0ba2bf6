"""Events, and proportions of trials, with a logit link."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.special import xlogy

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.messages.totals import WorkingTotals
from commoncurve.families.base import Family
from commoncurve.families.dispersion import Dispersion, Known, OfCounts
from commoncurve.families.distribution import LARGEST_PREDICTOR
from commoncurve.families.outcomes import Events, Outcome, Shares
from commoncurve.families.wording import TrialsWording, Wording
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.model.design import Model
from commoncurve.model.formula.syntax import Formula


class Binomial(Family):
    outcome: Outcome = Events()
    dispersion: Dispersion = Known()
    domain = (
        "A binomial outcome must be 0 or 1, a boolean, or text with two values. For counts of "
        "trials, write cbind(events, non_events)."
    )
    # Matched pairs, where q / n is a half, inflate a small log odds ratio by a third.
    small_site_bias = 4 / 3
    wording = Wording(
        "logistic", "the log odds that {response} is {event}", "log odds", "odds ratio"
    )

    def link(self, mean: Floats) -> Floats:
        return np.log(mean / (1 - mean))

    def mean(self, eta: Floats) -> Floats:
        return 1 / (1 + _odds_against(eta))

    def slope(self, eta: Floats) -> Floats:
        odds = _odds_against(eta)
        return odds / (1 + odds) ** 2

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return 2 * self.loss(y, eta)

    def loss(self, y: Floats, eta: Floats) -> Floats:
        return np.maximum(eta, 0) - y * eta + np.log(1 + _odds_against(np.abs(eta)))

    def impossible(self, y: Floats) -> Bools:
        return (y != 0) & (y != 1)

    def derivatives(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        odds = _odds_against(eta)
        mean = 1 / (1 + odds)
        return y - mean, odds * mean * mean

    def expansion(self, y: Floats, eta: Floats) -> tuple[Floats, Floats, Floats]:
        """log(1 + exp(eta)) is (eta - log w) / 2, which spares a second exponential."""
        score, information = self.derivatives(y, eta)
        if np.abs(eta).max(initial=0.0) > LARGEST_PREDICTOR:
            return self.loss(y, eta), score, information
        return (0.5 - y) * eta - 0.5 * np.log(information), score, information

    def pseudo_row(self, y: Floats, score: Floats, information: Floats) -> tuple[Floats, Floats]:
        """Half an event in one further trial."""
        return score + (0.5 - y), information

    def aic(self, deviance: float, saturated: float, rows: int, parameters: float) -> float:
        return deviance + saturated + 2 * parameters


class QuasiBinomial(Binomial):
    """y is the share of a row's trials that were events, and all that is returned is for one trial.

    Trials of one row are seldom independent, so the dispersion is estimated.
    """

    outcome = Shares()
    dispersion = OfCounts()
    domain = "A proportion must be from 0 to 1. For counts, write cbind(events, non_events)."
    wording = TrialsWording(
        "quasi-binomial", "the log odds of {response}", "log odds", "odds ratio"
    )

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return 2 * (self.loss(y, eta) + xlogy(y, y) + xlogy(1 - y, 1 - y))

    def impossible(self, y: Floats) -> Bools:
        return (y < 0) | (y > 1)

    def aic(self, deviance: float, saturated: float, rows: int, parameters: float) -> float:
        return np.nan

    def faults(
        self, formula: Formula, numbers: Mapping[str, Floats]
    ) -> Iterator[tuple[str, Bools, str]]:
        if formula.non_events is None:
            return super().faults(formula, numbers)
        return (
            (v.label, numbers[v.label] < 0, "A count cannot be negative.") for v in formula.outcomes
        )

    def unobserved(
        self, formula: Formula, numbers: Mapping[str, Floats]
    ) -> list[tuple[str, Bools]]:
        if formula.non_events is None:
            return []
        return [
            ("no trials", numbers[formula.response.label] + numbers[formula.non_events.label] == 0)
        ]

    def retunes(self, model: Model) -> bool:
        """The trials of one row are often correlated in a way that one dispersion misses."""
        return super().retunes(model) or model.formula.non_events is not None

    def exposure(self, model: Model, totals: WorkingTotals) -> float | None:
        return totals.trials if model.formula.non_events else None

    def figures(self, estimate: Estimate) -> dict[str, float]:
        return {} if estimate.exposure is None else {"trials": estimate.exposure}


def _odds_against(eta: Floats) -> Floats:
    return np.exp(np.clip(-eta, -LARGEST_PREDICTOR, LARGEST_PREDICTOR))
