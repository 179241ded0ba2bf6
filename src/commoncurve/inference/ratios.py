"""Coefficients as ratios."""

import numpy as np
import pandas as pd

from commoncurve.errors import CommonCurveError
from commoncurve.model.design import Model

EXPONENTIATED = ("estimate", "lower", "upper", "new_lower", "new_upper")


def as_ratios(table: pd.DataFrame, model: Model) -> pd.DataFrame:
    """Exponentiate a table's estimates and limits. `se` stays on the link scale."""
    ratio = model.family.wording.ratio
    if ratio is None:
        raise CommonCurveError(
            f"The coefficients of family={model.options.family!r} are differences, and have no "
            "scale='ratio'."
        )
    with np.errstate(over="ignore"):
        return table.assign(**{n: np.exp(table[n]) for n in EXPONENTIATED if n in table})
