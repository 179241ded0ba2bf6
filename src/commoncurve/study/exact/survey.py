"""An exact model's first round: masked counts, from which the knots and the levels follow.

Bins are so fine that whole numbers, and sparse values, each have one of their own. The knots are
then those of `cc.fit`, and otherwise within a thousandth of the codebook's range of them.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from msgspec import structs

from commoncurve.data.chunk import OUTSIDE_SUBSET, Chunk
from commoncurve.data.columns.factors import used_only
from commoncurve.data.series import history_gap
from commoncurve.engine.fitting.census import NO_EVENTS, ONLY_EVENTS, Census
from commoncurve.engine.fitting.estimate import Accounts
from commoncurve.engine.fitting.levels import agreed_levels
from commoncurve.engine.messages.survey import Survey, SurveyRequest
from commoncurve.engine.sites.survey import survey_part
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.options import Options
from commoncurve.model.smooths.histogram import Histogram
from commoncurve.model.smooths.spread import Spread
from commoncurve.study.models import survey_of
from commoncurve.study.plans.variables import places
from commoncurve.study.rounds import Answer, Count, Sums

# The equal bins of a range, and the halvings of the lowest.
BINS = (1024, 12)
# A site with fewer people takes no part in a study, or in a model of some of them.
MIN_PEOPLE = 10
TOO_FEW, OTHER = f"under {MIN_PEOPLE} people at site", "unusable"


def own_census(options: Options, chunk: Chunk, levels: dict[str, list[str]]) -> Census:
    survey = survey_part(SurveyRequest(names=[], options=options), [replace(chunk, dropped={})], ())
    return Census(options, survey, levels, Accounts({}, []), few_rounds=False)


def people(options: Options, chunk: Chunk) -> int:
    """Each is a row, or a cluster that the plan names."""
    named = chunk.cluster if options.cluster_column else None
    return len(np.unique(named.codes) if named else chunk)


def taking_part(options: Options, chunk: Chunk, levels: dict[str, list[str]]) -> Chunk:
    """The rows that `cc.fit` would use, if they are of enough people. The rest are `dropped`."""
    idle = dict.fromkeys(chunk.site.labels, TOO_FEW)
    if people(options, chunk) >= MIN_PEOPLE:
        census, family = own_census(options, chunk, levels), options.outcome_family
        with np.errstate(divide="ignore"):
            base = family.start(census)[0][0] if options.intercept == "site" else 0.0
        idle = {} if np.isfinite(base) else dict.fromkeys(idle, census.idle_cause(base))
        if options.site:  # Its rows lie in matched sets.
            idle = dict.fromkeys(chunk.site.labels, OTHER)
            with suppress(CommonCurveError):
                idle = family.idle_sites(census)
    causes, dropped = (
        np.array([idle.get(x, "") for x in chunk.site.labels], str)[chunk.site.codes],
        dict(chunk.dropped),
    )
    dropped |= {(None, cause): int((causes == cause).sum()) for cause in idle.values()}
    kept = np.flatnonzero(causes == "")
    chunk = chunk.take(kept[np.argsort(chunk.site.codes[kept], kind="stable")])
    return replace(chunk, site=used_only(chunk.site) if len(chunk) else chunk.site, dropped=dropped)


def _causes(options: Options) -> list[str]:
    """Why rows may be left out. Every site counts under this one list, so that masks line up."""
    variables = (*options.variables, *filter(None, [options.condition]))
    named = [
        *(c for v in variables for c in v.columns),
        options.weights,
        options.cluster_column,
        options.site,
        options.time,
    ]
    gaps = [f"missing {name}" for name in dict.fromkeys(filter(None, named))]
    gaps += map(history_gap, parse_formula(options.formula).lags)
    return [OTHER, *gaps, OUTSIDE_SUBSET, "zero weight", NO_EVENTS, ONLY_EVENTS, TOO_FEW]


def binned(ask: Count, label: str, values: Floats) -> Floats:
    """The count in each bin, and the sum and the sum of squares about its lower edge, (3, bins)."""
    values, edges = values[~np.isnan(values)], ask.edges[label]
    place, size = places(ask, label, values)
    beyond = values - np.append(edges[0], edges)[place]
    return np.array([np.bincount(place, beyond**power, size) for power in range(3)], float)


def centres(edges: Floats, sums: Floats) -> tuple[Floats, Floats]:
    """The mean and the count of each bin with rows. Rounding takes off the masks' last digit."""
    filled = sums[0] > 0
    means = np.append(edges[0], edges)[filled] + sums[1, filled] / sums[0, filled]
    digits = 12 - int(np.ceil(np.log10(np.abs(edges).max())))
    return means.round(digits), sums[0, filled]


def answer_survey(ask: Count, options: Options, chunk: Chunk) -> Answer:
    """Only the number of rows goes in the clear."""
    masked, causes = {}, dict.fromkeys(_causes(options), 0.0)
    for label in ask.edges:
        masked[label] = binned(ask, label, chunk.numbers[label])
    for label, factor in chunk.factors.items():
        place, size = places(ask, label, factor)
        masked[label] = np.bincount(place, minlength=size).astype(float)
    for (_, cause), count in chunk.dropped.items():
        causes[cause if cause in causes else OTHER] += count
    weights = len(chunk) if chunk.weights is None else chunk.weights.sum()
    masked[" weights and losses"] = np.array([weights, *causes.values()], float)
    return Answer(masked, {"rows": np.array([len(chunk)], float)})


def all_levels(ask: Count, options: Options) -> dict[str, list[str]]:
    """The codebook's, as the model would code them. A text outcome's event comes second."""
    return agreed_levels(options, survey_of(options, {}, ask.levels, []))


def heard_survey(ask: Count, options: Options, seen: Sums) -> Survey:
    """What `cc.fit` would have found, but for the sums."""
    formula, (weights, *losses) = parse_formula(options.formula), seen.total[" weights and losses"]
    rows = {site: int(seen.clear[site]["rows"][0]) for site in seen.names}
    levels = {
        label: [
            x
            for x, n in zip(found, seen.total[label], strict=True)
            if n or label == formula.response.label
        ]
        for label, found in ask.levels.items()
    }
    labels = [smooth.variable.label for smooth in formula.smoothed] * any(rows.values())
    histograms = [_histogram(ask.edges[label], seen.total[label]) for label in labels]
    survey = survey_of(options, rows, levels, histograms, weights / max(sum(rows.values()), 1))
    dropped = [
        (None, cause, int(n)) for cause, n in zip(_causes(options), losses, strict=True) if n
    ]
    splined = [v.label for v in options.variables if v.df] * any(rows.values())
    counts = {label: _histogram(ask.edges[label], seen.total[label]) for label in splined}
    spreads = {label: Spread(found, None, np.nan, np.nan) for label, found in counts.items()}
    return structs.replace(survey, dropped=dropped, spreads=spreads)


def _histogram(edges: Floats, sums: Floats) -> Histogram:
    """No value lies more than sqrt(n - 1) SDs from its bin's mean (Samuelson, 1968)."""
    (means, counts), (_, totals, squares) = centres(edges, sums), sums[:, sums[0] > 0]
    scatter = (squares - totals**2 / counts) * (counts - 1) / counts
    reach = np.sqrt(scatter * (scatter > 1e-9 * squares))
    return Histogram(means, counts.astype(np.int64), 0, means[0] - reach[0], means[-1] + reach[-1])
