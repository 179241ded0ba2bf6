"""Refuse a quantile that the rows cannot give."""

from commoncurve.errors import CommonCurveError

MIN_TAIL = 10
# With 0.4 and 0.8 rows beyond the quantile at each of 400 sites, an SD between them was off by up
# to 11 and 1 standard errors. With 1.6 or more it was within 6%.
MIN_SITE_TAIL = 1.5


def check_tail(quantile: float, rows: int) -> None:
    if (beyond := rows * min(quantile, 1 - quantile)) < MIN_TAIL:
        raise CommonCurveError(
            f"Only {beyond:.2g} of the {rows:,} rows would lie beyond the {quantile:g} "
            f"quantile, and it needs {MIN_TAIL}. Choose one nearer the median."
        )


def check_site_tails(quantile: float, rows: float) -> None:
    """Random effects take a site's signs to be nearly normal, where it has so many `rows`."""
    if (beyond := rows * min(quantile, 1 - quantile)) < MIN_SITE_TAIL:
        raise CommonCurveError(
            f"A site has about {beyond:.2g} rows beyond the {quantile:g} quantile, too few for "
            "random effects: their variance would be biased. Choose a quantile nearer the median "
            "or, for effects on the quantile of all rows, pass that column as cluster= alone."
        )


def check_values(count: int) -> None:
    if count <= 2:
        raise CommonCurveError(
            f"The outcome has {count} distinct value(s), so its quantile has no curve to fit. "
            "Model whether it has one of them with family='binomial'."
        )
