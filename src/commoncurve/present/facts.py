"""What is shown of a fit, as plain tables and values."""

from dataclasses import dataclass

import pandas as pd

from commoncurve.likelihoods.base import Wording

INTERCEPT = "(Intercept)"


@dataclass(frozen=True, eq=False)
class Curve:
    """One smooth. `table` covers its range finely, and `brief` at a few round values.

    Both are as `Fit.curve` gives them. `ratio` names what they hold, if not a difference.
    `density` has `left`, `right` and `rows`; `residuals` has those, `mean` and `sd`.
    `extremes` has the rows of `Fit.minimum` and `Fit.maximum`, if they were asked for.
    """

    variable: str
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

    @property
    def has_intervals(self) -> bool:
        return bool(self.table["se"].notna().any())

    @property
    def random(self) -> bool:
        """Whether each site has a curve of its own, so that the tables are of their mean."""
        return "new_lower" in self.table

    @property
    def name(self) -> str:
        return f"The {'mean curve' if self.random else 'curve'} in {self.variable}"


@dataclass(frozen=True, eq=False)
class Facts:
    """A fit's options and tables. Those that a `Fit` has are as it gives them.

    `event` is the outcome's value that a binomial model counts. `sparse` counts the columns that
    could be selected, and `corrections` names what stands in for those too weak to select. `spread`
    has the `site`, `rows`, `events` and residual `sd` of each site that was used. `components` is
    the table of variance components, if anything is random. `robust` says that residuals entered
    the errors, which weights can bring about whatever `vcov` asked for.
    """

    formula: str
    response: str
    event: str | None
    family: str
    wording: Wording
    least_squares: bool
    bias_reduced: bool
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
    curves: list[Curve]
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
    def has_intervals(self) -> bool:
        return all(curve.has_intervals for curve in self.curves)

    @property
    def used(self) -> int:
        return int(self.rows["used"].sum())

    @property
    def link_scale(self) -> str:
        """The units of the curve and the coefficients."""
        return self.wording.scale.format(response=self.response)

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
class Tested:
    """A test's result or, with no `p_value`, the reason in `description` why it was not run."""

    description: str
    p_value: float | None = None
    table: pd.DataFrame | None = None
    curves: pd.DataFrame | None = None


@dataclass(frozen=True, eq=False)
class Tests:
    """`flat`, `linear` and `common` have an entry for each curve. `terms` has the joint tests."""

    flat: list[Tested]
    linear: list[Tested]
    common: list[Tested]
    heterogeneity: Tested
    terms: pd.DataFrame
