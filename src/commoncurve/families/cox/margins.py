"""The mean of some rows' survival, risk or restricted mean, at given times. See `incidence`."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import block_diag, eye_array

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError, listing
from commoncurve.families.cox.baselines import is_product_limit
from commoncurve.families.cox.coverage import MAX_EMPTY, MAX_MISSED, Coverage
from commoncurve.families.cox.incidence import Incidence, Steps, checked_times
from commoncurve.inference.averages import Linearised
from commoncurve.inference.linear import mean_levels
from commoncurve.inference.margins.measures import Mean, RowValues
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.arrow import batches, covariance_roots
from commoncurve.linalg.groups import members
from commoncurve.linalg.lattice import on_lattice


@dataclass(frozen=True)
class _Sums:
    """Over a site's rows, s r times the `lines` (G, C, L, K) and times the `values` (G, C, T)."""

    steps: Steps
    lines: Floats
    values: Floats


class SurvivalScale(Mean):
    """What a table of survival needs beside its values, which a study's sites have averaged."""

    along = "time"

    def __init__(self, estimate: Estimate, times: Floats, risk: bool, rmst: bool) -> None:
        """A value and its complement add up to `_whole`: 1, or the time since the origin."""
        super().__init__(estimate)
        self.points = self._times = times
        self.name = [["survival", "risk"], ["restricted mean", "time lost"]][rmst][risk]
        self.count, self.limits, self._risk = len(times), {}, risk
        self._whole = times if rmst else np.ones(self.count)

    def interval(self, values: Floats, half: Floats) -> Floats:
        """The scale is log(-log(p)), for a survival or an area's share of the time p."""
        whole = np.resize(self._whole, len(values))
        alive = 1 - values / whole if self._risk else values / whole
        ends = np.nan_to_num(alive, nan=1.0) ** np.exp(half / (whole * alive * np.log(alive)))
        return whole * (1 - ends if self._risk else ends)


