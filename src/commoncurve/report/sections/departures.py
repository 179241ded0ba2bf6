"""How far each site departs from each curve."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from commoncurve.report.curves import Curve
from commoncurve.report.document import (
    MOST_PICTURES,
    MOST_ROWS,
    Form,
    Part,
    Picture,
    Section,
    long_table,
)
from commoncurve.report.hypotheses import ran
from commoncurve.report.plots.curves import height
from commoncurve.report.plots.departures import draw_departures
from commoncurve.report.plots.theme import THEME
from commoncurve.report.text import number, p_value, percent
from commoncurve.report.view import View


def sections(view: View, form: Form) -> Iterator[Section]:
    parts: list[Part] = []
    tests = {s: test for s, test in view.tests.common.items() if ran(test)}
    ranked = sorted(tests, key=lambda s: tests[s].p_value)
    for s, test in tests.items():
        if test.table is None:
            continue
        curve = view.curves[s]
        table = test.table.sort_values(["p_value", "departure"], ascending=[True, False])
        unit = table["largest"].median()
        rows = [
            [
                r.site,
                f"{r.rows:,}",
                number(r.departure, unit),
                number(r.largest, unit),
                p_value(r.p_value),
                r.note,
            ]
            for r in table.iloc[:MOST_ROWS].itertuples()
        ]
        header = ["site", "rows", "typical departure", "largest", "p", "note"]
        if test.curves is not None and s in ranked[:MOST_PICTURES]:
            parts.append(_picture(view, curve, test.table, test.curves))
        else:
            parts.append(f"From {curve.subject}:")
        parts.append(
            long_table(header, rows, len(table), "Departures by site, least p-value first")
        )
    if parts:
        parts.append(
            "The typical departure is a root mean square over the site's rows, less what noise "
            "would give. The p-values allow for the number of sites."
        )
    yield Section("Departures from the curve", parts)


def _picture(view: View, curve: Curve, table: pd.DataFrame, curves: pd.DataFrame) -> Picture:
    draw = partial(draw_departures, view=view, curve=curve, table=table, curves=curves)
    caption = (
        f"The sites' departures from {curve.subject}. Grey lines are drawn only where they are "
        "well measured."
    )
    if (table["p_value"] < 1 - view.level).any():
        caption += (
            f" Up to {THEME.colors} sites with p < {1 - view.level:.3g} are named, and "
            f"the first {THEME.shaded_sites} have {percent(view.level)} pointwise intervals."
        )
    return Picture([draw], height([curve]), caption)
