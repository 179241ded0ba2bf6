"""What a reader of margins must be told about the rows behind them."""

from collections.abc import Iterator

from commoncurve.data.chunk import OUTSIDE_SUBSET
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError, listing
from commoncurve.inference.curve import is_outside
from commoncurve.inference.margins.sums import Tally

# Rows left out for these causes are no loss.
MEANT = ("zero weight", OUTSIDE_SUBSET)


def check_rows(estimate: Estimate, tally: Tally, may_drop: bool) -> None:
    """Refuse an average over a subset that nobody asked for, or over nothing."""
    predicted = tally.used - tally.at_limit.total()
    if tally.undetermined and not (may_drop and predicted):
        advice = "Share the terms that sites cannot estimate, with shared= or random=."
        if not may_drop:
            advice += " Or pass undetermined='drop' to average over the other rows."
        raise CommonCurveError(f"{_undetermined(estimate, tally)}. {advice}")
    if not predicted:
        causes = f": {listing(tally.incomplete)}" if tally.incomplete else ""
        raise CommonCurveError(f"The data have no complete rows at the fit's sites{causes}.")


def row_notes(estimate: Estimate, tally: Tally) -> Iterator[str]:
    """Say which rows the margins leave out, count at a limit, or reach by extrapolation."""
    model = estimate.model
    if gaps := [f"{c} ({n:,})" for c, n in tally.incomplete.most_common() if c not in MEANT]:
        yield f"The margins are over {tally.used:,} rows, without those with {', '.join(gaps)}."
    if tally.at_limit:
        yield (
            f"{tally.at_limit.total():,} row(s) lie at {len(tally.at_limit):,} site(s) that the "
            "fit left out because their outcome never varies. They count with that outcome at "
            "every value, which is the limit of their fit."
        )
    if tally.undetermined:
        yield f"{_undetermined(estimate, tally)}. The margins describe the other {tally.used:,}."
    if model.options.weights and not tally.weighted:
        yield f"The data have no column {model.options.weights!r}, so the mean is not weighted."
    for label, (low, high) in {label: ends for label, *ends in model.bounded}.items():
        if is_outside(ends := tally.extremes[label], low, high).any():
            yield (
                f"{label!r} runs from {ends[0]:g} to {ends[1]:g}, outside the fitted range, "
                f"{low:g} to {high:g}, where the curve continues as a line."
            )


def _undetermined(estimate: Estimate, tally: Tally) -> str:
    why = "the site withheld" if estimate.from_study else "the site's rows did not determine"
    return (
        f"{tally.undetermined.total():,} row(s) at {listing(sorted(tally.undetermined), 3)} have "
        f"no prediction, because they need a coefficient that {why}"
    )
