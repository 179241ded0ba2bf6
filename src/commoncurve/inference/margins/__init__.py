"""Standardised means: m = sum s * mean(eta) / sum s over given rows, with some columns set.

Errors come from the delta method, with the rows taken as given or as `sampled`. A mean's interval
is symmetric on the link scale, so it stays within what the outcome can be. A ratio's is symmetric
in its logarithm.
"""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from commoncurve.data.imputations import refuse_stacked
from commoncurve.data.sources import Source
from commoncurve.data.spread import Spread
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError, CommonCurveWarning, listing
from commoncurve.inference.averages import Linearised, errors_of
from commoncurve.inference.contrast import Contrast
from commoncurve.inference.margins.measures import Mean
from commoncurve.inference.margins.notes import check_rows, row_notes
from commoncurve.inference.margins.people import people_of
from commoncurve.inference.margins.posterior import given_variances
from commoncurve.inference.margins.sampled import with_scores
from commoncurve.inference.margins.settings import Grid, check_count, make_grid
from commoncurve.inference.margins.subgroups import (
    Subgroups,
    interaction_p_values,
    pairwise_gaps,
    subgroups_of,
)
from commoncurve.inference.margins.sums import Averager, average
from commoncurve.inference.prediction.new_rows import sampling_columns
from commoncurve.inference.quantiles import check_level
from commoncurve.inference.rubin import pooled
from commoncurve.linalg.arrays import Floats
from commoncurve.model.design import Model
from commoncurve.model.options import check_choice

RESULTS = ("estimate", "se", "lower", "upper")
INTERACTION = "interaction_p_value"


@dataclass(frozen=True)
class Question:
    """The arguments of `Fit.margins`, with the columns `ids` that name the person."""

    values: Mapping[str, Any] | None = None
    reference: Mapping[str, Any] | None = None
    scale: str | None = None
    level: float = 0.95
    undetermined: str = "error"
    times: ArrayLike | None = None
    risk: bool = False
    rmst: bool = False
    ids: tuple[str, ...] = ()
    by: str | None = None
    rows: str | None = None


def margins(estimate: Estimate, source: Source, q: Question, spread: Spread) -> pd.DataFrame:
    """The mean prediction over the rows of `source`, with every row set to each of the values."""
    model, options = estimate.model, estimate.model.options
    check_level(q.level)
    grid, scale = asked(model, q)
    sampled = q.rows == "sampled" or (q.rows is None and bool(options.weights or options.strata))
    by = None if q.by is None else subgroups_of(model, source, q.by, list(grid.settings[0]))
    count = model.family.measure(estimate.each[0], q.times, q.risk, q.rmst).count
    check_count(grid.shown * count * (groups := len(by.levels) if by else 1))
    if sampled:
        refuse_stacked(source, [options.imputation or ""], options.condition)
    blank = partial(_averagers, estimate, grid, q, max(groups, 1), sampled)
    averagers = average(
        estimate, source, blank, people := people_of(estimate, source, q.ids), by, spread
    )
    measure = averagers[0].measure
    for averager in averagers:
        check_rows(estimate, averager.tally, q.undetermined == "drop")
        if by and not averager.weights.all():
            empty = by.levels[averager.weights.argmin()]
            raise CommonCurveError(f"The subgroup {by.name} = {empty} has no complete rows.")
    means, tally = [averager.averages() for averager in averagers], averagers[0].tally
    if sampled:
        means = with_scores(
            estimate, source, means, [a.units for a in averagers if a.units], spread
        )
    notes = measure.notes(means[0].values, averagers[0].rows_by_site)
    notes += row_notes(estimate, tally)
    if sampled and options.cluster and not sampling_columns(options, source):
        notes.append("The data lack the fit's clusters or strata, so each row counts as a unit.")
    table = tabulated(estimate, measure, means, grid, scale, q.level, notes, by)
    for note in notes:
        warnings.warn(note, CommonCurveWarning, stacklevel=3)
    if people and people.others:
        notes.append(f"Each person counts by their first row, and not by {people.others:,} others.")
    if by and grid.reference and INTERACTION not in table and groups > 1:
        notes.append(
            f"There is no p for interaction, since no term lets the effect change with {by.name}."
        )
    table.attrs |= {"rows": tally.used, "weighted": tally.weighted, "notes": notes}
    table.attrs |= {"sampled": sampled, "by": by and by.name}
    return table


def _averagers(
    estimate: Estimate, grid: Grid, q: Question, groups: int, sampled: bool
) -> list[Averager]:
    """One for each imputation, with no rows yet."""
    measure = partial(estimate.model.family.measure, times=q.times, risk=q.risk, rmst=q.rmst)
    return [Averager(e, grid.settings, measure(e), groups, sampled) for e in estimate.each]


def asked(model: Model, q: Question) -> tuple[Grid, str]:
    """The settings and the scale, if the arguments go together and suit the model."""
    grid = make_grid(model, *({} if each is None else each for each in (q.values, q.reference)))
    check_choices(q.scale, q.undetermined, bool(grid.reference), q.rows)
    spelt = ("times=", "rmst=True" if q.rmst else "risk=True")
    model.family.check_times(q.times is not None, q.risk or q.rmst, spelt)
    return grid, q.scale or ("difference" if grid.reference else "mean")


