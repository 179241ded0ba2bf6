"""What margins average, unless the family has a measure of its own: the mean of the outcome."""

from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from commoncurve.engine.fitting.census import NO_EVENTS, ONLY_EVENTS
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.inference.averages import Linearised
from commoncurve.linalg.arrays import Floats, Ints


class RowValues(NamedTuple):
    """T `values` (T, N), and their `slopes` (C, T, N) in each cause's predictor, at N points.

    The points are the rows, unless `spread` (rows, N) gives each row as weights on them.
    """

    values: Floats
    slopes: Floats
    spread: csr_array | None = None

    def total(self, weights: Floats) -> Floats:
        return self.values @ (weights if self.spread is None else weights @ self.spread)

    @property
    def by_row(self) -> Floats:
        return self.values if self.spread is None else self.values @ self.spread.T


class Mean:
    """A measure gives T values for each row, from the predictors of the estimate's C `causes`.

    This one gives the outcome's mean alone, at each of so many `settings`. `limits` has the value
    at a site that was left out, by the reason that made its intercept infinite. Where a cause is
    `idle` (C, m), none of its coefficients matters. Several values are told apart by their
    `points`, in a column that is called `along`.
    """

    name = "mean"
    along: ClassVar[str] = ""
    points: Floats | list[str] | None = None
    settings = 1

    def __init__(self, estimate: Estimate) -> None:
        self._estimate, self.count = estimate, 1
        self.limits: dict[str, Floats | float] = {NO_EVENTS: 0.0, ONLY_EVENTS: 1.0}
        self.idle = np.zeros((1, len(estimate.names)), bool)

    def of_rows(self, setting: int, site: Ints, eta: Floats, weights: Floats) -> RowValues:
        """The values at the predictors eta (C, rows) of C causes."""
        family = self._estimate.model.family
        return RowValues(family.mean(eta), family.slope(eta)[None])

    def merge(self, other: Self) -> None:
        """Add whatever `of_rows` has summed in another like this."""

    def finished(self, cause: int, found: Linearised, weights: Floats) -> Linearised:
        """The averages, T for each setting, over rows that have these total `weights` in each."""
        return found

    def in_levels(self, cause: int, found: Linearised, levels: Floats) -> Floats:
        """The gradients in the groups' coefficients, given those of the averages as `found`."""
        return levels

    def notes(self, values: Floats, rows: Ints) -> list[str]:
        """What to say of these averages. `rows` counts theirs by site."""
        return []

    def alone(self, sites: int) -> Floats:
        """Serve one of a study's sites, and mark the values (T,) of which its rows know nothing."""
        return np.zeros(self.count)

    def withheld(self) -> str:
        """Why no interval would hold, if none would."""
        return ""

    def interval(self, values: Floats, half: Floats) -> Floats:
        """The limits (2, G) that lie `half` (2, G) away on a scale that has no bounds."""
        family = self._estimate.model.family
        eta = family.link(values)
        return family.mean(eta + half / family.slope(eta))
