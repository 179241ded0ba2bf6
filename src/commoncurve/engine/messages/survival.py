"""The last rounds of a Cox fit: a coarse grid of times, the baselines on it, and trends in time.

Shapes are as in `messages`, with G times in the grid.
"""

from commoncurve.engine.messages.rounds import ModelRequest, Point
from commoncurve.engine.messages.stacks import Message, PerSite, Total
from commoncurve.linalg.arrays import Floats, Ints


class TimesRequest(ModelRequest, frozen=True, kw_only=True):
    """Asks where in time each site's events lie. A study never does."""


class SiteTimes(PerSite, frozen=True, kw_only=True):
    """Each site's `times` with the `events` that each stands for, and its `latest` few times."""

    times: list[Floats]
    events: list[Ints]
    latest: list[Floats]


class Times(Message, frozen=True, kw_only=True):
    local: SiteTimes


class HazardsRequest(ModelRequest, frozen=True, kw_only=True):
    """Asks for the trends at the fit's `point`, and for the baselines at any `times`."""

    point: Point
    times: Floats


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


class TrendTotals(Total, frozen=True, kw_only=True):
    """Sums for the columns of `Trends`, once each site's own columns are eliminated.

    `score` is their gradient, and `information` their block of the Hessian. With weights or
    clusters, `meat` sums the squared scores of `units` rows or clusters. Clusters that span sites
    are summed in `buckets` instead.
    """

    score: Floats
    information: Floats
    meat: Floats
    units: float
    buckets: Floats


class SiteHazards(Message, frozen=True, kw_only=True):
    total: TrendTotals
    local: Baselines
