"""The basis in which theta is fitted, and the climb from coarse bases to fine ones."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Protocol, TypeVar

import numpy as np
from scipy.linalg import block_diag

from commoncurve.engine.fitting.plan import Plan
from commoncurve.engine.messages.totals import WorkingTotals
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.linalg.arrow import Schur
from commoncurve.linalg.penalties import Penalties, Penalty, diagonalised
from commoncurve.model.smooths.basis import Basis, Candidates

# The ladder and the rung of each margin's basis.
Choices = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Reparameterisation:
    """Theta is `transform` times the fitted coefficients.

    Each of the design's `common_parts` has one of the `blocks` of those, and the `bases` of its
    margins. Penalty k has the lambda `fixed[k]` or, if that is None, one for REML to choose,
    and its term has the `breaks[k]`.
    """

    choices: Choices
    bases: list[list[Basis]]
    transform: Floats
    blocks: list[slice]
    penalties: Penalties
    fixed: list[float | None]
    breaks: list[Floats]

    @property
    def unpenalised(self) -> Bools:
        return self.penalties.free([value != 0 for value in self.fixed])

    def reduce(self, schur: Schur | WorkingTotals) -> tuple[Floats, Floats]:
        """A and b in this basis."""
        matrix = self.transform.T @ schur.matrix @ self.transform
        return (matrix + matrix.T) / 2, self.transform.T @ schur.vector


def reparameterise(plan: Plan, choices: Choices, totals: Floats, rows: int) -> Reparameterisation:
    """Join what each common term makes of its bases, given its columns' `totals` over the rows."""
    parts, means = plan.model.design.common_parts, totals / rows
    chosen = [c.ladders[i][j]() for c, (i, j) in zip(plan.candidates, choices, strict=True)]
    ends = list(accumulate(part.margins for part, _ in parts))
    bases = [chosen[end - part.margins : end] for (part, _), end in zip(parts, ends, strict=True)]
    transforms, blocks, penalties, fixed, start = [], [], [], list[float | None](), 0
    breaks = list[Floats]()
    for (part, columns), own in zip(parts, bases, strict=True):
        fitted = part.reparameterise(own, means[columns], rows)
        turn, matrices = diagonalised(fitted.penalties)
        transforms.append(fitted.transform if turn is None else fitted.transform @ turn)
        penalties += [Penalty(matrix, start) for matrix in matrices]
        blocks.append(slice(start, start := start + fitted.transform.shape[1]))
        fixed += fitted.fixed
        breaks += [fitted.breaks] * len(matrices)
    transform = block_diag(np.zeros((0, 0)), *transforms)
    joined = Penalties(penalties, start)
    return Reparameterisation(choices, bases, transform, blocks, joined, fixed, breaks)


class Attempt(Protocol):
    @property
    def basis(self) -> Reparameterisation: ...

    @property
    def used_up(self) -> list[bool]: ...

    @property
    def criterion(self) -> float: ...


A = TypeVar("A", bound=Attempt)


def climb(attempt: Callable[[Choices], A], start: A, s: int, candidates: Candidates) -> A:
    """Climb each ladder of margin s while its basis is used up, and compare the tops by REML."""
    choices, tops = start.basis.choices, []
    for number, ladder in enumerate(candidates.ladders):
        for rung in range(len(ladder)):
            wanted = (*choices[:s], (number, rung), *choices[s + 1 :])
            solution = start if wanted == choices else attempt(wanted)
            if not solution.used_up[s]:
                break
        tops.append(solution)
    criteria = np.array([solution.criterion for solution in tops])
    near = np.flatnonzero(criteria <= criteria.min() + abs(candidates.slack))
    return tops[near[-1] if candidates.slack > 0 else near[0]]
