"""What a Cox fit asks for once it stands: the baseline hazards, and the trends in time."""

import numpy as np
from msgspec import structs

from commoncurve.fitting.estimate import Survival
from commoncurve.fitting.sandwich import uncorrected_covariance
from commoncurve.fitting.solution import Solution
from commoncurve.protocol.exchange import Exchange, ask
from commoncurve.protocol.survival import HazardsRequest, SiteHazards, Times, TimesRequest
from commoncurve.smooths.time_grid import time_grid


def ask_survival(solution: Solution) -> Exchange[Survival]:
    plan, model = solution.plan, solution.plan.model
    found = yield from ask(TimesRequest(names=plan.names, model=model, setup=plan.setup), Times)
    times = time_grid(*map(np.concatenate, structs.astuple(found.local)))
    request = HazardsRequest(
        names=plan.names, model=model, setup=plan.setup, point=solution.point, times=times
    )
    reply = yield from ask(request, SiteHazards)
    trends, buckets = reply.total, reply.total.buckets
    trends = structs.replace(
        trends,
        meat=trends.meat + buckets.T @ buckets,
        units=trends.units + buckets.any(axis=1).sum(),
        buckets=buckets[:0],
    )
    uncorrected = None
    if model.plain and model.design.shared and not solution.modelled:
        uncorrected = yield from uncorrected_covariance(solution)
    return Survival(trends=trends, times=times, baselines=reply.local, uncorrected=uncorrected)
