"""From the census to the agreed model: its knots, its terms and each site's centring."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.census import Census, small_sites_advice
from commoncurve.engine.fitting.sizes import check_size, is_small, too_large
from commoncurve.engine.messages.rounds import SiteSetup, Survey
from commoncurve.engine.messages.totals import WorkingTotals
from commoncurve.errors import CommonCurveError
from commoncurve.families import LIKELIHOODS
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.model.coding import make_terms, random_terms
from commoncurve.model.design import Model
from commoncurve.model.formula.syntax import Smooth
from commoncurve.model.names import check_names
from commoncurve.model.options import Options
from commoncurve.model.smooths.basis import Candidates, Setting
from commoncurve.model.smooths.histogram import Histogram
from commoncurve.model.smooths.kinds import KINDS
from commoncurve.model.smooths.knots import at_most_breaks
from commoncurve.model.terms import SiteCurveTerm, SmoothTerm

MAX_KNOT_HALVINGS = 5
# Cox models and curves by group start from fewer knots, since each knot costs far more.
COSTLY_HALVINGS = 2
MIN_RANDOM_SITES = 3
MAX_HEAP = 0.1
MIN_TAIL = 10
# A quantile fit starts from outcomes within this many times the range of their middle 90%.
WILD_RANGES = 10.0
RESIDUAL_BINS = 12
DENSITY_BINS = 60


@dataclass(frozen=True)
class Plan:
    """The model, the sites that take part, and the bases that each curve may choose among.

    For a quantile, `even_matrix` is A where every row has the same information, 1 in all.
    """

    census: Census
    model: Model
    setup: SiteSetup
    candidates: list[Candidates]
    notes: tuple[str, ...] = ()
    even_matrix: Floats | None = None

    @property
    def survey(self) -> Survey:
        return self.census.survey

    @property
    def names(self) -> list[str]:
        return self.survey.names

    @property
    def rows(self) -> Ints:
        return self.survey.counts.rows

    @property
    def histograms(self) -> list[Histogram]:
        """That of each curve's variable, over all rows."""
        return [self.survey.histograms[place] for place in self.model.sources]

    def column_totals(self, totals: Floats) -> Floats:
        """The common columns' totals, but each curve's B-splines over all rows, without its `by`.

        Curves are centred on these, so the coefficient of a `by` is its effect averaged over all
        rows. Centred on each level's own rows, they would leave it unadjusted for their variable.
        """
        totals = totals.copy()
        for (term, columns), counts in zip(
            self.model.design.smooth_terms, self.survey.histograms, strict=True
        ):
            if term.multiplier:
                totals[columns] = term.spline.totals(counts.centres, counts.counts)
            elif levels := len(term.levels):
                totals[columns] = np.tile(totals[columns].reshape(levels, -1).sum(axis=0), levels)
        return totals

    def level_shares(self, totals: Floats) -> Floats:
        """Each level's share of the rows under each of its B-splines, and 1 for other curves."""
        shares, whole = np.ones(self.model.design.linear), self.column_totals(totals)
        for term, columns in self.model.design.smooth_terms:
            if term.levels:
                filled = whole[columns] > 0
                np.divide(totals[columns], whole[columns], out=shares[columns], where=filled)
        return shares

    def with_shape(self, shape: tuple[float, ...], totals: WorkingTotals | None = None) -> "Plan":
        """`totals` are those of the present shape."""
        found = replace(self, model=structs.replace(self.model, shape=shape))
        if totals is not None and self.model.likelihood.least_squares:
            return replace(found, even_matrix=totals.matrix / totals.information)
        return found

    def density(self, smooth: int) -> Floats:
        counts, spline = self.histograms[smooth], self.model.smooths[smooth].spline
        unit = np.clip(spline.to_unit(counts.centres), 0, 1)
        if len(unit) > DENSITY_BINS / 3 and not spline.periodic:
            # Spread each value's rows to its neighbours, or whole numbers would beat with the bins.
            edges = np.concatenate([unit[:1], (unit[1:] + unit[:-1]) / 2, unit[-1:]])
            below = np.concatenate([[0], np.cumsum(counts.counts)])
            return np.diff(np.interp(np.linspace(0, 1, DENSITY_BINS + 1), edges, below))
        return np.histogram(unit, DENSITY_BINS, (0, 1), weights=counts.counts * 1.0)[0]


def default_basis(smooth: Smooth, setting: Setting) -> Candidates:
    return KINDS[smooth.basis](setting)


def make_plan(
    census: Census,
    basis: Callable[[Smooth, Setting], Candidates] = default_basis,
    all_knots: bool = False,
) -> Plan:
    options, survey, formula = census.options, census.survey, census.formula
    _check_tail(options, int(survey.counts.rows.sum()))
    if survey.responses and options.quantile:
        check_heaping(options, survey.responses.heap(options.quantile))
    settings = [_setting(*pair) for pair in zip(formula.smooths, survey.histograms, strict=True)]
    bins = [at_most_breaks(s.counts, s.low, s.high, RESIDUAL_BINS)[1:-1] for s in settings]
    costly = LIKELIHOODS[options.family].whole_site or any(s.by for s in formula.smooths)
    for halvings in range(COSTLY_HALVINGS * (costly and not all_knots), MAX_KNOT_HALVINGS + 1):
        candidates = [
            basis(smooth, replace(setting, halvings=halvings))
            for smooth, setting in zip(formula.smooths, settings, strict=True)
        ]
        terms = make_terms(options, census.levels, [found.spline for found in candidates], bins)
        terms += [
            SiteCurveTerm.smoothest(term.label, found.spline, found.ladders[0][0](), setting.counts)
            for term, found, setting in zip(terms, candidates, settings, strict=False)
            if isinstance(term, SmoothTerm) and term.name in random_terms(options)[1]
        ]
        model = Model(
            options=options,
            formula=formula,
            levels=census.levels,
            terms=terms,
            mean_weight=float(survey.counts.weights.sum() / survey.counts.rows.sum()),
            spanning=len(survey.cells) > len(survey.clusters),
            shape=_first_shape(survey.responses) if survey.responses else (),
        )
        if (all_knots or is_small(model, survey)) and not too_large(model, survey):
            break
    check_size(model, survey)
    _check_sites(model, survey.counts.rows)
    deviations = dict(model.design.means)
    check_names(
        [*(n for k, n in enumerate(model.design.names) if k not in deviations), *survey.sparse]
    )
    setup, level = site_setup(census, model)
    notes = tuple(
        f"{label!r} is {found[0]!r} in every row, so it has no coefficient."
        for label, found in census.levels.items()
        if len(found) == 1
    )
    notes += tuple(filter(None, [small_sites_advice(census.accounts)]))
    candidates = [candidates[place] for place in model.sources]
    return Plan(census, structs.replace(model, level=level), setup, candidates, notes)


