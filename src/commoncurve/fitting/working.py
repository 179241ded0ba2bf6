"""Combine the sites' cross-products into one penalised least-squares fit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from commoncurve.arrays import Bools, Floats
from commoncurve.errors import CommonCurveError, listing
from commoncurve.fitting.plan import Plan
from commoncurve.fitting.reml import Solved, System, solve
from commoncurve.linalg.arrow import Elimination, eliminate, pooled_system
from commoncurve.protocol.messages import OwnCoefficients, Point, SiteProducts
from commoncurve.smooths.basis import Basis, Candidates

# A basis is nearly used up when the curve takes this share of its degrees of freedom.
USED_UP = 0.65
MIN_DEGREES = 2

# The ladder and the rung of each smooth's basis.
Choices = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Frame:
    """The fitted basis, as in `Summaries`."""

    choices: Choices
    bases: list[Basis]
    transform: Floats
    widths: list[int]
    penalties: Floats

    @property
    def blocks(self) -> list[slice]:
        edges = np.cumsum([0, *self.widths]).tolist()
        return list(map(slice, edges[:-1], edges[1:]))


@dataclass(frozen=True)
class Solution:
    """A fit to one round of cross-products. `degrees` is rows less the sites' own ranks.

    `runaway` marks the named coefficients, by site, that a shared term is driving to infinity.
    """

    products: SiteProducts
    own: Elimination
    frame: Frame
    system: System
    solved: Solved
    degrees: float
    runaway: Bools | None = None

    @property
    def theta(self) -> Floats:
        return self.frame.transform @ self.solved.theta

    @property
    def inverse(self) -> Floats:
        """H^-1 in the common columns."""
        return self.frame.transform @ self.solved.inverse @ self.frame.transform.T

    @property
    def penalty(self) -> Floats:
        """The diagonal of the sum of lambda S."""
        return self.solved.lambdas @ self.frame.penalties

    @property
    def edfs(self) -> list[float]:
        return [float(self.solved.influence[block].sum()) for block in self.frame.blocks]

    @property
    def residual_degrees(self) -> float:
        return max(self.degrees - float(self.solved.influence.sum()), 1.0)

    @property
    def used_up(self) -> list[bool]:
        sizes = self.frame.widths
        return [edf > USED_UP * size for edf, size in zip(self.edfs, sizes, strict=True)]

    def point(self, theta: Floats | None = None) -> Point:
        """Theta, by default the fitted one, with each site's best coefficients for it."""
        theta = self.theta if theta is None else theta
        return Point(theta, OwnCoefficients(values=self.own.alone - self.own.gain @ theta))


def whole(pieces: Floats) -> Floats:
    """Sum an array over each site's random pieces."""
    return pieces[:, 0] if pieces.shape[1] == 1 else pieces.sum(axis=1)


def combine(
    plan: Plan, products: SiteProducts, earlier: Solution | None = None, hold: bool = False
) -> Solution:
    """Choose each basis and its smoothness, and solve.

    Bases start from the `earlier` solution's. With `hold`, its choices and lambdas stand.
    """
    model, design = plan.model, plan.model.design
    gram, rhs = whole(products.gram), whole(products.rhs)
    own = eliminate(design.layout, gram, rhs, design.common)
    matrix, vector = pooled_system(design.layout, gram, rhs, own)
    squares = float(products.squares.sum() - np.vdot(own.alone, rhs[:, design.common :]))
    unprojected = design.layout.leading(gram.sum(axis=0), design.common)
    total = int(plan.rows.sum())
    degrees = float(total - own.rank.sum())
    means = products.totals.sum(axis=(0, 1)) / total
    fixed = [None if s.penalty is None else s.penalty * total for s in model.formula.smooths]
    if hold and earlier:
        fixed = list(earlier.solved.lambdas)

    def attempt(choices: Choices) -> Solution:
        frame = make_frame(plan, choices, means)
        reduced = frame.transform.T @ matrix @ frame.transform
        free = frame.penalties[[value != 0 for value in fixed]].sum(axis=0) == 0
        _check_degrees(plan, degrees - free.sum())
        _check_identified(plan, frame, reduced, unprojected, free)
        if (
            squares
            <= 1e-29 * (total * np.mean(plan.setup.base**2)) + 1e-14 * products.squares.sum()
        ):
            raise CommonCurveError(
                f"The outcome {model.formula.response.label!r} is constant at each site, or the "
                "linear terms give it exactly, so nothing is left for a curve."
            )
        scale = model.family.scale
        system = System(
            (reduced + reduced.T) / 2,
            frame.transform.T @ vector,
            squares,
            frame.penalties,
            (degrees - free.sum()) / plan.design_effect,
            scale * plan.design_effect if scale else None,
        )
        try:
            return Solution(products, own, frame, system, solve(system, fixed), degrees)
        except np.linalg.LinAlgError:
            raise CommonCurveError(
                "The data do not determine the curve at so small a penalty. Raise penalty=, or "
                "lower k=."
            ) from None

    best = attempt(earlier.frame.choices if earlier else ((0, 0),) * len(plan.candidates))
    for s, candidates in enumerate([] if hold else plan.candidates):
        best = _choose(attempt, best, s, candidates)
    return best


