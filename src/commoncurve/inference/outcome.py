"""What a hypothesis test returns."""

from dataclasses import dataclass
from typing import ClassVar

import pandas as pd

from commoncurve.errors import plain


@dataclass(frozen=True, eq=False, repr=False)
class TestResult:
    """A test's statistic and p-value, with the tables that say how large the differences are.

    Attributes:
        description: One sentence on what was tested.
        table: A row for each term (heterogeneity) or each site (common curve).
        sites: For heterogeneity, each site's deviation in each term.
        curves: For the common curve, each site's departure along the smooth's variable.
    """

    __test__: ClassVar[bool] = False  # Keeps pytest from collecting it.

    statistic: float
    p_value: float
    description: str
    table: pd.DataFrame | None = None
    sites: pd.DataFrame | None = None
    curves: pd.DataFrame | None = None

    def __repr__(self) -> str:
        p_value = "< 1e-15" if self.p_value < 1e-15 else f"= {self.p_value:.3g}"
        text = f"{plain(self.description)}\nstatistic = {self.statistic:.4g}, p {p_value}"
        if self.table is None:
            return text
        shown = self.table if self.table["note"].any() else self.table.drop(columns="note")
        rows = shown.map(lambda x: plain(x) if isinstance(x, str) else x).to_string(
            index=False, max_rows=20, max_colwidth=60, float_format="{:.3g}".format
        )
        return f"{text}\n\n{rows}"
