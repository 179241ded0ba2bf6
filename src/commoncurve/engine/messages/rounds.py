"""The requests and replies of the three basic rounds: survey, cross-products and residuals.

Shapes use m for sites, K for common columns, q for a site's own and P = K + q. "Packed" matrices
follow the design's layout. U = [Z X] is the design. A row has the sampling weight s, the score r
and the information w, and W = diag(s w). A reply's `total` only adds over sites, and its `local`
part belongs to each.
"""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
from msgspec import Struct, field
from scipy.sparse import csr_array

from commoncurve.engine.messages.stacks import Message, PerSite, Total
from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.model.design import Model
from commoncurve.model.options import Options
from commoncurve.model.smooths.histogram import Histogram

# What the model says of a variance counts for as much as the residuals of this many events.
PRIOR_EVENTS = 10.0
COARSER_CLUSTERS = (
    "Join whole clusters into larger ones, such as days into weeks or people by the last digits "
    "of their id. The errors then still allow for all their correlation."
)


class SurveyRequest(Message, frozen=True, kw_only=True):
    """Asks the sites in `names`, or every site if that is empty."""

    options: Options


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
    outcome's values, to show any step to which they are rounded.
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
    """

    axes: Floats
    z: Floats
    weights: Floats
    near: Bools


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


class SiteFit(PerSite, frozen=True, kw_only=True):
    """What a site needs to know of the fit, beside its coefficients.

    `inverse` is (X'WX)^- and `z_on_x` is (X'WX)^- X'WZ, once W is multiplied by `discount`. The
    model gives a row's s r the variance `dispersion` * s**2 w, on `degrees` of freedom.
    `typical_weight` is the mean of s where the noise lies. A sum of scores has `noise` times its
    information as variance. `recalibration` is as in `BiasReduction`. The share `borrowed` of the
    information behind the errors of its own coefficients comes from all sites.
    """

    inverse: Floats
    z_on_x: Floats
    discount: Floats
    dispersion: Floats
    degrees: Floats
    typical_weight: Floats
    noise: Floats
    recalibration: Floats
    borrowed: Floats


class ResidualsRequest(ModelRequest, frozen=True, kw_only=True):
    """Asks for the sums behind standard errors, for the fit that lies one `step` from `at`.

    `inverse` is H^-1 in the common columns, and `information` the sum of W over all sites. With
    `modelled`, every row is given the model's variance and not its own squared residual. The
    `final` round lets the family sharpen its scores. The first `counted` names' levels are counted.
    """

    at: Linearisation | None
    step: Point
    inverse: Floats
    sites: SiteFit
    information: float
    modelled: bool
    final: bool
    counted: int

    @property
    def sharpened(self) -> bool:
        """Only a loss that was smoothed has rough information, and a bias to take out."""
        return self.final and self.model.family.roughness != 0


class Separation(PerSite, frozen=True, kw_only=True):
    """How the rows without and with an event lie, in that order on the second axis.

    `cells` (m, 2, cells) counts them in each cell of each term made of factors. `extremes`
    (m, 2, 2, numerics + 2) has the maximum of each numeric term, of the site's own part of the
    predictor and of the common part, then of their negatives. Finishing a site cuts the counts to
    0 or 1, and replaces the extremes by `orders` (m, 4, numerics + 2): see `families.classes`.
    """

    MAXIMA: ClassVar[tuple[str, ...]] = ("extremes",)

    cells: Floats
    extremes: Floats | None
    orders: Ints | None = None


class SiteResiduals(PerSite, frozen=True, kw_only=True):
    """`meat` (m, pieces, packed) is the covariance of the site's scores U'(s r).

    With clusters it is dense once the site is finished. `own_meat` (m, q, q) is the lower triangle
    of its block for X, where that takes more from the model: see `variance.rows`. Where a site
    borrows information, `own_squares` is the same triangle of X'X, weighted by s. `sharpening` (m,
    P) is what the scores gained, if they were sharpened. `levels` (m, 2, counted) has the rows
    and the events that each indicator marks.

    A named coefficient has `df_numerator`**2
    / `df_denominator` degrees of freedom, and `df_cubes` is the next sum in that series.
    `variance` sums the rows' estimated variances v, and `excess` sums (squared score - v)**2 -
    2 v**2, which is how far a squared sum of scores, less its estimated mean, varies beyond normal
    theory. `exact` counts the rows fitted exactly, and `clusters` a finished site's clusters.
    `curve_clusters` (m, 2, curves) sums each cluster's W in the rows of each curve, and its square.
    With a posterior, `means` (m, 4) sums 1, the mean, its slope and its posterior mean over trials,
    and `node_scores` (m, Q, P) is U's r at any nodes.
    """

    rows: Ints
    meat: Floats
    own_meat: Floats | None
    df_numerator: Floats
    df_denominator: Floats
    df_cubes: Floats
    variance: Floats
    excess: Floats
    exact: Ints
    separation: Separation | None
    clusters: Ints | None = None
    curve_clusters: Floats | None = None
    means: Floats | None = None
    node_scores: Floats | None = None
    own_squares: Floats | None = None
    sharpening: Floats | None = None
    levels: Floats | None = None


class ResidualTotals(Total, frozen=True, kw_only=True):
    """`bins` (curves, bins, 3) holds the count, sum and sum of squares of Pearson residuals.

    The next six are weighted sums over trials: of the family's `deviance` and `saturated`, of
    1, of the outcome, and of the deviance and the mean at the model's `level`. The last four are
    over clusters: their number, their sums of W and the squares of those, and their leverage on
    theta.
    """

    bins: Floats
    deviance: float = 0.0
    saturated: float = 0.0
    trials: float = 0.0
    outcome: float = 0.0
    level_deviance: float = 0.0
    level_mean: float = 0.0
    clusters: int = 0
    cluster_sizes: float = 0.0
    cluster_squared_sizes: float = 0.0
    cluster_leverage: float = 0.0


class Cells(Struct, frozen=True, forbid_unknown_fields=True):
    """Sums for each cluster at each site. `site` is a place among `names`, and `cluster` a hash.

    Cell c's sums of the scores U'(s r) and of U'W lie from `starts[c]` to `starts[c + 1]` in
    `scores` and `totals`, for those `columns` that its rows fill. `df_numerator` and `variance` are
    as above, and `moderated` sums W times the share of a row's variance that is the model's.
    """

    names: list[str]
    site: Ints
    cluster: Ints
    starts: Ints
    columns: Ints
    scores: Floats
    totals: Floats
    df_numerator: Floats
    variance: Floats
    moderated: Floats

    def matrix(self, values: Floats, size: int) -> csr_array:
        """`scores` or `totals`, with a row for each cell."""
        return csr_array((values, self.columns, self.starts), (len(self.site), size))


class Residuals(Message, frozen=True, kw_only=True):
    """`cells` stays in a finished reply only where clusters span sites."""

    total: ResidualTotals
    local: SiteResiduals
    cells: Cells | None = None
