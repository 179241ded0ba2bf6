"""REML for many outcomes that share A and the penalties, so that b is a matrix (n, K).

Where REML has at most one lambda to choose, one `Profile` diagonalises H for every outcome:

    H^-1 = H0^-1 - D diag(g) D',   g = (exp(x) - 1) / (1 - d + d exp(x)),

with H0 at the anchor, D the profile's directions, and x each outcome's log(lambda / anchor).
Otherwise each outcome takes the whole search by itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Protocol

import numpy as np

from commoncurve.engine.reml import search
from commoncurve.engine.reml.criterion import PenalisedFit, Problem
from commoncurve.engine.reml.profile import GRID_STEP, Profile, ranges, vertex
from commoncurve.linalg.arrays import Floats, Ints


class ColumnFits(Protocol):
    """What `PenalisedFit` has, for each of n outcomes along the first axis."""

    @property
    def lambdas(self) -> Floats: ...

    @property
    def theta(self) -> Floats: ...

    @property
    def influence(self) -> Floats: ...

    def forms(self, rows: Floats) -> Floats:
        """u'H^-1 u for each outcome and each of the `rows` (r, K), as (n, r)."""

    def solve(self, vector: Floats) -> Floats:
        """H^-1 times one vector, (n, K)."""


class Searches(Protocol):
    """The fits of some outcomes, which are made no sooner than they are asked for."""

    def judged(self, k: int) -> tuple[float, Floats]:
        """The criterion and the influence of outcome k."""

    def take(self, places: Ints) -> ColumnFits: ...


class Solver:
    """All that the outcomes of a `problem` share. Its own b and c play no part."""

    def __init__(self, problem: Problem, fixed: Sequence[float | None]) -> None:
        self.problem, self.fixed, self.spans = problem, fixed, ranges(problem, fixed)

    def __call__(self, vectors: Floats, squares: Floats) -> Searches:
        if len(self.spans) > 1:
            return Apart(self, vectors, squares)
        return Together(self, vectors, squares, self._best(vectors, squares))

    @cached_property
    def anchored(self) -> PenalisedFit:
        return PenalisedFit(self.problem, search.anchors(self.fixed, self.spans))

    @cached_property
    def profile(self) -> Profile | None:
        each = (Profile(self.problem, self.anchored.lambdas, *at) for at in self.spans.items())
        return next(each, None)

    def _best(self, vectors: Floats, squares: Floats) -> Floats:
        """Each outcome's x: the lowest on the grid, and then that of ever closer parabolas."""
        if (profile := self.profile) is None:
            return np.zeros(len(vectors))
        problem, grid = replace(self.problem, squares=squares), profile.span.grid  # type: ignore[arg-type]
        whole = np.vecdot(vectors @ self.anchored.inverse, vectors)
        loads = np.square(vectors @ profile.directions)
        values = problem.misfit(whole - profile.gains(grid) @ loads.T)
        x, inner = profile.span.lowest(values + profile.determinants(grid)[:, None], search.FLAT)[
            :2
        ]
        step = GRID_STEP / 10
        near = [x - step, x, x + step]
        values = np.array(
            [problem.misfit(whole - np.vecdot(profile.gains(at), loads)) for at in near]
        )
        values += [profile.determinants(at) for at in near]
        return np.asarray(x + inner * step * vertex(values).clip(-5, 5))


@dataclass(frozen=True)
class Together:
    """The fits at these `x`, by the formula above."""

    solver: Solver
    vectors: Floats
    squares: Floats
    x: Floats

    @cached_property
    def _parts(self) -> tuple[Floats, Floats, Floats]:
        """H0^-1, D and g."""
        inverse, profile = self.solver.anchored.inverse, self.solver.profile
        if profile is None:
            return inverse, inverse[:, :0], np.zeros((len(self.x), 0))
        return inverse, profile.directions, profile.gains(self.x)

    @property
    def lambdas(self) -> Floats:
        found = np.tile(self.solver.anchored.lambdas, (len(self.x), 1))
        found[:, list(self.solver.spans)] *= np.exp(self.x)[:, None]
        return found

    @cached_property
    def theta(self) -> Floats:
        return self.solve(self.vectors)

    @cached_property
    def influence(self) -> Floats:
        _, directions, gains = self._parts
        moved = directions * (self.solver.problem.matrix @ directions)
        return self.solver.anchored.influence - gains @ moved.T

    @cached_property
    def _criteria(self) -> Floats:
        solver, anchored = self.solver, self.solver.anchored
        explained = np.vecdot(self.theta, self.vectors)
        found = replace(solver.problem, squares=self.squares).misfit(explained)  # type: ignore[arg-type]
        found += anchored.criterion - solver.problem.misfit(anchored.explained)
        return found + (solver.profile.determinants(self.x) if solver.profile else 0.0)

    def forms(self, rows: Floats) -> Floats:
        inverse, directions, gains = self._parts
        return np.vecdot(rows @ inverse, rows) - gains @ np.square(rows @ directions).T

    def solve(self, vector: Floats) -> Floats:
        inverse, directions, gains = self._parts
        return vector @ inverse - (gains * (vector @ directions)) @ directions.T

    def judged(self, k: int) -> tuple[float, Floats]:
        return self._criteria[k], self.influence[k]

    def take(self, places: Ints) -> "Together":
        return Together(self.solver, self.vectors[places], self.squares[places], self.x[places])


class Apart:
    def __init__(self, solver: Solver, vectors: Floats, squares: Floats) -> None:
        @cache
        def fit(k: int) -> PenalisedFit:
            own = replace(solver.problem, vector=vectors[k], squares=float(squares[k]))
            return search.solve(own, solver.fixed)

        self._fit = fit

    def judged(self, k: int) -> tuple[float, Floats]:
        return self._fit(k).criterion, self._fit(k).influence

    def take(self, places: Ints) -> "Listed":
        return Listed(list(map(self._fit, places.tolist())))


class Listed:
    def __init__(self, fits: list[PenalisedFit]) -> None:
        self._fits = fits
        self.lambdas, self.theta, self.influence = (
            np.array([getattr(fit, name) for fit in fits])
            for name in ("lambdas", "theta", "influence")
        )

    def forms(self, rows: Floats) -> Floats:
        return np.array([np.vecdot(rows @ fit.inverse, rows) for fit in self._fits])

    def solve(self, vector: Floats) -> Floats:
        return np.array([fit.inverse @ vector for fit in self._fits])
