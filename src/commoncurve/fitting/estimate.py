"""Everything that a fit keeps. It holds no rows, and is what `Fit.save` writes.

Coefficients of the common columns are in the B-splines that the sites evaluated, and a site's
own are for its centred columns. Shapes are as in `messages`.
"""

from msgspec import Struct

from commoncurve.arrays import Floats, Ints
from commoncurve.linalg.packed import Layout
from commoncurve.model.design import Model
from commoncurve.model.sparse import SparseFit
from commoncurve.protocol.messages import SiteProducts, SiteSetup
from commoncurve.protocol.stacks import PerSite


class CurveFacts(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One smooth. `penalty` is per row, and `degrees` is for its t quantiles.

    `density` counts rows in equal bins of the range. `residuals` (bins, 3) holds the count, sum
    and sum of squares of Pearson residuals in the model's bins. `variant` is the basis's.
    """

    edf: float
    functions: int
    penalty: float
    degrees: float
    density: Floats
    residuals: Floats | None = None
    variant: str = ""


class SiteEstimates(PerSite, frozen=True, kw_only=True):
    """Each site's own coefficients, whose error is xi - gain @ delta for an error delta in theta.

    `covariance` is that of xi, `cross` that of xi with delta, and `inverse` is (X'WX)^-. `null`
    spans what the site's rows do not determine. `degrees` and `separated` have an entry for each
    of the design's names. `exact` counts rows fitted exactly, and `variance` is the site's mean
    squared Pearson residual, on `residual_degrees`.
    """

    values: Floats
    gain: Floats
    inverse: Floats
    covariance: Floats
    cross: Floats
    null: Floats
    degrees: Floats
    separated: Ints
    exact: Ints
    variance: Floats
    residual_degrees: Floats


class Spanning(Struct, frozen=True, forbid_unknown_fields=True):
    """Where clusters span sites, xi at a site is the sum of its cells' `effects`.

    Cells of one cluster move together, and so tie the sites' errors to one another.
    """

    site: Ints
    cluster: Ints
    effects: Floats


class Summaries(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The sums that tests need, from the last step of weighted least squares.

    `transform` maps the fitted basis to the common columns. Each smooth has `widths[s]` of its
    columns, in order, and the shared terms the rest. Row s of `penalties` is the diagonal of S_s
    there, and `lambdas` multiplies it. `meat` is as in `SiteErrors`, packed by `meat_layout`.
    `score_covariance` is that of b = Z'MWy over all sites, in the common columns. `theta` is the
    fit to these sums, before any `base` is added back.
    """

    products: SiteProducts
    meat: Floats
    meat_layout: Layout
    score_covariance: Floats
    transform: Floats
    widths: list[int]
    penalties: Floats
    lambdas: Floats
    theta: Floats
    spanning: Spanning | None = None


class Accounts(Struct, frozen=True, forbid_unknown_fields=True):
    """The rows used at every site that was seen, and those dropped as (site, cause, rows)."""

    used: dict[str, int]
    dropped: list[tuple[str | None, str, int]]


class Estimate(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A fit to the sites in `names`. The covariance is NaN where no intervals would be valid.

    `scale` is the dispersion. `prior_scale` times a lambda-weighted penalty is the allowance
    for smoothing bias in the covariance of b. `notes` are sentences for the summary.
    """

    model: Model
    names: list[str]
    setup: SiteSetup
    accounts: Accounts
    theta: Floats
    covariance: Floats
    curves: list[CurveFacts]
    sites: SiteEstimates
    scale: float
    prior_scale: float
    residual_degrees: float
    clusters: int | None = None
    summaries: Summaries | None = None
    sparse: SparseFit | None = None
    notes: list[str] = []
