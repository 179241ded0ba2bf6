"""Margins in an exact study. Each site averages its own rows, as `Fit.margins` would."""

import numpy as np
import pandas as pd
from msgspec import structs

from commoncurve.data.chunk import Chunk
from commoncurve.data.sources import open_source
from commoncurve.engine.fitting.estimate import Accounts, Estimate
from commoncurve.engine.fitting.tabled import site_estimates
from commoncurve.engine.messages.stacks import Message
from commoncurve.engine.messages.totals import ErrorsRequest
from commoncurve.errors import CommonCurveError
from commoncurve.families import Family
from commoncurve.inference.margins.people import people_of
from commoncurve.inference.margins.sums import Averager, average
from commoncurve.model.design import width
from commoncurve.study.exact.own_fit import solve_own
from commoncurve.study.exact.totals import own_meat, site_table
from commoncurve.study.margins import margins_table, settings
from commoncurve.study.plans.plan import Margins
from commoncurve.study.rounds import Arrays, Job


class Average(Message, frozen=True, kw_only=True):
    """Asks for a model's margins. Each of its `causes` repeats its last request, at the fit."""

    causes: list[ErrorsRequest]


def own_estimate(ask: Average, chunk: Chunk) -> Estimate:
    """As much of a fit to this one site as margins need, with theta held."""
    found = None
    for request in reversed(ask.causes):
        fit, model, design = solve_own(request, chunk), request.model, request.model.design
        plan, table = fit.working.plan, site_table(request, fit, own_meat(request, fit, chunk))
        degrees, level = np.ones(width(design.shared)), plan.setup.base[0] * design.constant
        sites = site_estimates(
            model, table, 0 * request.theta, degrees, plan.rows.astype(float), np.inf
        )
        own = structs.replace(request, names=plan.names, setup=plan.setup)
        found = Estimate(
            model=model,
            names=plan.names,
            setup=structs.replace(plan.setup, base=np.zeros(1)),
            accounts=Accounts({plan.names[0]: len(chunk)}, []),
            theta=request.theta + level[: design.common],
            covariance=0 * request.inverse,
            curves=[],
            sites=structs.replace(sites, recalibration=sites.recalibration + request.recalibration),
            dispersion=request.dispersion,
            noise=request.noise,
            residual_degrees=np.inf,
            extras=model.family.own_extras(own, fit.point, chunk),
            competing=found,
        )
    assert found is not None
    return found


def answer_margins(estimate: Estimate, asked: Margins, job: Job, sites: int) -> Arrays:
    """The site's sums of a, in the terms of `averages`, and of the rest of the covariance."""
    family: Family = estimate.model.family
    measure = family.measure(estimate, asked.times, asked.risk, asked.rmst)
    unfollowed, frame = measure.alone(sites), job.extract.frame
    ids = family.people(tuple(filter(None, [job.plan.cluster])))
    source = open_source(frame.dropna(subset=[*ids]))
    averager = Averager(estimate, settings(estimate.model, asked)[0].settings, measure, 1, False)
    average(estimate, source, lambda: [averager], people_of(estimate, source, ids) if ids else None)
    weight, found = float(averager.weights[0]), averager.averages()
    loadings, crossed, covariance = [], [], np.zeros(2 * found.values.shape)
    for cause, each in zip(estimate.causes, (found, found.competing), strict=False):
        assert each is not None
        own, errors = each.own[:, 0], cause.sites
        loadings.append(each.common - own @ errors.z_on_x[0])
        crossed.append(own @ errors.cross[0])
        covariance += own @ errors.covariance[0] @ own.T + each.further @ each.further.T
    return {
        "weight": np.array([weight, averager.tally.undetermined.total()]),
        "unfollowed": unfollowed * weight,
        "values": found.values * weight,
        "gradients": np.stack([np.hstack(loadings), np.hstack(crossed)]) * weight,
        "covariance": covariance * weight**2,
    }


def heard_margins(
    estimate: Estimate, asked: Margins, totals: Arrays
) -> pd.DataFrame | CommonCurveError:
    """The table, unless it would leave out rows, or time in which a site had nobody at risk."""
    (weight, undetermined), unfollowed = totals["weight"], totals["unfollowed"]
    if undetermined:
        return CommonCurveError(
            f"{undetermined:,.0f} row(s) need a coefficient that their site's rows do not "
            "determine. Share the terms that sites cannot estimate, with shared=."
        )
    if unfollowed.any():
        return CommonCurveError(
            f"{unfollowed.max() / weight:.1%} of the rows lie at sites where nobody was at risk at "
            f"{(asked.times or ())[unfollowed.argmax()]:g}. Choose earlier times."
        )
    loadings, crossed = totals["gradients"] / weight
    covariance = totals["covariance"] / weight**2 + crossed @ loadings.T + loadings @ crossed.T
    return margins_table(estimate, asked, totals["values"] / weight, loadings, covariance)
