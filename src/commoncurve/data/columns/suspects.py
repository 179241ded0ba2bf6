"""Numbers that are no measurements: a row of totals, and PLINK's code for a missing value."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from commoncurve.data.chunk import Factor
from commoncurve.data.columns.kinds import MANY_NUMBERS
from commoncurve.data.columns.values import COLUMN, BadValueError
from commoncurve.data.formats.layout import SAMPLE_LINES
from commoncurve.linalg.arrays import Bools, Floats

PLINK_GAP = "-9"
AS_WRITTEN = f"missing={{'{COLUMN}': []}}"


def plink_gap(row: int) -> BadValueError:
    return BadValueError(
        row,
        f"holds {PLINK_GAP}, which is how PLINK writes a missing value,",
        f"Pass missing=[{PLINK_GAP}] or, if it is a real value, {AS_WRITTEN}.",
    )


def gaps_among_genotypes(values: NDArray[Any]) -> Bools | None:
    """Mark -9 in the columns that otherwise run from 0 to 2, given the shape (columns, rows)."""
    if values.dtype.kind not in "if" or not (coded := values == int(PLINK_GAP)).any():
        return None
    counts = (values >= 0) & (values <= 2)
    if counts.sum() < MANY_NUMBERS:
        return None
    coded &= (counts | coded | np.isnan(values)).all(axis=1, keepdims=True)
    return coded if coded.any() else None


def refuse_plink_gaps(values: Floats, beside_plink: bool) -> None:
    """Beside PLINK's files -9 is suspect in any column, and elsewhere among counts of alleles."""
    coded: Bools | None = None
    if beside_plink:
        coded = values == int(PLINK_GAP)
    elif all(x in (0, 1, 2, int(PLINK_GAP)) or x != x for x in values[:MANY_NUMBERS].tolist()):
        coded = gaps_among_genotypes(values[None])
    if coded is not None and coded.any():
        raise plink_gap(int(coded.argmax()))


def refuse_plink_level(factor: Factor) -> None:
    if PLINK_GAP in factor.labels and (at := factor.codes == factor.labels.index(PLINK_GAP)).any():
        raise plink_gap(int(at.argmax()))


def refuse_total(values: Floats) -> None:
    """Stop at one of the last rows if it is the sum of the others above it.

    Rows of means or notes may follow it. It must dwarf each of many rows, or chance could do this.
    """
    first = max(len(values) - MANY_NUMBERS, MANY_NUMBERS)
    head, tail = values[:first][:SAMPLE_LINES], np.abs(values[first:])
    for row in first + (tail > 2 * np.fmax.reduce(np.abs(head), initial=0)).nonzero()[0]:
        size = abs(values[row])
        above = values[:row]
        # A total is often shown with fewer digits than its terms.
        if (
            abs(np.nansum(above) - values[row]) <= size / 1000
            and size > 2 * np.nanmax(np.abs(above))
            and np.count_nonzero(np.nan_to_num(above)) >= MANY_NUMBERS
        ):
            raise BadValueError(
                int(row),
                f"holds {values[row]:.10g}, the total of the rows above it,",
                f"Remove the row of totals or, if it is a real row, pass {AS_WRITTEN}.",
            )
