"""The rounds of a fit with grouping factors, whose sums all add over the sites.

Shapes are as in `rounds`. The N coefficients of levels, the sites' own among them, are ordered as
in `model.levels`, and X is their sparse design. A point has theta and then those.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from commoncurve.engine.messages.residuals import ResidualTotals
from commoncurve.engine.messages.rounds import ModelRequest, Nodes
from commoncurve.engine.messages.stacks import Message, PerSite, Total
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.bordered import Inverse
from commoncurve.model.terms import GroupTerm


class SiteNumbers(PerSite, frozen=True, kw_only=True):
    """Each site's place among all sites, which a slice of a request would otherwise lose."""

    places: Ints


@dataclass(frozen=True)
class Distinct:
    """For each of some terms, the cells that have rows. They add as sets do."""

    each: list[Ints]

    def __add__(self, other: "Distinct") -> "Distinct":
        return Distinct(list(map(np.union1d, self.each, other.each)))


class CellsRequest(Message, frozen=True, kw_only=True):
    """Asks which cells of these terms have rows, where the factors have these `levels`."""

    numbers: SiteNumbers
    levels: dict[str, list[str]]
    terms: list[GroupTerm]


class CellTotals(Total, frozen=True, kw_only=True):
    cells: Distinct


class FoundCells(Message, frozen=True, kw_only=True):
    total: CellTotals


@dataclass(frozen=True)
class Doubt:
    """What the loss is averaged over, and how its bias is reduced.

    Given the fixed coefficients, the random ones have the covariance `noise` * `random`. Their law
    is normal, but for the first block's if it has `nodes`. Unless those are `blurred`, the
    others are known too well to matter beside them. With an inverse of the `whole`, each row
    gains `events` times its leverage on the fixed ones of a pseudo-row. `recalibration` (m,) is as
    in `BiasReduction`.
    """

    random: Inverse
    noise: float
    nodes: Nodes | None
    blurred: bool
    whole: Inverse | None
    events: float
    recalibration: Floats


@dataclass(frozen=True)
class Expanded:
    """Where to expand the loss, and the point that the step came from."""

    point: Floats
    previous: Floats
    doubt: Doubt


class GroupsRequest(ModelRequest, frozen=True, kw_only=True):
    """Asks some of `count` sites for the loss and its derivatives `at` a point or, at first, 0."""

    numbers: SiteNumbers
    count: int
    at: Expanded | None = None


class GroupTotals(Total, frozen=True, kw_only=True):
    """`common` is Z'WZ, `arms` X'WZ and `levels` X'WX. `weights` (N,) sums W over each level.

    `bend` is as in `steps`, and `crowding` sums the squared leverages on fixed coefficients.
    `moments` (m, 7) has, for each site, the `observed`, `expected`, `information`,
    `recalibrated_score`, `recalibrated_information`, `outcome` and `positive_rows` of
    `SiteMoments`. `node_sums` (2, Q, levels) is as in `SiteProducts`, and empty without nodes.
    """

    rows: int
    common: Floats
    arms: Floats
    levels: csr_array
    weights: Floats
    gradient: Floats
    loss: float
    bend: float
    crowding: float
    columns: Floats
    moments: Floats
    shape_sums: Floats
    node_sums: Floats


class GroupSums(Message, frozen=True, kw_only=True):
    total: GroupTotals


@dataclass(frozen=True)
class GroupFit:
    """The fit, which lies one `step` from the point of expansion.

    In the fitted basis, of k columns, a row has R = Z `transform` - X `loadings`, and theta has the
    covariance `noise` * `inverse` by the model. `levels` is the inverse for X. The errors are to
    be `modelled`, or else from residuals, beside which the model counts for `prior_events`.
    """

    step: Floats
    transform: Floats
    loadings: Floats
    inverse: Floats
    levels: Inverse
    noise: float
    discount: float
    modelled: bool
    corrected: bool
    prior_events: float


class GroupErrorsRequest(GroupsRequest, frozen=True, kw_only=True):
    fit: GroupFit


class GroupErrorTotals(Total, frozen=True, kw_only=True):
    """With d the excess of a row's estimated variance over the model's, `meat` sums d RR'.

    `own_meat` (m, q, q) sums d aa' for the row's influence a on its site's coefficients.
    `shared_noise` and `own_noise` (m, q) are half the variances of those coefficients' estimated
    variances. `spread` (m, 2) sums each site's squared scores, and what the model expects of them.

    `rows` (3, N) counts those of each level, and then those on each of the outcome's `sides`, and
    `counts` is a fit's `level_counts`. `means` (4, levels) is as in `SiteResiduals`. `node_scores`
    (Q, levels, k) sums R times the score.
    """

    meat: Floats
    own_meat: Floats
    shared_noise: Floats
    own_noise: Floats
    spread: Floats
    rows: Floats
    counts: Floats
    means: Floats
    node_scores: Floats


class GroupErrors(Message, frozen=True, kw_only=True):
    total: GroupErrorTotals
    residuals: ResidualTotals
