"""REML for the covariances of several grouping factors, from sparse cross-products.

The criterion is that of `mixed`, with log|F'GF + I| from `linalg.bordered`. With V the covariance
of the rows and P what estimating theta leaves of V^-1, its slope in a part's covariance is

    the sum over levels of X'PX - ss',   where s = X'Py.

Newton's method moves the covariances' roots, with the average information of Gilmour, Thompson and
Cullis (1995, Biometrics 51) for its Hessian. That takes one solve for each parameter.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from commoncurve.engine.reml.criterion import PenalisedFit, Problem
from commoncurve.engine.reml.mixed import LEAST_START, RUNAWAY
from commoncurve.engine.reml.profile import Range
from commoncurve.engine.reml.search import FLAT, descend
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.arrow import times
from commoncurve.linalg.bordered import Bordered, Inverse
from commoncurve.model.levels import Block, Part

MAX_STEPS = 100
# Every variance gains this share of a level's sampling variance, so that it can be inverted.
LEAST_VARIANCE = 1e-9


@dataclass(frozen=True)
class Component:
    """A random `part` of block `place`. Its random coefficients are `axes` @ u, as in `Mixed`.

    They are the last of the part's columns of F. The first are its `fixed` directions.
    """

    place: int
    block: Block
    part: Part
    fixed: Floats
    axes: Floats
    slots: Ints

    @property
    def whitened(self) -> slice:
        return slice(self.part.columns.stop - len(self.slots), self.part.columns.stop)

    @cached_property
    def moves(self) -> Floats:
        """The change in L for a unit of each parameter."""
        return 1.0 * (self.slots == np.arange(self.slots.max() + 1)[:, None, None])

    def of(self, vectors: Floats) -> Floats:
        """The part of (N, c) scores that is for each level's u, as (levels, r, c)."""
        block = self.block
        found = vectors[block.columns].reshape(block.count, block.width, -1)
        return times(self.axes.T, found[:, self.part.columns])

    def structured(self, matrix: Floats) -> Floats:
        """The nearest symmetric matrix that has the pattern of LL'."""
        pattern = np.maximum(self.moves, self.moves.mT)
        return np.tensordot(np.tensordot(pattern, matrix, 2) / pattern.sum(axis=(1, 2)), pattern, 1)


@dataclass(frozen=True)
class Priors:
    """Each block's F for its `fixed` coefficients alone, and the `components` that add to it."""

    fixed: list[Floats]
    components: list[Component]

    def covariances(self, roots: Sequence[Floats]) -> list[Floats]:
        """A level's sampling variance is 1 in standard units, plus that of any finer factors."""
        counts = np.array([each.block.count for each in self.components])
        units = 1 + (counts > counts[:, None]) @ np.array([np.vdot(root, root) for root in roots])
        return [
            L @ L.T + LEAST_VARIANCE * u * np.eye(len(L)) for L, u in zip(roots, units, strict=True)
        ]

    def inverse(self, gram: Bordered, covariances: Sequence[Floats], fixed: bool = True) -> Inverse:
        """S at these covariances or, with no `fixed`, that given the fixed coefficients."""
        roots = [root * fixed for root in self.fixed]
        for each, covariance in zip(self.components, covariances, strict=True):
            root = each.axes @ np.linalg.cholesky(covariance)
            roots[each.place][:, each.part.columns, each.whitened] = root
        return Inverse(gram, roots)


@dataclass(frozen=True)
class Search:
    """A working model: X'WX, X'WZ in the fitted basis, X'Wy, and the `problem` with no levels.

    The other fields are as in `Mixed`. `excess` is for the first block's levels.
    """

    priors: Priors
    gram: Bordered
    arms: Floats
    rhs: Floats
    problem: Problem
    lambdas: Floats
    spans: dict[int, Range]
    tolerance: float
    excess: Floats | None
    restriction: float

    def at(self, covariances: list[Floats]) -> "Evaluation":
        return Evaluation(self, covariances, self.priors.inverse(self.gram, covariances))