def tabulated(
    estimate: Estimate,
    measure: Mean,
    means: list[Linearised],
    grid: Grid,
    scale: str,
    level: float,
    notes: list[str],
    by: Subgroups | None = None,
) -> pd.DataFrame:
    """The table of each imputation's means. If it has no intervals, the `notes` gain the reason."""
    pairs = zip(map(given_variances, estimate.each), means, strict=True)
    groups = len(by.levels) if by else 1
    each = [(e, _compared(e, found, grid, measure.count, scale, level)) for e, found in pairs]
    results = _results(_pooled(each, np.asarray), measure, scale, level)
    if separated := max(_separated(cause, list(grid.settings[0])) for cause in estimate.causes):
        results[1:] = np.nan
        notes.append(f"There are no intervals, since the outcome is separated by {separated}.")
    elif withheld := measure.withheld():
        results[1:] = np.nan
        notes.append(f"There are no intervals: {withheld}.")
    elif np.isnan(results[1]).any():
        why = "coefficients that have none: see the fit's notes"
        if estimate.clusters and np.isfinite(estimate.covariance).all():
            why = "sites that lie in a single cluster"
        notes.append(f"Some margins have no interval, since they rest on {why}.")
    table = pd.DataFrame(grid.settings[: grid.shown])
    taken = (*RESULTS, INTERACTION, measure.along)
    if by is not None:
        table = pd.DataFrame({by.name: by.levels}).join(table, how="cross")
    table = table.rename(columns=lambda name: f"`{name}`" if name in taken else name)
    if measure.points is not None:
        table = table.join(pd.DataFrame({measure.along: measure.points}), how="cross")
    table = table.assign(**dict(zip(RESULTS, results, strict=True)))
    if by and groups > 1 and grid.reference and by.may_differ(estimate.model, [*grid.reference]):
        gaps = _pooled(each, partial(pairwise_gaps, groups=groups))
        tested = np.tile(interaction_p_values(gaps, groups), groups)
        table[INTERACTION] = np.where(np.isnan(results[1]), np.nan, tested)
    table.attrs = {
        "measure": measure.name,
        "scale": scale,
        "reference": grid.reference,
        "level": level,
    }
    return table


def check_choices(
    scale: str | None, undetermined: str, has_reference: bool, rows: str | None
) -> None:
    """Refuse a value that an option of `margins` does not take."""
    check_choice("rows", "fixed" if rows is None else rows, ("sampled", "fixed"))
    if scale not in (None, "difference", "ratio"):
        raise CommonCurveError(f"scale must be 'difference' or 'ratio', not {scale!r}.")
    if scale and not has_reference:
        raise CommonCurveError(f"scale={scale!r} needs a reference, the values to compare with.")
    if undetermined not in ("error", "drop"):
        raise CommonCurveError(f"undetermined must be 'error' or 'drop', not {undetermined!r}.")


def _compared(
    estimate: Estimate, means: Linearised, grid: Grid, count: int, scale: str, level: float
) -> Linearised:
    """The values to show, on the scale of their intervals. A setting has `count` of them."""
    found = _logarithm(estimate, means, level) if scale == "ratio" else means
    if not grid.reference:
        return found
    places = np.arange(len(found.values)).reshape(-1, len(grid.settings), count)
    shown, against = places[:, : grid.shown].ravel(), places[:, grid.against].ravel()
    return found.mapped(lambda part: part[shown] - part[against])


def _pooled(
    each: list[tuple[Estimate, Linearised]], linear: Callable[[Floats], Floats]
) -> Contrast:
    """A linear map of the values, with its errors, over all imputations."""
    mapped = ((estimate, found.mapped(linear)) for estimate, found in each)
    return pooled([Contrast.with_errors(found.values, *errors_of(e, found)) for e, found in mapped])


def _results(contrast: Contrast, measure: Mean, scale: str, level: float) -> Floats:
    """The `RESULTS`, with shape (4, values)."""
    with np.errstate(all="ignore"):
        if scale == "mean":
            ends = np.sort(measure.interval(contrast.estimate, contrast.reach(level)), axis=0)
            return np.array([contrast.estimate, contrast.se, *ends])
        return np.array(
            [*contrast.columns(level, np.exp if scale == "ratio" else np.asarray).values()]
        )


def _logarithm(estimate: Estimate, means: Linearised, level: float) -> Linearised:
    """log m, which has the gradient of m over m."""
    values = lowest = means.values
    if not estimate.model.family.impossible(-np.ones(1))[0]:
        reach = Contrast.with_errors(values, *errors_of(estimate, means)).reach(level)
        lowest = values + np.nan_to_num(reach[0])
    if (lowest <= 0).any():
        raise CommonCurveError(
            "scale='ratio' needs means that are clearly above zero, and one may be as low as "
            f"{lowest.min():.3g}. Use scale='difference'."
        )
    return replace(means.mapped(lambda part: (part.T / values).T), values=np.log(values))


def _separated(estimate: Estimate, columns: list[str]) -> str:
    """The terms that read a set column and have a coefficient that no site finds finite."""
    model, flags = estimate.model, estimate.sites.separated.min(axis=0)
    labels = {v.label for v in model.formula.predictors if set(v.columns) & set(columns)}
    return listing(
        dict.fromkeys(
            term.label
            for term, at in model.design.linear_terms
            if labels & set(term.variables) and flags[model.design.named(at)].any()
        )
    )
