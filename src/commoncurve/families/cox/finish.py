"""What a Cox fit asks for once it stands: the baseline hazards, and the trends in time."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct, structs

from commoncurve.engine.messages.exchange import Exchange, ask
from commoncurve.engine.messages.totals import TrendTotals
from commoncurve.families.cox.baselines import HazardsRequest, TimesRequest
from commoncurve.families.cox.messages import Baselines, SiteHazards, Times
from commoncurve.families.cox.time_grid import time_grid
from commoncurve.families.cox.trends import trends_of
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import generalised_inverse
from commoncurve.model.design import Model

if TYPE_CHECKING:
    from commoncurve.engine.fitting.solution import Stepped


class Survival(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What a Cox fit adds. A study has no `times` or `baselines`, since those stay at its sites.

    The test of proportional hazards has a `score` for each trend in time, of one of the `terms`.
    Their `covariance` is the model's, or a sum over this many `units`.
    """

    terms: list[str]
    score: Floats
    covariance: Floats
    units: float
    times: Floats | None = None
    baselines: Baselines | None = None


def ask_survival(solution: Stepped) -> Exchange[Survival]:
    """One round agrees on a grid of times, and the next sums the hazards on it."""
    plan, model = solution.plan, solution.plan.model
    asked = yield from ask(TimesRequest(names=plan.names, model=model, setup=plan.setup), Times)
    times = time_grid(*map(np.concatenate, structs.astuple(asked.local)))
    request = HazardsRequest(
        names=plan.names, model=model, setup=plan.setup, point=solution.point, times=times
    )
    reply = yield from ask(request, SiteHazards)
    return structs.replace(with_trends(model, reply.total), times=times, baselines=reply.local)


def with_trends(model: Model, sums: TrendTotals) -> Survival:
    """The scores for trends, less what the columns' constant effects would explain of them."""
    terms, information = trends_of(model).terms, sums.information
    timed, constant = slice(len(terms)), slice(len(terms), None)
    fitted = information[timed, constant] @ generalised_inverse(information[constant, constant])[0]
    left = np.hstack([np.eye(len(terms)), -fitted])
    units = float(sums.units + sums.buckets.any(axis=1).sum())
    covariance = (
        left @ (sums.meat + sums.buckets.T @ sums.buckets if units else information) @ left.T
    )
    return Survival(terms=terms, score=left @ sums.score, covariance=covariance, units=units)
