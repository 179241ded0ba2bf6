"""`cut`, `scale` and `ns`: a number is read as it is, and then coded by what the fit's rows showed.

New rows are coded by the same edges, mean and SD, or knots.
"""

from itertools import pairwise

import numpy as np
from msgspec import Struct

from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.model.smooths.spline import Spline


class Cut(Struct, frozen=True, forbid_unknown_fields=True, tag=True):
    """Groups between `edges`, each of which holds its `right` edge, or else its left.

    Each group has its `median`, and its `share` of the rows or of their weight.
    """

    edges: Floats
    right: bool
    median: Floats
    share: Floats

    def codes(self, values: Floats) -> Ints:
        side = "left" if self.right else "right"
        return np.searchsorted(self.edges, values, side).astype(np.int32)  # type: ignore[call-overload]

    @property
    def levels(self) -> list[str]:
        """Such as `<=18.5`, `(18.5, 25]` and `>25`, with the digits that tell the edges apart."""
        spellings = ([f"{edge:.{digits}g}" for edge in self.edges] for digits in range(6, 18))
        edges = next(each for each in spellings if len({*each}) == len(each))
        first, inner, last = ("<=", "({}, {}]", ">") if self.right else ("<", "[{}, {})", ">=")
        return [first + edges[0], *(inner.format(*x) for x in pairwise(edges)), last + edges[-1]]

    @property
    def trend(self) -> Floats:
        """The weights that turn the groups' effects into their slope along the medians."""
        gaps = self.median - self.share @ self.median
        return self.share * gaps / (self.share @ gaps**2)


class Scale(Struct, frozen=True, forbid_unknown_fields=True, tag=True):
    mean: float
    sd: float


class Knots(Struct, frozen=True, forbid_unknown_fields=True, tag=True):
    spline: Spline


Derived = Cut | Scale | Knots
