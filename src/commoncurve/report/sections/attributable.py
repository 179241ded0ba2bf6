"""The events that are due to each exposure with lags."""

from collections.abc import Iterator

from commoncurve.report.document import Form, Section, Table
from commoncurve.report.text import interval, number, percent
from commoncurve.report.view import View


def sections(view: View, form: Form) -> Iterator[Section]:
    if view.attributable is None:
        return
    for (name, reference), table in view.attributable.groupby(["smooth", "reference"], sort=False):
        rows = [
            [
                r.part,
                number(100 * r.estimate, 100 * r.se),
                interval(100 * r.lower, 100 * r.upper, 100 * r.se),
                f"{r.events:,.0f}",
            ]
            for r in table.itertuples()
        ]
        opening = (
            f"These would not have happened with {name} = {reference:.4g} at every lag. The last "
            "two rows count only the values on one side of that."
        )
        header = ["values", "% of events", f"{percent(view.level)} interval", "events"]
        yield Section(f"Events due to {name}", [opening, Table(header, rows)])
