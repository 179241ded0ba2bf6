"""Sparse normal equations whose leading block is block-diagonal, as a grouping factor's is.

The matrix G has N columns, in blocks of levels. Each level's coefficients are F u for its root F,
and u'u is penalised, so the inverse is S = F(F'GF + I)^-1 F'. The first block's levels are
eliminated one by one, each by C = F(F'G_l F + I)^-1 F'. That leaves a dense system for the other D
columns, with the inverse R. With a level's sparse `link` B to those,

    S = [[C + C B R B' C, -C B R], [-R B' C, R]].
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri, dpstrf
from scipy.sparse import csr_array

from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.arrow import small_inverses, times
from commoncurve.linalg.jit import kernel
from commoncurve.linalg.row_kernels import U

# A root of this many standard errors leaves a coefficient as good as fixed.
UNPENALISED = 1e7


@dataclass(frozen=True)
class LevelRows:
    """Row i has `value[i, a]` in column `index[i, a]`, of `size`: one level of each block."""

    index: Ints
    value: Floats
    size: int

    @cached_property
    def matrix(self) -> csr_array:
        rows, slots = self.index.shape
        starts = np.arange(rows + 1, dtype=self.index.dtype) * slots
        return csr_array((self.value.ravel(), self.index.ravel(), starts), (rows, self.size))

    @cached_property
    def transposed(self) -> csr_array:
        return self.matrix.T.tocsr()

    def products(self, weights: Floats) -> csr_array:
        """The sum of weight * u u' over the rows u."""
        return (
            self.transposed @ LevelRows(self.index, self.value * weights[:, None], self.size).matrix
        )


@dataclass(frozen=True)
class Bordered:
    """G, whose first block has `count` levels of `width` columns."""

    matrix: csr_array
    count: int
    width: int

    @property
    def edge(self) -> int:
        return self.count * self.width

    @cached_property
    def top(self) -> Floats:
        """Each level's G_l, (count, width, width)."""
        return self.diagonal(0, self.count, self.width)

    @cached_property
    def link(self) -> csr_array:
        return self.matrix[: self.edge, self.edge :]

    @cached_property
    def corner(self) -> csr_array:
        return self.matrix[self.edge :, self.edge :]

    @cached_property
    def cells(self) -> tuple[Ints, Ints, Floats]:
        """B by level: where its entries start, their columns, and their values (., width)."""
        found = self.link.tobsr((self.width, 1))
        found.sort_indices()
        return found.indptr.astype(np.int64), found.indices.astype(np.int64), found.data[:, :, 0]

    def diagonal(self, start: int, count: int, width: int) -> Floats:
        """The square of each of some levels."""
        found, firsts = np.empty((count, width, width)), start + width * np.arange(count)[:, None]
        for gap in range(width):
            within = np.arange(width - gap)
            entries = self.matrix.diagonal(gap)[firsts + within]
            found[:, within, within + gap] = found[:, within + gap, within] = entries
        return found


class Inverse:
    """S for the `roots` (levels, width, width) of each block in turn.

    Attributes:
        conditional: Each first level's C.
        rest: R.
        whitened: For each later block, its levels' squares of (F'GF + I)^-1.
        log_determinant: That of F'GF + I.
    """

    def __init__(self, gram: Bordered, roots: Sequence[Floats]) -> None:
        """Eliminate the first block level by level, and invert the rest by Cholesky's method."""
        self.gram, self.roots = gram, roots
        self.conditional, logs, rest = _eliminated(gram, roots)
        rest[np.diag_indices_from(rest)] += 1
        if len(rest):  # Its transpose is in Fortran's order, so LAPACK needs no copy.
            root, failed = dpotrf(rest.T, clean=False, overwrite_a=True)
            if failed:
                raise np.linalg.LinAlgError("The matrix is not positive definite.")
            logs += 2 * float(np.log(root.diagonal()).sum())
            _mirror(rest := dpotri(root, overwrite_c=True)[0].T)
        self.whitened, self.log_determinant = _squares(rest, roots[1:]), logs
        _sandwich(rest, roots[1:])
        self.rest: Floats = rest

    def solve(self, vectors: Floats) -> Floats:
        """S times (N,) or (N, c)."""
        gram, given = self.gram, vectors.reshape(len(vectors), -1)
        shape = gram.count, gram.width, given.shape[1]
        first = given[: gram.edge].reshape(shape)
        taken = times(self.conditional, first).reshape(gram.edge, shape[2])
        later = self.rest @ (given[gram.edge :] - gram.link.T @ taken)
        taken -= times(self.conditional, (gram.link @ later).reshape(shape)).reshape(taken.shape)
        return np.concatenate([taken, later]).reshape(vectors.shape)

    @cached_property
    def through(self) -> Floats:
        """Each first level's B R B'."""
        found = np.zeros(self.conditional.shape)
        _link_forms(found, *self.gram.cells, self.rest, np.empty(self.gram.width))
        return found

    @cached_property
    def squares(self) -> list[Floats]:
        """For each block, its levels' squares of S."""
        first = self.conditional + times(times(self.conditional, self.through), self.conditional)
        return [first, *_squares(self.rest, self.roots[1:])]

    @cached_property
    def degrees(self) -> float:
        """The trace of SG: the levels' effective degrees of freedom."""
        own, top = self.conditional, self.gram.top
        first = np.vdot(own, top) - np.vdot(own - times(times(own, top), own), self.through)
        return float(first + sum(w[:, 0].size - np.einsum("jii->", w) for w in self.whitened))

    def times_rows(self, rows: LevelRows) -> Floats:
        """The entries of S u in the columns that each row u fills, (rows, slots)."""
        gram, width = self.gram, self.gram.width
        level, later = rows.index[:, 0] // width, rows.index[:, width:] - gram.edge
        first, others = rows.value[:, :width], rows.value[:, width:]
        linked = np.zeros((*later.shape, width))
        _link_entries(
            linked, level.astype(np.int64), later.astype(np.int64), *gram.cells, self.rest
        )
        linked = times(linked, self.conditional[level])
        among = self.rest[later[:, :, None], later[:, None]]
        return np.hstack(
            [
                _along(self.squares[0][level], first) - _along(linked.mT, others),
                _along(among, others) - _along(linked, first),
            ]
        )

    def forms(self, rows: LevelRows) -> Floats:
        """Each row's u'Su."""
        return np.einsum("ia,ia->i", self.times_rows(rows), rows.value)


