"""Functions of a large symmetric matrix, from a few of its products with thin ones."""

import numpy as np

from commoncurve.linalg.arrays import Floats


class Lanczos:
    """The block Krylov space of a matrix C from `start` (size, d), for solves with C + `ridge`.

    While `block` has columns, pass C @ `block` to `absorb`. The caller does the multiplying, since
    it may take a round of messages.
    """

    def __init__(self, start: Floats, ridge: float) -> None:
        self._start, self._ridge = start, ridge
        self._basis, self._matrix = np.zeros((len(start), 0)), np.zeros((0, 0))
        self._forms, self._steps = np.zeros(start.shape[1]), 0
        self.block = self._new_directions(start)

    def absorb(self, product: Floats, *, tolerance: float = 3e-3, max_steps: int = 12) -> None:
        """Extend the space by `block`, given C @ `block`, and set the next one.

        There is none once no start vector's x'(C + ridge)^-1 x has moved by the share `tolerance`
        of its last value, or after `max_steps`.
        """
        known, self._basis = self._basis.shape[1], np.hstack([self._basis, self.block])
        self._matrix = np.pad(self._matrix, (0, self.block.shape[1]))
        self._matrix[known:] = product.T @ self._basis
        start, self._steps = self._basis.T @ self._start, self._steps + 1
        values, vectors = np.linalg.eigh(self._matrix)
        before, self._forms = self._forms, 1 / (values + self._ridge) @ (vectors.T @ start) ** 2
        done = self._steps == max_steps or (self._forms - before <= tolerance * before).all()
        self.block = product[:, :0] if done else self._new_directions(product)

    def eigenpairs(self) -> tuple[Floats, Floats]:
        """C's eigenvalues above zero, and their vectors (size, L), within the space."""
        values, vectors = np.linalg.eigh(self._matrix)
        kept = values > 1e-9 * self._ridge
        return values[kept], self._basis @ vectors[:, kept]

    def _new_directions(self, columns: Floats) -> Floats:
        """An orthonormal basis of what the columns add. The second sweep mends rounding error."""
        lengths = np.linalg.norm(columns, axis=0)
        columns = columns / np.where(lengths > 0, lengths, 1.0)
        for _ in range(2):
            columns = columns - self._basis @ (self._basis.T @ columns)
            values, vectors = np.linalg.eigh(columns.T @ columns)
            columns = columns @ (vectors[:, values > 1e-10] / np.sqrt(values[values > 1e-10]))
        return columns
