"""Matched sets, by the exact likelihood of which rows of a set were its cases, given how many were.

With p = E[Y] and C = Cov(Y) under that law, a set has the gradient U'(y - p) and the Hessian U'CU.
Its level is given the information D = sum p (1 - p), as D m m' for the mean row m: see
`stratified`.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING

import numpy as np
from msgspec import structs

from commoncurve.engine.sites.expansion import Expansion, Predictors
from commoncurve.engine.sites.rows import Rows
from commoncurve.engine.sites.scores import RowScores
from commoncurve.errors import CommonCurveError, listing
from commoncurve.families.classes import Classes, cell_of
from commoncurve.families.outcomes import Events
from commoncurve.families.stratified import SiteExpansion, Stratified
from commoncurve.families.wording.hazards import MatchedWording
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.linalg.conditional import conditional
from commoncurve.linalg.groups import group_sums
from commoncurve.linalg.site_products import add_lower
from commoncurve.model.coding import EVERY_TERM
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.placing import with_likelihood

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from commoncurve.engine.fitting.census import Census
    from commoncurve.engine.fitting.estimate import Estimate
    from commoncurve.engine.messages.residuals import ResidualsRequest
    from commoncurve.inference.margins.measures import Mean
    from commoncurve.model.options import Options

# A set's recursions hold four tables of its rows times its cases.
MAX_TABLE = 10_000_000


@dataclass(frozen=True)
class SetExpansion(SiteExpansion):
    @cached_property
    def _products(self) -> tuple[Floats, Floats]:
        """U and (C + w w' / D) U, where w is the rows' `information`."""
        rows, weights = self.rows, self.information
        design = rows.dense(self.at.model.design.size)
        pulled = conditional(rows.sites.edges, self.at.y, self.at.eta, design)[2]
        sums, totals = group_sums(rows.site, design, 0, weights), np.bincount(rows.site, weights)
        return design, pulled + (weights / totals[rows.site])[:, None] * sums[rows.site]

    def add_gram(self, out: Floats, factors: Floats | None = None) -> None:
        """Any `factors` are alike within a set, since no row has a weight."""
        (design, pulled), sites = self._products, self.rows.sites
        pulled = pulled if factors is None else factors[:, None] * pulled
        add_lower(out.reshape(len(out), -1), sites.heads, sites.edges, design, pulled)

    def scores(self, information: Floats, corrected: bool) -> SetScores:
        return SetScores(self, information)


class SetScores(RowScores):
    def add_modelled(self, out: Floats, variances: Floats) -> None:
        self.here.add_gram(out, variances / self.here.information)


class SetClasses(Classes):
    def add(self, rows: Rows, here: Expansion, eta: Floats) -> None:
        """A case is compared only with its own set, so a level counts where it is not the whole."""
        super().add(rows, here, eta)
        sites, case = np.unique(rows.site), here.at.y > 0
        for term, start in self.factors:
            size = prod(term.shape)
            place = (2 * np.searchsorted(sites, rows.site) + case) * size + cell_of(term, rows)
            counts = np.bincount(place, minlength=2 * len(sites) * size).reshape(-1, 2, size)
            elsewhere = counts.sum(axis=2, keepdims=True) > counts
            self.sums.cells[sites, :, start : start + size] *= elsewhere[:, ::-1]


class Cases(Events):
    def classes(self, request: ResidualsRequest) -> Classes:
        return SetClasses(request, lambda y: [y > 0])


class MatchedSets(Stratified):
    outcome = Cases()
    domain = "A case must be 1, and a control 0."
    wording = MatchedWording(
        "conditional logistic", "the log odds of {response}", "log odds", "odds ratio", "residual"
    )

    def check_options(self, options: Options) -> None:
        """The exact likelihood has no weights, and no sandwich."""
        given = {
            "intercept=": options.intercept != "site",
            "random effects": options.random or parse_formula(options.formula).groups,
            "sparse=": options.sparse,
            "weights=": options.weights,
            "strata=": options.strata,
            "cluster=": options.cluster_column,
            f"vcov={options.vcov!r}": options.vcov not in ("robust", "model", "likelihood"),
        }
        if refused := [name for name, value in given.items() if value]:
            raise CommonCurveError(
                f"family='conditional_logistic' takes no {listing(refused)}. It has the matched "
                "sets as site=, one coefficient for each term, and the errors of its likelihood."
            )

    def site_is_set(self) -> bool:
        return True

    def placed(self, options: Options, named_sites: bool) -> Options:
        if not (options.site or named_sites):
            raise CommonCurveError("family='conditional_logistic' needs the matched sets as site=.")
        return structs.replace(with_likelihood(options), shared=(EVERY_TERM,))

    def impossible(self, y: Floats) -> Bools:
        return (y != 0) & (y != 1)

    def idle_sites(self, census: Census) -> dict[str, str]:
        """A set of cases alone, or of controls alone, says nothing."""
        names, rows = census.survey.names, census.survey.counts.rows
        cases = census.sums(census.formula.response.label)
        largest = (tables := rows * cases * (cases < rows)).argmax()
        if tables[largest] > MAX_TABLE:
            raise CommonCurveError(
                f"The set {names[largest]!r} has {cases[largest]:,.0f} cases in {rows[largest]:,} "
                "rows, too many for the exact likelihood. Sets so large suit family='binomial'."
            )
        idle = np.flatnonzero((cases == 0) | (cases == rows))
        if len(idle) == len(names):
            raise CommonCurveError("No matched set has both a case and a control.")
        return {names[j]: "no controls in set" if cases[j] else "no cases in set" for j in idle}

    def expand(self, rows: Rows, at: Predictors) -> SetExpansion:
        loss, means, _ = conditional(rows.sites.edges, at.y, at.eta, np.zeros((len(at.y), 0)))
        score, information = at.y - means, np.maximum(means * (1 - means), 1e-12)
        return SetExpansion(rows, at, loss, score, information, score, information, 0.0)

    def measure(self, estimate: Estimate, times: ArrayLike | None, risk: bool, rmst: bool) -> Mean:
        raise CommonCurveError("Matched sets give odds ratios, but no risks to average.")

    def check_totals(self) -> None:
        raise CommonCurveError("A matched set's number of cases is given, so it has no profile.")