def _eliminated(gram: Bordered, roots: Sequence[Floats]) -> tuple[Floats, float, Floats]:
    """The first levels' C and log-determinant, and what they leave of the others' F'GF."""
    first = roots[0]
    inner, logs = small_inverses(times(times(first.mT, gram.top), first) + np.eye(gram.width))
    conditional, rest = times(times(first, inner), first.mT), gram.corner.toarray()
    _subtract_links(rest, *gram.cells, conditional, np.empty(gram.width))
    _mirror(rest)
    _sandwich(rest, [root.mT for root in roots[1:]])
    return conditional, logs, rest


def without_repeats(gram: Bordered, roots: list[Floats]) -> list[Floats]:
    """Set to zero the `UNPENALISED` columns of later roots that other such columns repeat."""
    used = np.flatnonzero(np.concatenate([[], *(r.any(axis=1).ravel() for r in roots[1:])]))
    if not len(used):
        return roots
    rest = _eliminated(gram, roots)[2][np.ix_(used, used)] / UNPENALISED**2
    _, order, rank, _ = dpstrf(rest, 1e-9)
    kept, start = np.zeros(gram.corner.shape[0]), 0
    kept[used[order[: rank * (rest.diagonal().max() > 1e-9)] - 1]] = 1.0
    found = roots[:1]
    for root in roots[1:]:
        found.append(
            root * kept[start : (start := start + root[:, 0].size)].reshape(len(root), 1, -1)
        )
    return found


def _along(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray(np.einsum("iab,ib->ia", matrices, vectors))


def _squares(matrix: Floats, roots: Sequence[Floats]) -> list[Floats]:
    found, start = [], 0
    for count, width, _ in (root.shape for root in roots):
        places = np.arange(start, start := start + count * width).reshape(count, width)
        found.append(matrix[places[:, :, None], places[:, None]])
    return found


def _sandwich(matrix: Floats, roots: Sequence[Floats]) -> None:
    """Replace M by F M F', for the block-diagonal F."""
    start = 0
    for root in roots:
        count, width, _ = root.shape
        at = slice(start, start := start + count * width)
        if width == 1:
            matrix[at] *= root[:, 0]
            matrix[:, at] *= root[:, 0, 0]
            continue
        for side in matrix, matrix.T:
            side[at] = (root @ side[at].reshape(count, width, -1)).reshape(count * width, -1)


@kernel
def _mirror(matrix: Floats) -> None:
    """Copy the lower triangle to the upper, in tiles that stay in the cache."""
    for first in range(0, len(matrix), 16):
        for i in range(first + 1, len(matrix)):
            for k in range(first, min(first + 16, i)):
                matrix[U(k), U(i)] = matrix[U(i), U(k)]


@kernel
def _subtract_links(
    out: Floats, starts: Ints, columns: Ints, values: Floats, middle: Floats, room: Floats
) -> None:
    """Take each level's B' `middle` B from the lower triangle."""
    for level in range(U(len(middle))):
        for i in range(U(starts[level]), U(starts[level + U(1)])):
            for a in range(U(len(room))):
                room[a] = 0.0
                for b in range(U(len(room))):
                    room[a] += middle[level, a, b] * values[i, b]
                for k in range(U(starts[level]), i + U(1)):
                    out[U(columns[i]), U(columns[k])] -= room[a] * values[k, a]


@kernel
def _link_forms(
    out: Floats, starts: Ints, columns: Ints, values: Floats, matrix: Floats, room: Floats
) -> None:
    """Add each level's B `matrix` B'."""
    for level in range(U(len(out))):
        for i in range(U(starts[level]), U(starts[level + U(1)])):
            row = U(columns[i])
            for a in range(U(len(room))):
                total = matrix[row, row] * values[i, a] / 2
                for k in range(U(starts[level]), i):
                    total += matrix[row, U(columns[k])] * values[k, a]
                for b in range(U(len(room))):
                    out[level, a, b] += total * values[i, b]
                    out[level, b, a] += total * values[i, b]


@kernel
def _link_entries(
    out: Floats,
    levels: Ints,
    wanted: Ints,
    starts: Ints,
    columns: Ints,
    values: Floats,
    matrix: Floats,
) -> None:
    """Add the `wanted` columns of each row's level's B `matrix`, as (rows, columns, width)."""
    for i in range(U(len(out))):
        for s in range(U(out.shape[1])):
            row = U(wanted[i, s])
            for a in range(U(out.shape[2])):
                total = 0.0
                for k in range(U(starts[levels[i]]), U(starts[levels[i] + 1])):
                    total += matrix[row, U(columns[k])] * values[k, a]
                out[i, s, a] += total
