"""A curve in one variable: for all rows, for each level of a factor, or times a number."""

from functools import cached_property
from typing import Self

import numpy as np
from msgspec import structs

from commoncurve.arrays import Floats, Ints
from commoncurve.linalg.sparse_rows import fill_spline
from commoncurve.smooths.basis import Basis
from commoncurve.smooths.spline import Spline
from commoncurve.terms.base import Penalty, Term, Values


class SmoothTerm(Term, frozen=True, kw_only=True):
    """Its columns are the B-splines of the variable `label`, of which any basis is a linear map.

    They come once for each of the `levels` of the factor `by`. If `by` has none it is a number,
    which they multiply. A curve that `has_level` holds the model's intercept, and any other has a
    mean of zero. `penalty` is a fixed lambda for each row. `bins` are the inner edges, within
    (0, 1), of the bins for residuals.
    """

    spline: Spline
    has_level: bool
    penalty: float | None
    bins: Floats
    by: str | None = None
    levels: tuple[str, ...] = ()

    @cached_property
    def curves(self) -> list[Self]:
        """One term for each curve, which is what is penalised, reported and tested."""
        return [structs.replace(self, levels=(level,)) for level in self.levels] or [self]

    @property
    def name(self) -> str:
        """What goes inside `s()`, such as `age` or `age, by=sex[F]`."""
        level = f"[{self.levels[0]}]" if len(self.levels) == 1 else ""
        return f"{self.label}, by={self.by}{level}" if self.by else self.label

    @property
    def multiplier(self) -> str | None:
        """The number whose coefficient this is, if it is one."""
        return None if self.levels else self.by

    @property
    def width(self) -> int:
        return self.spline.size * max(len(self.levels), 1)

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
        if self.multiplier:
            value *= values.numbers[self.multiplier]
        elif self.by:
            index += values.codes[self.by] * np.int32(spline.size)

    def reparameterise(
        self, basis: Basis | None, means: Floats, rows: int
    ) -> tuple[Floats, list[Penalty]]:
        """For one of the `curves`, whose `means` add up to its share of the rows."""
        assert basis is not None
        transform, diagonal = basis.transform, basis.penalty
        if not self.has_level:  # A basis begins with the constant.
            centre = means @ transform[:, 1:] / (means.sum() if self.by else 1.0)
            transform, diagonal = transform[:, 1:] - np.outer(self.constant, centre), diagonal[1:]
        return transform, [Penalty(diagonal, None if self.penalty is None else self.penalty * rows)]
