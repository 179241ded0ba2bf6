"""Stacks of symmetric matrices whose leading block is banded."""

from functools import lru_cache

import numpy as np
from msgspec import Struct

from commoncurve.linalg.arrays import Floats, Ints


class Layout(Struct, frozen=True, forbid_unknown_fields=True):
    """How the lower triangle of a `size` x `size` matrix lies in a flat vector.

    The first `banded` rows keep the `width` entries up to the diagonal. The others, the border,
    keep a whole row each, zero past the diagonal. Entry (i, j), j <= i, is at `offsets[i] + j`.
    Methods take stacks of such vectors, with any leading axes.
    """

    size: int
    banded: int = 0
    width: int = 0

    @property
    def length(self) -> int:
        return self.banded * self.width + (self.size - self.banded) * self.size

    @property
    def offsets(self) -> Ints:
        return _offsets(self)

    def entries(self, size: int) -> tuple[Ints, Ints, Ints]:
        """The rows, columns and positions of what is kept of the leading `size` rows."""
        return _entries(self, size)

    def leading(self, values: Floats, size: int) -> Floats:
        """The leading `size` x `size` block, dense."""
        row, column, position = self.entries(size)
        dense = np.zeros((*values.shape[:-1], size, size))
        dense[..., row, column] = dense[..., column, row] = values[..., position]
        return dense

    def trailing(self, values: Floats, size: int) -> tuple[Floats, Floats]:
        """The rows after the first `size`: their part in the leading columns, and their square."""
        rows = self._rows(values, size)
        square = rows[..., size:]
        whole = np.triu(square.swapaxes(-1, -2), 1)
        return rows[..., :size], np.add(whole, square, out=whole)

    def diagonal(self, values: Floats) -> Floats:
        return values[..., self.offsets + np.arange(self.size)]

    def times(self, values: Floats, vectors: Floats) -> Floats:
        """Each of m matrices times its own `vectors` (m, size, d), with no dense matrix formed."""
        banded, border = self.banded, self._rows(values, self.banded)
        product = border.swapaxes(1, 2) @ vectors[:, banded:]
        diagonal = np.einsum("jii->ji", border[:, :, banded:])
        product[:, banded:] += border @ vectors - diagonal[:, :, None] * vectors[:, banded:]
        band = values[:, : banded * self.width].reshape(len(values), banded, self.width)
        for gap in range(min(self.width, banded)):
            entries = band[:, gap:, -1 - gap, None]
            product[:, gap:banded] += entries * vectors[:, : banded - gap]
            if gap:
                product[:, : banded - gap] += entries * vectors[:, gap:banded]
        return product

    def pack(self, leading: Floats, mixed: Floats, square: Floats) -> Floats:
        """Join the three blocks, dropping what lies outside the band. `leading` may be shared."""
        size = leading.shape[-1]
        values = np.zeros((*mixed.shape[:-2], self.length))
        row, column, position = self.entries(size)
        values[..., position] = leading[..., row, column]
        rows = self._rows(values, size)
        rows[..., :size], rows[..., size:] = mixed, np.tril(square)
        return values

    def _rows(self, values: Floats, size: int) -> Floats:
        count = self.size - size
        tail = values[..., self.length - count * self.size :]
        return tail.reshape(*values.shape[:-1], count, self.size)


@lru_cache(4)
def _offsets(layout: Layout) -> Ints:
    band = np.arange(layout.banded) * (layout.width - 1) + layout.width - 1
    border = layout.banded * layout.width + np.arange(layout.size - layout.banded) * layout.size
    return np.concatenate([band, border])


@lru_cache(4)
def _entries(layout: Layout, size: int) -> tuple[Ints, Ints, Ints]:
    row, column = np.tril_indices(size)
    kept = (row >= layout.banded) | (row - column < layout.width)
    row, column = row[kept], column[kept]
    return row, column, layout.offsets[row] + column
