"""B-splines: the only functions that a site ever evaluates.

Every basis is a linear map of one B-spline, so sites need to know nothing about kernels.
"""

from functools import cache, cached_property
from math import perm

import numpy as np
from msgspec import Struct
from numpy.polynomial import polynomial

from commoncurve.linalg.arrays import Floats, Ints

# The cells of the table that finds a value's interval: far more than there are knots, as a rule.
LOOKUP_CELLS = 4096

_gauss_points = cache(np.polynomial.legendre.leggauss)


class Spline(Struct, frozen=True, dict=True, forbid_unknown_fields=True):
    """B-splines on `breaks`, which run from 0 to 1 as the variable runs from `low` to `high`.

    Outside that range they continue linearly or, if `periodic`, repeat.
    """

    breaks: Floats
    degree: int
    low: float = 0.0
    high: float = 1.0
    periodic: bool = False

    @property
    def size(self) -> int:
        return len(self.breaks) - 1 + self.degree

    @cached_property
    def knots(self) -> Floats:
        return self.breaks.take(np.arange(-self.degree, self.size + 1), mode="clip")

    @cached_property
    def abscissae(self) -> Floats:
        """The Greville points: where to interpolate, and the coefficients of the identity."""
        return np.convolve(self.knots[1:-1], np.ones(self.degree), "valid") / self.degree

    @cached_property
    def pieces(self) -> Floats:
        """Entry [i, a, p] multiplies t**p in function i + a, for t in (0, 1) across interval i."""
        knots, left, width = self.knots, self.breaks[:-1], np.diff(self.breaks)
        last = np.arange(len(left)) + self.degree
        table = np.zeros((len(left), self.degree + 1, self.degree + 1))
        table[:, 0, 0] = 1.0
        for degree in range(1, self.degree + 1):  # The Cox-de Boor recursion, on polynomials.
            places = last[:, None] + 1 + np.arange(degree)
            start, lower = knots[places - degree], table[:, :degree]
            span = knots[places] - start
            rising = lower * ((left[:, None] - start) / span)[:, :, None]
            rising[:, :, 1:] += lower[:, :, :-1] * (width[:, None] / span)[:, :, None]
            lower -= rising
            table[:, 1 : degree + 1] += rising
        return table

    @cached_property
    def lookup(self) -> Ints:
        """The interval in which each of many equal cells of (0, 1) begins."""
        return self.interval(np.arange(LOOKUP_CELLS + 1) / LOOKUP_CELLS)

    @cached_property
    def ends(self) -> Floats:
        """Where each interval ends. The last takes in all beyond it."""
        return np.append(self.breaks[1:-1], np.inf)

    @cached_property
    def tables(self) -> tuple[Floats, Floats, Floats]:
        """Where each interval begins, one over its width, and the `pieces` with functions last."""
        return self.breaks[:-1].copy(), 1 / np.diff(self.breaks), self.pieces.swapaxes(1, 2).copy()

    def interval(self, unit: Floats) -> Ints:
        return np.searchsorted(self.breaks[1:-1], unit, side="right")

    def to_unit(self, values: Floats) -> Floats:
        unit = np.subtract(values, self.low, dtype=float)
        unit /= self.high - self.low
        return unit % 1.0 if self.periodic else unit

    def from_unit(self, unit: Floats) -> Floats:
        return self.low + unit * (self.high - self.low)

    def matrix(self, values: Floats, derivative: int = 0) -> Floats:
        """Every function, or its derivative, at values on the variable's own scale."""
        scale = (self.high - self.low) ** derivative
        return self.unit_matrix(self.to_unit(values), derivative) / scale

    def unit_matrix(self, unit: Floats, derivative: int = 0) -> Floats:
        """The same on the scale where the range is (0, 1). The shape is (values, size)."""
        inside = np.clip(unit, 0.0, 1.0)
        interval = self.interval(inside)
        width = np.diff(self.breaks)[interval]
        position = ((inside - self.breaks[interval]) / width)[:, None]

        def local(order: int) -> Floats:
            pieces, found = self.pieces[interval], np.zeros((len(unit), self.degree + 1))
            for power in range(self.degree, order - 1, -1):  # Horner's rule.
                found = found * position + perm(power, order) * pieces[:, :, power]
            return found / width[:, None] ** order if order else found

        values = local(derivative)
        if derivative == 0 and (unit != inside).any():
            values += (unit - inside)[:, None] * local(1)
        elif derivative > 1:
            values[unit != inside] = 0.0
        matrix = np.zeros((len(unit), self.size))
        columns = interval[:, None] + np.arange(self.degree + 1)
        matrix[np.arange(len(unit))[:, None], columns] = values
        return matrix

    def totals(self, values: Floats, counts: Ints) -> Floats:
        """Each function's sum over rows, of which so many lie at each value in the range."""
        unit = np.clip(self.to_unit(values), 0.0, 1.0)
        interval = self.interval(unit)
        position = (unit - self.breaks[interval]) / np.diff(self.breaks)[interval]
        heights = polynomial.polyval(position, self.pieces[interval].T, tensor=False)
        places = interval + np.arange(self.degree + 1)[:, None]
        return np.bincount(places.ravel(), (heights * counts).ravel(), self.size).astype(float)

    def interpolate(self, values: Floats) -> Floats:
        """The coefficients of the functions that take these values at the abscissae."""
        return np.asarray(np.linalg.solve(self.unit_matrix(self.abscissae), values))

    def gram(self, weights: Floats | float = 1.0) -> Floats:
        """The integrals over (0, 1) of the products of the functions, weighting each interval."""
        nodes, masses = _gauss_points(self.degree + 1)
        half = np.diff(self.breaks)[:, None] / 2
        matrix = self.unit_matrix((self.breaks[:-1, None] + half * (nodes + 1)).ravel())
        return matrix.T @ (matrix * (np.outer(half[:, 0] * weights, masses)).reshape(-1, 1))
