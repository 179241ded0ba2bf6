"""Refuse a quantile that the rows cannot give."""

from commoncurve.errors import CommonCurveError

MAX_HEAP = 0.1
MIN_TAIL = 10


def check_tail(quantile: float, rows: int) -> None:
    if (beyond := rows * min(quantile, 1 - quantile)) < MIN_TAIL:
        raise CommonCurveError(
            f"Only {beyond:.2g} of the {rows:,} rows would lie beyond the {quantile:g} "
            f"quantile, and it needs {MIN_TAIL}. Choose one nearer the median."
        )


def check_heaping(quantile: float, share: float) -> None:
    """`share` of the outcomes have the one value at which the quantile lies."""
    if share >= MAX_HEAP:
        raise CommonCurveError(
            f"{share:.0%} of the outcomes have one value, such as a cost of 0, and it is the "
            f"{quantile:g} quantile. So that quantile has no curve to fit. Model whether "
            "the outcome has that value with family='binomial', or choose another quantile."
        )
