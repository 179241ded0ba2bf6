"""Cholesky factors, straight from LAPACK.

REML takes hundreds of small ones, and SciPy's checks would cost more than the arithmetic.
"""

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs, dtrtri

from commoncurve.linalg.arrays import Floats


class Cholesky:
    """A positive definite matrix H as LL', with L its lower triangular `root`."""

    def __init__(self, matrix: Floats) -> None:
        root, failed = dpotrf(matrix, lower=True)
        if failed:
            raise np.linalg.LinAlgError("The matrix is not positive definite.")
        self.root: Floats = root

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self.root.diagonal()).sum())

    def solve(self, vectors: Floats) -> Floats:
        """H^-1 times (K,) or (K, d)."""
        return dpotrs(self.root, vectors, lower=True)[0] if len(self.root) else vectors

    def inverse(self) -> Floats:
        lower = dpotri(self.root, lower=True)[0] if len(self.root) else self.root
        whole: Floats = lower + lower.T
        np.fill_diagonal(whole, lower.diagonal())
        return whole

    def inverse_root(self) -> Floats:
        """L^-1."""
        return np.asarray(dtrtri(self.root, lower=True)[0])
