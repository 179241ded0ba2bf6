"""The check loss, smoothed with a normal kernel.

For the residual r = y - eta, the quantile tau and the bandwidth h,

    loss = r (tau - Phi(-r / h)) + h phi(r / h),   score = tau - Phi(-r / h),

and the information is phi(r / h) / h, whose mean is the density f of y at its quantile.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from commoncurve.linalg.arrays import Floats
from commoncurve.model.design import Model

# A row's information gains this times its score over its distance from the fit: under 1% in all.
# A Newton step is then bounded where no row lies near the fit, whatever the outcome's scale there.
TAIL = 0.002
# A bandwidth of this many steps of a rounded outcome leaves ripples of 1% of a step in a quantile.
PER_STEP = 0.4
# A bandwidth narrows by at most this factor at once, so that a Newton step can follow it.
NARROWING = 3.0


def normal(z: Floats) -> Floats:
    return np.exp(-0.5 * z * z) / np.sqrt(2 * np.pi)


def roughness(shares: Floats) -> Floats:
    """The squared coefficient of variation of a row's information, where hf has these values."""
    return 1 / (2 * np.sqrt(np.pi) * shares) - 1


def is_coarse(step: float, bandwidth: float) -> bool:
    """Whether rounding, more than the noise, sets the bandwidth."""
    return 2 * (PER_STEP * step) ** 2 > bandwidth**2


def is_exact(model: Model) -> bool:
    """Whether the estimate is to minimise the check loss itself.

    REML and random effects need a smooth loss, and so does an outcome that is coarsely rounded. A
    study, whose shape has no scale, cannot spare the rounds.
    """
    penalised = model.options.mixed or any(s.penalty != 0 for s in model.formula.smoothed)
    return len(model.shape) > 3 and not (penalised or is_coarse(*model.shape[:2]))


@dataclass(frozen=True)
class Kernel:
    """`widths` has each row's h, or one for all. `tail` is as for `TAIL`."""

    quantile: float
    widths: Floats | float
    tail: float = TAIL

    @property
    def variance(self) -> float:
        """That of a score that is not smoothed."""
        return self.quantile * (1 - self.quantile)

    def score(self, residuals: Floats) -> Floats:
        return np.asarray(self.quantile - ndtr(-residuals / self.widths))

    def expansion(self, residuals: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """The loss, the score, the information and phi(r / h)."""
        z, score = residuals / self.widths, self.score(residuals)
        heights = normal(z)
        information = (heights + self.tail * np.abs(score) / np.sqrt(1 + z * z)) / self.widths
        return self.widths * (z * score + heights), score, information, heights
