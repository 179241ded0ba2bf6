"""The estimators for independent rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from commoncurve.engine.messages.residuals import ResidualTotals
from commoncurve.engine.messages.rounds import PRIOR_EVENTS
from commoncurve.engine.variance.base import Support, Variance
from commoncurve.engine.variance.clustered import Clustered
from commoncurve.linalg.arrays import Floats

if TYPE_CHECKING:
    from commoncurve.engine.fitting.solution import Solved


class Robust(Variance):
    """HC2, which leans on the model's variance where few events lie behind a row's fit."""

    prior_events = PRIOR_EVENTS

    def clustered(self) -> Variance:
        return Clustered(self)


class Uncorrected(Variance):
    """HC0: the squared scores as they stand. R's `coxph(robust=TRUE)` gives this."""

    corrected = False

    def clustered(self) -> Variance:
        return Clustered(self)


class Likelihood(Variance):
    """The dispersion times the information."""

    model_share = 1.0

    def modelled(self, solved: Solved) -> bool:
        """Not where the weights follow the outcome, as in a case-control sample."""
        return not solved.weights_follow_outcome

    def empirical(self) -> Variance:
        return Robust()

    def degrees(self, numerator: Floats, denominator: Floats, most: float) -> Floats:
        return np.full(numerator.shape, most)

    def curve_degrees(self, solved: Solved, total: ResidualTotals, support: Support) -> float:
        local = super().curve_degrees(solved, total, support)
        return solved.plan.model.family.modelled_degrees(solved.residual_degrees, local)


class ModelBased(Likelihood):
    """The same with no allowance for having chosen lambda, as mgcv's default errors have none."""

    def allowance(self, solved: Solved) -> float:
        return 0.0
