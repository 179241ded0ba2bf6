"""A quantile of the outcome, by the smoothed check loss of `kernel`.

A fit goes through stages: least squares, then kernels that narrow and come to follow the local
scale of `spread`, and at last, if nothing is penalised, the `exact` minimum.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from msgspec import structs
from scipy.special import ndtri, owens_t

from commoncurve.engine.fitting.plan import Reshaping
from commoncurve.engine.fitting.steps import squared_lengths
from commoncurve.engine.sites.expansion import Expansion, Predictors
from commoncurve.engine.sites.rows import Rows
from commoncurve.errors import CommonCurveError
from commoncurve.families.base import Family
from commoncurve.families.links import LeastSquares
from commoncurve.families.observed import ObservedInformation
from commoncurve.families.quantile import density, exact, limits, spread
from commoncurve.families.quantile.kernel import (
    NARROWING,
    PER_STEP,
    TAIL,
    Kernel,
    is_coarse,
    is_exact,
    normal,
    roughness,
)
from commoncurve.families.quantile.signs import SignExpansion, Signs
from commoncurve.families.wording import QuantileWording
from commoncurve.linalg.arrays import Floats

if TYPE_CHECKING:
    from commoncurve.engine.fitting.census import Census
    from commoncurve.engine.fitting.estimate import Estimate
    from commoncurve.engine.fitting.plan import Plan
    from commoncurve.engine.fitting.solution import SitesSolved, Solution
    from commoncurve.engine.fitting.working import Working
    from commoncurve.engine.messages.exchange import Exchange
    from commoncurve.engine.messages.residuals import SiteResiduals
    from commoncurve.engine.messages.rounds import BiasReduction, Point
    from commoncurve.engine.messages.totals import WorkingTotals
    from commoncurve.model.design import Model
    from commoncurve.model.formula.syntax import Formula, Variable

# The start takes outcomes within this many times the range of their middle 90%.
WILD_RANGES = 10.0
# A row's kernel has at least this share of the variance of its fitted value.
INDUCED = 0.5
# The bandwidth stands once it would change by less than this share, and each scale by twice that.
SETTLED = 0.15


class AnyQuantile(ObservedInformation, LeastSquares):
    """What holds at every stage of a fit. A shape begins with the `step` to which y is rounded."""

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
        """The start has a step and a reach, and the fit at least three numbers."""
        stage = Quantile if len(shape) >= 3 else LeastSquaresStart
        return stage(self.quantile, *shape)

    def tallied(self, formula: Formula) -> tuple[Variable, ...]:
        return (formula.response,)

    def first_shape(self, census: Census) -> tuple[float, ...]:
        limits.check_tail(self.quantile, int(census.survey.counts.rows.sum()))
        if census.options.mixed:
            limits.check_site_tails(self.quantile, float(census.survey.counts.rows.mean()))
        counts = census.survey.responses
        assert counts is not None
        limits.check_values(len(counts.values))
        return counts.step, WILD_RANGES * float(np.ptp(counts.quantiles([0.05, 0.95])))

    def start(self, census: Census) -> tuple[Floats, float]:
        """The median of all rows, since one wild outcome could move any mean."""
        rows, counts = census.survey.counts.rows, census.survey.responses
        assert counts is not None
        level = float(counts.quantiles([0.5])[0] - census.offsets().sum() / rows.sum())
        return np.full(len(rows), level), level

    def beyond_totals(self) -> str:
        """Each row's bandwidth follows a scale that is shrunk across the sites."""
        return "a quantile"

    def bias_reduction(self, proposed: BiasReduction) -> None:
        """A sign has no mean to bias."""

    def aic(self, deviance: float, saturated: float, rows: int, parameters: float) -> float:
        return np.nan

    def _narrowed(self, sd: float, last: float, rows: int, edf: float, whole: float) -> Reshaping:
        """The bandwidth for residuals of this `sd`. The fit is now ndtri(tau) * `whole` high."""
        wanted = np.hypot(sd * ((edf + np.log(rows)) / rows) ** 0.4, PER_STEP * self.step)
        bandwidth, z = float(max(wanted, last / NARROWING)), ndtri(self.quantile)
        smoothed = np.hypot(sd, bandwidth)
        shape = (self.step, bandwidth, float(normal(z) / smoothed))
        return Reshaping(shape, float(z * (smoothed - whole)))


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

    def reshaped_by_site(self, solution: Solution, reshaping: Reshaping | None) -> Reshaping | None:
        """The scale starts at that of normal residuals."""
        assert reshaping is not None
        scale = 0.12 / reshaping.shape[2]
        shape = (*reshaping.shape, scale, scale / 1e4)
        return Reshaping(shape, reshaping.shift, spread.first_blur(solution), solution)

    def bend_to_next(self, bend: Floats) -> Floats:
        """The check loss is in other units than a sum of squares, so the two say nothing."""
        return np.zeros_like(bend)


