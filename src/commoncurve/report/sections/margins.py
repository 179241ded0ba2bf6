"""Standardised estimates, from the tables of `Fit.margins` that the reader gave."""

from collections.abc import Iterator
from functools import partial

from commoncurve.report.document import OPEN_ROWS, Form, Part, Picture, Section, Table
from commoncurve.report.margins import Margins, value_text
from commoncurve.report.plots.margins import can_draw, draw_margins, height
from commoncurve.report.text import count, interval, number, p_value, percent, some
from commoncurve.report.view import View


def sections(view: View, form: Form) -> Iterator[Section]:
    parts = [part for margins in view.margins for part in _parts(view, form, margins.forest())]
    yield Section("Standardised estimates", parts)


def _parts(view: View, form: Form, margins: Margins) -> Iterator[Part]:
    meaning, average = (
        margins.meaning(view.model),
        "weighted " * margins.weighted + view.words.average,
    )
    columns = margins.variables if margins.measure == "mean" else margins.variables[:-1]
    columns = columns[bool(margins.by) :]
    setting = f", with {some(columns)} set as shown" if columns else ""
    setting += f", in each subgroup of {margins.by}" * bool(margins.by)
    yield (
        f"The {meaning}. It rests on {'an' if average[0] in 'aeiou' else 'a'} {average} of the "
        f"predictions for {count(margins.rows, 'row')}{setting}."
    )
    if len(margins.table) > 1 and can_draw(margins):
        draw = partial(draw_margins, view=view, margins=margins)
        yield Picture([draw], height(margins), f"The {meaning}.")
    rows = []
    for *values, value, error, lower, upper in margins.table.iloc[: form.margins].to_numpy(object):
        unit = error * value if margins.scale == "ratio" else error
        limits = "" if error == 0 else interval(lower, upper, unit)
        rows.append([*map(value_text, values), number(value, unit), limits])
    names = margins.headings(view.model).values()
    header = [*names, "estimate", f"{percent(margins.level)} interval"]
    if margins.interaction is not None:
        header.append("p for interaction")
        rows = [[*row, p_value(p)] for row, p in zip(rows, margins.interaction, strict=False)]
    title = f"Every value ({len(rows):,})" if len(rows) > OPEN_ROWS else None
    yield Table(header, rows, tuple(range(len(names))), title)
    if left := len(margins.table) - len(rows):
        yield f"The table has {count(left, 'more row')}."
    yield from margins.notes
