"""Everything that a fit keeps. It holds no rows. `storage.schema` says how it is saved.

Coefficients of the common columns are in the B-splines that the sites evaluated, and a site's
own are for its centred columns. Shapes are as in `messages`.
"""

from functools import cached_property
from typing import Any, Self

import numpy as np
from msgspec import Struct, structs
from scipy.sparse import csr_array, triu

from commoncurve.engine.messages.rounds import Nodes, SiteSetup
from commoncurve.engine.messages.stacks import PerSite
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.arrow import SitePrior
from commoncurve.linalg.bordered import Bordered, Inverse
from commoncurve.linalg.packed import Layout
from commoncurve.linalg.penalties import Penalty
from commoncurve.model.design import Model
from commoncurve.model.sparse import SparseFit


class CurveFacts(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One smooth. `penalty` is per row, and `degrees` is for its t quantiles.

    `density` counts rows in equal bins of the range. `residuals` (bins, 3) holds the count, sum
    and sum of squares of Pearson residuals in the model's bins. `variant` is the basis's.
    `test_degrees` are those of its tests, if they are not the same. `percentiles` are the 1st, 50th
    and 99th of its variable.
    """

    edf: float
    functions: int
    penalty: float
    degrees: float
    density: Floats
    residuals: Floats | None = None
    variant: str = ""
    test_degrees: float | None = None
    percentiles: Floats | None = None


class JointFacts(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The same of a joint term, with the `functions` of each margin, and its columns' `totals`.

    The error at one point has `degrees` of freedom. A test sums over the whole term, which averages
    the noise in those errors, so its `test_degrees` are those of a curve along one variable.
    """

    edf: float
    functions: list[int]
    penalties: list[float]
    degrees: float
    test_degrees: float
    totals: Floats


class SiteEstimates(PerSite, frozen=True, kw_only=True):
    """Each site's own coefficients, whose error is xi - z_on_x @ delta for an error delta in theta.

    Predictions add `recalibration` to the linear predictor. `covariance` is that of xi, `cross`
    that of xi with delta, and `inverse` is (X'WX)^-. `null` spans what the site's rows do not
    determine. `degrees` and `separated` have an entry for each of the design's names. `exact`
    counts rows fitted exactly. The site's own `dispersion` rests on `residual_degrees`, and
    `typical_weight` is its mean sampling weight where the noise lies.
    """

    values: Floats
    recalibration: Floats
    z_on_x: Floats
    inverse: Floats
    covariance: Floats
    cross: Floats
    null: Floats
    degrees: Floats
    separated: Ints
    exact: Ints
    dispersion: Floats
    typical_weight: Floats
    residual_degrees: Floats


class Spanning(Struct, frozen=True, forbid_unknown_fields=True):
    """Where clusters span sites, xi at a site is the sum of its cells' `effects`.

    Cells of one cluster move together, and so tie the sites' errors to one another. `scores`
    holds each cell's part of b in the fitted basis, unless the cells are too many to keep that.
    """

    site: Ints
    cluster: Ints
    effects: Floats
    scores: Floats | None = None


class Summaries(Struct, frozen=True, dict=True, kw_only=True, forbid_unknown_fields=True):
    """The sums that tests need: the last working model, for each random piece of each site.

    `gram` is U'WU packed and `rhs` its right-hand side. `meat` is as in `SiteResiduals`, packed by
    `meat_layout`, and `kurtosis` (m,) is its `excess` over the squared `variance`.
    `score_covariance` is Cov(b) over all sites. `transform` maps the fitted basis to the common
    columns. Each curve and joint term has `widths[s]` of its columns, in order, and the shared
    terms the rest. The `penalties` are in that basis, with their `lambdas`. `theta` is the
    fit to these sums, before the model's level is added back. `skewness` (m, names) is that of
    each coefficient's robust variance, over that of a chi-square with its degrees of freedom.

    An estimate that is `totalled` has the total of all sites as its one site. Their own columns are
    eliminated from it, and `meat_layout` packs `gram` too.
    """

    rows: Ints
    gram: Floats
    rhs: Floats
    meat: Floats
    meat_layout: Layout
    kurtosis: Floats
    score_covariance: Floats
    transform: Floats
    widths: list[int]
    penalties: list[Penalty]
    lambdas: Floats
    theta: Floats
    skewness: Floats | None = None
    spanning: Spanning | None = None

    @cached_property
    def cache(self) -> dict[object, Any]:
        """What several tests derive from these sums. It is never saved."""
        return {}


class Tables(Struct, frozen=True, forbid_unknown_fields=True):
    """What a study keeps beside `SiteEstimates`, which it fills from the sites' `SiteTables`.

    `withheld` and `curve_p_values` are as there. `mean_squares` (q,) are those of the own columns
    over all sites, weighted by W. A private study's plan has an `epsilon`. One of so many
    `outcomes` that were fitted together has the same, though it is from no study.
    """

    withheld: Ints
    curve_p_values: Floats
    mean_squares: Floats
    epsilon: float | None = None
    outcomes: int = 0


class Accounts(Struct, frozen=True, forbid_unknown_fields=True):
    """The rows used at every site that was seen, and those dropped as (site, cause, rows).

    In fits from studies of format 2, sites withheld rows after they were counted. Those
    `unplaced` rows are in `used`, and also in `dropped` with no site.
    """

    used: dict[str, int]
    dropped: list[tuple[str | None, str, int]]
    unplaced: int = 0

    @property
    def total_used(self) -> int:
        return sum(self.used.values()) - self.unplaced


class Deviance(Struct, frozen=True, forbid_unknown_fields=True):
    """That of the fit, and of one intercept and the offsets. `saturated` is the likelihood's."""

    fitted: float
    null: float | None
    saturated: float


class Comparison(Struct, frozen=True, forbid_unknown_fields=True):
    """The parts of an estimate that differ when it is one Newton step from pooled slopes."""

    theta: Floats
    covariance: Floats
    sites: SiteEstimates
    summaries: Summaries


class Variance(Struct, frozen=True, forbid_unknown_fields=True):
    """An estimate and its law, as in `fitting.variance_errors`. `unbounded` may be negative."""

    value: float
    unbounded: float
    floor: float
    degrees: float


class RandomEffects(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`covariance` (q, q) is that of a site's own coefficients, and zero for the fixed ones.

    `linear` has the variance of each random column as it is reported. For each random curve,
    `curves` has that of the whole departure, and then of its parts. The linear coefficients and
    the curves' lines vary independently along the `axes`, with the `principal` variances.
    """

    prior: SitePrior
    covariance: Floats
    linear: list[Variance]
    curves: list[list[Variance]]
    axes: Floats
    principal: list[Variance]


class FittedPosterior(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What the loss was averaged over: a `Posterior` or, with groups, a `Doubt` with these `roots`.

    Predictions stand in for it by the `shifts`, one for each site or for each level of the
    `averaged_block`. `coupling` is the part of theta's covariance that is from the variances.
    """

    noise: float
    nodes: Nodes | None
    inverse: Floats
    roots: list[Floats]
    blurred: bool
    shifts: Floats
    coupling: Floats


class Between(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The test of `fitting.between`, with each effect as `fitted` and as it is `within` sites."""

    names: list[str]
    fitted: Floats
    within: Floats
    errors: Floats
    degrees: float
    p_values: Floats
    statistic: float
    p_value: float


class SparseMatrix(Struct, frozen=True, forbid_unknown_fields=True):
    """The upper triangle of a symmetric matrix, by rows."""

    starts: Ints
    columns: Ints
    values: Floats

    @classmethod
    def of(cls, matrix: csr_array) -> Self:
        upper = triu(matrix, format="csr")
        return cls(upper.indptr.astype(np.int64), upper.indices.astype(np.int64), upper.data)

    @property
    def whole(self) -> csr_array:
        upper = csr_array((self.values, self.columns, self.starts), [len(self.starts) - 1] * 2)
        return csr_array(upper + triu(upper, 1).T)


class LevelErrors(Struct, frozen=True, forbid_unknown_fields=True):
    """The standard `errors` of a term's effects, their `degrees`, and each level's `rows`.

    A fixed level is `separated` if its coefficient would be infinite.
    """

    errors: Floats
    degrees: Floats
    rows: Ints
    separated: Ints


class GroupEstimates(Struct, frozen=True, dict=True, kw_only=True, forbid_unknown_fields=True):
    """What a fit with groups keeps beside their effects, which are in the model's terms.

    The N coefficients of `model.levels` have the error xi - `loadings` @ delta. Cov(xi) is the
    noise times the inverse of `gram` under the `roots`, as in `linalg.bordered`. Those are widened
    for the doubt about the variances. What moves along `null` is not determined. Each term has its
    `errors`, and each random one its variances, in `random`.
    """

    gram: SparseMatrix
    roots: list[Floats]
    loadings: Floats
    null: Floats
    errors: list[LevelErrors]
    random: list[RandomEffects]

    @cached_property
    def inverse(self) -> Inverse:
        return Inverse(Bordered(self.gram.whole, *self.roots[0].shape[:2]), self.roots)


class Estimate(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A fit to the sites in `names`. The covariance is NaN where no intervals would be valid.

    `noise` is Cov(b) over A as REML took it to be: the `dispersion`, times what weights and
    clusters add. A study has no `site_events`. `exposure` is the time at risk, or the trials, in
    which the `events` arose. `level_counts` has the rows and the events that each shared indicator
    marks or, at one site, each indicator. `extras` are the family's own, and
    `notes` are sentences for the summary. `competing` is the same model of a competing event, and
    the columns `ids` name the person. With weights, clusters or imputations, `inverse` is H^-1.
    `sums` has those of the numeric variables. A pooled estimate holds that of each of its
    `imputations`, which knows its own number as its `imputation`. With `time=`, `periods` has what
    each adds to the covariance of theta.
    """

    model: Model
    names: list[str]
    setup: SiteSetup
    accounts: Accounts
    theta: Floats
    covariance: Floats
    curves: list[CurveFacts]
    sites: SiteEstimates
    dispersion: float
    noise: float
    residual_degrees: float
    joints: list[JointFacts] = []
    bias_reduced: bool = False
    events: float | None = None
    site_events: Floats | None = None
    exposure: float | None = None
    level_counts: Floats | None = None
    deviance: Deviance | None = None
    clusters: int | None = None
    strata: int | None = None
    summaries: Summaries | None = None
    comparison: Comparison | None = None
    tables: Tables | None = None
    random: RandomEffects | None = None
    posterior: FittedPosterior | None = None
    between: Between | None = None
    groups: GroupEstimates | None = None
    sparse: SparseFit | None = None
    extras: Any = None
    notes: list[str] = []
    competing: "Estimate | None" = None
    ids: tuple[str, ...] = ()
    inverse: Floats | None = None
    sums: dict[str, float] = {}
    imputations: "list[Estimate]" = []
    imputation: str = ""
    periods: Floats | None = None

    @property
    def each(self) -> "list[Estimate]":
        """That of each imputation, with its own competing event, or else this one alone."""
        if self.competing is None or not self.imputations:
            return self.imputations or [self]
        pairs = zip(self.imputations, self.competing.imputations, strict=True)
        return [structs.replace(own, competing=other) for own, other in pairs]

    @property
    def causes(self) -> "list[Estimate]":
        return [self, self.competing] if self.competing else [self]

    @property
    def penalised(self) -> list[CurveFacts | JointFacts]:
        """The facts of each of the design's `penalised_parts`."""
        return [*self.curves, *self.joints]

    @property
    def totalled(self) -> bool:
        """Whether its summaries are only of all sites together."""
        return self.tables is not None or self.groups is not None

    @property
    def from_study(self) -> bool:
        """Whether sites may have withheld coefficients."""
        return self.tables is not None and not self.tables.outcomes

    @property
    def most_degrees(self) -> float:
        """Those of the design: clusters less strata or, without clusters, the residuals'."""
        return self.clusters - (self.strata or 1) if self.clusters else self.residual_degrees

    @property
    def theta_degrees(self) -> float:
        """The fewest degrees of freedom of any curve's error or, with no curve, a shared term's."""
        shared = self.sites.degrees[0, self.model.design.shared_names].tolist()
        found = [curve.degrees for curve in self.penalised] or shared or [self.residual_degrees]
        return max(min(found), 1.0)

    def for_comparing_sites(self) -> "Estimate":
        """The estimate that tests between sites rest on. See `fitting.pooling`."""
        return structs.replace(self, **structs.asdict(self.comparison)) if self.comparison else self
