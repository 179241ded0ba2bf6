"""A fit as the reader asked to see it, with the tables that several sections share."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from commoncurve.engine.fitting.assembly import REFUTED
from commoncurve.errors import CommonCurveError
from commoncurve.inference.paper_table import paper_table
from commoncurve.inference.quantiles import check_level
from commoncurve.model.terms import NaturalTerm
from commoncurve.report.curves import Curve, Groups, curves_by_term
from commoncurve.report.hypotheses import Hypotheses
from commoncurve.report.margins import Margins
from commoncurve.report.references import Reference, reference_values
from commoncurve.report.surfaces import Surface, surface_of
from commoncurve.report.text import clip, some

if TYPE_CHECKING:
    from commoncurve.inference.queries import Queries


INTERCEPT = "(Intercept)"

# One or more tables of `Fit.margins`.
Tables: TypeAlias = pd.DataFrame | Sequence[pd.DataFrame] | None


class Labels(NamedTuple):
    """The formula's linear terms: each site's `own`, `shared` by all, or `random`."""

    own: list[str]
    shared: list[str]
    random: list[str]


class View:
    """The arguments are those of `Fit.report`. A table is asked of the fit once, if at all.

    `words` are the family's, and are all that may differ by family. `attributable` stacks tables of
    `Fit.attributable`, under `smooth` and `reference`.
    """

    def __init__(
        self,
        fit: Queries,
        level: float = 0.95,
        reference: Reference = None,
        margins: Tables = None,
        profile: pd.DataFrame | None = None,
        contrast: pd.DataFrame | None = None,
        attributable: pd.DataFrame | None = None,
    ) -> None:
        if contrast is not None and "settings" not in getattr(contrast, "attrs", {}):
            raise CommonCurveError("contrast must be a table as fit.contrast() returns it.")
        self.profile, self.contrast, self.attributable = profile, contrast, attributable
        check_level(level)
        self.fit, self.estimate, self.model = fit, fit.estimate, fit.estimate.model
        self.options, self.words = self.model.options, self.model.family.wording
        self.level, self.sites, self.tests = level, len(self.estimate.names), Hypotheses(fit)
        self.references = reference_values(self.options.formula, reference)
        tables = margins if isinstance(margins, list | tuple) else [margins]
        self.margins = [] if margins is None else list(map(Margins.of, tables))

    def say(self, template: str) -> str:
        """One of the family's `words`, with the outcome's name filled in."""
        return self.words.fill(template, self.model)

    def scale(self, most: int = 200) -> str:
        """The units of curves and coefficients, with a name of at `most` this length."""
        return self.words.fill("{scale}", self.model, partial(clip, most=most))

    @cached_property
    def smooths(self) -> list[Curve | Groups]:
        """One for each `s()` of the formula."""
        anchors = [self.references.curves[term.label] for term in self.model.smooths]
        curves = [Curve(self.fit, s, self.level, anchor) for s, anchor in enumerate(anchors)]
        terms = [[curves[s] for s in places] for places in curves_by_term(self.model)]
        return [Groups(each) if each[1:] else each[0] for each in terms]

    @property
    def curves(self) -> list[Curve]:
        return [c for s in self.smooths for c in (s.curves if isinstance(s, Groups) else [s])]

    @property
    def groups(self) -> list[Groups]:
        return [smooth for smooth in self.smooths if isinstance(smooth, Groups)]

    @cached_property
    def surfaces(self) -> list[Surface]:
        pairs = zip(self.fit.surfaces, self.references.surfaces, strict=True)
        return [surface_of(self.fit, name, self.level, point) for name, point in pairs]

    @cached_property
    def coefficients(self) -> pd.DataFrame:
        return self.fit.coefficients(self.level)

    @cached_property
    def paper(self) -> pd.DataFrame:
        """`Fit.table`, which may be empty."""
        return paper_table(self.estimate, self.fit._reported, self.level)

    @cached_property
    def terms(self) -> pd.DataFrame:
        """The coefficients of the formula's terms but `ns()`, shared or at sites that were used."""
        table, keys = self.coefficients, ["site", "term"]
        kept = table["site"].isna() | table["site"].isin(self.estimate.names)
        splines = self.model.design.blocks(NaturalTerm)
        kept &= ~table["term"].isin([name for term, _ in splines for name in term.names])
        if len(selected := self.fit.selected()):
            chosen = pd.MultiIndex.from_frame(selected[keys])
            kept &= ~pd.MultiIndex.from_frame(table[keys]).isin(chosen)
        return table[kept]

    @cached_property
    def components(self) -> pd.DataFrame | None:
        """The variance components, if anything is random."""
        mixed = self.estimate.random or self.grouping
        return self.fit.variance_components(self.level) if mixed else None

    @cached_property
    def grouping(self) -> list[str]:
        """Each random term beside the site's, in words, with its number of levels."""
        found = []
        for term in (term for term in self.model.groups if term.random):
            names = ["the intercept" if t.label == INTERCEPT else t.label for t in term.terms]
            curves = len(term.terms) - sum(hasattr(t, "variables") for t in term.terms)
            names[len(names) - curves :] = [f"s({name})" for name in names[len(names) - curves :]]
            found.append(
                f"{some(names, 20)} for each of {len(term.cells):,} levels of {term.label}"
            )
        return found

    @cached_property
    def spread(self) -> pd.DataFrame:
        """The `site`, `rows`, `events` and residual `sd` of each site that was used."""
        estimate, sites = self.estimate, self.estimate.sites
        rows = [estimate.accounts.used[name] for name in estimate.names]
        sd = np.where(sites.residual_degrees >= 1, sites.dispersion, np.nan) ** 0.5
        events = np.nan if estimate.site_events is None else estimate.site_events
        return pd.DataFrame({"site": estimate.names, "rows": rows, "events": events, "sd": sd})

    @cached_property
    def labels(self) -> Labels:
        terms = [term for term, _ in self.model.design.linear_terms if term.written]
        random = [term.label for term in terms if term.scope == "site" and term.random]
        fixed = [term for term in terms if term.label not in random]
        own = [term.label for term in fixed if term.scope == "site"]
        shared = [term.label for term in fixed if term.scope == "common"]
        for term in (term for term in self.model.groups if not term.random):
            (own if term.by_site else shared).append(term.label)
        return Labels(own, shared, random)

    @property
    def vcov(self) -> str:
        """The estimator of the errors. Weights can refute the model's, which are then robust."""
        asked = self.options.vcov if self.options.robust else "model"
        return "robust" if REFUTED in self.estimate.notes else asked

    @property
    def has_intervals(self) -> bool:
        covariance = self.estimate.covariance
        return all(np.isfinite(covariance[c, c]).any() for c in self.model.design.smooths)

    @property
    def intercepts_apart(self) -> bool:
        """Whether random intercepts hold at zero of the sites' own terms, unlike their mean."""
        return self.options.intercept == "random" and bool(self.labels.own)

    def is_random(self, table: pd.DataFrame) -> pd.Series:
        """Marks the means and the shrunken estimates in a table that has a `term` column."""
        design = self.model.design
        return table["term"].isin([design.names[place] for place, _ in design.means])
