"""A table of margins, and what it holds."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import pandas as pd

from commoncurve.errors import CommonCurveError
from commoncurve.inference.margins import INTERACTION, RESULTS
from commoncurve.report.text import clip, exact, some

if TYPE_CHECKING:
    from commoncurve.model.design import Model


@dataclass(frozen=True, eq=False)
class Margins:
    """A table of `Fit.margins` and its `attrs`. `scale` is "mean", "difference" or "ratio".

    `measure` is "mean" or, in a table whose last variable is the time, "survival", "risk",
    "restricted mean" or "time lost". With subgroups the first variable is `by`, and each row may
    have a p-value for `interaction`.
    """

    table: pd.DataFrame
    measure: str
    scale: str
    reference: dict[str, float | str]
    level: float
    rows: int
    weighted: bool
    notes: list[str]
    sampled: bool
    by: str | None
    interaction: pd.Series | None

    @classmethod
    def of(cls, table: object) -> Self:
        names = list(cls.__dataclass_fields__)[1:-1]
        if not (
            isinstance(table, pd.DataFrame)
            and set(names) <= table.attrs.keys()
            and tuple(table.columns.drop(INTERACTION, "ignore")[-len(RESULTS) :]) == RESULTS
            and len(table)
        ):
            raise CommonCurveError("Margins must be a table as fit.margins() returns it.")
        found = [table.attrs[name] for name in names] + [table.get(INTERACTION)]
        return cls(table.drop(columns=INTERACTION, errors="ignore"), *found)

    @property
    def variables(self) -> list[str]:
        return list(self.table.columns[: -len(RESULTS)])

    @property
    def whole(self) -> pd.DataFrame:
        return self.table.assign(
            **{} if self.interaction is None else {INTERACTION: self.interaction}
        )

    def forest(self) -> Margins:
        """Subgroups' comparisons without the rows of the reference itself, where others remain."""
        kept = self.table["se"] != 0
        if not (self.by and self.reference and kept.any()):
            return self
        tests = None if self.interaction is None else self.interaction[kept]
        return replace(self, table=self.table[kept], interaction=tests)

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
