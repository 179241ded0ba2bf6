"""The numbers that can be asked of a fit. Each method hands its estimate to `inference`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from commoncurve.arrays import Floats
from commoncurve.data.sources import ReadOptions, open_source
from commoncurve.data.values import label
from commoncurve.errors import CommonCurveError, nearest
from commoncurve.fitting.estimate import Estimate
from commoncurve.inference import coefficients as tables
from commoncurve.inference.curve import curve_table, smooth_index
from commoncurve.inference.random_effects import components_table
from commoncurve.inference.ratios import as_ratios
from commoncurve.inference.statistics import fit_statistics
from commoncurve.present.lookalikes import label_notes

if TYPE_CHECKING:
    from commoncurve.inference.outcome import TestResult


class Queries:
    """A fit's tables and tests."""

    def __init__(self, estimate: Estimate) -> None:
        self.estimate = estimate

    def curve(
        self,
        at: ArrayLike | None = None,
        level: float = 0.95,
        reference: float | None = None,
        derivative: int = 0,
        smooth: str | None = None,
        *,
        scale: str | None = None,
        site: object = None,
    ) -> pd.DataFrame:
        """The curve at `at`, by default across its range, with intervals and a band.

        `lower` and `upper` hold at each point, and `band_lower` and `band_upper` over the whole
        range at once. With `reference`, the table gives the contrast with that value. For events
        and counts that contrast is an odds or rate ratio, unless `scale="link"`; `se` is always on
        the link scale.

        A random curve's table is of the mean, and a new site's true curve would lie between
        `new_lower` and `new_upper`. With `site`, it is of that site's shrunken curve.
        """
        model = self.estimate.model
        if scale not in (None, "link", "ratio"):
            raise CommonCurveError(f"scale must be 'link' or 'ratio', not {scale!r}.")
        can_be_ratio = reference is not None and bool(model.likelihood.wording.ratio)
        if scale == "ratio" and not can_be_ratio:
            raise CommonCurveError("scale='ratio' needs reference= and a binomial or Poisson fit.")
        ratio, s = can_be_ratio and scale != "link", smooth_index(model, smooth)
        j = None if site is None else self._place(site)
        return curve_table(self.estimate, at, level, reference, derivative, s, ratio, j)

    def minimum(self, smooth: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Where the curve is lowest within its range: `smooth`, `estimate`, `lower` and `upper`.

        `note` says if that may be an edge of the range, or if the curve may be flat.
        """
        from commoncurve.inference.extremes import extreme_table

        s = smooth_index(self.estimate.model, smooth)
        return extreme_table(self.estimate, s, level, ["minimum"])

    def maximum(self, smooth: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Where the curve is highest within its range, in the form of `minimum`."""
        from commoncurve.inference.extremes import extreme_table

        s = smooth_index(self.estimate.model, smooth)
        return extreme_table(self.estimate, s, level, ["maximum"])

    def coefficients(
        self, level: float = 0.95, *, boosted: bool = True, scale: str = "link"
    ) -> pd.DataFrame:
        """The linear terms by site. What a site cannot identify is NaN, with a reason in `note`.

        They borrow the curve from all sites. With `boosted=False`, each site fits its own.
        `scale="ratio"` gives odds or rate ratios, and leaves `se` on the link scale.
        """
        if scale not in ("link", "ratio"):
            raise CommonCurveError(f"scale must be 'link' or 'ratio', not {scale!r}.")
        if boosted:
            table = tables.coefficient_table(self.estimate, self._reported, level)
            table = tables.with_selected(table, self.estimate)
        else:
            from commoncurve.inference.unboosted import unboosted

            table = tables.coefficient_table(self.estimate, unboosted(self.estimate), level)
        return as_ratios(table, self.estimate.model) if scale == "ratio" else table

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """For a paper: each shared term, as a ratio where the family has one, with its interval.

        It has the means of random terms too, and every term of a fit to one site. `joint_p_value`
        is that of `test_terms`, and `rows` and `events` are the whole fit's.
        """
        from commoncurve.inference.paper_table import paper_table

        return paper_table(self.estimate, self._reported, level)

    def variance_components(self, level: float = 0.95) -> pd.DataFrame:
        """The standard deviation between sites of each random effect, with its interval.

        `p_value` tests that it is zero. The correlations of intercept and slopes follow.
        """
        return components_table(self.estimate, level)

    def selected(self) -> pd.DataFrame:
        """The sparse columns in use at each site, and why each was chosen."""
        return tables.selected_table(self.estimate)

    def vcov(self, site: object = None) -> pd.DataFrame:
        """The covariance of a site's coefficients and the shared ones."""
        j, design = self._place(site), self.estimate.model.design
        missing = self._reported.missing[j]
        matrix = np.where(missing | missing[:, None], np.nan, self._reported.covariance[j])
        kept = np.delete(np.arange(len(matrix)), [mean for _, mean in design.means])
        return pd.DataFrame(matrix, design.names, design.names).iloc[kept, kept]

    def predict(
        self,
        data: Any,
        interval: bool = False,
        scale: str = "response",
        *,
        level: float = 0.95,
        read: ReadOptions | None = None,
        sparse: Any = None,
        id: Any = None,
        unseen: str = "error",
    ) -> Any:
        """The mean of each row: an array or, with `interval=True`, a table. Gaps give NaN.

        `sparse` holds the sparse columns if `data` does not. `id` is the fit's by default.

        If every term is shared or random, a new site gets the means, and an interval that allows
        for its unknown effects. Any other unseen site or level is an error, unless `unseen="nan"`.
        """
        from commoncurve.data.new_rows import with_new_sparse
        from commoncurve.prediction import predict

        source = open_source(data, read or ReadOptions())
        source = with_new_sparse(source, sparse, id, self.estimate.sparse)
        result = predict(self.estimate, source, interval, scale, level, unseen)
        if isinstance(result, pd.DataFrame) and isinstance(data, pd.DataFrame):
            result.index = data.index
        return result

    def margins(
        self,
        data: Any,
        values: Mapping[str, Any] | None = None,
        reference: Mapping[str, Any] | None = None,
        *,
        scale: str | None = None,
        level: float = 0.95,
        undetermined: str = "error",
        read: ReadOptions | None = None,
        sparse: Any = None,
        id: Any = None,
    ) -> pd.DataFrame:
        """The mean prediction over the rows of `data`, with columns set to each of `values`.

        Several columns give a grid. `reference` maps some of them to a value to compare with: by
        `scale="difference"`, the default, or `"ratio"`, whose `se` is that of its logarithm.

        The intervals take the rows, and so their sites, as given. Rows that the fit cannot predict
        are an error, unless `undetermined="drop"`. The table's `attrs` say what it holds.
        """
        from commoncurve.data.new_rows import with_new_sparse
        from commoncurve.margins import margins

        source = open_source(data, read or ReadOptions())
        source = with_new_sparse(source, sparse, id, self.estimate.sparse)
        return margins(self.estimate, source, values, reference, scale, level, undetermined)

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
    ) -> TestResult:
        """Test that the curve is a constant, `"linear"`, or a given function.

        The penalised likelihood ratio is taken at the `"combined"` fit, or as the `"mean"` of the
        sites' own.
        """
        from commoncurve.inference.curve_test import curve_test

        return curve_test(self.estimate, null, smooth_index(self.estimate.model, smooth), statistic)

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

    def test_common_curve(self, smooth: str | None = None) -> TestResult:
        """Test that one curve serves every site, and give the size of each site's departure."""
        from commoncurve.inference.common_curve import common_curve_test

        return common_curve_test(self.estimate, smooth_index(self.estimate.model, smooth))

    @property
    def smooths(self) -> list[str]:
        """The variable of each curve."""
        return [smooth.label for smooth in self.estimate.model.smooths]

    @property
    def edf(self) -> float:
        """The curve's effective degrees of freedom; with several curves, their total."""
        return sum(self.edfs.values())

    @property
    def edfs(self) -> dict[str, float]:
        return {name: c.edf for name, c in zip(self.smooths, self.estimate.curves, strict=True)}

    @property
    def statistics(self) -> pd.Series:
        """Rows, sites, events, edf, dispersion, deviance, deviance explained and AIC."""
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

    def _place(self, site: object) -> int:
        names = self.estimate.names
        name = names[0] if site is None and len(names) == 1 else label(site)
        if name not in names:
            raise CommonCurveError(f"No rows of a site {name!r} were used." + nearest(name, names))
        return names.index(name)

    @cached_property
    def _reported(self) -> tables.Reported:
        return tables.reported(self.estimate)
