"""Find the rows that sums over a design would expose.

If U'y is released, so is a'y for every a in the span of U's columns. A row is exposed when some
such a lies almost wholly on it, or on it and one other row. That is a matter of the hat matrix.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import lapack, solve_triangular
from scipy.sparse import csr_array

from commoncurve.arrays import Bools, Floats, Ints

# The largest share of any released combination that one row, or two together, may hold.
ONE_ROW = 0.9
TWO_ROWS = 0.99
RANK_TOLERANCE = 1e-11
BLOCK_CELLS = 1 << 21


@dataclass(frozen=True)
class Columns:
    """A set of columns of which row i fills only number `codes[i]`, with `values[i]`."""

    codes: Ints
    values: Floats

    @property
    def width(self) -> int:
        return int(self.codes.max()) + 1


def cells(rows: int, *keys: np.ndarray) -> Ints:
    """Number the combinations of the keys' values that occur."""
    codes = np.zeros(rows, np.int64)
    for key in keys:
        distinct, place = np.unique(key, return_inverse=True)
        codes = np.unique(codes * len(distinct) + place, return_inverse=True)[1]
    return codes


def products(design: Sequence[Columns]) -> list[Columns]:
    """The design whose sums make up U'DU, as a function of the diagonal of D."""
    return [
        Columns(cells(len(one.codes), one.codes, other.codes), one.values * other.values)
        for one, other in combinations_with_replacement(design, 2)
    ]


class Projection:
    """Weighted least squares on a design, whose hat matrix is Q Q' with Q = `_matrix @ _root`."""

    def __init__(self, design: Sequence[Columns], weights: Floats | None = None) -> None:
        rows, edges = len(design[0].codes), np.cumsum([0, *(part.width for part in design)])
        self._scale = np.ones(rows) if weights is None else np.sqrt(weights / weights.max())
        index = np.column_stack([part.codes for part in design]) + edges[:-1]
        values = np.column_stack([part.values for part in design]) * self._scale[:, None]
        norms = np.sqrt(np.bincount(index.ravel(), values.ravel() ** 2))
        values /= np.where(norms > 0, norms, 1.0)[index]
        matrix = csr_array((values.ravel(), index.ravel(), np.arange(rows + 1) * len(design)))
        factor, order, rank, _ = lapack.dpstrf((matrix.T @ matrix).toarray(), tol=RANK_TOLERANCE)
        self.rank = int(rank)
        self._matrix = matrix[:, order[:rank] - 1]
        self._root = np.ascontiguousarray(solve_triangular(factor[:rank, :rank], np.eye(rank)))
        blocks = (self._matrix[block] @ self._root for block in _blocks(rows, rank))
        self.leverage = np.concatenate([np.einsum("ij,ij->i", q, q) for q in blocks])

    def fitted(self, y: Floats) -> Floats:
        coefficients = self._root @ (self._root.T @ (self._matrix.T @ (self._scale * y)))
        return self._matrix @ coefficients / self._scale

    def exposed(self, one: float = ONE_ROW, two: float = TWO_ROWS) -> Bools:
        """A pair's share is the larger eigenvalue of its block, so one has half of it or more."""
        leverage = self.leverage
        alone = leverage > one
        paired = np.zeros_like(alone)
        suspects = np.flatnonzero(~alone & (leverage > two / 2))
        room = two - leverage
        for block in _blocks(len(suspects), len(leverage)):
            rows = suspects[block]
            hat = self._matrix @ (self._root @ (self._matrix[rows] @ self._root).T)
            hat[rows, np.arange(len(rows))] = 0.0
            pairs = (hat**2 > np.outer(room, room[rows])) & ~alone[:, None]
            paired |= pairs.any(axis=1)
            paired[rows] |= pairs.any(axis=0)
        return alone | paired


def _blocks(count: int, width: int) -> Iterator[slice]:
    step = max(BLOCK_CELLS // max(width, 1), 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))
