"""Which terms are held as groups, and which of their cells have rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from math import prod
from typing import TYPE_CHECKING

import numpy as np
from msgspec import structs

from commoncurve.engine.messages.exchange import Exchange, ask
from commoncurve.engine.messages.groups import CellsRequest, FoundCells, SiteNumbers
from commoncurve.errors import CommonCurveError
from commoncurve.model.coding import MAX_RANDOM, coded, labels_of, random_terms, shared_terms
from commoncurve.model.formula.syntax import Term
from commoncurve.model.options import Options
from commoncurve.model.terms import GroupTerm, LinearTerm, SiteCurveTerm

if TYPE_CHECKING:
    from commoncurve.engine.fitting.census import Census

# A fixed factor of at least so many levels is held as a group once the sites' dense sums for it
# would be those of one site with ten times as many.
WIDE_LEVELS = 100


def beyond_groups(options: Options) -> str:
    """What the options ask for that a fit with groups cannot do, if anything."""
    asked = {
        f"method={options.method!r}": options.method != "pooled",
        f"vcov={options.vcov!r}": options.vcov not in ("robust", "model", "likelihood", "hc0"),
        "weights=": options.weights,
        "strata=": options.strata,
        "imputation=": options.imputation,
        "cluster=": options.cluster,
        "sparse=": options.sparse,
    }
    return next(
        (feature for feature, wanted in asked.items() if wanted),
        options.outcome_family.beyond_groups(),
    )


def wide_factors(census: Census) -> list[Term]:
    """The fixed factors to hold as groups. Each is in no interaction, and is no curve's `by`."""
    options, formula, sites = census.options, census.formula, len(census.survey.names)
    if census.few_rounds or beyond_groups(options):
        return []
    used = [variable.label for variable in formula.linear_variables]
    taken = [*random_terms(options)[0], *(Term((s.by,)) for s in formula.smooths if s.by)]
    tied = options.outcome_family.design([]).dense
    return [
        term
        for term in formula.terms
        if used.count(term.label) == 1 and term not in taken
        if (size := len(census.levels.get(term.label, ()))) >= WIDE_LEVELS
        if sites * size**2 > (10 * WIDE_LEVELS) ** 2 * (1 if size > 10 * WIDE_LEVELS else 16)
        if not tied or sites == 1 or term in shared_terms(options)
    ]


def group_terms(census: Census, curves: Mapping[str, SiteCurveTerm]) -> list[GroupTerm]:
    """The random terms, whose departures from `curves` are given, and then the wide factors."""
    found = []
    for term, wanted in _outlines(census):
        if (cells := census.cells.get(term.label)) is None:
            cells = np.arange(term.shape[0])
        terms = [*term.terms, *(curves[label] for label in wanted)]
        found.append(structs.replace(term, terms=terms, cells=cells[~term.at_baseline(cells)]))
    return found


def with_cells(census: Census) -> Exchange[Census]:
    """One more round, if some groups are pairs of levels, of which few may have rows."""
    terms = [term for term, _ in _outlines(census) if term.by_site or len(term.factors) > 1]
    if not terms:
        return census
    names = census.survey.names
    numbers = SiteNumbers(places=np.arange(len(names)))
    request = CellsRequest(names=names, numbers=numbers, levels=census.levels, terms=terms)
    found = (yield from ask(request, FoundCells)).total.cells.each
    return replace(census, cells={t.label: cells for t, cells in zip(terms, found, strict=True)})


def _outlines(census: Census) -> Iterator[tuple[GroupTerm, tuple[str, ...]]]:
    """Each term with no cells or curves yet, and the variables of its curves."""
    levels, outline = census.levels, partial(GroupTerm, scope="group", cells=np.zeros(0, np.int64))
    for group in census.formula.groups:
        present = list(map(labels_of, group.terms))
        linear = (coded(term, levels, present, "site") for term in group.terms)
        terms: list[LinearTerm | SiteCurveTerm] = [
            structs.replace(term, random=True) for term in linear if term.width
        ]
        factors = tuple(factor.label for factor in group.factors)
        sizes = tuple(len(levels[factor]) for factor in factors)
        if sum(term.width for term in terms) > MAX_RANDOM or prod(sizes) >= 2**63:
            raise CommonCurveError(
                f"The random term of {group.label!r} is too large. It may have {MAX_RANDOM} "
                "columns, since each pair has a covariance, and factors of 2**63 cells."
            )
        yield (
            outline(label=group.label, random=True, factors=factors, shape=sizes, terms=terms),
            group.curves,
        )
    for term in wide_factors(census):
        own = len(census.survey.names) > 1 and term not in shared_terms(census.options)
        label, level = term.label, coded(Term(()), levels, [], "site")
        yield (
            outline(
                label=label,
                by_site=own,
                factors=(label,),
                shape=(len(levels[label]),),
                terms=[level],
            ),
            (),
        )
