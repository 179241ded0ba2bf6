"""Walk many lassos that share their columns down their paths of penalties together.

Each walk solves a stretch of its path on a short list of candidate columns. One matrix product
then gives every walk its gradient over all the columns at the end of its stretch. A walk that
missed a column repeats the stretch with it; the others use the gradient to draw up their next list.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.published.lasso_kernels import descend
from commoncurve.published.lasso_screen import Singles, screen


@dataclass(frozen=True)
class Columns:
    """The (p, n) columns, and a single-precision copy, divided by `longest`, to screen them."""

    exact: Floats
    rough: Singles
    longest: float

    @classmethod
    def prepare(cls, columns: Floats) -> "Columns":
        """Check the columns and make their rough copy."""
        exact = np.ascontiguousarray(columns, dtype=np.float64).view()
        exact.flags.writeable = False  # Numba would compile once for each setting.
        longest = math.sqrt(np.vecdot(exact, exact).max(initial=0.0))
        if not math.isfinite(longest):
            raise CommonCurveError("The lasso's `columns` must be finite.")
        rough = np.multiply(exact, 1 / (longest or 1.0), out=np.empty(exact.shape, np.float32))
        return cls(exact, rough, longest)


class Walk:
    """One lasso, on the rows marked in `training`, and how far down `penalties` it has come.

    `profile` has orthonormal rows, already projected out of `response`. A column enters when its
    gradient exceeds the penalty by `tolerance`. `errors` holds the sums of squared errors on the
    held-out rows, valid before `position`.
    """

    def __init__(
        self,
        response: Floats,
        profile: Floats,
        training: Floats,
        penalties: Floats,
        stretch: int,
        tolerance: float,
        *,
        dense: int = 256,
    ) -> None:
        """Start with no column in use. Up to `stretch` penalties are solved between two checks.

        With more than `dense` columns in use, a check costs less than a step, and follows every
        step.
        """
        self.penalties = penalties
        self.position = 0
        self.errors = np.empty(penalties.size)
        self._response, self._profile = response, profile
        self._weights = training / training.sum()
        self._stretch, self._tolerance, self._dense = stretch, tolerance, dense
        self._size = 0
        self._active: Ints = np.empty(0, np.int64)
        self._state, self._factor = np.empty((3, 0)), np.empty((0, 0))
        self._candidates: Ints = np.empty(0, np.int64)
        self._ratios: Singles = np.empty(0, np.float32)
        self._end = 0

    @property
    def finished(self) -> bool:
        """Whether the last penalty is solved and checked."""
        return self.position == self.penalties.size

    @property
    def lead(self) -> int:
        """How many penalties are worth solving before a check, or ahead of the other folds."""
        return self._stretch if self.position and self._size <= self._dense else 1

    def solution(self) -> tuple[Ints, Floats]:
        """Return the columns in use and their coefficients."""
        return self._active[: self._size], self._state[0, : self._size]

    def solve(self, columns: Columns, weighted: Floats, *, batch: int = 16) -> None:
        """Solve the next stretch on the candidates; the gradient is then columns · `weighted`.

        At most `batch` columns enter at a time.
        """
        if self._end == self.position:  # Otherwise the last stretch is to be repeated.
            self._end = min(self.position + self.lead, self.penalties.size)
        self._reserve(min(self._candidates.size, self._response.size + 1))
        self._size = descend(
            columns.exact,
            columns.longest,
            self._response,
            self._weights,
            self._profile,
            self._candidates,
            self.penalties[self.position : self._end],
            self._tolerance,
            self._factor,
            self._active,
            self._state,
            self._size,
            self.errors[self.position : self._end],
            weighted,
            batch,
        )
        if self._size < 0:
            raise CommonCurveError(
                "The lasso did not converge: the `sparse` columns are too nearly collinear."
            )

    def check(
        self,
        columns: Columns,
        weighted: Floats,
        gradient: Singles,
        *,
        spare: int = 64,
        bins: int = 1024,
    ) -> None:
        """Accept the stretch if no other column should have entered, and list new candidates.

        `gradient` is the product of the rough columns with `weighted`.

        Beyond the columns in use, the list has as many again and `spare` more. They are
        ranked by a histogram with so many `bins`.
        """
        penalty = self.penalties[self._end - 1]
        ratios = gradient * np.float32(columns.longest / penalty)
        missed, self._candidates = screen(
            columns.exact,
            columns.longest,
            weighted,
            penalty,
            self._tolerance,
            ratios,
            self._ratios if self._ratios.size else ratios,
            self._candidates,
            self._active[: self._size],
            spare + self._size,
            bins,
        )
        if not missed:
            self.position, self._ratios = self._end, ratios
        elif self.position == 0:  # The first check, with no candidates, was only to list some.
            self._end = min(self._stretch, self.penalties.size)

    def _reserve(self, capacity: int) -> None:
        """Make room for `capacity` columns in use, and half as many again to keep copying rare."""
        if capacity <= self._active.size:
            return
        capacity += capacity // 2
        size, active, state, factor = self._size, self._active, self._state, self._factor
        self._active = np.empty(capacity, np.int64)
        self._state, self._factor = np.empty((3, capacity)), np.empty((capacity, capacity))
        self._active[:size] = active[:size]
        self._state[:, :size] = state[:, :size]
        self._factor[:size, :size] = factor[:size, :size]


def advance(columns: Columns, walks: Sequence[Walk]) -> None:
    """Take every walk through one stretch, and check them all with one matrix product."""
    weighted = np.empty((len(walks), columns.exact.shape[1]))
    for walk, row in zip(walks, weighted, strict=True):
        walk.solve(columns, row)
    gradients = weighted.astype(np.float32) @ columns.rough.T
    for walk, row, gradient in zip(walks, weighted, gradients, strict=True):
        walk.check(columns, row, gradient)
