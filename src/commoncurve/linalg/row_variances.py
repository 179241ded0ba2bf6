"""The variance of u'beta for sparse rows u = (z, x), in three parts. No index is checked.

With l = z - A'x for the site's A, they are x'Sx, l'Vl and 2 x'Cl. Each is a quadratic form in u.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.jit import kernel
from commoncurve.linalg.lanes import four_from, lane
from commoncurve.linalg.sparse_rows import SparseRows

U = np.uint64


@dataclass(frozen=True)
class Variances:
    """`common` is V (K, K). Of m sites, `z_on_x` and `cross` are A and C (m, q, K), and `own` S."""

    common: Floats
    z_on_x: Floats
    cross: Floats
    own: Floats

    def of_dense(self, j: int, z: Floats, x: Floats) -> Floats:
        """The parts (3, rows), for rows of site j."""
        left = z - x @ self.z_on_x[j]
        pairs = (x @ self.own[j], x), (left @ self.common, left), (2 * x @ self.cross[j], left)
        return np.array([np.vecdot(*pair) for pair in pairs])

    def of_sparse(self, rows: SparseRows, site: Ints, first_own: int, degrees: Floats) -> Floats:
        """The parts and, as a fourth, the least `degrees` (m, q) of the own columns in each row."""
        arms, squares = self._blocks
        found, size = np.empty((4, len(site))), len(self.common)
        squares = np.concatenate([squares, np.zeros_like(squares[..., :1])], axis=3)
        common = np.ascontiguousarray(self.common)
        _parts(found, site, rows.index, rows.value, first_own, size, common, arms, squares, degrees)
        return found

    def times(self, j: int, vector: Floats) -> Floats:
        """Each part's symmetric matrix at site j, times one vector (K + q), as (K + q, 3)."""
        z, x = np.split(vector, [len(self.common)])
        left = z - x @ self.z_on_x[j]
        ends = np.array([0 * z, left @ self.common, x @ self.cross[j]]).T
        own = np.array([x @ self.own[j], 0 * x, self.cross[j] @ left]).T
        return np.vstack([ends, own - self.z_on_x[j] @ ends])

    @cached_property
    def _blocks(self) -> tuple[Floats, Floats]:
        """The last two parts' terms in x and z (m, q, K, 2), and all three's in x (m, q, q, 3)."""
        pulled, crossed = self.z_on_x @ self.common, self.cross @ self.z_on_x.mT
        squares = self.own, pulled @ self.z_on_x.mT, -crossed - crossed.mT
        return np.stack([-2 * pulled, 2 * self.cross], axis=3), np.stack(squares, axis=3)


@kernel
def _parts(
    out: Floats,
    site: Ints,
    index: Ints,
    value: Floats,
    first: int,
    size: int,
    common: Floats,
    arms: Floats,
    squares: Floats,
    degrees: Floats,
) -> None:
    for i in range(U(len(site))):
        j, own, curve, crossed, least = U(site[i]), 0.0, 0.0, 0.0, np.inf
        for a in range(U(first)):
            row = U(index[a, i])
            inner = value[a, i] * common[row, row] / 2
            for b in range(a):
                inner += value[b, i] * common[row, U(index[b, i])]
            curve += 2 * value[a, i] * inner
        for a in range(U(first), U(len(index))):
            row, x = U(index[a, i] - size), value[a, i]
            if x == 0:
                continue
            least, one, other = min(least, degrees[j, row]), 0.0, 0.0
            for b in range(U(first)):
                one += value[b, i] * arms[j, row, U(index[b, i]), 0]
                other += value[b, i] * arms[j, row, U(index[b, i]), 1]
            three = x / 2 * four_from(squares, (j, row, row, 0))
            for b in range(U(first), a):
                three += value[b, i] * four_from(squares, (j, row, U(index[b, i] - size), 0))
            own += 2 * x * lane(three, 0)
            curve += x * (one + 2 * lane(three, 1))
            crossed += x * (other + 2 * lane(three, 2))
        out[0, i], out[1, i], out[2, i], out[3, i] = own, curve, crossed, least
