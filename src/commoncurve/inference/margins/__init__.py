"""Standardised means: m = sum s * mean(eta) / sum s over given rows, with some columns set.

Errors come from the delta method, with the rows taken as given. A mean's interval is symmetric on
the link scale, so it stays within what the outcome can be. A ratio's is symmetric in its logarithm.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from commoncurve.data.sources import Source
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError, CommonCurveWarning, listing
from commoncurve.inference.averages import Linearised, errors_of
from commoncurve.inference.contrast import Contrast
from commoncurve.inference.margins.measures import Mean
from commoncurve.inference.margins.notes import check_rows, row_notes
from commoncurve.inference.margins.people import people_of
from commoncurve.inference.margins.settings import Grid, check_count, make_grid
from commoncurve.inference.margins.sums import Averager
from commoncurve.inference.quantiles import check_level
from commoncurve.linalg.arrays import Floats
from commoncurve.model.design import Model

RESULTS = ("estimate", "se", "lower", "upper")


def margins(
    estimate: Estimate,
    source: Source,
    values: Mapping[str, Any] | None,
    reference: Mapping[str, Any] | None,
    scale: str | None,
    level: float,
    undetermined: str,
    times: ArrayLike | None = None,
    risk: bool = False,
    rmst: bool = False,
    ids: tuple[str, ...] = (),
) -> pd.DataFrame:
    """The mean prediction over the rows of `source`, with every row set to each of `values`.

    Errors are by the delta method, given the rows' other columns. `Fit.margins` has the arguments.
    """
    check_level(level)
    grid, scale = asked(estimate.model, values, reference, scale, undetermined, times, risk, rmst)
    measure = estimate.model.family.measure(estimate, times, risk, rmst)
    check_count(grid.shown * measure.count)
    averager = Averager(estimate, source, grid.settings, measure)
    averager.add(people := people_of(estimate, source, ids))
    check_rows(estimate, tally := averager.tally, undetermined == "drop")
    means = averager.averages()
    notes = [*measure.notes(means.values, averager.rows_by_site), *row_notes(estimate, tally)]
    table = tabulated(estimate, measure, means, grid, scale, level, notes)
    for note in notes:
        warnings.warn(note, CommonCurveWarning, stacklevel=3)
    if people and people.others:
        notes.append(f"Each person counts by their first row, and not by {people.others:,} others.")
    table.attrs |= {"rows": tally.used, "weighted": tally.weighted, "notes": notes}
    return table


def asked(
    model: Model,
    values: Mapping[str, Any] | None,
    reference: Mapping[str, Any] | None,
    scale: str | None,
    undetermined: str,
    times: ArrayLike | None,
    risk: bool,
    rmst: bool,
) -> tuple[Grid, str]:
    """The settings and the scale, if the arguments go together and suit the model."""
    grid = make_grid(model, *({} if each is None else each for each in (values, reference)))
    check_choices(scale, undetermined, bool(grid.reference))
    spelt = ("times=", "rmst=True" if rmst else "risk=True")
    model.family.check_times(times is not None, risk or rmst, spelt)
    return grid, scale or ("difference" if grid.reference else "mean")


def tabulated(
    estimate: Estimate,
    measure: Mean,
    means: Linearised,
    grid: Grid,
    scale: str,
    level: float,
    notes: list[str],
) -> pd.DataFrame:
    """The table of these means. If it has no intervals, the `notes` gain the reason."""
    results = _results(estimate, measure, means, grid, scale, level)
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
    taken = (*RESULTS, "time") if measure.times is not None else RESULTS
    table = table.rename(columns=lambda name: f"`{name}`" if name in taken else name)
    if measure.times is not None:
        table = table.join(pd.DataFrame({"time": measure.times}), how="cross")
    table = table.assign(**dict(zip(RESULTS, results, strict=True)))
    table.attrs = {
        "measure": measure.name,
        "scale": scale,
        "reference": grid.reference,
        "level": level,
    }
    return table


def check_choices(scale: str | None, undetermined: str, has_reference: bool) -> None:
    if scale not in (None, "difference", "ratio"):
        raise CommonCurveError(f"scale must be 'difference' or 'ratio', not {scale!r}.")
    if scale and not has_reference:
        raise CommonCurveError(f"scale={scale!r} needs a reference, the values to compare with.")
    if undetermined not in ("error", "drop"):
        raise CommonCurveError(f"undetermined must be 'error' or 'drop', not {undetermined!r}.")


def _results(
    estimate: Estimate, measure: Mean, means: Linearised, grid: Grid, scale: str, level: float
) -> Floats:
    """The `RESULTS`, with shape (4, settings shown and their times)."""
    found = _logarithm(estimate, means, level) if scale == "ratio" else means
    if grid.reference:
        against = (grid.against[:, None] * measure.count + np.arange(measure.count)).ravel()
        found = found.mapped(lambda part: part[: len(against)] - part[against])
    contrast = Contrast.with_errors(found.values, *errors_of(estimate, found))
    with np.errstate(all="ignore"):
        if scale == "mean":
            ends = np.sort(measure.interval(found.values, contrast.reach(level)), axis=0)
            return np.array([found.values, contrast.se, *ends])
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
