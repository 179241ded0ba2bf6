"""The tables of a whole fit that no single query gives, for files."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from commoncurve.errors import CommonCurveError
from commoncurve.findings.curves import (
    both_extremes,
    curve_table,
    curves_by_term,
    difference_reference,
)
from commoncurve.findings.references import Reference, by_variable

if TYPE_CHECKING:
    from commoncurve.queries import Queries

ALL_TERMS = "(all terms)"


def curves(fit: Queries, level: float, reference: Reference) -> pd.DataFrame | None:
    """One curve's table or, stacked under the columns `smooth` and `at`, those of several."""
    terms = fit.estimate.model.smooths
    anchors = by_variable((term.label for term in terms), reference)
    tables = [curve_table(fit, s, None, level, anchors[t.label]) for s, t in enumerate(terms)]
    if len(tables) < 2:
        return tables[0] if tables else None
    return pd.concat([_headed(t, smooth=n) for t, n in zip(tables, fit.smooths, strict=True)])


def differences(fit: Queries, level: float, reference: Reference) -> pd.DataFrame | None:
    """Each level's curve against the first's. A `reference` is where both were set to agree."""
    model, tables = fit.estimate.model, []
    anchors = by_variable((term.label for term in model.smooths), reference)
    measure = model.likelihood.wording.ratio or "difference"
    for term, (first, *others) in zip(model.smooth_terms, curves_by_term(model), strict=True):
        for s, by in zip(others, term.levels[1:], strict=True):
            anchor = difference_reference(fit.estimate, first, anchors[term.label])
            table = curve_table(fit, s, None, level, anchor, term.levels[0])
            names = {"smooth": term.name, "by": by, "against": term.levels[0], "measure": measure}
            tables.append(
                _headed(table, **names, reference=float("nan" if anchor is None else anchor))
            )
    return pd.concat(tables) if tables else None


def extremes(fit: Queries, level: float) -> pd.DataFrame | None:
    tables = [both_extremes(fit, s, level) for s in range(len(fit.smooths))]
    return pd.concat(tables) if tables else None


def proportional(fit: Queries) -> pd.DataFrame | None:
    """A Cox model's test for each term, and then for all together."""
    if fit.estimate.survival is None:
        return None
    try:
        test = fit.test_proportional()
    except CommonCurveError as error:
        rows = [{"term": ALL_TERMS, "note": f"not tested: {error}"}]
    else:
        assert test.table is not None
        whole = {"term": ALL_TERMS, "statistic": test.statistic, "p_value": test.p_value}
        rows = [*test.table.to_dict("records"), whole]
    return pd.DataFrame(rows, columns=["term", "df", "statistic", "p_value", "note"])


def _headed(table: pd.DataFrame, **first: object) -> pd.DataFrame:
    table = table.rename(columns={table.columns[0]: "at"})
    return table.assign(**first)[[*first, *table.columns]]
