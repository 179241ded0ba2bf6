"""The mean of each new row or, where sites have no level, its ratio to others at its site."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from commoncurve.data.chunk import Chunk, Factor
from commoncurve.data.columns.codings import by_loose_spelling, loosely
from commoncurve.data.sources import Part, Source
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.messages.stacks import Directory
from commoncurve.engine.sites.rows import Rows, build_rows, recode
from commoncurve.errors import CommonCurveError, CommonCurveWarning, listing, nearest
from commoncurve.inference.contrast import Contrast
from commoncurve.inference.curve import is_outside, outside_ranges
from commoncurve.inference.linear import RowErrors
from commoncurve.inference.prediction.new_rows import NewRows
from commoncurve.inference.quantiles import check_level
from commoncurve.inference.random_effects import with_new_site
from commoncurve.linalg.arrays import Floats
from commoncurve.model.formula.syntax import GROUPING


def predict(
    estimate: Estimate, source: Source, interval: bool, scale: str, level: float, unseen: str
) -> Floats | pd.DataFrame:
    """An array, or with `interval` a table whose limits are symmetric on the link scale."""
    if scale not in ("response", "link"):
        raise CommonCurveError(f"scale must be 'response' or 'link', not {scale!r}.")
    values, errors, degrees = Predictor(estimate, source, interval, level, unseen).run()
    family = estimate.model.family
    back = family.mean if scale == "response" else np.asarray
    if not interval:
        return back(values)
    table = Contrast.with_errors(values, errors, degrees).columns(level, back)
    if scale == "response":  # By the delta method.
        table["se"] = errors * np.abs(family.slope(values))
    return pd.DataFrame(table)


class Predictor(NewRows):
    """Gives the linear predictor, its error and degrees of freedom, and notes what to warn of.

    A level that is not reported is left out. That compares a row with one at its site that has
    each curve and each number at its mean, and each factor at its baseline.
    """

    outputs = 3

    def __init__(
        self, estimate: Estimate, source: Source, interval: bool, level: float, unseen: str
    ) -> None:
        check_level(level)
        if unseen not in ("error", "nan"):
            raise CommonCurveError(f"unseen must be 'error' or 'nan', not {unseen!r}.")
        model, self._interval, self._lenient = estimate.model, interval, unseen == "nan"
        self._serves_new = model.serves_new_sites
        estimate = with_new_site(estimate, level) if self._serves_new else estimate
        super().__init__(estimate, source, model.formula.predictors, every_row=True)
        self._outside: dict[str, list[Floats]] = {v: [np.zeros(0)] for v, *_ in model.bounded}
        self._unknowable, self._level = set[str](), level

    def run(self) -> Floats:
        """An array (`outputs`, rows), with NaN for the rows that have no prediction."""
        results = np.hstack([self._part(part) for part in self.parts])
        for message in self.surprises():
            warnings.warn(message, CommonCurveWarning, stacklevel=5)
        return results

    def _part(self, part: Part) -> Floats:
        chunks = list(self.chunks(part))
        result = np.full(
            (self.outputs, sum(len(c) + sum(c.dropped.values()) for c in chunks)), np.nan
        )
        for block in self.blocks(part, map(self._coded, chunks)):
            result[:, block.rows] = self._block(block)
        return result

    def surprises(self) -> Iterator[str]:
        """A sentence for values beyond a range, and one for rows that have no prediction."""
        outside = {label: np.concatenate(found) for label, found in self._outside.items()}
        if message := outside_ranges(self._estimate.model.bounded, outside):
            yield message
        if self._unknowable:
            withheld = self._estimate.from_study
            why = "the site withheld" if withheld else "the site's rows did not determine"
            yield (
                f"Some predictions at {listing(sorted(self._unknowable))} are NaN, because they "
                f"need a coefficient that {why}. See coefficients()."
            )

    def _coded(self, chunk: Chunk) -> Chunk:
        """The rows that can be predicted, with their sites and levels in the fit's coding."""
        estimate = self._estimate
        labels = chunk.site.labels
        places = self._names.places(labels)
        for code in np.unique(chunk.site.codes[places[chunk.site.codes] < 0]):
            places[code] = self._place_of_absent(labels[code])
        kept = places[chunk.site.codes] >= 0
        for label, factor in chunk.factors.items():
            if label.startswith(GROUPING):
                self._check_groups(label, factor)
            elif self._lenient:
                known = Directory(estimate.model.levels[label]).places(factor.labels)
                kept &= known[factor.codes] >= 0
        chunk = chunk.take(np.flatnonzero(kept))
        site = Factor(places[chunk.site.codes], [])
        return replace(recode(estimate.model, Directory(labels), chunk), site=site)

    def _check_groups(self, label: str, factor: Factor) -> None:
        """As with sites, a known group that is spelt otherwise is a slip, and no new group."""
        levels = self._estimate.model.levels[label]
        new = {factor.labels[code] for code in np.unique(factor.codes)}.difference(levels)
        spellings = by_loose_spelling(levels) if new else {}
        for name in sorted(new):
            if alike := spellings.get(loosely(name)):
                raise CommonCurveError(
                    f"The fit has not seen {name!r} in {label.removeprefix(GROUPING)!r}. "
                    f"Did you mean {alike!r}?"
                )

    def _place_of_absent(self, name: str) -> int:
        """The place for a site with no rows in the fit: the last, for a new one, or -1 for NaN."""
        names = self._estimate.names
        alike = self._spellings.get(loosely(name))
        if self._serves_new and alike is None:
            return len(names)
        if name in self._estimate.accounts.used:
            self._unknowable.add(name)
        elif not self._lenient:
            advice = " Only shared and random terms can serve a new site."
            raise CommonCurveError(
                f"The fit has not seen the site {name!r}."
                + (f" Did you mean {alike!r}?" if alike else nearest(name, names) or advice)
            )
        return -1

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """A known site in another letter case, or without its zeros, is a slip and no new site."""
        return by_loose_spelling(self._estimate.names)

    def _block(self, chunk: Chunk) -> Floats:
        model = self._estimate.model
        for label, kept in self._outside.items():
            beyond = (
                is_outside(chunk.numbers[v], *ends) for v, *ends in model.bounded if v == label
            )
            kept.append(chunk.numbers[label][np.any(list(beyond), axis=0)])
        return self._of_rows(build_rows(model, self._estimate.setup, chunk, chunk.site.codes))

    def _of_rows(self, rows: Rows) -> Floats:
        """Each row's predictor, its error and its degrees of freedom, (3, rows)."""
        estimate, site = self._estimate, rows.site
        rows.value[rows.own : rows.own + len(estimate.model.family.unreported)] = 0.0
        result = np.zeros((3, len(site)))
        result[0] = self.linear_predictor(rows)
        present, each = np.unique(site), RowErrors(estimate, rows, self._level)
        if not self._interval and estimate.groups:
            present = np.unique(site[each.lost])
        elif not self._interval:
            present = present[estimate.sites.null[present].any(axis=(1, 2))]
        for j in present:
            dense = rows.dense(estimate.model.design.size, at := np.flatnonzero(site == j))
            if self._interval:
                result[1:, at] = each.errors(j, at, dense)
            if (lost := each.undetermined(j, at, dense)).any():
                result[:, at[lost]] = np.nan
                self._unknowable.add(estimate.names[j])
        return result
