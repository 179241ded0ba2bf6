"""New rows, read and coded as a fit's own were."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from msgspec import structs

from commoncurve.data.chunk import Chunk, Factor
from commoncurve.data.reading import read_chunks, with_series
from commoncurve.data.schema import Schema, prediction_schema
from commoncurve.data.sources import Part, Source
from commoncurve.data.whole import read_wide_rows, require_sparse
from commoncurve.data.wide.matching import match_rows
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.messages.rounds import Point, SiteValues
from commoncurve.engine.messages.stacks import Directory
from commoncurve.engine.sites.rows import Rows, block_rows
from commoncurve.linalg.arrays import Floats
from commoncurve.model.formula.syntax import Variable
from commoncurve.model.options import Options


def predictor_of(estimate: Estimate) -> Callable[[Rows], Floats]:
    """eta = offset + z'theta + x'beta(site) + the site's recalibration."""
    coefficients = Point(estimate.theta, SiteValues(values=estimate.sites.values)).stacked()
    return partial(_predicted, coefficients, estimate.sites.recalibration)


def _predicted(coefficients: Floats, shifts: Floats, rows: Rows) -> Floats:
    return rows.offset + rows.times(coefficients) + shifts[rows.site]


def sampling_columns(options: Options, source: Source) -> dict[str, str | None]:
    """The fit's columns of clusters and strata, if the data have all that it had."""
    columns = {"cluster": options.cluster_column, "strata": options.strata}
    return columns if all(source.find(c) is not None for c in columns.values() if c) else {}


class NewRows:
    """Reads rows as a fit codes them: the `variables`, and the chosen sparse columns.

    If `weighted`, it reads the fit's column of `weights` too, where the data have it. Rows are read
    `by_site`, if so asked, even where that makes no difference to the fit. They are those of
    the fit's subset, unless `every_row` is wanted. If `clustered`, it reads the fit's clusters
    and strata where the data have them all, and if `stacked`, the imputations one by one.
    """

    def __init__(
        self,
        estimate: Estimate,
        source: Source,
        variables: tuple[Variable, ...],
        weighted: bool = False,
        by_site: bool = False,
        every_row: bool = False,
        clustered: bool = False,
        stacked: bool = False,
    ) -> None:
        model, sparse = estimate.model, estimate.sparse
        self._estimate, self._names = estimate, Directory(estimate.names)
        name = model.options.weights if weighted else None
        self.weights = name if name and source.find(name) is not None else None
        if self.weights:
            variables = (*variables, Variable(" weights", self.weights, (self.weights,)))
        self._predictors = list(map(predictor_of, estimate.causes))
        design = sampling_columns(model.options, source) if clustered else {}
        if stacked and source.find(model.options.imputation or "") is not None:
            design["imputation"] = model.options.imputation
        used = [made.columns for made in sparse.sites] if sparse else []
        self._wide = np.unique(np.concatenate([np.zeros(0, int), *used]))
        one_site = len(estimate.accounts.used) == 1
        labelled = source.named_sites or source.find(model.options.site or "") is not None
        self._by_site = by_site or labelled or not (one_site or model.same_at_sites)
        schema = prediction_schema(
            source,
            structs.replace(model.options, subset=None) if every_row else model.options,
            variables,
            frozenset(model.levels.keys() - model.derived.keys()),
            tuple(sparse.names[i] for i in self._wide) if sparse else (),
            self._by_site,
            model.levels,
            design,
        )
        schema = with_series(source.parts, schema, model.formula.lags)
        self.schema: Schema = replace(schema, weights=self.weights)
        alleles = dict(zip(sparse.names, sparse.alleles, strict=False)) if sparse else {}
        self.parts = match_rows(source, self.schema, alleles).source.parts

    def __getstate__(self) -> dict[str, Any]:
        """A worker is sent only the parts that it is to read."""
        return vars(self) | {"parts": []}

    def chunks(self, part: Part) -> Iterator[Chunk]:
        """The part's complete rows. Those that need no site are given the first."""
        for chunk in read_chunks(part, self.schema):
            if self._by_site:
                yield chunk
            else:
                site = Factor(np.zeros(len(chunk), int), self._estimate.names[:1])
                yield replace(chunk, site=site)

    def blocks(self, part: Part, coded: Iterable[Chunk]) -> Iterator[Chunk]:
        """Chunks whose sites are places in the fit, in blocks and with their sparse columns."""
        for chunk in self._with_extra(part, list(coded)) if self._estimate.model.extra else coded:
            for start in range(0, len(chunk), size := block_rows(self._estimate.model)):
                yield chunk.take(slice(start, start + size))

    def linear_predictor(self, rows: Rows, cause: int = 0) -> Floats:
        return self._predictors[cause](rows)

    def _with_extra(self, part: Part, chunks: list[Chunk]) -> Iterator[Chunk]:
        """The chunks, with the columns that each site's fit made from its `sparse=` columns."""
        sparse, room, start = self._estimate.sparse, self._estimate.model.extra, 0
        assert sparse is not None
        for j in {j for chunk in chunks for j in np.unique(chunk.site.codes)}:
            rows = np.concatenate([chunk.rows[chunk.site.codes == j] for chunk in chunks])
            require_sparse(part, (sparse.names[k] for k in sparse.sites[j].columns), rows)
        for values in read_wide_rows(part, self.schema, self.schema.sparse):
            for chunk in chunks:
                block = chunk.take(
                    slice(*np.searchsorted(chunk.rows, [start, start + len(values)]))
                )
                extra = np.zeros((len(block), room))
                for j in np.unique(block.site.codes):
                    made, at = sparse.sites[j], np.flatnonzero(block.site.codes == j)
                    cut = np.ix_(block.rows[at] - start, np.searchsorted(self._wide, made.columns))
                    extra[at] = made.extra(values[cut], room)
                yield replace(block, extra=extra)
            start += len(values)
