"""An ordered outcome: logit P(Y > j) = eta - tau_j, so a positive effect is for higher levels.

The thresholds tau are common to all sites, and are part of theta. The first is 0, so that a site's
intercept is its log odds of lying above the lowest level.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from msgspec import structs
from scipy.special import logit

from commoncurve.engine.sites.averaged import STILL, Spread, fixed_leverage
from commoncurve.engine.sites.expansion import Predictors
from commoncurve.engine.sites.rows import Rows
from commoncurve.errors import CommonCurveError, listing
from commoncurve.families.base import Family, never_varies
from commoncurve.families.binomial import Binomial
from commoncurve.families.classes import Classes
from commoncurve.families.observed import ObservedInformation
from commoncurve.families.ordinal.expansion import LevelExpansion, expand_levels
from commoncurve.families.ordinal.proportional import (
    OddsTests,
    ask_tests,
    proportional_odds_test,
    stepped_terms,
)
from commoncurve.families.outcomes import Shares
from commoncurve.families.wording.levels import HIGHEST, LOWEST, OrdinalWording
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.terms import AnyTerm
from commoncurve.model.terms.thresholds import ThresholdTerm

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from commoncurve.data.sources import Source
    from commoncurve.engine.fitting.census import Census
    from commoncurve.engine.fitting.estimate import Estimate
    from commoncurve.engine.fitting.solution import Stepped
    from commoncurve.engine.messages.exchange import Exchange
    from commoncurve.engine.messages.residuals import ResidualsRequest, ResidualTotals
    from commoncurve.families.base import Method
    from commoncurve.inference.margins.measures import Mean
    from commoncurve.inference.outcome import TestResult
    from commoncurve.inference.prediction.means import Asked, Predictor
    from commoncurve.linalg.sparse_rows import SparseRows
    from commoncurve.model.design import Model
    from commoncurve.model.formula.syntax import Formula, Variable
    from commoncurve.model.options import Options

MAX_OUTCOME_LEVELS = 200


class Ranks(Shares):
    """Levels from 0 to the `top`. A term can drive its rows to either end."""

    def __init__(self, top: int) -> None:
        self.top = top

    def ranked(self, formula: Formula) -> tuple[Variable, ...]:
        return (formula.response,)

    def events(self, sums: Floats) -> None:  # type: ignore[override]
        """There are none to count."""

    def sides(self, y: Floats) -> list[Bools]:
        return [y > 0, y < self.top]

    def classes(self, request: ResidualsRequest) -> Classes:
        return Classes(request, lambda y: [y > 0, np.greater_equal(y, self.top)])


class Ordinal(ObservedInformation, Binomial):
    """The shape holds the thresholds after the first, as they are in all rows together."""

    extras = OddsTests
    wording = OrdinalWording(
        "proportional odds",
        "the log odds of a higher level of {response}",
        "log odds",
        "odds ratio",
        "probability-scale residual",
    )

    def __init__(self, shape: tuple[float, ...] = ()) -> None:
        self.outcome = Ranks(len(shape) + 1)

    def with_shape(self, shape: tuple[float, ...]) -> Family:
        return type(self)(shape)

    def check_options(self, options: Options) -> None:
        if not isinstance(parse_formula(options.formula).response.expression, str):
            raise CommonCurveError("An ordered outcome is one column, or C(y, levels=[...]).")
        if options.sparse:
            raise CommonCurveError("family='ordinal' does not go with sparse=.")

    def beyond_groups(self) -> str:
        return ""

    def beyond_totals(self) -> str:
        return "an ordered outcome"

    def faults(
        self, formula: Formula, numbers: Mapping[str, Floats]
    ) -> Iterator[tuple[str, Bools, str]]:
        yield from ()

    def idle_sites(self, census: Census) -> dict[str, str]:
        """Those with every row at the lowest level, or every row at the highest."""
        counts, names = _counts(census), census.survey.names
        if census.options.intercept != "site":
            return {}
        ends = {LOWEST: ~counts[:, 1:].any(axis=1), HIGHEST: ~counts[:, :-1].any(axis=1)}
        idle = {names[j]: cause for cause, marks in ends.items() for j in np.flatnonzero(marks)}
        if ((counts > 0).sum(axis=1) == 1).all():
            raise never_varies(census.formula)
        return idle

    def first_shape(self, census: Census) -> tuple[float, ...]:
        totals, label = _counts(census).sum(axis=0), census.formula.response.label
        if len(totals) < 3:
            raise CommonCurveError(
                f"{label!r} has only the levels {listing(census.levels[label])} in the rows used. "
                "For two, use family='binomial'."
            )
        thresholds = logit(totals.cumsum()[:-1] / totals.sum())
        return tuple((thresholds[1:] - thresholds[0]).tolist())

    def with_terms(self, terms: list[AnyTerm], levels: list[str]) -> list[AnyTerm]:
        common = sum(term.scope == "common" for term in terms)
        return [*terms[:common], ThresholdTerm.between(levels), *terms[common:]]

    def tested_terms(self, model: Model) -> list[AnyTerm]:
        return [*stepped_terms(model)]

    def start(self, census: Census) -> tuple[Floats, float]:
        """A site starts as far from all rows as the log odds of its mean rank."""
        counts, rows, offsets = _counts(census), census.survey.counts.rows, census.offsets()
        shares = counts.sum(axis=0) / rows.sum()
        level = -float(logit(shares[0]))
        if census.options.intercept != "site":
            return np.full(len(rows), level - offsets.sum() / rows.sum()), level
        return level + logit(counts @ (shares.cumsum() - shares / 2) / rows) - offsets / rows, level

    def fitted(self, census: Census, method: Method) -> Exchange[Estimate]:
        return _with_start((yield from method(census)))

    def expand(self, rows: Rows, at: Predictors) -> LevelExpansion:
        if at.reduction is None or not (at.reduction.random or at.reduction.noise.any()):
            return expand_levels(rows, at, STILL, None)
        random = at.reduction.random
        spread = STILL if random is None else Spread.of(rows, random)
        return expand_levels(rows, at, spread, fixed_leverage(rows, at))

    def expand_spread(
        self, rows: Rows, at: Predictors, spread: Spread, fixed: Floats | None
    ) -> LevelExpansion:
        return expand_levels(rows, at, spread, fixed)

    def score_rows(self, rows: Rows, at: Predictors) -> tuple[SparseRows, Floats]:
        """The fit's theta holds the whole of each threshold."""
        model = structs.replace(at.model, shape=(0.0,) * len(at.model.shape))
        here = expand_levels(rows, replace(at, model=model), STILL, None)
        return here.score_rows(here.score, here.gaps.score), np.ones(len(here.score))

    def null_deviance(self, model: Model, total: ResidualTotals) -> float | None:  # type: ignore[override]
        """The start is the best fit of thresholds alone, unless rows have weights or offsets."""
        return None if model.formula.offsets or model.options.weights else total.level_deviance

    def finish(self, solution: Stepped) -> Exchange[OddsTests]:
        return ask_tests(solution)

    @property
    def scoring(self) -> tuple[str, dict[str, float]]:
        return "d2_log_loss_score", {}

    def predictor(self, estimate: Estimate, source: Source, asked: Asked) -> Predictor:
        from commoncurve.families.ordinal.probabilities import LevelPredictor

        by_level = asked.scale == "response"
        return (LevelPredictor if by_level else super().predictor)(estimate, source, asked)

    def measure(self, estimate: Estimate, times: ArrayLike | None, risk: bool, rmst: bool) -> Mean:
        from commoncurve.families.ordinal.probabilities import Probabilities

        return Probabilities(estimate)

    def test_proportional(self, estimate: Estimate) -> TestResult:
        return proportional_odds_test(estimate)


def _counts(census: Census) -> Floats:
    """The rows at each site and level."""
    label = census.formula.response.label
    if len(levels := census.levels[label]) > MAX_OUTCOME_LEVELS:
        raise CommonCurveError(
            f"{label!r} has {len(levels):,} values, and an ordered outcome may have "
            f"{MAX_OUTCOME_LEVELS}. Round it, or use family='quantile'."
        )
    return census.outcome_counts()


def _with_start(estimate: Estimate) -> Estimate:
    """The same fit, with the thresholds' start added to theta."""
    model = estimate.model
    start = np.zeros(len(estimate.theta))
    start[model.design.blocks(ThresholdTerm)[0][1]] = model.shape
    other = estimate.comparison
    return structs.replace(
        estimate,
        theta=estimate.theta + start,
        comparison=other and structs.replace(other, theta=other.theta + start),
        imputations=list(map(_with_start, estimate.imputations)),
    )
