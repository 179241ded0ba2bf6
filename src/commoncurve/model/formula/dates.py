"""What the times of `Surv(...)` may do with columns of dates."""

from collections.abc import Collection

import numpy as np

from commoncurve.errors import CommonCurveError
from commoncurve.model.formula.syntax import Expression, Formula


def check_dates(formula: Formula, dates: Collection[str]) -> None:
    """Stop unless the times are spans, or both are dates. A date alone would count from 1970."""

    def count(part: Expression | None) -> float:
        """The dates added less those subtracted, or NaN where anything else is done to one."""
        if not isinstance(part, tuple):
            return float(part in dates)
        counts = [count(operand) for operand in part[1:]]
        if part[0] in ("+", "-"):
            return counts[0] + (counts[1] if part[0] == "+" else -counts[1])
        return np.nan if any(counts) else 0.0

    start, stop = (
        count(time.expression if time else None) for time in (formula.start, formula.stop)
    )
    if start != stop or stop not in (0, 1):
        raise CommonCurveError(
            f"Column {min(dates)!r} holds dates, and a time must be measured from a start. Write "
            "Surv(exit - entry, event) with two columns of dates, or Surv(entry, exit, event) "
            "for the calendar's time."
        )
