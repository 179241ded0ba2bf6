"""The tables of a whole fit that no single query gives, for files."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from commoncurve.report.findings.curves import (
    curve_table,
    curves_by_term,
    difference_reference,
)
from commoncurve.report.findings.references import Reference, by_variable

if TYPE_CHECKING:
    from commoncurve.inference.queries import Queries
    from commoncurve.report.present.facts import Facts, Tested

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
    measure = model.family.wording.ratio or "difference"
    for term, (first, *others) in zip(model.smooth_terms, curves_by_term(model), strict=True):
        for s, by in zip(others, term.levels[1:], strict=True):
            anchor = difference_reference(fit.estimate, first, anchors[term.label])
            table = curve_table(fit, s, None, level, anchor, term.levels[0])
            names = {"smooth": term.name, "by": by, "against": term.levels[0], "measure": measure}
            tables.append(
                _headed(table, **names, reference=float("nan" if anchor is None else anchor))
            )
    return pd.concat(tables) if tables else None


def extremes(facts: Facts) -> pd.DataFrame | None:
    return pd.concat([curve.extremes for curve in facts.curves]) if facts.curves else None


def proportional(test: Tested | None) -> pd.DataFrame | None:
    """A Cox model's test for each term, and then for all together."""
    if test is None:
        return None
    rows = [] if test.table is None else test.table.to_dict("records")
    note = f"not tested: {test.description}" if test.p_value is None else ""
    rows.append({"term": ALL_TERMS, "p_value": test.p_value, "note": note})
    return pd.DataFrame(rows, columns=["term", "df", "statistic", "p_value", "note"])


def _headed(table: pd.DataFrame, **first: object) -> pd.DataFrame:
    table = table.rename(columns={table.columns[0]: "at"})
    return table.assign(**first)[[*first, *table.columns]]
