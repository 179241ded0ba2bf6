"""Solve a working model: choose each curve's basis and smoothness, and find the coefficients."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from commoncurve.arrays import Bools, Floats
from commoncurve.errors import CommonCurveError, listing
from commoncurve.fitting import reml
from commoncurve.fitting.noise import SiteNoise, design_effect, score_dispersion, site_noise
from commoncurve.fitting.plan import Plan
from commoncurve.fitting.working import Working
from commoncurve.linalg.arrow import Schur
from commoncurve.protocol.messages import Point, SiteValues
from commoncurve.smooths.basis import Basis, Candidates
from commoncurve.terms import LinearTerm

# A basis is nearly used up when the curve takes this share of its degrees of freedom.
USED_UP = 0.65
MIN_RESIDUAL_DEGREES = 2

# The ladder and the rung of each curve's basis.
Choices = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Reparameterisation:
    """The fitted basis: theta is `transform` times its coefficients.

    Common term t has the `blocks[t]` of its columns. Row k of `penalties` is the diagonal of the
    penalty S_k there, whose lambda is `fixed[k]` or, if that is None, for REML to choose.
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

    def reduce(self, schur: Schur) -> tuple[Floats, Floats]:
        """A and b in this basis."""
        matrix = self.transform.T @ schur.matrix @ self.transform
        return (matrix + matrix.T) / 2, self.transform.T @ schur.vector


@dataclass(frozen=True)
class Solution:
    """The penalised fit to a working model.

    `noise_factor` is how much noisier the scores proved than their dispersion and weights said.
    """

    working: Working
    basis: Reparameterisation
    problem: reml.Problem
    fit: reml.PenalisedFit
    noise_factor: float

    @property
    def plan(self) -> Plan:
        return self.working.plan

    @property
    def penalty(self) -> Floats:
        """The diagonal of the sum of lambda S."""
        return self.fit.lambdas @ self.basis.penalties

    @cached_property
    def point(self) -> Point:
        """Where the Newton step ends."""
        newton = self.working.newton
        if newton is self.working.informative:
            return self.with_theta(self.basis.transform @ self.fit.theta)
        return self.newton_point(newton.schur)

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
        return max(_degrees(self.working) - float(self.fit.influence.sum()), 1.0)

    @property
    def dispersion(self) -> float:
        likelihood = self.plan.model.likelihood
        if likelihood.quadratic:
            return self.fit.residual_squares / self.residual_degrees
        return likelihood.dispersion or score_dispersion(self.working) / self._spare

    @property
    def noise(self) -> float:
        """Cov(b) over A, as REML took it to be."""
        return self.dispersion * design_effect(self.working) * self.noise_factor

    @cached_property
    def site_noise(self) -> SiteNoise:
        return site_noise(self.working, self.point.theta, self.dispersion, self._spare)

    def with_theta(self, theta: Floats) -> Point:
        """Theta, with each site's best coefficients for it."""
        return Point(theta, SiteValues(values=self.working.newton.schur.sites.coefficients(theta)))

    def newton_point(self, schur: Schur) -> Point:
        """The solution of other equations under the same penalty."""
        matrix, vector = self.basis.reduce(schur)
        theta = self.basis.transform @ reml.penalised_solve(matrix, vector, self.penalty)
        return Point(theta, SiteValues(values=schur.sites.coefficients(theta)))

    @property
    def _spare(self) -> float:
        return self.residual_degrees / _degrees(self.working)


def solve(working: Working, noise_factor: float = 1.0, like: Solution | None = None) -> Solution:
    """Choose bases and lambdas by REML or, if given `like`, keep that solution's."""
    plan, likelihood = working.plan, working.plan.model.likelihood
    schur, effect = working.informative.schur, design_effect(working) * noise_factor
    # Least squares profiles its dispersion out. Other families' is known, or comes from the scores.
    squares = 2 * float(working.sums.loss.sum()) - schur.explained if likelihood.quadratic else 0.0
    scale = None if likelihood.quadratic else score_dispersion(working) * effect

    def attempt(choices: Choices) -> Solution:
        basis = like.basis if like else _reparameterise(plan, choices, working.means)
        matrix, vector = basis.reduce(schur)
        degrees = _degrees(working) - int(basis.unpenalised.sum())
        if working.at is None:
            _check_determined(working, basis, matrix, degrees)
        problem = reml.Problem(matrix, vector, squares, basis.penalties, degrees / effect, scale)
        try:
            fit = reml.solve(problem, list(like.fit.lambdas) if like else basis.fixed)
        except np.linalg.LinAlgError:
            raise CommonCurveError(
                "The data do not determine the curve at so small a penalty. Raise penalty=, or "
                "lower k=."
            ) from None
        return Solution(working, basis, problem, fit, noise_factor)

    best = attempt(((0, 0),) * len(plan.candidates))
    for s, candidates in enumerate([] if like else plan.candidates):
        best = _choose(attempt, best, s, candidates)
    return best


