"""Quadratic penalties on blocks of coefficients, and the determinant of their weighted sum.

S = sum(lambda_k S_k). A term's penalties share its block and may overlap there, and the blocks of
two terms are apart. So log|S|+ adds over terms, each in the range of its summed penalties.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import Struct
from scipy.linalg import qr

from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.linalg.arrow import RANK_TOLERANCE


class Penalty(Struct, frozen=True, dict=True, forbid_unknown_fields=True):
    """S_k on the coefficients from `start` on: its `values` are a matrix, or only a diagonal."""

    values: Floats
    start: int = 0

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + len(self.values))

    @property
    def diagonal(self) -> Floats:
        """A matrix's entries that are lost in its rounding count as zero."""
        if self.values.ndim == 1:
            return self.values
        found = np.diag(self.values)
        return found * (found > RANK_TOLERANCE * found.max())

    @property
    def matrix(self) -> Floats:
        return np.diag(self.values) if self.values.ndim == 1 else self.values

    @cached_property
    def root(self) -> Floats:
        """R (width, rank), with RR' = S_k."""
        if self.values.ndim == 1:
            return np.diag(np.sqrt(self.values))[:, self.values > 0]
        sizes, vectors = _spectrum(self.values)
        return vectors[:, sizes > 0] * np.sqrt(sizes[sizes > 0])

    def times(self, vectors: Floats) -> Floats:
        """S_k times the block's own rows of `vectors`, (K,) or (K, d)."""
        block = vectors[self.columns]
        return (self.values * block.T).T if self.values.ndim == 1 else self.values @ block


@dataclass(frozen=True)
class Penalties:
    """`each` penalty, on coefficients of this `size`."""

    each: Sequence[Penalty]
    size: int

    @cached_property
    def terms(self) -> list[list[int]]:
        """The places of the penalties that share each block."""
        found: dict[int, list[int]] = {}
        for k, penalty in enumerate(self.each):
            found.setdefault(penalty.start, []).append(k)
        return list(found.values())

    @cached_property
    def _full_terms(self) -> list[list[int]]:
        """The terms that have a penalty which is not diagonal."""
        return [term for term in self.terms if any(self.each[k].values.ndim > 1 for k in term)]

    @cached_property
    def _diagonal_terms(self) -> Floats:
        """The `diagonals` of all the other terms, which are taken together."""
        found = self.diagonals()
        found[[k for term in self._full_terms for k in term]] = 0.0
        return found

    def total(self, lambdas: Floats) -> Floats:
        """S, (K, K)."""
        total = np.diag(lambdas @ self._diagonal_terms)
        for k in (k for term in self._full_terms for k in term):
            total[self.each[k].columns, self.each[k].columns] += lambdas[k] * self.each[k].matrix
        return total

    def diagonals(self) -> Floats:
        """The diagonal of each S_k, (penalties, K)."""
        found = np.zeros((len(self.each), self.size))
        for row, penalty in zip(found, self.each, strict=True):
            row[penalty.columns] = penalty.diagonal
        return found

    def free(self, used: Sequence[bool]) -> Bools:
        """Marks the coefficients that none of the `used` penalties reaches."""
        return np.asarray(self.diagonals()[list(used)].sum(axis=0) == 0)

    def determinant(self, lambdas: Floats) -> tuple[float, list[Floats]]:
        """log|S|+, and each penalty's share E_k of its term's S, in coordinates where that is I.

        The derivative by log lambda_k is tr(E_k), and the second derivative by those of j and k is
        [j = k] tr(E_k) - tr(E_j E_k) (Wood, 2011). Diagonal penalties have diagonal shares.
        """
        weighted = lambdas[:, None] * self._diagonal_terms
        sums = weighted.sum(axis=0)
        sums[sums == 0] = 1.0
        total, shares = float(np.log(sums).sum()), list(weighted / sums)
        for places in self._full_terms:
            value, found = _shares([self.each[k] for k in places], lambdas[places])
            total += value
            for k, share in zip(places, found, strict=True):
                shares[k] = share
        return total, shares


def _shares(penalties: list[Penalty], lambdas: Floats) -> tuple[float, list[Floats]]:
    """`Penalties.determinant` for one term that is not diagonal.

    Lambdas may differ by twenty powers of ten, so that the smaller penalty is lost in any sum. A
    pivoted QR factor of their stacked roots, with the largest rows first, keeps it.
    """
    pairs = list(zip(lambdas, penalties, strict=True))
    sizes, vectors = _spectrum(_balanced([penalty.matrix for weight, penalty in pairs if weight]))
    roots = [np.sqrt(weight) * penalty.root.T @ vectors[:, sizes > 0] for weight, penalty in pairs]
    stacked = np.vstack(roots)
    order = np.argsort(-np.abs(stacked).max(axis=1, initial=0.0))
    factor, triangle, _ = qr(stacked[order], mode="economic", pivoting=True)
    parts = np.split(factor[np.argsort(order)], np.cumsum([len(root) for root in roots])[:-1])
    return 2 * float(np.log(np.abs(np.diag(triangle))).sum()), [part.T @ part for part in parts]


def diagonalised(matrices: Sequence[Floats]) -> tuple[Floats | None, list[Floats]]:
    """A basis for one term's coefficients, and its penalties there. None keeps the basis as it is.

    What no penalty reaches comes first. One or two penalties are then diagonal, so a Cholesky
    factor of A + S is accurate however large a lambda is. With more, they remain matrices.
    """
    if all(matrix.ndim == 1 for matrix in matrices):
        return None, list(matrices)
    squares = [Penalty(matrix).matrix for matrix in matrices]
    sizes, vectors = _spectrum(_balanced(squares))
    reached = vectors[:, sizes > 0] / np.sqrt(sizes[sizes > 0])
    reached = reached @ np.linalg.eigh(reached.T @ squares[0] @ reached)[1]
    reached /= np.linalg.norm(reached, axis=0)
    moved, free = [reached.T @ square @ reached for square in squares], int((sizes == 0).sum())
    if len(moved) <= 2:
        moved = [np.diag(each) for each in moved]
        moved = [each * (each > RANK_TOLERANCE * each.max(initial=0.0)) for each in moved]
    return np.hstack([vectors[:, sizes == 0], reached]), [np.pad(m, (free, 0)) for m in moved]


def _balanced(matrices: Sequence[Floats]) -> Floats:
    """A sum with the range of any other in which all have weights above zero."""
    return np.sum([matrix / (np.linalg.norm(matrix) or 1.0) for matrix in matrices], axis=0)


def _spectrum(matrix: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues, with those lost in rounding set to zero, and their vectors."""
    sizes, vectors = np.linalg.eigh(matrix)
    return sizes * (sizes > RANK_TOLERANCE * sizes[-1]), vectors
