"""Walk many lassos that share their columns down their paths of penalties together.

Each walk solves a stretch of its path on a short list of candidate columns. One matrix product
then gives every walk its gradient over all the columns at the end of its stretch. A walk that
missed a column repeats the stretch with it; the others use the gradient to draw up their next list.
"""

from collections.abc import Sequence

import numpy as np

from commoncurve.arrays import Floats, Ints
from commoncurve.errors import CommonCurveError
from commoncurve.solvers.lasso_kernels import descend

# Candidates beyond the columns in use: this many, and as many again as a share of those in use.
_SPARE = 64
_SPARE_SHARE = 1.0
# Scores this close, relatively, are equal, so that a list never separates duplicate columns.
_SAME = 1e-7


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
    ) -> None:
        self.penalties = penalties
        self.position = 0
        self.errors = np.empty(penalties.size)
        self._response, self._profile = response, profile
        self._weights, self._held_out = training / training.sum(), 1.0 - training
        self._stretch, self._tolerance = stretch, tolerance
        self._size = 0
        self._active: Ints = np.empty(0, np.int64)
        self._state, self._factor = np.empty((3, 0)), np.empty((0, 0))
        self._candidates: Ints = np.empty(0, np.int64)
        self._ratios: Floats | None = None
        self._end = 0

    @property
    def finished(self) -> bool:
        """Whether the last penalty is solved and checked."""
        return self.position == self.penalties.size

    def solution(self) -> tuple[Ints, Floats]:
        """Return the columns in use and their coefficients."""
        return self._active[: self._size], self._state[0, : self._size]

    def solve(self, columns: Floats, weighted: Floats) -> None:
        """Solve the next stretch on the candidates; `columns @ weighted` is then the gradient."""
        if self._candidates.size:
            self._end = min(self.position + self._stretch, self.penalties.size)
        else:
            self._end = 1
        self._reserve(min(self._candidates.size, self._response.size + 1))
        residuals = np.empty((self._end - self.position, self._response.size))
        self._size = descend(
            columns,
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
            residuals,
            weighted,
        )
        if self._size < 0:
            raise CommonCurveError(
                "The lasso did not converge: the `sparse` columns are too nearly collinear."
            )
        self.errors[self.position : self._end] = np.square(residuals) @ self._held_out

    def check(self, gradient: Floats) -> None:
        """Accept the stretch if no other column should have entered, and list new candidates."""
        penalty = self.penalties[self._end - 1]
        ratios = gradient / penalty
        scores = np.abs(ratios)
        outside = scores.copy()
        outside[self._candidates] = 0.0
        spare = _SPARE + int(_SPARE_SHARE * self._size)
        if outside.max() > 1 + self._tolerance / penalty:
            listed = _leading(outside, spare // 2)
            listed[self._candidates] = True
        else:
            self.position = self._end
            # The columns in use and their duplicates are on the bound, and take no spare place.
            on_bound = scores > 1 - _SAME
            if self._ratios is not None:
                np.maximum(scores, np.abs(2 * ratios - self._ratios), out=scores)
            self._ratios = ratios
            scores[on_bound] = 0.0
            listed = _leading(scores, spare) | on_bound
            listed[self._active[: self._size]] = True
        self._candidates = np.flatnonzero(listed)

    def _reserve(self, capacity: int) -> None:
        if capacity <= self._active.size:
            return
        capacity += capacity // 2
        size, active, state, factor = self._size, self._active, self._state, self._factor
        self._active = np.empty(capacity, np.int64)
        self._state, self._factor = np.empty((3, capacity)), np.empty((capacity, capacity))
        self._active[:size] = active[:size]
        self._state[:, :size] = state[:, :size]
        self._factor[:size, :size] = factor[:size, :size]


def advance(columns: Floats, walks: Sequence[Walk]) -> None:
    """Take every walk through one stretch, and check them all with one matrix product."""
    weighted = np.empty((len(walks), columns.shape[1]))
    for walk, row in zip(walks, weighted, strict=True):
        walk.solve(columns, row)
    for walk, gradient in zip(walks, weighted @ columns.T, strict=True):
        walk.check(gradient)


def _leading(scores: Floats, count: int) -> np.ndarray:
    """Mark the `count` highest scores, and any that tie with the last of them."""
    rank = max(scores.size - count, 0)
    marked: np.ndarray = scores >= np.partition(scores, rank)[rank] * (1 - _SAME)
    return marked
