"""A quantile of the outcome, by the check loss smoothed with a normal kernel.

For the residual r = y - eta, the quantile tau and the bandwidth h,

    loss = r (tau - Phi(-r / h)) + h phi(r / h),   score = tau - Phi(-r / h),

and the information is phi(r / h) / h, whose mean is the density of y at its quantile.
"""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.special import ndtr, ndtri, owens_t

from commoncurve.engine.fitting.plan import Reshaping
from commoncurve.engine.sites.expansion import Expansion, Predictors
from commoncurve.engine.sites.rows import Rows
from commoncurve.errors import CommonCurveError
from commoncurve.families.base import Family, ObservedInformation
from commoncurve.families.links import LeastSquares
from commoncurve.families.quantile import density, limits
from commoncurve.families.quantile.signs import SignExpansion, Signs
from commoncurve.families.wording import QuantileWording
from commoncurve.linalg.arrays import Floats

if TYPE_CHECKING:
    from commoncurve.engine.fitting.census import Census
    from commoncurve.engine.fitting.estimate import Estimate
    from commoncurve.engine.fitting.plan import Plan
    from commoncurve.engine.fitting.solution import SitesSolved
    from commoncurve.engine.fitting.working import Working
    from commoncurve.engine.messages.rounds import BiasReduction, SiteResiduals, SiteSetup
    from commoncurve.engine.messages.totals import WorkingTotals
    from commoncurve.model.design import Model
    from commoncurve.model.formula.syntax import Formula, Variable

# The start takes outcomes within this many times the range of their middle 90%.
WILD_RANGES = 10.0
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


class AnyQuantile(ObservedInformation, LeastSquares):
    """What holds at every stage of a fit. A shape begins with the `step` to which y is rounded."""

    disclosure = density.OfQuantile()
    shape_sums = 2
    quantile: float

    def __init__(self, quantile: float, step: float) -> None:
        self.quantile, self.step, name = quantile, step, _percentile(quantile)
        self.wording = QuantileWording(
            f"{name} regression".replace(" percentile", "-percentile"),
            f"the {name} of {{response}}",
            f"{name} of {{response}}",
            residual="standardised score",
        )

    def at_quantile(self, quantile: float | None) -> Family:
        if quantile is None:
            raise CommonCurveError("family='quantile' needs quantile=.")
        if not 0 < quantile < 1:
            raise CommonCurveError(
                f"quantile must lie between 0 and 1, such as 0.9, not {quantile:g}."
            )
        return LeastSquaresStart(quantile)

    def with_shape(self, shape: tuple[float, ...]) -> Family:
        """The start has a step and a reach, and the fit a step, a bandwidth and a density."""
        stage = Quantile if len(shape) == 3 else LeastSquaresStart
        return stage(self.quantile, *shape)

    def tallied(self, formula: Formula) -> tuple[Variable, ...]:
        return (formula.response,)

    def first_shape(self, census: Census) -> tuple[float, ...]:
        limits.check_tail(self.quantile, int(census.survey.counts.rows.sum()))
        if (counts := census.survey.responses) is None:
            return ()
        limits.check_heaping(self.quantile, counts.heap(self.quantile))
        return counts.step, WILD_RANGES * float(np.ptp(counts.quantiles([0.05, 0.95])))

    def start(self, census: Census) -> tuple[Floats, float]:
        """The median of all rows, since one wild outcome could move any mean."""
        rows, counts = census.survey.counts.rows, census.survey.responses
        assert counts is not None
        level = float(counts.quantiles([0.5])[0] - census.offsets().sum() / rows.sum())
        return np.full(len(rows), level), level

    def start_from_totals(
        self, model: Model, totals: WorkingTotals
    ) -> tuple[float, tuple[float, ...]]:
        limits.check_heaping(self.quantile, totals.heaped / totals.rows)
        return super().start_from_totals(model, totals)[0], (totals.steps / totals.rows,)

    def further_totals(self, working: Working) -> dict[str, float]:
        if (counts := working.plan.survey.responses) is None:
            return {}
        rows = float(working.plan.rows.sum())
        return {"steps": counts.step * rows, "heaped": counts.heap(self.quantile) * rows}

    def bias_reduction(self, proposed: BiasReduction) -> None:
        """A sign has no mean to bias."""

    def aic(self, deviance: float, saturated: float, rows: int, parameters: float) -> float:
        return np.nan

    def _narrowed(self, sd: float, last: float, rows: int, edf: float, spread: float) -> Reshaping:
        """The bandwidth for residuals of this `sd`. The fit is now ndtri(tau) * `spread` high."""
        wanted = np.hypot(sd * ((edf + np.log(rows)) / rows) ** 0.4, PER_STEP * self.step)
        bandwidth, z = float(max(wanted, last / NARROWING)), ndtri(self.quantile)
        smoothed = np.hypot(sd, bandwidth)
        shape = (self.step, bandwidth, float(_normal(z) / smoothed))
        return Reshaping(shape, float(z * (smoothed - spread)))


