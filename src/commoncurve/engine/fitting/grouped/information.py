"""How well the variances of several factors are known. The law is that of `variance_errors`.

With V the rows' covariance, f = log|V| + log|H| has the derivatives tr(PE), -tr(PEPE) and
2 tr(PEPEPE) along a change E in V. The first is exact at any variances, so the information and the
third moment are its differences. The last parameter multiplies the noise, if that is estimated.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import structs
from scipy.linalg import block_diag

from commoncurve.engine.fitting.estimate import Variance
from commoncurve.engine.fitting.louis import Louis
from commoncurve.engine.fitting.variance_errors import checked_inverse, law_of
from commoncurve.engine.fitting.variance_law import KNOWN
from commoncurve.engine.reml.groups import Evaluation
from commoncurve.linalg.arrays import Floats

# Differences are taken about variances of at least this share of a level's sampling variance, and
# by these shares of them. Less would be lost in rounding where one variance is a million times
# another.
LEAST, NEAR, APART = 2e-2, 1e-4, 5e-2


@dataclass(frozen=True)
class Change:
    """Derivatives by one parameter: of the `traces`, of H^-1, and of the levels' S."""

    traces: list[Floats]
    inverse: Floats
    squares: list[Floats]


@dataclass(frozen=True)
class GroupInformation:
    """`louis` is for the first block's levels, if their posterior is not normal."""

    fitted: Evaluation
    roots: list[Floats]
    louis: Louis | None = None

    @cached_property
    def _at(self) -> Evaluation:
        """REML's terms, with each variance raised to at least `LEAST` of its unit."""
        pairs = list(zip(self.fitted.covariances, self.fitted.units, strict=True))
        more = [
            max(LEAST * unit - np.linalg.eigvalsh(now)[0], 0) * np.eye(len(now))
            for now, unit in pairs
        ]
        if not any(each.any() for each in more):
            return self.fitted
        return self.fitted.search.at(
            [now + each for (now, _), each in zip(pairs, more, strict=True)]
        )

    @cached_property
    def _entries(self) -> list[tuple[int, Floats]]:
        """Each parameter's component, and the change L E L' in its covariance."""
        found = []
        for k, each in enumerate(self._at.search.priors.components):
            root = np.linalg.cholesky(self._at.covariances[k])
            found += [(k, root @ np.maximum(move, move.T) @ root.T) for move in each.moves]
        return found

    @cached_property
    def _present(self) -> Floats:
        """The parameters that give the covariances themselves."""
        moves = [move for each in self._at.search.priors.components for move in each.moves]
        return np.array([float(move.trace() > 0) for move in moves])

    def _along(self, matrices: list[Floats]) -> Floats:
        return np.array([np.vdot(matrices[k], entry) for k, entry in self._entries])

    def _moved(self, parameters: Floats) -> list[Floats]:
        found = [each.copy() for each in self._at.covariances]
        for size, (k, entry) in zip(parameters, self._entries, strict=True):
            found[k] += size * entry
        return found

    @cached_property
    def changes(self) -> list[Change]:
        at, found = self._at, []
        for step in NEAR * np.eye(len(self._entries)):
            near = at.search.at(self._moved(step))
            lists = (near.traces, at.traces), (near.levels.squares, at.levels.squares)
            traces, squares = ([(a - b) / NEAR for a, b in zip(*p, strict=True)] for p in lists)
            inverse = (near.fit.inverse - at.fit.inverse) / NEAR
            found.append(Change(traces, inverse, squares))
        return found

    @cached_property
    def covariance(self) -> Floats:
        """The inverse of the information. A noise that is known has no variance."""
        matrix = -np.array([self._along(change.traces) for change in self.changes]) / 2
        matrix, problem, present = (matrix + matrix.T) / 2, self._at.search.problem, self._present
        if problem.scale:
            return np.pad(checked_inverse(matrix, np.diag(matrix)), (0, 1))
        first = self._along(self._at.traces)
        cross = first / 2 - matrix @ present
        last = problem.degrees / 2 - first @ present + present @ matrix @ present
        whole = np.block([[matrix, cross[:, None]], [cross, last]])
        return checked_inverse(whole, np.diag(whole))

    def variance(self, component: int, rows: Floats, noise: float) -> Variance:
        """The sum of the variances of `rows` @ u, for that component's u."""
        fitted, functional = self.fitted, rows.T @ rows
        weights = [
            functional if k == component else 0 * each for k, each in enumerate(fitted.covariances)
        ]
        direction = self.covariance @ (along := np.append(self._along(weights), 0.0))
        error = float(direction @ along)
        value = float(np.square(rows @ self.roots[component]).sum())
        slopes = self._along(fitted.slopes)
        step = float(direction[:-1] @ slopes - direction[-1] * self._present @ slopes) / 2
        observed = float(along @ self.observed[0] @ along)
        # The law's floor is found where the differences were taken.
        there = float(np.vdot(functional, self._at.covariances[component]))
        law = law_of(there, value - step, observed, 2 * error, self._third(direction), noise)
        return structs.replace(law, value=noise * value)

    def _third(self, direction: Floats) -> float:
        """tr(PEPEPE) along a direction in all the parameters."""
        size = APART / np.abs(direction).max()
        if (key := (direction * size).round(9).tobytes()) not in self._thirds:
            relative, slopes = direction[:-1] - direction[-1] * self._present, []
            for step in (-size, 0.0, size):
                noise = 1 + step * direction[-1]
                at = self._at.search.at(self._moved(step * relative / noise)) if step else self._at
                along = self._along(at.traces) @ relative / noise
                slopes.append((at.search.problem.degrees * direction[-1] + along) / noise)
            self._thirds[key] = float(np.diff(slopes, 2)[0]) * size / 2
        return self._thirds[key] / size**3

    @cached_property
    def _thirds(self) -> dict[bytes, float]:
        """A lone column's variance is asked for twice: as it is reported, and along its axis."""
        return {}

    @cached_property
    def observed(self) -> tuple[Floats, Floats]:
        """As in `Information`. Only the first block's parameters, which lead, are corrected."""
        if self.louis is None:
            return self.covariance, np.zeros(self.fitted.fit.inverse.shape)
        first = [each for each in self.fitted.search.priors.components if not each.place]
        entries = [
            block_diag(*(entry if j == k else 0 * each.slots for j, each in enumerate(first)))
            for k, entry in self._entries
            if k < len(first)
        ]
        at, found = slice(len(entries)), self.covariance.copy()
        found[at, at], coupling = self.louis.errors(np.array(entries), found[at, at])
        return found, coupling

    def degrees(self, variances: Floats, changes: list[Floats]) -> Floats:
        """Satterthwaite's, for some `variances` with these `changes` by each parameter."""
        slopes = np.array([*changes, variances - np.tensordot(self._present, changes, 1)])
        noise = (np.tensordot(self.covariance, slopes, 1) * slopes).sum(axis=0)
        return np.asarray(np.clip(2 * variances**2 / np.maximum(noise, 1e-300), 1.0, KNOWN))

    def theta_degrees(self, contrasts: Floats) -> float:
        """Those of the mean variance of contrasts (d, k) of the fitted coefficients."""
        weights, inverse = contrasts.T @ contrasts, self._at.fit.inverse
        changes = [np.tensordot(weights, change.inverse) for change in self.changes]
        return float(self.degrees(np.tensordot(weights, inverse), changes))


class Known(GroupInformation):
    """Where every level is fixed, only the noise is in doubt."""

    def degrees(self, variances: Floats, changes: list[Floats]) -> Floats:
        problem = self.fitted.search.problem
        return np.full(np.shape(variances), KNOWN if problem.scale else problem.degrees)
