"""A table of margins, in words and as text."""

from dataclasses import dataclass

import pandas as pd

from commoncurve.errors import CommonCurveError
from commoncurve.report.present.document import Part, Table
from commoncurve.report.present.facts import Facts
from commoncurve.report.present.families import event_phrase
from commoncurve.report.present.text import clip, count, exact, interval, number, percent, some

RESULTS = ["estimate", "se", "lower", "upper"]


@dataclass(frozen=True, eq=False)
class Margins:
    """A table of `Fit.margins` and its `attrs`. `scale` is "mean", "difference" or "ratio".

    `measure` is "mean" or, in a table whose last variable is the time, "survival" or "risk".
    """

    table: pd.DataFrame
    measure: str
    scale: str
    reference: dict[str, float | str]
    level: float
    rows: int
    weighted: bool
    notes: list[str]

    @classmethod
    def of(cls, table: object) -> "Margins":
        names = list(cls.__dataclass_fields__)[1:]
        if not (
            isinstance(table, pd.DataFrame)
            and set(names) <= table.attrs.keys()
            and list(table.columns[-len(RESULTS) :]) == RESULTS
            and len(table)
        ):
            raise CommonCurveError("Margins must be a table as fit.margins() returns it.")
        return cls(table, *(table.attrs[name] for name in names))

    @property
    def variables(self) -> list[str]:
        return list(self.table.columns[: -len(RESULTS)])


def value_text(value: float | str) -> str:
    return value if isinstance(value, str) else exact(value)


def variable_name(facts: Facts, margins: Margins, name: str) -> str:
    """A column's heading. That of the time names the data's column, for its unit."""
    timed = margins.measure != "mean" and name == margins.variables[-1]
    return f"time ({facts.time})" if timed and facts.time not in (None, name) else name


def meaning(facts: Facts, margins: Margins, most: int = 200) -> str:
    """What the values are, as a phrase with names of at `most` this length."""
    response = clip(facts.response, most)
    what = f"mean {response}"
    if margins.measure == "survival":
        what = "survival"
    elif facts.event is not None:
        what = f"risk of {event_phrase(facts, most)}"
    elif facts.quantile is not None:
        what = f"conditional {facts.wording.scale.format(response=response)}"
    elif facts.non_events is not None:
        what = f"proportion of {response}"
    if margins.scale == "mean":
        return f"standardised {what}"
    pairs = margins.reference.items()
    against = some([f"{clip(n, most)} = {clip(value_text(v), most)}" for n, v in pairs], 2)
    kind = "ratio of" if margins.scale == "ratio" else "difference in"
    return f"{kind} standardised {what}, against {against}"


def margins_parts(facts: Facts, margins: Margins, most: int) -> list[Part]:
    """The first `most` rows of the table, with what they mean."""
    rows = []
    for *values, value, error, lower, upper in margins.table.iloc[:most].to_numpy(object):
        unit = error * value if margins.scale == "ratio" else error
        limits = "" if error == 0 else interval(lower, upper, unit)
        rows.append([*map(value_text, values), number(value, unit), limits])
    names = [variable_name(facts, margins, name) for name in margins.variables]
    header = [*names, "estimate", f"{percent(margins.level)} interval"]
    mean = f"a weighted {facts.average}" if margins.weighted else "a mean"
    if facts.quantile is not None and not margins.weighted:
        mean = "an average"
    columns = margins.variables if margins.measure == "mean" else margins.variables[:-1]
    setting = f", with {some(columns)} set as shown" if columns else ""
    opening = (
        f"The {meaning(facts, margins)}. It rests on {mean} of the predictions for "
        f"{count(margins.rows, 'row')}{setting}."
    )
    left = len(margins.table) - most
    more = [f"The table has {count(left, 'more row')}."] if left > 0 else []
    words = tuple(range(len(margins.variables)))
    return [opening, Table(header, rows, words), *more, *margins.notes]
