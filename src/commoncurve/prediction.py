"""Predictions for new rows."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from commoncurve.arrays import Floats
from commoncurve.data.chunk import Chunk, Factor
from commoncurve.data.matching import match_rows
from commoncurve.data.reading import read_chunks
from commoncurve.data.schema import Schema, prediction_schema
from commoncurve.data.sources import Part, Source
from commoncurve.data.whole import read_wide_rows, require_sparse
from commoncurve.errors import CommonCurveError, CommonCurveWarning, listing, nearest
from commoncurve.fitting.estimate import Estimate
from commoncurve.formula.syntax import Variable
from commoncurve.inference.coefficients import undetermined
from commoncurve.inference.curve import outside_range
from commoncurve.inference.linear import mean_errors
from commoncurve.inference.quantiles import check_level, t_critical
from commoncurve.inference.random_effects import with_new_site
from commoncurve.protocol.messages import Point, SiteValues
from commoncurve.protocol.stacks import Directory
from commoncurve.sites.rows import BLOCK_ROWS, Rows, build_rows, recode


def predict(
    estimate: Estimate, source: Source, interval: bool, scale: str, level: float, unseen: str
) -> Floats | pd.DataFrame:
    check_level(level)
    if scale not in ("response", "link"):
        raise CommonCurveError(f"scale must be 'response' or 'link', not {scale!r}.")
    if unseen not in ("error", "nan"):
        raise CommonCurveError(f"unseen must be 'error' or 'nan', not {unseen!r}.")
    predictor = _Predictor(estimate, source, interval, level, unseen == "nan")
    values, errors, degrees = np.hstack([predictor.part(part) for part in predictor.parts])
    for message in predictor.surprises():
        warnings.warn(message, CommonCurveWarning, stacklevel=3)
    likelihood = estimate.model.likelihood
    shown = likelihood.mean if scale == "response" else np.asarray
    if not interval:
        return shown(values)
    half = t_critical(level, degrees) * errors
    slope = np.abs(likelihood.slope(values)) if scale == "response" else 1.0
    ends = shown(values - half), shown(values + half)
    return pd.DataFrame(
        {
            "estimate": shown(values),
            "se": errors * slope,
            "lower": np.minimum(*ends),
            "upper": np.maximum(*ends),
        }
    )


class NewRows:
    """Reads rows as a fit codes them: the `variables`, any `weights` and the chosen sparse columns.

    The column of `weights` must be among the `variables`.
    """

    def __init__(
        self,
        estimate: Estimate,
        source: Source,
        variables: tuple[Variable, ...],
        weights: str | None = None,
    ) -> None:
        model, sparse = estimate.model, estimate.sparse
        self._estimate, self._names = estimate, Directory(estimate.names)
        self._coefficients = Point(
            estimate.theta, SiteValues(values=estimate.sites.values)
        ).stacked()
        used = [made.columns for made in sparse.sites] if sparse else []
        self._wide = np.unique(np.concatenate([np.zeros(0, int), *used]))
        one_site = len(estimate.accounts.used) == 1
        labelled = source.named_sites or source.find(model.options.site or "") is not None
        self._by_site = labelled or not (one_site or model.design.size == model.design.common)
        schema = prediction_schema(
            source,
            model.options,
            variables,
            frozenset(model.levels),
            tuple(sparse.names[i] for i in self._wide) if sparse else (),
            self._by_site,
            model.levels,
        )
        self._schema: Schema = replace(schema, weights=weights)
        alleles = dict(zip(sparse.names, sparse.alleles, strict=False)) if sparse else {}
        self.parts = match_rows(source, self._schema, alleles).source.parts

    def chunks(self, part: Part) -> Iterator[Chunk]:
        """The part's complete rows. Those that need no site are given the first."""
        for chunk in read_chunks(part, self._schema):
            if self._by_site:
                yield chunk
            else:
                site = Factor(np.zeros(len(chunk), int), self._estimate.names[:1])
                yield replace(chunk, site=site)

    def blocks(self, part: Part, coded: Iterable[Chunk]) -> Iterator[Chunk]:
        """Chunks whose sites are places in the fit, in blocks and with their sparse columns."""
        for chunk in self._with_extra(part, list(coded)) if self._estimate.model.extra else coded:
            for start in range(0, len(chunk), BLOCK_ROWS):
                yield chunk.take(slice(start, start + BLOCK_ROWS))

    def linear_predictor(self, rows: Rows) -> Floats:
        """eta = offset + z'theta + x'beta(site) + the site's recalibration."""
        shift = self._estimate.sites.recalibration[rows.site]
        return rows.offset + rows.times(self._coefficients) + shift

    def _with_extra(self, part: Part, chunks: list[Chunk]) -> Iterator[Chunk]:
        sparse, room, start = self._estimate.sparse, self._estimate.model.extra, 0
        assert sparse is not None
        for j in {j for chunk in chunks for j in np.unique(chunk.site.codes)}:
            rows = np.concatenate([chunk.rows[chunk.site.codes == j] for chunk in chunks])
            require_sparse(part, (sparse.names[k] for k in sparse.sites[j].columns), rows)
        for values in read_wide_rows(part, self._schema, self._schema.sparse):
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


