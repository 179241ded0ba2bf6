"""The difference between two settings of the columns, on the scale of the linear predictor.

With design rows u and v it is (u - v)'b. It has one value if that involves only what sites share,
or the means of random terms, and otherwise one for each site.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from commoncurve.data.chunk import Chunk, Factor
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.sites.rows import build_rows
from commoncurve.errors import CommonCurveError, listing
from commoncurve.inference.averages import Linearised, errors_of
from commoncurve.inference.coefficients import undetermined
from commoncurve.inference.contrast import Contrast
from commoncurve.inference.curve import outside_ranges
from commoncurve.inference.linear import mean_errors
from commoncurve.inference.margins.settings import Setter, Setting, make_grid
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.model.design import Model


def contrast_table(
    estimate: Estimate,
    values: Mapping[str, Any],
    reference: Mapping[str, Any],
    level: float,
    ratio: bool,
) -> pd.DataFrame:
    """`Fit.contrast` has the arguments. With `ratio`, all but `se` are exponentiated."""
    model, sites, design = estimate.model, estimate.sites, estimate.model.design
    pair = _pair(model, values, reference)
    _check_complete(estimate, pair)
    rows, offset, note = _difference(
        estimate, pair, _others(model, pair, np.arange(len(estimate.names)))
    )
    common, own = np.hsplit(rows, [design.common])
    by_site = bool(own[:, ~design.random].any())
    if not by_site:
        common, own = common[:1], 0 * own[:1]
        gradients = Linearised(np.zeros(1), common, 0 * sites.values[None], np.zeros((1, 0)))
        errors, degrees = errors_of(estimate, gradients)
    elif estimate.groups is not None:
        raise CommonCurveError("Beside groups, contrast() takes only terms that the sites share.")
    else:
        each = [mean_errors(estimate, j, common[[j]], own[[j]]) for j in range(len(own))]
        errors, degrees = np.hstack(each)
    found = common @ estimate.theta + np.vecdot(own, sites.values[: len(own)]) + offset[: len(own)]
    named = np.hstack([common[:, design.shared], own[:, design.own_named]]) != 0
    lost = (named & (sites.separated > 0)).any(axis=1)[: len(own)]
    lost |= undetermined(own[:, None], sites.null[: len(own)])[:, 0]
    contrast = Contrast.with_errors(*np.where(lost, np.nan, [found, errors, degrees]))
    table = pd.DataFrame(
        {
            "site": estimate.names if by_site else [None],
            **contrast.columns(level, np.exp if ratio else np.asarray),
            "p_value": contrast.p_values,
            "note": np.where(lost, "it needs a coefficient that the rows do not determine", note),
        }
    )
    table.insert(3, "df", contrast.df)
    table.attrs |= {"settings": pair, "ratio": ratio}
    return table


def _pair(model: Model, values: Any, reference: Any) -> list[Setting]:
    grid = make_grid(model, values, reference)
    if grid.shown > 1 or len(grid.settings) < 2:
        raise CommonCurveError(
            "contrast() takes two different settings, with one value of each column, as in "
            "contrast({'age': 70, 'sex': 'F'}, {'age': 50})."
        )
    first, second = grid.settings
    grouping = {label for term in model.groups for label in term.factors}
    for variable in (v for v in model.formula.predictors if v.label in grouping):
        if any(first.get(column) != second.get(column) for column in variable.columns):
            raise CommonCurveError(
                f"contrast() cannot compare levels of {variable.label!r}, which are held as groups."
            )
    return grid.settings


def _others(model: Model, pair: list[Setting], site: Ints) -> Chunk:
    """Rows at these sites, in which what is not set has an arbitrary value: a last level, or 1."""
    labels, count = [v.label for v in Setter(model, [*pair[0]]).inputs], len(site)
    factors = {
        label: Factor(np.full(count, len(levels) - 1, np.int32), levels)
        for label in labels
        if (levels := model.levels.get(label))
    }
    numbers = {label: np.ones(count) for label in labels if label not in factors}
    extra = np.zeros((count, model.extra)) if model.extra else None
    return Chunk(Factor(site, []), numbers, factors, np.arange(count), extra=extra)


def _difference(
    estimate: Estimate, pair: list[Setting], others: Chunk
) -> tuple[Floats, Floats, str]:
    """Each row's u - v and its change of offset, and a note of any value beyond a curve's range."""
    model = estimate.model
    setter = Setter(model, [*pair[0]])
    chunks = [setter.apply(others, setting) for setting in pair]
    rows = [
        build_rows(model, estimate.setup, c, c.site.codes).dense(model.design.size) for c in chunks
    ]
    offset = np.zeros(len(others))
    for variable in model.formula.offsets:
        offset += chunks[0].numbers[variable.label] - chunks[1].numbers[variable.label]
    ranges = [each for each in model.bounded if each[0] not in others.numbers]
    seen = {label: np.unique([c.numbers[label][0] for c in chunks]) for label, *_ in ranges}
    change = (rows[0] - rows[1]) * ~np.isclose(rows[0], rows[1], rtol=1e-12, atol=0)
    return change, offset, outside_ranges(ranges, seen)


def _check_complete(estimate: Estimate, pair: list[Setting]) -> None:
    """Refuse a difference that changes with a column that was given no value."""
    model, needed = estimate.model, list[str]()
    for variable in Setter(model, [*pair[0]]).inputs:
        count = max(len(model.levels.get(variable.label, ())), 2)
        others = _others(model, pair, np.zeros(count, np.int64))
        if variable.label in others.factors:
            factor = others.factors[variable.label]
            factor.codes[:] = np.arange(count) % len(factor.labels)
        else:
            others.numbers[variable.label][0] = 1.5
        changes = np.column_stack(_difference(estimate, pair, others)[:2])
        needed += variable.columns * (not np.allclose(changes, changes[0], rtol=1e-9, atol=1e-12))
    if needed:
        raise CommonCurveError(
            f"This contrast depends on {listing(dict.fromkeys(needed))}. Give a value of each, or "
            "average over the rows with margins()."
        )
