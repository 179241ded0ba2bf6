"""A curve in one variable."""

import numpy as np

from commoncurve.arrays import Floats, Ints
from commoncurve.linalg.sparse_rows import fill_spline
from commoncurve.smooths.basis import Basis
from commoncurve.smooths.spline import Spline
from commoncurve.terms.base import Penalty, Term, Values


class SmoothTerm(Term, frozen=True, kw_only=True):
    """Its columns are the B-splines of the variable `label`, of which any basis is a linear map.

    A curve that `has_level` holds the model's intercept, and any other has a mean of zero.
    `penalty` is a fixed lambda for each row. `bins` are the inner edges, within (0, 1), of the
    bins for residuals.
    """

    spline: Spline
    has_level: bool
    penalty: float | None
    bins: Floats

    @property
    def width(self) -> int:
        return self.spline.size

    @property
    def slots(self) -> int:
        return self.spline.degree + 1

    @property
    def constant(self) -> Floats:
        """The coefficients of the function that is 1 everywhere."""
        return np.ones(self.width)

    def fill(self, values: Values, start: int, index: Ints, value: Floats) -> None:
        spline = self.spline
        unit = spline.to_unit(values.numbers[self.label])
        fill_spline(unit, spline.breaks, spline.lookup, spline.pieces, start, index, value)

    def reparameterise(
        self, basis: Basis | None, means: Floats, rows: int
    ) -> tuple[Floats, list[Penalty]]:
        assert basis is not None
        transform, diagonal = basis.transform, basis.penalty
        if not self.has_level:  # A basis begins with the constant.
            transform = transform[:, 1:] - np.outer(self.constant, means @ transform[:, 1:])
            diagonal = diagonal[1:]
        return transform, [Penalty(diagonal, None if self.penalty is None else self.penalty * rows)]