class _Predictor(NewRows):
    """Gives the linear predictor, its error and degrees of freedom, and notes what to warn of."""

    def __init__(
        self, estimate: Estimate, source: Source, interval: bool, level: float, lenient: bool
    ) -> None:
        model, self._interval, self._lenient = estimate.model, interval, lenient
        self._serves_new = bool(model.design.random.all())
        estimate = with_new_site(estimate, level) if self._serves_new else estimate
        super().__init__(estimate, source, model.formula.predictors)
        self._outside: list[list[Floats]] = [[np.zeros(0)] for _ in model.smooths]
        self._unknowable: set[str] = set()

    def part(self, part: Part) -> Floats:
        chunks = list(self.chunks(part))
        result = np.full((3, sum(len(c) + sum(c.dropped.values()) for c in chunks)), np.nan)
        for block in self.blocks(part, map(self._coded, chunks)):
            result[:, block.rows] = self._block(block)
        return result

    def surprises(self) -> Iterator[str]:
        model = self._estimate.model
        found = (outside_range(model, s, np.concatenate(v)) for s, v in enumerate(self._outside))
        if message := " ".join(filter(None, found)):
            yield message
        if self._unknowable:
            tables = self._estimate.tables
            why = "the site withheld" if tables else "the site's rows did not determine"
            yield (
                f"Some predictions at {listing(sorted(self._unknowable))} are NaN, because they "
                f"need a coefficient that {why}. See coefficients()."
            )

    def _coded(self, chunk: Chunk) -> Chunk:
        estimate = self._estimate
        labels = chunk.site.labels
        places = self._names.places(labels)
        for code in np.unique(chunk.site.codes[places[chunk.site.codes] < 0]):
            places[code] = self._place_of_absent(labels[code])
        kept = places[chunk.site.codes] >= 0
        for label, factor in chunk.factors.items() if self._lenient else ():
            kept &= Directory(estimate.model.levels[label]).places(factor.labels)[factor.codes] >= 0
        chunk = chunk.take(np.flatnonzero(kept))
        site = Factor(places[chunk.site.codes], [])
        return replace(recode(estimate.model, Directory(labels), chunk), site=site)

    def _place_of_absent(self, name: str) -> int:
        """The place for a site with no rows in the fit: the last, for a new one, or -1 for NaN."""
        names = self._estimate.names
        if self._serves_new and name.strip().casefold() not in self._spellings:
            return len(names)
        if name in self._estimate.accounts.used:
            self._unknowable.add(name)
        elif not self._lenient:
            raise CommonCurveError(
                f"The fit has not seen the site {name!r}."
                + (nearest(name, names) or " Only shared and random terms can serve a new site.")
            )
        return -1

    @cached_property
    def _spellings(self) -> set[str]:
        """A known site in another letter case is a slip, and no new site."""
        return {name.strip().casefold() for name in self._estimate.names}

    def _block(self, chunk: Chunk) -> Floats:
        estimate, site = self._estimate, chunk.site.codes
        model, common = estimate.model, estimate.model.design.common
        for kept, smooth in zip(self._outside, model.smooths, strict=True):
            values, spline = chunk.numbers[smooth.label], smooth.spline
            kept.append(values[(values < spline.low) | (values > spline.high)])
        rows = build_rows(model, estimate.setup, chunk, site)
        result = np.zeros((3, len(chunk)))
        result[0] = self.linear_predictor(rows)
        present = np.unique(site)
        if not self._interval:
            present = present[estimate.sites.null[present].any(axis=(1, 2))]
        for j in present:
            at = np.flatnonzero(site == j)
            dense = np.zeros((len(at), model.design.size))
            np.put_along_axis(dense, rows.index[:, at].T, rows.value[:, at].T, axis=1)
            if self._interval:
                result[1:, at] = mean_errors(estimate, j, dense[:, :common], dense[:, common:])
            if (lost := undetermined(dense[:, common:], estimate.sites.null[j])).any():
                result[:, at[lost]] = np.nan
                self._unknowable.add(estimate.names[j])
        return result
