"""A quantile of the outcome, by the check loss smoothed with a normal kernel.

For the residual r = y - eta, the quantile tau and the bandwidth h,

    loss = r (tau - Phi(-r / h)) + h phi(r / h),   score = tau - Phi(-r / h),

and the information is phi(r / h) / h, whose mean is the density of y at its quantile.
"""

from copy import copy

import numpy as np
from scipy.special import ndtr, ndtri, owens_t

from commoncurve.families.base import Reshaping, Wording
from commoncurve.families.gaussian import Gaussian
from commoncurve.linalg.arrays import Floats

# A row's information gains this times its score over its distance from the fit: under 1% in all.
# A Newton step is then bounded where no row lies near the fit, whatever the outcome's scale there.
TAIL = 0.002
# A bandwidth of this many steps of a rounded outcome leaves ripples of 1% of a step in a quantile.
PER_STEP = 0.4
# A row's kernel has at least this share of the variance of its fitted value.
INDUCED = 0.5
# The bandwidth narrows by at most this factor at once, so that a Newton step can follow it.
NARROWING = 3.0
# It stands once it would change by less than this share.
SETTLED = 0.15


def _normal(z: Floats) -> Floats:
    return np.exp(-0.5 * z * z) / np.sqrt(2 * np.pi)


class LeastSquaresStart(Gaussian):
    """A quantile fit before it has a bandwidth. Its shape begins with the `step` of `Quantile`.

    No residual counts for more than its `reach`, so that a wild outcome cannot spoil the start.
    """

    quadratic = False
    shifts_alike = False
    even_scores = True
    shape_sums = 2

    def __init__(self, quantile: float = 0.5, step: float = 0.0, reach: float = 0.0) -> None:
        self.quantile, self.step, self._reach = quantile, step, reach or np.inf
        name = _percentile(quantile)
        self.wording = Wording(
            f"{name} regression".replace(" percentile", "-percentile"),
            f"the {name} of {{response}}",
            f"{name} of {{response}}",
            residual="standardised score",
        )

    def given(self, quantile: float | None, shape: tuple[float, ...]) -> "LeastSquaresStart":
        kind = Quantile if len(shape) > 2 else LeastSquaresStart
        return kind(quantile or self.quantile, *shape)

    def shape_terms(self, y: Floats, eta: Floats, leverage: Floats | float) -> list[Floats]:
        return [np.ones_like(y), self.expansion(y, eta)[1] ** 2]

    def expansion(self, y: Floats, eta: Floats) -> tuple[Floats, Floats, Floats]:
        return super().expansion(np.clip(y, eta - self._reach, eta + self._reach), eta)

    def reshaped(self, sums: Floats, rows: int, edf: float, explained: float) -> Reshaping | None:
        """Begin with a wide kernel, at the quantile that normal residuals would have."""
        sd = np.sqrt(max(sums[1] - explained, 1e-12 * sums[1]) / sums[0])
        return self._narrowed(sd, NARROWING * sd / 2, rows, edf, 0.0)

    def aic(self, deviance: float, saturated: float, rows: int, parameters: float) -> float:
        return np.nan

    def _narrowed(self, sd: float, last: float, rows: int, edf: float, spread: float) -> Reshaping:
        """The bandwidth for residuals of this `sd`. The fit is now ndtri(tau) * `spread` high."""
        wanted = np.hypot(sd * ((edf + np.log(rows)) / rows) ** 0.4, PER_STEP * self.step)
        bandwidth, z = float(max(wanted, last / NARROWING)), ndtri(self.quantile)
        smoothed = np.hypot(sd, bandwidth)
        shape = (self.step, bandwidth, float(_normal(z) / smoothed))
        return Reshaping(shape, float(z * (smoothed - spread)))


