"""Cox's partial likelihood for some whole sites, as Poisson rows with the baselines profiled out.

Row i has the relative risk r = s exp(eta). At event e, of weight w, those at risk have the total
S = sum(r) and the mean design row u_e, and the baseline hazard steps by w / S. So a row expects
mu = r * (the steps while it is at risk) events, and

    loss = sum_e w log S - sum_i s event eta,
    gradient = U'(s event - mu),
    Hessian = U' diag(mu) U - sum_e w u_e u_e'.

That Hessian knows nothing of a site's level. The rest of the fit expects an intercept at each site,
so it is given the information of the site's D events, as D m m' with m = U'mu / D. Eliminating the
intercept takes that out again exactly. A site with no events has D = 1 there and nothing else.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self, cast

import numpy as np

from commoncurve.engine.sites.rows import Rows, outcome
from commoncurve.errors import CommonCurveError
from commoncurve.families.distribution import LARGEST_PREDICTOR
from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.linalg.arrow import each_times
from commoncurve.linalg.risk_sets import RiskSets
from commoncurve.linalg.site_products import add_lower
from commoncurve.model.design import Model

if TYPE_CHECKING:
    from commoncurve.families.cox.family import Cox

# Times within this share of one another are tied: arithmetic on them leaves such differences.
ROUNDING = 1e-13


def later(one: Floats, other: Floats) -> Bools:
    """Whether each time in `one` comes after that in `other`, and is not tied with it."""
    return one > other + ROUNDING * np.abs(other)


def follow_up(model: Model, rows: Rows) -> tuple[Floats | None, Floats]:
    """Each row's time of entry, if it has one, and of its event or censoring."""
    start, stop, numbers = model.formula.start, model.formula.stop, rows.chunk.numbers
    assert stop is not None
    return numbers[start.label] if start else None, numbers[stop.label]


def competing_rows(model: Model, rows: Rows) -> Bools:
    """Marks those that end in a competing event."""
    if (other := model.formula.competing) is None:
        return np.zeros(len(rows.site), bool)
    numbers, factors = rows.chunk.numbers, rows.chunk.factors
    found = (numbers[other.label] if other.label in numbers else factors[other.label].codes) > 0
    if (found & (outcome(model, rows.chunk) > 0)).any():
        raise CommonCurveError(
            f"Some rows have both the event, {model.formula.response.label}, and the competing "
            f"one, {other.label}. Only the one that came first may count."
        )
    return found


def timed(model: Model) -> "Cox":
    return cast("Cox", model.family)


def risk_sets_of(model: Model, rows: Rows) -> RiskSets:
    key = (RiskSets, model.formula.response.label)
    if not isinstance(found := rows.chunk.cache.get(key), RiskSets):
        found = rows.chunk.cache[key] = timed(model).risk_sets(model, rows)
    return found


