"""The rounds in which each site solves for its own coefficients, and sends only what adds.

Shapes are as in `messages`, and R is what a site's own columns X leave of the common ones Z. A
request's `setup` has no shifts, and no base unless the intercept is common: a site uses its own.
"""

from commoncurve.engine.messages.residuals import PeriodTotals, ResidualTotals
from commoncurve.engine.messages.rounds import ModelRequest
from commoncurve.engine.messages.stacks import Message, PerSite, Total
from commoncurve.linalg.arrays import Floats


class WorkingTotals(Total, frozen=True, kw_only=True):
    """All that the choice of theta and of the smoothness needs of a working model.

    `matrix`, `vector` and `explained` are as in `Schur`. `rank` is that of X, and `crowding` sums
    rank**2 / rows. `columns` is Z's, `shared_squares` the diagonal of Z'WZ for the shared terms,
    and `information` the sum of W less its pseudo-rows. The next four are those of `SiteMoments`,
    and 0 where there are none. `discounted_expected` weights each site's by its discount. `surplus`
    is the score of a constant after recalibration, less its score with pseudo-rows. `outcome`,
    `trials`, `time_at_risk` and `offset` are plain sums, and `outcome_squares` sums a site's
    outcome**2 / rows. `shape_sums` are the likelihood's.
    """

    rows: int
    rank: int
    crowding: float
    matrix: Floats
    vector: Floats
    explained: float
    loss: float
    columns: Floats
    shared_squares: Floats
    information: float
    observed: float
    expected: float
    weighted_observed: float
    weighted_expected: float
    discounted_expected: float
    surplus: float
    outcome: float
    trials: float
    time_at_risk: float = 0.0
    shape_sums: Floats
    offset: float
    outcome_squares: float


class TotalsRequest(ModelRequest, frozen=True, kw_only=True):
    """Asks for the working model at `theta`, with each site's own coefficients at their best.

    With no `theta`, a site expands the loss about a rough fit of its own. `dispersion` is that of
    all rows, and `spare` the share of the residual degrees of freedom that theta leaves.
    `recalibration` is the shift of a common intercept, as in `BiasReduction`.
    """

    theta: Floats | None = None
    dispersion: float | None = None
    spare: float = 1.0
    recalibration: float = 0.0


class Totals(Message, frozen=True, kw_only=True):
    working: WorkingTotals


class ErrorsRequest(TotalsRequest, frozen=True, kw_only=True):
    """Asks also for the sums behind standard errors, and for each site's table.

    `noise` is Cov(b) over A. The rest are as in `WorkingTotals` and `ResidualsRequest`.
    """

    theta: Floats
    dispersion: float
    inverse: Floats
    noise: float
    information: float
    modelled: bool


class ErrorTotals(Total, frozen=True, kw_only=True):
    """`meat` (K, K) is Cov(b), and `own_squares` (q,) the diagonal of X'WX.

    `cells` and `orders` are as in `Separation`, and count the sites of which each holds. The rest
    are sums of `SiteResiduals`, for the shared terms where they are by name.
    """

    meat: Floats
    own_squares: Floats
    cells: Floats
    orders: Floats
    df_numerator: Floats
    df_denominator: Floats
    variance: Floats
    excess: Floats
    curve_clusters: Floats
    levels: Floats


class SiteTables(PerSite, frozen=True, kw_only=True):
    """What a site says of its own coefficients. Those that are `withheld` (m, q) have zeros.

    Most fields are those of `SiteEstimates`, for the own columns and names. `values` are for
    columns centred on `shifts`. `checks` (m, 2, q) is as in `sandwich.checked`. `curve_p_values`
    (m, curves) test that the common curve serves the site. They and `dispersion` may be NaN.
    """

    withheld: Floats
    shifts: Floats
    values: Floats
    z_on_x: Floats
    inverse: Floats
    covariance: Floats
    cross: Floats
    null: Floats
    checks: Floats
    degrees: Floats
    skewness: Floats
    separated: Floats
    recalibration: Floats
    dispersion: Floats
    typical_weight: Floats
    curve_p_values: Floats


class TrendTotals(Total, frozen=True, kw_only=True):
    """Sums for columns whose effects may drift in time, once each site's own are eliminated.

    `score` is their gradient, and `information` their block of the Hessian. With weights or
    clusters, `meat` sums the squared scores of `units` rows or clusters. Clusters that span sites
    are summed in `buckets` instead.
    """

    score: Floats
    information: Floats
    meat: Floats
    units: float
    buckets: Floats


class Errors(Message, frozen=True, kw_only=True):
    """`working` is the working model at the request's theta, which least squares has already."""

    working: WorkingTotals | None
    errors: ErrorTotals
    residuals: ResidualTotals
    tables: SiteTables
    trends: TrendTotals | None = None
    periods: PeriodTotals | None = None
