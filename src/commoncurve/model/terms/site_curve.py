"""How one site's curve departs from the mean curve."""

from typing import Self

import numpy as np
from scipy.linalg import eigh

from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.model.smooths.basis import Basis
from commoncurve.model.smooths.histogram import Histogram
from commoncurve.model.smooths.spline import Spline
from commoncurve.model.terms.base import Term, Values
from commoncurve.model.terms.smooth import fill_spline

# A site's departure needs few functions, since each further one has far less variance.
FUNCTIONS = 6


class SiteCurveTerm(Term, frozen=True, kw_only=True):
    """The smoothest functions of the variable `label`, with B-spline coefficients `transform`.

    Each has a mean of zero over all rows. The first `lines` are those that the mean curve does not
    penalise, and are correlated with the other random terms. The rest have one variance. They are
    scaled so that each variance is the mean square of its part of a site's departure.
    """

    spline: Spline
    transform: Floats
    lines: int

    @classmethod
    def smoothest(cls, label: str, spline: Spline, basis: Basis, counts: Histogram) -> Self:
        """The common curve's lines and its smoothest bends, centred and scaled over the rows."""
        values, shares = spline.matrix(counts.centres), counts.counts / counts.counts.sum()
        transform, penalty = basis.transform[:, 1:], basis.penalty[1:]
        transform = transform - shares @ values @ transform  # B-splines add up to one.
        values = values @ transform
        gram, free = (values.T * shares) @ values, penalty == 0
        lines = (
            np.eye(len(gram))[:, free] @ np.linalg.inv(np.linalg.cholesky(gram[free][:, free])).T
        )
        rest = np.eye(len(gram))[:, ~free] / np.sqrt(penalty[~free])
        rest -= lines @ (lines.T @ gram @ rest)
        sizes, vectors = eigh(rest.T @ gram @ rest)
        kept = np.flatnonzero(sizes > 1e-9 * sizes.max(initial=0))[::-1][: FUNCTIONS - free.sum()]
        parts = (
            lines / np.sqrt(max(free.sum(), 1)),
            rest @ vectors[:, kept] / sizes[kept].sum() ** 0.5,
        )
        return cls(
            label=label,
            scope="site",
            random=True,
            spline=spline,
            transform=transform @ np.hstack(parts),
            lines=int(free.sum()),
        )

    @property
    def width(self) -> int:
        return int(self.transform.shape[1])

    @property
    def curve_strata(self) -> list[slice]:
        """The columns of the `transform` that share a variance."""
        both = slice(0, self.lines), slice(self.lines, self.transform.shape[1])
        return [part for part in both if part.stop > part.start]

    @property
    def strata(self) -> list[slice]:
        """Those, and any further columns that share one."""
        return self.curve_strata

    def fill(self, values: Values, start: int, index: Ints, value: Floats) -> None:
        shape = (self.spline.degree + 1, value.shape[1])
        places, heights = np.empty(shape, np.int32), np.empty(shape)
        fill_spline(self.spline, values.numbers[self.label], 0, places, heights)
        index[:] = np.arange(start, start + self.width)[:, None]
        np.einsum("ai,aik->ki", heights, self.transform[places], out=value)