class Quantile(AnyQuantile):
    """The shape begins with the `step`, and a typical row's `bandwidth` and `density`."""

    safe_share = TAIL
    left_after = Family.left_after
    working_response = Family.working_response

    def __init__(
        self,
        quantile: float,
        step: float,
        bandwidth: float,
        density: float,
        scale: float = 1.0,
        least: float = 0.0,
        narrowing: float = 1.0,
    ) -> None:
        """`density` is that of the residuals at 0, and `bandwidth` is the kernel's SD.

        `scale` is the s0 of `spread`, which falls to about `least` if all rows lie on a heap.
        `narrowing` multiplies every width, as in `exact`.
        """
        super().__init__(quantile, step)
        self.bandwidth, self.density = bandwidth, density
        self._scale, self._least, self._narrowing = scale, least, narrowing
        # A narrowed kernel holds hardly more rows than coefficients, so its steps lean on the tail.
        self.kernel = Kernel(quantile, bandwidth, TAIL if narrowing == 1 else 10 * TAIL)
        self.unit = quantile * (1 - quantile) / density  # It moves the log odds of y < eta by 1.
        self.roughness = float(roughness(np.array(bandwidth * density)))
        z = ndtri(quantile)
        blur = min(float(bandwidth * density / normal(z)), 1.0)  # Its share of the smoothed SD.
        lost = 2 * owens_t(z, blur / np.sqrt(2 - blur**2))
        self.dispersion = Signs(self.kernel.variance - lost, density)

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        """Twice the check loss itself."""
        return 2 * (y - eta) * (self.quantile - (y < eta))

    def loss(self, y: Floats, eta: Floats) -> Floats:
        return self.expansion(y, eta)[0]

    def derivatives(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        return self.expansion(y, eta)[1:]

    def expansion(self, y: Floats, eta: Floats) -> tuple[Floats, Floats, Floats]:
        return self.kernel.expansion(y - eta)[:3]

    def expand(self, rows: Rows, at: Predictors) -> Expansion:
        """A row whose fit is less certain than the kernel is wide takes a wider one.

        That is Brown and Wang's (2005) induced smoothing. The loss of a rare level is then smooth
        on the scale of its error, and does not hang on the one row nearest the fit.
        """
        assert rows.blur is not None
        levers = rows.design.forms(rows.blur.leverage, at.model.design.layout.offsets)
        scales = np.exp(np.clip(rows.times(rows.blur.spread), -20, 20))
        rounding, induced = (PER_STEP * self.step) ** 2, INDUCED * self.unit / self.density * levers
        squares = np.maximum(self.bandwidth**2 - rounding, induced) * scales**2 + rounding
        kernel = replace(self.kernel, widths=self._narrowing * np.sqrt(squares))
        *expanded, heights = kernel.expansion(at.y - at.eta)
        loss, score, information = map(rows.counted, expanded)
        local = (kernel, heights, self.density / scales, scales, levers, self._scale, self._least)
        return SignExpansion(rows, at, loss, score, information, score, information, 0.0, *local)

    def residual(self, y: Floats, eta: Floats) -> Floats:
        return self.kernel.score(y - eta) / np.sqrt(self.kernel.variance)

    def reshaped(self, sums: Floats, rows: int, edf: float, explained: float) -> Reshaping | None:
        found = self._narrower(sums, rows, edf, 0.0)
        return None if abs(np.log(found.shape[1] / self.bandwidth)) < SETTLED else found

    def reshaped_by_site(self, solution: Solution, reshaping: Reshaping | None) -> Reshaping | None:
        """Step the scales too. A heap's rows would make the density infinite, so it is bounded.

        Residuals say nothing of either while the fit is still moving by more than a bandwidth.
        """
        plan, totals, sums = solution.plan, solution.totals, solution.working.sums.shape_scores
        assert plan.first is not None and plan.setup.blur is not None and sums is not None
        common, own = squared_lengths(solution, solution.point)
        moved = common * solution.noise + own @ solution.site_noise.noise
        if moved > totals.information * self.bandwidth**2:
            return None
        last = plan.setup.blur.spread
        gamma, mean = spread.step(plan.first, last, sums)
        # Random coefficients count in full, since each site's information decides their variance.
        edf = totals.rank + np.minimum(plan.rows, plan.model.design.random.sum()).sum()
        edf += float(solution.fit.influence.sum())
        found = self._narrower(totals.shape_sums, totals.rows, edf, self._scale / 0.3)
        length = spread.length(plan.first, gamma - last)
        if max(abs(np.log(found.shape[1] / self.bandwidth)), length / 2) < SETTLED:
            return None
        # One shift serves all rows, so it must not outrun those of the least scale.
        shift = found.shift * np.exp(-spread.length(plan.first, gamma))
        blur = structs.replace(plan.setup.blur, spread=gamma)
        return Reshaping((*found.shape, self._scale * np.exp(mean), self._least), shift, blur)

    def _narrower(self, sums: Floats, rows: int, edf: float, least: float) -> Reshaping:
        """The residuals' SD is that of a normal law with their density at this quantile.

        So a long tail on the other side, or a wild value, does not widen the kernel. One over the
        density is taken to be at `least` so much.
        """
        last = self.bandwidth
        whole = float(normal(ndtri(self.quantile)) * max(sums[0] / sums[1], least))
        return self._narrowed(np.sqrt(max(whole**2 - last**2, 0)), last, rows, edf, whole)

    def exact_point(self, solution: Solution) -> Exchange[Point | None]:
        return (yield from exact.narrowed(solution)) if is_exact(solution.plan.model) else None

    def retunes_variances(self, model: Model) -> bool:
        """A site's information is rough, so it never quite matches the noise of its scores."""
        return True

    def borrowed(self, working: Working) -> Floats:
        return density.borrowed_shares(working)

    def own_inverse(self, solution: SitesSolved, sums: SiteResiduals) -> Floats:
        if sums.own_squares is None:
            return super().own_inverse(solution, sums)
        return density.steadied_inverse(solution, sums.own_squares * self.density)

    def modelled_degrees(self, residual: float, local: float) -> float:
        """The information is itself estimated from the rows nearby."""
        return local

    def figures(self, estimate: Estimate) -> dict[str, float]:
        return {"bandwidth": self.bandwidth}

    @property
    def scoring(self) -> tuple[str, dict[str, float]]:
        return "d2_pinball_score", {"alpha": self.quantile}

    def check_site_curves(self, model: Model) -> None:
        if is_coarse(self.step, self.bandwidth):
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
