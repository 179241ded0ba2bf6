"""The mean of each new row or, where sites have no level, its ratio to others at its site."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from commoncurve.data.chunk import Chunk, Factor
from commoncurve.data.columns.codings import by_loose_spelling, loosely
from commoncurve.data.sources import Part, Source
from commoncurve.data.spread import Spread
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.messages.stacks import Directory
from commoncurve.engine.sites.rows import build_rows, recode
from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.inference.contrast import Contrast
from commoncurve.inference.curve import count_outside, say_outside
from commoncurve.inference.linear import RowErrors
from commoncurve.inference.prediction.new_rows import NewRows
from commoncurve.inference.quantiles import check_level
from commoncurve.inference.random_effects import with_new_site
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.linalg.groups import gathered_places, members
from commoncurve.model.events import with_event_column
from commoncurve.model.formula.syntax import GROUPING


@dataclass(frozen=True)
class Asked:
    """The arguments of `Fit.predict`."""

    interval: bool
    scale: str
    level: float
    unseen: str
    times: ArrayLike | None
    risk: bool

    def __post_init__(self) -> None:
        check_level(self.level)
        if self.scale not in ("response", "link"):
            raise CommonCurveError(f"scale must be 'response' or 'link', not {self.scale!r}.")
        if self.unseen not in ("error", "nan"):
            raise CommonCurveError(f"unseen must be 'error' or 'nan', not {self.unseen!r}.")


@dataclass
class Seen:
    """What to warn of: values `outside` each range, and the `sites` met, some `unknowable`."""

    outside: Counter[tuple[str, float, float]] = field(default_factory=Counter)
    unknowable: set[str] = field(default_factory=set)
    sites: set[int] = field(default_factory=set)

    def merge(self, other: "Seen") -> None:
        self.outside.update(other.outside)
        self.unknowable |= other.unknowable
        self.sites |= other.sites


class Predictor(NewRows):
    """Gives so many `outputs` for each row: here the linear predictor, its error and its degrees.

    A level that is not reported is left out. That compares a row with one at its site that has
    each curve and each number at its mean, and each factor at its baseline.

    Where a row has several values, `along` is the column that tells them apart.
    """

    along: dict[str, Any] | None = None

    def __init__(self, estimate: Estimate, source: Source, asked: Asked) -> None:
        self.asked, self._serves_new = asked, estimate.model.serves_new_sites
        self.outputs = 3 if asked.interval else 1
        predictors = estimate.model.formula.predictors
        super().__init__(self._serving(estimate), source, predictors, every_row=True)

    def results(self, seen: Seen, spread: Spread | None) -> Iterator[Floats]:
        """Arrays (`outputs`, rows) of all the rows in turn, with NaN for no prediction."""
        if spread is None:
            yield from self._streamed(self.parts, seen)
            return
        for found, theirs in spread(self._gathered, self.parts, self.schema):
            seen.merge(theirs)
            yield from found

    def shown(self, found: Floats) -> Floats | pd.DataFrame:
        """An array, or with intervals a table whose limits are symmetric on the link scale."""
        family, response = self._estimate.model.family, self.asked.scale == "response"
        back = family.mean if response else np.asarray
        if not self.asked.interval:
            return back(found[0])
        table = Contrast.with_errors(*found).columns(self.asked.level, back)
        if response:  # By the delta method.
            table["se"] = found[1] * np.abs(family.slope(found[0]))
        return pd.DataFrame(table, copy=False)

    def table(self, found: Floats) -> pd.DataFrame:
        """As `shown`, but always a table, whose index gives each line's row."""
        shown = self.shown(found)
        table = shown if isinstance(shown, pd.DataFrame) else self.long({"estimate": shown.ravel()})
        return with_event_column(table, self._estimate.model)

    def long(self, columns: dict[str, Floats]) -> pd.DataFrame:
        """A table with each row's values in turn."""
        each = len(next(iter((self.along or {"": [0]}).values())))
        rows = np.arange(len(columns["estimate"]) // each)
        points = {name: np.tile(values, len(rows)) for name, values in (self.along or {}).items()}
        return pd.DataFrame(points | columns, index=rows.repeat(each), copy=False)

    def surprises(self, seen: Seen) -> Iterator[str]:
        """A sentence for values beyond a range, and one for rows that have no prediction."""
        if message := say_outside(seen.outside):
            yield message
        if seen.unknowable:
            withheld = self._estimate.from_study
            why = "the site withheld" if withheld else "the site's rows did not determine"
            yield (
                f"Some predictions at {listing(sorted(seen.unknowable))} are NaN, because they "
                f"need a coefficient that {why}. See coefficients()."
            )

    def _serving(self, estimate: Estimate) -> Estimate:
        return with_new_site(estimate, self.asked.level) if self._serves_new else estimate

    def _gathered(self, first: int, parts: list[Part]) -> tuple[list[Floats], Seen]:
        return list(self._streamed(parts, seen := Seen())), seen

    def _streamed(self, parts: list[Part], seen: Seen) -> Iterator[Floats]:
        """A chunk at a time, unless sparse columns are read for a whole part."""
        model = self._estimate.model
        for part in parts:
            start, chunks = 0, self.chunks(part)
            for some in [list(chunks)] if model.extra else ([chunk] for chunk in chunks):
                count = sum(len(chunk) + sum(chunk.dropped.values()) for chunk in some)
                result = np.full((self.outputs, count), np.nan)
                for block in self.blocks(part, (self._coded(chunk, seen) for chunk in some)):
                    seen.outside.update(count_outside(model.bounded, block.numbers))
                    places = block.rows - start
                    for output, values in zip(result, self._block(block, seen), strict=True):
                        output[places] = values
                yield result
                start += count

    def _coded(self, chunk: Chunk, seen: Seen) -> Chunk:
        """The rows that can be predicted, with their sites and levels in the fit's coding."""
        estimate = self._estimate
        labels = chunk.site.labels
        places = self._names.places(labels)
        for code in np.unique(chunk.site.codes[places[chunk.site.codes] < 0]):
            places[code] = self._place_of_absent(labels[code], seen)
        kept = places[chunk.site.codes] >= 0
        for label, factor in chunk.factors.items():
            if label.startswith(GROUPING):
                self._check_groups(label, factor)
            elif self.asked.unseen == "nan":
                known = Directory(estimate.model.levels[label]).places(factor.labels)
                kept &= known[factor.codes] >= 0
        chunk = chunk if kept.all() else chunk.take(np.flatnonzero(kept))
        if (self.asked.interval or self.asked.times is not None) and not estimate.model.extra:
            chunk = chunk.moved(gathered_places(chunk.site.codes))  # A block then has few sites.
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

    def _place_of_absent(self, name: str, seen: Seen) -> int:
        """The place for a site with no rows in the fit: the last, for a new one, or -1 for NaN."""
        names = self._estimate.names
        alike = self._spellings.get(loosely(name))
        if self._serves_new and alike is None:
            return len(names)
        if name in self._estimate.accounts.used:
            seen.unknowable.add(name)
        elif self.asked.unseen == "error":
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

    def _block(self, chunk: Chunk, seen: Seen) -> Floats:
        """The `outputs` of some coded rows."""
        rows, eta = self._linear(chunk, seen)
        if not self.asked.interval:
            return eta[None]
        return np.array([eta, *np.where(np.isnan(eta), np.nan, rows.of_all())])

    def _linear(self, chunk: Chunk, seen: Seen) -> tuple[RowErrors, Floats]:
        """The rows, and their predictors with NaN where they are not determined."""
        estimate = self._estimate
        rows = build_rows(estimate.model, estimate.setup, chunk, chunk.site.codes)
        rows.value[rows.own : rows.own + len(estimate.model.family.unreported)] = 0.0
        eta, each = self.linear_predictor(rows), RowErrors(estimate, rows, self.asked.level)
        doubtful = np.flatnonzero(each.lost if estimate.groups else self._has_null[rows.site])
        for j, at in members(rows.site[doubtful]) if len(doubtful) else ():
            if (lost := each.undetermined(j, doubtful[at])).any():
                eta[doubtful[at[lost]]] = np.nan
                seen.unknowable.add(estimate.names[j])
        return each, eta

    @cached_property
    def _has_null(self) -> Bools:
        return np.asarray(self._estimate.sites.null.any(axis=(1, 2)))
