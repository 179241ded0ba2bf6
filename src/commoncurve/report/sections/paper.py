"""The table for a paper, and any contrast that the reader gave."""

from collections.abc import Iterator

import pandas as pd

from commoncurve.report.document import Form, Section, Table
from commoncurve.report.margins import value_text
from commoncurve.report.text import count, degrees, interval, number, p_value, percent, some
from commoncurve.report.view import View


def sections(view: View, form: Form) -> Iterator[Section]:
    yield from _terms(view) if form.report else ()
    if (table := view.contrast) is not None:
        first, second = (
            some([f"{n} = {value_text(v)}" for n, v in s.items()], 9)
            for s in table.attrs["settings"]
        )
        kind = view.words.ratio if table.attrs["ratio"] else f"difference in {view.scale()}"
        rows = []
        for r in table.iloc[: form.margins].itertuples():
            reach = (r.estimate - r.lower) / 2
            shown = number(r.estimate, reach), interval(r.lower, r.upper, reach), p_value(r.p_value)
            rows.append([r.site if pd.notna(r.site) else "all", *shown])
        header = ["site", "estimate", "interval", "p"]
        opening = f"The {kind} for {first}, against {second}."
        yield Section(
            "Contrast", [opening, Table(header, rows), *filter(None, table["note"].unique())]
        )


def _terms(view: View) -> Iterator[Section]:
    table = view.paper
    if table.empty:
        return
    events, rows = view.fit.statistics["events"], []
    by_level = bool((table["rows"] != view.fit.n_used).any())
    counted = ["rows", "events"][: 1 + pd.notna(events)] if by_level else []
    for r in table.itertuples():
        reach = (r.estimate - r.lower) / 2
        shown = [_amount(getattr(r, name)) for name in counted]
        shown += [number(r.estimate, reach), interval(r.lower, r.upper, reach), degrees(r.df)]
        rows.append([r.term, *shown, p_value(r.p_value), p_value(r.joint_p_value)])
    basis = count(view.fit.n_used, "row") + (
        f" with {_amount(events)} events" if pd.notna(events) else ""
    )
    header = ["term", *counted, table["measure"].iloc[0], f"{percent(view.level)} interval"]
    opening = (
        f"From {basis}. Each estimate is adjusted for the other terms, and that of a number is "
        "for one unit of it. The joint p-value is for all of a factor's levels at once."
    )
    if note := view.say(view.words.paper_note):
        opening += f" {note}"
    if counted:
        factor = "shared factor" if view.sites > 1 else "factor"
        opening += f" Counts are those of a {factor}'s level, and otherwise of all rows."
    if varying := {curve.by: curve.variable for curve in view.curves if curve.by}:
        opening += "".join(
            f" The effect of {by} varies with {variable}, and is given as an average."
            for by, variable in varying.items()
            if by in view.labels.shared + view.labels.random
        )
    noted = table[table["note"] != ""].groupby("note", sort=False)["term"]
    notes = [f"{some(terms.tolist(), 1)}: {note}." for note, terms in noted]
    effects = Table([*header, "df", "p", "joint p"], rows)
    yield Section("Table for a paper", [opening, effects, *notes])


def _amount(value: float) -> str:
    return f"{value:,.{0 if value % 1 == 0 else 1}f}"
