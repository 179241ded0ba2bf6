"""What is shown of a fit, as plain tables and values."""

from dataclasses import dataclass

import pandas as pd

from commoncurve.families.wording import Wording

INTERCEPT = "(Intercept)"
# A factor with more levels than this has no plots or tests of shape for each in the report.
MOST_APART = 4


@dataclass(frozen=True, eq=False)
class Curve:
    """One curve. `table` covers its range finely, and `brief` at a few round values.

    Both are as `Fit.curve` gives them. `ratio` names what they hold, if not a difference.
    `density` has `left`, `right` and `rows`; `residuals` has those, `mean` and `sd`.
    `extremes` has the rows of `Fit.minimum` and `Fit.maximum`, if they were asked for.

    With `by`, it is the curve of one `group` of that factor, less that of any group it is set
    `against`. With `by` and no group, it is the coefficient of that number. A `centred` curve has
    a mean of zero, until a `reference` moves it.
    """

    variable: str
    by: str | None
    group: str | None
    centred: bool
    basis: str
    functions: int
    edf: float
    fixed_penalty: bool
    reference: float | None
    ratio: str | None
    table: pd.DataFrame
    brief: pd.DataFrame
    density: pd.DataFrame
    residuals: pd.DataFrame | None
    extremes: pd.DataFrame | None = None
    against: str | None = None

    @property
    def has_intervals(self) -> bool:
        return bool(self.table["se"].notna().any())

    @property
    def random(self) -> bool:
        """Whether each site has a curve of its own, so that the tables are of their mean."""
        return "new_lower" in self.table

    @property
    def multiplier(self) -> str | None:
        return self.by if self.group is None else None

    @property
    def subject(self) -> str:
        """Its name within a sentence."""
        if self.multiplier:
            return f"the coefficient of {self.by} along {self.variable}"
        if self.against is not None:
            return f"the difference along {self.variable} of {self.group} from {self.against}"
        where = "" if self.group is None else f" for {self.by} = {self.group}"
        return f"the {'mean curve' if self.random else 'curve'} in {self.variable}{where}"

    @property
    def name(self) -> str:
        return f"T{self.subject[1:]}"


@dataclass(frozen=True, eq=False)
class Tested:
    """A test's result or, with no `p_value`, the reason in `description` why it was not run."""

    description: str
    p_value: float | None = None
    table: pd.DataFrame | None = None
    curves: pd.DataFrame | None = None


@dataclass(frozen=True, eq=False)
class Groups:
    """The `curves` of a factor's levels, and the `differences` of the others from the first.

    `equal` tests that all have one shape. `residuals` pools the bins of all levels.
    """

    curves: list[Curve]
    differences: list[Curve]
    equal: Tested
    residuals: pd.DataFrame | None

    @property
    def subject(self) -> str:
        return f"the curves in {self.curves[0].variable} by {self.curves[0].by}"

    @property
    def many(self) -> bool:
        return len(self.curves) > MOST_APART

    @property
    def name(self) -> str:
        return f"T{self.subject[1:]}"


@dataclass(frozen=True, eq=False)
class Facts:
    """A fit's options and tables. Those that a `Fit` has are as it gives them.

    `smooths` has an entry for each `s()` of the formula. `event` is the outcome's value that a
    binomial or Cox model counts, and `time` and `entry` are a Cox model's columns. `coxph_errors`
    says that its standard errors lack the corrections that its intervals have.

    `sparse` counts the columns that could be selected, and `corrections` names what stands in for
    those too weak to select. `spread` has the `site`, `rows`, `events` and residual `sd` of each
    site that was used. `components` is the table of variance components, if anything is random.
    `robust` says that residuals entered the errors, which weights can bring about whatever `vcov`
    asked for.
    """

    formula: str
    response: str
    event: str | None
    time: str | None
    entry: str | None
    non_events: str | None
    quantile: float | None
    family: str
    wording: Wording
    least_squares: bool
    counts_events: bool
    bias_reduced: bool
    has_intervals: bool
    coxph_errors: bool
    statistics: pd.Series
    method: str
    intercept: str
    vcov: str
    robust: bool
    estimated_dispersion: bool
    study: bool
    site: str | None
    splits: int
    cluster: str | None
    clusters: int | None
    weights: str | None
    own_terms: list[str]
    shared_terms: list[str]
    random_terms: list[str]
    offsets: list[str]
    baselines: dict[str, str]
    sparse: int
    corrections: list[str]
    level: float
    smooths: list[Curve | Groups]
    coefficients: pd.DataFrame
    components: pd.DataFrame | None
    selected: pd.DataFrame
    rows: pd.DataFrame
    spread: pd.DataFrame
    notes: list[str]
    version: str

    @property
    def sites(self) -> int:
        return len(self.spread)

    @property
    def curves(self) -> list[Curve]:
        return [c for s in self.smooths for c in (s.curves if isinstance(s, Groups) else [s])]

    @property
    def groups(self) -> list[Groups]:
        return [smooth for smooth in self.smooths if isinstance(smooth, Groups)]

    @property
    def cox(self) -> bool:
        return self.time is not None

    @property
    def site_level(self) -> str:
        """What sets the height of a site's curves."""
        return "baseline hazard" if self.cox else "intercept"

    @property
    def has_spread(self) -> bool:
        """Whether the residuals' SD checks anything. A sign's and a martingale's do not."""
        return not self.cox and self.quantile is None

    @property
    def average(self) -> str:
        """The word for a mean over rows, where "mean" could be taken for the outcome's."""
        return "mean" if self.quantile is None else "average"

    @property
    def used(self) -> int:
        return int(self.rows["used"].sum())

    @property
    def link_scale(self) -> str:
        """The units of the curve and the coefficients."""
        return self.wording.scale.format(response=self.response)

    @property
    def effect_scale(self) -> str:
        """The units of a linear term's coefficient."""
        if self.quantile is not None:
            return f"difference in the {self.link_scale}"
        return "log hazard ratio" if self.cox else self.link_scale

    @property
    def terms(self) -> pd.DataFrame:
        """The coefficients of the formula's terms, shared or at sites that were used."""
        table, keys = self.coefficients, ["site", "term"]
        kept = table["site"].isna() | table["site"].isin(self.spread["site"])
        if len(self.selected):
            chosen = pd.MultiIndex.from_frame(self.selected[keys])
            kept &= ~pd.MultiIndex.from_frame(table[keys]).isin(chosen)
        return table[kept]

    @property
    def intercepts_apart(self) -> bool:
        """Whether random intercepts hold at zero of the sites' own terms, unlike their mean."""
        return self.intercept == "random" and bool(self.own_terms)

    def is_random(self, table: pd.DataFrame) -> pd.Series:
        """Marks the means and the shrunken estimates in a table that has a `term` column."""
        return table["term"].isin([] if self.components is None else self.components["term"])


@dataclass(frozen=True)
class Pooled:
    """A term's mean over this many `sites`, with its interval and any range for a new site."""

    sites: int
    estimate: float
    se: float
    lower: float
    upper: float
    new_site: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False)
class Tests:
    """`flat`, `linear` and `common` have an entry for each curve, under its place among them.

    The levels of a factor with many have none. `terms` has the joint tests, and only a Cox model
    has a test of `proportional` hazards.
    """

    flat: dict[int, Tested]
    linear: dict[int, Tested]
    common: dict[int, Tested]
    heterogeneity: Tested
    terms: pd.DataFrame
    proportional: Tested | None
