"""The request and reply of the first round, from which the model is built. See `rounds`."""

import numpy as np
from msgspec import field

from commoncurve.engine.messages.stacks import Message, PerSite
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.model.options import Options
from commoncurve.model.smooths.histogram import Histogram
from commoncurve.model.smooths.spread import Spread


class SurveyRequest(Message, frozen=True, kw_only=True):
    """Asks the sites in `names`, or every site if that is empty.

    `within` keeps some variables' `spreads` to the values between each pair of edges.
    """

    options: Options
    within: dict[str, Floats] = field(default_factory=dict)


class SiteCounts(PerSite, frozen=True, kw_only=True):
    """Rows used, and the sums of the numeric variables (m, V) and of the weights."""

    rows: Ints
    sums: Floats
    weights: Floats


class Survey(Message, frozen=True, kw_only=True):
    """What the sites must agree on before they can build columns.

    `levels` holds the labels in use for each factor, and `orders` each order that the data
    declared. `dropped` is (site, cause, rows), and `outcomes` is (site, value, rows) for a text
    outcome. `clusters` and `cells` are the distinct hashes of cluster labels and of (site, label).
    `histograms` has one for each `s()`, once there are rows. For a quantile, `responses` counts the
    outcome's values, to show any step to which they are rounded. `causes` is as in `Chunk`.
    With strata, `units` (2, U) has the hashes of every sampling unit, even if it kept no row, and
    of its stratum; `clusters` and `cells` are then of the units with rows, and `layers` of each
    (site, stratum) with rows. `spreads` has one for each variable that is cut or scaled.
    """

    counts: SiteCounts
    variables: list[str]
    levels: dict[str, list[str]]
    orders: dict[str, list[list[str]]]
    histograms: list[Histogram]
    dropped: list[tuple[str | None, str, int]]
    outcomes: list[tuple[str, str, int]]
    sparse: list[str]
    clusters: Ints
    cells: Ints
    responses: Histogram | None = None
    causes: list[tuple[str, str, bool]] = field(default_factory=list)
    spreads: dict[str, Spread] = field(default_factory=dict)
    units: Ints = field(default_factory=lambda: np.zeros((2, 0), np.int64))
    layers: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
