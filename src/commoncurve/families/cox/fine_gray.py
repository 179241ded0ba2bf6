"""Fine and Gray's (1999) model of the hazard of the cumulative incidence.

It is Cox's, but whoever has a competing event at T stays in the risk sets. At time t their weight
is G(t-) / G(T-), where G is the Kaplan-Meier estimate of not being censored at their site.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from commoncurve.engine.sites.rows import Rows, outcome
from commoncurve.errors import CommonCurveError
from commoncurve.families.cox.family import Cox
from commoncurve.families.cox.hazards import competing_rows, follow_up, later
from commoncurve.families.wording.hazards import FineGrayWording
from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.linalg.risk_sets import Lingering
from commoncurve.model.formula.parser import parse_formula

if TYPE_CHECKING:
    from commoncurve.engine.fitting.census import Census
    from commoncurve.engine.fitting.estimate import Estimate
    from commoncurve.engine.messages.exchange import Exchange
    from commoncurve.families.base import Method
    from commoncurve.model.design import Model
    from commoncurve.model.options import Options


class FineGray(Cox):
    wording = FineGrayWording(
        "Fine and Gray",
        "the log subdistribution hazard of {response}",
        "log subdistribution hazard",
        "subdistribution hazard ratio",
        "martingale residual",
    )

    def check_options(self, options: Options) -> None:
        """It needs a competing event, and covariates that hold from time 0."""
        super().check_options(options)
        formula = parse_formula(options.formula)
        if formula.competing is None:
            raise CommonCurveError(
                "family='fine_gray' needs the competing event, as in "
                "Surv(time, status == 1, competing=status == 2)."
            )
        if formula.start:
            raise CommonCurveError(
                "family='fine_gray' takes no start time, since it needs each person's covariates "
                "after a competing event. Leave out family=, which gives cumulative incidences too."
            )

    def fitted(self, census: Census, method: Method) -> Exchange[Estimate]:
        return method(census)

    def competes(self, model: Model, rows: Rows) -> Bools:
        return np.zeros(len(rows.site), bool)

    def risk_sets(self, model: Model, rows: Rows) -> Lingering:
        staying, stop = competing_rows(model, rows), follow_up(model, rows)[1]
        censored = ~staying & (outcome(model, rows.chunk) == 0)
        uncensored = _just_before(rows.site, stop, censored, rows.weighted(np.ones(len(stop))))
        return Lingering.of(super().risk_sets(model, rows), staying, uncensored)


def _just_before(site: Ints, time: Floats, event: Bools, weights: Floats) -> Floats:
    """The Kaplan-Meier estimate at each row's site, just before its time."""
    order = np.lexsort((time, site))
    site, time, weights = site[order], time[order], weights[order]
    new = np.append(True, (np.diff(site) != 0) | later(time[1:], time[:-1]))
    tie, site = new.cumsum() - 1, site[new]
    events, sizes = np.bincount(tie, weights * event[order]), np.bincount(tie, weights)
    firsts, lasts = np.searchsorted(site, site), np.searchsorted(site, site, "right") - 1
    at_risk = sizes + sizes.cumsum()[lasts] - sizes.cumsum()
    logs = np.log1p(-events / at_risk * (np.arange(len(site)) < lasts))
    before, found = logs.cumsum() - logs, np.empty(len(order))
    found[order] = np.exp(before - before[firsts])[tie]
    return found