class LeastSquaresStart(AnyQuantile):
    """Before there is a bandwidth. No residual counts for more than `reach`, however wild."""

    def __init__(self, quantile: float = 0.5, step: float = 0.0, reach: float = 0.0) -> None:
        super().__init__(quantile, step)
        self._reach = reach or np.inf

    def shape_terms(self, y: Floats, eta: Floats, leverage: Floats | float) -> list[Floats]:
        return [np.ones_like(y), self.expansion(y, eta)[1] ** 2]

    def expansion(self, y: Floats, eta: Floats) -> tuple[Floats, Floats, Floats]:
        return super().expansion(np.clip(y, eta - self._reach, eta + self._reach), eta)

    def reshaped(self, sums: Floats, rows: int, edf: float, explained: float) -> Reshaping | None:
        """Begin with a wide kernel, at the quantile that normal residuals would have."""
        sd = np.sqrt(max(sums[1] - explained, 1e-12 * sums[1]) / sums[0])
        return self._narrowed(sd, NARROWING * sd / 2, rows, edf, 0.0)

    def replanned(self, plan: Plan, shape: tuple[float, ...], totals: WorkingTotals) -> Plan:
        """REML takes the noise in b to follow A, and a quantile's does not.

        A stretch of the curve with no row near it has no information, but its scores are as large
        as any, and would pass for a signal. So REML is shown the information of least squares.
        """
        return replace(plan.with_shape(shape), even_matrix=totals.matrix / totals.information)

    def next_setup(self, solution: SitesSolved) -> SiteSetup:
        return density.with_leverages(solution.working, solution.site_noise.typical_weight)

    def bend_to_next(self, bend: Floats) -> Floats:
        """The check loss is in other units than a sum of squares, so the two say nothing."""
        return np.zeros_like(bend)


class Quantile(AnyQuantile):
    """The shape is the `step`, the kernel's `bandwidth`, and the mean `density` at the quantile."""

    left_after = Family.left_after
    working_response = Family.working_response

    def __init__(self, quantile: float, step: float, bandwidth: float, density: float) -> None:
        """`density` is that of the residuals at 0, and `bandwidth` is the kernel's SD."""
        super().__init__(quantile, step)
        self.bandwidth, self.density = bandwidth, density
        self._widths: Floats | float = bandwidth
        self._blur: Floats | float = 0.0
        self.unit = quantile * (1 - quantile) / density  # It moves the log odds of y < eta by 1.
        self.roughness = 1 / (2 * np.sqrt(np.pi) * bandwidth * density) - 1
        z = ndtri(quantile)
        blur = min(float(bandwidth * density / _normal(z)), 1.0)  # Its share of the smoothed SD.
        self.score_variance = quantile * (1 - quantile) - 2 * owens_t(
            z, blur / np.sqrt(2 - blur**2)
        )
        self.dispersion = Signs(self.score_variance)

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

    def expand(self, rows: Rows, at: Predictors) -> Expansion:
        law = self.for_rows(rows)
        loss, score, information = map(rows.counted, law.expansion(at.y, at.eta))
        both = (score, information, score, information)
        return SignExpansion(rows, at, loss, *both, 0.0, law.sharpening)

    def for_rows(self, rows: Rows) -> Self:
        """A row whose fit is less certain than the kernel is wide takes a wider one.

        That is Brown and Wang's (2005) induced smoothing. The loss of a rare level is then smooth
        on the scale of its error, and does not hang on the one row nearest the fit.
        """
        if rows.leverage is None:
            return self
        found = copy(self)
        found._blur = rows.leverage * (self.score_variance / self.density**2)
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

    def further_totals(self, working: Working) -> dict[str, float]:
        sharpness = float(working.weights @ density.sharpness(working))
        return super().further_totals(working) | {"sharpness": sharpness}

    def retunes_variances(self, model: Model) -> bool:
        """A site's information is rough, so it never quite matches the noise of its scores."""
        return True

    def borrowed(self, working: Working) -> Floats:
        return density.borrowed_shares(working)

    def own_inverse(self, solution: SitesSolved, sums: SiteResiduals) -> Floats:
        if sums.own_squares is None:
            return super().own_inverse(solution, sums)
        return density.steadied_inverse(solution, sums.own_squares)

    def modelled_degrees(self, residual: float, local: float) -> float:
        """The information is itself estimated from the rows nearby."""
        return local

    def figures(self, estimate: Estimate) -> dict[str, float]:
        return {"bandwidth": self.bandwidth}

    @property
    def scoring(self) -> tuple[str, dict[str, float]]:
        return "d2_pinball_score", {"alpha": self.quantile}

    def check_site_curves(self, model: Model) -> None:
        if 2 * (PER_STEP * self.step) ** 2 > self.bandwidth**2:  # Rounding sets the bandwidth.
            raise CommonCurveError(
                f"{model.formula.response.label!r} is rounded too coarsely for test_common_curve: "
                "where a site's quantile lies between two values would pass for a curve of its own."
            )


def _percentile(quantile: float) -> str:
    if quantile == 0.5:
        return "median"
    number = f"{100 * quantile:g}"
    plain = "." in number or number[-2:-1] == "1"
    ending = "th" if plain else {"1": "st", "2": "nd", "3": "rd"}.get(number[-1], "th")
    return f"{number}{ending} percentile"
