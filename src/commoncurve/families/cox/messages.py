"""A Cox fit's last replies: a coarse grid of times, the baselines on it, and trends in time.

Shapes are as in `messages`, with G times in the grid.
"""

from commoncurve.engine.messages.stacks import Message, PerSite
from commoncurve.engine.messages.totals import TrendTotals
from commoncurve.linalg.arrays import Floats, Ints


class SiteTimes(PerSite, frozen=True, kw_only=True):
    """Each site's `times` with the `events` that each stands for, and its `latest` few times."""

    times: list[Floats]
    events: list[Ints]
    latest: list[Floats]


class Times(Message, frozen=True, kw_only=True):
    local: SiteTimes


class Baselines(PerSite, frozen=True, kw_only=True):
    """Each site's cumulative `hazard` (m, G) where the predictor is `level` (m,), and its errors.

    `variance` is the hazard's if the coefficients were known, and `loading` (m, G, P) is minus its
    derivative by them. `step` is what one event would add to the hazard, about then, and NaN if
    nobody is at risk. The site's follow-up ends in the interval before time number `reach` (m,).
    """

    level: Floats
    hazard: Floats
    variance: Floats
    loading: Floats
    step: Floats
    reach: Ints


class SiteHazards(Message, frozen=True, kw_only=True):
    total: TrendTotals
    local: Baselines
