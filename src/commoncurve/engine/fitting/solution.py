"""Solve a working model: choose each curve's basis and smoothness, and find the coefficients."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from commoncurve.engine.fitting.basis import Choices, Reparameterisation, climb, reparameterise
from commoncurve.engine.fitting.determined import check_determined
from commoncurve.engine.fitting.even import evened
from commoncurve.engine.fitting.noise import (
    SiteNoise,
    design_effect,
    site_noise,
    weights_follow_outcome,
)
from commoncurve.engine.fitting.plan import Plan, Reshaping
from commoncurve.engine.fitting.working import Working
from commoncurve.engine.messages.rounds import Point, SiteValues
from commoncurve.engine.messages.totals import WorkingTotals
from commoncurve.engine.reml import search
from commoncurve.engine.reml.criterion import PenalisedFit, Problem
from commoncurve.engine.reml.mixed import RUNAWAY, as_mixed, best_prior, first_prior
from commoncurve.engine.reml.profile import ranges
from commoncurve.engine.variance import variance_of
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import Schur
from commoncurve.linalg.factors import Cholesky

# A basis is nearly used up when the curve takes this share of its degrees of freedom.
USED_UP = 0.65


@dataclass(frozen=True)
class Solved:
    """The penalised fit to the totals of a working model.

    `chosen` is the fit as REML saw it, which is `fit` unless the plan has an `even_matrix`. Its
    coefficients are then `gains` times as large: see `even`.
    `noise_factor` is how much noisier the scores proved than their dispersion and weights said.
    `recalibration` is that of a common intercept, where it is found from totals alone.
    """

    plan: Plan
    totals: WorkingTotals
    basis: Reparameterisation
    chosen: PenalisedFit
    fit: PenalisedFit
    noise_factor: float
    gains: Floats = field(kw_only=True)
    recalibration: float = field(default=0.0, kw_only=True)

    @property
    def theta(self) -> Floats:
        return self.basis.transform @ self.fit.theta

    @property
    def criterion(self) -> float:
        return self.chosen.criterion

    @cached_property
    def inverse(self) -> Floats:
        """H^-1 in the common columns, for H = A + sum(lambda S)."""
        return self.basis.transform @ self.fit.inverse @ self.basis.transform.T

    @property
    def edfs(self) -> list[float]:
        """The effective degrees of freedom of each curve, and then of each joint term."""
        count = len(self.plan.model.design.penalised_parts)
        return [float(self.fit.influence[block].sum()) for block in self.basis.blocks[:count]]

    @property
    def shares_used(self) -> list[list[float]]:
        """For each common part, how much of each margin's basis the fit takes."""
        parts, basis = self.plan.model.design.common_parts, self.basis
        each = zip(parts, basis.bases, basis.blocks, strict=True)
        return [part.shares_used(bases, self.fit.influence[at]) for (part, _), bases, at in each]

    @property
    def used_up(self) -> list[bool]:
        return [share > USED_UP for shares in self.shares_used for share in shares]

    @property
    def residual_degrees(self) -> float:
        return max(self.totals.rows - self.totals.rank - float(self.fit.influence.sum()), 1.0)

    @property
    def spare(self) -> float:
        """The share of the degrees of freedom left by the sites' own columns that theta leaves."""
        return self.residual_degrees / (self.totals.rows - self.totals.rank)

    @property
    def dispersion(self) -> float:
        return self.plan.model.family.dispersion.overall(self)

    @property
    def design_effect(self) -> float:
        return design_effect(self.plan.model, self.totals)

    @property
    def weights_follow_outcome(self) -> bool:
        return weights_follow_outcome(self.plan.model, self.totals)

    @property
    def noise(self) -> float:
        """Cov(b) over A, as REML took it to be."""
        return self.dispersion * self.design_effect * self.noise_factor

    @property
    def reshaping(self) -> Reshaping | None:
        """A better shape for the family, if it has one."""
        totals, edf = self.totals, self.totals.rank + float(self.fit.influence.sum())
        explained = totals.explained + float(self.theta @ totals.vector)
        return self.plan.model.family.reshaped(totals.shape_sums, totals.rows, edf, explained)

    @property
    def modelled(self) -> bool:
        """Whether the errors are to rest on the model's variance, and not on residuals."""
        return variance_of(self.plan.model.options).modelled(self)


@dataclass(frozen=True)
class Solution(Solved):
    """The same, with each site's sums, and so with its coefficients."""

    working: Working

    @cached_property
    def point(self) -> Point:
        """Where the Newton step ends."""
        newton = self.working.newton
        if newton is self.working.informative:
            return self.with_theta(self.theta)
        return self.newton_point(newton.schur)

    @property
    def reshaping(self) -> Reshaping | None:
        return self.plan.model.family.reshaped_by_site(self, super().reshaping)

    @cached_property
    def site_noise(self) -> SiteNoise:
        return site_noise(self.working, self.point.theta, self.dispersion, self.spare)

    def with_theta(self, theta: Floats) -> Point:
        return self.working.with_theta(theta)

    def newton_point(self, schur: Schur) -> Point:
        """The solution of other equations under the same penalty."""
        matrix, vector = self.basis.reduce(schur)
        with _refusing_singular(self.plan.model.options.mixed):
            theta = self.basis.transform @ Cholesky(matrix + self.fit.penalty).solve(vector)
        return Point(theta, SiteValues(values=schur.sites.coefficients(theta)))


