"""Events, and proportions of trials, with a logit link."""

import numpy as np
from scipy.special import xlogy

from commoncurve.families.base import LARGEST_PREDICTOR, Likelihood, Wording
from commoncurve.linalg.arrays import Bools, Floats


class Binomial(Likelihood):
    dispersion: float | None = 1.0
    counts_events = True
    two_valued = True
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

    dispersion = None
    two_valued = False
    domain = "A proportion must be from 0 to 1. For counts, write cbind(events, non_events)."
    wording = Wording("quasi-binomial", "the log odds of {response}", "log odds", "odds ratio")

    @property
    def bounded(self) -> bool:
        return True

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return 2 * (self.loss(y, eta) + xlogy(y, y) + xlogy(1 - y, 1 - y))

    def impossible(self, y: Floats) -> Bools:
        return (y < 0) | (y > 1)

    def aic(self, deviance: float, saturated: float, rows: int, parameters: float) -> float:
        return np.nan


def _odds_against(eta: Floats) -> Floats:
    return np.exp(np.clip(-eta, -LARGEST_PREDICTOR, LARGEST_PREDICTOR))
