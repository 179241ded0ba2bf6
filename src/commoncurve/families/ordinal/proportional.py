"""The score test of proportional odds: does a term's effect change from one threshold to the next?

The model gains a coefficient for each column at each threshold after the first, and a curve gains a
straight line at each. One Newton step from the fit is their score over their information, and is
set against its sandwich covariance. So the test allows for weights, clusters and strata. It does so
under any `vcov`, since the observed information alone rejects too often where levels are sparse.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from msgspec import Struct, structs

from commoncurve.engine.fitting.assembly import coefficient_degrees
from commoncurve.engine.fitting.sandwich import ask_meat, theta_covariance
from commoncurve.engine.fitting.sizes import too_large
from commoncurve.engine.fitting.solution import Solution, solve
from commoncurve.engine.fitting.steps import newton_step
from commoncurve.engine.fitting.working import expand
from commoncurve.engine.messages.exchange import Exchange
from commoncurve.engine.messages.rounds import Point
from commoncurve.errors import CommonCurveError
from commoncurve.inference.contrast import Contrast
from commoncurve.inference.outcome import TestResult
from commoncurve.inference.rubin import pooled_test
from commoncurve.linalg.arrays import Floats
from commoncurve.model.design import Model
from commoncurve.model.terms import LinearTerm
from commoncurve.model.terms.thresholds import THRESHOLD, ThresholdTerm

if TYPE_CHECKING:
    from commoncurve.engine.fitting.estimate import Estimate
    from commoncurve.engine.fitting.solution import Stepped

# The test takes terms in the formula's order, until they would add more columns than this.
MAX_TESTED = 250


class OddsTests(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The `df`, statistic and p-value (terms + 1, 3) of each of the `terms`, and then of all."""

    terms: list[str] = []
    results: Floats | None = None


def _candidates(model: Model) -> list[LinearTerm]:
    terms = [
        LinearTerm(label=t.label, scope="common", variables=(t.label,), levels={})
        for t in model.smooth_terms
    ]
    terms += [term for term, _ in model.design.linear_terms if term.written and not term.skipped]
    return [*{term.label: term for term in terms}.values()]


def stepped_terms(model: Model) -> Iterator[ThresholdTerm]:
    thresholds, room = model.design.blocks(ThresholdTerm)[0][0], MAX_TESTED
    for term in map(thresholds.times, _candidates(model)):
        if term.width <= room and not {*term.variables} & {*model.design.averaged}:
            room -= term.width
            yield term


def ask_tests(solution: Stepped) -> Exchange[OddsTests]:
    """Two rounds. If some factor's level lacks rows near a threshold, two more test the numbers."""
    if not isinstance(solution, Solution):
        return OddsTests()
    terms = list(stepped_terms(solution.plan.model))
    numbers = [term for term in terms if term.factors == [THRESHOLD]]
    for tried in [terms] * bool(terms) + [numbers] * (0 < len(numbers) < len(terms)):
        with suppress(_Undetermined):
            return (yield from _tests(solution, tried))
    return OddsTests()


class _Undetermined(Exception):
    pass


def _tests(solution: Solution, terms: list[ThresholdTerm]) -> Exchange[OddsTests]:
    """Expand the loss at the fit with these `terms` added at zero, and test their step."""
    plan, working, added = solution.plan, solution.working, sum(term.width for term in terms)
    common = sum(term.scope == "common" for term in plan.model.terms)
    every = [*plan.model.terms[:common], *terms, *plan.model.terms[common:]]
    plan = replace(plan, model=structs.replace(plan.model, terms=every), smoothness=None)
    if too_large(plan.model, plan.census):
        raise _Undetermined

    def padded(point: Point) -> Point:
        return Point(np.pad(point.theta, (0, added)), point.own)

    step = newton_step(solution)
    at = structs.replace(step, point=padded(step.point), previous=padded(step.previous))
    means = np.pad(working.site_means, ((0, 0), (0, added)))
    last = replace(working, means=np.pad(working.means, (0, added)), first_means=means)
    extended = yield from expand(plan, at, last)
    tested = slice(plan.model.design.common - added, None)
    try:
        stepped = solve(extended, solution.noise_factor, hold=True)
    except CommonCurveError:
        raise _Undetermined from None
    if (np.diag(stepped.inverse)[tested] * np.diag(extended.totals.matrix)[tested] > 1e9).any():
        raise _Undetermined
    meat = yield from ask_meat(stepped, comparing=True, moderated=not plan.model.options.cluster)
    values, covariance = (
        stepped.theta[tested],
        theta_covariance(stepped, meat.common)[tested, tested],
    )
    degrees = coefficient_degrees(stepped, meat)[0, plan.model.design.shared_names][-added:]
    owner, results = np.repeat(np.arange(len(terms)), [term.width for term in terms]), []
    for kept in (*(owner == place for place in range(len(terms))), owner >= 0):
        contrast = Contrast(values[kept], covariance[np.ix_(kept, kept)], degrees[kept])
        statistic, p_value = ((contrast.se > 0).all() and contrast.wald(False)) or (np.nan, np.nan)
        results.append([kept.sum(), kept.sum() * statistic, p_value])
    labels = [term.label.removeprefix(f"{THRESHOLD}:") for term in terms]
    return OddsTests(terms=labels, results=np.array(results))


def proportional_odds_test(estimate: Estimate) -> TestResult:
    return pooled_test(_of_one_fit, estimate)


def _of_one_fit(estimate: Estimate) -> TestResult:
    """The tests that one imputation's fit kept, as a table."""
    found: OddsTests = estimate.extras
    if estimate.groups is not None:
        raise CommonCurveError(
            "The test of proportional odds takes random effects of the site alone."
        )
    if found.results is None or np.isnan(found.results[:, 2]).all():
        raise CommonCurveError(
            "There is no term, or there are too few rows or clusters at some level, to test for "
            "proportional odds."
        )
    table = pd.DataFrame(found.results[:-1], found.terms, ["df", "statistic", "p_value"])
    table = table.reindex([term.label for term in _candidates(estimate.model)])
    untested = "not tested: too many columns, or too few rows or clusters at some level"
    table["note"] = np.where(table["p_value"].isna(), untested, "")
    _, statistic, p_value = found.results[-1]
    if np.isnan(p_value):  # There are more columns than clusters, so Bonferroni's bound serves.
        p_value = min(table["p_value"].min() * table["p_value"].count(), 1.0)
    description = "Score test that each term has one odds ratio at every threshold."
    return TestResult(statistic, p_value, description, table.rename_axis("term").reset_index())
