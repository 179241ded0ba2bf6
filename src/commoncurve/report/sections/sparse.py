"""The sparse columns that were selected."""

from collections.abc import Iterator

import pandas as pd

from commoncurve.report.document import Form, Part, Section, Table
from commoncurve.report.text import count, number
from commoncurve.report.view import View


def sections(view: View, form: Form) -> Iterator[Section]:
    if view.estimate.sparse and view.estimate.sparse.names:
        offered = count(len(view.estimate.sparse.names), "column")
        yield Section("Sparse columns", _selection(view.fit.selected(), offered, form.selected))


def _selection(selected: pd.DataFrame, offered: str, most: int) -> list[Part]:
    columns = selected.groupby("term")["estimate"].agg(["size", "median"])
    columns = columns.assign(strength=columns["median"].abs())
    columns = columns.sort_values(["size", "strength"], ascending=False).iloc[:most]
    chosen = selected["term"].nunique()
    if not chosen:
        return [f"Of {offered}, none was selected."]
    rows = [[term, f"{size:,}", number(middle)] for term, size, middle, _ in columns.itertuples()]
    return [
        f"Of {offered}, {chosen:,} {'was' if chosen == 1 else 'were'} "
        "selected at one site or more. Selection is no test, so these have no intervals."
        + f" The {most} used most widely:"
        * (chosen > most),
        Table(["column", "sites", "median estimate"], rows),
    ]
