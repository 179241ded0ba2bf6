"""Set aside the values that would hide everything else in their column, such as a code of 999999.

A column that is nearly all one value's square can be neither scored nor adjusted for. Such a value
counts as missing, and so takes the mean of the site's other rows.
"""

from collections.abc import Iterator

import numpy as np

from commoncurve.data.chunk import Wide
from commoncurve.linalg.arrays import Bools, Floats, Ints

# One or two values are wild if each has this many times the other rows' sum of squares, and lies
# this many of their standard deviations away. Three could be the carriers of a rare allele.
DOMINANCE = 4.0
FAR = 20.0
# Any number of equal values are a code for "missing" if they are this large, and this far away.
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
    extreme, found = block[columns, farthest[:, :1]], np.zeros(block.shape, bool)
    trials = [(kept & (block == extreme) & (np.abs(extreme) >= LEAST_CODE), CODE_FAR)]
    for count in (1, 2):
        marks = np.zeros(block.shape, bool)
        marks[columns, farthest[:, :count]] = True
        trials.append((marks, max(FAR, np.sqrt(DOMINANCE * rows))))
    for marks, far in trials:
        others = kept & ~marks
        means, spreads = _moments(block, others)
        nearest = np.abs(block - means[:, None]).min(axis=1, where=marks, initial=np.inf)
        # A few rows can lie close together by chance, so their spread is no yardstick.
        enough = others.sum(axis=1) >= FAR / 2
        found |= marks & (enough & (spreads > 0) & (nearest >= far * spreads))[:, None]
    return found


def _moments(block: Floats, kept: Bools) -> tuple[Floats, Floats]:
    """The mean and standard deviation of the kept values. A constant's is exactly zero."""
    count = np.maximum(kept.sum(axis=1), 1)
    origin = block[np.arange(len(block)), kept.argmax(axis=1)]
    moved = (block - origin[:, None]) * kept
    shifts = moved.sum(axis=1) / count
    moved = (moved - shifts[:, None]) * kept
    return origin + shifts, np.sqrt(np.einsum("ij,ij->i", moved, moved) / count)
