"""Names that must be distinct: of coefficients, and of what lies within something else."""

from collections import Counter
from collections.abc import Iterable

from commoncurve.errors import CommonCurveError

# Joins a stratum's label to a unit's, and an imputation's to a site's. It is ASCII's separator.
JOINT = "\x1f"
# Stands for the column of clusters, where a survey's sampling units are its rows.
EACH_ROW = "(row)"
# Stands for it too, where the clusters are stretches of time that all sites share.
EACH_PERIOD = "(period)"
# The most such periods. With this many, a t quantile is only 9% above the normal one.
MAX_PERIODS = 16
# Stands for the response, in a model of many outcomes.
ANY_OUTCOME = "(outcome)"


def check_names(names: Iterable[str]) -> None:
    """Refuse a column called like a term's coefficient, such as `(Intercept)` or `sex[T.F]`."""
    for name, count in Counter(names).items():
        if count > 1:
            raise CommonCurveError(
                f"Two coefficients would be called {name!r}. Rename the column of that name."
            )


def is_original(imputation: str) -> bool:
    """Whether a number of an imputation stands for the incomplete data: 0, or SPSS's words."""
    return imputation in ("0", "0.0", "Original data")
