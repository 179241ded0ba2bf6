"""`ns(x, df=)`: a natural cubic spline with no penalty, which acts as a linear term.

Its columns span what R's `ns` does. They are the B-splines, with the outer one at each end folded
into its two neighbours so that f'' = 0 there, and the first left to the intercept. So a row fills
at most four of them, however many there are.
"""

from functools import cached_property
from typing import Literal

import numpy as np

from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.model.smooths.spline import Spline
from commoncurve.model.terms.base import Values
from commoncurve.model.terms.linear import Key, LinearTerm
from commoncurve.model.terms.smooth import fill_spline


class NaturalTerm(LinearTerm, frozen=True, kw_only=True):
    """A function of its one variable, on the knots of the `spline`."""

    spline: Spline

    @property
    def numerics(self) -> list[str]:
        return []

    @property
    def kind(self) -> Literal["spline"]:
        return "spline"

    @property
    def width(self) -> int:
        return self.spline.size - 3

    @property
    def slots(self) -> int:
        return min(4, self.width)

    @property
    def steady(self) -> bool:
        return self.width <= 4

    @property
    def bounded(self) -> list[tuple[str, float, float]]:
        return [(self.label, self.spline.low, self.spline.high)]

    @cached_property
    def keys(self) -> list[Key]:
        return [(frozenset([name]), frozenset()) for name in self.names]

    @cached_property
    def names(self) -> list[str]:
        return [f"{self.label}[{k + 1}]" for k in range(self.width)]

    def fill(self, values: Values, start: int, index: Ints, value: Floats) -> None:
        shape = (4, value.shape[1])
        places, heights = np.empty(shape, np.int32), np.empty(shape)
        fill_spline(self.spline, values.numbers[self.label], 0, places, heights)
        first, maps = self._local
        np.add(first[places[0]], start + np.arange(self.slots, dtype=np.int32)[:, None], out=index)
        np.einsum("ai,iak->ki", heights, maps[places[0]], out=value)

    @cached_property
    def _local(self) -> tuple[Ints, Floats]:
        """Each interval's first column, and the map (4, slots) from its B-splines to columns."""
        size, bends = self.spline.size, self.spline.unit_matrix(np.array([0.0, 1.0]), 2)
        transform = np.eye(size)[:, 1:-1]
        transform[[0, -1]] = -bends[:, 1:-1] / bends[[0, 1], [0, -1]][:, None]
        interval = np.arange(size - 3, dtype=np.int32)
        first = np.clip(interval - 2, 0, self.width - self.slots)
        rows, columns = interval[:, None] + np.arange(4), first[:, None] + np.arange(self.slots)
        return first, transform[:, 1:][rows[:, :, None], columns[:, None]]
