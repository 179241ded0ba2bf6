"""The loss of each row, expanded to second order about a point."""

from dataclasses import dataclass

from commoncurve.engine.messages.rounds import Linearisation
from commoncurve.engine.sites.hazards import Hazards, risk_sets_of
from commoncurve.engine.sites.rows import Rows, outcome
from commoncurve.linalg.arrays import Floats
from commoncurve.model.design import Model


@dataclass(frozen=True)
class Expansion:
    """Arrays by row. `score` is s r and `information` is s w, each with the row's pseudo-row.

    The `loss` and the two that are `plain` have none. `leverage` is on the site's own columns where
    bias is reduced, and else 0. `previous` is the linear predictor at the earlier point. A Cox
    model has its `hazards`, with their pseudo-events, and the `plain_hazards` without.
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
    hazards: Hazards | None = None
    plain_hazards: Hazards | None = None


class Expander:
    """Expands blocks of rows `at` one point or, if that is None, where all coefficients are 0.

    Bias reduction (Firth, 1993) adds to each row the likelihood's pseudo-row, times the site's
    noise and the row's leverage h = s w x'(X'WX)^- x on the site's own columns. That keeps
    separated coefficients finite, and removes the bias that many small sites would put in theta.
    """

    def __init__(self, model: Model, at: Linearisation | None) -> None:
        self._model, self._at = model, at
        self._reduction = at.bias_reduction if at else None
        if at is not None:
            self._point, self._previous = at.point.stacked(), at.previous.stacked()

    def __call__(self, rows: Rows) -> Expansion:
        eta = previous = rows.offset
        if self._at is not None:
            eta = eta + rows.times(self._point)
            previous = previous + rows.times(self._previous) if self._previous.any() else previous
        expand = self._by_risk_set if self._model.likelihood.whole_site else self._by_row
        return expand(rows, outcome(self._model, rows.chunk), eta, previous)

    def add_gram(
        self, out: Floats, rows: Rows, here: Expansion, factors: Floats | None = None
    ) -> None:
        """Add U'WU to each group's packed matrix, with any `factors` on the rows' W."""
        if here.hazards is None:
            weights = here.information if factors is None else factors * here.information
            rows.by_piece.add_outer(out, self._model.design.layout.offsets, weights)
        elif factors is None:
            here.hazards.add_hessian(out)
        else:
            here.hazards.add_spread(out, factors)

    def recalibrated(self, rows: Rows, here: Expansion) -> tuple[Floats, Floats]:
        """The score and information once the site's level is fitted with no pseudo-rows."""
        if here.plain_hazards is not None:
            return here.plain_score, here.plain_hazards.information
        if self._reduction is None or not self._reduction.recalibration.any():
            return here.plain_score, here.plain_information
        shifted = here.eta + rows.at_site(self._reduction.recalibration)
        score, information = self._model.likelihood.derivatives(here.y, shifted)
        return rows.counted(score), rows.counted(information)

    def _by_row(self, rows: Rows, y: Floats, eta: Floats, previous: Floats) -> Expansion:
        likelihood, reduction = self._model.likelihood.for_rows(rows.leverage), self._reduction
        loss, r, w = likelihood.expansion(y, eta)
        loss, score, information = map(rows.counted, (loss, r, w))
        if reduction is None:
            return Expansion(y, eta, previous, loss, score, information, score, information)
        weights = rows.counted(likelihood.derivatives(y, previous)[1])
        leverage, noise = rows.own_forms(reduction.inverse) * weights, rows.at_site(reduction.noise)
        gained = net = leverage * noise
        if reduction.random is not None:
            random = rows.own_forms(reduction.random.inverse) * weights
            gained = gained - random * noise
            net = gained - random * rows.at_site(reduction.random.noise)
        more_score, more_information = likelihood.pseudo_row(y, r, w)
        augmented = (score + net * more_score, information + gained * more_information)
        return Expansion(y, eta, previous, loss, *augmented, score, information, leverage)

    def _by_risk_set(self, rows: Rows, y: Floats, eta: Floats, previous: Floats) -> Expansion:
        """The pseudo-rows are halves of events, which the baseline hazards then rise to expect."""
        design, reduction, events = self._model.design, self._reduction, rows.weighted(y)
        sets = risk_sets_of(self._model, rows)
        plain = hazards = Hazards.at(rows, sets, design.size, eta)
        score = plain_score = events - plain.expected
        if reduction is not None and design.size - design.common > 1:
            before = Hazards.at(rows, sets, design.size, previous)
            noise, random = reduction.noise[:, None, None], reduction.random
            gained = noise * (reduction.inverse - (random.inverse if random else 0.0)) / 2
            by_row, by_event = before.leverages(gained)
            net = hazards = plain.with_more(by_event.clip(0))
            if random is not None:
                lost = random.noise[:, None, None] * random.inverse / 2
                by_row, by_event = before.leverages(gained - lost)
                net = plain.with_more(by_event)
            score = events + by_row - net.expected
        both = (score, hazards.information, plain_score, hazards.information)
        return Expansion(y, eta, previous, plain.loss, *both, 0.0, hazards, plain)
