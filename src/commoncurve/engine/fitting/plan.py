"""From the census to the agreed model: its knots, its terms and each site's centring."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.census import Census, small_sites_advice
from commoncurve.engine.fitting.grouped.terms import group_terms, wide_factors
from commoncurve.engine.fitting.sizes import check_size, is_small, too_large
from commoncurve.engine.messages.rounds import Blur, SiteSetup
from commoncurve.engine.messages.survey import Survey
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.strata import Strata
from commoncurve.model.coding import make_terms, random_terms
from commoncurve.model.design import Model
from commoncurve.model.formula.syntax import Smooth
from commoncurve.model.names import check_names
from commoncurve.model.smooths.basis import Candidates, Setting
from commoncurve.model.smooths.histogram import Histogram, counted_quantiles
from commoncurve.model.smooths.kinds import KINDS
from commoncurve.model.smooths.knots import at_most_breaks
from commoncurve.model.terms import JOINT_TERMS, AnyTerm, SiteCurveTerm, SmoothTerm
from commoncurve.model.terms.lagged import departure

if TYPE_CHECKING:
    from commoncurve.engine.fitting.solution import Solution, Solved

MAX_KNOT_HALVINGS = 5
# Surfaces and curves by group start from fewer knots, since each knot costs far more.
COSTLY_HALVINGS = 2
MIN_RANDOM_SITES = 3
RESIDUAL_BINS = 12
DENSITY_BINS = 60


@dataclass(frozen=True)
class Reshaping:
    """A better `shape`, and the `shift` of every row's predictor that it is expected to bring.

    With it may come a new `blur` for the sites, and the plan's `first`.
    """

    shape: tuple[float, ...]
    shift: float = 0.0
    blur: Blur | None = None
    first: "Solution | None" = None


@dataclass(frozen=True)
class Plan:
    """The model, the sites that take part, and the bases that each margin may choose among.

    Rows that are `undivided` into sites take the plain estimator, with none of the devices for many
    small sites. If there is an `even_matrix`, REML is shown that times the information, and not A.
    `first` is the solution from which that came, if its sites' sums are at hand. With a
    `smoothness`, every solution keeps the bases and lambdas of that one.
    """

    census: Census
    model: Model
    setup: SiteSetup
    candidates: list[Candidates]
    notes: tuple[str, ...] = ()
    undivided: bool = False
    even_matrix: Floats | None = None
    first: "Solution | None" = None
    smoothness: "Solved | None" = None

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
    def events(self) -> Floats | None:
        """Each site's, if the outcome counts any."""
        return self.model.family.outcome.events(self.census.sums(self.model.formula.response.label))

    @property
    def reduces_bias(self) -> bool:
        return self.model.has_own and not self.undivided

    @property
    def plain(self) -> bool:
        """Whether the fit is plain maximum likelihood, with no penalty and no bias reduction."""
        unpenalised = all(smooth.penalty == 0 for smooth in self.model.formula.smoothed)
        return unpenalised and not (
            self.reduces_bias or self.model.options.mixed or self.model.groups
        )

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
            self.model.design.smooth_terms, self.survey.histograms, strict=False
        ):
            if term.multiplier:
                totals[columns] = term.spline.totals(counts.centres, counts.counts)
            elif levels := len(term.levels):
                totals[columns] = np.tile(totals[columns].reshape(levels, -1).sum(axis=0), levels)
        return totals

    def with_shape(self, shape: tuple[float, ...]) -> "Plan":
        return replace(self, model=structs.replace(self.model, shape=shape))

    def percentiles(self, smooth: int) -> Floats:
        """The 1st, 50th and 99th of a curve's variable."""
        counts = self.histograms[smooth]
        return counted_quantiles(counts.centres, counts.counts, np.array([0.01, 0.5, 0.99]))

    def density(self, smooth: int) -> Floats:
        """The rows in equal bins of a curve's range."""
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
    """The plan with the most knots that keep its sums small or, with `all_knots`, in bounds."""
    survey, formula, family = census.survey, census.formula, census.options.outcome_family
    shape, spanning = family.first_shape(census), census.spanning
    settings = [_setting(*pair) for pair in zip(formula.smoothed, survey.histograms, strict=True)]
    costly = bool(formula.joints) or any(smooth.by for smooth in formula.smooths)
    first = 0 if all_knots else max(family.halvings, COSTLY_HALVINGS * costly)
    for halvings in range(first, MAX_KNOT_HALVINGS + 1):
        terms, candidates = _terms(census, basis, [replace(s, halvings=halvings) for s in settings])
        model = Model(
            options=census.options,
            formula=formula,
            levels=census.levels,
            terms=terms,
            mean_weight=float(survey.counts.weights.sum() / survey.counts.rows.sum()),
            spanning=spanning,
            shape=shape,
            derived=census.derived,
        )
        if (all_knots or is_small(model, census)) and not too_large(model, census):
            break
    check_size(model, census)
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
    notes += tuple(
        f"{v.label} has {len(census.levels[v.label])} groups, since many rows have one value."
        for v in formula.predictors
        if v.cut and len(census.levels[v.label]) < v.cut.count
    )
    notes += tuple(_design_notes(census))
    notes += tuple(filter(None, [small_sites_advice(census.accounts)]))
    # Sparse columns may be nearly as many as the events, so they need bias reduction anywhere.
    whole = not (census.options.site or census.few_rounds or survey.sparse)
    undivided = whole and len(census.accounts.used) == 1
    return Plan(census, structs.replace(model, level=level), setup, candidates, notes, undivided)


