"""Set aside codes such as 999999, which would hide everything else in their column.

A column that is nearly all one value's square can be neither scored nor adjusted for. If that value
is no measurement it counts as missing, and so takes the mean of the site's other rows.

Distance alone does not show that. A gene that is on in one sample of twenty lies hundreds of the
others' standard deviations away, and is real. So a value must also look like a code, or repeat.
"""

import re
from collections.abc import Iterator

import numpy as np

from commoncurve.data.chunk import Wide
from commoncurve.linalg.arrays import Bools, Floats, Ints

# One or two values stand out if each has this many times the other rows' sum of squares, and lies
# this many of their standard deviations away. Three could be the carriers of a rare allele.
DOMINANCE = 4.0
FAR = 20.0
# Three equal values are a code for "missing", however written, if this large and this far away.
LEAST_CODE = 99.0
CODE_FAR = 100.0


class Tamed:
    """A `Wide` without its wild values. `wild` counts them in each column."""

    def __init__(self, wide: Wide) -> None:
        self._wide, self.measured, self.filled = wide, wide.measured, wide.filled
        self.means, self.spreads = wide.means.copy(), wide.spreads.copy()
        self.wild = np.zeros(len(wide.means), np.int64)
        self._rows: dict[int, Ints] = {}
        for where, block in wide.blocks():
            suspects = np.flatnonzero(_suspect(block, wide.means[where], wide.spreads[where]))
            if len(suspects):
                self._tame(where.start + suspects, block[suspects])

    def blocks(self) -> Iterator[tuple[slice, Floats]]:
        for where, block in self._wide.blocks():
            if self.wild[where].any():
                block = self._filled(block.copy(), np.arange(where.start, where.stop))
            yield where, block

    def columns(self, index: Ints) -> Floats:
        return self._filled(self._wide.columns(index), index)

    def _filled(self, block: Floats, index: Ints) -> Floats:
        for place in np.flatnonzero(self.wild[index]):
            block[place, self._rows[index[place]]] = self.means[index[place]]
        return block

    def _tame(self, index: Ints, block: Floats) -> None:
        gaps = (block == self.means[index, None]) & bool(self.filled)
        kept = ~gaps
        while len(found := np.flatnonzero((wild := _wild(block, kept)).any(axis=1))):
            index, block, kept = index[found], block[found], (kept & ~wild)[found]
            self.wild[index] += wild[found].sum(axis=1)
            self.means[index], spreads = _moments(block, kept)
            self.spreads[index] = spreads * np.sqrt(kept.mean(axis=1))
            self._rows.update(zip(index.tolist(), map(np.flatnonzero, ~kept), strict=True))


def _suspect(block: Floats, means: Floats, spreads: Floats) -> Bools:
    """The columns whose extremes could be wild: a quick bound that clears nearly all."""
    high, low = block.max(axis=1), block.min(axis=1)
    reach = np.maximum(high - means, means - low)
    dominant = reach**2 > block.shape[1] * spreads**2 / 5
    extreme = np.where(high - means > means - low, high, low)
    if (coded := np.abs(extreme) >= LEAST_CODE).any():
        coded &= np.count_nonzero(block == extreme[:, None], axis=1) > 1
    return (dominant | coded) & (spreads > 0)


def _wild(block: Floats, kept: Bools) -> Bools:
    """Mark the `kept` values, if any, that are wild in each column (columns, rows)."""
    columns, rows = np.arange(len(block))[:, None], block.shape[1]
    distance = np.abs(block - _moments(block, kept)[0][:, None]) * kept
    farthest = np.argpartition(-distance, range(min(2, rows)), axis=1)
    extreme = block[columns, farthest[:, :1]]
    repeats = kept & (block == extreme) & (np.abs(extreme) >= LEAST_CODE)
    coded, gaps = _written_as_code(extreme[:, 0]), _gaps(block, kept, repeats)
    times = repeats.sum(axis=1)  # Two alike may be one sample, measured twice.
    found = repeats & (times > 2)[:, None] & (gaps >= np.where(coded, FAR, CODE_FAR))[:, None]
    found |= repeats & (coded & (gaps >= CODE_FAR))[:, None]
    for count in (1, 2):
        marks = np.zeros(block.shape, bool)
        marks[columns, farthest[:, :count]] = True
        gaps = _gaps(block, kept, marks)
        at = np.flatnonzero(gaps >= max(FAR, np.sqrt(DOMINANCE * rows)))
        values = block[at[:, None], farthest[at, :count]]
        at = at[_unmeasured(values, gaps[at], block[at], (kept & ~marks)[at]).all(axis=1)]
        found[at] |= marks[at]
    return found


def _gaps(block: Floats, kept: Bools, marks: Bools) -> Floats:
    """How far each column's nearest marked value is, in standard deviations of the others."""
    others = kept & ~marks
    means, spreads = _moments(block, others)
    nearest = np.abs(block - means[:, None]).min(axis=1, where=marks, initial=np.inf)
    # A few rows can lie close together by chance, so their spread is no yardstick.
    known = (others.sum(axis=1) >= FAR / 2) & (spreads > 0)
    return np.divide(nearest, spreads, out=np.zeros(len(block)), where=known)


def _unmeasured(
    values: Floats, gaps: Floats, block: Floats, others: Bools, *, beyond: float = 1e3
) -> Bools:
    """Which far `values` (columns, count) no long tail of the `others` would give.

    Those are codes, negative whole numbers among amounts, and values whose `gaps` pass `beyond`.
    Amounts, which have one sign, vary by factors, so theirs must pass its square.
    """
    positive = block.min(axis=1, where=others, initial=np.inf) >= 0
    amounts = positive | (block.max(axis=1, where=others, initial=-np.inf) <= 0)
    absurd = (gaps >= np.where(amounts, beyond**2, beyond))[:, None] & (abs(values) >= LEAST_CODE)
    negative = positive[:, None] & (values < 0) & (values == np.round(values))
    return absurd | negative | _written_as_code(values)


def _written_as_code(values: Floats) -> Bools:
    """Whether each is like 99, -999.9, 9998 or 888, or is one digit and three zeros or more."""

    def is_code(size: float) -> bool:
        digits = f"{size:.5e}".partition("e")[0].replace(".", "").rstrip("0")
        round_number = len(digits) == 1 and size >= 1000
        return round_number or bool(re.fullmatch(r"99+[78]?|777+|888+", digits))

    found = np.abs(values) >= LEAST_CODE
    found[found] = [is_code(size) for size in np.abs(values[found])]
    return found


def _moments(block: Floats, kept: Bools) -> tuple[Floats, Floats]:
    """The mean and standard deviation of the kept values. A constant's is exactly zero."""
    count = np.maximum(kept.sum(axis=1), 1)
    origin = block[np.arange(len(block)), kept.argmax(axis=1)]
    moved = (block - origin[:, None]) * kept
    shifts = moved.sum(axis=1) / count
    moved = (moved - shifts[:, None]) * kept
    return origin + shifts, np.sqrt(np.einsum("ij,ij->i", moved, moved) / count)
