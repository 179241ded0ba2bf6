"""The numbers that can be asked of a fit. Each method hands its estimate to `inference`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from commoncurve.data.columns.values import label
from commoncurve.errors import CommonCurveError, CommonCurveWarning, nearest
from commoncurve.inference import coefficients as tables
from commoncurve.inference.curve import curve_columns, reference_point
from commoncurve.inference.group_effects import effects_table, with_wide_factors
from commoncurve.inference.hypothesis_queries import HypothesisQueries
from commoncurve.inference.lookalikes import label_notes
from commoncurve.inference.quantiles import check_level
from commoncurve.inference.random_effects import components_table
from commoncurve.inference.ratios import as_ratios
from commoncurve.inference.statistics import fit_statistics
from commoncurve.model.events import with_event, with_event_column
from commoncurve.model.options import check_choice

if TYPE_CHECKING:
    pass


class Queries(HypothesisQueries):
    """A fit's tables."""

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

        `derivative` may be 1 or 2. With several curves, `smooth` names the variable.

        Examples:
            >>> fit.curve([0.3, 0.7], reference=0.5).round(2)
                 w  estimate    se  lower  upper  band_lower  band_upper
            0  0.3      0.24  0.14  -0.04   0.51       -0.21        0.69
            1  0.7      1.89  0.13   1.64   2.15        1.47        2.31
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

        Examples:
            >>> both = cc.fit("y ~ te(w, x)", rows, site="site")
            >>> both.surface({"w": [0.3], "x": [0, 0.5]}).iloc[:, :6].round(1)
                 w    x  estimate   se  lower  upper
            0  0.3  0.0      -0.1  0.1   -0.3    0.2
            1  0.3  0.5       1.4  0.3    0.8    1.9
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

        A random term counts by its mean.

        Examples:
            >>> fit.contrast({"w": 0.7}, {"w": 0.5})[["estimate", "lower", "upper"]].round(2)
               estimate  lower  upper
            0      1.89   1.64   2.15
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

        The interval holds the central share of the minima of 4,000 seeded curves. For a periodic
        curve it may wrap round, with `lower` above `upper`.

        Examples:
            >>> fit.minimum().iloc[:, :5].round(2)
              smooth  extreme  estimate  lower  upper
            0      w  minimum      0.91    0.0    1.0
        """
        from commoncurve.inference.extremes import extreme_table

        return extreme_table(self.estimate, self._curve(smooth, by), level, ["minimum"])

    def maximum(
        self, smooth: str | None = None, level: float = 0.95, *, by: object = None
    ) -> pd.DataFrame:
        """Where the curve is highest within its range, in the form of `minimum`.

        Examples:
            >>> fit.maximum().iloc[:, :5].round(2)
              smooth  extreme  estimate  lower  upper
            0      w  maximum      0.65   0.63   0.65
        """
        from commoncurve.inference.extremes import extreme_table

        return extreme_table(self.estimate, self._curve(smooth, by), level, ["maximum"])

    def coefficients(
        self, level: float = 0.95, *, boosted: bool = True, scale: str = "link"
    ) -> pd.DataFrame:
        """The linear terms by site. What a site cannot identify is NaN, with a reason in `note`.

        On the link scale, the limits are `estimate` less and plus t(`df`) times `se`.

        They borrow the curve from all sites. With `boosted=False`, each site fits its own.
        `scale="ratio"` gives odds, rate or hazard ratios, and leaves `se` on the link scale.

        Shared terms and the means of random ones have no site. A random term adds `new_lower` and
        `new_upper`, which hold a new site's true value, and refuses `boosted=False`.

        Examples:
            >>> fit.coefficients().query("term == 'x'").iloc[:, :4].round(2)
              site term  estimate    se
            1    1    x      0.96  0.12
            3    2    x      2.14  0.13
            5    3    x      2.98  0.12
            7    4    x      3.91  0.13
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

        A `cut()` adds `trend_p_value`. `se` and `df` are on the link scale.

        Examples:
            >>> cc.fit("y ~ s(w) + x", rows, site="site", shared="x").table().iloc[:, :4].round(2)
              term     measure  estimate    se
            0    x  difference      2.46  0.09
        """
        from commoncurve.inference.paper_table import paper_table, why_empty

        table = paper_table(self.estimate, self._reported, level)
        if table.empty:
            warnings.warn(why_empty(self.estimate.model), CommonCurveWarning, stacklevel=2)
        return with_event_column(table, self.estimate.model)

    def variance_components(self, level: float = 0.95) -> pd.DataFrame:
        """Each random effect's standard deviation between the levels of its `group`.

        `p_value` tests that it is zero. The correlations of intercept and slopes follow.

        The intercept's is where the random terms are zero, and a curve's is the root mean square of
        a site's departure. With a log or logit link, an intercept has a `median_ratio`.

        Examples:
            >>> mixed = cc.fit("I(y + site) ~ s(w) + (1 | site)", rows)
            >>> mixed.variance_components().round(2)
              group         term    sd  lower  upper  p_value
            0  site  (Intercept)  1.26   0.71   4.72      0.0
        """
        return components_table(self.estimate, level)

    def group_effects(self, group: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """How far each level's random intercept and slopes lie from the mean: lme4's `ranef`.

        The estimates are shrunken, and on the link scale. `group` keeps one factor's.

        Examples:
            >>> mixed = cc.fit("I(y + site) ~ s(w) + (1 | site)", rows)
            >>> mixed.group_effects().head(2).round(2)
              group level         term  estimate    se  lower  upper  rows
            0  site     1  (Intercept)     -1.49  0.63  -2.74  -0.25   500
            1  site     2  (Intercept)     -0.47  0.63  -1.72   0.78   500
        """
        return effects_table(self.estimate, self._reported, group, level)

    def selected(self) -> pd.DataFrame:
        """The sparse columns in use at each site, and why each was chosen.

        Of exact duplicates, the first by name is taken.

        Examples:
            >>> wide = cc.simulate("chain", n=600, sites=2, p=50).data
            >>> cc.fit("y ~ s(w)", wide, site="site", sparse="x*").selected().term[:3].tolist()
            ['x1', 'x2', 'x3']
        """
        return tables.selected_table(self.estimate)

    def vcov(self, site: object = None) -> pd.DataFrame:
        """The covariance of a site's coefficients and the shared ones.

        Examples:
            >>> fit.vcov(1).round(4)
                         (Intercept)       x
            (Intercept)       0.0020 -0.0001
            x                -0.0001  0.0142
        """
        j, design = self._place(site), self.estimate.model.design
        missing = self._reported.missing[j]
        matrix, hidden = self._reported.covariance[j].copy(), [mean for _, mean in design.means]
        hidden += map(design.names.index, self.estimate.model.family.unreported)
        matrix = np.where(missing | missing[:, None], np.nan, matrix)
        kept = np.delete(np.arange(len(matrix)), hidden)
        return pd.DataFrame(matrix, design.names, design.names).iloc[kept, kept]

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
        """The effective degrees of freedom of each curve and surface."""
        names = [*self.smooths, *self.surfaces]
        return {name: c.edf for name, c in zip(names, self.estimate.penalised, strict=True)}

    @property
    def statistics(self) -> pd.Series:
        """Rows, sites, events, edf, dispersion, deviance, deviance explained and AIC.

        A family may add `person_time`, `trials`, its `shape` or its `bandwidth`.

        `edf` counts all coefficients. With random effects the AIC is conditional on them, and a
        Poisson fit's takes the dispersion to be 1. NaN stands for what a fit lacks, such as an AIC
        with weights, clusters, trials or a quantile, or deviance explained in a Cox model.
        """
        return fit_statistics(self.estimate)

    @property
    def notes(self) -> list[str]:
        """What the summary says beyond its tables."""
        estimate = self.estimate
        return [*estimate.notes, *label_notes(estimate.accounts.used, estimate.model.levels)]

    @property
    def n_used(self) -> int:
        """The number of rows in the fit."""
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

    def _place(self, site: object) -> int:
        names = self.estimate.names
        name = names[0] if site is None and len(names) == 1 else label(site)
        if name not in names:
            raise CommonCurveError(f"No rows of a site {name!r} were used." + nearest(name, names))
        return names.index(name)
