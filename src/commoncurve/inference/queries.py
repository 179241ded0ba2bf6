"""The numbers that can be asked of a fit. Each method hands its estimate to `inference`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from commoncurve.data.columns.values import label
from commoncurve.errors import CommonCurveError, CommonCurveWarning, nearest
from commoncurve.inference import coefficients as tables
from commoncurve.inference.curve import curve_columns, named_curves, reference_point, smooth_index
from commoncurve.inference.group_effects import effects_table, with_wide_factors
from commoncurve.inference.lookalikes import label_notes
from commoncurve.inference.quantiles import check_level
from commoncurve.inference.random_effects import components_table
from commoncurve.inference.ratios import as_ratios
from commoncurve.inference.row_queries import RowQueries
from commoncurve.inference.statistics import fit_statistics
from commoncurve.linalg.arrays import Floats
from commoncurve.model.events import with_event, with_event_column
from commoncurve.model.options import check_choice

if TYPE_CHECKING:
    from commoncurve.inference.outcome import TestResult


class Queries(RowQueries):
    """A fit's tables and tests."""

    def curve(
        self,
        at: ArrayLike | None = None,
        level: float = 0.95,
        reference: float | str | None = None,
        derivative: int = 0,
        smooth: str | None = None,
        *,
        scale: str | None = None,
        site: object = None,
        by: object = None,
        against: object = None,
        lag: ArrayLike | None = None,
        band: bool = True,
    ) -> pd.DataFrame:
        """The curve at `at`, by default across its range, with intervals and a band.

        `lower` and `upper` hold at each point, and `band_lower` and `band_upper` over the whole
        range at once. `band=False` leaves those two out, which is quicker.

        With `reference`, the table gives the contrast with that value. With a log or logit link
        that contrast is a ratio, unless `scale="link"`; `se` is always on the link scale. The
        reference may be `"median"` or `"minimum"`. The table's `attrs` give that value, which the
        intervals take as fixed.

        `by` names a level of `s(w, by=factor)`. With `against`, the table gives that curve less
        another level's, with the factor's own effect. For `s(w, by=number)`, `by` names the number,
        and the table gives its coefficient along `w`.

        A random curve's table is of the mean, and a new site's true curve would lie between
        `new_lower` and `new_upper`. With `site`, it is of that site's shrunken curve.

        A curve with lags is their sum. `lag` gives the effect at one or more of them alone, against
        the `reference` or else the median.
        """
        model = self.estimate.model
        if scale not in (None, "link", "ratio"):
            raise CommonCurveError(f"scale must be 'link' or 'ratio', not {scale!r}.")
        if against is not None and by is None:
            raise CommonCurveError("against= needs by=, the level to compare with it.")
        s, other = (
            self._curve(smooth, by),
            None if against is None else self._curve(smooth, against),
        )
        named = bool(model.family.wording.ratio) and not derivative
        contrast = named and (reference is not None or other is not None)
        if scale == "ratio" and not (contrast or (named and model.smooths[s].multiplier)):
            raise CommonCurveError(
                "scale='ratio' needs reference= or against=, and a family with a log or logit link."
            )
        ratio, j = (
            scale == "ratio" or (contrast and not scale),
            None if site is None else self._place(site),
        )
        if lag is not None:
            if derivative or site is not None:
                raise CommonCurveError("lag= takes no derivative= and no site=.")
            from commoncurve.inference.lags import Lagged, lag_table

            term = Lagged.of(self.estimate, s, reference)
            table = lag_table(term, at, lag, level, ratio)
            return with_event(table.drop(columns=["band_lower", "band_upper"] * (not band)), model)
        anchor = reference_point(self.estimate, s, reference)
        asked = at, level, anchor, derivative, s, ratio, j, other, band
        table = pd.DataFrame(curve_columns(self.estimate, *asked))
        table.attrs |= {} if anchor is None else {"reference": anchor}
        return with_event(table, model)

    def surface(
        self,
        at: Mapping[str, ArrayLike] | None = None,
        level: float = 0.95,
        reference: Mapping[str, float] | None = None,
        smooth: str | None = None,
        *,
        scale: str | None = None,
    ) -> pd.DataFrame:
        """A `te()` term at every combination of the values `at`, with the columns of `curve`.

        A variable that `at` leaves out runs over its range. The band holds over both ranges at
        once. `reference` gives a value of each variable, and the table is then the contrast with
        that point: a ratio with a log or logit link, unless `scale="link"`. `rows_near` is about
        how many rows lie near each point. Where it is under 1, the surface is a guess.

        For a curve with lags, the second variable is `"lag"`, and the reference is of the first.
        """
        from commoncurve.inference.surface import joint_index, surface_table

        place = joint_index(self.estimate.model, smooth)
        contrast = bool(self.estimate.model.family.wording.ratio) and reference is not None
        if scale not in (None, "link", "ratio"):
            raise CommonCurveError(f"scale must be 'link' or 'ratio', not {scale!r}.")
        if scale == "ratio" and not contrast:
            raise CommonCurveError(
                "scale='ratio' needs reference=, and a family with a log or logit link."
            )
        ratio = contrast and scale != "link"
        table = surface_table(self.estimate, place, at, reference, level, ratio)
        return with_event(table, self.estimate.model)

    def contrast(
        self,
        values: Mapping[str, Any],
        reference: Mapping[str, Any],
        level: float = 0.95,
        *,
        scale: str | None = None,
    ) -> pd.DataFrame:
        """One setting of some columns against another, such as `{"age": 70}` and `{"age": 50}`.

        A column that only `values` names has that value in both. With a log or logit link the
        contrast is a ratio, unless `scale="link"`. It has a row for each site if it involves terms
        that are their own.
        """
        from commoncurve.inference.two_settings import contrast_table

        model = self.estimate.model
        check_level(level)
        check_choice(
            "scale", scale or "link", ["link", *["ratio"] * bool(model.family.wording.ratio)]
        )
        ratio = bool(model.family.wording.ratio) and scale != "link"
        return with_event(contrast_table(self.estimate, values, reference, level, ratio), model)

    def minimum(
        self, smooth: str | None = None, level: float = 0.95, *, by: object = None
    ) -> pd.DataFrame:
        """Where the curve is lowest within its range: `smooth`, `estimate`, `lower` and `upper`.

        `note` says if that may be an edge of the range, or if the curve may be flat.
        """
        from commoncurve.inference.extremes import extreme_table

        return extreme_table(self.estimate, self._curve(smooth, by), level, ["minimum"])

    def maximum(
        self, smooth: str | None = None, level: float = 0.95, *, by: object = None
    ) -> pd.DataFrame:
        """Where the curve is highest within its range, in the form of `minimum`."""
        from commoncurve.inference.extremes import extreme_table

        return extreme_table(self.estimate, self._curve(smooth, by), level, ["maximum"])

    def coefficients(
        self, level: float = 0.95, *, boosted: bool = True, scale: str = "link"
    ) -> pd.DataFrame:
        """The linear terms by site. What a site cannot identify is NaN, with a reason in `note`.

        On the link scale, the limits are `estimate` less and plus t(`df`) times `se`.

        They borrow the curve from all sites. With `boosted=False`, each site fits its own.
        `scale="ratio"` gives odds, rate or hazard ratios, and leaves `se` on the link scale.
        """
        if scale not in ("link", "ratio"):
            raise CommonCurveError(f"scale must be 'link' or 'ratio', not {scale!r}.")
        if boosted:
            table = tables.coefficient_table(self.estimate, self._reported, level)
            table = with_wide_factors(
                tables.with_selected(table, self.estimate), self.estimate, level
            )
        else:
            from commoncurve.inference.unboosted import unboosted

            table = tables.coefficient_table(self.estimate, unboosted(self.estimate), level)
        table = as_ratios(table, self.estimate.model) if scale == "ratio" else table
        return with_event(table, self.estimate.model)

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """For a paper: each shared term, as a ratio where the family has one, with its interval.

        It has the means of random terms too, and every term of a fit to one site. `joint_p_value`
        is that of `test_terms`, and `rows` and `events` are those of a level, or else all.
        """
        from commoncurve.inference.paper_table import paper_table, why_empty

        table = paper_table(self.estimate, self._reported, level)
        if table.empty:
            warnings.warn(why_empty(self.estimate.model), CommonCurveWarning, stacklevel=2)
        return with_event_column(table, self.estimate.model)

    def variance_components(self, level: float = 0.95) -> pd.DataFrame:
        """Each random effect's standard deviation between the levels of its `group`.

        `p_value` tests that it is zero. The correlations of intercept and slopes follow.
        """
        return components_table(self.estimate, level)

    def group_effects(self, group: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """How far each level's random intercept and slopes lie from the mean: lme4's `ranef`.

        The estimates are shrunken, and on the link scale. `group` keeps one factor's.
        """
        return effects_table(self.estimate, self._reported, group, level)

    def selected(self) -> pd.DataFrame:
        """The sparse columns in use at each site, and why each was chosen."""
        return tables.selected_table(self.estimate)

    def vcov(self, site: object = None) -> pd.DataFrame:
        """The covariance of a site's coefficients and the shared ones."""
        j, design = self._place(site), self.estimate.model.design
        missing = self._reported.missing[j]
        matrix, hidden = self._reported.covariance[j].copy(), [mean for _, mean in design.means]
        hidden += map(design.names.index, self.estimate.model.family.unreported)
        matrix = np.where(missing | missing[:, None], np.nan, matrix)
        kept = np.delete(np.arange(len(matrix)), hidden)
        return pd.DataFrame(matrix, design.names, design.names).iloc[kept, kept]

    def test_terms(self) -> pd.DataFrame:
        """A joint test that each curve is flat, and that each linear term or factor is zero.

        The columns are `term`, `df`, `statistic`, `p_value` and `note`.
        """
        from commoncurve.inference.term_tests import term_tests

        return term_tests(self.estimate, self._reported)

    def test_curve(
        self,
        null: float | str | Callable[[Floats], ArrayLike] = 0,
        smooth: str | None = None,
        *,
        statistic: str = "combined",
        by: object = None,
    ) -> TestResult:
        """Test that the curve is a constant, `"flat"`, `"linear"`, or a given function.

        `"equal"` tests that the curves of `s(w, by=factor)` have one shape.

        The penalised likelihood ratio is taken at the `"combined"` fit, or as the `"mean"` of the
        sites' own.
        """
        from commoncurve.inference.curve_test import curve_test, equality_test

        if isinstance(null, str) and null == "equal":
            if by is not None or statistic != "combined":
                raise CommonCurveError("null='equal' is of all levels, with no by= or statistic=.")
            return equality_test(self.estimate, named_curves(self.estimate.model, smooth))
        return curve_test(self.estimate, null, self._curve(smooth, by), statistic)

    def test_surface(self, null: str = "additive", smooth: str | None = None) -> TestResult:
        """Test that a `te()` term is `"additive"`, a sum of two curves, or `"flat"`."""
        from commoncurve.inference.surface import joint_index, surface_test

        return surface_test(self.estimate, joint_index(self.estimate.model, smooth), null)

    def test_heterogeneity(
        self,
        terms: str | Sequence[str] | None = None,
        sites: Sequence[object] | None = None,
        null: float | Mapping[Any, Any] | pd.DataFrame | None = None,
    ) -> TestResult:
        """Test that coefficients are equal across sites or, with `null`, have the given values."""
        from commoncurve.inference.heterogeneity import heterogeneity_test

        names = (
            None
            if sites is None
            else [label(site) for site in np.atleast_1d(np.array(sites, object))]
        )
        return heterogeneity_test(self.estimate, terms, names, null)

    def test_common_curve(self, smooth: str | None = None, *, by: object = None) -> TestResult:
        """Test that one curve serves every site, and give the size of each site's departure."""
        from commoncurve.inference.common_curve import common_curve_test

        return common_curve_test(self.estimate, self._curve(smooth, by))

    def test_within(self, level: float = 0.95) -> TestResult:
        """Test that effects within sites are those between them, as random intercepts assume.

        `table` has each effect as `fitted` and as it is `within` sites, on the link scale.
        """
        from commoncurve.inference.within import within_test

        return within_test(self.estimate, level)

    def test_proportional(self) -> TestResult:
        """Test proportional hazards or, for an ordered outcome, odds. `table` has each term."""
        return self.estimate.model.family.test_proportional(self.estimate)

    @property
    def smooths(self) -> list[str]:
        """The name of each curve: its variable, or such as `age, by=sex[F]`."""
        return [smooth.name for smooth in self.estimate.model.smooths]

    @property
    def surfaces(self) -> list[str]:
        """The name of each surface, such as `te(age, bmi)`."""
        return [term.title for term in self.estimate.model.joints]

    @property
    def edf(self) -> float:
        """The curve's effective degrees of freedom; with several, or surfaces, their total."""
        return sum(self.edfs.values())

    @property
    def edfs(self) -> dict[str, float]:
        names = [*self.smooths, *self.surfaces]
        return {name: c.edf for name, c in zip(names, self.estimate.penalised, strict=True)}

    @property
    def statistics(self) -> pd.Series:
        """Rows, sites, events, edf, dispersion, deviance, deviance explained and AIC.

        A family may add `person_time`, `trials`, its `shape` or its `bandwidth`.
        """
        return fit_statistics(self.estimate)

    @property
    def notes(self) -> list[str]:
        """What the summary says beyond its tables."""
        estimate = self.estimate
        return [*estimate.notes, *label_notes(estimate.accounts.used, estimate.model.levels)]

    @property
    def n_used(self) -> int:
        return self.estimate.accounts.total_used

    @property
    def rows(self) -> pd.DataFrame:
        """Rows read, used and dropped at each site, and then dropped for each cause."""
        accounts = self.estimate.accounts
        sites: list[str | None] = list(accounts.used)
        if any(site is None for site, _, _ in accounts.dropped):
            sites.append(None)
        place = {site: i for i, site in enumerate(sites)}
        causes = {
            cause: np.zeros(len(sites), int) for cause in {c: 0 for _, c, _ in accounts.dropped}
        }
        for site, cause, count in accounts.dropped:
            causes[cause][place[site]] += count
        used = np.array([-accounts.unplaced if s is None else accounts.used[s] for s in sites])
        dropped = sum(causes.values(), 0 * used)
        totals = {"site": sites, "read": used + dropped, "used": used, "dropped": dropped}
        return pd.DataFrame(totals | causes)

    def _curve(self, smooth: str | None, by: object) -> int:
        return smooth_index(self.estimate.model, smooth, None if by is None else label(by))

    def _place(self, site: object) -> int:
        names = self.estimate.names
        name = names[0] if site is None and len(names) == 1 else label(site)
        if name not in names:
            raise CommonCurveError(f"No rows of a site {name!r} were used." + nearest(name, names))
        return names.index(name)

    @cached_property
    def _reported(self) -> tables.Reported:
        return tables.reported(self.estimate)