@dataclass(frozen=True)
class Hazards:
    """`relative` is r, `total` is S and `weights` is w, for a design of `size` columns.

    `eta` is taken about each site's largest, which is `top`.
    """

    rows: Rows
    sets: RiskSets
    size: int
    top: Floats
    eta: Floats
    relative: Floats
    total: Floats
    weights: Floats

    @classmethod
    def at(cls, rows: Rows, sets: RiskSets, size: int, eta: Floats) -> Self:
        top = np.maximum.reduceat(eta, sets.rows[:-1])
        eta = np.maximum(eta - np.repeat(top, np.diff(sets.rows)), -LARGEST_PREDICTOR)
        relative = rows.weighted(np.exp(eta))
        # Late entry is subtracted, which a wild trial step can round to less than the row's own.
        least = relative[sets.events] / sets.tied
        total = np.maximum(sets.at_risk(relative), least)
        weights = sets.tied_means(rows.weighted(np.ones(len(eta)))[sets.events])
        return cls(rows, sets, size, top, eta, relative, total, weights)

    @cached_property
    def sites(self) -> Ints:
        """The place in the request of each site here."""
        return self.rows.site[self.sets.rows[:-1]]

    @cached_property
    def run(self) -> Ints:
        """Each row's place among `sites`."""
        return np.repeat(np.arange(len(self.sites)), np.diff(self.sets.rows))

    @cached_property
    def spans(self) -> list[tuple[int, slice, slice]]:
        """Each site's place in the request, its rows and its events."""
        rows, events = (map(slice, b[:-1], b[1:]) for b in (self.sets.rows, self.sets.strata))
        return list(zip(self.sites.tolist(), rows, events, strict=True))

    @cached_property
    def steps(self) -> Floats:
        return self.weights / self.total

    @property
    def loss(self) -> Floats:
        """By row, though only its sum over a site means anything."""
        events, loss = self.sets.events, np.zeros(len(self.eta))
        loss[events] = self.weights * np.log(self.total) - self.rows.weighted(self.eta)[events]
        return loss

    @cached_property
    def expected(self) -> Floats:
        """Each row's mu."""
        return self.relative * self.sets.exposed(self.steps)

    @cached_property
    def information(self) -> Floats:
        """Each row's part in that of the intercept: its mu or, with no events, an even share."""
        idle = np.diff(self.sets.strata) == 0
        return self.expected + (idle / np.diff(self.sets.rows))[self.run]

    @cached_property
    def means(self) -> Floats:
        """Each event's u_e, (E, P)."""
        rows = self.rows
        return self.sets.sums(rows.index, rows.value, self.relative, self.size, 1 / self.total)

    @cached_property
    def centres(self) -> Floats:
        """Each site's m. With no events it says nothing of the site's slopes."""
        sums = np.zeros((len(self.sites), self.size))
        self.rows.design.by(self.run).add_to(sums, self.information)
        sums[np.diff(self.sets.strata) == 0, self.rows.common + 1 :] = 0.0
        return sums / np.bincount(self.run, self.information)[:, None]

    def with_more(self, weights: Floats) -> Self:
        """The same risk sets, with these further weights on their events."""
        return replace(self, weights=self.weights + weights)

    def add_hessian(self, out: Floats) -> None:
        """Add each site's Hessian and D m m' to the lower triangle of `out` (m, P * P)."""
        rows, size = self.rows, self.size
        rows.design.add_outer(out, np.arange(size) * size, self.expected)
        scale = np.sqrt(self.weights) / self.total
        scaled = self.sets.sums(rows.index, rows.value, self.relative, size, scale)
        add_lower(out, self.sites, self.sets.strata, scaled, scaled, -1.0)
        self._add_levels(out, self.information, self.centres)

    def add_spread(self, out: Floats, factors: Floats, first: int = 0) -> None:
        """The same sum, with a factor on each row, in the columns from `first` on.

        That is the sum over rows and events of factor * r * step * (u - c)(u - c)', c = u_e - m.
        """
        rows, sets, size = self.rows, self.sets, self.size - first
        design, relative = (
            rows.design.part(slice(rows.own if first else 0, None), first),
            self.relative,
        )
        out = out.reshape(len(out), -1)
        design.add_outer(out, np.arange(size) * size, factors * self.expected)
        sums = sets.sums(design.index, design.value, factors * relative, size, self.steps)
        halves, centres = self.steps * sets.at_risk(factors * relative) / 2, self.centres[:, first:]
        gaps = np.repeat(centres, np.diff(sets.strata), axis=0)
        np.subtract(self.means[:, first:], gaps, out=gaps)
        sums -= halves[:, None] * gaps
        add_lower(out, self.sites, sets.strata, gaps, sums, -1.0)
        add_lower(out, self.sites, sets.strata, sums, gaps, -1.0)
        self._add_levels(out, factors * (self.information - self.expected), centres)

    def _add_levels(self, out: Floats, weights: Floats, centres: Floats) -> None:
        """Add m m' times each site's sum of the rows' `weights`."""
        weighted = np.bincount(self.run, weights)[:, None] * centres
        add_lower(out, self.sites, np.arange(len(centres) + 1), weighted, centres)

    def leverages(self, inverse: Floats) -> tuple[Floats, Floats]:
        """The terms r * step * (x - x_e)' C (x - x_e), summed for each row and for each event.

        X holds a site's own columns, and C is its `inverse` (m, q, q). Half of each term, added as
        a further event, is Firth's adjustment to their score (Heinze and Schemper, 2001).
        """
        rows, sets, steps = self.rows, self.sets, self.steps
        index, value = rows.index[rows.own :] - rows.common, rows.value[rows.own :]
        means = sets.sums(index, value, self.relative, inverse.shape[1], 1 / self.total)
        pulled, forms = (
            each_times(inverse, self.sites[sets.stratum], means),
            rows.own_forms(inverse),
        )
        central = np.vecdot(pulled, means)
        crossed = np.take_along_axis(sets.exposed(steps, pulled).T, index, axis=0)
        others = sets.exposed(steps * central) - 2 * (crossed * value).sum(axis=0)
        by_event = steps * sets.at_risk(self.relative * forms) - self.weights * central
        return self.expected * forms + self.relative * others, by_event
