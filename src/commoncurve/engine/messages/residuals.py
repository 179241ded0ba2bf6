"""The request and reply of the round that sums squared scores, for the errors. See `rounds`."""

from typing import ClassVar

from msgspec import Struct
from scipy.sparse import csr_array

from commoncurve.engine.messages.rounds import Linearisation, ModelRequest, Point
from commoncurve.engine.messages.stacks import Message, PerSite, Total
from commoncurve.linalg.arrays import Floats, Ints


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
    theta. A survey's clusters lie in so many `strata`.
    """

    bins: Floats
    deviance: float = 0.0
    saturated: float = 0.0
    trials: float = 0.0
    outcome: float = 0.0
    level_deviance: float = 0.0
    level_mean: float = 0.0
    strata: int = 0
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


class PeriodTotals(Total, frozen=True, kw_only=True):
    """Each period's `information` R'WR (periods, K, K) and `scores` R'(s r), over all sites."""

    information: Floats
    scores: Floats


class Residuals(Message, frozen=True, kw_only=True):
    """`cells` stays in a finished reply only where clusters span sites."""

    total: ResidualTotals
    local: SiteResiduals
    cells: Cells | None = None
    periods: PeriodTotals | None = None
