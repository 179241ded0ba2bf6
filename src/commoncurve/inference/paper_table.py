"""The table of effects that a paper reports."""

import numpy as np
import pandas as pd

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import listing
from commoncurve.inference.coefficients import Reported, coefficient_table
from commoncurve.inference.ratios import as_ratios
from commoncurve.inference.term_tests import named_terms, trend_test, wald_test
from commoncurve.linalg.arrays import Floats
from commoncurve.model.derived import Cut
from commoncurve.model.design import Model
from commoncurve.model.terms import LinearTerm

COLUMNS = ["term", "measure", "estimate", "se", "df", "lower", "upper", "p_value", "joint_p_value"]


def paper_table(estimate: Estimate, found: Reported, level: float) -> pd.DataFrame:
    """A row for each column of the terms that have one value, or one mean, for all sites."""
    model, table = estimate.model, coefficient_table(estimate, found, level)
    ratio, alone = model.family.wording.ratio, len(estimate.names) == 1
    table = table[table["site"].isna() | (alone & (table["site"] == estimate.names[0]))]
    table = (as_ratios(table, model) if ratio else table).drop_duplicates("term").set_index("term")
    names, joint, notes, counts = [], [], [], [np.zeros((2, 0))]
    trends: dict[str, float] = {}
    for term, columns in named_terms(model):
        if term.scope == "common" or alone:
            names += term.names
            joint += [wald_test(estimate, found, term, columns).p_value] * len(columns)
            if isinstance(cut := estimate.model.derived.get(term.label), Cut):
                trend = trend_test(estimate, found, term, columns, cut)
                trends |= dict.fromkeys(term.names, trend.p_value)
            counts.append(_counts(estimate, term, columns))
            remarks = [
                *_baselines(estimate, term, counts[-1]),
                *["the mean over sites"] * term.random,
            ]
            notes += ["; ".join(filter(None, [*remarks, n])) for n in table["note"][term.names]]
    table = (
        table.loc[names].reset_index().assign(measure=ratio or "difference", joint_p_value=joint)
    )
    rows, events = np.hstack(counts)
    table = table[COLUMNS].assign(**{"trend_p_value": table["term"].map(trends)} if trends else {})
    return table.assign(rows=rows.round().astype(int), events=events, note=notes)


def why_empty(model: Model) -> str:
    if own := [term.label for term, _ in named_terms(model)]:
        return (
            f"The table is empty, since each site has its own {listing(own)}. See coefficients(), "
            "or fit with shared='*' for one value of each."
        )
    return "The table is empty, since the model has no linear term for it. See curve()."


def _totals(estimate: Estimate) -> Floats:
    events = np.nan if estimate.events is None else estimate.events
    return np.array([[estimate.accounts.total_used], [events]])


def _by_level(estimate: Estimate, term: LinearTerm) -> bool:
    """Whether the fit counted its levels."""
    counted = 0 if estimate.level_counts is None else estimate.level_counts.shape[1]
    return term.kind == "factors" and term.names[-1] in estimate.model.design.names[:counted]


def _counts(estimate: Estimate, term: LinearTerm, columns: list[int]) -> Floats:
    """The rows and events behind each column: those of its level if known, and else all."""
    totals = np.tile(_totals(estimate), len(columns))
    if estimate.level_counts is None or not _by_level(estimate, term):
        return totals
    return np.where(np.isnan(totals), np.nan, estimate.level_counts[:, columns])


def _baselines(estimate: Estimate, term: LinearTerm, counts: Floats) -> list[str]:
    remarks = [f"against {name} = {term.levels[name][0]}" for name in term.contrasted]
    if _by_level(estimate, term) and len(term.variables) == len(remarks) == 1:
        rows, events = _totals(estimate)[:, 0] - counts.sum(axis=1)
        remarks[0] += (
            f" ({'' if np.isnan(events) else f'{events:,.0f} events in '}{rows:,.0f} rows)"
        )
    return remarks
