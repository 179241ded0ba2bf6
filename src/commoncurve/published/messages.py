"""The requests and replies of the projected, plug-in and naive estimators."""

from commoncurve.engine.messages.rounds import ModelRequest
from commoncurve.engine.messages.stacks import Message, PerSite
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.model.smooths.spline import Spline


class SupportRequest(ModelRequest, frozen=True, kw_only=True):
    """Asks how well each piece of each site determines each of these splines.

    `moments` holds the mean of B(w)B(w)' over the range, with B centred if the curve is.
    """

    splines: list[Spline]
    moments: list[Floats]


class SiteSupport(PerSite, frozen=True, kw_only=True):
    """`variances` (m, splines) sums, over a site's pieces, the squared size times the mean
    variance of the piece's own curve under unit noise. It is NaN if a piece has no such curve.
    """

    rows: Ints
    variances: Floats


class Support(Message, frozen=True, kw_only=True):
    sites: SiteSupport


class SiteFitsRequest(ModelRequest, frozen=True, kw_only=True):
    """Asks each site to run its lassos and fit the curve alone."""


class CurveSums(PerSite, frozen=True, kw_only=True):
    """Sums over a site's pieces, with K B-splines and R = Z - X gamma.

    The three estimates (m, K) are weighted by a piece's size. The covariances (m, K, K) of the
    projected one are weighted by its square: `model` is (R'R)^-1, and `robust` the sandwich.
    `squares` and `degrees` are those of the profiled lasso's residuals. `totals` sums Z.
    A request from the plug-in method leaves out all that needs R.
    """

    rows: Ints
    totals: Floats
    squares: Floats
    degrees: Floats
    plugin: Floats
    projected: Floats | None = None
    naive: Floats | None = None
    model: Floats | None = None
    robust: Floats | None = None


class OwnSums(PerSite, frozen=True, kw_only=True):
    """A site's q own columns, whose coefficients are `y_on_x - z_on_x @ theta`.

    The rest is as in `SiteEstimates`, for robust errors. `cross` is weighted by size, and comes
    only where there are no sparse columns.
    """

    y_on_x: Floats
    z_on_x: Floats
    inverse: Floats
    null: Floats
    covariance: Floats
    degrees: Floats
    exact: Ints
    cross: Floats | None = None


class LassoColumns(PerSite, frozen=True, kw_only=True):
    """The sparse columns that a site selected, with their coefficients and the means for gaps."""

    columns: list[Ints]
    values: list[Floats]
    means: list[Floats]
    filled: Ints


class SiteFits(Message, frozen=True, kw_only=True):
    curve: CurveSums
    own: OwnSums
    lasso: LassoColumns