class MeanSurvival(SurvivalScale):
    """Each site's baselines add errors of their own, and take their mean rows from the gradient."""

    def __init__(self, estimate: Estimate, times: ArrayLike, risk: bool, rmst: bool) -> None:
        """The origin is 0, or the earliest entry before it."""
        super().__init__(estimate, checked_times(estimate, times), risk, rmst)
        each = [cause.extras.baselines for cause in estimate.causes]
        self.idle = ~np.array([[(t[:1] <= self._times.max()).any() for t in b.times] for b in each])
        self.idle |= self.idle[0]
        self._origin = min(0.0, *(spans[0, 0] for spans in each[0].spans)) if rmst else None
        self._whole = self._whole - (self._origin or 0.0)
        # One site's average is the usual estimate, whose bias is a small part of its error.
        self._share = 0.0 if is_product_limit(estimate.model) else 1 - 1 / len(estimate.names)
        self._sums: dict[int, _Sums] = {}

    def of_rows(self, setting: int, site: Ints, eta: Floats, weights: Floats) -> RowValues:
        """Where a site's rows times its steps exceed one batch, a lattice stands in for them."""
        found, spreads, order = [], [], []
        for j, at in members(site):
            sums, nodes, spread = self._site(j), eta[:, at], eye_array(len(at), format="csr")
            if self._batches(len(at), sums)[1:] and (few := on_lattice(nodes))[0].size < nodes.size:
                nodes, spread = few
            found.append(self._add(sums, setting, nodes, weights[at] @ spread))
            spreads.append(spread)
            order.append(at)
        values, *slopes = np.hstack(found)
        return RowValues(
            (self._whole - values).T if self._risk else values.T,
            self._sign * np.array(slopes).mT,
            block_diag(spreads, format="csr")[np.argsort(np.concatenate(order))],
        )

    def _batches(self, rows: int, sums: _Sums) -> list[slice]:
        """`Incidence` holds about 16 arrays of rows by steps or times."""
        return batches(rows, 16 * (len(sums.steps.at) + self.count))

    @property
    def _sign(self) -> float:
        return -1.0 if self._risk else 1.0

    def _site(self, j: int) -> _Sums:
        if j not in self._sums:
            steps = Steps.of(self._estimate, j, self._times, self._origin)
            shape = (self.settings, len(steps.levels))
            lines = np.zeros((*shape, len(steps.basis), len(steps.at)))
            self._sums[j] = _Sums(steps, lines, np.zeros((*shape, self.count)))
        return self._sums[j]

    def _add(self, sums: _Sums, setting: int, eta: Floats, weights: Floats) -> Floats:
        """Add rows of one site. Return their values and each cause's slopes, (1 + C, rows, T)."""
        result = np.empty((1 + len(eta), len(weights), self.count))
        for part in self._batches(len(weights), sums):
            found = Incidence(sums.steps, eta[:, part], self._share)
            result[0, part], result[1:, part] = found.values, found.slopes
            scaled = self._sign * weights[part] * found.relative
            sums.lines[setting] += (scaled[:, None, None] @ found.lines)[:, :, 0]
            sums.values[setting] += scaled @ found.values
        return result

    def merge(self, other: Self) -> None:
        for j, sums in other._sums.items():
            self._site(j).lines[:] += sums.lines
            self._site(j).values[:] += sums.values

    def finished(self, cause: int, found: Linearised, weights: Floats) -> Linearised:
        """No comparison is between times, so the baselines' errors need only hold at each."""
        shape, split = (self.settings, self.count), found.common.shape[1]
        common, own = found.common.reshape(*shape, -1).copy(), found.own.copy()
        by_time, grams = own.reshape(*shape, *own.shape[1:]), np.zeros((*shape[::-1], shape[0]))
        for j, sums in self._sums.items():
            steps = sums.steps
            for part in batches(self.count, self.settings * len(steps.at) + 1):
                gradients = steps.basis.T[part] @ sums.lines[:, cause]
                gradients -= sums.values[:, cause, part, None]
                gradients *= (np.arange(len(steps.at)) < steps.upto[part, None]) / weights[
                    :, None, None
                ]
                taken = gradients @ steps.loadings[cause]
                common[:, part] -= taken[:, :, :split]
                by_time[:, part, j] -= taken[:, :, split:]
                gradients = gradients.swapaxes(0, 1) * np.sqrt(steps.variance[cause])
                grams[part] += gradients @ gradients.mT
        further = covariance_roots(grams).swapaxes(0, 1).reshape(len(own), -1)
        return replace(found, common=common.reshape(found.common.shape), own=own, further=further)

    def in_levels(self, cause: int, found: Linearised, levels: Floats) -> Floats:
        sites = np.arange(len(self._estimate.names))
        return levels - found.own[:, :, 0] @ mean_levels(self._estimate.causes[cause], sites)

    def withheld(self) -> str:
        tied = "clusters that span sites tie their baselines together"
        return tied if self._estimate.model.spanning else ""

    def alone(self, sites: int) -> Floats:
        self._share = 1 - 1 / sites
        return np.asarray(Coverage.of(self._estimate, self._times).empty[0], float)

    def notes(self, values: Floats, rows: Ints) -> list[str]:
        """On the rows at sites that had nobody at risk. Where that could matter, it is an error."""
        coverage, shares = Coverage.of(self._estimate, self._times), rows / rows.sum()
        free = values.reshape(-1, self.count).mean(axis=0) / np.where(self._whole, self._whole, 1)
        allowed = np.minimum(MAX_EMPTY * (free if self._risk else 1 - free), MAX_MISSED)
        empty, names = coverage.empty & (rows > 0)[:, None], np.array(self._estimate.names, object)
        if (over := shares @ empty > MAX_EMPTY).any() or empty.any():
            t = int((shares @ empty).argmax())
            text = (
                f"{rows[empty[:, t]].sum():,} row(s) lie at sites where nobody was at risk at "
                f"{self._times[t]:g}: {listing(names[empty[:, t]], 3)}."
            )
            if over.any():
                raise CommonCurveError(f"{text} Choose other times, or leave those rows out.")
        if (excess := shares @ coverage.missed - allowed).max() > 1e-12:
            missed = shares * coverage.missed[:, (late := int(excess.argmax()))]
            raise CommonCurveError(
                f"The risk by {self._times[late]:g} would be about {missed.sum():.2g} too low, for "
                f"the times when nobody was at risk at {listing(names[np.argsort(-missed)][:1])} "
                "or another site. Give the sites one baseline, with intercept='random'."
            )
        return [f"{text} They count as having no events meanwhile."] if empty.any() else []
