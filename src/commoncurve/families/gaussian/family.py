"""Measurements, fitted by least squares."""

import numpy as np

from commoncurve.data.chunk import Chunk
from commoncurve.engine.messages.residuals import ResidualTotals
from commoncurve.engine.messages.rounds import SiteSetup
from commoncurve.families.gaussian.squares import Squares
from commoncurve.families.gaussian.sweeps import Sweep, can_sweep
from commoncurve.families.links import LeastSquares
from commoncurve.families.wording import GaussianWording
from commoncurve.model.design import Model


class Gaussian(LeastSquares):
    dispersion = Squares()
    wording = GaussianWording(
        "", "the mean of {response}", "{response}", None, "residual", "in {response}"
    )
    methods = ("pooled", "projected", "plugin", "naive", "average")
    precision = 1e-7  # No later step will choose the variances again.

    def stretch(self, model: Model, setup: SiteSetup, chunk: Chunk) -> Sweep | None:
        """The sweeps hold these formulas, and not those of a subclass."""
        swept = type(self) is Gaussian and can_sweep(model, chunk)
        return Sweep(model, setup, chunk) if swept else None

    def null_deviance(self, model: Model, total: ResidualTotals) -> float:
        return self.shifted_deviance(total)

    def aic(self, deviance: float, saturated: float, rows: int, parameters: float) -> float:
        """The variance takes its most likely value, and counts as a parameter."""
        return rows * (float(np.log(2 * np.pi * deviance / rows)) + 1) + 2 * (parameters + 1)
