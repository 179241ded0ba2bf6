"""A table of margins, and what it holds."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Self

import pandas as pd

from commoncurve.errors import CommonCurveError
from commoncurve.report.text import clip, exact, some

if TYPE_CHECKING:
    from commoncurve.model.design import Model

RESULTS = ["estimate", "se", "lower", "upper"]


@dataclass(frozen=True, eq=False)
class Margins:
    """A table of `Fit.margins` and its `attrs`. `scale` is "mean", "difference" or "ratio".

    `measure` is "mean" or, in a table whose last variable is the time, "survival", "risk",
    "restricted mean" or "time lost".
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
    def of(cls, table: object) -> Self:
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

    def headings(self, model: Model) -> dict[str, str]:
        """What to call each variable."""
        found = {name: name for name in self.variables}
        if self.measure != "mean":
            time = self.variables[-1]
            found[time] = model.family.wording.time_heading(model, time)
        return found

    def meaning(self, model: Model, most: int = 200) -> str:
        """What the values are, as a phrase with names of at `most` this length."""
        what = model.family.wording.standardised(model, partial(clip, most=most))
        if self.measure != "mean":
            what = model.family.wording.timed(model, self.measure, partial(clip, most=most))
        if self.scale == "mean":
            return f"standardised {what}"
        pairs = self.reference.items()
        against = some([f"{clip(n, most)} = {clip(value_text(v), most)}" for n, v in pairs], 2)
        kind = "ratio of" if self.scale == "ratio" else "difference in"
        return f"{kind} standardised {what}, against {against}"


def value_text(value: float | str) -> str:
    return value if isinstance(value, str) else exact(value)
