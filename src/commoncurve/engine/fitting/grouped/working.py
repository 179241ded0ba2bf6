"""The working model of a fit with groups, and its solution. See `fitting.working`."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.plan import Plan
from commoncurve.engine.fitting.quadrature import Shape
from commoncurve.engine.fitting.solution import Solved, solve_totals
from commoncurve.engine.messages.groups import Expanded, GroupsRequest, GroupTotals, SiteNumbers
from commoncurve.engine.messages.rounds import Point, SiteValues
from commoncurve.engine.messages.totals import WorkingTotals
from commoncurve.engine.reml import search
from commoncurve.engine.reml.groups import Evaluation, Priors, Search, best_roots
from commoncurve.engine.reml.profile import Range, ranges
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.bordered import Bordered, Inverse
from commoncurve.model.levels import Block


@dataclass(frozen=True)
class GroupWorking:
    """The `sums` for the loss expanded `at` a point, under `priors` with the covariances' `roots`.

    `levels` is their inverse, and `columns` has the common columns' totals.
    """

    plan: Plan
    blocks: list[Block]
    at: Expanded | None
    sums: GroupTotals
    columns: Floats
    shape: Shape | None
    priors: Priors
    roots: list[Floats]
    levels: Inverse

    @property
    def gram(self) -> Bordered:
        return self.levels.gram

    @property
    def point(self) -> Floats:
        return np.zeros(len(self.sums.gradient)) if self.at is None else self.at.point

    def weights(self, block: Block) -> Floats:
        """Each level's sum of W."""
        return self.sums.weights[block.columns].reshape(block.count, -1).max(axis=1, initial=1e-300)

    def times(self, vector: Floats) -> Floats:
        """U'WU times it."""
        sums, (theta, rest) = self.sums, np.split(vector, [len(self.columns)])
        return np.append(
            sums.common @ theta + rest @ sums.arms, sums.arms @ theta + sums.levels @ rest
        )

    @cached_property
    def rhs(self) -> list[Floats]:
        """That for theta, and that for the levels."""
        return np.split(self.sums.gradient + self.times(self.point), [len(self.columns)])

    @cached_property
    def loadings(self) -> Floats:
        """The regression of Z on X, (N, K)."""
        return self.levels.solve(self.sums.arms)

    @cached_property
    def free(self) -> Floats:
        """The levels' coefficients where theta is zero."""
        return self.levels.solve(self.rhs[1])

    @property
    def discount(self) -> float:
        """As in `Working`, for all sites at once."""
        _, _, information, _, recalibrated, *_ = self.sums.moments.sum(axis=0)
        return float(recalibrated / information) if self.at and self.at.doubt.whole else 1.0

    @cached_property
    def totals(self) -> WorkingTotals:
        """The sums for theta, once the levels' coefficients are eliminated."""
        plan, sums, design = self.plan, self.sums, self.plan.model.design
        observed, expected, *_ = sums.moments.sum(axis=0)
        if self.shape is not None:  # See `with_present_weights`.
            observed = np.vdot(self.shape.weights.T, sums.node_sums[1])
        outcome = plan.census.sums(plan.model.formula.response.label)
        matrix = sums.common - sums.arms.T @ self.loadings
        further = {"time_at_risk": 0.0, "surplus": 0.0}
        return WorkingTotals(
            rows=sums.rows,
            rank=sum(int(root.any(axis=1).sum()) for root in self.priors.fixed),
            crowding=sums.crowding,
            matrix=(matrix + matrix.T) / 2,
            vector=self.rhs[0] - self.free @ sums.arms,
            explained=float(self.free @ self.rhs[1]),
            loss=sums.loss,
            columns=self.columns,
            shared_squares=np.diag(sums.common)[design.shared],
            information=float(sums.moments[:, 2].sum()) or sums.rows,
            observed=float(observed),
            expected=float(expected),
            weighted_observed=float(observed),
            weighted_expected=float(expected),
            discounted_expected=float(expected) * self.discount,
            outcome=float(outcome.sum()),
            trials=float(plan.census.trials().sum()),
            shape_sums=sums.shape_sums,
            offset=float(plan.census.offsets().sum()),
            outcome_squares=float((outcome**2 / plan.rows).sum()),
            **further | plan.model.family.further_totals(self),
        )

    def discounted(self) -> "GroupWorking":
        """The same with only the information that is real."""
        if (share := self.discount) == 1:
            return self
        parts = {name: getattr(self.sums, name) * share for name in ("common", "arms", "levels")}
        gram = replace(self.gram, matrix=parts["levels"])
        levels = self.priors.inverse(gram, self.priors.covariances(self.roots))
        return replace(self, sums=structs.replace(self.sums, **parts), levels=levels)

    def evaluation(self, solved: Solved, spans: dict[int, Range]) -> Evaluation:
        """REML's, in the basis of a solution of these `totals`."""
        transform, sums = solved.basis.transform, self.sums
        problem = replace(
            solved.fit.problem,
            matrix=transform.T @ sums.common @ transform,
            vector=self.rhs[0] @ transform,
            explained=-self.totals.explained,
        )
        parts = self.priors, self.gram, sums.arms @ transform, self.rhs[1], problem
        family, excess = self.plan.model.family, self.shape.excess if self.shape else None
        rest = spans, family.precision, excess, family.restriction
        covariances = self.priors.covariances(self.roots)
        return Evaluation(Search(*parts, solved.fit.lambdas, *rest), covariances, self.levels)


