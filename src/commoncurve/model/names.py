"""Each coefficient needs a name of its own, since tables and tests find it by that."""

from collections import Counter
from collections.abc import Iterable

from commoncurve.errors import CommonCurveError


def check_names(names: Iterable[str]) -> None:
    """Refuse a column called like a term's coefficient, such as `(Intercept)` or `sex[T.F]`."""
    for name, count in Counter(names).items():
        if count > 1:
            raise CommonCurveError(
                f"Two coefficients would be called {name!r}. Rename the column of that name."
            )
