"""The partial likelihood of some whole sites as the engine takes it, in the terms of `hazards`."""

from dataclasses import dataclass
from math import prod

import numpy as np

from commoncurve.engine.messages.residuals import ResidualsRequest
from commoncurve.engine.sites.expansion import Expansion, Predictors
from commoncurve.engine.sites.rows import Rows
from commoncurve.families.classes import Classes, cell_of
from commoncurve.families.cox.frailty import beyond_rows
from commoncurve.families.cox.hazards import Hazards, risk_sets_of
from commoncurve.families.cox.risk_scores import RiskScores
from commoncurve.families.outcomes import Events
from commoncurve.families.stratified import SiteExpansion
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.bordered import LevelRows
from commoncurve.linalg.groups import group_sums
from commoncurve.linalg.sparse_rows import SparseRows
from commoncurve.model.design import width

# A gap from a risk set's mean counts as none below this share of its variable's range.
TIED = 1e-7


@dataclass(frozen=True)
class RiskExpansion(SiteExpansion):
    """The `hazards` have any pseudo-events, and the `plain_hazards` none."""

    hazards: Hazards
    plain_hazards: Hazards

    def add_gram(self, out: Floats, factors: Floats | None = None) -> None:
        if factors is None:
            self.hazards.add_hessian(out)
        else:
            self.hazards.add_spread(out, factors)

    def beyond_rows(self, common: SparseRows, levels: LevelRows) -> Floats:
        start = self.rows.common
        index, value = (
            np.vstack([common.index, levels.index.T + start]),
            np.vstack([common.value, levels.value.T]),
        )
        return beyond_rows(self.hazards, index, value, start + levels.size)

    def recalibrated(self) -> tuple[Floats, Floats]:
        return self.plain_score, self.plain_hazards.information

    def scores(self, information: Floats, corrected: bool) -> RiskScores:
        return RiskScores(self, information, self.hazards, corrected)


def expand_risk_sets(rows: Rows, at: Predictors) -> RiskExpansion:
    """The pseudo-rows are halves of events, which the baseline hazards then rise to expect."""
    design, reduction, events = at.model.design, at.reduction, rows.weighted(at.y)
    sets = risk_sets_of(at.model, rows)
    plain = hazards = Hazards.at(rows, sets, design.size, at.eta)
    score = plain_score = events - plain.expected
    if reduction is not None and width(design.own) > 1 and reduction.noise.any():
        before = Hazards.at(rows, sets, design.size, at.previous)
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
    return RiskExpansion(rows, at, plain.loss, *both, 0.0, hazards, plain)


class Failures(Events):
    """Events in time. A hazard has no upper limit, but a level with only the first events does."""

    bounded = False
    fewest_values = 1  # The times still vary.

    def classes(self, request: ResidualsRequest) -> Classes:
        return RiskClasses(request, lambda y: [y > 0])


class RiskClasses(Classes):
    def add(self, rows: Rows, here: Expansion, eta: Floats) -> None:
        """A Cox model compares each event only with the rows then at risk.

        So a cell has an event if it came before another cell's row, and a non-event if it outlasted
        another cell's event. A shared number's events lie at 0, and its other class holds the gaps
        of their risk sets' means. At the fit those add up to 0, so that they have both signs unless
        the coefficient is infinite. Then they vanish, and only the unweighted means show which.
        """
        assert isinstance(here, RiskExpansion)
        hazards, sets = here.plain_hazards, here.plain_hazards.sets
        ones, group = np.ones(len(rows.site)), 2 * rows.site[sets.events]
        people, least = sets.at_risk(ones), TIED / len(ones)
        for term, start in self.factors:
            cell, size = cell_of(term, rows).astype(np.int32), prod(term.shape)
            shares = sets.sums(cell[None], ones[None], ones, size, 1 / people)
            own = np.arange(len(shares)), cell[sets.events]
            self.count(group + 1, start + own[1], (shares[own] < 1 - least).astype(float))
            shares[own] = 0.0
            outlasted = group_sums(sets.stratum, shares, len(hazards.sites)) > least
            self.sums.cells[hazards.sites, 0, start : start + size] += outlasted
        for place, (term, values) in enumerate(zip(self.numerics, self.numbers(rows), strict=True)):
            if term.scope == "site":
                self.extend(place, 2 * rows.site + (sets.own >= 0), values)
                continue
            values = (values - values.min()) / (np.ptp(values) or 1.0)
            self.extend(place, group + 1, np.zeros(len(group)))
            for weights, total in ((ones, people), (hazards.relative, hazards.total)):
                gaps = sets.at_risk(weights * values) / total - values[sets.events]
                self.extend(place, group, gaps * (np.abs(gaps) > TIED))
