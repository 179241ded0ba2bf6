"""A site's sparse columns, kept in their stored precision in memory or in a temporary file."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from commoncurve.arrays import Floats, Ints
from commoncurve.errors import CommonCurveError

# Columns are stored in bands of this many, and each band in pieces of consecutive rows.
BAND = 256
BLOCK_CELLS = 1 << 17
MIN_BLOCK_COLUMNS = 4


class Spool:
    """An anonymous file, which the system removes however the process ends.

    It is read with plain reads, since mapped pages would count as the process's memory.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self._size = 0

    def write(self, values: NDArray[Any]) -> "Spooled":
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.write(np.ascontiguousarray(values).data)
            self._file.flush()
        except OSError as error:
            raise CommonCurveError(
                f"Cannot keep the sparse columns in {tempfile.gettempdir()}: {error}. "
                "Set TMPDIR to a folder with room for them."
            ) from error
        self._size += values.nbytes
        return Spooled(self, self._size - values.nbytes, values.shape, values.dtype)

    def read(self, offset: int, out: NDArray[Any]) -> None:
        assert self._file is not None
        with self._lock:
            self._file.seek(offset)
            if self._file.readinto(out.data) != out.nbytes:  # type: ignore[attr-defined]
                raise OSError("The temporary file of sparse columns was cut short.")


@dataclass(frozen=True)
class Spooled:
    """An array of shape (columns, rows) in a spool, indexed by columns."""

    spool: Spool
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, index: "slice | Ints") -> NDArray[Any]:
        stride = self.shape[1] * self.dtype.itemsize
        if isinstance(index, slice):
            out = np.empty((index.stop - index.start, self.shape[1]), self.dtype)
            self.spool.read(self.offset + index.start * stride, out)
        else:
            out = np.empty((len(index), self.shape[1]), self.dtype)
            for values, column in zip(out, index.tolist(), strict=True):
                self.spool.read(self.offset + column * stride, values)
        return out


Piece = NDArray[Any] | Spooled


class BandedWide:
    """A `Wide` over `bands[b]`, the pieces that hold columns b * BAND onward, in row order."""

    def __init__(self, bands: list[list[Piece]], columns: int, rows: int) -> None:
        self._bands, self._rows = bands, rows
        self._width = min(BAND, columns, max(MIN_BLOCK_COLUMNS, BLOCK_CELLS // max(rows, 1)))
        self._gappy = np.zeros(columns, bool)
        self.means, self.spreads = np.zeros(columns), np.zeros(columns)
        self.filled = 0
        if rows:
            for where, block in self._stored():
                self._describe(where, block)

    def blocks(self) -> Iterator[tuple[slice, Floats]]:
        for where, block in self._stored():
            self._fill(block, where)
            block.flags.writeable = False
            yield where, block

    def columns(self, index: Ints) -> Floats:
        index = np.asarray(index, np.intp)
        out = np.empty((len(index), self._rows))
        bands, within = np.divmod(index, BAND)
        for band in np.unique(bands).tolist():
            chosen = np.flatnonzero(bands == band)
            self._gather(band, within[chosen], out, chosen)
        self._fill(out, index)
        return out

    def _stored(self) -> Iterator[tuple[slice, Floats]]:
        buffer = np.empty((self._width, self._rows))
        for band, first in enumerate(range(0, len(self.means), BAND)):
            size = min(BAND, len(self.means) - first)
            for start in range(0, size, self._width):
                stop = min(start + self._width, size)
                block = buffer[: stop - start]
                self._gather(band, slice(start, stop), block, slice(None))
                yield slice(first + start, first + stop), block

    def _gather(self, band: int, index: "slice | Ints", out: Floats, to: "slice | Ints") -> None:
        row = 0
        for piece in self._bands[band]:
            out[to, row : row + piece.shape[1]] = piece[index]
            row += piece.shape[1]

    def _fill(self, block: Floats, where: "slice | Ints") -> None:
        if self.filled and self._gappy[where].any():
            np.copyto(block, self.means[where, None], where=np.isnan(block))

    def _describe(self, where: slice, block: Floats) -> None:
        """Find the moments about a value of each column, so that a constant has exactly none."""
        origin = block[:, 0].copy()
        if (late := np.isnan(origin)).any():
            origin[late] = np.nan_to_num(np.fmax.reduce(block[late], axis=1))
        block -= origin[:, None]
        sums = block.sum(axis=1)
        self._gappy[where] = np.isnan(sums)
        if self._gappy[where].any():
            gaps = np.isnan(block)
            counts = gaps.sum(axis=1)
            self.filled += int(counts.sum())
            block[gaps] = 0
            shifts = block.sum(axis=1) / np.maximum(self._rows - counts, 1)
            np.copyto(block, shifts[:, None], where=gaps)
        else:
            shifts = sums / self._rows
        block -= shifts[:, None]
        self.means[where] = origin + shifts
        self.spreads[where] = np.sqrt(np.einsum("ij,ij->i", block, block) / self._rows)
