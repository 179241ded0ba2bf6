"""Decide which sites take part, and describe their rows alone."""

from dataclasses import dataclass, field, replace

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.copies import in_every_copy
from commoncurve.engine.fitting.derived import with_derived
from commoncurve.engine.fitting.estimate import Accounts
from commoncurve.engine.fitting.grouped.terms import with_cells
from commoncurve.engine.fitting.levels import agreed_levels, in_order
from commoncurve.engine.messages.exchange import Exchange, ask
from commoncurve.engine.messages.stacks import Directory, for_sites
from commoncurve.engine.messages.survey import Survey, SurveyRequest
from commoncurve.errors import CommonCurveError, listing
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.strata import Strata
from commoncurve.model.derived import Derived
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.formula.syntax import Formula
from commoncurve.model.options import Options

NO_EVENTS, ONLY_EVENTS = "no events at site", "only events at site"
MANY_SITES, MANY_SHARE = 3, 0.05


@dataclass(frozen=True)
class Census:
    """The `survey` covers the sites that take part, and `accounts` every site that was seen.

    `few_rounds` marks a study that is fitted from totals. The survey has no sums, and later rounds
    give only totals: see `fitting.summed`. `cells` has those with rows, for each group that is a
    pair of levels. With `swapped`, the competing event is the one to model. `derived` is as in
    `Model`. In one of so many `copies` of stacked imputations, the clusters are still those of all.
    """

    options: Options
    survey: Survey
    levels: dict[str, list[str]]
    accounts: Accounts
    few_rounds: bool
    cells: dict[str, Ints] = field(default_factory=dict)
    swapped: bool = False
    copies: int = 1
    derived: dict[str, Derived] = field(default_factory=dict)

    @property
    def formula(self) -> Formula:
        found = parse_formula(self.options.formula)
        if not (self.swapped and found.competing):
            return found
        return replace(found, response=found.competing, other=found.response)

    @property
    def plain_sums(self) -> dict[str, float]:
        """Those over all rows of the numeric variables, which tell one set of rows from another."""
        pairs = zip(
            self.survey.variables, self.survey.counts.sums.sum(axis=0).tolist(), strict=True
        )
        return {label: total for label, total in pairs if label not in self.derived}

    @property
    def cell_count(self) -> int:
        """The number of pairs of a site and a cluster."""
        return len(self.survey.cells) // self.copies

    @property
    def spanning(self) -> bool:
        """Whether some cluster, or with a survey's design some stratum, lies at several sites."""
        survey = self.survey
        if not self.options.strata:
            return len(survey.cells) > len(survey.clusters)
        return len(survey.layers) > len(np.unique(Strata(survey.units).of(survey.clusters)))

    def sums(self, label: str) -> Floats:
        """Each site's sum of a numeric variable, or of a text outcome's codes: its events."""
        survey = self.survey
        if label in survey.variables:
            return survey.counts.sums[:, survey.variables.index(label)]
        return self.outcome_counts() @ np.arange(len(self.levels[label]))

    def outcome_counts(self) -> Floats:
        """The rows at each site with each level of a text outcome."""
        names, levels = self.survey.names, self.levels[self.formula.response.label]
        counts = np.zeros((len(names) + 1, len(levels)))
        if self.survey.outcomes:
            sites, values, rows = zip(*self.survey.outcomes, strict=True)
            counts[Directory(names).places(sites), Directory(levels).places(values)] = rows
        return counts[:-1]

    def trials(self) -> Floats:
        """Each site's trials, of which a row is one unless it counts its non-events."""
        formula = self.formula
        if formula.non_events is None:
            return self.survey.counts.rows.astype(float)
        return self.sums(formula.response.label) + self.sums(formula.non_events.label)

    def offsets(self) -> Floats:
        """Each site's sum of the offsets."""
        sums = (self.sums(variable.label) for variable in self.formula.offsets)
        return sum(sums, np.zeros(len(self.survey.names)))

    def idle_cause(self, intercept: float) -> str:
        """Why a site with this infinite intercept is left out."""
        return NO_EVENTS if intercept < 0 else ONLY_EVENTS


def take_census(options: Options, few_rounds: bool) -> Exchange[Census]:
    """Survey the sites. Leave out those with no rows, and those that the family finds idle."""
    survey = yield from ask(SurveyRequest(names=[], options=options), Survey)
    if not survey.counts.rows.any():
        causes = listing(sorted({cause for _, cause, _ in survey.dropped}))
        raise CommonCurveError(
            f"Every row was dropped, for {causes}." if causes else "The data have no rows."
        )
    survey = for_sites(survey, in_order(survey.names))
    used = dict(zip(survey.names, survey.counts.rows.tolist(), strict=True))
    survey = for_sites(survey, [name for name in used if used[name]])
    levels, accounts = agreed_levels(options, survey), Accounts(used, survey.dropped)
    census = Census(options, survey, levels, accounts, few_rounds)
    if few_rounds:  # An idle site has counted no rows.
        return (yield from with_derived(census))
    idle = options.outcome_family.idle_sites(census)
    census = yield from without(census, in_every_copy(census, idle) if options.imputation else idle)
    return (yield from with_cells((yield from with_derived(census))))


def without(census: Census, causes: dict[str, str]) -> Exchange[Census]:
    """Drop sites, each for its cause. The rest are surveyed again, for their levels and knots."""
    options, survey, before = census.options, census.survey, census.accounts
    dropped = before.dropped + [(name, cause, before.used[name]) for name, cause in causes.items()]
    dropped.sort(key=lambda entry: (entry[1], entry[0] or ""))
    if causes:
        names = [name for name in survey.names if name not in causes]
        again = yield from ask(SurveyRequest(names=names, options=options), Survey)
        survey = structs.replace(again, units=survey.units)
    accounts = Accounts(before.used | dict.fromkeys(causes, 0), dropped)
    return Census(options, survey, agreed_levels(options, survey), accounts, census.few_rounds)


def small_sites_advice(accounts: Accounts) -> str:
    """A sentence, if many sites were left out because their own intercepts would be infinite."""
    count = sum(cause in (NO_EVENTS, ONLY_EVENTS) for _, cause, _ in accounts.dropped)
    if count < max(MANY_SITES, MANY_SHARE * len(accounts.used)):
        return ""
    return (
        f"{count:,} of {len(accounts.used):,} sites were left out, since their outcome never "
        "varies. With intercept='random' and shared='*', such small sites stay in."
    )
