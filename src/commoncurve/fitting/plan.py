"""From the survey to the agreed model: sites, levels, knots and centring."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from commoncurve.arrays import Floats, Ints
from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.fitting.estimate import Accounts
from commoncurve.formula.parser import parse_formula
from commoncurve.formula.syntax import Formula, Smooth
from commoncurve.model.design import Model
from commoncurve.model.options import Options
from commoncurve.protocol.messages import SiteSetup, Survey
from commoncurve.protocol.stacks import for_sites
from commoncurve.smooths.basis import Candidates, Setting
from commoncurve.smooths.histogram import Histogram
from commoncurve.smooths.kinds import KINDS
from commoncurve.smooths.knots import at_most_breaks

# Summaries of more numbers than this start from fewer knots, and get more only if the fit needs.
THRIFTY_NUMBERS = 2_000_000
MAX_THRIFT = 5
MAX_SUMMARY_BYTES = 2**31
MAX_COMMON_COLUMNS = 2500
MAX_SPANNING_CELLS = 200_000
MIN_CLUSTERS = 4
RESIDUAL_BINS = 12
DENSITY_BINS = 60


@dataclass(frozen=True)
class Plan:
    """The model and the sites that take part. `survey` covers those sites alone.

    `design_effect` is the factor by which unequal weights raise a variance (Kish). `level` is
    the part of `setup.base` that belongs to the first curve, not to the site intercepts.
    """

    model: Model
    survey: Survey
    setup: SiteSetup
    candidates: list[Candidates]
    accounts: Accounts
    design_effect: float
    level: float
    notes: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return self.survey.names

    @property
    def rows(self) -> Ints:
        return self.survey.counts.rows

    def density(self, smooth: int) -> Floats:
        counts, spline = self.survey.histograms[smooth], self.model.splines[smooth]
        unit = np.clip(spline.to_unit(counts.centres), 0, 1)
        if len(unit) > DENSITY_BINS / 3 and not spline.periodic:
            # Spread each value's rows to its neighbours, or whole numbers would beat with the bins.
            edges = np.concatenate([unit[:1], (unit[1:] + unit[:-1]) / 2, unit[-1:]])
            below = np.concatenate([[0], np.cumsum(counts.counts)])
            return np.diff(np.interp(np.linspace(0, 1, DENSITY_BINS + 1), edges, below))
        return np.histogram(unit, DENSITY_BINS, (0, 1), weights=counts.counts * 1.0)[0]


def in_order(labels: Iterable[str]) -> list[str]:
    """Sort labels, as numbers if they all are."""
    labels = sorted(labels)
    try:
        return sorted(labels, key=float)
    except ValueError:
        return labels


def default_basis(smooth: Smooth, setting: Setting) -> Candidates:
    return KINDS[smooth.basis](setting)


def make_plan(
    options: Options,
    survey: Survey,
    basis: Callable[[Smooth, Setting], Candidates] = default_basis,
    thrifty: bool = True,
) -> Plan:
    formula = parse_formula(options.formula)
    survey = for_sites(survey, in_order(survey.names))
    if not survey.histograms:
        causes = listing(sorted({cause for _, cause, _ in survey.dropped}))
        raise CommonCurveError(
            f"Every row was dropped, for {causes}." if causes else "The data have no rows."
        )
    levels = _agreed_levels(formula, survey)
    accounts, kept = _sites_taking_part(options, formula, survey, levels)
    survey = for_sites(survey, kept)
    _check_clusters(options, survey)
    settings = [_setting(*pair) for pair in zip(formula.smooths, survey.histograms, strict=True)]
    total, (weights, squares) = survey.counts.rows.sum(), survey.counts.weights.sum(axis=0)
    for thrift in range(MAX_THRIFT + 1):
        candidates = [
            basis(smooth, replace(setting, thrift=thrift))
            for smooth, setting in zip(formula.smooths, settings, strict=True)
        ]
        model = Model(
            options=options,
            levels=levels,
            splines=[candidate.spline for candidate in candidates],
            bins=[at_most_breaks(s.counts, s.low, s.high, RESIDUAL_BINS)[1:-1] for s in settings],
            mean_weight=float(weights / total),
            spanning=len(survey.cells) > len(survey.clusters),
        )
        if not thrifty or summary_numbers(model, survey) <= THRIFTY_NUMBERS:
            break
    check_size(model, survey)
    setup, level = _setup(model, survey)
    notes = tuple(
        f"{label!r} is {found[0]!r} in every row, so it has no coefficient."
        for label, found in levels.items()
        if len(found) == 1
    )
    effect = float(total * squares / weights**2)
    return Plan(model, survey, setup, candidates, accounts, effect, level, notes)


def with_extra(plan: Plan, selected: Ints) -> Plan:
    """The same plan with these extra columns at each site."""
    model = structs.replace(plan.model, extra=selected.shape[1])
    check_size(model, plan.survey)
    return replace(plan, model=model, setup=structs.replace(plan.setup, selected=selected))


def summary_numbers(model: Model, survey: Survey) -> int:
    design, sites = model.design, len(survey.names)
    clustered = sites * design.size**2 + 2 * len(survey.cells) * design.size
    return max(
        sites * model.pieces * design.layout.length, clustered if model.options.cluster else 0
    )


def check_size(model: Model, survey: Survey) -> None:
    design, needed = model.design, 8 * summary_numbers(model, survey)
    if design.common > MAX_COMMON_COLUMNS:
        raise CommonCurveError(
            f"The smooths and shared terms have {design.common:,} columns, and the limit is "
            f"{MAX_COMMON_COLUMNS:,}. Lower k=, or share fewer terms."
        )
    if needed > MAX_SUMMARY_BYTES:
        clusters = f" and {len(survey.cells):,} clusters" if model.options.cluster else ""
        raise CommonCurveError(
            f"The summaries of {len(survey.names) * model.pieces:,} sites or splits{clusters}, "
            f"with {design.size:,} columns each, would take {needed / 2**30:,.1f} GiB. The limit "
            f"is {MAX_SUMMARY_BYTES / 2**30:g}. Use fewer sites, terms or levels, or a lower k=."
        )


def _agreed_levels(formula: Formula, survey: Survey) -> dict[str, list[str]]:
    """Each factor's levels, baseline first. A declared order holds if no part disputes it."""
    references = {
        variable.label: variable.ref for variable in (formula.response, *formula.predictors)
    }
    agreed = {}
    for label, found in survey.levels.items():
        levels, present = in_order(found), set(found)
        orders = [[x for x in order if x in present] for order in survey.orders.get(label, [])]
        longest: list[str] = max(orders, key=len) if orders else []
        rank = {level: i for i, level in enumerate(longest)}
        if len(rank) == len(levels) and all(o == sorted(o, key=rank.__getitem__) for o in orders):
            levels = list(rank)
        if (ref := references.get(label)) is not None:
            if ref not in present:
                raise CommonCurveError(
                    f"ref={ref!r} is not a level of {label!r} in the rows used. Its levels are "
                    f"{listing(levels)}." + nearest(ref, levels)
                )
            levels = [ref, *(level for level in levels if level != ref)]
        agreed[label] = levels
    outcome = agreed.get(formula.response.label)
    if outcome is not None and len(outcome) != 2:
        raise CommonCurveError(
            f"A binomial outcome needs two values, but {formula.response.label!r} has "
            f"{len(outcome)}: {listing(outcome)}."
        )
    return agreed


