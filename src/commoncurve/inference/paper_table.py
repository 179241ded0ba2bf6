"""The table of effects that a paper reports."""

import numpy as np
import pandas as pd

from commoncurve.fitting.estimate import Estimate
from commoncurve.inference.coefficients import Reported, coefficient_table
from commoncurve.inference.ratios import as_ratios
from commoncurve.inference.term_tests import named_terms, wald_test

COLUMNS = ["term", "measure", "estimate", "lower", "upper", "p_value", "joint_p_value"]


def paper_table(estimate: Estimate, found: Reported, level: float) -> pd.DataFrame:
    """A row for each column of the terms that have one value, or one mean, for all sites."""
    model, table = estimate.model, coefficient_table(estimate, found, level)
    ratio = model.likelihood.wording.ratio
    table = table[table["site"].isna() | (table["site"] == estimate.names[0])]
    table = as_ratios(table, model) if ratio else table
    places, joint, notes = [], [], []
    for term, columns in named_terms(model):
        if term.scope == "common" or len(estimate.names) == 1:
            places += columns
            joint += [wald_test(estimate, found, term, columns).p_value] * len(columns)
            remarks = [f"against {name} = {term.levels[name][0]}" for name in term.contrasted]
            remarks += ["the mean over sites"] * term.random
            notes += ["; ".join(filter(None, [*remarks, n])) for n in table["note"].iloc[columns]]
    table = table.iloc[places].assign(measure=ratio or "difference", joint_p_value=joint)
    events = np.nan if estimate.events is None else estimate.events
    table = table[COLUMNS].assign(rows=estimate.accounts.total_used, events=events, note=notes)
    return table.reset_index(drop=True)
