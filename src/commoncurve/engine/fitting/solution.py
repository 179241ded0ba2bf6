"""Solve a working model: choose each curve's basis and smoothness, and find the coefficients."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from msgspec import structs
from scipy.linalg import block_diag

from commoncurve.engine.fitting import reml
from commoncurve.engine.fitting.mixed import RUNAWAY, as_mixed, best_prior, first_prior
from commoncurve.engine.fitting.noise import (
    SiteNoise,
    design_effect,
    score_dispersion,
    site_noise,
    weights_follow_outcome,
)
from commoncurve.engine.fitting.plan import Plan
from commoncurve.engine.fitting.working import Working
from commoncurve.engine.messages.rounds import Point, SiteValues
from commoncurve.engine.messages.totals import WorkingTotals
from commoncurve.errors import CommonCurveError, listing
from commoncurve.families.base import Reshaping
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.linalg.arrow import Schur
from commoncurve.model.smooths.basis import Basis, Candidates
from commoncurve.model.terms import LinearTerm

# A basis is nearly used up when the curve takes this share of its degrees of freedom.
USED_UP = 0.65
MIN_RESIDUAL_DEGREES = 2
MAX_TURNS = 8

# The ladder and the rung of each curve's basis.
Choices = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Reparameterisation:
    """The fitted basis: theta is `transform` times its coefficients.

    Each curve, and then each shared term, has one of the `blocks` of its columns. Row k of
    `penalties` is the diagonal of the penalty S_k there, whose lambda is `fixed[k]` or, if that is
    None, for REML to choose.
    """

    choices: Choices
    bases: list[Basis]
    transform: Floats
    blocks: list[slice]
    penalties: Floats
    fixed: list[float | None]

    @property
    def unpenalised(self) -> Bools:
        return self.penalties[[value != 0 for value in self.fixed]].sum(axis=0) == 0

    def reduce(self, schur: Schur | WorkingTotals) -> tuple[Floats, Floats]:
        """A and b in this basis."""
        matrix = self.transform.T @ schur.matrix @ self.transform
        return (matrix + matrix.T) / 2, self.transform.T @ schur.vector


@dataclass(frozen=True)
class Solved:
    """The penalised fit to the totals of a working model.

    `noise_factor` is how much noisier the scores proved than their dispersion and weights said.
    `recalibration` is that of a common intercept, where it is found from totals alone.
    """

    plan: Plan
    totals: WorkingTotals
    basis: Reparameterisation
    problem: reml.Problem
    fit: reml.PenalisedFit
    noise_factor: float
    recalibration: float = field(default=0.0, kw_only=True)

    @property
    def theta(self) -> Floats:
        return self.basis.transform @ self.fit.theta

    @property
    def penalty(self) -> Floats:
        """The diagonal of the sum of lambda S."""
        return self.fit.lambdas @ self.basis.penalties

    @cached_property
    def inverse(self) -> Floats:
        """H^-1 in the common columns, for H = A + sum(lambda S)."""
        return self.basis.transform @ self.fit.inverse @ self.basis.transform.T

    @property
    def edfs(self) -> list[float]:
        curves = self.basis.blocks[: len(self.basis.bases)]
        return [float(self.fit.influence[block].sum()) for block in curves]

    @property
    def used_up(self) -> list[bool]:
        pairs = zip(self.edfs, self.basis.blocks, strict=False)
        return [edf > USED_UP * (block.stop - block.start) for edf, block in pairs]

    @property
    def residual_degrees(self) -> float:
        return max(self.totals.rows - self.totals.rank - float(self.fit.influence.sum()), 1.0)

    @property
    def spare(self) -> float:
        """The share of the degrees of freedom left by the sites' own columns that theta leaves."""
        return self.residual_degrees / (self.totals.rows - self.totals.rank)

    @property
    def dispersion(self) -> float:
        model = self.plan.model
        if model.likelihood.quadratic:
            return self.fit.residual_squares / self.residual_degrees
        return model.likelihood.dispersion or score_dispersion(model, self.totals) / self.spare

    @property
    def noise(self) -> float:
        """Cov(b) over A, as REML took it to be."""
        return self.dispersion * design_effect(self.plan.model, self.totals) * self.noise_factor

    @property
    def density(self) -> float:
        """That of a quantile, as `fitting.density` takes it."""
        return self.totals.information / self.totals.sharpness

    @property
    def reshaping(self) -> Reshaping | None:
        """A better shape for the likelihood, if it has one."""
        totals, edf = self.totals, self.totals.rank + float(self.fit.influence.sum())
        explained = totals.explained + float(self.theta @ totals.vector)
        return self.plan.model.likelihood.reshaped(totals.shape_sums, totals.rows, edf, explained)

    @property
    def modelled(self) -> bool:
        """Whether the errors are to rest on the model's variance, and not on residuals."""
        model = self.plan.model
        return model.options.vcov == "model" and not weights_follow_outcome(model, self.totals)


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

    @cached_property
    def site_noise(self) -> SiteNoise:
        return site_noise(self.working, self.point.theta, self.dispersion, self.spare)

    def with_theta(self, theta: Floats) -> Point:
        return self.working.with_theta(theta)

    def newton_point(self, schur: Schur) -> Point:
        """The solution of other equations under the same penalty."""
        matrix, vector = self.basis.reduce(schur)
        theta = self.basis.transform @ reml.penalised_solve(matrix, vector, self.penalty)
        return Point(theta, SiteValues(values=schur.sites.coefficients(theta)))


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

    @property
    def density(self) -> float: ...