def _degrees(working: Working) -> float:
    """The rows, less the ranks of the sites' own columns."""
    return float(working.plan.rows.sum() - working.newton.schur.sites.rank.sum())


def _choose(
    attempt: Callable[[Choices], Solution], start: Solution, s: int, candidates: Candidates
) -> Solution:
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


def _reparameterise(plan: Plan, choices: Choices, means: Floats) -> Reparameterisation:
    """Join what each common term makes of its basis."""
    design, rows = plan.model.design, int(plan.rows.sum())
    bases = [c.ladders[i][j]() for c, (i, j) in zip(plan.candidates, choices, strict=True)]
    remaining, start = iter(bases), 0
    transforms, blocks, placed = [], [], []
    for term, columns in zip(design.terms, design.columns, strict=True):
        if term.scope == "common":
            transform, penalties = term.reparameterise(next(remaining, None), means[columns], rows)
            transforms.append(transform)
            blocks.append(slice(start, start := start + transform.shape[1]))
            placed += [(blocks[-1], penalty) for penalty in penalties]
    diagonals = np.zeros((len(placed), start))
    for diagonal, (block, penalty) in zip(diagonals, placed, strict=True):
        diagonal[block] = penalty.diagonal
    fixed = [penalty.fixed for _, penalty in placed]
    return Reparameterisation(choices, bases, block_diag(*transforms), blocks, diagonals, fixed)


def _check_determined(
    working: Working, basis: Reparameterisation, reduced: Floats, degrees: float
) -> None:
    """Refuse a model that leaves no rows or no noise, or has unpenalised columns that repeat."""
    plan, model, design = working.plan, working.plan.model, working.plan.model.design
    if degrees < MIN_RESIDUAL_DEGREES:
        raise CommonCurveError(
            f"Too few rows are left for the curve: each site has {design.size - design.common:,} "
            f"coefficient(s) of its own, and the largest has {plan.rows.max():,} row(s). Pass many "
            "numeric columns as sparse=, or give terms one coefficient for all sites with shared=."
        )
    free, gram = basis.unpenalised, working.newton.gram
    columns = basis.transform[:, free]
    unprojected = gram.layout.leading(gram.values.sum(axis=0), design.common)
    scale = np.maximum(((unprojected @ columns) * columns).sum(axis=0), 1e-300) ** -0.5
    values, vectors = np.linalg.eigh(reduced[np.ix_(free, free)] * np.outer(scale, scale))
    if (lost := values < 1e-10).any():
        labels: list[str] = []
        for term, block in zip(model.terms, basis.blocks, strict=False):
            curve = [f"s({term.label})"] * (block.stop - block.start)
            labels += term.names if isinstance(term, LinearTerm) else curve
        involved = np.array(labels)[free][np.abs(vectors[:, lost]).max(axis=1) > 1e-4].tolist()
        advice = " Centre any term that is nearly constant."
        raise CommonCurveError(
            f"The data do not determine {listing(dict.fromkeys(involved))}. Either it does not "
            "vary within sites, or other terms repeat it, or it has penalty=0 and too large a k."
            + (advice if model.options.intercept == "common" else "")
        )
    moments, outcome = working.sums.moments, plan.census.sums(model.formula.response.label)
    squares = 2 * working.sums.loss.sum() if moments is None else moments.observed.sum()
    left = squares - (working.newton.schur.explained if model.likelihood.quadratic else 0.0)
    if left <= 1e-29 * (outcome**2 / plan.rows).sum() + 1e-14 * squares:
        raise CommonCurveError(
            f"The outcome {model.formula.response.label!r} is constant at each site, or the "
            "linear terms give it exactly, so nothing is left for a curve."
            + (" Or one weight dwarfs all the others." if model.options.weights else "")
        )