def with_extra(plan: Plan, selected: Ints) -> Plan:
    """The same plan with these extra columns at each site."""
    model = plan.model.with_extra(selected.shape[1])
    check_size(model, plan.survey)
    return replace(plan, model=model, setup=structs.replace(plan.setup, selected=selected))


def _first_shape(responses: Histogram) -> tuple[float, ...]:
    """A quantile fit's `step` and `reach`."""
    return responses.step, WILD_RANGES * float(np.ptp(responses.quantiles([0.05, 0.95])))


def _check_tail(options: Options, rows: int) -> None:
    if (
        options.quantile
        and (beyond := rows * min(options.quantile, 1 - options.quantile)) < MIN_TAIL
    ):
        raise CommonCurveError(
            f"Only {beyond:.2g} of the {rows:,} rows would lie beyond the {options.quantile:g} "
            f"quantile, and it needs {MIN_TAIL}. Choose one nearer the median."
        )


def check_heaping(options: Options, share: float) -> None:
    """`share` of the outcomes have the one value at which the quantile lies."""
    if share >= MAX_HEAP:
        raise CommonCurveError(
            f"{share:.0%} of the outcomes have one value, such as a cost of 0, and it is the "
            f"{options.quantile:g} quantile. So that quantile has no curve to fit. Model whether "
            "the outcome has that value with family='binomial', or choose another quantile."
        )


def _check_sites(model: Model, rows: Ints) -> None:
    if model.options.mixed and len(rows) < MIN_RANDOM_SITES:
        raise CommonCurveError(
            f"Random effects need at least {MIN_RANDOM_SITES} sites, and there are {len(rows)}. "
            "Set site=, or give each site coefficients of its own."
        )
    if (
        model.options.mixed
        and np.maximum(rows - len(model.design.means), 0).sum() < MIN_RANDOM_SITES
    ):
        raise CommonCurveError(
            "The sites have no more rows than random coefficients, so those cannot be told from "
            "the noise. Does the site column identify rows?"
        )


def _setting(smooth: Smooth, counts: Histogram) -> Setting:
    label = smooth.variable.label
    if len(counts.values) < 3:
        raise CommonCurveError(
            f"{label!r} has {len(counts.values)} distinct value(s), and a curve needs at least 3. "
            "Make it a linear term instead."
        )
    low, high = smooth.range or (counts.low, counts.high)
    if smooth.basis == "periodic" and (counts.low < low or counts.high > high):
        wrapped = low + (counts.centres - low) % (high - low)
        values, place = np.unique(wrapped, return_inverse=True)
        counts = Histogram(values, np.bincount(place, counts.counts).astype(int), 0, low, high)
    quarter = len(counts.values) // 4
    middle = counts.values[-1 - quarter] - counts.values[quarter]
    if middle < 1e-6 * (high - low):
        raise CommonCurveError(
            f"{label!r} runs from {low:g} to {high:g}, but the middle half of its values span only "
            f"{middle:g}. Remove any code for missing values, or smooth its logarithm."
        )
    return Setting(
        counts, low, high, smooth.k, smooth.order, smooth.degree, smooth.bandwidth, smooth.penalty
    )


def site_setup(census: Census, model: Model) -> tuple[SiteSetup, float]:
    """Each site's centring and starting predictor, and the one predictor that suits all rows."""
    rows, formula, link = census.survey.counts.rows, model.formula, model.likelihood.link
    shifts = np.zeros((len(rows), len(model.design.shifted)))
    if census.few_rounds:  # Each site finds its own.
        return SiteSetup(shifts=shifts, base=np.zeros(len(rows))), 0.0
    for place, label in enumerate(model.design.shifted):
        shifts[:, place] = census.sums(label) / rows
    if model.options.intercept == "random":  # Centring each site apart would change the model.
        shifts[:] = np.average(shifts, axis=0, weights=rows)
    if model.likelihood.whole_site:
        return SiteSetup(shifts=shifts, base=np.zeros(len(rows))), 0.0
    outcome, trials, offsets = (
        census.sums(formula.response.label),
        census.trials(),
        census.offsets(),
    )
    level = float(link(np.array(outcome.sum() / trials.sum())) - offsets.sum() / rows.sum())
    if responses := census.survey.responses:  # One wild outcome could move any mean.
        level = float(responses.quantiles([0.5])[0] - offsets.sum() / rows.sum())
    base = np.full(len(rows), level)
    if model.options.intercept == "site" and not responses:
        base = link(outcome / trials) - offsets / rows
    return SiteSetup(shifts=shifts, base=base), level
