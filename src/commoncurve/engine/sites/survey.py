"""The first round: count the rows, and find the levels and ranges."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import TypeVar

import numpy as np
import pandas as pd
from msgspec import structs

from commoncurve.data.chunk import Chunk, Factor
from commoncurve.data.sampling import design_of, strata_of
from commoncurve.engine.messages.rounds import COARSER_CLUSTERS
from commoncurve.engine.messages.stacks import Directory, Fold, add
from commoncurve.engine.messages.survey import SiteCounts, Survey, SurveyRequest
from commoncurve.errors import CommonCurveError, listing
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.groups import Groups
from commoncurve.linalg.strata import distinct_units
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.formula.syntax import GROUPING, Formula
from commoncurve.model.smooths.histogram import histogram, merge_histograms
from commoncurve.model.smooths.spread import Spread, merge_spreads, spread

MAX_LEVELS = 5000
MAX_GROUPS = 2_000_000
MAX_SITES = 200_000
MAX_CELLS = 5_000_000
MAX_MAGNITUDE = 1e60
MAX_WEIGHT = 1e290  # The sum over any number of rows stays finite.
Site = TypeVar("Site", str, str | None)


def survey_part(request: SurveyRequest, chunks: Iterable[Chunk], sparse: Sequence[str]) -> Survey:
    """The merged surveys of some chunks' rows at the sites asked for."""
    formula = parse_formula(request.options.formula)
    empty = Chunk(Factor(np.zeros(0, np.int64), []), {}, {}, np.zeros(0, np.int64))
    fold = Fold(merge_surveys)
    fold.push(_survey_chunk(formula, empty, sparse, [0] * len(formula.smoothed)))
    tallied = request.options.outcome_family.tallied(formula)
    shifts = [0] * len(formula.smoothed)
    wanted = Directory(request.names)
    derived = [variable.label for variable in formula.predictors if variable.derived]
    for chunk in chunks:
        if request.names:
            chunk = chunk.take(
                np.flatnonzero(wanted.places(chunk.site.labels)[chunk.site.codes] >= 0)
            )
        survey = _survey_chunk(formula, chunk, sparse, shifts)
        for variable in tallied if len(chunk) else ():
            survey = structs.replace(survey, responses=histogram(chunk.numbers[variable.label]))
        if request.options.strata and chunk.cluster is not None:
            strata = strata_of(chunk.cluster).take(chunk.cluster.codes)
            units, layers = design_of(chunk.cluster), _hashes(chunk.site, strata)[1]
            survey = structs.replace(survey, units=distinct_units(units), layers=layers)
        if derived:
            survey = structs.replace(survey, spreads=dict(_spreads(request, chunk, derived)))
        shifts = [counts.shift for counts in survey.histograms] or shifts
        fold.push(survey)
    return fold.result()


def _survey_chunk(
    formula: Formula, chunk: Chunk, sparse: Sequence[str], shifts: list[int]
) -> Survey:
    """One chunk's survey. Its histograms are at least as coarse as the `shifts`."""
    labels, sites = chunk.site.labels, Groups(chunk.site.codes.astype(np.int64, copy=False))

    def by_site(values: Floats) -> Floats:
        sites.add(sums := np.zeros(len(labels)), values)
        return sums

    sites.count(rows := np.zeros(len(labels), np.int64))
    variables = sorted(k for k, v in chunk.numbers.items() if v.ndim == 1) if len(chunk) else []
    sums = np.zeros((len(labels), len(variables)))
    for place, label in enumerate(variables):
        sums[:, place] = by_site(chunk.numbers[label])
        if np.abs(sums[:, place]).max() > MAX_MAGNITUDE:
            raise CommonCurveError(f"{label!r} has values too large to square. Rescale it.")
    if chunk.weights is not None and chunk.weights.max(initial=0) > MAX_WEIGHT:
        raise CommonCurveError("The weights are too large to add up. Rescale them.")
    weights = rows.astype(float) if chunk.weights is None else by_site(chunk.weights)
    # A label with no rows is a site if it is all that an empty file holds, and else a leftover.
    lost = {name for name, _ in chunk.dropped}
    kept = [i for i, name in enumerate(labels) if rows[i] or name in lost or not len(chunk)]
    factors = chunk.factors if len(chunk) else {}
    clusters, cells = _hashes(chunk.site, chunk.cluster)
    return _checked(
        Survey(
            names=[labels[i] for i in kept],
            counts=SiteCounts(rows=rows[kept], sums=sums[kept], weights=weights[kept]),
            variables=variables,
            levels={label: _in_use(factor) for label, factor in factors.items()},
            orders={label: [f.labels] for label, f in factors.items() if f.declared},
            histograms=[
                histogram(chunk.numbers[smooth.variable.label], shift)
                for smooth, shift in zip(formula.smoothed, shifts, strict=True)
                if len(chunk)
            ],
            dropped=[(name, cause, count) for (name, cause), count in chunk.dropped.items()],
            outcomes=_outcomes(chunk, formula.response.label) if len(chunk) else [],
            sparse=list(sparse),
            clusters=clusters,
            cells=cells,
            causes=sorted(chunk.causes),
        )
    )


