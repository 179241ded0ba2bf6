"""A surface in two variables: the tensor product of a natural cubic spline in each.

    f(a, b) = sum_ij c_ij A_i(a) B_j(b),   penalised by lambda_a |f_aa|**2 + lambda_b |f_bb|**2.

Each variable is scaled to (0, 1) and has a lambda of its own, so its units do not matter (Wood,
2006, Biometrics 62). With margins that are orthonormal and have diagonal penalties D, the two
penalties are D_a x I and I x D_b.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.polynomial.legendre import legvander

from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.model.formula.syntax import Joint
from commoncurve.model.smooths.basis import Basis, Candidates, Setting
from commoncurve.model.smooths.margin import margin
from commoncurve.model.smooths.spline import Spline
from commoncurve.model.terms.base import Fitted, Values
from commoncurve.model.terms.joint import JointTerm
from commoncurve.model.terms.smooth import fill_spline


class SurfaceTerm(JointTerm, frozen=True, kw_only=True):
    """Column i * (size of the second) + j is the product of the `splines`' functions i and j.

    `penalties` has a fixed lambda for each row, or None, for each margin.
    """

    splines: tuple[Spline, Spline]
    penalties: tuple[float | None, float | None]

    @classmethod
    def check(cls, call: Joint) -> None:
        if len(call.margins) != 2:
            raise CommonCurveError("a surface has two variables, as in te(a, b).")
        if any(m.basis not in ("bspline", "periodic") or m.order for m in call.margins):
            raise CommonCurveError("a margin is a cubic spline: basis='bspline' or 'periodic'.")
        if any(m.scale == "log" or m.jump for m in call.margins):
            raise CommonCurveError("a margin takes no scale= or jump=. Write te(log(a), b).")

    @classmethod
    def planned(
        cls, call: Joint, settings: Sequence[Setting], **fields: Any
    ) -> tuple[Self, list[Candidates]]:
        pairs = zip(call.margins, settings, strict=True)
        found = [margin(setting, asked.basis == "periodic") for asked, setting in pairs]
        splines, penalties = tuple(c.spline for c in found), tuple(s.penalty for s in settings)
        return super().planned(call, settings, splines=splines, penalties=penalties)[0], found

    @property
    def width(self) -> int:
        return self.splines[0].size * self.splines[1].size

    @property
    def slots(self) -> int:
        return 16

    @property
    def steady(self) -> bool:
        return False

    @property
    def bands(self) -> int:
        return 4

    @property
    def bandwidth(self) -> int:
        return 3 * self.splines[1].size + 4

    @property
    def margins(self) -> int:
        return 2

    @property
    def bounded(self) -> list[tuple[str, float, float]]:
        pairs = zip(super().bounded, self.splines, strict=True)
        return [ends for ends, spline in pairs if not spline.periodic]

    def fill(self, values: Values, start: int, index: Ints, value: Floats) -> None:
        shape = (2, 4, value.shape[1])
        places, heights = np.empty(shape, np.int32), np.empty(shape)
        for k, (label, spline) in enumerate(zip(self.variables, self.splines, strict=True)):
            fill_spline(spline, values.numbers[label], start * k, places[k], heights[k])
        places[0] *= self.splines[1].size
        for i in range(4):
            np.add(places[0, i], places[1], out=index[4 * i : 4 * i + 4])
            np.multiply(heights[0, i], heights[1], out=value[4 * i : 4 * i + 4])

    def reparameterise(self, bases: Sequence[Basis], means: Floats, rows: int) -> Fitted:
        """The products of the margins' functions but for the constant, each less its mean."""
        first, second = bases
        transform = np.kron(first.transform, second.transform)[:, 1:]
        along = np.meshgrid(first.penalty, second.penalty, indexing="ij")
        fixed = [None if value is None else value * rows for value in self.penalties]
        # The products of B-splines add up to one.
        return Fitted(transform - means @ transform, [each.ravel()[1:] for each in along], fixed)

    def shares_used(self, bases: Sequence[Basis], influence: Floats) -> list[float]:
        """A margin's is that of the fullest curve along it, for any function of the other."""
        grid = np.append(1.0, influence).reshape(bases[0].size, bases[1].size)
        return [float(grid.mean(axis=axis).max()) for axis in (0, 1)]

    def sizes(self, totals: Floats, squares: Floats) -> Floats:
        return totals

    def shapes(self) -> Floats:
        """A slope along each variable, and their product."""
        lines = (legvander(np.linspace(-1, 1, spline.size), 1) for spline in self.splines)
        return np.asarray(np.kron(*lines)[:, 1:], float)

    def interactions(self, functions: Sequence[int]) -> Bools:
        first, second = (np.arange(count) > 0 for count in functions)
        return np.outer(first, second).ravel()[1:]

    def nearby(self, points: Mapping[str, Floats], totals: Floats) -> Floats:
        return self.contrast(points) @ totals
