"""The numbers that can be asked of a fit about some rows."""

from __future__ import annotations

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from commoncurve.data.sources import ReadOptions, open_source
from commoncurve.data.spread import Spread
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError, CommonCurveWarning
from commoncurve.inference.rubin import pooled_shares
from commoncurve.model.events import with_event
from commoncurve.model.options import as_names


class RowQueries(ABC):
    """Each method reads `data`, in any form that `fit` takes."""

    def __init__(self, estimate: Estimate) -> None:
        self.estimate = estimate

    @abstractmethod
    def _spreading(self, executor: Any) -> AbstractContextManager[Spread]:
        """What shares work out among the executor's workers."""

    @abstractmethod
    def _write(self, path: str | os.PathLike[str], tables: Iterator[pa.Table]) -> None: ...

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
        out: str | os.PathLike[str] | None = None,
        keep: str | Sequence[str] | None = None,
        executor: Any = None,
    ) -> Any:
        """The mean of each row: an array or, with `interval=True`, a table. Gaps give NaN.

        A Cox model gives each row's hazard ratio within its site or, with `times`, its probability
        of surviving past each: an array (rows, times), or a table with a row for each pair.
        `risk` gives one minus that, which with `competing=` is the cumulative incidence.

        An ordered outcome gives the probability of each level, in the same two forms.

        `sparse` holds the sparse columns if `data` does not. `id` is the fit's by default.

        If every term is shared or random, a new site gets the means, and an interval that allows
        for its unknown effects. Any other unseen site or level is an error, unless `unseen="nan"`.

        `out` names a Parquet or CSV file to write a piece at a time, in place of a result. It has
        the columns that `keep` names, as text, and each `row`'s number. `executor` is as in `fit`.
        """
        from commoncurve.data.wide.new_rows import with_new_sparse
        from commoncurve.inference.prediction import written
        from commoncurve.inference.prediction.means import Asked, Seen

        source, model = open_source(data, read or ReadOptions()), self.estimate.model
        source, kept = (
            with_new_sparse(source, sparse, id, self.estimate.sparse),
            as_names(keep, "keep"),
        )
        if risk or times is not None:
            model.family.check_times(times is not None, risk, ("times=", "risk=True"))
        if out is not None:
            written.check_out(out, source, kept)
        elif kept:
            raise CommonCurveError("keep= copies columns to the file out=, so name one.")
        asked, seen, result = Asked(interval, scale, level, unseen, times, risk), Seen(), None
        with self._spreading(executor) as spread:
            predictor = model.family.predictor(self.estimate, source, asked)
            found = predictor.results(seen, None if executor is None else spread)
            if out is None:
                result = predictor.shown(np.hstack(list(found)))
            else:
                tables = ((each.shape[1], predictor.table(each)) for each in found)
                self._write(out, written.pieces(tables, source.parts, kept))
        for message in predictor.surprises(seen):
            warnings.warn(message, CommonCurveWarning, stacklevel=2)
        if isinstance(result, pd.DataFrame) and isinstance(data, pd.DataFrame):
            result.index = data.index if predictor.along is None else data.index[result.index]
        return with_event(result, model) if isinstance(result, pd.DataFrame) else result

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
        executor: Any = None,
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
        table's `attrs` say what it holds. `executor` is as in `fit`.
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
        with self._spreading(executor) as spread:
            table = margins(estimate, source, Question(*asked), spread)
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
