"""What a Cox fit asks for once it stands: the baseline hazards, and the trends in time."""

import numpy as np
from msgspec import structs

from commoncurve.fitting.estimate import Survival
from commoncurve.fitting.sandwich import uncorrected_covariance
from commoncurve.fitting.solution import Solution, Solved
from commoncurve.model.trends import trend_columns
from commoncurve.protocol.exchange import Exchange, ask
from commoncurve.protocol.survival import (
    HazardsRequest,
    SiteHazards,
    Times,
    TimesRequest,
    TrendTotals,
)
from commoncurve.smooths.time_grid import time_grid


def ask_survival(solution: Solution) -> Exchange[Survival]:
    plan, model = solution.plan, solution.plan.model
    asked = yield from ask(TimesRequest(names=plan.names, model=model, setup=plan.setup), Times)
    times = time_grid(*map(np.concatenate, structs.astuple(asked.local)))
    request = HazardsRequest(
        names=plan.names, model=model, setup=plan.setup, point=solution.point, times=times
    )
    reply = yield from ask(request, SiteHazards)
    found = structs.replace(with_trends(solution, reply.total), times=times, baselines=reply.local)
    if model.plain and model.design.shared and not solution.modelled:
        return structs.replace(found, uncorrected=(yield from uncorrected_covariance(solution)))
    return found


def with_trends(solved: Solved, trends: TrendTotals) -> Survival:
    """Estimating theta takes a little from the trends' variance, which a robust one keeps."""
    covariance = trends.meat + trends.buckets.T @ trends.buckets
    if not (units := float(trends.units + trends.buckets.any(axis=1).sum())):
        covariance = trends.information - trends.crossed @ solved.inverse @ trends.crossed.T
    terms = trend_columns(solved.plan.model)[1]
    return Survival(terms=terms, score=trends.score, covariance=covariance, units=units)
