"""The requests and replies of the three basic rounds: survey, cross-products and errors.

Shapes use m for sites, K for common columns, q for a site's own and P = K + q. "Packed" matrices
follow the design's layout.
"""

from typing import ClassVar

from msgspec import Struct

from commoncurve.arrays import Floats, Ints
from commoncurve.model.design import Model
from commoncurve.model.options import Options
from commoncurve.protocol.stacks import Message, PerSite
from commoncurve.smooths.histogram import Histogram


class SurveyRequest(Message, frozen=True, kw_only=True):
    """Asks every site, so `names` is empty."""

    options: Options


class SiteCounts(PerSite, frozen=True, kw_only=True):
    """Rows used, the sums of the numeric variables (m, V), and of the weights and their squares."""

    rows: Ints
    sums: Floats
    weights: Floats


class Survey(Message, frozen=True, kw_only=True):
    """What the sites must agree on before they can build columns.

    `levels` holds the labels in use for each factor, and `orders` each order that the data
    declared. `dropped` is (site, cause, rows), and `outcomes` is (site, value, rows) for a text
    outcome. `clusters` and `cells` are the distinct hashes of cluster labels and of (site, label).
    There are no `histograms` while there are no rows.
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


class SiteSetup(PerSite, frozen=True, kw_only=True):
    """How each site builds its columns.

    `shifts` are its means of the design's shifted variables, and `typical` of the outcome.
    `base` is taken from its linear predictor to keep cross-products small. `selected` (m, extra)
    says what fills each extra column, with -1 for nothing.
    """

    shifts: Floats
    typical: Floats
    base: Floats
    selected: Ints | None = None


class OwnCoefficients(PerSite, frozen=True, kw_only=True):
    values: Floats


class Point(Struct, frozen=True, forbid_unknown_fields=True):
    """Coefficients at which to evaluate the model, with `base` still to be added."""

    theta: Floats
    own: OwnCoefficients


class OwnInverse(PerSite, frozen=True, kw_only=True):
    """(X'WX)^- (m, q, q) and, where the curve's leverage counts too, (X'WX)^- X'WZ (m, q, K)."""

    inverse: Floats
    gain: Floats | None = None


class ModelRequest(Message, frozen=True, kw_only=True):
    """Any request after the survey."""

    model: Model
    setup: SiteSetup


class ProductsRequest(ModelRequest, frozen=True, kw_only=True):
    """Asks for the cross-products of the model linearised at `point`, or at its start.

    Bias reduction needs each row's leverage. That comes from `leverage`, which holds for the
    weights at the `previous` point.
    """

    point: Point | None = None
    previous: Point | None = None
    leverage: OwnInverse | None = None


class SiteProducts(PerSite, frozen=True, kw_only=True):
    """For each random piece of each site, with U = [Z X] and working weights W.

    `gram` is U'WU (m, pieces, packed), `rhs` is U'Wy, `squares` y'Wy, and `totals` the column
    sums under the sampling weights alone.
    """

    rows: Ints
    gram: Floats
    rhs: Floats
    squares: Floats
    totals: Floats


class Products(Message, frozen=True, kw_only=True):
    sums: SiteProducts


class SiteNoise(PerSite, frozen=True, kw_only=True):
    """The dispersion to assume where a row's own residual is not used, and its degrees of freedom.

    It stands for all of a site's rows where `assumed` is 1, and else for those fitted exactly.
    """

    variance: Floats
    degrees: Floats
    assumed: Ints


class ErrorsRequest(ModelRequest, frozen=True, kw_only=True):
    """Asks for the sums behind standard errors.

    `inverse` is H^-1 in the common columns, and `total_weight` the sum of W over all sites.
    """

    point: Point
    inverse: Floats
    leverage: OwnInverse
    noise: SiteNoise
    total_weight: float


class SiteErrors(PerSite, frozen=True, kw_only=True):
    """Sums over rows at the final fit.

    `meat` (m, pieces, packed) is the covariance of U'We. With clusters it is dense, and comes
    from finishing the site. `squares` and `fourths` give each named coefficient's degrees of
    freedom, as squares**2 / fourths. `bins` (m, smooths, bins, 3) holds the count, sum and sum of
    squares of Pearson residuals. `exact` counts the rows fitted exactly.

    For events and counts, `cells` (m, 2, cells) counts the rows without and with an event in each
    cell of each term made of factors. `extremes` (m, 2, 2, numerics + 1) holds, for those two
    classes, the maximum of each numeric term and of the site's linear part, and of their
    negatives. Finishing a site reduces both to `separated` (m, named coefficients).
    """

    MAXIMA: ClassVar[tuple[str, ...]] = ("extremes",)

    rows: Ints
    meat: Floats | None
    squares: Floats
    fourths: Floats
    bins: Floats
    exact: Ints
    cells: Floats | None = None
    extremes: Floats | None = None
    separated: Ints | None = None
    cluster_sums: Floats | None = None


class Cells(Struct, frozen=True, forbid_unknown_fields=True):
    """Sums for each cluster at each site: of U'We, of U'W, and of the `squares` above."""

    sites: list[str]
    labels: list[str]
    scores: Floats
    totals: Floats
    squares: Floats


class Errors(Message, frozen=True, kw_only=True):
    """`cells` stays in a finished reply only where clusters span sites."""

    sums: SiteErrors
    cells: Cells | None = None
