"""`Fits`: one model, fitted to each of many outcomes."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from commoncurve.data.columns.values import label
from commoncurve.data.sources import ReadOptions, open_source
from commoncurve.data.wide.outcomes import as_outcomes
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.stack import Stacks
from commoncurve.errors import CommonCurveError, CommonCurveWarning, listing, nearest
from commoncurve.inference.coefficients import coefficient_columns, reported
from commoncurve.inference.curve import curve_columns, reference_point, smooth_index
from commoncurve.inference.many import harmonising, tables
from commoncurve.inference.many.estimates import Unstacked
from commoncurve.model.names import ANY_OUTCOME
from commoncurve.model.options import as_names
from commoncurve.result import Fit
from commoncurve.run.carriers.blas import one_blas_thread
from commoncurve.storage import file as storage

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Fits(Mapping[str, Fit]):
    """What `fit_many` returns. It maps each outcome's name to its `Fit`, and holds no rows.

    Attributes:
        failed: The reason for each outcome that has no fit, such as one that is constant.
    """

    def __init__(self, stacks: Stacks) -> None:
        self.stacks, self.failed = stacks, stacks.failed
        self._parts = [Unstacked(stack, len(stacks.outcomes)) for stack in stacks.stacks]
        self._places = {
            name: (part, batch, k)
            for part in self._parts
            for batch in part.stack.batches
            for k, name in enumerate(batch.outcomes)
        }

    def tests(self, term: str | None = None, null: str = "flat") -> pd.DataFrame:
        """Test a term in each outcome, as `Fit.test_terms` does. The default is every curve.

        The outcomes whose `q_value` is under 0.05 are discoveries, of which 5% at most are expected
        to be false. `null="linear"` asks whether a curve bends.

        Examples:
            >>> fits = cc.fit_many("~ s(w)", rows, ["x", "y"], site="site")
            >>> fits.tests()[["outcome", "term", "q_value"]].round(3)
              outcome  term  q_value
            0       y  s(w)      0.0
            1       x  s(w)      0.0
        """
        with one_blas_thread():
            return tables.tests_table(self.stacks, self._parts, term, null)

    def curves(
        self,
        at: ArrayLike | None = None,
        level: float = 0.95,
        reference: float | str | None = None,
        derivative: int = 0,
        smooth: str | None = None,
        *,
        by: object = None,
    ) -> pd.DataFrame:
        """Each `outcome`'s `Fit.curve` in turn, without its band.

        Examples:
            >>> fits = cc.fit_many("~ s(w)", rows, ["x", "y"], site="site")
            >>> fits.curves([0.5]).round(2)
              outcome    w  estimate    se  lower  upper
            0       y  0.5     -0.47  0.12  -0.71  -0.23
            1       x  0.5      0.01  0.01  -0.01   0.03
        """

        def columns(estimate: Estimate) -> dict[str, np.ndarray]:
            s = smooth_index(estimate.model, smooth, None if by is None else label(by))
            anchor = reference_point(estimate, s, reference)
            return curve_columns(estimate, at, level, anchor, derivative, s, False, band=False)

        with one_blas_thread():
            return tables.stacked(self.stacks, self._parts, columns)

    def coefficients(self, level: float = 0.95) -> pd.DataFrame:
        """Each `outcome`'s `Fit.coefficients` in turn.

        Examples:
            >>> fits = cc.fit_many("~ s(w)", rows, ["x", "y"], site="site")
            >>> fits.coefficients().iloc[:2, :5].round(2)
              outcome site         term  estimate    se
            0       y    1  (Intercept)      0.95  0.05
            1       y    2  (Intercept)      0.98  0.05
        """
        with one_blas_thread():
            return tables.stacked(
                self.stacks, self._parts, lambda e: coefficient_columns(e, reported(e), level)
            )

    def harmonise(
        self,
        data: Any,
        *,
        outcomes: Any = None,
        id: str | Sequence[str] | None = None,
        read: ReadOptions | None = None,
    ) -> pd.DataFrame:
        """The outcomes in `data`, with each site's shift and scale taken out, as ComBat does.

        The effects of the formula's terms stay in. The rows may be new people, at sites of the fit.
        `outcomes` holds the columns if `data` does not, and `id` is the fit's by default.

        Examples:
            >>> fits = cc.fit_many("~ s(w)", rows, ["x", "y"], site="site")
            >>> fits.harmonise(rows).head(2).round(2)
                 y     x
            0  2.4  0.61
            1  0.5 -0.67
        """
        if len(self._effects.sites) < 2:
            raise CommonCurveError("harmonise() aligns sites, and this fit has one. Set site=.")
        return self._adjusted(data, outcomes, id, read, as_scores=False)

    def z_scores(
        self,
        data: Any,
        *,
        outcomes: Any = None,
        id: str | Sequence[str] | None = None,
        read: ReadOptions | None = None,
    ) -> pd.DataFrame:
        """How many SDs each value lies from what its site and terms lead one to expect.

        The arguments are those of `harmonise`. The SD is that of a person who was not in the fit.

        Examples:
            >>> fits = cc.fit_many("~ s(w)", rows, ["x", "y"], site="site")
            >>> fits.z_scores(rows).std().round(1).to_dict()
            {'y': 1.0, 'x': 1.0}
        """
        return self._adjusted(data, outcomes, id, read, as_scores=True)

    def plot(self, count: int = 6, smooth: str | None = None, **options: Any) -> Figure:
        """Draw the `count` curves that are furthest from flat, with the `options` of `Fit.plot`.

        Examples:
            >>> fits = cc.fit_many("~ s(w)", rows, ["x", "y"], site="site")
            >>> figure = fits.plot(2)
        """
        from commoncurve.report.plots.many import shown, strongest

        return shown(strongest(self, self.tests(smooth), count, options | {"smooth": smooth}))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write versioned JSON, which `commoncurve.load` reads.

        Examples:
            >>> fits = cc.fit_many("~ s(w)", rows, ["x", "y"], site="site")
            >>> fits.save("fits.json")
        """
        storage.save(self.stacks, path)

    def __getitem__(self, name: str) -> Fit:
        if name not in self._places:
            reason = self.failed.get(name) or nearest(str(name), self).strip()
            raise NoSuchOutcome(f"There is no fit of {name!r}. {reason}".strip())
        part, batch, k = self._places[name]
        return Fit(part.estimate(batch, k))

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.stacks.outcomes if name in self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        formula = self._parts[0].stack.model.options.formula.removeprefix(f"`{ANY_OUTCOME}` ")
        rows, sites = max(p.rows.sum() for p in self._parts), max(len(p.rows) for p in self._parts)
        return f"<Fits {formula!r}: {len(self):,} outcomes, {rows:,} rows at {sites:,} site(s)>"

    @cached_property
    def _effects(self) -> harmonising.SiteEffects:
        return harmonising.site_effects(self.stacks)

    def _adjusted(
        self, data: Any, outcomes: Any, id: Any, read: ReadOptions | None, as_scores: bool
    ) -> pd.DataFrame:
        """The harmonised values or the z-scores, with the index of a pandas table."""
        source, effects = open_source(data, read or ReadOptions()), self._effects
        with as_outcomes(), one_blas_thread():
            ids = self.stacks.ids if id is None else as_names(id, "id")
            people, names = harmonising.new_people(self.stacks, source, outcomes, ids)
            values = harmonising.adjusted(self.stacks, effects, people, names, as_scores)
        alone = {effects.sites[j] for j in np.flatnonzero((effects.rows == 1).any(axis=0))}
        if alone := alone & {*people.chunk.site.labels}:
            message = f"Values at {listing(sorted(alone))} are NaN where the fit had one row there."
            warnings.warn(message, CommonCurveWarning, stacklevel=3)
        index = data.index if isinstance(data, pd.DataFrame) else None
        return pd.DataFrame(values.T, index, names, copy=False)


class NoSuchOutcome(CommonCurveError, KeyError):
    __str__ = CommonCurveError.__str__