@dataclass(frozen=True)
class Evaluation:
    """The fit at some `covariances`, for which the `levels` have this inverse."""

    search: Search
    covariances: list[Floats]
    levels: Inverse

    @cached_property
    def loadings(self) -> Floats:
        """How the levels' coefficients fall as theta rises, (N, k)."""
        return self.levels.solve(self.search.arms)

    @cached_property
    def _free(self) -> Floats:
        return self.levels.solve(self.search.rhs)

    @cached_property
    def fit(self) -> PenalisedFit:
        search, problem = self.search, self.search.problem
        left = replace(
            problem,
            matrix=problem.matrix - search.arms.T @ self.loadings,
            vector=problem.vector - self._free @ search.arms,
            explained=problem.explained + float(self._free @ search.rhs),
        )
        return descend(PenalisedFit(left, search.lambdas), search.spans, search.tolerance**2)[0]

    @cached_property
    def coefficients(self) -> Floats:
        return self._free - self.loadings @ self.fit.theta

    @cached_property
    def arms(self) -> Floats:
        """X'V^-1 Z."""
        return np.asarray(self.search.arms - self.search.gram.matrix @ self.loadings)

    @cached_property
    def scores(self) -> list[Floats]:
        """Each component's s, (levels, r), over the noise's standard deviation."""
        search = self.search
        found = search.rhs - search.arms @ self.fit.theta - search.gram.matrix @ self.coefficients
        found /= np.sqrt(self.fit.problem.noise(self.fit.explained))
        return [each.of(found)[:, :, 0] for each in search.priors.components]

    @cached_property
    def left(self) -> Floats:
        """I - GC for the first block's levels."""
        gram = self.search.gram
        return np.eye(gram.width) - times(gram.top, self.levels.conditional)

    @cached_property
    def precision(self) -> Floats:
        """X'V^-1 X for the first block's levels."""
        left = self.left
        return times(left, self.search.gram.top - times(self.levels.through, left.mT))

    @cached_property
    def excess(self) -> Floats:
        """What a posterior that is not normal adds to that."""
        if self.search.excess is None:
            return np.zeros((1, *self.left.shape[1:]))
        return times(times(self.left, self.search.excess), self.left.mT)

    @cached_property
    def traces(self) -> list[Floats]:
        """Each component's sum of X'PX."""
        found = []
        for each, covariance in zip(self.search.priors.components, self.covariances, strict=True):
            if each.place:
                kept = self.levels.whitened[each.place - 1][:, each.whitened, each.whitened]
                back = np.linalg.inv(np.linalg.cholesky(covariance))
                total = back.T @ (np.eye(len(back)) - kept).sum(axis=0) @ back
            else:
                total = _within(each, self.precision)
            arms = each.of(self.arms).swapaxes(0, 1)
            flat = (len(arms), -1)
            spent = (arms @ self.fit.inverse).reshape(flat) @ arms.reshape(flat).T
            found.append(total - self.search.restriction * spent)
        return found

    @cached_property
    def units(self) -> list[float]:
        """For each component, the variance of a typical level's estimate before it is shrunken."""
        each = zip(self.search.priors.components, self.traces, strict=True)
        return [c.block.count * len(trace) / max(float(trace.trace()), 1e-300) for c, trace in each]

    @cached_property
    def slopes(self) -> list[Floats]:
        """The derivative of the criterion by each covariance."""
        each = zip(self.search.priors.components, self.traces, self.scores, strict=True)
        return [t - s.T @ s + (0 if c.place else _within(c, self.excess)) for c, t, s in each]

    @cached_property
    def criterion(self) -> float:
        total = self.fit.restricted(self.search.restriction) + self.levels.log_determinant
        excess = self.search.excess
        return float(total + (0.0 if excess is None else np.vdot(self.levels.conditional, excess)))

    def derivatives(self, roots: list[Floats]) -> tuple[Floats, Floats]:
        """The gradient and an approximate Hessian, in the parameters of these roots."""
        search, columns, gradient, sizes, bends = self.search, [], [], [], []
        for each, root, scores, slope in zip(
            search.priors.components, roots, self.scores, self.slopes, strict=True
        ):
            for move in each.moves:
                change = move @ root.T + root @ move.T
                columns.append(column := np.zeros(len(search.rhs)))
                within = column[each.block.columns].reshape(each.block.count, -1)
                within[:, each.part.columns] = scores @ change @ each.axes.T
                gradient.append(np.vdot(slope, change))
                sizes.append(np.vdot(scores @ change, scores))
            bends.append(2 * np.einsum("aik,ij,bjk->ab", each.moves, slope, each.moves))
        pulls = search.gram.matrix @ (working := np.column_stack(columns))
        common = self.arms.T @ working
        hessian = (
            pulls.T @ (working - self.levels.solve(pulls)) - common.T @ self.fit.inverse @ common
        )
        if not search.problem.scale:
            hessian -= np.outer(sizes, sizes) / search.problem.degrees
        start = 0
        for bend in bends:
            at = slice(start, start := start + len(bend))
            hessian[at, at] += bend
        return np.array(gradient), (hessian + hessian.T) / 2


