"""A quantile's score is a sign. Its variance is known, and the fit does not shrink it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from commoncurve.engine.sites.expansion import Expansion
from commoncurve.engine.sites.scores import RowScores
from commoncurve.families.dispersion import Dispersion
from commoncurve.families.quantile import spread
from commoncurve.families.quantile.kernel import Kernel, normal, roughness
from commoncurve.linalg.arrays import Floats

if TYPE_CHECKING:
    from commoncurve.engine.fitting.noise import SiteNoise
    from commoncurve.engine.messages.residuals import SiteFit
    from commoncurve.engine.messages.totals import WorkingTotals
    from commoncurve.engine.sites.rows import Rows


@dataclass(frozen=True)
class Signs(Dispersion):
    """Every row's score has this `variance`, whatever its information.

    `density` is a typical row's information. The mean would be ruled by the rows of least spread.
    """

    variance: float
    density: float

    def at_point(self, totals: WorkingTotals) -> float:
        return totals.observed / totals.rows / self.density

    def of_rows(self, noise: SiteNoise, overall: float | None) -> Floats:
        return np.full(len(noise.degrees), self.variance)

    def of_residuals(self, overall: float) -> float:
        return 1.0

    def trust(self, sites: SiteFit, rows: Rows, left: Floats) -> float:
        return 1.0

    def checked(self, ratios: Floats) -> Floats:
        return np.ones_like(ratios)


@dataclass(frozen=True)
class SignExpansion(Expansion):
    """Each row's `kernel`, its `heights` at the residuals, and the row's density f.

    `scales` are exp(u'gamma), as in `spread`, and `levers` the leverages of least squares.
    """

    kernel: Kernel
    heights: Floats
    densities: Floats
    scales: Floats
    levers: Floats
    typical_scale: float
    least_scale: float

    def scores(self, information: Floats, corrected: bool) -> RowScores:
        return SignScores(self, information)

    def shape_terms(self) -> list[Floats]:
        return [self.kernel.widths / self.scales, self.heights]

    def shape_scores(self) -> Floats:
        least = max(self.least_scale, self.typical_scale / spread.RANGE)
        standardised = np.hypot(self.at.y - self.at.eta, least) / (self.typical_scale * self.scales)
        return self.rows.weighted(spread.scores(standardised, self.levers))

    def bend(self) -> Floats:
        loss, score, *_ = self.kernel.expansion(self.at.y - self.at.previous)
        return self.loss - self.rows.weighted(loss - score * (self.at.eta - self.at.previous))

    def residuals(self, eta: Floats) -> Floats:
        return self.kernel.score(self.at.y - eta) / np.sqrt(self.kernel.variance)


@dataclass(frozen=True)
class SignScores(RowScores):
    here: SignExpansion

    @property
    def sizes(self) -> Floats:
        return self.rows.weighted(np.ones(len(self.information)))

    @property
    def relative_information(self) -> Floats:
        return self.rows.weighted(1 / self.here.scales)

    def at_fit(self, moved: Floats) -> Floats:
        return self.here.score

    def smoothing(self, eta: Floats, sites: SiteFit) -> tuple[Floats, Floats]:
        """The kernel, and the error in a site's own coefficients, each blur the outcome's law.

        That moves a quantile outwards, and more where the spread is small, so it tilts the curve.
        Blurring twice as much doubles the bias, and the difference takes it out (Tukey's twicing).
        On a heap the bias goes as h and not its square, so there the step is the slope in log h.
        """
        kernel, residuals = self.here.kernel, self.here.at.y - eta
        noise = kernel.variance * self.rows.at_site(sites.typical_weight)
        densities = self.here.densities
        wider = np.sqrt(2 * kernel.widths**2 + noise * self.own_forms(sites.inverse) / densities)
        gain = kernel.score(residuals) - replace(kernel, widths=wider).score(residuals)
        assert self.rows.blur is not None
        if (on := np.searchsorted(self.rows.blur.heaps[0], self.here.at.y, "right") % 2 == 1).any():
            z = residuals / kernel.widths
            gain = np.where(on, z * normal(z), gain)
        return self.rows.weighted(gain), np.maximum(roughness(kernel.widths * densities), 0)

    def kept(self, left: Floats, typical_weight: Floats) -> Floats:
        return np.ones(len(left))
