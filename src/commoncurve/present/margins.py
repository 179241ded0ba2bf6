"""A table of margins, in words and as text."""

from dataclasses import dataclass

import pandas as pd

from commoncurve.errors import CommonCurveError
from commoncurve.present.document import Part, Table
from commoncurve.present.facts import Facts
from commoncurve.present.summary import interval
from commoncurve.present.text import clip, count, exact, number, percent, some

RESULTS = ["estimate", "se", "lower", "upper"]


@dataclass(frozen=True, eq=False)
class Margins:
    """A table of `Fit.margins` and its `attrs`. `scale` is "mean", "difference" or "ratio"."""

    table: pd.DataFrame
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


def meaning(facts: Facts, margins: Margins, most: int = 200) -> str:
    """What the values are, as a phrase with names of at `most` this length."""
    response = clip(facts.response, most)
    what = f"mean {response}"
    if facts.event is not None:
        what = f"risk of {response} = {clip(facts.event, most)}"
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
    header = [*margins.variables, "estimate", f"{percent(margins.level)} interval"]
    mean = "a weighted mean" if margins.weighted else "a mean"
    setting = f", with {some(margins.variables)} set as shown" if margins.variables else ""
    opening = (
        f"The {meaning(facts, margins)}. It rests on {mean} of the predictions for "
        f"{count(margins.rows, 'row')}{setting}."
    )
    left = len(margins.table) - most
    more = [f"The table has {count(left, 'more row')}."] if left > 0 else []
    words = tuple(range(len(margins.variables)))
    return [opening, Table(header, rows, words), *more, *margins.notes]