def _within(component: Component, matrices: Floats) -> Floats:
    at = component.part.columns
    return component.axes.T @ matrices[:, at, at].sum(axis=0) @ component.axes


def best_roots(at: Evaluation, roots: list[Floats]) -> tuple[list[Floats], Evaluation, float]:
    """Step from the `roots` of `at`. Also how far they went, in squared standard errors."""
    search, first, released = at.search, at.criterion, 0
    for _ in range(MAX_STEPS):
        gradient, hessian = at.derivatives(roots)
        unit = np.sqrt(np.abs(np.diag(hessian)) + 1e-300)
        values, vectors = np.linalg.eigh(hessian / np.outer(unit, unit))
        step = -vectors @ (gradient / unit @ vectors / np.maximum(np.abs(values), FLAT)) / unit
        gain, trials = -float(gradient @ step), _rescaled(at, roots)
        if gain > search.tolerance:
            trials += [_moved(at, roots, step / 2**halvings) for halvings in range(12)]
        elif not trials and released < len(roots):
            trials, released = _released(at), released + 1
        search = replace(search, lambdas=at.fit.lambdas)
        for trial in trials:
            try:
                found = search.at(search.priors.covariances(trial))
                # A gain that small may be lost in the rounding of the criterion.
                if found.criterion < at.criterion + FLAT * (search.tolerance < gain < FLAT):
                    break
            except np.linalg.LinAlgError:
                continue
        else:
            return roots, at, max(first - at.criterion, 0.0)
        roots, at = trial, found
    raise CommonCurveError(RUNAWAY)


def _moved(at: Evaluation, roots: list[Floats], step: Floats) -> list[Floats]:
    """No root moves by more than twice the SD of a level's estimate."""
    components = at.search.priors.components
    steps = np.split(step, np.cumsum([len(each.moves) for each in components])[:-1])
    changes = [np.tensordot(s, each.moves, 1) for s, each in zip(steps, components, strict=True)]
    longest = max(np.vdot(c, c) / unit for c, unit in zip(changes, at.units, strict=True)) ** 0.5
    return [
        root + change / max(longest / 2, 1) for root, change in zip(roots, changes, strict=True)
    ]


def _rescaled(at: Evaluation, roots: list[Floats]) -> list[list[Floats]]:
    """Far off, the average information is a poor guide, and MacKay's (1992) update a good one."""
    ratios = list[float]()
    for now, trace, slope, unit in zip(at.covariances, at.traces, at.slopes, at.units, strict=True):
        ratio = 1 - float(np.vdot(slope, now)) / max(float(np.vdot(trace, now)), 1e-300)
        ratios.append(ratio if now.trace() > LEAST_START**2 * unit else 1.0)
    if min(ratios) > 2 / 3 and max(ratios) < 3 / 2:
        return []
    return [[root * np.sqrt(r) for root, r in zip(roots, np.clip(ratios, 1e-2, 1e4), strict=True)]]


def _released(at: Evaluation) -> list[list[Floats]]:
    """The slope in a root vanishes at zero. So try a variance there that would rather rise."""
    changes, search = [], at.search
    for each, slope, now, unit in zip(
        search.priors.components, at.slopes, at.covariances, at.units, strict=True
    ):
        values, vectors = np.linalg.eigh(each.structured(slope) * unit)
        flat = np.diag(vectors.T @ now @ vectors) < LEAST_START**2 * unit
        rising = vectors[:, flat & (values < -np.sqrt(search.tolerance * each.block.count) * 10)]
        changes.append(unit * each.structured(rising @ rising.T))
    pairs = list(zip(at.covariances, changes, strict=True))
    sizes = LEAST_START ** np.arange(1, 4 if any(change.any() for change in changes) else 1)
    return [[np.linalg.cholesky(now + size * change) for now, change in pairs] for size in sizes]
