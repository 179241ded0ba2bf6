"""Time to an event, by Cox's partial likelihood with a baseline hazard for each site."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import structs

from commoncurve.engine.sites.expansion import Expansion, Predictors
from commoncurve.engine.sites.rows import Rows, design_rows, outcome
from commoncurve.errors import CommonCurveError
from commoncurve.families.cox.baselines import HazardsRequest
from commoncurve.families.cox.expansion import Failures, expand_risk_sets
from commoncurve.families.cox.finish import Survival, ask_survival, with_trends
from commoncurve.families.cox.hazards import (
    ROUNDING,
    Hazards,
    competing_rows,
    follow_up,
    later,
    risk_sets_of,
)
from commoncurve.families.stratified import Stratified
from commoncurve.families.wording import CoxWording
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.linalg.risk_sets import RiskSets, risk_sets
from commoncurve.model.formula.parser import parse_formula

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from commoncurve.data.chunk import Chunk
    from commoncurve.data.sources import Source
    from commoncurve.engine.fitting.census import Census
    from commoncurve.engine.fitting.estimate import Estimate
    from commoncurve.engine.fitting.solution import Stepped
    from commoncurve.engine.messages.exchange import Exchange
    from commoncurve.engine.messages.rounds import ModelRequest, Point
    from commoncurve.engine.messages.totals import TrendTotals, WorkingTotals
    from commoncurve.families.base import Method
    from commoncurve.families.cox.followed import Followed
    from commoncurve.families.cox.messages import SiteHazards
    from commoncurve.inference.margins.measures import Mean
    from commoncurve.inference.outcome import TestResult
    from commoncurve.inference.prediction.means import Asked, Predictor
    from commoncurve.model.design import Model
    from commoncurve.model.formula.syntax import Formula
    from commoncurve.model.options import Options


class Cox(Stratified):
    outcome = Failures()
    extras = Survival
    domain = "An event must be 0 or 1."
    wording = CoxWording(
        "Cox", "the log hazard of {response}", "log hazard", "hazard ratio", "martingale residual"
    )

    def beyond_groups(self) -> str:
        return ""

    def impossible(self, y: Floats) -> Bools:
        return (y != 0) & (y != 1)

    def faults(
        self, formula: Formula, numbers: Mapping[str, Floats]
    ) -> Iterator[tuple[str, Bools, str]]:
        """A competing event is 0 or 1 too, and no time comes before its start."""
        assert formula.stop is not None
        yield from super().faults(formula, numbers)
        if (other := formula.competing) and other.label in numbers:
            yield other.label, self.impossible(numbers[other.label]), self.domain
        start = numbers[formula.start.label] if formula.start else np.zeros(1)
        before = f"its start, {formula.start.label!r}" if formula.start else "0"
        early = later(start, numbers[formula.stop.label])
        yield formula.stop.label, early, f"A time cannot come before {before}."

    def unobserved(
        self, formula: Formula, numbers: Mapping[str, Floats]
    ) -> list[tuple[str, Bools]]:
        if not (formula.start and formula.stop):
            return []
        at_risk = later(numbers[formula.stop.label], numbers[formula.start.label])
        return [("no time at risk", ~at_risk)]

    def cause_columns(self, formula: Formula) -> list[str]:
        """Those that the event is computed from, if `competing=` does not say what else is."""
        assert formula.stop is not None
        if formula.other is not None or isinstance(formula.response.expression, str):
            return []
        return [name for name in formula.response.columns if name not in formula.stop.columns]

    def people(self, ids: tuple[str, ...]) -> tuple[str, ...]:
        return ids

    def check_options(self, options: Options) -> None:
        super().check_options(options)
        if options.sparse and parse_formula(options.formula).competing:
            raise CommonCurveError(
                "competing= does not go with sparse=. Leave it out for cause-specific hazards."
            )

    def placed(self, options: Options, named_sites: bool) -> Options:
        """With no coefficient, there is no sandwich."""
        options = super().placed(options, named_sites)
        plain = not (parse_formula(options.formula).predictors or options.cluster)
        return structs.replace(options, vcov="model") if plain else options

    def fitted(self, census: Census, method: Method) -> Exchange[Estimate]:
        """A competing event that occurs gets the same model, with coefficients of its own."""
        found, other = (yield from method(census)), census.formula.competing
        if other is None or not census.sums(other.label).any():
            return found
        try:
            return structs.replace(
                found, competing=(yield from method(replace(census, swapped=True)))
            )
        except CommonCurveError as error:
            raise CommonCurveError(f"For the competing event, {other.label}: {error}") from None

    def risk_sets(self, model: Model, rows: Rows) -> RiskSets:
        event = outcome(model, rows.chunk) > 0
        return risk_sets(rows.site, *follow_up(model, rows), event, ROUNDING)

    def competes(self, model: Model, rows: Rows) -> Bools:
        """Marks the rows that a competing event takes out of the risk sets."""
        return competing_rows(model, rows)

    def expand(self, rows: Rows, at: Predictors) -> Expansion:
        return expand_risk_sets(rows, at)

    def further_totals(self, working: Any) -> dict[str, float]:
        census, formula = working.plan.census, working.plan.model.formula
        start, stop = (
            census.sums(v.label).sum() if v else 0 for v in (formula.start, formula.stop)
        )
        return {"time_at_risk": float(stop - start)}

    def exposure(self, model: Model, totals: WorkingTotals) -> float:
        return totals.time_at_risk

    def finish(self, solution: Stepped) -> Exchange[Survival]:
        return ask_survival(solution)

    def finishing_totals(self, request: ModelRequest, point: Point, chunk: Chunk) -> TrendTotals:
        return _hazards(request, point, chunk, False).total

    def extras_from_totals(self, model: Model, totals: TrendTotals | None) -> Survival:
        """With no totals, there is no trend to test."""
        if totals is None:
            return Survival(terms=[], score=np.zeros(0), covariance=np.zeros((0, 0)), units=0.0)
        return with_trends(model, totals)

    def own_extras(self, request: ModelRequest, point: Point, chunk: Chunk) -> Survival:
        baselines = _hazards(request, point, chunk, True).local
        return structs.replace(self.extras_from_totals(request.model, None), baselines=baselines)

    def row_offsets(self, model: Model, rows: Rows) -> Floats:
        """Events are Poisson, over the hazard that each row ran."""
        hazards = Hazards.at(rows, risk_sets_of(model, rows), model.design.size, rows.offset)
        expected = hazards.information / rows.counted(np.ones(len(rows.site)))
        return np.log(np.maximum(expected, 1e-12))

    def figures(self, estimate: Estimate) -> dict[str, float]:
        return {"person_time": estimate.exposure or 0.0}

    def predictor(self, estimate: Estimate, source: Source, asked: Asked) -> Predictor:
        from commoncurve.families.cox.prediction import Survivor

        timed = asked.times is not None
        return (Survivor if timed else super().predictor)(estimate, source, asked)

    def check_times(self, timed: bool, risk: bool, spelt: tuple[str, str]) -> None:
        if not timed:
            raise CommonCurveError(
                f"A Cox model's survival and risks need {spelt[0]}, such as 30,180, in the data's "
                "units."
            )

    def measure(self, estimate: Estimate, times: ArrayLike | None, risk: bool, rmst: bool) -> Mean:
        from commoncurve.families.cox.margins import MeanSurvival

        assert times is not None
        return MeanSurvival(estimate, times, risk, rmst)

    def measure_of_totals(
        self, estimate: Estimate, times: ArrayLike | None, risk: bool, rmst: bool
    ) -> Mean:
        from commoncurve.families.cox.margins import SurvivalScale

        return SurvivalScale(estimate, np.asarray(times, float), risk, rmst)

    def followed(self, estimate: Estimate, source: Source, what: str) -> Followed:
        from commoncurve.families.cox.followed import Followed

        return Followed(estimate, source)

    def without_baselines(self, estimate: Estimate) -> Estimate:
        other = estimate.competing and self.without_baselines(estimate.competing)
        extras = structs.replace(estimate.extras, baselines=None)
        each = list(map(self.without_baselines, estimate.imputations))
        return structs.replace(estimate, extras=extras, competing=other, imputations=each)

    def test_proportional(self, estimate: Estimate) -> TestResult:
        from commoncurve.families.cox.proportional import proportional_test

        return proportional_test(estimate)


def _hazards(request: ModelRequest, point: Point, chunk: Chunk, baselines: bool) -> SiteHazards:
    asked = HazardsRequest(
        names=request.names,
        model=request.model,
        setup=request.setup,
        point=point,
        baselines=baselines,
    )
    return asked.answer([chunk], design_rows(asked, [chunk]))