def _choose(
    attempt: Callable[[Choices], Solution], start: Solution, s: int, candidates: Candidates
) -> Solution:
    """Find the best basis for smooth s, never a coarser one than at the start."""
    choices, tops = start.frame.choices, []
    for number, ladder in enumerate(candidates.ladders):
        for rung in range(choices[s][1], len(ladder)):
            wanted = (*choices[:s], (number, rung), *choices[s + 1 :])
            solution = start if wanted == choices else attempt(wanted)
            if not solution.used_up[s]:
                break
        tops.append(solution)
    scores = np.array([solution.solved.score for solution in tops])
    near = np.flatnonzero(scores <= scores.min() + abs(candidates.slack))
    return tops[near[-1] if candidates.slack > 0 else near[0]]


def make_frame(plan: Plan, choices: Choices, means: Floats) -> Frame:
    """Join the bases. A curve that does not carry the level loses its constant, and is centred.

    `means` are the means of the design's columns over the rows.
    """
    design = plan.model.design
    bases = [c.ladders[i][j]() for c, (i, j) in zip(plan.candidates, choices, strict=True)]
    transforms, diagonals = [], []
    for s, (basis, columns) in enumerate(zip(bases, design.smooths, strict=True)):
        centred = s > 0 or plan.model.options.intercept == "site"
        transform = basis.transform[:, int(centred) :]
        transforms.append(transform - means[columns] @ transform if centred else transform)
        diagonals.append(basis.penalty[None, int(centred) :])
    return Frame(
        choices,
        bases,
        block_diag(*transforms, np.eye(design.shared)),
        [transform.shape[1] for transform in transforms],
        np.pad(block_diag(*diagonals), ((0, 0), (0, design.shared))),
    )


def _check_degrees(plan: Plan, degrees: float) -> None:
    if degrees < MIN_DEGREES:
        design = plan.model.design
        raise CommonCurveError(
            f"Too few rows are left for the curve: each site has {design.size - design.common:,} "
            f"coefficient(s) of its own, and the largest has {plan.rows.max():,} row(s). Pass many "
            "numeric columns as sparse=, or give terms one coefficient for all sites with shared=."
        )


def _check_identified(
    plan: Plan, frame: Frame, reduced: Floats, unprojected: Floats, free: np.ndarray
) -> None:
    """Refuse unpenalised directions that the sites' own columns, or each other, explain."""
    columns = frame.transform[:, free]
    scale = np.maximum(((unprojected @ columns) * columns).sum(axis=0), 1e-300) ** -0.5
    values, vectors = np.linalg.eigh(reduced[np.ix_(free, free)] * np.outer(scale, scale))
    if (lost := values < 1e-10).any():
        smooths, design = plan.model.formula.smooths, plan.model.design
        labels = np.repeat([f"s({s.variable.label})" for s in smooths], frame.widths).tolist()
        labels = np.array(labels + design.names[: design.shared])[free]
        involved = labels[np.abs(vectors[:, lost]).max(axis=1) > 1e-4].tolist()
        raise CommonCurveError(
            f"The data do not determine {listing(dict.fromkeys(involved))}. Either it does not "
            "vary within sites, or other terms repeat it, or it has penalty=0 and too large a k."
            + " Centre any term that is nearly constant."
            * (plan.model.options.intercept == "common")
        )
