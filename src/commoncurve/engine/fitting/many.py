"""Choose the basis and the smoothness of each of many outcomes that have the same rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np

from commoncurve.engine.fitting.basis import Choices, Reparameterisation, climb, reparameterise
from commoncurve.engine.fitting.determined import check_determined
from commoncurve.engine.fitting.estimate import CurveFacts
from commoncurve.engine.fitting.solution import USED_UP
from commoncurve.engine.fitting.stack import Common
from commoncurve.engine.fitting.working import Working
from commoncurve.engine.reml.columns import ColumnFits, Searches, Solver
from commoncurve.engine.reml.criterion import Problem
from commoncurve.linalg.arrays import Floats, Ints


class Option:
    """One choice of bases for the `working` model of some rows, whatever its outcome."""

    def __init__(self, working: Working, choices: Choices) -> None:
        plan, totals = working.plan, working.totals
        self.working = working
        self.basis = reparameterise(plan, choices, plan.column_totals(totals.columns), totals.rows)
        matrix, vector = self.basis.reduce(totals)
        degrees = totals.rows - totals.rank - int(self.basis.unpenalised.sum())
        check_determined(plan, totals, self.basis, matrix, degrees)
        problem = Problem(matrix, 0 * vector, 1.0, self.basis.penalties, degrees)
        self.solver = Solver(problem, self.basis.fixed)

    @cached_property
    def curves(self) -> list[slice]:
        """Each one's fitted functions."""
        return self.basis.blocks[: len(self.working.plan.model.smooths)]

    @cached_property
    def common(self) -> Common:
        """What the outcomes that use this basis share. Each brings its own edf and penalty."""
        working, plan, basis = self.working, self.working.plan, self.basis
        design, sites = plan.model.design, working.newton.schur.sites
        each = enumerate(bases[0] for bases in basis.bases[: len(self.curves)])
        curves = [
            CurveFacts(
                edf=0.0,
                functions=chosen.size,
                penalty=0.0,
                degrees=0.0,
                density=plan.density(s),
                percentiles=plan.percentiles(s),
                variant=chosen.variant,
            )
            for s, chosen in each
        ]
        counted = design.size if len(plan.names) == 1 else design.common
        counts = working.column_sums.sum(axis=0)[design.shared.start : counted]
        return Common(
            names=plan.names,
            shifts=plan.setup.shifts,
            accounts=plan.census.accounts,
            notes=list(plan.notes),
            curves=curves,
            distinct=[len(found.values) for found in plan.histograms],
            transform=basis.transform,
            widths=[block.stop - block.start for block in self.curves],
            matrix=self.solver.problem.matrix,
            degrees=float(self.solver.problem.degrees),
            penalties=list(basis.penalties.each),
            fixed=basis.fixed,
            breaks=basis.breaks,
            z_on_x=sites.z_on_x @ basis.transform,
            inverse=sites.inverse,
            null=sites.null,
            rank=sites.rank,
            mean_squares=np.einsum("jii->i", working.gram.blocks[1]) / plan.rows.sum(),
            level_counts=np.array([counts, 0 * counts]),
        )


@dataclass(frozen=True)
class Tried:
    """One outcome's fit in one option, as `climb` judges it."""

    basis: Reparameterisation
    criterion: float
    used_up: list[bool]


@dataclass(frozen=True)
class Chosen:
    """The outcomes at these `places` took this `option`. `vectors` are their b in its basis."""

    option: Option
    places: Ints
    vectors: Floats
    fits: ColumnFits


class Chooser:
    """Keeps each option for the next outcomes that have these rows."""

    def __init__(self, working: Working) -> None:
        self.plan, self._option = working.plan, cache(partial(Option, working))
        self._option(((0, 0),) * len(self.plan.candidates))  # Refuse now what no outcome can fit.

    def __call__(
        self, vectors: Floats, squares: Floats, refining: bool
    ) -> tuple[Iterator[Chosen], Ints]:
        """Given each outcome's b (n, common columns) and c, group them by the option they take.

        If `refining`, those that miss the knots which the plan spared are returned apart.
        """

        @cache
        def searches(choices: Choices) -> tuple[Floats, Searches]:
            option = self._option(choices)
            return (own := vectors @ option.basis.transform), option.solver(own, squares)

        def attempt(k: int, choices: Choices) -> Tried:
            option, (criterion, influence) = self._option(choices), searches(choices)[1].judged(k)
            shares = (influence[at].sum() / (at.stop - at.start) for at in option.curves)
            return Tried(option.basis, criterion, [share > USED_UP for share in shares])

        groups, short, candidates = dict[Choices, list[int]](), list[int](), self.plan.candidates
        for k in range(len(vectors)):
            best = attempt(k, ((0, 0),) * len(candidates))
            for s, each in enumerate(candidates):
                best = climb(partial(attempt, k), best, s, each)
            missed = any(c.refinable and up for c, up in zip(candidates, best.used_up, strict=True))
            (short if refining and missed else groups.setdefault(best.basis.choices, [])).append(k)
        found = (
            Chosen(self._option(c), at, searches(c)[0][at], searches(c)[1].take(at))
            for c, at in zip(groups, map(np.array, groups.values()), strict=True)
        )
        return found, np.array(short, np.int64)