def _design_notes(census: Census) -> Iterator[str]:
    """Refuse a survey with no degrees of freedom, and note any strata of one unit."""
    if census.options.strata:
        strata, units = Strata(census.survey.units), census.survey.clusters
        if len(np.unique(strata.of(units))) == len(units):
            raise CommonCurveError(
                f"No stratum of {census.options.strata!r} has rows in two sampling units, so there "
                "are no degrees of freedom. Are strata= and cluster= the wrong way round?"
            )
        if lone := int((strata.sizes(units) == 1).sum()) // census.copies:
            yield (
                f"{lone:,} of the strata have a single sampling unit, which was centred on the "
                "grand mean. If rows were taken out of the data, keep them and use subset=."
            )


def _terms(
    census: Census, basis: Callable[[Smooth, Setting], Candidates], settings: list[Setting]
) -> tuple[list[AnyTerm], list[Candidates]]:
    """The terms for these settings of the `smoothed` variables, and each margin's bases."""
    options, formula, remaining = census.options, census.formula, iter(settings)
    curves = [(basis(smooth, setting := next(remaining)), setting) for smooth in formula.smooths]
    joints = [
        JOINT_TERMS[call.function].planned(call, [next(remaining) for _ in call.margins])
        for call in formula.joints
    ]
    splines = [found.spline for found, _ in curves]
    bins = [at_most_breaks(s.counts, s.low, s.high, RESIDUAL_BINS)[1:-1] for _, s in curves]
    fixed = [term for term, _ in joints], wide_factors(census)
    terms = make_terms(options, census.levels, splines, bins, *fixed, census.derived)
    terms = options.outcome_family.with_terms(terms, census.levels.get(formula.response.label, []))
    candidates, departures = list[Candidates](), dict[str, SiteCurveTerm]()
    random = random_terms(options)[1]
    wanted = {*random, *(label for group in formula.groups for label in group.curves)}
    for term, (found, setting) in zip(terms[: len(curves)], curves, strict=True):
        candidates += [found] * len(term.parts)
        if term.label in wanted - departures.keys():
            assert isinstance(term, SmoothTerm)
            departures[term.label] = departure(term, found.ladders[0][0](), setting.counts)
    terms += [term for label, term in departures.items() if label in random]
    terms += group_terms(census, departures)
    return terms, candidates + [found for _, margins in joints for found in margins]


def with_extra(plan: Plan, selected: Ints) -> Plan:
    """The same plan with these extra columns at each site."""
    model = plan.model.with_extra(selected.shape[1])
    check_size(model, plan.census)
    return replace(plan, model=model, setup=structs.replace(plan.setup, selected=selected))


def _check_sites(model: Model, rows: Ints) -> None:
    """Refuse random effects that the sites could not tell from the noise, and idle site means."""
    if model.design.averaged and (len(rows) < 2 or model.options.intercept == "site"):
        raise CommonCurveError(
            f"{model.design.averaged[0]} needs several sites, with intercept='random' or 'common'. "
            "A site's own intercept leaves nothing to its mean."
        )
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
    """What a basis is built from, if the variable has enough values and no wild one."""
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
    given = smooth.k, smooth.order, smooth.degree, smooth.bandwidth, smooth.penalty
    return Setting(counts, low, high, *given, smooth.scale, smooth.jump, knots=smooth.knots)


def site_setup(census: Census, model: Model) -> tuple[SiteSetup, float]:
    """Each site's centring and starting predictor, and the one predictor that suits all rows."""
    rows = census.survey.counts.rows
    shifts = np.zeros((len(rows), len(model.design.shifted)))
    if census.few_rounds:  # Each site finds its own.
        return SiteSetup(shifts=shifts, base=np.zeros(len(rows))), 0.0
    for place, label in enumerate(model.design.shifted):
        shifts[:, place] = census.sums(label) / rows
    if model.options.intercept == "random":  # Centring each site apart would change the model.
        centred = shifts[:, : shifts.shape[1] - len(model.design.averaged)]
        centred[:] = np.average(centred, axis=0, weights=rows)
    base, level = model.family.start(census)
    return SiteSetup(shifts=shifts, base=base), level
