"""What a Cox fit asks for once it stands: the baseline hazards, and the trends in time."""

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.estimate import Survival
from commoncurve.engine.fitting.sandwich import uncorrected_covariance
from commoncurve.engine.fitting.solution import Solution
from commoncurve.engine.messages.exchange import Exchange, ask
from commoncurve.engine.messages.survival import (
    HazardsRequest,
    SiteHazards,
    Times,
    TimesRequest,
    TrendTotals,
)
from commoncurve.linalg.arrow import generalised_inverse
from commoncurve.model.design import Model
from commoncurve.model.smooths.time_grid import time_grid
from commoncurve.model.trends import trends_of


def ask_survival(solution: Solution) -> Exchange[Survival]:
    plan, model = solution.plan, solution.plan.model
    asked = yield from ask(TimesRequest(names=plan.names, model=model, setup=plan.setup), Times)
    times = time_grid(*map(np.concatenate, structs.astuple(asked.local)))
    request = HazardsRequest(
        names=plan.names, model=model, setup=plan.setup, point=solution.point, times=times
    )
    reply = yield from ask(request, SiteHazards)
    found = structs.replace(with_trends(model, reply.total), times=times, baselines=reply.local)
    if model.plain and not solution.modelled:
        return structs.replace(found, uncorrected=(yield from uncorrected_covariance(solution)))
    return found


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