def _spreads(
    request: SurveyRequest, chunk: Chunk, labels: list[str]
) -> Iterator[tuple[str, Spread]]:
    """Each number's spread, or that of its values in the bins where a quantile was found."""
    for label in labels:
        values, weights = chunk.numbers[label], chunk.weights
        if label in request.within:
            kept = np.searchsorted(request.within[label], values, "right") % 2 == 1
            values, weights = values[kept], None if weights is None else weights[kept]
        if len(values):
            yield label, spread(values, weights)


def _in_use(factor: Factor) -> list[str]:
    return sorted(factor.labels[i] for i in np.flatnonzero(np.bincount(factor.codes)))


def _outcomes(chunk: Chunk, label: str) -> list[tuple[str, str, int]]:
    """The rows with each value of a text outcome, at each site."""
    if label not in chunk.factors:
        return []
    values = chunk.factors[label]
    width = len(values.labels)
    pairs, counts = np.unique(
        chunk.site.codes.astype(np.int64) * width + values.codes, return_counts=True
    )
    return [
        (chunk.site.labels[pair // width], values.labels[pair % width], count)
        for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True)
    ]


def _hashes(sites: Factor, clusters: Factor | None) -> tuple[Ints, Ints]:
    """Those of the distinct clusters, and of the distinct pairs of a site and a cluster."""
    if clusters is None or not len(sites.codes):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    width = len(clusters.labels)
    site, label = np.divmod(pd.unique(sites.codes * np.int64(width) + clusters.codes), width)
    found = clusters.hashes(label)
    return _distinct(found), _distinct(found + 3 * sites.hashes(site))


def _distinct(*hashes: Ints) -> Ints:
    """In order. A stable sort has only to merge those that are in order already."""
    found = np.sort(np.concatenate(hashes), kind="stable")
    return found[np.diff(found, prepend=found[:1] - 1) != 0]


def merge_surveys(one: Survey, other: Survey) -> Survey:
    """Add the counts, and join the levels. The two must have the same kinds of variable."""
    if one.sparse != other.sparse:
        differing = sorted(set(one.sparse) ^ set(other.sparse))
        raise CommonCurveError(f"Only some sites have the sparse columns {listing(differing)}.")
    if not (one.counts.rows.any() and other.counts.rows.any()):  # No rows show no variables.
        one, other = (one, other) if one.counts.rows.any() else (other, one)
        sums = np.zeros((len(other.names), len(one.variables)))
        other = structs.replace(other, counts=structs.replace(other.counts, sums=sums))
    elif one.variables != other.variables:
        raise CommonCurveError(
            f"{listing(sorted(set(one.variables) ^ set(other.variables)))} holds numbers at some "
            f"sites and text at others: compare {one.names[0]!r} with {other.names[0]!r}."
        )
    orders = {
        label: [list(order) for order in sorted({*map(tuple, found)})]
        for label in one.levels
        if (found := one.orders.get(label, []) + other.orders.get(label, []))
    }
    responses = [found for found in (one.responses, other.responses) if found is not None]
    both = one.spreads.keys() & other.spreads.keys()
    spreads = {label: merge_spreads(one.spreads[label], other.spreads[label]) for label in both}
    merged = structs.replace(
        add(one, other),
        levels={k: sorted({*v, *other.levels.get(k, ())}) for k, v in one.levels.items()},
        orders=orders,
        histograms=list(map(merge_histograms, one.histograms, other.histograms)) or one.histograms,
        responses=reduce(merge_histograms, responses) if responses else None,
        dropped=_tally(one.dropped + other.dropped),
        outcomes=_tally(one.outcomes + other.outcomes),
        clusters=_distinct(one.clusters, other.clusters),
        cells=_distinct(one.cells, other.cells),
        units=distinct_units(one.units, other.units),
        layers=_distinct(one.layers, other.layers),
        causes=sorted({*one.causes, *other.causes}),
        spreads=one.spreads | other.spreads | spreads,
    )
    return _checked(merged)


def _tally(counts: list[tuple[Site, str, int]]) -> list[tuple[Site, str, int]]:
    totals: Counter[tuple[Site, str]] = Counter()
    for site, kind, count in counts:
        totals[site, kind] += count
    return [(site, kind, count) for (site, kind), count in totals.items()]


def _checked(survey: Survey) -> Survey:
    """Refuse more levels, sites or clusters than the limits, as soon as they are seen."""
    for label, levels in survey.levels.items():
        if len(levels) > (most := MAX_GROUPS if label.startswith(GROUPING) else MAX_LEVELS):
            raise CommonCurveError(
                f"{label!r} has more than {most:,} levels, such as {listing(levels[:2])}. If it "
                "identifies people or places, pass it as site= or cluster=, not as a fixed term."
            )
    if len(survey.names) > MAX_SITES:
        raise CommonCurveError(
            f"There are more than {MAX_SITES:,} sites. Does the site column identify rows? If it "
            "names people, pass it as cluster=, which allows for their correlation."
        )
    if max(len(survey.cells), survey.units.shape[1]) > MAX_CELLS:
        raise CommonCurveError(
            f"There are more than {MAX_CELLS:,} clusters, counting each once at every site where "
            f"it has rows. {COARSER_CLUSTERS}"
        )
    return survey
