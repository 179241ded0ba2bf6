"""Time to an event, by Cox's partial likelihood with a baseline hazard for each site.

It is the Poisson likelihood of each row's event, with a free intercept for each event time at each
site. So it speaks as the Poisson does, but its sums need a site's risk sets: see `sites.hazards`.
"""

import numpy as np

from commoncurve.families.base import Wording
from commoncurve.families.poisson import Poisson
from commoncurve.linalg.arrays import Bools, Floats

# Times within this share of one another are tied: arithmetic on them leaves such differences.
ROUNDING = 1e-13


class Cox(Poisson):
    dispersion = 1.0
    two_valued = True
    whole_site = True
    domain = "An event must be 0 or 1."
    wording = Wording(
        "Cox",
        "the log hazard of {response}",
        "log hazard",
        "hazard ratio",
        "martingale residual",
    )

    @property
    def bounded(self) -> bool:
        return False

    def impossible(self, y: Floats) -> Bools:
        return (y != 0) & (y != 1)


def later(one: Floats, other: Floats) -> Bools:
    """Whether each time in `one` comes after that in `other`, and is not tied with it."""
    return one > other + ROUNDING * np.abs(other)
