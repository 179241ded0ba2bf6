"""The joint tests and the table for a paper, as text."""

import pandas as pd

from commoncurve.present.document import Part, Table
from commoncurve.present.facts import Facts
from commoncurve.present.summary import interval
from commoncurve.present.text import count, number, p_value, percent


def term_test_parts(tests: pd.DataFrame) -> list[Part]:
    """From the table of `Fit.test_terms`."""
    rows = [
        [r.term, "-" if pd.isna(r.df) else f"{round(r.df, 1):,g}", p_value(r.p_value), r.note]
        for r in tests.itertuples()
    ]
    return [
        "Each term as a whole, against the hypothesis that it has no effect:",
        Table(["term", "df", "p", "note"], rows, (0, 3)),
    ]


def paper_parts(facts: Facts, table: pd.DataFrame) -> list[Part]:
    """From the table of `Fit.table`."""
    if table.empty:
        return []
    rows = []
    for r in table.itertuples():
        reach = (r.estimate - r.lower) / 2
        shown = [number(r.estimate, reach), interval(r.lower, r.upper, reach)]
        rows.append([r.term, *shown, p_value(r.p_value), p_value(r.joint_p_value), r.note])
    events = table["events"].iloc[0]
    basis = count(facts.used, "row")
    if pd.notna(events):
        basis += f" with {events:,.{0 if events % 1 == 0 else 1}f} events"
    header = ["term", table["measure"].iloc[0], f"{percent(facts.level)} interval", "p", "joint p"]
    return [
        f"From {basis}. Each estimate is adjusted for the other terms, and that of a number is "
        "for one unit of it. The joint p-value is for all of a factor's levels at once.",
        Table([*header, "note"], rows, (0, 5)),
    ]
