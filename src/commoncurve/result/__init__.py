"""`Fit`: the result that users hold. It adds words, pictures and a file to the numbers."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from msgspec import structs

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError
from commoncurve.inference.queries import Queries
from commoncurve.storage import file as storage

if TYPE_CHECKING:
    from collections.abc import Iterator
    from contextlib import AbstractContextManager

    import pandas as pd
    import pyarrow as pa
    from matplotlib.axes import Axes

    from commoncurve.data.spread import Spread
    from commoncurve.report.references import Reference
    from commoncurve.report.view import Tables
    from commoncurve.result.many import Fits


class Fit(Queries):
    """A fitted model. It holds summaries and no rows, so it can be saved and shared.

    The examples of its methods go on from this one.

    Examples:
        >>> import commoncurve as cc
        >>> rows = cc.simulate("boosting", n=2000, sites=4).data
        >>> fit = cc.fit("y ~ s(w) + x", rows, site="site")
        >>> fit
        <Fit 'y ~ s(w) + x': 2,000 rows at 4 site(s), edf 17.7>
    """

    def summary(
        self, level: float = 0.95, reference: Reference = None, margins: Tables = None
    ) -> str:
        """The fit in words and short tables. `reference` may map each variable to its own value.

        A surface needs one for both of its variables. `margins` is a table of `margins()`, or a
        list of them, to show as well.

        Examples:
            >>> print(fit.summary().splitlines()[0])
            y ~ s(w) + x
        """
        from commoncurve.report.sections import summary
        from commoncurve.report.view import View

        return summary(View(self, level, reference, margins))

    def plot(self, kind: str = "curve", *, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw the `"curve"`, a `"forest"` of a term, or the `"residuals"`.

        Curves are drawn from the 1st to the 99th percentile of their variable, unless `span="all"`.
        Curves by group are drawn together, and `"difference"` draws the level `by=` less the level
        `against=`. `"sites"` draws each site's random curve, and `"departures"` how each differs
        from a curve that all share. `"margins"` draws standardised means, from `data=` and
        `values=`, or a Cox model's survival at `times=`. `"funnel"` draws the `profile` of `data=`.
        For a Cox model, `"survival"` draws curves with the numbers at risk in `data=`, and
        `"schoenfeld"` the scaled residuals of a `term=` against time.

        `"surface"` draws the contours of a `te()` term, and takes `smooth`, `reference`, `level`
        and `scale` as `surface()` does. It is the default for a fit that has no curve.

        `"lags"` draws the effect of one value `at` along the lags, or the curve at one `lag`.

        Residuals are the outcome less its fit, Pearson's for events and counts, martingale
        residuals for a Cox model, and standardised scores for a quantile.

        Examples:
            >>> fit.plot(reference=0.5).get_xlabel()
            'w'
        """
        from commoncurve.report.plots import plot

        return plot(self, kind, ax, options)

    def report(
        self,
        path: str | os.PathLike[str],
        level: float = 0.95,
        reference: Reference = None,
        margins: Tables = None,
        profile: pd.DataFrame | None = None,
        contrast: pd.DataFrame | None = None,
    ) -> None:
        """Write one self-contained HTML file, with the arguments of `summary`.

        `profile` is a table of `profile()`, to show with its funnel, and `contrast` one of
        `contrast()`.

        Long tables are cut at 2,000 lines. Of many curves or terms, the six that depart most are
        drawn. A factor of over four levels has its curves tested only for being flat.

        Examples:
            >>> fit.report("report.html", reference=0.5)
        """
        from commoncurve.report.sections import report
        from commoncurve.report.view import View
        from commoncurve.storage.atomic import write_atomically

        view = View(self, level, reference, margins, profile, contrast)
        write_atomically(path, report(view).encode())

    def save(self, path: str | os.PathLike[str], *, baselines: bool = True) -> None:
        """Write versioned JSON, which `commoncurve.load` reads.

        A Cox model's baselines hold the times of its events, as a Kaplan-Meier curve does. With
        `baselines=False` the file has none, and gives hazard ratios but no risks.

        The file has a checksum and no pickle, and its large arrays are compressed without loss. It
        grows with the sites, their terms and any imputations.

        Examples:
            >>> fit.save("fit.json")
        """
        family = self.estimate.model.family
        storage.save(self.estimate if baselines else family.without_baselines(self.estimate), path)

    @property
    def competing(self) -> Fit | None:
        """The fit to the event that `Surv(..., competing=)` names, for its own hazard ratios."""
        if (other := self.estimate.competing) is None:
            return None
        this = structs.replace(self.estimate, competing=None)
        return Fit(structs.replace(other, competing=this, ids=this.ids))

    def _spreading(self, executor: Any) -> AbstractContextManager[Spread]:
        from commoncurve.run.carriers.choice import open_spread

        return open_spread(executor)

    def _write(self, path: str | os.PathLike[str], tables: Iterator[pa.Table]) -> None:
        from commoncurve.storage.streams import write_stream

        write_stream(path, tables)

    def __repr__(self) -> str:
        formula, sites = self.estimate.model.options.formula, len(self.estimate.names)
        edf = f", edf {self.edf:.1f}" if self.edfs else ""
        return f"<Fit {formula!r}: {self.n_used:,} rows at {sites:,} site(s){edf}>"

    def _repr_html_(self) -> str:
        from commoncurve.report.sections import notebook
        from commoncurve.report.view import View

        return notebook(View(self))


def load(path: str | os.PathLike[str]) -> Fit | Fits:
    """Read what `Fit.save` or `Fits.save` wrote.

    An edited or damaged file is refused. One of format 1 has no checksum, and is refused only if
    its values are impossible.

    Examples:
        >>> fit.save("fit.json")
        >>> cc.load("fit.json").n_used
        2000
    """
    from commoncurve.result.many import Fits

    return Fit(found) if isinstance(found := storage.load(path), Estimate) else Fits(found)


def load_one(path: str | os.PathLike[str]) -> Fit:
    if not isinstance(found := storage.load(path), Estimate):
        raise CommonCurveError(f"{os.fspath(path)!r} holds the fits of many outcomes, and not one.")
    return Fit(found)
