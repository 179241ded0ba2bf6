"""The loss of each row, expanded to second order about a point."""

from dataclasses import dataclass

from commoncurve.arrays import Floats
from commoncurve.model.design import Model
from commoncurve.protocol.messages import Linearisation
from commoncurve.sites.rows import Rows, outcome


@dataclass(frozen=True)
class Expansion:
    """Arrays by row. `score` is s r and `information` is s w, each with the row's pseudo-row.

    The `loss` and the two that are `plain` have none. `leverage` is on the site's own columns where
    bias is reduced, and else 0. `previous` is the linear predictor at the earlier point.
    """

    y: Floats
    eta: Floats
    previous: Floats
    loss: Floats
    score: Floats
    information: Floats
    plain_score: Floats
    plain_information: Floats
    leverage: Floats | float = 0.0


class Expander:
    """Expands blocks of rows `at` one point or, if that is None, where all coefficients are 0.

    Bias reduction (Firth, 1993) adds to each row the likelihood's pseudo-row, times the site's
    noise and the row's leverage h = s w x'(X'WX)^- x on the site's own columns. That keeps
    separated coefficients finite, and removes the bias that many small sites would put in theta.
    """

    def __init__(self, model: Model, at: Linearisation | None) -> None:
        self._model, self._at = model, at
        if at is not None:
            self._point, self._previous = at.point.stacked(), at.previous.stacked()

    def __call__(self, rows: Rows) -> Expansion:
        likelihood, y = self._model.likelihood, outcome(self._model, rows.chunk)
        eta = previous = rows.offset
        if self._at is not None:
            eta = eta + rows.times(self._point)
            previous = previous + rows.times(self._previous) if self._previous.any() else previous
        loss, r, w = likelihood.expansion(y, eta)
        loss, score, information = map(rows.weighted, (loss, r, w))
        if self._at is None or self._at.bias_reduction is None:
            return Expansion(y, eta, previous, loss, score, information, score, information)
        reduction, weights = self._at.bias_reduction, likelihood.derivatives(y, previous)[1]
        weights, noise = rows.weighted(weights), rows.at_site(reduction.noise)
        leverage = rows.own_forms(reduction.inverse) * weights
        gained = net = leverage * noise
        if reduction.random is not None:
            random = rows.own_forms(reduction.random.inverse) * weights
            gained = gained - random * noise
            net = gained - random * rows.at_site(reduction.random.noise)
        more_score, more_information = likelihood.pseudo_row(y, r, w)
        augmented = (score + net * more_score, information + gained * more_information)
        return Expansion(y, eta, previous, loss, *augmented, score, information, leverage)
