"""A Cox fit's last reply: the baseline hazards, and the trends in time.

Shapes are as in `messages`. A site's baseline has K steps, and K differs by site.
"""

from commoncurve.engine.messages.stacks import Message, PerSite
from commoncurve.engine.messages.totals import TrendTotals
from commoncurve.linalg.arrays import Floats


class Baselines(PerSite, frozen=True, kw_only=True):
    """Each site's cumulative hazard, as a step function, where the predictor is `level` (m,).

    At its `times` (K,) it rises by `hazard` (K,), which would have this `variance` if the
    coefficients were known. `means` (K, P) is the mean design row of those then at risk.

    Somebody is at risk after the first and up to the second time of each of its `spans` (S, 2).
    `worth` (m,) is what one event would add before the first, and `typical` (m,) the mean relative
    risk of its rows.
    """

    level: Floats
    worth: Floats
    typical: Floats
    times: list[Floats]
    hazard: list[Floats]
    variance: list[Floats]
    means: list[Floats]
    spans: list[Floats]


class SiteHazards(Message, frozen=True, kw_only=True):
    total: TrendTotals
    local: Baselines | None