class Quantile(LeastSquaresStart):
    """The shape is the `step` to which y is rounded, the `bandwidth`, and the mean `density`."""

    def __init__(self, quantile: float, step: float, bandwidth: float, density: float) -> None:
        super().__init__(quantile, step)
        self.bandwidth, self.density = bandwidth, density
        self._widths: Floats | float = bandwidth
        self._blur: Floats | float = 0.0
        self.unit = quantile * (1 - quantile) / density  # It moves the log odds of y < eta by 1.
        self.roughness = 1 / (2 * np.sqrt(np.pi) * bandwidth * density) - 1
        self.coarse = 2 * (PER_STEP * step) ** 2 > bandwidth**2
        z = ndtri(quantile)
        blur = min(float(bandwidth * density / _normal(z)), 1.0)  # Its share of the smoothed SD.
        self.score_variance = quantile * (1 - quantile) - 2 * owens_t(
            z, blur / np.sqrt(2 - blur**2)
        )

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        """Twice the check loss itself."""
        return 2 * (y - eta) * (self.quantile - (y < eta))

    def loss(self, y: Floats, eta: Floats) -> Floats:
        return self.expansion(y, eta)[0]

    def derivatives(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        return self.expansion(y, eta)[1:]

    def expansion(self, y: Floats, eta: Floats) -> tuple[Floats, Floats, Floats]:
        z = (y - eta) / self._widths
        score, kernel = self.quantile - ndtr(-z), _normal(z)
        information = (kernel + TAIL * np.abs(score) / np.sqrt(1 + z * z)) / self._widths
        return self._widths * (z * score + kernel), score, information

    def for_rows(self, leverage: Floats | None) -> "Quantile":
        """A row whose fit is less certain than the kernel is wide takes a wider one.

        That is Brown and Wang's (2005) induced smoothing. The loss of a rare level is then smooth
        on the scale of its error, and does not hang on the one row nearest the fit.
        """
        if leverage is None:
            return self
        found = copy(self)
        found._blur = leverage * (self.score_variance / self.density**2)
        found._widths = np.sqrt(np.maximum(self.bandwidth**2, INDUCED * found._blur))
        return found

    def sharpening(self, y: Floats, eta: Floats) -> Floats:
        """The kernel, and the error in a site's own coefficients, each blur the outcome's law.

        That moves a quantile outwards, and more where the spread is small, so it tilts the curve.
        Blurring twice as much doubles the bias, and the difference takes it out (Tukey's twicing).
        """
        residual, wider = y - eta, np.sqrt(2 * self._widths**2 + self._blur)
        return ndtr(-residual / wider) - ndtr(-residual / self._widths)

    def residual(self, y: Floats, eta: Floats) -> Floats:
        return self.derivatives(y, eta)[0] / np.sqrt(self.quantile * (1 - self.quantile))

    def shape_terms(self, y: Floats, eta: Floats, leverage: Floats | float) -> list[Floats]:
        return [np.ones_like(y), _normal((y - eta) / self._widths) / self._widths]

    def reshaped(self, sums: Floats, rows: int, edf: float, explained: float) -> Reshaping | None:
        """The residuals' SD is that of a normal law with their density at this quantile.

        So a long tail on the other side, or a wild value, does not widen the kernel.
        """
        last = self.bandwidth
        spread = float(_normal(ndtri(self.quantile)) * sums[0] / sums[1])
        found = self._narrowed(np.sqrt(max(spread**2 - last**2, 0)), last, rows, edf, spread)
        return None if abs(np.log(found.shape[1] / last)) < SETTLED else found

    def figures(self, dispersion: float) -> dict[str, float]:
        return {"bandwidth": self.bandwidth}


def _percentile(quantile: float) -> str:
    if quantile == 0.5:
        return "median"
    number = f"{100 * quantile:g}"
    plain = "." in number or number[-2:-1] == "1"
    ending = "th" if plain else {"1": "st", "2": "nd", "3": "rd"}.get(number[-1], "th")
    return f"{number}{ending} percentile"
