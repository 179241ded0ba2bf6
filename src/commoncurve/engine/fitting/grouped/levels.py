"""What a fit with groups keeps of each level and site: its coefficients, and their errors."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.assembly import averaging
from commoncurve.engine.fitting.estimate import (
    FittedPosterior,
    GroupEstimates,
    LevelErrors,
    RandomEffects,
    SiteEstimates,
    SparseMatrix,
)
from commoncurve.engine.fitting.grouped.information import GroupInformation
from commoncurve.engine.fitting.grouped.working import GroupSolution
from commoncurve.engine.fitting.variance_errors import random_effects
from commoncurve.engine.fitting.variance_law import KNOWN, predictive_root
from commoncurve.engine.messages.groups import GroupErrorTotals
from commoncurve.engine.reml.groups import Evaluation
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.linalg.arrow import SitePrior
from commoncurve.model.design import Model, width
from commoncurve.model.levels import Block, averaged_block


@dataclass(frozen=True)
class Levels:
    """The point is that `stepped` to, and the errors are as `solved`, with theta's given."""

    stepped: GroupSolution
    solved: GroupSolution
    information: GroupInformation
    sums: GroupErrorTotals
    covariance: Floats

    @cached_property
    def random(self) -> dict[int, RandomEffects]:
        """The variances of each random part, by its `place`."""
        solved, at, found = self.solved, self.information.fitted, {}
        for k, each in enumerate(at.search.priors.components):
            design, axes = each.part.design, SitePrior(each.fixed, each.axes)
            maps = np.eye(len(design.names), design.size)
            if each.block.own:
                maps = design.uncentre(solved.plan.setup.shifts)[0]
            variance = partial(self.information.variance, k, noise=solved.noise)
            root, slope = solved.working.roots[k], at.slopes[k] / each.block.count
            found[each.part.place] = random_effects(
                axes, root, slope, variance, design, maps, solved.noise
            )
        return found

    @cached_property
    def _wider(self) -> Evaluation:
        """The fit if levels varied as much as a new one may, as in `shrinkage_error`."""
        at, roots = self.information.fitted, []
        for each in at.search.priors.components:
            root = predictive_root(self.random[each.part.place], each.part.design)
            roots.append(np.linalg.lstsq(each.axes, root)[0] / np.sqrt(self.solved.noise))
        return at.search.at(at.search.priors.covariances(roots)) if roots else at

    @cached_property
    def _shifts(self) -> Floats | float:
        means = self.sums.means.T if self.solved.working.at else None
        return averaging(self.solved.plan.model, means)

    def _shift(self, block: Block) -> Floats:
        carries = block is averaged_block(self.solved.working.blocks)
        return np.zeros(block.count) + (self._shifts if carries else 0.0)

    @cached_property
    def _null(self) -> Floats:
        """What the fit leaves of some fixed coefficients, when it is given their exact effect."""
        working = self.solved.working
        fixed = np.concatenate([np.tile(~_is_random(b), b.count) for b in working.blocks])
        squares = working.gram.matrix.diagonal()
        sizes = np.sqrt(np.where(squares > 0, squares, 1.0))
        probe = np.random.default_rng(0).uniform(1, 2, len(sizes)) * fixed / sizes
        left = probe - working.levels.solve(working.gram.matrix @ probe)
        return np.asarray(left * (np.abs(left) * sizes > 1e-6))

    def _variances(self, place: int) -> tuple[Floats, Floats]:
        """A block's covariances given theta, (levels, width, width), and their degrees of freedom.

        The doubt about the variances widens a random coefficient, and costs a fixed one degrees.
        """
        block, at, information = (
            self.solved.working.blocks[place],
            self.information.fitted,
            self.information,
        )
        squares, random = at.levels.squares[place], _is_random(block)
        moved = (self._wider.coefficients - at.coefficients)[block.columns].reshape(
            block.count, -1, 1
        )
        more = self.solved.noise * (self._wider.levels.squares[place] - squares) + moved * moved.mT
        changes = [np.einsum("jii->ji", each.squares[place]) for each in information.changes]
        degrees = information.degrees(np.einsum("jii->ji", squares), changes)
        return self.solved.noise * squares + more * np.outer(random, random), np.where(
            random, KNOWN, degrees
        )

    def model(self) -> Model:
        """The plan's, with each grouped term's effects."""
        model, fitted = self.solved.plan.model, {}
        for block in (block for block in self.solved.working.blocks if block.term):
            for part in block.parts:
                effects = self.stepped.of(block)[:, part.columns].copy()
                shifts = self._shift(block) * (part is block.parts[0])
                term = model.groups[part.place]
                fitted[id(term)] = structs.replace(term, effects=effects, shifts=shifts)
        return structs.replace(model, terms=[fitted.get(id(term), term) for term in model.terms])

    def posterior(self, coupling: Floats) -> FittedPosterior | None:
        """None for least squares, and where every level is fixed."""
        working = self.solved.working
        if working.at is None or not working.roots:
            return None
        doubt = working.at.doubt
        return FittedPosterior(
            noise=doubt.noise,
            nodes=doubt.nodes,
            inverse=np.zeros(0),
            roots=list(doubt.random.roots),
            blurred=bool(doubt.blurred),
            shifts=self._shift(averaged_block(working.blocks)),
            coupling=coupling,
        )

    def groups(self) -> GroupEstimates:
        """Refuses a shared factor that is not determined, as it would among the common columns."""
        working, errors = self.solved.working, dict[int, LevelErrors]()
        sides = len(working.plan.model.family.outcome.sides(np.ones(1)))
        for place, block in enumerate(working.blocks):
            if (term := block.term) is None:
                continue
            if not (term.random or term.by_site) and self._null[block.columns].any():
                raise CommonCurveError(
                    f"The data do not determine {term.label!r}: other terms repeat some of its "
                    "levels, as a site's intercept does those that lie at that site alone. Make it "
                    f"random, as in (1 | {term.label}), or set intercept='common'."
                )
            (squares, degrees), loadings = self._variances(place), working.loadings[block.columns]
            variances = np.einsum("jii->ji", squares)
            variances = variances + np.vecdot(loadings @ self.covariance, loadings).reshape(
                degrees.shape
            )
            counts = self.sums.rows[:, block.columns].reshape(3, block.count, -1).max(axis=2)
            separated = (counts[1 : 1 + sides] == 0).any(axis=0) & (not term.random)
            for part in block.parts:
                each = np.sqrt(variances[:, part.columns]), degrees[:, part.columns]
                errors[part.place] = LevelErrors(
                    *each, counts[0].astype(np.int64), separated.astype(np.int64)
                )
        return GroupEstimates(
            gram=SparseMatrix.of(working.gram.matrix),
            roots=list(self._wider.levels.roots),
            loadings=working.loadings,
            null=self._null,
            errors=[errors[place] for place in sorted(errors)],
            random=[self.random[place] for place in sorted(self.random) if place >= 0],
        )

    def sites(self) -> SiteEstimates:
        """A site's xi holds the other levels' errors too, so it may be tied to other sites'."""
        plan, working, sums = self.solved.plan, self.solved.working, self.sums
        design, count, size = plan.model.design, len(plan.names), width(plan.model.design.own)
        modelled, null = np.zeros((2, count, size, size))
        degrees, shifts, columns = np.zeros((count, size)), np.zeros(count), slice(0)
        for place, block in enumerate(working.blocks):
            if block.own:
                (modelled, degrees), shifts, columns = (
                    self._variances(place),
                    self._shift(block),
                    block.columns,
                )
        null[:, :, :1] = self._null[columns].reshape(count, size, min(size, 1))
        covariance, maps = modelled + sums.own_meat, design.uncentre(plan.setup.shifts)
        degrees = _joined(degrees, np.einsum("jii->ji", covariance), sums.own_noise)
        moving, rest = np.split(self._running_away(), [design.common])
        moving = np.hstack(
            [np.tile(moving[design.shared], (count, 1)), rest[columns].reshape(count, size)]
        )
        loadings = working.loadings[columns].reshape(count, size, design.common)
        information = working.sums.moments[:, 2] if working.at else plan.rows
        return SiteEstimates(
            values=self.stepped.point.own.values
            + np.outer(plan.setup.base, design.constant[design.own]),
            recalibration=shifts + (working.at.doubt.recalibration if working.at else 0.0),
            z_on_x=loadings,
            inverse=modelled / self.solved.noise,
            covariance=covariance,
            cross=np.zeros(loadings.shape),
            null=null,
            degrees=np.hstack(
                [np.tile(self._shared_degrees(maps[0]), (count, 1)), degrees[:, design.own_named]]
            ),
            separated=(np.abs(maps) @ moving[:, :, None] > 0)[:, :, 0].astype(np.int64),
            exact=np.zeros(count, np.int64),
            dispersion=sums.spread[:, 0]
            / np.where(sums.spread[:, 1] > 0, sums.spread[:, 1], np.nan),
            typical_weight=np.ones(count),
            residual_degrees=plan.rows
            * (sums.spread[:, 1] / np.maximum(information, 1e-300)).clip(0, 1),
        )

    def _shared_degrees(self, maps: Floats) -> Floats:
        design = self.solved.plan.model.design
        contrasts = (
            maps[design.shared_names, design.shared_names]
            @ self.solved.basis.transform[design.shared]
        )
        between = np.array([self.information.theta_degrees(row[None]) for row in contrasts])
        return _joined(between, np.diag(self.covariance)[design.shared], self.sums.shared_noise)

    def _running_away(self) -> Bools:
        """Marks the coefficients that the last step still moved by half a unit, as in `steps`."""
        solved, working = self.stepped, self.stepped.working
        common = np.diag(working.sums.common) / solved.totals.information
        for term, columns in solved.plan.model.design.linear_terms:
            if term.kind == "factors" and term.scope == "common":
                common[columns] = 1.0
        levels = working.sums.levels.diagonal() / np.maximum(working.sums.weights, 1e-300)
        moves = np.abs(solved.vector - working.point) * np.sqrt(np.append(common, levels).clip(0))
        return np.asarray(moves > solved.plan.model.family.unit / 2)


def _is_random(block: Block) -> Bools:
    return np.concatenate([part.design.random for part in block.parts] or [np.ones(1, bool)])


def _joined(degrees: Floats, variances: Floats, noise: Floats) -> Floats:
    """With the doubt from estimating each row's variance by its own residual."""
    return np.maximum(1 / (1 / degrees + noise / np.maximum(variances, 1e-150) ** 2), 1.0)
