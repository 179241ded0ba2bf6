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


def check_values(count: int) -> None:
    if count <= 2:
        raise CommonCurveError(
            f"The outcome has {count} distinct value(s), so its quantile has no curve to fit. "
            "Model whether it has one of them with family='binomial'."
        )


def check_heaping(quantile: float, share: float) -> None:
    """In a study, whose bandwidth cannot follow a heap, this `share` lies on the quantile."""
    if share >= MAX_HEAP:
        raise CommonCurveError(
            f"{share:.0%} of the outcomes have one value, such as a cost of 0, and it is the "
            f"{quantile:g} quantile. A study cannot fit that quantile. Model whether "
            "the outcome has that value with family='binomial', or choose another quantile."
        )