def _sums(survey: Survey, label: str, levels: dict[str, list[str]]) -> Floats:
    """Each site's sum of a numeric variable, or its events for a text outcome."""
    if label in survey.variables:
        return survey.counts.sums[:, survey.variables.index(label)]
    events = {site: count for site, value, count in survey.outcomes if value == levels[label][1]}
    return np.array([events.get(name, 0) for name in survey.names], float)


def _sites_taking_part(
    options: Options, formula: Formula, survey: Survey, levels: dict[str, list[str]]
) -> tuple[Accounts, list[str]]:
    """Leave out sites with no rows, and those whose intercept would be infinite.

    The likelihood of such a site says nothing about the curve.
    """
    used, dropped = survey.counts.rows.copy(), list(survey.dropped)
    if options.family != "gaussian":
        events = _sums(survey, formula.response.label, levels)
        others = used - events if options.family == "binomial" else used
        if options.intercept == "site":
            for cause, count in (("no events at site", events), ("only events at site", others)):
                for j in np.flatnonzero((count == 0) & (used > 0)):
                    dropped.append((survey.names[j], cause, int(used[j])))
                    used[j] = 0
        if not (used.any() and events.any() and others.any()):
            raise CommonCurveError(
                f"The outcome {formula.response.label!r} never varies at a site."
            )
    dropped.sort(key=lambda entry: (entry[1], entry[0] or ""))
    accounts = Accounts(dict(zip(survey.names, used.tolist(), strict=True)), dropped)
    return accounts, [name for name, count in accounts.used.items() if count]


def _check_clusters(options: Options, survey: Survey) -> None:
    if len(survey.clusters) < len(survey.cells) > MAX_SPANNING_CELLS:
        raise CommonCurveError(
            f"Labels of {options.cluster!r} recur across sites, in {len(survey.cells):,} pairs of "
            f"site and cluster, and the limit is {MAX_SPANNING_CELLS:,}. If a label means another "
            "cluster at each site, put the site's name in it."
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


def _setup(model: Model, survey: Survey) -> tuple[SiteSetup, float]:
    rows, formula = survey.counts.rows, model.formula
    shifts = np.zeros((len(rows), len(model.design.shifted)))
    for place, label in enumerate(model.design.shifted):
        shifts[:, place] = _sums(survey, label, model.levels) / rows
    outcome = _sums(survey, formula.response.label, model.levels)
    typical = outcome / rows if model.family.linear else (outcome + 0.5) / (rows + 1)
    offsets = sum((_sums(survey, v.label, model.levels) for v in formula.offsets), 0.0 * rows)
    base, level = model.family.link(typical) - offsets / rows, 0.0
    if model.options.intercept == "common":
        level = float(np.average(base, weights=rows))
        base = np.full(len(rows), level)
    return SiteSetup(shifts=shifts, typical=typical, base=base), level
