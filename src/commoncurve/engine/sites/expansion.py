"""The loss of a block of rows, expanded to second order about a point."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from commoncurve.engine.messages.rounds import BiasReduction, Linearisation
from commoncurve.engine.sites.rows import Rows, outcome
from commoncurve.engine.sites.scores import RowScores
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.bordered import LevelRows
from commoncurve.linalg.sparse_rows import SparseRows
from commoncurve.model.design import Model

if TYPE_CHECKING:
    from commoncurve.families.distribution import Distribution


@dataclass(frozen=True)
class Predictors:
    """Each row's outcome, and its linear predictor at the point and at the `previous` one.

    `thetas` are the common coefficients at the two, unless all are zero.
    """

    model: Model
    y: Floats
    eta: Floats
    previous: Floats
    reduction: BiasReduction | None
    thetas: tuple[Floats, Floats] | None = None


@dataclass(frozen=True)
class SecondRows:
    """A second `design` row for each, in common columns alone, with its score and information."""

    design: SparseRows
    score: Floats
    information: Floats


@dataclass(frozen=True)
class Expansion:
    """Arrays by row. With the design U of `rows`, the gradient is U'`score`, and the information is
    U' diag(`information`) U. So they are s r and s w, each with the row's pseudo-row.

    The `loss` and the two that are `plain` have none. `leverage` is on the site's own columns where
    bias is reduced, and else 0.
    """

    rows: Rows
    at: Predictors
    loss: Floats
    score: Floats
    information: Floats
    plain_score: Floats
    plain_information: Floats
    leverage: Floats | float

    @property
    def second(self) -> SecondRows | None:
        """What else the rows add, if a loss depends on more than one predictor."""
        return None

    def add_gram(self, out: Floats, factors: Floats | None = None) -> None:
        """Add the information to each group's packed matrix, with any `factors` on the rows'."""
        weights = self.information if factors is None else factors * self.information
        self.rows.by_piece.add_outer(out, self.at.model.design.layout.offsets, weights)

    def beyond_rows(self, common: SparseRows, levels: LevelRows) -> Floats | None:
        """What a loss that ties rows together adds to the information, in these two designs."""
        return None

    def recalibrated(self) -> tuple[Floats, Floats]:
        """The score and information once the site's level is fitted with no pseudo-rows."""
        at, rows = self.at, self.rows
        if at.reduction is None or not at.reduction.recalibration.any():
            return self.plain_score, self.plain_information
        shifted = at.eta + rows.at_site(at.reduction.recalibration)
        score, information = at.model.family.derivatives(at.y, shifted)
        return rows.counted(score), rows.counted(information)

    def scores(self, information: Floats, corrected: bool) -> RowScores:
        """What a sandwich sums, where the rows have this `information` at the fit."""
        return RowScores(self, information)

    def dispersion_terms(self) -> tuple[Floats, Floats]:
        """Each row's squared score, and what that should be at a dispersion of 1.

        Rows of trials count alike, as for Pearson, once they are worth an event.
        """
        rows, expected = self.rows, self.plain_information * (1 - self.leverage)
        if rows.trials is None:
            return self.score**2, expected
        sizes = 1 + self.plain_information / rows.weighted(np.ones(len(expected)))
        return self.score**2 / sizes, expected / sizes

    def at_nodes(self) -> tuple[Floats, Floats, Floats]:
        """The losses, scores and `observed` moments (Q, rows) at the posterior's `Nodes`."""
        raise NotImplementedError

    def beyond_linear(self) -> Floats | float:
        """How much more each score varies over any posterior than if it were linear."""
        return 0.0

    def means(self, eta: Floats) -> Floats:
        """Each row's mean at this predictor, averaged over any posterior."""
        return self.at.model.family.mean(eta)

    def shape_terms(self) -> list[Floats]:
        """Each row's part in each of the sums from which the family's shape is estimated."""
        return self.at.model.family.shape_terms(self.at.y, self.at.eta, self.leverage)

    def shape_scores(self) -> Floats:
        """Each row's score for a shape that differs by row, if the family has set a `Blur`."""
        raise NotImplementedError

    def bend(self) -> Floats:
        """How far each row's loss lies above its tangent at the previous point."""
        at = self.at
        loss, score, _ = at.model.family.expansion(at.y, at.previous)
        return self.loss - self.rows.counted(loss - score * (at.eta - at.previous))

    def residuals(self, eta: Floats) -> Floats:
        """Those to bin along each curve, at the fit that predicts `eta`."""
        found = self.at.model.family.residual(self.at.y, eta)
        return found if self.rows.trials is None else found * np.sqrt(self.rows.trials)

    def totals(self, eta: Floats) -> dict[str, float]:
        """These rows' part in the `ResidualTotals` of that fit."""
        model, y, rows = self.at.model, self.at.y, self.rows
        offsets = (rows.chunk.numbers[variable.label] for variable in model.formula.offsets)
        level = sum(offsets, np.full(1, model.level))
        values = {
            "deviance": model.family.deviance(y, eta),
            "saturated": model.family.saturated(y),
            "trials": np.ones(1),
            "outcome": y,
            "level_deviance": model.family.deviance(y, level),
            "level_mean": model.family.mean(level),
        }
        # One number stands for a value that all rows share.
        return {name: float(rows.counted(v).mean() * len(y)) for name, v in values.items()}


class Expander:
    """Expands blocks of rows `at` one point or, if that is None, where all coefficients are 0."""

    def __init__(self, model: Model, at: Linearisation | None) -> None:
        self._model, self._at = model, at
        if at is not None:
            self._point, self._previous = at.point.stacked(), at.previous.stacked()

    def __call__(self, rows: Rows) -> Expansion:
        model, eta, previous = self._model, rows.offset, rows.offset
        if self._at is not None:
            eta = eta + rows.times(self._point)
            previous = previous + rows.times(self._previous) if self._previous.any() else previous
        reduction = self._at.bias_reduction if self._at else None
        thetas = (self._at.point.theta, self._at.previous.theta) if self._at else None
        at = Predictors(model, outcome(model, rows.chunk), eta, previous, reduction, thetas)
        return model.family.expand(rows, at)


def expand_rows(law: "Distribution", rows: Rows, at: Predictors) -> Expansion:
    """The expansion of a loss that adds over rows.

    Bias reduction (Firth, 1993) adds to each row the family's pseudo-row, times the site's noise
    and the row's leverage h = s w x'(X'WX)^- x on the site's own columns. That keeps separated
    coefficients finite, and removes the bias that many small sites would put in theta.
    """
    (loss, r, w), reduction = law.expansion(at.y, at.eta), at.reduction
    loss, score, information = map(rows.counted, (loss, r, w))
    if reduction is None:
        return Expansion(rows, at, loss, score, information, score, information, 0.0)
    weights = rows.counted(law.derivatives(at.y, at.previous)[1])
    leverage, noise = rows.own_forms(reduction.inverse) * weights, rows.at_site(reduction.noise)
    gained, (more_score, more_information) = leverage * noise, law.pseudo_row(at.y, r, w)
    augmented = (score + gained * more_score, information + gained * more_information)
    return Expansion(rows, at, loss, *augmented, score, information, leverage)
