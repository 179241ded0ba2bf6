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

    @property
    def has_intervals(self) -> bool:
        return bool(self.table["se"].notna().any())


@dataclass(frozen=True, eq=False)
class Facts:
    """A fit's options and tables. Those that a `Fit` has are as it gives them.

    `event` is the outcome's value that a binomial model counts. `sparse` counts the columns that
    could be selected. `spread` has the `site`, `rows` and residual `sd` of each site that was used.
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
    site: str | None
    splits: int
    cluster: str | None
    clusters: int | None
    weights: str | None
    own_terms: list[str]
    shared_terms: list[str]
    offsets: list[str]
    baselines: dict[str, str]
    sparse: int
    level: float
    curves: list[Curve]
    coefficients: pd.DataFrame
    selected: pd.DataFrame
    rows: pd.DataFrame
    spread: pd.DataFrame
    notes: list[str]
    version: str

    @property
    def sites(self) -> int:
        return len(self.spread)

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


@dataclass(frozen=True, eq=False)
class Tested:
    """A test's result or, with no `p_value`, the reason in `description` why it was not run."""

    description: str
    p_value: float | None = None
    table: pd.DataFrame | None = None
    curves: pd.DataFrame | None = None


@dataclass(frozen=True, eq=False)
class Tests:
    """`flat`, `linear` and `common` have an entry for each curve."""

    flat: list[Tested]
    linear: list[Tested]
    common: list[Tested]
    heterogeneity: Tested