def solve(
    working: Working, noise_factor: float = 1.0, like: Solution | None = None, hold: bool = False
) -> Solution:
    """Choose the smoothness and any variances by REML, in turn until they agree.

    The smoothness is that of `like`, if given. With `hold`, the variances stay as they are.
    """
    plan, model, origin = (
        working.plan,
        working.plan.model,
        working.at.point.theta if working.at else None,
    )
    if model.options.mixed and working.prior is None:
        working = replace(working, prior=first_prior(working))
    found = solve_totals(plan, working.totals, origin, noise_factor, like)
    # The next Newton step will choose both again, so one turn serves it.
    turns, tolerance = (MAX_TURNS, 1e-7) if model.likelihood.quadratic else (1, 1e-4)
    for _ in range(0 if hold or working.prior is None else turns):
        assert working.prior is not None
        mixed, before = (
            as_mixed(working, found.basis.transform, found.problem, found.penalty),
            found,
        )
        working = replace(working, prior=best_prior(mixed, working.prior, tolerance))
        found = solve_totals(
            plan, working.totals, origin, noise_factor, like if turns > 1 else found
        )
        if np.isclose(found.fit.influence.sum(), before.fit.influence.sum(), rtol=1e-6):
            break
    totals = working.totals
    return Solution(plan, totals, found.basis, found.problem, found.fit, noise_factor, working)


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

    REML takes the noise in b to follow A. A quantile's does not: a stretch of the curve with no row
    near it has no information, but its scores are as large as any, and would pass for a signal. So
    REML is shown the same scores with the information spread evenly over the rows.
    """
    first = origin is None
    model, quadratic = plan.model, plan.model.likelihood.quadratic
    effect = design_effect(model, totals) * noise_factor
    # Least squares profiles its dispersion out. Other families' is known, or comes from the scores.
    squares = 2 * totals.loss - totals.explained if quadratic else 0.0
    scale = None if quadratic else score_dispersion(model, totals) * effect
    columns = totals.columns if like else plan.column_totals(totals.columns)
    even = None
    if plan.even_matrix is not None and origin is not None:
        matrix = plan.even_matrix * totals.information
        vector = totals.vector + (matrix - totals.matrix) @ origin
        even = structs.replace(totals, matrix=matrix, vector=vector)

    def attempt(choices: Choices) -> Solved:
        basis = like.basis if like else _reparameterise(plan, choices, columns, totals.rows)
        matrix, vector = basis.reduce(totals)
        degrees = totals.rows - totals.rank - int(basis.unpenalised.sum())
        if first:
            _check_determined(plan, totals, basis, matrix, degrees)
        problem = reml.Problem(matrix, vector, squares, basis.penalties, degrees / effect, scale)
        shown = problem
        if even is not None:
            matrix, vector = basis.reduce(even)
            shown = replace(problem, matrix=matrix, vector=vector)
        try:
            fit = reml.solve(shown, list(like.fit.lambdas) if like else basis.fixed)
            if shown is not problem:
                fit = replace(reml.solve(problem, list(fit.lambdas)), score=fit.score)
        except np.linalg.LinAlgError:
            raise CommonCurveError(
                "The data do not determine the curve at so small a penalty. Raise penalty=, or "
                "lower k=."
                if first or not model.options.mixed
                else RUNAWAY
            ) from None
        return Solved(plan, totals, basis, shown, fit, noise_factor)

    best = attempt(((0, 0),) * len(plan.candidates))
    for s, candidates in enumerate([] if like else plan.candidates):
        best = _choose(attempt, best, s, candidates)
    return best


def _choose(
    attempt: Callable[[Choices], Solved], start: Solved, s: int, candidates: Candidates
) -> Solved:
    """Climb each ladder of curve s while its basis is used up, and compare the tops by REML."""
    choices, tops = start.basis.choices, []
    for number, ladder in enumerate(candidates.ladders):
        for rung in range(len(ladder)):
            wanted = (*choices[:s], (number, rung), *choices[s + 1 :])
            solution = start if wanted == choices else attempt(wanted)
            if not solution.used_up[s]:
                break
        tops.append(solution)
    scores = np.array([solution.fit.score for solution in tops])
    near = np.flatnonzero(scores <= scores.min() + abs(candidates.slack))
    return tops[near[-1] if candidates.slack > 0 else near[0]]


def _reparameterise(plan: Plan, choices: Choices, totals: Floats, rows: int) -> Reparameterisation:
    """Join what each common term makes of its basis."""
    means = totals / rows
    bases = [c.ladders[i][j]() for c, (i, j) in zip(plan.candidates, choices, strict=True)]
    remaining, start = iter(bases), 0
    transforms, blocks, placed = [], [], []
    for term, columns in plan.model.common_parts:
        transform, penalties = term.reparameterise(next(remaining, None), means[columns], rows)
        transforms.append(transform)
        blocks.append(slice(start, start := start + transform.shape[1]))
        placed += [(blocks[-1], penalty) for penalty in penalties]
    diagonals = np.zeros((len(placed), start))
    for diagonal, (block, penalty) in zip(diagonals, placed, strict=True):
        diagonal[block] = penalty.diagonal
    fixed = [penalty.fixed for _, penalty in placed]
    transform = block_diag(np.zeros((0, 0)), *transforms)
    return Reparameterisation(choices, bases, transform, blocks, diagonals, fixed)


def _check_determined(
    plan: Plan, totals: WorkingTotals, basis: Reparameterisation, reduced: Floats, degrees: float
) -> None:
    """Refuse a model that leaves no rows or no noise, or has unpenalised columns that repeat."""
    model, design = plan.model, plan.model.design
    if degrees < MIN_RESIDUAL_DEGREES:
        raise CommonCurveError(
            f"Too few rows are left for the curve: each site has {design.size - design.common:,} "
            f"coefficient(s) of its own, and the largest has {plan.rows.max():,} row(s). Pass many "
            "numeric columns as sparse=, or give terms one coefficient for all sites with shared=, "
            "and let small sites borrow strength with intercept='random'."
        )
    # A spline's square is at most the spline of its squared coefficients, which gives its size.
    splines = totals.columns[: design.linear] * totals.information / totals.rows
    for smooth, columns in design.smooth_terms:
        if smooth.multiplier:
            splines[columns] = np.diag(totals.matrix)[columns]
    free, sizes = basis.unpenalised, np.concatenate([splines, totals.shared_squares])
    scale = np.maximum(sizes @ basis.transform[:, free] ** 2, 1e-300) ** -0.5
    values, vectors = np.linalg.eigh(reduced[np.ix_(free, free)] * np.outer(scale, scale))
    if (lost := values < 1e-10).any():
        labels: list[str] = []
        for (term, _), block in zip(model.common_parts, basis.blocks, strict=True):
            if isinstance(term, LinearTerm):
                labels += term.names
            else:
                labels += [f"s({term.name})"] * (block.stop - block.start)
        involved = np.array(labels)[free][np.abs(vectors[:, lost]).max(axis=1) > 1e-4].tolist()
        advice = " Centre any term that is nearly constant."
        raise CommonCurveError(
            f"The data do not determine {listing(dict.fromkeys(involved))}. Either it does not "
            "vary within sites, or other terms repeat it, or it has penalty=0 and too large a k."
            + (advice if model.options.intercept == "common" else "")
        )
    squares = 2 * totals.loss if model.likelihood.quadratic else totals.observed
    left = squares - (totals.explained if model.likelihood.quadratic else 0.0)
    if left <= 1e-29 * totals.outcome_squares + 1e-14 * squares:
        raise CommonCurveError(
            f"The outcome {model.formula.response.label!r} is constant at each site, or the "
            "linear terms give it exactly, so nothing is left for a curve."
            + (" Or one weight dwarfs all the others." if model.options.weights else "")
        )
