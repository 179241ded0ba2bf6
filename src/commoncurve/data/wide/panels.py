"""A site's sparse columns, kept in their stored precision in memory or in a temporary file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from commoncurve.data.formats.plink import NO_CALL
from commoncurve.data.part import TILE_CELLS
from commoncurve.data.spool import Spooled
from commoncurve.linalg.arrays import Floats, Ints

# Columns are stored in bands of this many, and each band in pieces of consecutive rows.
BAND = 256
BLOCK_CELLS = 1 << 17
# Products with a block run at half their speed on a dozen columns, and near all of it on this many.
BLAS_COLUMNS = 64
MIN_BLOCK_COLUMNS = 4


@dataclass(frozen=True)
class Compressed:
    """An array of shape (columns, rows) that keeps only its non-zeros, indexed by columns."""

    values: csr_array

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    def __getitem__(self, index: "slice | Ints") -> NDArray[Any]:
        return np.asarray(self.values[index].toarray())


Piece = NDArray[Any] | Spooled | Compressed


@dataclass(frozen=True)
class Panel:
    """What one table holds of a site: the sparse `columns` for the `rows`, which both ascend.

    `bands[b]` has the pieces that hold `columns[b * BAND : (b + 1) * BAND]`, in row order. A gap
    is NaN or, among the `calls` of a .bed, NO_CALL.
    """

    columns: Ints
    rows: Ints
    bands: list[list[Piece]]
    calls: bool = False

    def copy(self, index: Ints, out: Floats, fill: Floats | None) -> None:
        """Write those of the ascending columns `index` that it has into `out` (columns, rows).

        A column's gaps take its entry of `fill`. None says that there are no gaps.
        """
        places = self.columns.searchsorted(index)
        found = (self.columns.take(places, mode="clip") == index).nonzero()[0]
        places, left = places[found], 0
        while left < len(places):
            band = int(places[left]) // BAND
            right = places.searchsorted((band + 1) * BAND)
            within, start = _run(places[left:right] - band * BAND), 0
            for piece in self.bands[band]:
                rows = self.rows[start : start + piece.shape[1]]
                self._write(piece[within], found[left:right], rows, out, fill)
                start += len(rows)
            left = right

    def _write(
        self, values: NDArray[Any], columns: Ints, rows: Ints, out: Floats, fill: Floats | None
    ) -> None:
        across = _run(rows)
        out[_run(columns) if isinstance(across, slice) else columns[:, None], across] = values
        if fill is not None and (self.calls or values.dtype.kind == "f"):
            gaps = np.flatnonzero(values == NO_CALL if self.calls else np.isnan(values))
            within = gaps // len(rows)
            row, column = rows[gaps - within * len(rows)], columns[within]
            out.put(column * out.shape[1] + row, fill[column])


def _run(ascending: Ints) -> "slice | Ints":
    """`as_slice` for distinct positions in order, at a cost that a small block does not feel."""
    first, last = int(ascending[0]), int(ascending[-1])
    return slice(first, last + 1) if last - first < len(ascending) else ascending


def as_slice(index: Ints) -> "slice | Ints":
    """A slice for consecutive positions, so that indexing makes no copy."""
    consecutive = len(index) and (np.diff(index) == 1).all()
    return slice(int(index[0]), int(index[-1]) + 1) if consecutive else index


def _block_width(rows: int) -> int:
    """The columns of a block: few enough for the cache, enough for BLAS, and dividing a band."""
    wanted = max(BLOCK_CELLS // rows, BLAS_COLUMNS)
    width = max(MIN_BLOCK_COLUMNS, min(BAND, wanted, TILE_CELLS // rows))
    return 1 << (width.bit_length() - 1)


class BandedWide:
    """A `Wide` over panels that do not overlap. A value that none of them holds is missing."""

    def __init__(
        self, panels: list[Panel], columns: int, rows: int, watch: Callable[[], None] = lambda: None
    ) -> None:
        self._panels, self._rows = panels, rows
        self._width = min(columns, _block_width(max(rows, 1)))
        self._held = np.zeros(columns, np.int64)
        for panel in panels:
            self._held[panel.columns] += len(panel.rows)
        self._gappy = np.ones(columns, bool)
        self.means, self.spreads = np.full(columns, np.nan if rows else 0.0), np.zeros(columns)
        self.measured = np.zeros(columns, bool)
        self.filled = 0
        if rows:  # A column's gaps read as NaN until its mean is known.
            for where, block in self._blocks():
                watch()
                self._describe(where, block)

    def blocks(self) -> Iterator[tuple[slice, Floats]]:
        for where, block in self._blocks():
            block.flags.writeable = False
            yield where, block

    def columns(self, index: Ints) -> Floats:
        distinct, order = np.unique(np.asarray(index, np.intp), return_inverse=True)
        out = np.empty((len(distinct), self._rows))
        self._gather(distinct, out)
        return out[as_slice(order)]

    def _blocks(self) -> Iterator[tuple[slice, Floats]]:
        buffer = np.empty((self._width, self._rows))
        for start in range(0, len(self.means), self._width):
            stop = min(start + self._width, len(self.means))
            block = buffer[: stop - start]
            self._gather(np.arange(start, stop), block)
            yield slice(start, stop), block

    def _gather(self, index: Ints, out: Floats) -> None:
        means = self.means[index]
        if (lacking := self._held[index] < self._rows).any():
            out[lacking] = means[lacking, None]
        fill = means if self._gappy[index].any() else None
        for panel in self._panels:
            panel.copy(index, out, fill)

    def _describe(self, where: slice, block: Floats) -> None:
        """Find the moments about a value of each column, so that a constant has exactly none."""
        origin = block[:, 0].copy()
        if (late := np.isnan(origin)).any():
            origin[late] = np.nan_to_num(np.fmax.reduce(block[late], axis=1))
        block -= origin[:, None]
        sums, gaps = block.sum(axis=1), np.zeros(0, np.intp)
        if np.isnan(sums).any():
            gaps = np.flatnonzero(np.isnan(block))
            block.put(gaps, 0)
            sums = block.sum(axis=1)
        counts = np.bincount(gaps // self._rows, minlength=len(block))
        shifts = sums / np.maximum(self._rows - counts, 1)
        block -= shifts[:, None]
        block.put(gaps, 0)
        self.means[where] = origin + shifts
        self.spreads[where] = np.sqrt(np.einsum("ij,ij->i", block, block) / self._rows)
        self.measured[where] = counts < self._rows
        self._gappy[where] = counts > self._rows - self._held[where]
        self.filled += int(counts[self.measured[where]].sum())
