"""The sites' outcomes against those expected: a funnel, and the sites furthest out."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from commoncurve.report.document import MOST_ROWS, Form, Picture, Section, long_table
from commoncurve.report.plots.funnel import draw_funnel
from commoncurve.report.plots.theme import THEME
from commoncurve.report.text import interval, number, p_value, percent
from commoncurve.report.view import View


def picture(table: pd.DataFrame) -> Picture:
    caption = (
        "Each site's outcome against that expected of its rows at an average site. Were all sites "
        "average, 95% and 99.8% would lie within the limits. A site outside them differs by more "
        "than chance, which may be for a reason that the model leaves out."
    )
    return Picture([partial(draw_funnel, table=table)], THEME.height, caption)


def sections(view: View, form: Form) -> Iterator[Section]:
    if (table := view.profile) is None:
        return
    rows = []
    for site, count, observed, expected, value, lower, upper, p, adjusted in table.nsmallest(
        MOST_ROWS, "p_value"
    ).itertuples(index=False):
        unit = (upper - lower) / 4
        cells = [
            f"{observed:,.4g}",
            f"{expected:,.4g}",
            number(value, unit),
            interval(lower, upper, unit),
        ]
        rows.append([site, f"{count:,}", *cells, p_value(p), p_value(adjusted)])
    header = [*table.columns[:5], f"{percent(view.level)} interval", "p", "p, adjusted"]
    shown = long_table(header, rows, len(table), "Observed and expected, least p-value first")
    yield Section("The sites' profile", [picture(table), shown])
