"""What margins average, unless the family has a measure of its own: the mean of the outcome."""

import numpy as np

from commoncurve.engine.fitting.census import NO_EVENTS, ONLY_EVENTS
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.inference.averages import Linearised
from commoncurve.linalg.arrays import Floats, Ints


class Mean:
    """A measure gives T values for each row. This one gives the outcome's mean alone.

    `limits` has the value at a site that was left out, by the cause that made its intercept
    infinite. At an `idle` site, no coefficient matters.
    """

    name = "mean"
    times: Floats | None = None

    def __init__(self, estimate: Estimate) -> None:
        self._estimate, self.count = estimate, 1
        self.limits = {NO_EVENTS: 0.0, ONLY_EVENTS: 1.0}
        self.idle = np.zeros(len(estimate.names), bool)

    def of_rows(self, site: Ints, eta: Floats) -> tuple[Floats, Floats]:
        """The values (T, rows), and their derivatives in eta."""
        family = self._estimate.model.family
        return family.mean(eta)[None], family.slope(eta)[None]

    def finished(self, found: Linearised, rows: Ints) -> tuple[Linearised, list[str]]:
        """The averages, T for each setting, with any notes. `rows` counts them by site."""
        return found, []

    def in_levels(self, found: Linearised, levels: Floats) -> Floats:
        """The gradients in the groups' coefficients, given those of the averages as `found`."""
        return levels

    def withheld(self) -> str:
        """Why no interval would hold, if none would."""
        return ""

    def interval(self, values: Floats, half: Floats) -> Floats:
        """The limits (2, G) that lie `half` (2, G) away on a scale that has no bounds."""
        family = self._estimate.model.family
        eta = family.link(values)
        return family.mean(eta + half / family.slope(eta))
