"""A quantile's score is a sign. Its variance is known, and the fit does not shrink it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from commoncurve.engine.sites.expansion import Expansion
from commoncurve.engine.sites.scores import RowScores
from commoncurve.families.dispersion import Dispersion
from commoncurve.linalg.arrays import Floats

if TYPE_CHECKING:
    from commoncurve.engine.fitting.noise import SiteNoise
    from commoncurve.engine.messages.rounds import SiteFit
    from commoncurve.engine.sites.rows import Rows


@dataclass(frozen=True)
class Signs(Dispersion):
    """Every row's score has this `variance`, whatever its information."""

    variance: float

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
    """`sharpening` gives what a score gains, from y and eta, in a last step for theta."""

    sharpening: Callable[[Floats, Floats], Floats]

    def scores(self, information: Floats, corrected: bool) -> RowScores:
        return SignScores(self, information)


@dataclass(frozen=True)
class SignScores(RowScores):
    here: SignExpansion

    @property
    def sizes(self) -> Floats:
        return self.rows.weighted(np.ones(len(self.information)))

    def at_fit(self, moved: Floats) -> Floats:
        return self.here.score

    def sharpening(self, eta: Floats) -> Floats:
        return self.rows.weighted(self.here.sharpening(self.here.at.y, eta))

    def kept(self, left: Floats, typical_weight: Floats) -> Floats:
        return np.ones(len(left))
