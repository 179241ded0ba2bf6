"""The probability of each level, p_j = F(eta - tau_(j-1)) - F(eta - tau_j), by row and on average.

Errors are by the delta method, and intervals are symmetric in the log odds.
"""

from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from commoncurve.data.chunk import Chunk
from commoncurve.data.sources import Source
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.families.wording.levels import HIGHEST, LOWEST
from commoncurve.inference.averages import Linearised
from commoncurve.inference.contrast import Contrast
from commoncurve.inference.margins.measures import Mean, RowValues
from commoncurve.inference.prediction.means import Asked, Predictor, Seen
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.groups import members
from commoncurve.model.terms.thresholds import ThresholdTerm


def _columns(estimate: Estimate) -> slice:
    return estimate.model.design.blocks(ThresholdTerm)[0][1]


def _levels(estimate: Estimate) -> list[str]:
    return estimate.model.levels[estimate.model.formula.response.label]


def _at(estimate: Estimate, eta: Floats) -> tuple[Floats, Floats]:
    """The probabilities (K, rows), and the densities (K + 1, rows) at the levels' edges."""
    edges = np.concatenate([[-np.inf, 0.0], estimate.theta[_columns(estimate)], [np.inf]])
    above, below = expit(eta - edges[:, None]), expit(edges[:, None] - eta)
    return above[:-1] * below[1:] * -np.expm1(-np.diff(edges))[:, None], above * below


class LevelPredictor(Predictor):
    def __init__(self, estimate: Estimate, source: Source, asked: Asked) -> None:
        super().__init__(estimate, source, asked)
        self.along = {"level": _levels(estimate)}
        self.outputs *= len(_levels(estimate))

    def shown(self, found: Floats) -> Floats | pd.DataFrame:
        """An array (rows, levels) or, with intervals, a table with each row's levels in turn."""
        if not self.asked.interval:
            return found.T
        values, errors, degrees = found.reshape(3, len(found) // 3, -1).mT.reshape(3, -1)
        inner = values.clip(1e-300, np.nextafter(1, 0))
        odds = Contrast.with_errors(logit(inner), errors / (inner * (1 - inner)), degrees)
        return self.long(odds.columns(self.asked.level, expit) | {"se": errors})

    def _block(self, chunk: Chunk, seen: Seen) -> Floats:
        """Two thresholds' predictors differ by their gap, whose variance gives their covariance."""
        estimate, (each, eta) = self._estimate, self._linear(chunk, seen)
        (values, densities), rows = _at(estimate, eta), each.rows
        if not self.asked.interval:
            return values
        moves = np.pad(np.eye(estimate.model.design.size)[_columns(estimate)], ((2, 1), (0, 0)))
        variances, degrees = np.zeros(densities.shape), np.full(densities.shape, np.inf)
        for j, at in members(rows.site):
            for k in range(1, len(values)):
                errors, degrees[k, at] = each.errors(j, at, moves[[k]])
                variances[k, at] = errors**2
        steps = np.diff(moves[:, : rows.common], axis=0)
        gaps = np.vecdot(steps @ estimate.covariance, steps)[:, None]
        (lower, upper), (first, second) = ((each[:-1], each[1:]) for each in (densities, variances))
        variance = lower**2 * first + upper**2 * second - lower * upper * (first + second - gaps)
        return np.vstack([values, np.sqrt(variance.clip(0)), np.minimum(degrees[:-1], degrees[1:])])


class Probabilities(Mean):
    """What margins average. A threshold takes from the level above it and gives to that below."""

    name, along = "probability", "level"

    def __init__(self, estimate: Estimate) -> None:
        super().__init__(estimate)
        self.points = _levels(estimate)
        self.count, ends = len(self.points), np.eye(len(self.points))
        self.limits = {LOWEST: ends[0], HIGHEST: ends[-1]}
        self._densities: dict[int, Floats] = {}

    def of_rows(self, setting: int, site: Ints, eta: Floats, weights: Floats) -> RowValues:
        values, densities = _at(self._estimate, eta[0])
        self._densities[setting] = self._densities.get(setting, 0.0) + densities[2:-1] @ weights
        return RowValues(values, -np.diff(densities, axis=0)[None])

    def merge(self, other: Self) -> None:
        for setting, sums in other._densities.items():
            self._densities[setting] = self._densities.get(setting, 0.0) + sums

    def finished(self, cause: int, found: Linearised, weights: Floats) -> Linearised:
        common = found.common.reshape(self.settings, self.count, -1).copy()
        signs = -np.diff(np.eye(self.count), axis=1)[:, 1:]
        for setting, sums in self._densities.items():
            common[setting, :, _columns(self._estimate)] = signs * sums / weights[setting]
        return replace(found, common=common.reshape(found.common.shape))
