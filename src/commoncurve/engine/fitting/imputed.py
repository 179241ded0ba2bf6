"""Fit every imputation with one plan and one smoothness, so that their coefficients can be pooled.

The first imputation fixes the plan and gives all a start. REML then chooses the smoothness for the
mean of their working models.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.census import Census
from commoncurve.engine.fitting.copies import copies, in_copy
from commoncurve.engine.fitting.driver import minimise
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.plan import Plan, site_setup
from commoncurve.engine.fitting.pooled import conclude, fit_formula
from commoncurve.engine.fitting.solution import Solution, solve, solve_totals
from commoncurve.engine.fitting.stacked import Stacked, retuned
from commoncurve.engine.fitting.working import Working, expand
from commoncurve.engine.messages.exchange import Exchange
from commoncurve.engine.messages.totals import WorkingTotals


def fit_each(census: Census) -> Exchange[list[Estimate]]:
    """Each imputation's estimate, on the first's plan and at the smoothness of their mean."""
    each = dict(copies(census))
    first = next(iter(each))
    pilot = yield from in_copy(first, _pilot(each[first]))
    start, workings = replace(pilot.working, excess=None), {}
    for number, own in each.items():
        plan = _plan_for(pilot.plan, own)
        if number == first:
            workings[number] = start
        else:
            workings[number] = yield from in_copy(number, expand(plan, start.at, start))
    totals = _mean_totals([working.totals for working in workings.values()])
    smoothness = solve_totals(
        pilot.plan, totals, start.point.theta if start.at else None, pilot.noise_factor
    )
    estimates = []
    for number in each:
        working = workings.pop(number)
        working = replace(working, plan=replace(working.plan, smoothness=smoothness))
        estimate = yield from in_copy(number, _finish(working, pilot.noise_factor))
        estimates.append(structs.replace(estimate, imputation=number))
    return estimates


def _pilot(census: Census) -> Exchange[Solution]:
    solved = yield from fit_formula(census)
    assert isinstance(solved, Solution)
    if solved.plan.model.family.retunes(solved.plan.model) and not solved.plan.plain:
        solved = (yield from retuned(solved))[0]
    return solved


def _plan_for(plan: Plan, census: Census) -> Plan:
    """Only a `site_mean()` differs between imputations."""
    shifts, count = plan.setup.shifts.copy(), len(plan.model.design.averaged)
    if count:
        shifts[:, -count:] = site_setup(census, plan.model)[0].shifts[:, -count:]
    return replace(plan, census=census, setup=structs.replace(plan.setup, shifts=shifts))


def _mean_totals(each: list[WorkingTotals]) -> WorkingTotals:
    means: dict[str, Any] = {}
    for name, values in zip(WorkingTotals.__struct_fields__, zip(*map(structs.astuple, each))):  # noqa: B905
        mean = np.mean(values, axis=0)
        means[name] = round(mean) if name in ("rows", "rank") else mean
    return WorkingTotals(**means)


def _finish(working: Working, noise_factor: float) -> Exchange[Estimate]:
    solved = yield from minimise(Stacked(), solve(working, noise_factor))
    return (yield from conclude(solved))