@dataclass(frozen=True)
class GroupSolution(Solved):
    """With its `working` model. The variances `moved` this squared distance, in standard errors."""

    working: GroupWorking
    moved: float = 0.0

    @cached_property
    def vector(self) -> Floats:
        """Where the Newton step ends: theta, and then the levels."""
        return np.append(self.theta, self.working.free - self.working.loadings @ self.theta)

    def of(self, block: Block) -> Floats:
        """Its levels' coefficients."""
        return self.vector[len(self.theta) :][block.columns].reshape(block.count, block.width)

    @property
    def point(self) -> Point:
        own = [self.of(block) for block in self.working.blocks if block.own]
        return Point(self.theta, SiteValues(values=[*own, np.zeros((len(self.plan.names), 0))][0]))


def sums_request(plan: Plan, at: Expanded | None) -> GroupsRequest:
    count = len(plan.names)
    numbers = SiteNumbers(places=np.arange(count))
    return GroupsRequest(
        names=plan.names, model=plan.model, setup=plan.setup, numbers=numbers, count=count, at=at
    )


def solve(working: GroupWorking, like: Solved | None = None, hold: bool = False) -> GroupSolution:
    """As `solution.solve`: the variances and the smoothness by REML, until the bases stand."""
    plan, moved = working.plan, 0.0
    origin = working.at.point[: len(working.columns)] if working.at else None
    found = solve_totals(plan, working.totals, origin, like=like)
    for _ in range(0 if hold or not working.roots else search.MAX_SCANS):
        spans = ranges(found.fit.problem, found.basis.fixed) if like is None else {}
        roots, best, distance = best_roots(working.evaluation(found, spans), working.roots)
        if best.levels is working.levels:
            break
        working, before, moved = (
            replace(working, roots=roots, levels=best.levels),
            found,
            moved + distance,
        )
        kept = replace(before, fit=best.fit) if not spans or distance < 1 else None
        found = solve_totals(plan, working.totals, origin, like=kept)
        same = found.basis.choices == before.basis.choices
        if kept or (same and abs(sum(found.fit.influence - best.fit.influence)) < 0.01):
            break
    parts = found.totals, found.basis, found.chosen, found.fit, 1.0, working, moved
    return GroupSolution(plan, *parts, gains=found.gains)
