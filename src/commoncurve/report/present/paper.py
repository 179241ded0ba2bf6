"""The joint tests and the table for a paper, as text."""

import pandas as pd

from commoncurve.report.present.document import Part, Table
from commoncurve.report.present.facts import Facts, Tested
from commoncurve.report.present.text import count, interval, number, p_value, percent, some


def term_test_parts(tests: pd.DataFrame) -> list[Part]:
    """From the table of `Fit.test_terms`."""
    if tests.empty:
        return []
    rows = [
        [r.term, "-" if pd.isna(r.df) else f"{round(r.df, 1):,g}", p_value(r.p_value), r.note]
        for r in tests.itertuples()
    ]
    return [
        "Each term as a whole, against the hypothesis that it has no effect:",
        _with_notes(rows),
    ]


def proportional_parts(test: Tested | None) -> list[Part]:
    """From `Fit.test_proportional`."""
    if test is None:
        return []
    if test.table is None or test.p_value is None:
        return [f"Not tested. {test.description}"]
    rows = [[r.term, f"{r.df:,}", p_value(r.p_value), r.note] for r in test.table.itertuples()]
    rows.append(["all terms together", "", p_value(test.p_value), ""])
    return [
        f"{test.description} Where p is small, the hazard ratio that is reported is an average "
        "over the follow-up.",
        _with_notes(rows),
    ]


def paper_parts(facts: Facts, table: pd.DataFrame) -> list[Part]:
    """From the table of `Fit.table`."""
    if table.empty:
        return []
    events, rows = facts.statistics["events"], []
    by_level = bool((table["rows"] != facts.used).any())
    counted = ["rows", "events"][: 1 + pd.notna(events)] if by_level else []
    for r in table.itertuples():
        reach = (r.estimate - r.lower) / 2
        shown = [_amount(getattr(r, name)) for name in counted]
        shown += [number(r.estimate, reach), interval(r.lower, r.upper, reach)]
        rows.append([r.term, *shown, p_value(r.p_value), p_value(r.joint_p_value)])
    basis = count(facts.used, "row") + (
        f" with {_amount(events)} events" if pd.notna(events) else ""
    )
    header = ["term", *counted, table["measure"].iloc[0], f"{percent(facts.level)} interval"]
    opening = (
        f"From {basis}. Each estimate is adjusted for the other terms, and that of a number is "
        "for one unit of it. The joint p-value is for all of a factor's levels at once."
    )
    if facts.quantile is not None:
        opening += f" Differences are in the {facts.link_scale}."
    if counted:
        opening += " Counts are those of a shared factor's level, and otherwise of all rows."
    if varying := {curve.by: curve.variable for curve in facts.curves if curve.by}:
        opening += "".join(
            f" The effect of {by} varies with {variable}, and is given as an average."
            for by, variable in varying.items()
            if by in facts.shared_terms + facts.random_terms
        )
    noted = table[table["note"] != ""].groupby("note", sort=False)["term"]
    notes = [f"{some(terms.tolist(), 1)}: {note}." for note, terms in noted]
    return [opening, Table([*header, "p", "joint p"], rows), *notes]


def _with_notes(rows: list[list[str]]) -> Table:
    width = 4 if any(row[-1] for row in rows) else 3
    return Table(["term", "df", "p", "note"][:width], [row[:width] for row in rows], (0, 3))


def _amount(value: float) -> str:
    return f"{value:,.{0 if value % 1 == 0 else 1}f}"