class Stepped(Protocol):
    """What a family needs of any solution, to finish the fit."""

    @property
    def plan(self) -> Plan: ...

    @property
    def point(self) -> Point: ...


class SitesSolved(Protocol):
    """What steps and errors need of a `Solution`. A site that solves for itself has it too."""

    @property
    def working(self) -> Working: ...

    @property
    def point(self) -> Point: ...

    @property
    def site_noise(self) -> SiteNoise: ...

    @property
    def noise(self) -> float: ...


def solve(
    working: Working, noise_factor: float = 1.0, like: Solved | None = None, hold: bool = False
) -> Solution:
    """Choose the smoothness and any variances by REML.

    The smoothness is that of `like`, if given. With `hold`, the variances stay as they are. Bases
    are chosen at fixed variances, so the search is repeated if the new variances call for others.
    """
    plan, origin = working.plan, working.at.point.theta if working.at else None
    like = like or plan.smoothness
    if plan.model.options.mixed and working.prior is None:
        working = working.with_prior(first_prior(working))
    found = solve_totals(plan, working.totals, origin, noise_factor, like)
    for _ in range(0 if hold or working.prior is None else search.MAX_SCANS):
        assert working.prior is not None
        joint = like is None and found.chosen is found.fit
        spans = ranges(found.fit.problem, found.basis.fixed) if joint else {}
        mixed = as_mixed(working, found.basis.transform, found.fit, spans)
        prior, fit = best_prior(mixed, working.prior)
        stands = not joint or mixed.alike(working.prior, prior)
        working, before = working.with_prior(prior), found
        kept = replace(before, fit=fit) if stands else None
        found = solve_totals(plan, working.totals, origin, noise_factor, kept)
        same = found.basis.choices == before.basis.choices
        if stands or (same and abs(sum(found.fit.influence - fit.influence)) < 0.01):
            break
    parts = found.totals, found.basis, found.chosen, found.fit, noise_factor, working
    return Solution(plan, *parts, gains=found.gains)


def solve_totals(
    plan: Plan,
    totals: WorkingTotals,
    origin: Floats | None,
    noise_factor: float = 1.0,
    like: Solved | None = None,
) -> Solved:
    """Choose bases and lambdas by REML or, if given `like`, keep that solution's.

    The loss was expanded at the theta `origin`. The first working model has none, and is checked
    for what no fit could determine.
    """
    model, effect = plan.model, design_effect(plan.model, totals) * noise_factor
    squares, scale = model.family.dispersion.misfit(totals, effect)
    columns = totals.columns if like else plan.column_totals(totals.columns)
    even = None if plan.even_matrix is None or origin is None else evened(plan, totals, origin)

    def attempt(choices: Choices) -> Solved:
        """The fit in these bases."""
        basis = like.basis if like else reparameterise(plan, choices, columns, totals.rows)
        matrix, vector = basis.reduce(totals)
        degrees = totals.rows - totals.rank - int(basis.unpenalised.sum())
        if origin is None:
            check_determined(plan, totals, basis, matrix, degrees)
        shown = problem = Problem(matrix, vector, squares, basis.penalties, degrees / effect, scale)
        gains, fixed = np.ones(len(basis.blocks)), list(like.fit.lambdas) if like else basis.fixed
        if even is not None:
            (matrix, vector), gains = basis.reduce(even[0]), even[1]
            shown = replace(problem, matrix=matrix, vector=vector)
        gains = np.repeat(gains, [block.stop - block.start for block in basis.blocks])
        each = gains[[penalty.start for penalty in basis.penalties.each]]
        with _refusing_singular(
            bool(model.options.mixed or model.formula.groups) and origin is not None
        ):
            chosen = search.solve(shown, [v and v / g for v, g in zip(fixed, each, strict=True)])
            fit = chosen if even is None else PenalisedFit(problem, chosen.lambdas * each)
        return Solved(plan, totals, basis, chosen, fit, noise_factor, gains=gains)

    best = attempt(((0, 0),) * len(plan.candidates))
    for s, candidates in enumerate([] if like else plan.candidates):
        best = climb(attempt, best, s, candidates)
    return best


@contextmanager
def _refusing_singular(runaway: bool) -> Iterator[None]:
    """A + S is singular if S is too small or, in a `runaway`, variances have taken all of A."""
    try:
        yield
    except np.linalg.LinAlgError:
        small = "The data do not determine the curve at so small a penalty."
        raise CommonCurveError(
            RUNAWAY if runaway else f"{small} Raise penalty=, or lower k=."
        ) from None
