"""The messages of the rounds that step a fit, which come between `survey` and `residuals`.

Shapes use m for sites, K for common columns, q for a site's own and P = K + q. "Packed" matrices
follow the design's layout. U = [Z X] is the design. A row has the sampling weight s, the score r
and the information w, and W = diag(s w). A reply's `total` only adds over sites, and its `local`
part belongs to each.
"""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
from msgspec import Struct, field

from commoncurve.engine.messages.stacks import Message, PerSite, Total
from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.model.design import Model

# What the model says of a variance counts for as much as the residuals of this many events.
PRIOR_EVENTS = 10.0
COARSER_CLUSTERS = (
    "Join whole clusters into larger ones, such as days into weeks or people by the last digits "
    "of their id. The errors then still allow for all their correlation."
)


class OwnScores(PerSite, frozen=True, kw_only=True):
    """Ridge regressions on a site's sparse columns, of its design times `targets` (m, P, c)."""

    targets: Floats
    ridges: Floats


class Blur(PerSite, frozen=True, kw_only=True):
    """What sets the width of a row's kernel, where the loss is smoothed.

    A row u has the leverage u'Mu for the packed `leverage` M, and the log scale u' `spread` (m, P).
    `heaps` has, in order, where each heap of equal outcomes begins and ends.
    """

    leverage: Floats
    spread: Floats
    heaps: Floats


class SiteSetup(PerSite, frozen=True, kw_only=True):
    """How each site builds its columns.

    `shifts` are its means of the design's shifted variables. `base` is its linear predictor where
    all coefficients are zero, which keeps cross-products small. `selected` (m, extra) says what
    fills each extra column, with -1 for nothing. Beside its own principal components, a site
    adjusts for its sparse columns times `loadings` (m, c, p), and for `scores` of its own. Stored
    files know `blur` by another name, and hold nothing in it.
    """

    shifts: Floats
    base: Floats
    selected: Ints | None = None
    loadings: Floats | None = None
    scores: OwnScores | None = None
    blur: Blur | None = field(default=None, name="own_inverse")


class ModelRequest(Message, frozen=True, kw_only=True):
    """Any request after the survey."""

    model: Model
    setup: SiteSetup


class FamilyRequest(ModelRequest, frozen=True, kw_only=True):
    """A round of a family's own, which knows how to answer itself."""

    def answer(self, chunks: Iterable[Any], blocks: Iterable[Any]) -> Message:
        """The reply for some whole sites, from either their `chunks` or their design rows."""
        raise NotImplementedError


class SiteValues(PerSite, frozen=True, kw_only=True):
    values: Floats


class Point(Struct, frozen=True, forbid_unknown_fields=True):
    """The common coefficients, and each site's own (m, q)."""

    theta: Floats
    own: SiteValues

    def stacked(self) -> Floats:
        """Each site's coefficients for all columns, (m, P)."""
        (sites, own), common = self.own.values.shape, len(self.theta)
        found = np.empty((sites, common + own))
        found[:, :common], found[:, common:] = self.theta, self.own.values
        return found


class Nodes(PerSite, frozen=True, kw_only=True):
    """A site's own coefficients lie `axes` (m, q, r) @ `z` (m, Q, r) from the point.

    The nodes have these `weights` (m, Q), and the middle one is zero. Once the fit is `near`, a
    row's information is the loss's own curvature, which further off can all but vanish.

    Where the axes span only part of the posterior, the rest is normal, and is at right angles to
    the `duals` (m, q, r).
    """

    axes: Floats
    z: Floats
    weights: Floats
    near: Bools
    duals: Floats | None = None


class Posterior(PerSite, frozen=True, kw_only=True):
    """Given the rest, a site's random coefficients have the covariance `noise` * `inverse`.

    Their law is normal, unless it has `nodes`.
    """

    inverse: Floats
    noise: Floats
    nodes: Nodes | None = None


class BiasReduction(PerSite, frozen=True, kw_only=True):
    """Each row gains `noise` times its leverage of the family's pseudo-row.

    The leverage is on the site's own columns, whose (X'WX)^- was `inverse` at the previous point.
    `recalibration` is the shift of the linear predictor that undoes the gain in the site's total.

    Any `random` coefficients get no pseudo-rows. The loss is averaged over their posterior instead.
    """

    inverse: Floats
    noise: Floats
    recalibration: Floats
    random: Posterior | None = None


class Linearisation(Struct, frozen=True, forbid_unknown_fields=True):
    """Where to expand the loss, and an earlier point that steps and leverages are taken from.

    If the family was `reshaped` since, the loss at that point is no longer known.
    """

    point: Point
    previous: Point
    bias_reduction: BiasReduction | None = None
    reshaped: bool = False

    @property
    def posterior(self) -> "Posterior | None":
        return self.bias_reduction.random if self.bias_reduction else None


class ProductsRequest(ModelRequest, frozen=True, kw_only=True):
    """Asks for the loss and its derivatives `at` a point or, at first, with all coefficients 0."""

    at: Linearisation | None = None


class SiteMoments(PerSite, frozen=True, kw_only=True):
    """Sums over a site's rows, (m,) each, for its dispersion and the effect of its weights.

    With h the leverage on its own columns, `observed` sums s r**2 and `expected` s w (1 - h). The
    two that are `weighted` have s**2 in place of s. `information` sums s w, with no pseudo-rows.
    The two that are `recalibrated` sum s r and s w after that shift. For counts, `outcome` sums
    s y, and `positive_rows` sums s where y > 0.
    """

    observed: Floats
    expected: Floats
    weighted_observed: Floats
    weighted_expected: Floats
    information: Floats
    recalibrated_score: Floats
    recalibrated_information: Floats
    outcome: Floats
    positive_rows: Floats


class SiteProducts(PerSite, frozen=True, kw_only=True):
    """For each random piece of each site, (m, pieces, ...): U'WU packed, U'(s r), and the loss.

    Least squares with no weights needs no `moments`. `halvings` (m,) is how often to halve the
    step to this point for it to be sure to descend. A family whose shape changes much may give
    each site's `bend`, as in `steps`, and `shape_scores` (m, P) for a shape that differs by row.
    `node_sums` (m, 2, Q) has the loss and the `observed` moment at each of any `Nodes`.
    """

    MAXIMA: ClassVar[tuple[str, ...]] = ("halvings",)

    rows: Ints
    gram: Floats
    gradient: Floats
    loss: Floats
    halvings: Floats
    moments: SiteMoments | None
    bend: Floats | None = None
    shape_scores: Floats | None = None
    node_sums: Floats | None = None


class ProductTotals(Total, frozen=True, kw_only=True):
    """`columns` is U's, which centres the curves, and is zero after the first round.

    The family estimates its shape from the `shape_sums`.
    """

    columns: Floats
    shape_sums: Floats


class Products(Message, frozen=True, kw_only=True):
    total: ProductTotals
    local: SiteProducts


def whole(pieces: Floats) -> Floats:
    """Sum an array over each site's random pieces."""
    return pieces[:, 0] if pieces.shape[1] == 1 else pieces.sum(axis=1)
