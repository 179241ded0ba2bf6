"""All that fitting may ask of a family, in the order in which it asks. See also `questions`.

The defaults suit independent rows with an estimated dispersion. Shapes are as in `engine.messages`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from types import NoneType
from typing import TYPE_CHECKING, Any

import numpy as np

from commoncurve.engine.sites.averaged import Spread, averaged, expand_averaged
from commoncurve.engine.sites.expansion import Expansion, Predictors, expand_rows
from commoncurve.errors import CommonCurveError
from commoncurve.families.dispersion import Dispersion
from commoncurve.families.distribution import Distribution
from commoncurve.families.outcomes import Outcome
from commoncurve.families.questions import Questions
from commoncurve.families.wording import Wording
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.model.design import Design, Model
from commoncurve.model.placing import with_site_terms

if TYPE_CHECKING:
    from msgspec import Struct

    from commoncurve.data.chunk import Chunk
    from commoncurve.engine.fitting.census import Census
    from commoncurve.engine.fitting.estimate import Estimate
    from commoncurve.engine.fitting.plan import Plan, Reshaping
    from commoncurve.engine.fitting.solution import SitesSolved, Solution, Stepped
    from commoncurve.engine.fitting.working import Working
    from commoncurve.engine.messages.exchange import Exchange
    from commoncurve.engine.messages.residuals import ResidualTotals, SiteResiduals
    from commoncurve.engine.messages.rounds import (
        BiasReduction,
        ModelRequest,
        Point,
        SiteSetup,
    )
    from commoncurve.engine.messages.totals import TrendTotals, WorkingTotals
    from commoncurve.engine.sites.rows import Rows, Stretch
    from commoncurve.linalg.sparse_rows import SparseRows
    from commoncurve.model.formula.syntax import Formula, Variable
    from commoncurve.model.options import Options
    from commoncurve.model.terms import AnyTerm

    Method = Callable[[Census], Exchange[Estimate]]


class Family(Distribution, Questions):
    """A new one gives the five abstract methods of `Distribution`, and enters `FAMILIES`.

    Attributes:
        outcome: What kind of value the outcome is: an amount, a count or an event.
        dispersion: How the scale of the scores is known or estimated.
        methods: The estimators that can fit it.
        quantile: The default of `quantile=`.
        halvings: How often to halve the knots at first, where each costs much.
        shape_sums: The number of sums from which `reshaped` estimates a shape.
        roughness: The squared coefficient of variation of a row's information, given its columns.
        safe_share: A share of any Newton step that descends, however long it is.
        precision: The slope of REML's criterion at which the variances of one step are good enough.
        small_site_bias: Sites of n rows and q coefficients inflate the curve by this * (q / n)**2.
        quadrature_columns: The most directions in which a posterior is held on nodes.
        restriction: How much of log|H| REML's criterion keeps. With none, variances are by maximum
            likelihood, as other software has them.
        overdispersed: A sentence of advice, if another family has a likelihood for more variance.
        unreported: The names of a site's first own columns, if they are no part of the model.
        extras: The type of what `finish` adds to a fit.
    """

    outcome = Outcome()
    dispersion = Dispersion()
    wording = Wording()
    methods: tuple[str, ...] = ("pooled",)
    quantile: float | None = None
    halvings = 0
    shape_sums = 0
    roughness = 0.0
    safe_share = 0.0
    precision = 1e-4
    small_site_bias = 0.0
    quadrature_columns = 2
    restriction = 1.0
    overdispersed = ""
    unreported: tuple[str, ...] = ()
    extras: type[Any] = NoneType

    # The options and the data.

    def at_quantile(self, quantile: float | None) -> Family:
        if quantile is not None:
            raise CommonCurveError("quantile= goes with family='quantile', and with no other.")
        return self

    def with_shape(self, shape: tuple[float, ...]) -> Family:
        """This family at these further parameters, of which a fit has none at first."""
        return self

    def check_options(self, options: Options) -> None:
        """Refuse what does not go with this family."""

    def check_periods(self) -> None:
        """Refuse `time=`, if a row's score is not a number times its columns."""

    def beyond_totals(self) -> str:
        """What to call it, if its fit needs each site's own sums, and not only their totals."""
        return ""

    def site_is_set(self) -> bool:
        """Whether `site=` names matched sets, many of which may lie at one site of a study."""
        return False

    def placed(self, options: Options, named_sites: bool) -> Options:
        """The options with the formula's random terms in their one spelling."""
        return with_site_terms(options, named_sites)

    def beyond_groups(self) -> str:
        """What to call it in a refusal, if it takes no grouping factor but the site."""
        return ""

    def faults(
        self, formula: Formula, numbers: Mapping[str, Floats]
    ) -> Iterator[tuple[str, Bools, str]]:
        """For each rule on the outcome's columns: a column, the rows that break it, and advice."""
        if (y := numbers.get(formula.response.label)) is not None:
            yield formula.response.label, self.impossible(y), self.domain

    def unobserved(
        self, formula: Formula, numbers: Mapping[str, Floats]
    ) -> list[tuple[str, Bools]]:
        """The rows that had no chance of an outcome, under each cause."""
        return []

    def cause_columns(self, formula: Formula) -> list[str]:
        """The columns whose values may show that some rows had another event."""
        return []

    def people(self, ids: tuple[str, ...]) -> tuple[str, ...]:
        """The columns of a fit's `id=`, if a person's later rows only continue the first."""
        return ()

    def tallied(self, formula: Formula) -> tuple[Variable, ...]:
        """The outcome, if the start needs a histogram of it."""
        return ()

    # The plan and the start.

    def fitted(self, census: Census, method: Method) -> Exchange[Estimate]:
        """The whole fit after the census. The `method` fits one response."""
        return method(census)

    def idle_sites(self, census: Census) -> dict[str, str]:
        """The sites whose intercept is infinite, which say nothing of the curve, and the cause."""
        outcome, trials = census.sums(census.formula.response.label), census.trials()
        if census.options.intercept != "site":
            outcome, trials = (np.full(len(trials), each.sum()) for each in (outcome, trials))
        with np.errstate(divide="ignore"):
            intercepts = self.link(outcome / trials)
        if np.isinf(intercepts).all():
            raise never_varies(census.formula)
        pairs = zip(census.survey.names, intercepts, strict=True)
        return {name: census.idle_cause(value) for name, value in pairs if np.isinf(value)}

    def with_terms(self, terms: list[AnyTerm], levels: list[str]) -> list[AnyTerm]:
        """The formula's terms and any of the family's own, given the outcome's `levels`."""
        return terms

    def tested_terms(self, model: Model) -> list[AnyTerm]:
        """Those that `finish` may add to the common ones, to test for them."""
        return []

    def design(self, terms: list[AnyTerm]) -> Design:
        return Design(terms)

    def first_shape(self, census: Census) -> tuple[float, ...]:
        return ()

    def start(self, census: Census) -> tuple[Floats, float]:
        """Each site's predictor where all coefficients are zero, and one that suits all rows."""
        rows, trials, offsets = census.survey.counts.rows, census.trials(), census.offsets()
        outcome = census.sums(census.formula.response.label)
        level = float(
            self.link(np.array(outcome.sum() / trials.sum())) - offsets.sum() / rows.sum()
        )
        if census.options.intercept == "site":
            return self.link(outcome / trials) - offsets / rows, level
        return np.full(len(rows), level), level

    def level_from_totals(self, model: Model, totals: WorkingTotals) -> float:
        """That one predictor, where the survey had no sums."""
        with np.errstate(divide="ignore"):
            level = float(self.link(np.array(totals.outcome / totals.trials)))
        if np.isinf(level) or not totals.information:
            raise never_varies(model.formula)
        return level - totals.offset / totals.rows

    # The sums at the sites.

    def expand(self, rows: Rows, at: Predictors) -> Expansion:
        """The loss of a block of rows, with its gradient and its information."""
        random = at.reduction is not None and at.reduction.random is not None
        return (expand_averaged if random else expand_rows)(self, rows, at)

    def score_rows(self, rows: Rows, at: Predictors) -> tuple[SparseRows, Floats]:
        """A design and a number for each row, whose product is its score once the fit stands."""
        return rows.design, rows.counted(self.derivatives(at.y, at.eta)[0])

    def expand_spread(
        self, rows: Rows, at: Predictors, spread: Spread, fixed: Floats | None
    ) -> Expansion:
        """The same, averaged over how far the groups' random effects may move each row."""
        return averaged(self, rows, at, spread, fixed)

    def stretch(self, model: Model, setup: SiteSetup, chunk: Chunk) -> Stretch | None:
        """The chunk's rows, if the family has compiled sweeps that give their sums."""
        return None

    def further_totals(self, working: Any) -> dict[str, float]:
        """The fields of `WorkingTotals` that only this family fills."""
        return {}

    # Newton's method.

    def left_after(self, step: float = np.inf, before: float = 0.0) -> float:
        """A bound on the squared distance, in standard errors, that a step of this one leaves.

        Where steps shrink tenfold or more from the one `before`, convergence is quadratic. What is
        left then shrinks as much again, which is allowed a margin of ten.
        """
        return step * min(100 * step / before, 1.0) if before else step

    def bias_reduction(self, proposed: BiasReduction) -> BiasReduction | None:
        return proposed

    def reshaped(self, sums: Floats, rows: int, edf: float, explained: float) -> Reshaping | None:
        """What the `shape_sums` say of the shape, or None if the present one will do.

        The fit has `edf` coefficients, and least squares would have `explained` this sum of
        squares.
        """
        return None

    def reshaped_by_site(self, solution: Solution, reshaping: Reshaping | None) -> Reshaping | None:
        """The same where each site's sums are at hand, given the `reshaping` from their totals."""
        return reshaping

    def replanned(self, plan: Plan, shape: tuple[float, ...], totals: WorkingTotals) -> Plan:
        """The plan for a new shape, given the `totals` of this one."""
        return plan.with_shape(shape)

    def bend_to_next(self, bend: Floats) -> Floats:
        """How far the loss curves along a step to a new shape, given half the change in slope."""
        return bend

    # The errors.

    def retunes(self, model: Model) -> bool:
        """Whether REML is to allow for scores that are noisier than the dispersion says."""
        return bool(model.options.cluster or model.options.weights)

    def retunes_variances(self, model: Model) -> bool:
        """Whether each site's may be, which random effects would take for variance."""
        return self.retunes(model)

    def borrowed(self, working: Working) -> Floats:
        """The share of each site's information that its errors take from the other sites."""
        return np.zeros(len(working.plan.names))

    def own_inverse(self, solution: SitesSolved, sums: SiteResiduals) -> Floats:
        """The (X'WX)^- on which the errors of the sites' own coefficients rest, (m, q, q)."""
        return solution.working.informative.schur.sites.inverse

    def modelled_degrees(self, residual: float, local: float) -> float:
        """Those of a curve's model-based error, given those of all rows and of the rows nearby."""
        return residual

    def null_deviance(self, model: Model, total: ResidualTotals) -> float | None:
        """That of one intercept and the offsets, if sums at the model's level can give it."""
        return None if model.formula.offsets else self.shifted_deviance(total)

    def shifted_deviance(self, total: ResidualTotals) -> float:
        """The deviance at the model's level, less what one row with the mean outcome would gain."""
        means = np.array([total.level_mean, total.outcome]) / total.trials
        before, after = self.loss(means[[1, 1]], self.link(means))
        return total.level_deviance - 2 * total.trials * float(before - after)

    def exposure(self, model: Model, totals: WorkingTotals) -> float | None:
        """The trials, or the time at risk, in which the events arose."""
        return None

    def exact_point(self, solution: Solution) -> Exchange[Point | None]:
        """If the loss was smoothed only to find the errors, the minimum of the loss itself."""
        yield from ()
        return None

    def finish(self, solution: Stepped) -> Exchange[Struct | None]:
        """Any further rounds once the fit stands, and the `extras` that they give."""
        yield from ()
        return None

    def finishing_totals(
        self, request: ModelRequest, point: Point, chunk: Chunk
    ) -> TrendTotals | None:
        """What a site of a study adds up for `extras_from_totals`, in place of those rounds."""
        return None

    def extras_from_totals(self, model: Model, totals: TrendTotals | None) -> Struct | None:
        return None

    def own_extras(self, request: ModelRequest, point: Point, chunk: Chunk) -> Struct | None:
        """The `extras` of one site's rows, which it needs for its margins, and keeps."""
        return None

    # Sparse columns.

    def row_offsets(self, model: Model, rows: Rows) -> Floats:
        """The offsets at which independent rows stand for one site's loss."""
        return rows.offset

    def working_response(
        self, y: Floats, offset: Floats, weights: Floats, basis: Callable[[], Floats]
    ) -> tuple[Floats, Floats]:
        """The response and the weights of least squares near one site's own fit in a `basis`."""
        from commoncurve.families.own_fit import linearised

        return linearised(self, y, offset, weights, basis())


def never_varies(formula: Formula) -> CommonCurveError:
    return CommonCurveError(f"The outcome {formula.response.label!r} never varies at a site.")
