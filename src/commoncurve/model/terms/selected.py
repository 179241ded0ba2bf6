"""The sparse columns that a site has chosen."""

import numpy as np

from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.model.terms.base import Term, Values


class SelectedTerm(Term, frozen=True, kw_only=True):
    """There is `room` for this many. A site that chose fewer fills the rest with zeros."""

    room: int

    @property
    def width(self) -> int:
        return self.room

    def fill(self, values: Values, start: int, index: Ints, value: Floats) -> None:
        assert values.selected is not None
        index[:] = np.arange(start, start + self.room)[:, None]
        value[:] = values.selected.T
