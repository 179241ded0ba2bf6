"""The rows that were dropped, by cause and by site."""

from collections.abc import Iterator

import pandas as pd

from commoncurve.report.document import MOST_ROWS, Form, Part, Section, Table, long_table
from commoncurve.report.text import count, some
from commoncurve.report.view import View


def sections(view: View, form: Form) -> Iterator[Section]:
    table = view.fit.rows
    causes = _by_cause(table)
    read = int(table["read"].sum())
    parts: list[Part] = [f"Of {count(read, 'row')} read, {view.fit.n_used:,} were used."]
    if len(causes):
        parts[0] = f"{parts[0]} A row with several faults is counted under the first."
        rows = [[cause, f"{n:,}", f"{n / read:.1%}"] for cause, n in causes.items()]
        parts.append(Table(["dropped for", "rows", "share"], rows))
    if len(table) > 1:
        title = "Rows by site"
        if len(table) > MOST_ROWS:
            table = table.sort_values("dropped", ascending=False, kind="stable")
            title += ", most dropped first"
        rows = []
        for site, *amounts in table.iloc[:MOST_ROWS].to_numpy():
            lost = zip(table.columns[4:], amounts[3:], strict=True)
            why = ", ".join(f"{cause} ({n:,})" for cause, n in lost if n)
            name = "(no site)" if pd.isna(site) else site
            rows.append([name, *(f"{n:,}" for n in amounts[:3]), why])
        parts.append(
            long_table(["site", "read", "used", "dropped", "causes"], rows, len(table), title)
        )
    yield Section("Rows", parts)


def losses(view: View) -> list[str]:
    """The rows that were dropped, and the sites that lost them all."""
    rows = view.fit.rows
    causes, lines = _by_cause(rows), []
    if len(causes):
        reasons = some([f"{cause} ({amount:,})" for cause, amount in causes.items()], 6)
        lines.append(f"Dropped {causes.sum():,} of {count(rows['read'].sum(), 'row')}: {reasons}.")
    vanished = rows[(rows["used"] == 0) & rows["site"].notna()]
    if len(vanished):
        why = [cause for cause in causes.index if vanished[cause].any()]
        why += ["no rows to read"] * bool((vanished["read"] == 0).any())
        names = some(vanished["site"].tolist())
        lines.append(
            f"No rows were used from {count(len(vanished), 'site')} ({some(why)}): {names}."
        )
    return lines


def _by_cause(rows: pd.DataFrame) -> pd.Series:
    return rows.iloc[:, 4:].sum().sort_values(ascending=False, kind="stable")
