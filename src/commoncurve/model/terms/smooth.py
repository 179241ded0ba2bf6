"""A curve in one variable: for all rows, for each level of a factor, or times a number."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
from msgspec import structs
from numpy.polynomial.legendre import legvander

from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.spline_kernels import fill_cubics, fill_splines, find_intervals
from commoncurve.model.smooths.basis import Basis
from commoncurve.model.smooths.spline import Spline
from commoncurve.model.terms.base import Fitted, Term, Values

# A drift is sought in this many shapes. The fitted one would be flat if the effect reversed.
CURVE_SHAPES = 3


def fill_spline(spline: Spline, values: Floats, start: int, index: Ints, value: Floats) -> None:
    """Write the columns, counted from `start`, and heights of each value's non-zero B-splines."""
    unit, interval = spline.to_unit(values), np.empty(len(values), np.int32)
    within = find_intervals(interval, unit, spline.ends, spline.lookup)
    fill = fill_cubics if within and spline.degree == 3 else fill_splines
    fill(value, interval, unit, *spline.tables)
    np.add(interval, np.arange(start, start + len(index), dtype=np.int32)[:, None], out=index)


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
    def parts(self) -> list[Self]:
        """One term for each curve."""
        return [structs.replace(self, levels=(level,)) for level in self.levels] or [self]

    @property
    def name(self) -> str:
        """What goes inside `s()`, such as `age` or `age, by=sex[F]`."""
        level = f"[{self.levels[0]}]" if len(self.levels) == 1 else ""
        return f"{self.label}, by={self.by}{level}" if self.by else self.label

    @property
    def title(self) -> str:
        return f"s({self.name})"

    @property
    def bounded(self) -> list[tuple[str, float, float]]:
        return [] if self.spline.periodic else [(self.label, self.spline.low, self.spline.high)]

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
    def steady(self) -> bool:
        return False

    @property
    def bands(self) -> int:
        return int(self.slots == 4)

    @property
    def bandwidth(self) -> int:
        return self.slots

    @property
    def margins(self) -> int:
        return 1

    def bin_of(self, values: Floats) -> Ints:
        """Which of the bins for residuals each value lies in."""
        found = np.empty(len(values), np.int32)
        find_intervals(
            found, self.spline.to_unit(values), self.bin_edges.ends, self.bin_edges.lookup
        )
        return found

    @cached_property
    def bin_edges(self) -> Spline:
        return Spline(np.r_[0.0, self.bins, 1.0], 0)

    @property
    def constant(self) -> Floats:
        """The coefficients of the function that is 1 everywhere."""
        return np.ones(self.width)

    def fill(self, values: Values, start: int, index: Ints, value: Floats) -> None:
        spline = self.spline
        fill_spline(spline, values.numbers[self.label], start, index, value)
        if self.multiplier:
            value *= values.numbers[self.multiplier]
        elif self.by:
            index += values.codes[self.by] * np.int32(spline.size)

    def reparameterise(self, bases: Sequence[Basis], means: Floats, rows: int) -> Fitted:
        transform, diagonal, breaks = bases[0].transform, bases[0].penalty, bases[0].breaks
        if not self.has_level:  # A basis begins with the constant.
            centre = means @ transform[:, 1:] / (means.sum() if self.by else 1.0)
            transform = transform[:, 1:] - np.outer(self.constant, centre)
            diagonal, breaks = diagonal[1:], breaks[1:]
        fixed = None if self.penalty is None else self.penalty * rows
        return Fitted(transform, [diagonal], [fixed], breaks)

    def sizes(self, totals: Floats, squares: Floats) -> Floats:
        """A spline's square is at most the spline of its squared coefficients."""
        return squares if self.multiplier else totals

    def shapes(self) -> Floats:
        places = np.linspace(-1, 1, self.width)
        return np.asarray(legvander(places, min(CURVE_SHAPES, self.width - 1))[:, 1:], float)
