"""The numbers that can be asked of a fit about some rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from commoncurve.data.sources import ReadOptions, open_source
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.inference.rubin import pooled_shares
from commoncurve.model.events import with_event
from commoncurve.model.options import as_names


class RowQueries:
    """Each method reads `data`, in any form that `fit` takes."""

    def __init__(self, estimate: Estimate) -> None:
        self.estimate = estimate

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
        times: ArrayLike | None = None,
        risk: bool = False,
    ) -> Any:
        """The mean of each row: an array or, with `interval=True`, a table. Gaps give NaN.

        A Cox model gives each row's hazard ratio within its site or, with `times`, its probability
        of surviving past each: an array (rows, times), or a table with a row for each pair.
        `risk` gives one minus that, which with `competing=` is the cumulative incidence.

        An ordered outcome gives the probability of each level, in the same two forms.

        `sparse` holds the sparse columns if `data` does not. `id` is the fit's by default.

        If every term is shared or random, a new site gets the means, and an interval that allows
        for its unknown effects. Any other unseen site or level is an error, unless `unseen="nan"`.
        """
        from commoncurve.data.wide.new_rows import with_new_sparse

        source = open_source(data, read or ReadOptions())
        source = with_new_sparse(source, sparse, id, self.estimate.sparse)
        family = self.estimate.model.family
        options = {"interval": interval, "scale": scale, "level": level, "unseen": unseen}
        if times is None:
            if risk:
                family.check_times(False, risk, ("times=", "risk=True"))
            result = family.predict(self.estimate, source, **options)
        else:
            result = family.predict_at(self.estimate, source, times, risk=risk, **options)
        if isinstance(result, pd.DataFrame) and isinstance(data, pd.DataFrame):
            result.index = data.index[result.index]
        if isinstance(result, pd.DataFrame):
            return with_event(result, self.estimate.model)
        return result

    def margins(
        self,
        data: Any,
        values: Mapping[str, Any] | None = None,
        reference: Mapping[str, Any] | None = None,
        *,
        scale: str | None = None,
        level: float = 0.95,
        times: ArrayLike | None = None,
        risk: bool = False,
        rmst: bool = False,
        by: str | None = None,
        rows: str | None = None,
        undetermined: str = "error",
        read: ReadOptions | None = None,
        sparse: Any = None,
        id: Any = None,
    ) -> pd.DataFrame:
        """The mean prediction over the rows of `data`, with columns set to each of `values`.

        Several columns give a grid. `reference` maps some of them to a value to compare with: by
        `scale="difference"`, the default, or `"ratio"`, whose `se` is that of its logarithm.

        A Cox model gives the mean survival at each of `times` or, with `risk`, one minus that.
        `rmst` gives the area under either up to each time: the restricted mean, or the time lost.
        Where `id` names the person, only each one's first row counts.

        `by` is a column, a condition or a `cut()` of the formula, and gives each subgroup its own
        margins. With a `reference`, `interaction_p_value` then tests that they differ.

        With `rows="fixed"` the intervals take the rows, and so their sites, as given. `"sampled"`
        adds the error of having drawn them from a population, and is the default with weights or
        strata. Rows that the fit cannot predict are an error, unless `undetermined="drop"`. The
        table's `attrs` say what it holds.
        """
        from commoncurve.data.wide.new_rows import with_new_sparse
        from commoncurve.inference.margins import Question, margins

        source = open_source(data, read or ReadOptions())
        estimate, ids = self.estimate, as_names(id, "id")
        if sparse is not None:
            source = with_new_sparse(source, sparse, id, estimate.sparse)
            ids = estimate.model.family.people(ids)
        ids = ids or tuple(name for name in estimate.ids if source.find(name) is not None)
        asked = (values, reference, scale, level, undetermined, times, risk, rmst, ids, by, rows)
        table = margins(estimate, source, Question(*asked))
        return with_event(table, self.estimate.model)

    def attributable(
        self,
        data: Any,
        reference: float | str = "minimum",
        level: float = 0.95,
        smooth: str | None = None,
        *,
        read: ReadOptions | None = None,
    ) -> pd.DataFrame:
        """The share and the number of events that are due to an exposure with lags.

        Each is against the `reference` at every lag, which the intervals take as fixed. The rows
        are of `"all"` the exposure, and of that `"below"` and `"above"` the reference.
        """
        from commoncurve.inference.attributable import attributable_table
        from commoncurve.inference.curve import smooth_index
        from commoncurve.inference.lags import Lagged

        term = Lagged.of(self.estimate, smooth_index(self.estimate.model, smooth), reference)
        return attributable_table(term, open_source(data, read or ReadOptions()), level)

    def profile(
        self, data: Any, level: float = 0.95, *, read: ReadOptions | None = None
    ) -> pd.DataFrame:
        """Each site's `observed` outcome, and that `expected` of its rows at an average site.

        Events and counts are totals, and other outcomes means. Their `ratio`, or for a measurement
        their `difference`, is not shrunken. `p_value` tests that the site is average, and
        `adjusted_p_value` allows for the number of sites, by Holm's method.
        """
        from commoncurve.inference.profile import profile_table

        return profile_table(self.estimate, open_source(data, read or ReadOptions()), level)

    def survival(
        self,
        data: Any,
        values: Mapping[str, Any] | None = None,
        times: ArrayLike | None = None,
        *,
        risk: bool = False,
        level: float = 0.95,
        id: Any = None,
        read: ReadOptions | None = None,
    ) -> pd.DataFrame:
        """A Cox model's `margins` along time, by default at its events, and the rows `at_risk`.

        Those are the rows that have each curve's `values` or, if the values do not part the rows,
        all. With no covariates, each site has its own Kaplan-Meier curve. Of stacked imputations,
        those of the first are counted.
        """
        source, model = open_source(data, read or ReadOptions()), self.estimate.model
        rows = model.family.followed(self.estimate.each[0], source, "survival")
        options: dict[str, Any] = {"risk": risk, "level": level}
        by_site = len(rows.names) > 1 and not (model.formula.predictors or values)
        return rows.curves(
            times,
            lambda at: self.margins(data, values, times=at, id=id, read=read, **options),
            (lambda sites, at: self.predict(sites, True, times=at, **options)) if by_site else None,
        )

    def concordance(
        self, data: Any, level: float = 0.95, *, read: ReadOptions | None = None
    ) -> pd.Series:
        """Harrell's C of a Cox model in `data`: `estimate`, `se`, `lower`, `upper` and `pairs`.

        It is the share of pairs at a site in which the one with the first event had the higher
        risk.
        """
        source = open_source(data, read or ReadOptions())
        family = self.estimate.model.family
        each = [
            family.followed(e, source, "concordance").concordance(level) for e in self.estimate.each
        ]
        found = pd.concat(each, axis=1).mean(axis=1)
        found.iloc[:4] = pooled_shares(np.array(each)[:, :4], level)
        return found

    def schoenfeld(self, data: Any, *, read: ReadOptions | None = None) -> pd.DataFrame:
        """A Cox model's scaled Schoenfeld residuals, for each event's `site` and `time`.

        Each has the mean of its coefficient at that time. A curve's is a multiple of the fitted
        one. Of stacked imputations, they are those of the first.
        """
        source = open_source(data, read or ReadOptions())
        return self.estimate.model.family.followed(
            self.estimate.each[0], source, "schoenfeld"
        ).schoenfeld()
